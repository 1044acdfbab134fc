//! PIVOT and UNPIVOT.
//!
//! PIVOT aggregates by the header and the other columns, then folds the groups that differ only in
//! the header into one row. As in Impala, the other columns are just those that the SELECT block
//! mentions, which is known only once the whole block is bound.

use std::collections::{HashMap, HashSet};

use nyala_expr::{Column, ColumnId, Expr, Op};
use nyala_functions::Comparison;
use nyala_plan::{AggregateCall, ColumnSet, Operator, Plan, substituted};
use nyala_syntax::ast::{self, ExprKind, Ident, Literal, Position};

use crate::expr::{Clause, Found, cast_to_common, compare};
use crate::query::OrderExpr;
use crate::scope::Scope;
use crate::{Binder, Error, Relation, Result};

type Labelled<T> = Vec<(String, T)>;

/// A PIVOT that still groups by all its source's columns.
pub(crate) struct OpenPivot {
    keys: ColumnSet,
    /// One result of each of its two aggregations, by which they are found again.
    results: [ColumnId; 2],
}

impl OpenPivot {
    fn owns(&self, operator: &Operator) -> bool {
        matches!(operator, Operator::Aggregate { calls, .. }
            if calls.first().is_some_and(|call| self.results.contains(&call.output)))
    }
}

