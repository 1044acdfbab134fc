//! Writes the body of a SQL function out where it is called, with the arguments for its parameters.

use nyala_catalog::{Function, FunctionBody};
use nyala_expr::{ColumnId, Expr};
use nyala_functions::coercion::is_castable;
use nyala_syntax::ast::{Ident, Position};
use nyala_types::{Prototype, Role, Type, Value};

use crate::expr::{Clause, ExprBinder, Found};
use crate::query::Ordered;
use crate::scope::Names;
use crate::{Binder, Error, Relation, Result};

/// Functions within functions. Each may itself nest to the parser's limit, and all share one stack.
const MAX_OPEN_FUNCTIONS: usize = 32;
/// Of an expression with its functions written out.
const MAX_DEPTH: usize = 2 * nyala_syntax::MAX_NESTING;

pub(crate) struct Parameter {
    name: String,
    value: Expr,
    is_used: bool,
}

impl Parameter {
    pub fn reads(&self, id: ColumnId) -> bool {
        self.value.as_column() == Some(id)
    }
}

impl Binder<'_> {
    /// Fails if the body has no meaning, or gives something else than the prototype says.
    pub fn check_function(mut self, function: &Function, at: Position) -> Result<()> {
        let Some(prototype) = &function.prototype else { return Ok(()) };
        let mut check = |has_constants: bool| {
            let stand_in = |ty: &Type| match has_constants && ty.is_integer() {
                true => Expr::literal(Value::Int(1), ty.clone()),
                false => self.columns.add("argument", ty.clone()).expr(),
            };
            let args = prototype.parameters.types.iter().map(stand_in).collect();
            if prototype.role == Role::Table {
                return self.inline_query(function, args, at).map(drop);
            }
            let clause = Clause::plain("a function").with_subqueries();
            self.exprs(clause, &mut Found::default()).inline(function, args, at).map(drop)
        };
        // LIMIT and its like take only a constant.
        check(false).or_else(|_| check(true))
    }

    pub(crate) fn inline_query(
        &mut self,
        function: &Function,
        args: Vec<Expr>,
        at: Position,
    ) -> Result<Relation> {
        self.in_body(function, args, at, |binder, text, prototype| {
            let query = nyala_syntax::parse_query(text).map_err(|it| Error::new(it.to_string()))?;
            let Relation { plan, output } = binder.query(&query, Ordered::No)?;
            let columns = prototype.columns().unwrap_or_default();
            if columns.len() != output.len() {
                let (given, declared) = (output.len(), columns.len());
                return Err(Error::new(format!("The query has {given} columns, not {declared}")));
            }
            let values = columns.iter().zip(output).map(|(declared, (_, column))| {
                Ok((declared.name.clone(), as_declared(column.expr(), &declared.ty)?))
            });
            Ok(binder.relation_of(plan, values.collect::<Result<_>>()?))
        })
    }

    fn in_body<T>(
        &mut self,
        function: &Function,
        args: Vec<Expr>,
        at: Position,
        bind: impl FnOnce(&mut Self, &str, &Prototype) -> Result<T>,
    ) -> Result<T> {
        let Function {
            name,
            prototype: Some(prototype),
            body: FunctionBody::Sql { text, parameters, database },
            ..
        } = function
        else {
            return Err(Error::at(at, format!("{}() is not a SQL function", function.name)));
        };
        let is_it =
            |open: &Function| open.name == *name && open.signature() == function.signature();
        if self.open_functions.iter().any(is_it) {
            return Err(Error::at(at, format!("{name}() calls itself")));
        }
        if self.open_functions.len() == MAX_OPEN_FUNCTIONS {
            return Err(Error::at(
                at,
                format!("Functions are nested more than {MAX_OPEN_FUNCTIONS} deep"),
            ));
        }
        self.grow(1 + text.len() / 4, at)?;
        let parameter =
            |(name, value): (&String, _)| Parameter { name: name.clone(), value, is_used: false };
        let parameters = parameters.iter().zip(args).map(parameter).collect();
        let callers =
            std::mem::replace(&mut self.names, Names { parameters, ..Names::new(database, false) });
        self.open_functions.push(function.clone());
        let bound = bind(self, text, prototype);
        self.open_functions.pop();
        self.names = callers;
        bound.map_err(|error| match self.open_functions.is_empty() {
            true => error.within(format_args!("function {name}"), at),
            false => error,
        })
    }

    /// The argument that a name in a body stands for, or a field of it.
    pub(crate) fn parameter(&mut self, path: &[Ident]) -> Result<Option<Expr>> {
        let (Ident { name, at }, is_in_query) = (&path[0], !self.names.scopes.is_empty());
        let Some(parameter) = self.names.parameters.iter_mut().find(|it| it.name == *name) else {
            return Ok(None);
        };
        let is_repeated = std::mem::replace(&mut parameter.is_used, true) || is_in_query;
        if is_repeated && parameter.value.is_volatile() {
            let message = format!(
                "The argument for '{name}' would be computed more than once, and its results vary. \
                 Compute it in a subquery in FROM"
            );
            return Err(Error::at(*at, message));
        }
        let value = parameter.value.clone();
        self.grow(value.size(), *at)?;
        Ok(path[1..].iter().try_fold(value, |parent, field| parent.field(&field.name)))
    }
}

impl ExprBinder<'_, '_> {
    pub(crate) fn inline(
        &mut self,
        function: &Function,
        args: Vec<Expr>,
        at: Position,
    ) -> Result<Expr> {
        let (clause, found) = (self.clause, &mut *self.found);
        let (earlier, read) =
            (found.subqueries.0.len(), Vec::from_iter(args.iter().flat_map(Expr::columns)));
        let value = self.binder.in_body(function, args, at, |binder, text, prototype| {
            let body = nyala_syntax::parse_expr(text).map_err(|it| Error::new(it.to_string()))?;
            let clause = Clause { aggregates: false, analytics: false, ..clause };
            as_declared(binder.exprs(clause, found).bind(&body)?, &prototype.returns)
        })?;
        for subquery in &mut self.found.subqueries.0[earlier..] {
            subquery.argument_columns.extend(&read);
            subquery.at = at;
        }
        if value.depth() > MAX_DEPTH {
            let message = format!(
                "With its functions written out, the expression is more than {MAX_DEPTH} levels deep"
            );
            return Err(Error::at(at, message));
        }
        Ok(value)
    }
}

fn as_declared(value: Expr, ty: &Type) -> Result<Expr> {
    match is_castable(&value.ty, ty) {
        true => Ok(value.cast(ty)),
        false => {
            Err(Error::new(format!("A value of type {} cannot be returned as {ty}", value.ty)))
        }
    }
}
