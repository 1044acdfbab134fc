//! Sends the keys of each join's build side to the scans under its probe side, which then drop
//! rows that the join would drop.

use std::collections::HashMap;

use nyala_expr::{Expr, JoinKind};
use nyala_plan::{
    ColumnSet, FilterSource, Join, Operator, Plan, QueryPlan, split_conditions, substituted,
};

use crate::estimate::Estimator;
use crate::implication::{equated_columns, is_null_with, reads_only};

/// A filter over more keys than this costs more to build and probe than it is likely to save.
const MAX_BUILD_ROWS: f64 = 30e6;
/// A filter is made if it is expected to let through less than this share of the keys.
const MAX_PASSING_SHARE: f64 = 0.8;
const CHEAP_BUILD_SHARE: f64 = 0.1;

/// The keys worth a filter. Asked as each join is made, while the estimates describe its inputs.
pub(crate) fn candidates(join: &Join, inputs: &[Plan], estimator: &Estimator) -> Vec<FilterSource> {
    let (probe, build) = (&inputs[0], &inputs[1]);
    if join.kind.keeps_unmatched_left() || join.is_subplan || build.estimated_rows > MAX_BUILD_ROWS
    {
        return Vec::new();
    }
    let (keys, _) = split_conditions(&join.conditions, &build.column_set());
    keys.into_iter()
        .filter(|key| !key.nulls_equal && !key.left.can_fail() && !key.left.is_volatile())
        .filter_map(|key| {
            let build_keys = estimator.of(key.right, build.estimated_rows);
            let probe_domain = estimator.of(key.left, probe.estimated_rows).domain;
            // Against a large probe side, even a filter that may not help costs next to nothing.
            let is_cheap = build.estimated_rows < probe.estimated_rows * CHEAP_BUILD_SHARE;
            let domain = if is_cheap { probe_domain.max(build_keys.domain) } else { probe_domain };
            let passing_share = build_keys.distinct / domain;
            let (probe, build) = (key.left.clone(), key.right.clone());
            (passing_share < MAX_PASSING_SHARE).then_some(FilterSource {
                id: None,
                probe,
                build,
                passing_share,
                is_for_lookup: false,
            })
        })
        .collect()
}

pub(crate) fn place_runtime_filters(query: &mut QueryPlan) {
    let mut next_id = 0;
    for plan in query.plans_mut() {
        plan.walk_up_mut(&mut |plan| {
            let Operator::Join(join) = &mut plan.operator else { return };
            for filter in &mut join.runtime_filters {
                if deliver(&mut plan.inputs[0], next_id, &filter.probe) {
                    filter.id = Some(next_id);
                    next_id += 1;
                }
            }
        });
    }
}

/// Has the scans in `plan` test `key` where that is safe, and says whether any does.
fn deliver(plan: &mut Plan, id: u32, key: &Expr) -> bool {
    let only_reads = |columns: ColumnSet| reads_only(key, &columns);
    let passes = match &mut plan.operator {
        Operator::Scan(scan) => {
            scan.runtime_filters.push((id, key.clone()));
            return true;
        }
        Operator::Join(_) => return deliver_through_join(plan, id, key),
        Operator::Compute(columns) => {
            let key = substituted(key, &columns.iter().cloned().collect());
            // Testing more than a function of columns or two would repeat too much work.
            let is_simple = key.args.iter().all(|arg| arg.args.is_empty());
            let is_safe = !key.columns().is_empty() && !key.is_volatile() && !key.can_fail();
            return is_simple && is_safe && deliver(&mut plan.inputs[0], id, &key);
        }
        Operator::Union { columns, sources } => {
            let mut is_delivered = false;
            for (input, sources) in plan.inputs.iter_mut().zip(sources) {
                let definitions: HashMap<_, _> = (columns.iter().zip(sources))
                    .map(|(column, source)| (column.id, Expr::column(*source, column.ty.clone())))
                    .collect();
                is_delivered |= deliver(input, id, &substituted(key, &definitions));
            }
            return is_delivered;
        }
        Operator::Filter(_) | Operator::Sort(_) => true,
        Operator::Aggregate { keys, .. } => only_reads(keys.iter().map(|key| key.id).collect()),
        Operator::Window(window) => {
            only_reads(window.partition_by.iter().map(|key| key.id).collect())
        }
        Operator::Expand { .. } | Operator::Unnest(_) => only_reads(plan.inputs[0].column_set()),
        Operator::Values { .. }
        | Operator::Shared { .. }
        | Operator::Parent(_)
        | Operator::Limit { .. } => false,
    };
    passes && deliver(&mut plan.inputs[0], id, key)
}

fn deliver_through_join(plan: &mut Plan, id: u32, key: &Expr) -> bool {
    let Operator::Join(join) = &plan.operator else { return false };
    let kind = join.kind;
    let sides = [plan.inputs[0].column_set(), plan.inputs[1].column_set()];
    let Some(own) = (0..2).find(|side| reads_only(key, &sides[*side])) else { return false };
    // Where an outer join puts NULLs in place of a dropped row, the key must be NULL too.
    let is_intact = [kind.passes_left(), kind.passes_right()][own];
    if !is_intact && (kind == JoinKind::LeftSingle || !is_null_with(key, &|_| true)) {
        return false;
    }

    // The rows of the other side that could only match dropped rows can go as well.
    let other = 1 - own;
    let equal_key = join.conditions.iter().filter_map(equated_columns).find_map(|(a, b)| {
        let partner =
            [(a, b), (b, a)].into_iter().find(|(this, _)| key.as_column() == Some(*this))?.1;
        sides[other].contains(&partner).then(|| Expr::column(partner, key.ty.clone()))
    });
    let is_delivered = deliver(&mut plan.inputs[own], id, key);
    let is_carried = equal_key.is_some_and(|key| deliver(&mut plan.inputs[other], id, &key));
    is_delivered || is_carried
}
