//! Aggregates one input of some joins before them, where that leaves them far fewer rows.
//!
//! The early step groups by every column of that input that is read above it, so a group meets the
//! same rows in each join as all its members would have. The original aggregation merges the parts.

use std::collections::{HashMap, HashSet};

use nyala_expr::{Column, Expr, JoinKind, Op};
use nyala_functions::{TwoSteps, two_steps};
use nyala_plan::{AggregateCall, ColumnSet, Columns, Operator, Plan, substituted};
use nyala_types::Value;

use crate::estimate::Estimator;
use crate::implication::{is_null_with, reads_only};

/// Estimates err, so the work must fall to this share of what it was.
const MAX_COST_SHARE: f64 = 0.7;
/// Chains of computations, each of which reads the last twice, would double an argument each time.
const MAX_ARGUMENT_NODES: usize = 200;

/// `plan` has its joins in order, and is estimated again.
pub(crate) fn aggregate_early(plan: &mut Plan, estimator: &mut Estimator, names: &mut Columns) {
    if !plan.any(&|plan| matches!(plan.operator, Operator::Aggregate { .. })) {
        return;
    }
    plan.walk_up_mut(&mut |plan| {
        let attempts = [(false, false), (true, false), (false, true)].into_iter().filter_map(
            |(splits_cases, leaves_extremes)| {
                let calls = split_calls(plan, splits_cases, leaves_extremes)?;
                Some((best_place(plan, &calls, estimator)?, calls))
            },
        );
        if let Some((place, calls)) =
            attempts.min_by(|(a, _), (b, _)| a.cost_share.total_cmp(&b.cost_share))
        {
            insert(plan, place, calls, names);
            estimator.estimate_all(&mut plan.inputs[0]);
        }
        estimator.estimate(plan);
    });
}

/// A call whose argument is `CASE WHEN c THEN x END` may leave `c` to be tested after the joins.
struct SplitCall {
    steps: TwoSteps,
    conditions: Vec<Expr>,
    /// The arguments of the early calls: one list for each condition, and one for no condition.
    branches: Vec<Vec<Expr>>,
}

/// `min` and `max` do not mind that rows are merged, so they can be left whole after the joins. Such
/// a call has no branches, and its argument is among the conditions.
fn split_calls(plan: &Plan, splits_cases: bool, leaves_extremes: bool) -> Option<Vec<SplitCall>> {
    let Operator::Aggregate { calls, .. } = &plan.operator else { return None };
    let split = |call: &AggregateCall| {
        let (conditions, branches) = match &call.args[..] {
            args if leaves_extremes && matches!(&*call.function.name, "min" | "max") => {
                (args.to_vec(), Vec::new())
            }
            [Expr { op: Op::Case, args, .. }] if splits_cases => {
                let conditions = args.chunks_exact(2).map(|branch| branch[0].clone());
                (conditions.collect(), args.chunks(2).map(|b| b[b.len() - 1..].to_vec()).collect())
            }
            args => (Vec::new(), vec![args.to_vec()]),
        };
        let is_steady = !call.args.iter().any(Expr::is_volatile);
        Some(SplitCall {
            steps: two_steps(&call.function).filter(|_| is_steady)?,
            conditions,
            branches,
        })
    };
    calls.iter().map(split).collect()
}

#[derive(Clone)]
struct Place {
    /// Which input leads there from each operator, starting with the aggregation.
    path: Vec<usize>,
    keys: Vec<Column>,
    /// The branches of all calls, in terms of the columns there.
    branches: Vec<Vec<Expr>>,
    cost_share: f64,
}

/// Follows the arguments down for as long as they come from one input.
fn best_place(plan: &Plan, calls: &[SplitCall], estimator: &Estimator) -> Option<Place> {
    let Operator::Aggregate { keys, .. } = &plan.operator else { return None };
    let mut branches: Vec<_> = calls.iter().flat_map(|call| call.branches.clone()).collect();
    let mut read: ColumnSet = keys.iter().map(|key| key.id).collect();
    read.extend(calls.iter().flat_map(|call| &call.conditions).flat_map(Expr::columns));
    let (mut node, mut path, mut best) = (&plan.inputs[0], vec![0], None::<Place>);
    // The rows that will really come, once runtime filters have dropped theirs.
    let mut rows = node.estimated_rows;
    let late_calls = calls.iter().map(|call| 1 + 2 * call.conditions.len()).sum();
    let early_calls = branches.iter().filter(|args| !has_null(args)).collect::<HashSet<_>>().len();
    let mut cost_above = rows * grouping_cost(keys, late_calls, estimator.groups(keys, rows));
    // The estimates of columns reflect every filter up to the aggregation, even those that come later.
    let mut later_reduction = 1.0;
    while let Some(side) = descend(node, &mut branches, &mut read) {
        let (input, rows_above) = (&node.inputs[side], rows);
        rows *= input.estimated_rows / node.estimated_rows.max(1.0);
        if let Operator::Join(join) = &node.operator {
            if side == 0 && !join.runtime_filters.is_empty() {
                rows = rows.min(rows_above);
            }
            cost_above += rows.max(rows_above) * (2.0 + miss_cost(node.inputs[1].estimated_rows));
        }
        later_reduction *= (rows / rows_above).max(1.0);
        let is_worth_passing = matches!(node.operator, Operator::Join(_) | Operator::Expand { .. });
        path.push(side);
        node = input;
        let keys: Vec<_> =
            node.columns().into_iter().filter(|column| read.contains(&column.id)).collect();
        // 0 and -0 would become one group, which the operators above can tell apart.
        let can_group = |key: &Column| !key.ty.is_floating_point() && !key.ty.is_nested();
        // The arguments will also be computed for rows that the joins drop.
        let is_safe = !branches.iter().flatten().any(Expr::can_fail);
        if !is_worth_passing || !is_safe || keys.is_empty() || !keys.iter().all(can_group) {
            continue;
        }
        let groups = (estimator.groups(&keys, rows) * later_reduction).min(rows);
        let early = rows * grouping_cost(&keys, early_calls, groups) + groups * GROUP_COST;
        let cost_share = early / cost_above + groups / rows;
        if cost_share < best.as_ref().map_or(MAX_COST_SHARE, |best| best.cost_share) {
            best = Some(Place { path: path.clone(), keys, branches: branches.clone(), cost_share });
        }
    }
    best
}

