//! Moves expressions down into scans, so that their results travel in place of the columns that they
//! read: the steps of every sequence function, and all those of a SELECT with the `materialize_expr` hint.

use std::collections::HashMap;

use nyala_expr::{Column, Expr};
use nyala_functions::{STEP_MASK, follows_time};
use nyala_plan::{Columns, Operator, Plan, QueryPlan, substituted};

use crate::implication::reads_only;

/// Writing out the columns that an expression reads can double it at each level.
const MAX_NODES: usize = 2000;

/// Keeps the estimates. Says whether it changed anything.
pub(crate) fn materialize(query: &mut QueryPlan) -> bool {
    let count = query.columns.count();
    for plan in query.shared.iter_mut().chain([&mut query.root]) {
        plan.walk_up_mut(&mut |plan| materialize_in(plan, &mut query.columns));
    }
    query.columns.count() > count
}

fn materialize_in(plan: &mut Plan, names: &mut Columns) {
    if plan.computing_scan(names).is_some() {
        return;
    }
    let Some(input) = plan.inputs.first_mut() else { return };
    let exprs: Vec<_> = match &mut plan.operator {
        Operator::Compute(columns) => columns.iter_mut().map(|(id, expr)| (*id, expr)).collect(),
        Operator::Aggregate { calls, .. } => {
            // It is sorted by, so it must be a column.
            let mut times = HashMap::new();
            for call in calls
                .iter_mut()
                .filter(|call| follows_time(&call.function) && call.args[0].as_column().is_none())
            {
                let time = times
                    .entry(call.args[0].clone())
                    .or_insert_with_key(|time| compute(input, time, names));
                call.args[0] = time.expr();
            }
            calls
                .iter_mut()
                .flat_map(|call| std::iter::repeat(call.output).zip(&mut call.args))
                .collect()
        }
        Operator::Window(window) => window
            .calls
            .iter_mut()
            .flat_map(|call| std::iter::repeat(call.output).zip(&mut call.args))
            .collect(),
        _ => return,
    };
    for (output, expr) in exprs {
        let is_forced = names.is_for_scan(output);
        if is_forced || expr.is_call_of(STEP_MASK) {
            // What cannot move whole, such as steps that read both sides of a join, moves in parts.
            expr.replace(&mut |node| {
                let is_worth_it =
                    !node.args.is_empty() && !node.columns().is_empty() && !node.is_volatile();
                let is_lazy = !node.is_call_of(STEP_MASK);
                let moved = is_worth_it.then(|| sink(input, node, is_forced, names)).flatten();
                moved.map(|column| column.expr()).or_else(|| is_lazy.then(|| node.clone()))
            });
        }
    }
}

/// Adds a column to `plan`, at its top.
fn compute(plan: &mut Plan, expr: &Expr, names: &mut Columns) -> Column {
    let column = names.add(format!("[{}]", names.short_name(expr)), expr.ty.clone());
    let estimated_rows = plan.estimated_rows;
    *plan =
        Plan { estimated_rows, ..std::mem::take(plan).compute(vec![(column.id, expr.clone())]) };
    column
}

/// The column that now gives the expression. `None`, and no change, if it cannot get far down.
fn sink(plan: &mut Plan, expr: &Expr, is_forced: bool, names: &mut Columns) -> Option<Column> {
    let may_see_more_rows = is_forced || !expr.can_fail();
    let is_in_scan = plan.computing_scan(names).is_some();
    match &mut plan.operator {
        Operator::Scan(_) => {
            let column = compute(plan, expr, names);
            names.leave_to_scans_since(column.id.0 as usize);
            Some(column)
        }
        Operator::Compute(columns) => {
            let expr = substituted(expr, &columns.iter().cloned().collect());
            if expr.size() > MAX_NODES || expr.is_volatile() {
                return None;
            } else if !is_in_scan {
                return sink(&mut plan.inputs[0], &expr, is_forced, names);
            } else if let Some((id, _)) = columns.iter().find(|(_, known)| *known == expr) {
                return Some(Column { id: *id, ty: expr.ty });
            }
            let column = names.add(format!("[{}]", names.short_name(&expr)), expr.ty.clone());
            names.leave_to_scans_since(column.id.0 as usize);
            columns.push((column.id, expr));
            Some(column)
        }
        Operator::Union { columns, sources } => {
            for (input, sources) in plan.inputs.iter_mut().zip(sources) {
                let renamed = columns
                    .iter()
                    .zip(&*sources)
                    .map(|(it, source)| (it.id, Expr::column(*source, it.ty.clone())));
                let expr = substituted(expr, &renamed.collect());
                sources.push(
                    sink(input, &expr, is_forced, names)
                        .unwrap_or_else(|| compute(input, &expr, names))
                        .id,
                );
            }
            columns.push(names.add(format!("[{}]", names.short_name(expr)), expr.ty.clone()));
            columns.last().cloned()
        }
        Operator::Join(join) if may_see_more_rows && !join.is_subplan => {
            // Over the NULLs of an outer join, the expression need not be NULL.
            let intact =
                plan.inputs.iter_mut().zip([join.kind.passes_left(), join.kind.passes_right()]);
            let mut intact = intact.filter_map(|(input, is_intact)| is_intact.then_some(input));
            let side = intact.find(|input| {
                !expr.columns().is_empty() && reads_only(expr, &input.column_set())
            })?;
            sink(side, expr, is_forced, names)
        }
        Operator::Filter(_) | Operator::Window(_) | Operator::Expand { .. }
            if may_see_more_rows && reads_only(expr, &plan.inputs[0].column_set()) =>
        {
            sink(&mut plan.inputs[0], expr, is_forced, names)
        }
        _ => None,
    }
}
