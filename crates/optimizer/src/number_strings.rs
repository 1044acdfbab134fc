//! Groups by one integer in place of the strings that a join brings from a small input.
//!
//! The small input's combinations of those strings are numbered once. The joins and the aggregation
//! then carry the number alone, and each group finds its strings again by one more join.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;

use nyala_expr::{Column, Expr, JoinKind};
use nyala_functions::{Comparison, Signature};
use nyala_plan::{AggregateCall, Columns, Operator, Plan, QueryPlan, substituted};

use crate::estimate::Estimator;
use crate::implication::{is_null_with, reads_only};
use crate::inline_shared::{in_place_of_reader, inline_single_uses};
use crate::prune_columns::prune_columns;
use crate::remove_unused_joins::remove_unused_joins;

/// Numbering a row of the small input takes about as long as this many rows are spared.
const MIN_ROWS_PER_SMALL_ROW: f64 = 16.0;
/// One stream numbers them, in memory.
const MAX_SMALL_ROWS: f64 = 1e6;
/// The strings are held about four times over, and those copies cannot spill.
const MAX_SHARE_OF_MEMORY: f64 = 1.0 / 32.0;

/// Needs the estimates, and keeps them.
pub(crate) fn number_strings(query: &mut QueryPlan, estimator: &Estimator, memory_bytes: usize) {
    let fits = |rows: f64, value: &Expr| {
        rows * estimator.bytes_read(value) < memory_bytes as f64 * MAX_SHARE_OF_MEMORY
    };
    let (mut has_changed, mut shared_left) = (false, query.shared.len());
    // Where an aggregation is itself shared, only its numbers are, and each reader finds the strings.
    let mut left_to_readers = HashSet::new();
    let Ok(()) = query.rewrite_sharing(|plan, shared, names| {
        let mut lookup_count = 0;
        plan.walk_up_mut(&mut |plan| {
            if let Operator::Shared { index, columns } = &plan.operator
                && left_to_readers.contains(index)
            {
                let (copy, renamed) = shared[*index].duplicate(names);
                *plan = in_place_of_reader(copy, &renamed, columns);
            }
            lookup_count = number_keys_of(plan, &fits, shared, names);
            has_changed |= lookup_count > 0;
        });
        if lookup_count > 0 && shared_left > 0 {
            let groups = (0..lookup_count).fold(plan, |join, _| &mut join.inputs[0]);
            *groups = groups.share(shared, names);
            left_to_readers.insert(shared.len());
        }
        shared_left = shared_left.saturating_sub(1);
        Ok::<_, Infallible>(())
    });
    if has_changed {
        prune_columns(query);
        remove_unused_joins(query);
        prune_columns(query);
        inline_single_uses(query);
    }
}

/// Gives the number of joins that it has put above the aggregation.
fn number_keys_of(
    plan: &mut Plan,
    fits: &impl Fn(f64, &Expr) -> bool,
    shared: &mut Vec<Plan>,
    names: &mut Columns,
) -> usize {
    let Operator::Aggregate { keys, .. } = &plan.operator else { return 0 };
    let mut by_path: BTreeMap<Vec<usize>, Vec<(Column, Expr)>> = BTreeMap::new();
    for key in keys.iter().filter(|key| key.ty.is_string()) {
        if let Some((path, value)) = small_origin(&plan.inputs[0], key.expr(), fits) {
            by_path.entry(path).or_default().push((key.clone(), value));
        }
    }
    if by_path.is_empty() || !plan.outer_columns().is_empty() {
        return 0;
    }
    // The keys will be defined above the aggregation, so below it they need other ids.
    let strings = by_path.values().flatten().map(|(key, _)| key);
    let renamed: HashMap<_, _> = strings.map(|key| (key.id, names.copy(key).id)).collect();
    if let Operator::Aggregate { keys, .. } = &mut plan.operator {
        keys.retain(|key| !renamed.contains_key(&key.id));
    }
    plan.rename(&renamed);

    let mut lookups = Vec::new();
    for (path, mut strings) in by_path {
        strings.iter_mut().for_each(|(_, value)| {
            value.replace(&mut |node| {
                Some(Expr::column(*renamed.get(&node.as_column()?)?, node.ty.clone()))
            });
        });
        let small = path.iter().fold(&mut plan.inputs[0], |plan, &side| &mut plan.inputs[side]);
        let (number, lookup, lookup_number) = share_numbered(small, strings, shared, names);
        lookups
            .push((lookup, Expr::compare(Comparison::Equal, number.expr(), lookup_number.expr())));
        if let Operator::Aggregate { keys, .. } = &mut plan.operator {
            keys.push(number);
        }
    }
    let (rows, count) = (plan.estimated_rows, lookups.len());
    for (lookup, same_number) in lookups {
        // An outer join, so that it can be removed if nothing reads the strings.
        *plan = with_rows(
            std::mem::take(plan).join(JoinKind::LeftOuter, lookup, vec![same_number]),
            rows,
        );
    }
    count
}

