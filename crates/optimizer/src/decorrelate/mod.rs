//! Turns each subquery that reads its enclosing query's columns into a join that does not.
//!
//! Most often the correlated predicates can simply become the join's conditions. Otherwise the
//! subquery is run for all values of those columns at once, as `domain` describes, and joined back.
//! One that reads the enclosing row's collections is left to `collections` or `subplan`.
//! Inner subqueries go first, so the one at hand never contains another correlated one.

mod collections;
mod domain;
mod subplan;

use std::collections::HashMap;

use nyala_expr::{Column, ColumnId, Expr, JoinKind, Op};
use nyala_plan::{ColumnSet, Columns, Join, Operator, Plan, QueryPlan};

use crate::Unsupported;
use crate::exact_numbers::is_exact_widening;
use crate::implication::reads_any;
use domain::{Domain, ungrouped_calls};
use subplan::join_as_subplan;

pub(crate) fn decorrelate(query: &mut QueryPlan) -> Result<(), Unsupported> {
    query.rewrite_sharing(|plan, shared, names| {
        plan.walk_up_mut(&mut collections::unnest_in_place);
        decorrelate_below(plan, shared, names)?;
        plan.walk_up_mut(&mut stop_at_first_row);
        Ok(())
    })
}

/// An EXISTS that is not correlated is decided by one row.
fn stop_at_first_row(plan: &mut Plan) {
    if let Operator::Join(join) = &plan.operator
        && matches!(join.kind, JoinKind::LeftMark(_))
        && join.all_conditions().is_empty()
    {
        let limit = Operator::Limit { offset: 0, count: Some(1) };
        plan.inputs[1] = std::mem::take(&mut plan.inputs[1]).under(limit);
    }
}

fn decorrelate_below(
    plan: &mut Plan,
    shared: &mut Vec<Plan>,
    names: &mut Columns,
) -> Result<(), Unsupported> {
    plan.inputs.iter_mut().try_for_each(|input| decorrelate_below(input, shared, names))?;
    let Operator::Join(join) = &plan.operator else { return Ok(()) };
    let is_subquery = matches!(join.kind, JoinKind::LeftSingle | JoinKind::LeftMark(_));
    if is_subquery || !correlated_columns(&plan.inputs[0], &plan.inputs[1]).is_empty() {
        let join = join.clone();
        let (right, left) = (std::mem::take(&mut plan.inputs[1]), plan.take_input());
        *plan = match is_subquery {
            true => join_subquery(left, join, right, shared, names)?,
            false => join_as_subplan(left, join, right, names)?,
        };
    }
    Ok(())
}

fn join_subquery(
    left: Plan,
    mut join: Join,
    mut right: Plan,
    shared: &mut Vec<Plan>,
    names: &mut Columns,
) -> Result<Plan, Unsupported> {
    let is_exists = join.kind != JoinKind::LeftSingle && join.membership.is_none();
    while is_exists
        && matches!(
            right.operator,
            Operator::Sort(_) | Operator::Limit { offset: 0, count: Some(1..) }
        )
    {
        right = right.take_input();
    }
    if correlated_columns(&left, &right).is_empty() {
        if join.kind == JoinKind::LeftSingle {
            // Exactly one row, which can be joined wherever it is first useful.
            let is_one_row = ungrouped_calls(&right).is_some();
            let row =
                if is_one_row { right } else { Plan::one_row().join(join.kind, right, Vec::new()) };
            return Ok(left.join(JoinKind::Inner, row, Vec::new()));
        }
        return Ok(Plan::new(Operator::Join(join), vec![left, right]));
    }

    let mut left = hoist_scalars(left, &mut right, names);
    let outer = correlated_columns(&left, &right);
    let outer_ids: ColumnSet = outer.iter().map(|column| column.id).collect();
    let (mut without_predicates, mut pulled) = (right.clone(), Vec::new());
    pull_up_predicates(&mut without_predicates, &outer_ids, &mut pulled);
    if without_predicates.outer_columns().is_disjoint(&outer_ids) {
        join.conditions.extend(pulled);
        return Ok(Plan::new(Operator::Join(join), vec![left, without_predicates]));
    }
    if outer.iter().any(|column| column.ty.is_nested()) {
        return join_as_subplan(left, join, right, names);
    }

    if !domain::is_repeatable(&left, &outer_ids) && left.outer_columns().is_empty() {
        left = left.share(shared, names);
    }
    let (right, computes) = Domain::new(&left, outer, names).join_back(&mut join, right)?;
    let joined = Plan::new(Operator::Join(join), vec![left, right]);
    Ok(computes.into_iter().fold(joined, Plan::compute))
}

fn correlated_columns(left: &Plan, right: &Plan) -> Vec<Column> {
    let read = right.outer_columns();
    if read.is_empty() {
        return Vec::new();
    }
    left.columns().into_iter().filter(|column| read.contains(&column.id)).collect()
}

/// Widens outer columns and takes their fields before the subquery, so that `inner = outer` stays
/// a plain equality of scalars.
fn hoist_scalars(left: Plan, right: &mut Plan, names: &mut Columns) -> Plan {
    let outer = left.column_set();
    let mut computed = Vec::new();
    let mut hoisted = HashMap::new();
    let mut hoist = |node: &Expr| {
        let path = match (&node.op, &node.args[..]) {
            (Op::Cast, [operand]) if is_exact_widening(&operand.ty, &node.ty) => operand,
            (Op::Field(_), _) if !node.ty.is_nested() => node,
            _ => return None,
        };
        let is_outer = root_column(path).is_some_and(|id| outer.contains(&id));
        is_outer.then(|| {
            let column = hoisted.entry(node.clone());
            column.or_insert_with(|| names.hold(node.clone(), &mut computed)).expr()
        })
    };
    right.walk_up_mut(&mut |plan| {
        plan.operator.exprs_mut().into_iter().for_each(|expr| expr.replace(&mut hoist));
    });
    left.compute(computed)
}

/// The column that `path` is, or is a field of.
fn root_column(path: &Expr) -> Option<ColumnId> {
    match path.op {
        Op::Field(_) => root_column(&path.args[0]),
        _ => path.as_column(),
    }
}

/// Takes out the predicates that read outer columns and could as well be applied above `plan`.
fn pull_up_predicates(plan: &mut Plan, outer: &ColumnSet, pulled: &mut Vec<Expr>) {
    let mut pull =
        |terms: &mut Vec<Expr>| pulled.extend(terms.extract_if(.., |term| reads_any(term, outer)));
    let transparent = match &mut plan.operator {
        Operator::Filter(terms) => {
            pull(terms);
            [true, false]
        }
        Operator::Compute(_) | Operator::Unnest(_) | Operator::Sort(_) => [true, false],
        Operator::Join(join) => {
            if join.kind == JoinKind::Inner {
                pull(&mut join.conditions);
            }
            [join.kind.passes_left(), join.kind.passes_right()]
        }
        _ => [false, false],
    };
    for (input, _) in plan.inputs.iter_mut().zip(transparent).filter(|(_, passes)| *passes) {
        pull_up_predicates(input, outer, pulled);
    }
}
