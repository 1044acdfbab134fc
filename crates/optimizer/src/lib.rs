//! Rewrites, cardinalities and join order. Each rewrite has a file of its own.
//!
//! Planning has two halves. [`rewrite`] needs no statistics, and leaves every scan with the
//! predicates that choose its partitions. The caller then lists those partitions' files and gives
//! each scan its statistics, and [`arrange`] makes the choices that depend on them.

mod aggregate_early;
mod cascade_rollup;
mod common_expressions;
mod decorrelate;
mod drop_empty;
mod estimate;
mod exact_numbers;
mod implication;
mod infer_predicates;
mod inline_shared;
mod join_order;
mod limit_ranks;
mod limit_windows;
mod look_up;
mod materialize;
mod number_strings;
mod outer_to_anti;
mod outer_to_inner;
mod prune_buckets;
mod prune_columns;
mod prune_fields;
mod prune_partitions;
mod push_filters;
mod remove_unused_joins;
mod runtime_filters;
mod share_repeats;
mod simplify;
mod split_distinct;
mod views;

use nyala_functions::Context;
use nyala_plan::{Operator, Plan, QueryPlan};
use simplify::Simplifier;

pub use look_up::looked_up_keys;
pub use prune_buckets::{grouping_columns, matching_buckets, meeting_columns};
pub use prune_partitions::{matching_partitions, take_partition_predicates};
pub use views::{Materialization, Outline, Rewritten};

/// A valid query that no rewrite can make runnable.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(String);

/// Which of the passes that change no result are run, and what they must respect.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub expression_rewrites: bool,
    pub plan_rewrites: bool,
    pub runtime_filters: bool,
    /// A join with a BROADCAST or SHUFFLE hint keeps its sides, or the hint would lose its meaning.
    pub follows_hints: bool,
    /// The most that the query may hold.
    pub memory_bytes: usize,
}

pub fn rewrite(
    query: &mut QueryPlan,
    context: &Context,
    settings: Settings,
) -> Result<(), Unsupported> {
    let simplifier = Simplifier { context, is_on: settings.expression_rewrites };
    query.plans_mut().for_each(|plan| simplifier.simplify_plan(plan));
    if settings.follows_hints {
        query.plans_mut().for_each(|plan| plan.walk_up_mut(&mut pin_hinted_join));
    }
    prune_columns::prune_columns(query);
    inline_shared::inline_shared(query);
    decorrelate::decorrelate(query)?;
    if settings.plan_rewrites {
        cascade_rollup::cascade_rollups(query);
        reduce_rows(query, &simplifier);
    } else {
        query.plans_mut().for_each(|plan| plan.walk_up_mut(&mut pin_join));
    }
    prune_columns::prune_columns(query);
    split_distinct::split_distinct(query);
    if settings.plan_rewrites {
        share_repeats::share_repeats(query);
    }
    prune_fields::prune_fields(query);
    Ok(())
}

fn reduce_rows(query: &mut QueryPlan, simplifier: &Simplifier<'_>) {
    push_filters::push_filters(query, simplifier);
    let mut has_inferred = false;
    for plan in query.plans_mut() {
        has_inferred |= infer_predicates::infer_predicates(plan, simplifier);
    }
    if has_inferred {
        push_filters::push_filters(query, simplifier);
    }
    query.plans_mut().for_each(drop_empty::drop_empty);
    prune_columns::prune_columns(query);
    remove_unused_joins::remove_unused_joins(query);
    query.plans_mut().for_each(limit_windows::limit_windows);
    query.plans_mut().for_each(limit_ranks::limit_ranks);
}

fn pin_join(plan: &mut Plan) {
    if let Operator::Join(join) = &mut plan.operator {
        join.pinned = true;
    }
}

fn pin_hinted_join(plan: &mut Plan) {
    if let Operator::Join(join) = &mut plan.operator {
        join.pinned |= join.hint.is_some();
    }
}

/// Orders the joins, chooses their build sides, places runtime filters, and estimates every
/// operator's rows.
pub fn arrange(query: &mut QueryPlan, settings: Settings) {
    prune_columns::prune_columns(query);
    if settings.plan_rewrites {
        inline_shared::inline_expanding_joins(query);
    }
    let mut estimator = estimate::Estimator::default();
    for plan in query.shared.iter_mut().chain([&mut query.root]) {
        join_order::order_joins(plan, &mut estimator);
        if settings.plan_rewrites {
            aggregate_early::aggregate_early(plan, &mut estimator, &mut query.columns);
        }
        estimator.shared_rows.push(plan.estimated_rows);
    }
    prune_columns::prune_columns(query);
    if settings.plan_rewrites {
        number_strings::number_strings(query, &estimator, settings.memory_bytes);
    }
    if materialize::materialize(query) {
        prune_columns::prune_columns(query);
    }
    if settings.runtime_filters {
        query.plans_mut().for_each(look_up::plan_lookup_joins);
        runtime_filters::place_runtime_filters(query);
    }
    if settings.expression_rewrites {
        for plan in query.shared.iter_mut().chain([&mut query.root]) {
            common_expressions::share_common_expressions(plan, &mut query.columns);
        }
    }
}
