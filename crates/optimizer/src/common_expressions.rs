//! Computes once, in an operator of its own, what several expressions of an operator have in common.

use std::collections::{HashMap, HashSet};

use nyala_expr::{Expr, Op};
use nyala_plan::{Columns, Operator, Plan};

/// Comparing the parts of larger expressions would take longer than it could save.
const MAX_NODES: usize = 64;

/// Keeps the estimates.
pub(crate) fn share_common_expressions(plan: &mut Plan, names: &mut Columns) {
    plan.walk_up_mut(&mut |plan| {
        if matches!(plan.operator, Operator::Aggregate { .. } | Operator::Compute(_))
            && plan.computing_scan(names).is_none()
        {
            hoist(plan, names);
        }
    });
}

/// Moves the largest repeats to a new input.
fn hoist(plan: &mut Plan, names: &mut Columns) {
    let mut exprs = plan.operator.exprs();
    // An aggregation itself computes a whole argument only once.
    if matches!(plan.operator, Operator::Aggregate { .. }) {
        exprs = HashSet::<_>::from_iter(exprs).into_iter().collect();
    }
    let mut counts: HashMap<&Expr, usize> = HashMap::new();
    exprs
        .into_iter()
        .filter(|expr| is_small(expr))
        .for_each(|expr| count_certain(expr, &mut counts));
    let repeats = counts.into_iter().filter(|(expr, count)| *count > 1 && !expr.is_volatile());
    let mut held: HashMap<Expr, Option<Expr>> =
        repeats.map(|(expr, _)| (expr.clone(), None)).collect();
    if held.is_empty() {
        return;
    }
    let mut computed = Vec::new();
    for expr in plan.operator.exprs_mut().into_iter().filter(|expr| is_small(expr)) {
        expr.replace(&mut |node| {
            let column = held.get_mut(node)?;
            let compute = || {
                let column = names.add(format!("[{}]", names.short_name(node)), node.ty.clone());
                computed.push((column.id, node.clone()));
                column.expr()
            };
            Some(column.get_or_insert_with(compute).clone())
        });
    }
    let estimated_rows = plan.inputs[0].estimated_rows;
    plan.inputs[0] = Plan { estimated_rows, ..plan.take_input().compute(computed) };
}

fn is_small(expr: &Expr) -> bool {
    expr.size() <= MAX_NODES
}

/// Counts the calls that are made for every row. One that some rows are spared may fail on them.
fn count_certain<'a>(expr: &'a Expr, counts: &mut HashMap<&'a Expr, usize>) {
    if matches!(expr.op, Op::Call(_) | Op::User(_)) && !expr.columns().is_empty() {
        let count = counts.entry(expr).or_default();
        *count += 1;
        if *count > 1 {
            return;
        }
    }
    let is_lazy = matches!(expr.op, Op::And | Op::Or | Op::Case | Op::Coalesce | Op::In);
    let certain = if is_lazy { &expr.args[..1] } else { &expr.args };
    certain.iter().for_each(|arg| count_certain(arg, counts));
}