fn has_null(args: &[Expr]) -> bool {
    args.iter().any(|arg| arg.as_literal().is_some_and(Value::is_null))
}

/// Of making one group and passing it on. The unit is about the time to add up one number.
const GROUP_COST: f64 = 12.0;

fn grouping_cost(keys: &[Column], calls: usize, groups: f64) -> f64 {
    let keys = keys.iter().map(|key| if key.ty.is_string() { 5.0 } else { 1.0 });
    (1.0 + keys.sum::<f64>() + calls as f64) * (1.0 + miss_cost(groups) / 4.0)
}

/// Of reaching one row among so many.
fn miss_cost(rows: f64) -> f64 {
    (rows / 32e3).max(1.0).log2()
}

/// Gives the input of `node` on which the branches could be aggregated instead, and puts them and
/// what is `read` above in its terms.
fn descend(node: &Plan, branches: &mut [Vec<Expr>], read: &mut ColumnSet) -> Option<usize> {
    if node.operator.exprs().into_iter().any(Expr::is_volatile) {
        return None;
    }
    let has_arguments = |side: &usize| {
        let columns = node.inputs[*side].column_set();
        branches.iter().flatten().all(|arg| reads_only(arg, &columns))
    };
    let side = match &node.operator {
        Operator::Compute(columns) => {
            let definitions: HashMap<_, _> = columns.iter().cloned().collect();
            for arg in branches.iter_mut().flatten() {
                *arg = substituted(arg, &definitions);
                (arg.size() <= MAX_ARGUMENT_NODES).then_some(())?;
            }
            let sources =
                columns.iter().filter(|(id, _)| read.contains(id)).flat_map(|(_, e)| e.columns());
            read.extend(sources.collect::<Vec<_>>());
            return Some(0);
        }
        Operator::Filter(_) | Operator::Expand { .. } => Some(0).filter(has_arguments)?,
        Operator::Join(join) if !join.is_subplan => {
            let kind = join.kind;
            // A second row of a scalar subquery is an error, so its rows must stay apart.
            let is_output =
                [kind.outputs_left(), kind.outputs_right() && kind != JoinKind::LeftSingle];
            let side = (0..2).filter(|side| is_output[*side]).find(has_arguments)?;
            // The NULLs that an outer join puts in place of a row must add nothing, early or late.
            let ignores_missing =
                |args: &Vec<Expr>| args.iter().any(|arg| is_null_with(arg, &|_| true));
            let is_intact = [kind.passes_left(), kind.passes_right()][side];
            (is_intact || branches.iter().all(ignores_missing)).then_some(side)?
        }
        _ => return None,
    };
    read.extend(node.operator.read_columns());
    Some(side)
}

fn insert(plan: &mut Plan, place: Place, split: Vec<SplitCall>, names: &mut Columns) {
    let Operator::Aggregate { calls, .. } = &mut plan.operator else { return };
    let (mut early, mut branches) = (Vec::<AggregateCall>::new(), place.branches.into_iter());
    let split = calls.iter_mut().zip(split).filter(|(_, split)| !split.branches.is_empty());
    for (call, SplitCall { steps, conditions, .. }) in split {
        let branches: Vec<_> = branches.by_ref().take(conditions.len() + 1).collect();
        let parts = steps.parts.into_iter().map(|function| {
            let mut results: Vec<_> = (branches.iter())
                .map(|args| {
                    if has_null(args) {
                        return Expr::null(function.returns.clone());
                    }
                    let known = early
                        .iter()
                        .position(|call| call.function == function && call.args == *args);
                    let index = known.unwrap_or_else(|| {
                        let written =
                            Expr::call(&function.name, args.clone(), function.returns.clone());
                        let output = names.add(names.short_name(&written), written.ty).id;
                        early.push(AggregateCall {
                            output,
                            function: function.clone(),
                            args: args.clone(),
                            distinct: false,
                        });
                        early.len() - 1
                    });
                    early[index].column().expr()
                })
                .collect();
            let otherwise = results.pop().expect("a call has a last branch");
            match conditions.is_empty() {
                true => otherwise,
                false => Expr::case(conditions.iter().cloned().zip(results).collect(), otherwise),
            }
        });
        (call.args, call.function) = (parts.collect(), steps.whole);
    }
    let target = place.path.iter().fold(plan, |plan, &side| &mut plan.inputs[side]);
    *target = std::mem::take(target).aggregate(place.keys, early);
}