impl Binder<'_> {
    pub(crate) fn pivot(&mut self, pivot: &ast::Pivot, pinned: bool) -> Result<Relation> {
        let at = pivot.header.at;
        let (plan, scope, columns) = self.pivot_source(&pivot.source, pinned)?;
        let header = find_column(&columns, &pivot.header)?.clone();
        let (results, calls) = self.pivot_aggregates(&pivot.aggregates, scope)?;

        // Copies, since the source may itself read its columns and that is not a mention.
        let (mut output, mut copies) = (Vec::new(), Vec::new());
        for (label, column) in columns {
            if label != pivot.header.name && !column.ty.is_nested() {
                let key = self.columns.copy(&column);
                copies.push((key.id, column.expr()));
                output.push((label, key));
            }
        }
        let keys: Vec<_> = output.iter().map(|(_, key)| key.clone()).collect();

        let (mut picks, mut computed) = (Vec::new(), Vec::new());
        for (value_label, value) in self.pivot_values(&pivot.values)? {
            self.grow(calls.len() + results.len(), at)?;
            let is_value = compare(Comparison::NotDistinct, header.expr(), value, at)?;
            let picked = (calls.iter())
                .map(|call| Ok((call.output, self.pick(call, &is_value, &mut picks, at)?)))
                .collect::<Result<HashMap<_, _>>>()?;
            for (result_label, result) in &results {
                let label = match results.len() {
                    1 => value_label.clone(),
                    _ => format!("{value_label}_{result_label}"),
                };
                let column = self.columns.add(&label, result.ty.clone());
                computed.push((column.id, substituted(result, &picked)));
                output.push((label, column));
            }
        }
        require_distinct_labels(&output, "PIVOT", at)?;

        let results = [calls[0].output, picks[0].output];
        self.open_pivots.push(OpenPivot { keys: keys.iter().map(|key| key.id).collect(), results });
        let by_header = plan.compute(copies).aggregate([&keys[..], &[header]].concat(), calls);
        Ok(Relation { plan: by_header.aggregate(keys, picks).compute(computed), output })
    }

    /// Takes the columns that a finished block never mentions out of its pivots' keys.
    pub(crate) fn close_pivots(&mut self, outer: usize, block: &mut Relation, order: &[OrderExpr]) {
        for pivot in self.open_pivots.drain(outer..) {
            let mut read: ColumnSet = block.output.iter().map(|(_, column)| column.id).collect();
            read.extend(order.iter().flat_map(|key| key.expr.columns()));
            block.plan.walk(&mut |plan| {
                if !pivot.owns(&plan.operator) {
                    read.extend(plan.operator.read_columns());
                }
            });
            block.plan.walk_up_mut(&mut |plan| {
                if pivot.owns(&plan.operator)
                    && let Operator::Aggregate { keys, .. } = &mut plan.operator
                {
                    keys.retain(|key| read.contains(&key.id) || !pivot.keys.contains(&key.id));
                }
            });
        }
    }

    pub(crate) fn unpivot(&mut self, unpivot: &ast::Unpivot, pinned: bool) -> Result<Relation> {
        let at = unpivot.data.at;
        let (plan, _, mut output) = self.pivot_source(&unpivot.source, pinned)?;
        let (mut names, mut data, mut headers) = (HashSet::new(), Vec::new(), Vec::new());
        for (name, header) in &unpivot.columns {
            if !names.insert(&name.name) {
                let message =
                    format!("Duplicate column name '{}' in the UNPIVOT clause", name.name);
                return Err(Error::at(name.at, message));
            }
            data.push(find_column(&output, name)?.expr());
            headers.push(self.constant_expr(header, "A value in UNPIVOT")?);
        }
        let (data, data_type) = cast_to_common(data, at)?;
        let (headers, header_type) = cast_to_common(headers, unpivot.header.at)?;

        output.retain(|(label, _)| !names.contains(label));
        let mut columns = Vec::new();
        for (name, ty) in [(&unpivot.data, data_type), (&unpivot.header, header_type)] {
            let column = self.columns.add(&name.name, ty);
            output.push((name.name.clone(), column.clone()));
            columns.push(column);
        }
        require_distinct_labels(&output, "UNPIVOT", at)?;
        let variants = data.into_iter().zip(headers).map(|(data, header)| vec![data, header]);
        let plan = plan.under(Operator::Expand { columns, variants: variants.collect() });
        Ok(Relation { plan, output })
    }

    /// The source with its columns. Impala lists a table's partition keys first here.
    fn pivot_source(
        &mut self,
        source: &ast::TableRef,
        pinned: bool,
    ) -> Result<(Plan, Scope, Labelled<Column>)> {
        let (plan, scope) = self.table_ref(source, pinned)?;
        let mut columns = scope.starred_columns()?;
        if let Some(table) = self.base_table(&source.source) {
            columns.rotate_right(table.declared_columns().len() - table.data_columns().len());
        }
        Ok((plan, scope, columns))
    }

    /// Each result as an expression over the calls, of which there is at least one.
    fn pivot_aggregates(
        &mut self,
        items: &[ast::AliasedExpr],
        scope: Scope,
    ) -> Result<(Labelled<Expr>, Vec<AggregateCall>)> {
        self.names.scopes.push(scope);
        let mut found = Found::default();
        let mut results = Vec::with_capacity(items.len());
        for ast::AliasedExpr { expr, alias } in items {
            let clause = Clause { aggregates: true, ..Clause::plain("PIVOT") };
            let result = self.exprs(clause, &mut found).bind(expr)?;
            let read = result.columns();
            let is_call = |id| found.aggregates.iter().any(|call| call.output == id);
            if read.is_empty() || !read.into_iter().all(is_call) {
                let message = format!("The PIVOT clause takes aggregate functions, not {expr}");
                return Err(Error::at(expr.at, message));
            }
            if alias.is_none() && items.len() > 1 {
                let message = "Each of several aggregates in a PIVOT clause needs an alias";
                return Err(Error::at(expr.at, message));
            }
            results.push((alias.as_ref().map(|a| a.name.clone()).unwrap_or_default(), result));
        }
        self.names.scopes.pop();
        if !found.subqueries.is_empty() {
            return Err(Error::at(items[0].expr.at, "Subqueries are not allowed in PIVOT"));
        }
        Ok((results, found.aggregates))
    }

    fn pivot_values(&mut self, items: &[ast::AliasedExpr]) -> Result<Labelled<Expr>> {
        let mut seen = HashSet::new();
        let labelled = |ast::AliasedExpr { expr, alias }: &ast::AliasedExpr| {
            let value = self.constant_expr(expr, "A value in PIVOT")?;
            if !seen.insert(value.clone()) {
                let message = format!("Duplicate value in the PIVOT clause: {expr}");
                return Err(Error::at(expr.at, message));
            }
            let label = match (alias, &expr.kind) {
                (Some(alias), _) => alias.name.clone(),
                (_, ExprKind::Literal(Literal::String(text))) => {
                    String::from_utf8_lossy(text).into()
                }
                (_, ExprKind::Literal(Literal::Date(text))) => text.clone(),
                _ => expr.to_string(),
            };
            Ok((label.to_lowercase(), value))
        };
        items.iter().map(labelled).collect()
    }

    /// The result of `call` in the one group for which `is_value` holds, or that over no rows.
    fn pick(
        &mut self,
        call: &AggregateCall,
        is_value: &Expr,
        picks: &mut Vec<AggregateCall>,
        at: Position,
    ) -> Result<Expr> {
        let result = call.column();
        let branches = vec![(is_value.clone(), result.expr())];
        let candidate = Expr::case(branches, Expr::null(result.ty.clone()));
        let (function, args) = self.resolve("any_value", vec![candidate], at)?;
        let picked = self.columns.copy(&result);
        picks.push(AggregateCall { output: picked.id, function, args, distinct: false });
        let when_missing = Expr::literal(call.empty_value(), result.ty.clone());
        Ok(Expr::new(Op::Coalesce, vec![picked.expr(), when_missing], result.ty))
    }
}

fn find_column<'a>(columns: &'a Labelled<Column>, name: &Ident) -> Result<&'a Column> {
    let mut named = columns.iter().filter(|(label, _)| *label == name.name);
    match (named.next(), named.next()) {
        (Some((_, column)), None) => Ok(column),
        (Some(_), Some(_)) => Err(crate::scope::ambiguous(name)),
        (None, _) => {
            let message = format!("Could not resolve column/field reference: '{}'", name.name);
            let labels = columns.iter().map(|(label, _)| label.as_str());
            Err(Error::at(name.at, message).suggesting(&name.name, labels))
        }
    }
}

fn require_distinct_labels(output: &Labelled<Column>, clause: &str, at: Position) -> Result<()> {
    let mut seen = HashSet::new();
    match output.iter().find(|(label, _)| !seen.insert(label)) {
        Some((label, _)) => {
            Err(Error::at(at, format!("Duplicate column name in the result of {clause}: {label}")))
        }
        None => Ok(()),
    }
}
