//! UPDATE and DELETE, as a query for the place of each row that goes, and the row that replaces it.

use std::sync::Arc;

use nyala_catalog::{Table, VIRTUAL_COLUMNS};
use nyala_plan::QueryPlan;
use nyala_syntax::ast::{self, AliasedExpr, ExprKind, Ident, QueryBody, SelectItem};

use crate::insert::column_index;
use crate::keyed::require_keyed;
use crate::query::Ordered;
use crate::{Binder, Error, Result};

impl Binder<'_> {
    /// The query ends with the columns of [`QueryPlan::ORIGIN_LABELS`], and for DELETE has no others.
    pub fn bind_update(mut self, update: &ast::Update) -> Result<(Arc<Table>, QueryPlan)> {
        let (at, is_delete) = (update.table[0].at, update.assignments.is_empty());
        let table = self.find_table(&update.table)?;
        require_keyed(&table, if is_delete { "DELETE" } else { "UPDATE" }, at)?;
        let mut rows = self.query(&query_of(update, &table)?, Ordered::No)?;
        let origin = rows.columns().split_off(rows.output.len() - VIRTUAL_COLUMNS.len());
        rows.output.truncate(rows.output.len() - origin.len());
        if update.from.len() > 1 {
            // An outer join may give no row of the table, and any join may give one several times.
            rows.plan = rows.plan.filter(vec![origin[1].expr().null_test().negated()]);
            if !is_delete {
                let (plan, is_first) = self.first_of_each(rows.plan, origin.clone(), None);
                rows.plan = plan.filter(vec![is_first]);
            }
        }
        if !is_delete {
            rows = self.arrange_all(rows, &table, at)?;
            rows = self.skip_incomplete(rows, &table, at)?;
            rows = self.place_rows(rows, &table, at)?;
        }
        rows.output.extend(QueryPlan::ORIGIN_LABELS.map(str::to_owned).into_iter().zip(origin));
        Ok((table, self.finish(rows)?))
    }
}

fn query_of(update: &ast::Update, table: &Table) -> Result<ast::Query> {
    let (at, key) = (update.table[0].at, table.keyed().unwrap_or_default().key);
    let columns = if update.assignments.is_empty() { &[] } else { table.declared_columns() };
    let mut assigned = vec![None; columns.len() + VIRTUAL_COLUMNS.len()];
    for (name, value) in &update.assignments {
        let index = column_index(table, name)?;
        if key.contains(&name.name) {
            return Err(Error::at(
                name.at,
                format!("Key column '{}' cannot be updated", name.name),
            ));
        } else if assigned[index].replace(value.clone()).is_some() {
            return Err(Error::at(
                name.at,
                format!("Duplicate value assignment to column: '{}'", name.name),
            ));
        }
    }
    let items = columns.iter().chain(&*VIRTUAL_COLUMNS).zip(assigned).map(|(column, value)| {
        let path =
            update.qualifier.iter().cloned().chain([Ident { name: column.name.clone(), at }]);
        let expr = value.unwrap_or(ast::Expr { kind: ExprKind::Path(path.collect()), at });
        SelectItem::Expr(AliasedExpr { expr, alias: None })
    });
    Ok(ast::Query::of(QueryBody::Select(Box::new(ast::Select {
        distinct: false,
        straight_join: false,
        hints: Vec::new(),
        items: items.collect(),
        from: update.from.clone(),
        filter_hints: Vec::new(),
        filter: update.filter.clone(),
        group_by: Vec::new(),
        having: None,
        at,
    }))))
}
