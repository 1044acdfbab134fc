//! Arrays and maps as tables in FROM.
//!
//! A relative reference, such as the second in `FROM t, t.a`, unnests over one empty row and reads
//! its parent as an outer column. It is then joined like any table; the optimizer does the rest.

use nyala_catalog::TableName;
use nyala_expr::{Expr, JoinKind, Unnest, UnnestSource};
use nyala_plan::{ColumnSet, Operator, Plan};
use nyala_syntax::ast::Ident;
use nyala_types::Type;

use crate::path::{Path, Step, named_parts};
use crate::query::relabel;
use crate::scope::{Origin, Scope, ScopeTable, dotted};
use crate::{Binder, Error, Relation, Result};

/// A collection for each row of a plan.
pub(crate) struct Collections {
    pub plan: Plan,
    pub value: Expr,
}

impl Binder<'_> {
    /// What a name in FROM means if it is no table's. As in Impala, the tables before it in the
    /// same FROM clause come first, then the catalog, then those of enclosing queries.
    pub(crate) fn find_collections(&mut self, names: &[Ident]) -> Result<Option<Collections>> {
        if names.len() < 2 {
            return Ok(None);
        }
        let relative = |scope: &Scope| Ok(scope.find_relative(names)?.map(|found| found.path));
        let own = self.names.scopes.last().map(relative).transpose()?.flatten();
        let (plan, path) = if let Some(path) = own.as_ref().filter(|path| path.is_collection()) {
            (Plan::one_row(), path.clone())
        } else if let [database, table] = names
            && self.tables.table(&table_name(&database.name, table))?.is_some()
        {
            return Ok(None);
        } else if let Some(absolute) = self.absolute_path(names)? {
            absolute
        } else {
            let outer = self.names.scopes.iter().rev().map(relative).find_map(Result::transpose);
            let Some(path) = outer.transpose()? else { return Ok(None) };
            (Plan::one_row(), path)
        };
        if !path.is_collection() {
            let message = format!(
                "Illegal table reference to non-collection type: '{}' is of type {}",
                dotted(names),
                path.ty
            );
            return Err(Error::at(names[0].at, message));
        }
        Ok(Some(self.walk(plan, path)))
    }

    /// `table.path` or `database.table.path`, with the plan that reads that table.
    fn absolute_path(&mut self, names: &[Ident]) -> Result<Option<(Plan, Path)>> {
        let candidates = [
            (table_name(&self.names.database, &names[0]), &names[1..]),
            (table_name(&names[0].name, &names[1]), &names[2..]),
        ];
        for (name, rest) in candidates {
            let Some(table) = self.tables.table(&name)? else { continue };
            let (Relation { plan, output }, withheld) =
                self.read_table(table, None, names[0].at)?;
            if let Some(path) =
                ScopeTable::new(None, None, output).withholding(withheld).follow(rest)?
            {
                if rest.len() + 1 == names.len() {
                    self.note_unqualified(&names[0]);
                }
                return Ok(Some((plan, path)));
            }
        }
        Ok(None)
    }

    /// Unnests every collection that the path passes through.
    fn walk(&mut self, mut plan: Plan, path: Path) -> Collections {
        let mut value = path.root.expr();
        for step in path.steps {
            value = match step {
                Step::Field(name) => value.field(&name).expect("a path fits its types"),
                Step::Element(part) => {
                    let name = format!("{}.{}", self.columns.short_name(&value), part.name());
                    let ty = part.type_in(&value.ty).expect("a path fits its types");
                    let column = self.columns.add(name, ty);
                    let columns = vec![(column.clone(), part)];
                    plan = unnested(plan, vec![UnnestSource { collection: value, columns }]);
                    column.expr()
                }
            };
        }
        Collections { plan, value }
    }

    pub(crate) fn collection_table(
        &mut self,
        Collections { plan, value }: Collections,
        alias: &Ident,
        labels: &[Ident],
    ) -> Result<(Plan, Scope)> {
        let (source, table) = self.elements(value, Some(alias), labels, Origin::Other)?;
        Ok((unnested(plan, vec![source]), Scope::of(table)))
    }

    /// Columns for all the parts of a collection's elements, and a table of them.
    pub(crate) fn elements(
        &mut self,
        collection: Expr,
        alias: Option<&Ident>,
        labels: &[Ident],
        origin: Origin,
    ) -> Result<(UnnestSource, ScopeTable)> {
        let alias = alias.map(|alias| alias.name.clone());
        let prefix = alias.clone().unwrap_or_else(|| self.columns.short_name(&collection));
        let columns: Vec<_> = (named_parts(&collection.ty).into_iter())
            .map(|(part, ty)| (self.columns.add(format!("{prefix}.{}", part.name()), ty), part))
            .collect();
        let mut output: Vec<_> =
            columns.iter().map(|(column, part)| (part.name().to_owned(), column.clone())).collect();
        relabel(&mut output, labels)?;
        let table = ScopeTable::of_elements(alias, output, &collection.ty, origin);
        Ok((UnnestSource { collection, columns }, table))
    }

    /// A join that keeps the unmatched elements of a parent's collection happens within each parent
    /// row. There one row stands for the parent, whose columns are NULL where that row is missing.
    pub(crate) fn join_within_parent(
        &mut self,
        mut left: Plan,
        right: Plan,
        scope: &mut Scope,
        join: impl FnOnce(Plan, Plan) -> Plan,
    ) -> Plan {
        let is_present = self.columns.add("has parent", Type::Boolean);
        let stand_in = Plan::one_row().compute(vec![(is_present.id, Expr::boolean(true))]);
        let parent = std::mem::replace(parent_in(&mut left, &right.outer_columns()), stand_in);

        let (of_parent, mut computed) = (parent.column_set(), Vec::new());
        let columns = scope.tables.iter_mut().flat_map(ScopeTable::columns_mut);
        for column in columns.filter(|column| of_parent.contains(&column.id)) {
            let value =
                Expr::case(vec![(is_present.expr(), column.expr())], Expr::null(column.ty.clone()));
            *column = self.columns.copy(column);
            computed.push((column.id, value));
        }
        parent.join(JoinKind::Inner, join(left, right), Vec::new()).compute(computed)
    }
}

/// Whether `plan` is, or is made from, a collection in the rows of some other plan.
pub(crate) fn is_of_collections(plan: &Plan) -> bool {
    plan.any(&|plan| matches!(plan.operator, Operator::Unnest(_)))
        && !plan.outer_columns().is_empty()
}

/// The same, of the rows of `left`.
pub(crate) fn is_relative_to(right: &Plan, left: &Plan) -> bool {
    is_of_collections(right) && !right.outer_columns().is_disjoint(&left.column_set())
}

/// `plan` without the collections last joined to it, short of any whose columns are `read`.
fn parent_in<'a>(plan: &'a mut Plan, read: &ColumnSet) -> &'a mut Plan {
    let is_sibling = matches!(&plan.operator, Operator::Join(join) if join.kind.passes_left())
        && is_relative_to(&plan.inputs[1], &plan.inputs[0])
        && plan.inputs[1].column_set().is_disjoint(read);
    if is_sibling { parent_in(&mut plan.inputs[0], read) } else { plan }
}

pub(crate) fn unnested(plan: Plan, sources: Vec<UnnestSource>) -> Plan {
    plan.under(Operator::Unnest(Unnest { sources, outer: false }))
}

fn table_name(database: &str, table: &Ident) -> TableName {
    TableName { database: database.to_owned(), table: table.name.clone() }
}
