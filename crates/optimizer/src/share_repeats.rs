//! Computes once an aggregation that a query spells out several times.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use nyala_expr::{ColumnId, Op};
use nyala_plan::{Columns, Operator, Plan, QueryPlan};

use crate::inline_shared::inline_single_uses;

/// Generated SQL can have thousands of aggregations of one shape.
const MAX_COMPARED: usize = 8;

/// Needs pruned columns, so that what two copies do not read cannot tell them apart.
pub(crate) fn share_repeats(query: &mut QueryPlan) {
    let mut counts: HashMap<u64, usize> = HashMap::new();
    for plan in query.plans_mut() {
        visit_aggregates(plan, &mut |_, shape| *counts.entry(shape).or_default() += 1);
    }
    if counts.values().all(|&count| count == 1) {
        return;
    }
    let mut known: HashMap<u64, Vec<usize>> = HashMap::new();
    let Ok(()) = query.rewrite_sharing(|plan, shared, names| {
        visit_aggregates(plan, &mut |plan, shape| {
            if counts[&shape] > 1 && plan.outer_columns().is_empty() {
                *plan = reader_of(plan, known.entry(shape).or_default(), shared, names);
            }
        });
        Ok::<_, Infallible>(())
    });
    // Some had only their shape in common, and some were repeated only within a larger repeat.
    inline_single_uses(query);
}

/// Calls `visit` on each aggregation that gives the same rows every time, from the leaves up, with
/// a hash of its shape. Gives that hash of `plan`, if it has one.
fn visit_aggregates(plan: &mut Plan, visit: &mut impl FnMut(&mut Plan, u64)) -> Option<u64> {
    let inputs: Vec<_> =
        plan.inputs.iter_mut().map(|input| visit_aggregates(input, visit)).collect();
    let mut shape = DefaultHasher::new();
    (discriminant(&plan.operator), inputs.into_iter().collect::<Option<Vec<_>>>()?)
        .hash(&mut shape);
    if let Operator::Scan(scan) = &plan.operator {
        scan.table.name.hash(&mut shape);
        scan.columns.iter().for_each(|(_, position)| position.hash(&mut shape));
    }
    for expr in plan.operator.exprs() {
        if expr.is_volatile() {
            return None;
        }
        expr.walk(&mut |node| {
            (!matches!(node.op, Op::Column(_))).then_some(&node.op).hash(&mut shape)
        });
    }
    if matches!(plan.operator, Operator::Aggregate { .. }) {
        visit(plan, shape.finish());
    }
    Some(shape.finish())
}

/// `candidates` are the shared plans of the same shape, to which `plan` is added if none equals it.
fn reader_of(
    plan: &Plan,
    candidates: &mut Vec<usize>,
    shared: &mut Vec<Plan>,
    names: &mut Columns,
) -> Plan {
    let index = candidates
        .iter()
        .rev()
        .take(MAX_COMPARED)
        .copied()
        .find(|&index| is_same(plan, &shared[index]))
        .unwrap_or_else(|| {
            shared.push(plan.duplicate(names).0);
            candidates.push(shared.len() - 1);
            shared.len() - 1
        });
    let sources = shared[index].columns().into_iter().map(|column| column.id);
    Plan::shared(index, plan.columns().into_iter().zip(sources).collect())
}

fn is_same(plan: &Plan, other: &Plan) -> bool {
    let (own_ids, other_ids) = (defined_ids(plan), defined_ids(other));
    let mut renamed = plan.clone();
    renamed.rename(&own_ids.into_iter().zip(other_ids).collect());
    has_same_operators(&mut renamed, other)
}

fn defined_ids(plan: &Plan) -> Vec<ColumnId> {
    let mut ids = Vec::new();
    plan.walk(&mut |plan| {
        ids.extend(plan.operator.defined_columns().iter().map(|column| column.id))
    });
    ids
}

fn has_same_operators(plan: &mut Plan, other: &Plan) -> bool {
    if let (Operator::Scan(scan), Operator::Scan(other)) = (&mut plan.operator, &other.operator) {
        scan.alias.clone_from(&other.alias);
    }
    plan.operator == other.operator
        && plan.inputs.len() == other.inputs.len()
        && plan.inputs.iter_mut().zip(&other.inputs).all(|(a, b)| has_same_operators(a, b))
}
