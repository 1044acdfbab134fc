//! Calls of table functions, in FROM or as HiveQL's LATERAL VIEW. They may read the tables before them.
//!
//! A native or Java function gives an array of rows for each row, which is unnested as `explode` would.

use nyala_expr::{Expr, JoinKind, Part, Unnest, UnnestSource};
use nyala_plan::{Operator, Plan};
use nyala_syntax::ast::{self, Ident, Position};
use nyala_types::{Role, Type};

use crate::expr::{Clause, Found};
use crate::scope::{Scope, ScopeTable, dotted, fields_of};
use crate::user_function::{Callee, call_of, is_builtin};
use crate::{Binder, Error, Relation, Result, model};

pub(crate) const BUILTINS: [&str; 2] = ["explode", "posexplode"];

impl Binder<'_> {
    pub(crate) fn table_function(
        &mut self,
        call: &ast::TableCall,
        table: &ast::TableRef,
        default_alias: Option<&Ident>,
    ) -> Result<(Plan, Scope)> {
        let (name, at) = (dotted(&call.function), call.function[0].at);
        self.names.scopes.last_mut().into_iter().for_each(|scope| scope.is_growing = false);
        let clause = Clause::plain("the arguments of a table function");
        let Relation { plan, mut output } = if model::TABLES.contains(&&*name) {
            let rows =
                self.exprs(clause, &mut Found::default()).model_call(&name, &call.args, at)?;
            self.unnest_rows(rows, call)
        } else if BUILTINS.contains(&&*name) {
            let args = self.exprs(clause, &mut Found::default()).bind_all(&call.args)?;
            self.explode(&name, args, call.outer, at)?
        } else if is_builtin(&name) {
            return Err(Error::at(at, format!("{name}() is not a table function")));
        } else {
            let args = self.exprs(clause, &mut Found::default()).bind_all(&call.args)?;
            self.users_table(call, args, at)?
        };
        if !table.columns.is_empty() && table.columns.len() != output.len() {
            let (given, named) = (output.len(), table.columns.len());
            let message =
                format!("{name}() gives {given} columns here, but {named} names were specified");
            return Err(Error::at(at, message));
        }
        for ((label, _), name) in output.iter_mut().zip(&table.columns) {
            label.clone_from(&name.name);
        }
        let alias = table.alias.as_ref().or(default_alias).map(|alias| alias.name.clone());
        Ok((plan, Scope::of(ScopeTable::new(alias, None, output))))
    }

    fn explode(
        &mut self,
        name: &str,
        args: Vec<Expr>,
        outer: bool,
        at: Position,
    ) -> Result<Relation> {
        let refusal =
            |given: &str| Error::at(at, format!("{name}() takes an ARRAY or a MAP, not {given}"));
        let [collection] = args
            .try_into()
            .map_err(|args: Vec<_>| refusal(&format!("{} arguments", args.len())))?;
        let has_position = name == "posexplode";
        let mut parts = match &collection.ty {
            Type::Array(_) => vec![(if has_position { "val" } else { "col" }, Part::Item)],
            Type::Map(..) => vec![("key", Part::Key), ("value", Part::Value)],
            other => return Err(refusal(&other.to_string())),
        };
        parts.splice(..0, has_position.then_some(("pos", Part::Position)));
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for (label, part) in parts {
            let column =
                self.columns.add(label, part.type_in(&collection.ty).unwrap_or(Type::Null));
            // Hive's position is an INT.
            let ty = if part == Part::Position { &Type::Int } else { &column.ty };
            values.push((label.to_owned(), column.expr().cast(ty)));
            columns.push((column, part));
        }
        Ok(self.unnest_into(UnnestSource { collection, columns }, outer, values))
    }

    fn users_table(
        &mut self,
        call: &ast::TableCall,
        args: Vec<Expr>,
        at: Position,
    ) -> Result<Relation> {
        let overloads = self.overloads(&call.function)?;
        match self.callee(&overloads, args, Role::Table, at)? {
            Callee::Sql(function, args) => {
                let Relation { plan, output } = self.inline_query(function, args, at)?;
                let plan = match call.outer {
                    true => Plan::one_row().join(JoinKind::LeftOuter, plan, Vec::new()),
                    false => plan,
                };
                Ok(Relation { plan, output })
            }
            Callee::Linked(function, args) => Ok(self.unnest_rows(call_of(function, args), call)),
        }
    }

    fn unnest_rows(&mut self, collection: Expr, call: &ast::TableCall) -> Relation {
        let row_type = Part::Item.type_in(&collection.ty).unwrap_or(Type::Null);
        let row = self.columns.add(dotted(&call.function), row_type);
        let values = fields_of(&row.expr()).unwrap_or_default();
        let source = UnnestSource { collection, columns: vec![(row, Part::Item)] };
        self.unnest_into(source, call.outer, values)
    }

    fn unnest_into(
        &mut self,
        source: UnnestSource,
        outer: bool,
        values: Vec<(String, Expr)>,
    ) -> Relation {
        let plan = Plan::one_row().under(Operator::Unnest(Unnest { sources: vec![source], outer }));
        self.relation_of(plan, values)
    }

    pub(crate) fn relation_of(&mut self, plan: Plan, values: Vec<(String, Expr)>) -> Relation {
        let mut computed = Vec::new();
        let held = |(label, value)| (label, self.columns.hold(value, &mut computed));
        let output = values.into_iter().map(held).collect();
        Relation { plan: plan.compute(computed), output }
    }
}
