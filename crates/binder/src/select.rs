//! One SELECT block, in SQL's order: FROM, WHERE, GROUP BY, HAVING, analytic functions, the select
//! list, DISTINCT.

use std::collections::HashMap;

use nyala_expr::{Column, ColumnId, Expr};
use nyala_plan::ColumnSet;
use nyala_syntax::ast::{self, ExprKind, Position, SelectItem};

use crate::expr::{Clause, Found, as_condition, require_scalar};
use crate::query::OrderExpr;
use crate::scope::Scope;
use crate::{Binder, Error, Labels, Relation, Result};

/// A bound entry of the select list.
pub(crate) struct Item {
    pub label: String,
    pub expr: Expr,
    pub at: Position,
}

impl Item {
    pub fn of_column(label: String, column: &Column, at: Position) -> Self {
        Self { label, expr: column.expr(), at }
    }
}

impl Binder<'_> {
    /// ORDER BY is bound here, since it may use the block's tables and aggregates.
    pub(crate) fn select(
        &mut self,
        select: &ast::Select,
        order_by: &[ast::OrderItem],
    ) -> Result<(Relation, Vec<OrderExpr>)> {
        self.check_select_hints(select);
        let outer_pivots = self.open_pivots.len();
        let (plan, scope) = self.from(&select.from, select.straight_join)?;
        self.names.scopes.push(Scope { unnested: Some(Vec::new()), ..scope });

        // The select list comes first, since its `unnest()` calls add tables that WHERE may read.
        let (mut found, columns_of_from) = (Found::default(), self.columns.count());
        let mut items = self.select_list(&select.items, &mut found)?;
        let clause = Clause::plain("WHERE").with_subqueries();
        let filter = select.filter.as_ref();
        let filter =
            filter.map(|f| self.exprs(clause, &mut found).bind_condition(f)).transpose()?;
        let group_by = self.group_by(&select.group_by, &items, &mut found)?;
        let mut having = Expr::boolean(true);
        if let Some(written) = &select.having {
            let clause = Clause { analytics: false, ..Clause::unrestricted("HAVING") };
            let mut exprs = self.exprs(clause, &mut found).with_items(&items);
            // A name on its own is an alias first, but a number is no ordinal here.
            having = match written.kind {
                ExprKind::Path(_) => as_condition(exprs.bind_item_or_expr(written)?, written)?,
                _ => exprs.bind_condition(written)?,
            };
        }
        let mut order = Vec::with_capacity(order_by.len());
        for item in order_by {
            let mut exprs =
                self.exprs(Clause::unrestricted("ORDER BY"), &mut found).with_items(&items);
            order.push(OrderExpr::new(exprs.bind_item_or_expr(&item.expr)?, item)?);
        }
        let mut scope = self.names.scopes.pop().unwrap_or_default();
        let from_columns = scope.column_set();
        let mut plan = scope.zip_onto(plan);
        if let Some((filter, written)) = filter.zip(select.filter.as_ref()) {
            scope
                .refuse_filter_on_zipped(&found.subqueries.columns_behind([&filter]), written.at)?;
            plan = found.subqueries.filter(plan, filter.into_conjuncts());
        }

        if !select.group_by.is_empty() || found.has_aggregates() {
            let grouped;
            (plan, grouped) =
                self.aggregate(plan, group_by, &mut found, from_columns, select.at)?;
            for item in &mut items {
                grouped.rewrite(&mut item.expr, "select list", item.at, &self.columns)?;
            }
            let having_at = select.having.as_ref().map_or(select.at, |having| having.at);
            grouped.rewrite(&mut having, "HAVING", having_at, &self.columns)?;
            for (key, item) in order.iter_mut().zip(order_by) {
                grouped.rewrite(&mut key.expr, "ORDER BY", item.expr.at, &self.columns)?;
            }
        }
        plan = found.subqueries.filter(plan, having.into_conjuncts());
        plan = self.windows(plan, &mut found);
        let readers = items.iter().map(|item| &item.expr).chain(order.iter().map(|key| &key.expr));
        plan = found.subqueries.join_for(plan, readers);

        let mut computed = Vec::new();
        let mut selected = HashMap::new();
        let mut output = Vec::with_capacity(items.len());
        for Item { label, expr, at } in items {
            if select.distinct {
                require_scalar(&expr, "SELECT DISTINCT", at)?;
            }
            let column = match expr.as_column() {
                Some(id) if !self.is_outer(id) => Column { id, ty: expr.ty.clone() },
                _ => {
                    let column = self.columns.add(&label, expr.ty.clone());
                    computed.push((column.id, expr.clone()));
                    column
                }
            };
            selected.entry(expr).or_insert_with(|| column.expr());
            output.push((label, column));
        }
        for key in &mut order {
            key.expr.replace(&mut |node| selected.get(node).cloned());
        }
        let mut relation = Relation { plan: plan.compute(computed), output };
        if select.distinct {
            require_selected(&order, order_by, &relation.columns())?;
            relation.plan = std::mem::take(&mut relation.plan).distinct(relation.columns());
        }
        if crate::hints::has(&select.hints, ast::Hint::MATERIALIZE) {
            self.columns.leave_to_scans_since(columns_of_from);
        }
        self.close_pivots(outer_pivots, &mut relation, &order);
        Ok((relation, order))
    }

    fn select_list(&mut self, list: &[SelectItem], found: &mut Found) -> Result<Vec<Item>> {
        let mut items = Vec::with_capacity(list.len());
        for item in list {
            match item {
                SelectItem::Expr(written) => {
                    let clause = Clause::unrestricted("the select list");
                    let expr = self.exprs(clause, found).bind(&written.expr)?;
                    let label = self.label(written, items.len());
                    items.push(Item { label, expr, at: written.expr.at });
                }
                SelectItem::Star { qualifier, at } => {
                    let scope = &self.names.scopes[self.names.scopes.len() - 1];
                    let mut values = scope.star(qualifier, *at)?;
                    self.grow(values.len(), *at)?;
                    values.retain(|(_, value)| self.names.expands_nested || !value.ty.is_nested());
                    items.extend(values.into_iter().map(|(label, expr)| Item {
                        label,
                        expr,
                        at: *at,
                    }));
                }
            }
        }
        if let (true, Some(SelectItem::Star { at, .. })) = (items.is_empty(), list.first()) {
            let message = "The star expands to no scalar columns. Name the nested ones, or set \
                           EXPAND_COMPLEX_TYPES";
            return Err(Error::at(*at, message));
        }
        Ok(items)
    }

    pub(crate) fn label(&self, item: &ast::AliasedExpr, position: usize) -> String {
        match (&item.alias, &item.expr.kind, self.labels) {
            (Some(alias), ..) => alias.name.clone(),
            (None, ExprKind::Path(path), Labels::Text) => self.names.unqualified(path),
            (None, ExprKind::Path(path), Labels::Positional) => path[path.len() - 1].name.clone(),
            (None, ExprKind::Call(call), Labels::Text) if call.over.is_some() => {
                let function = ast::Call { over: None, ..(**call).clone() };
                format!("{function} OVER(...)")
            }
            // It stands for the column `item` of the array's table.
            (None, ExprKind::Call(call), _) if call.name[0].name == "unnest" => "item".to_owned(),
            (None, _, Labels::Text) => item.expr.to_string().to_lowercase(),
            (None, _, Labels::Positional) => format!("_c{position}"),
        }
    }

    /// A column of this query's own for `expr`, even if that is a column of an enclosing query.
    pub(crate) fn hold_own(&mut self, expr: Expr, computed: &mut Vec<(ColumnId, Expr)>) -> Column {
        match expr.as_column() {
            Some(id) if self.is_outer(id) => {
                let copy = self.columns.copy(&Column { id, ty: expr.ty.clone() });
                computed.push((copy.id, expr));
                copy
            }
            _ => self.columns.hold(expr, computed),
        }
    }

    /// Valid once the current block's own scope has been left.
    fn is_outer(&self, id: ColumnId) -> bool {
        self.names.scopes.iter().any(|scope| scope.has(id))
            || self.names.parameters.iter().any(|parameter| parameter.reads(id))
    }
}

fn require_selected(
    order: &[OrderExpr],
    written: &[ast::OrderItem],
    output: &[Column],
) -> Result<()> {
    let selected: ColumnSet = output.iter().map(|column| column.id).collect();
    let is_stray = |key: &OrderExpr| key.expr.columns().iter().any(|id| !selected.contains(id));
    match order.iter().position(is_stray).map(|index| &written[index].expr) {
        Some(expr) => Err(Error::at(
            expr.at,
            format!("With SELECT DISTINCT, an ORDER BY expression must be selected: {expr}"),
        )),
        None => Ok(()),
    }
}