/// The way to a small input, below some join, on which `value` could be computed, and its form there.
fn small_origin(
    mut node: &Plan,
    mut value: Expr,
    fits: &impl Fn(f64, &Expr) -> bool,
) -> Option<(Vec<usize>, Expr)> {
    let max_rows = (node.estimated_rows / MIN_ROWS_PER_SMALL_ROW).min(MAX_SMALL_ROWS);
    let mut path = Vec::new();
    while node.estimated_rows > max_rows {
        let side = match &node.operator {
            Operator::Compute(columns) => {
                value = substituted(&value, &columns.iter().cloned().collect());
                // Definitions that read each other could double it at every step.
                value
                    .args
                    .iter()
                    .flat_map(|arg| &arg.args)
                    .all(|arg| arg.args.is_empty())
                    .then_some(0)?
            }
            Operator::Filter(_) => 0,
            Operator::Join(join) if !join.is_subplan => {
                // Strings that are all NULL have the number NULL, as have those of a missing row.
                let is_strict = is_null_with(&value, &|_| true);
                let is_intact = [join.kind.passes_left(), join.kind.passes_right()]
                    .map(|passes| passes || is_strict);
                (0..2).find(|&side| {
                    is_intact[side] && reads_only(&value, &node.inputs[side].column_set())
                })?
            }
            _ => return None,
        };
        path.push(side);
        node = &node.inputs[side];
    }
    let is_safe = !value.can_fail() && !value.is_volatile() && !value.columns().is_empty();
    (is_safe && !path.is_empty() && fits(node.estimated_rows, &value)).then_some((path, value))
}

/// Gives `small` a number for the values of `strings`. Also gives a plan with one row for each
/// number, in which the strings have their columns, and that plan's column for the number.
fn share_numbered(
    small: &mut Plan,
    strings: Vec<(Column, Expr)>,
    shared: &mut Vec<Plan>,
    names: &mut Columns,
) -> (Column, Plan, Column) {
    let (rows, mut computed) = (small.estimated_rows, Vec::new());
    let (outputs, values): (Vec<_>, Vec<_>) = strings.into_iter().unzip();
    let values: Vec<_> = values.into_iter().map(|value| names.hold(value, &mut computed)).collect();
    let input = with_rows(std::mem::take(small).compute(computed), rows);
    let (numbered, number) = input.number_keys(values.clone(), names);
    let (definition, sources) = with_rows(numbered.clone(), rows).duplicate(names);
    let reader = |columns: Vec<(Column, &Column)>| {
        let columns = columns.into_iter().map(|(column, of)| (column, sources[&of.id]));
        with_rows(Plan::shared(shared.len(), columns.collect()), rows)
    };
    let columns = numbered.columns();
    *small = reader(columns.iter().map(|column| (column.clone(), column)).collect());

    let copies: Vec<_> =
        [&number].into_iter().chain(&values).map(|of| (names.copy(of), of)).collect();
    let calls = outputs.into_iter().zip(&copies[1..]).map(|(output, (value, _))| AggregateCall {
        output: output.id,
        function: Signature::new("any_value", vec![value.ty.clone()], output.ty),
        args: vec![value.expr()],
        distinct: false,
    });
    let (calls, lookup_number) = (calls.collect(), copies[0].0.clone());
    let lookup = with_rows(reader(copies).aggregate(vec![lookup_number.clone()], calls), rows);
    shared.push(definition);
    (number, lookup, lookup_number)
}

fn with_rows(plan: Plan, estimated_rows: f64) -> Plan {
    Plan { estimated_rows, ..plan }
}
