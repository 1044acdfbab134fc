//! Has a scan of a primary-key table find its rows in the key index: those that its predicates name,
//! or those that the small side of a join does.

use std::sync::Arc;

use nyala_expr::{Expr, Op};
use nyala_functions::{Comparison, KEY_HASH, key_hashes};
use nyala_plan::{FilterSource, Join, Operator, Plan, Scan, split_conditions};
use nyala_types::Type;

use crate::prune_buckets::wanted_keys;

const MAX_LOOKED_UP_ROWS: f64 = 50_000.0;
/// Looking up one key takes about as long as scanning so many rows.
const ROWS_PER_LOOKUP: f64 = 1000.0;

/// The hashes of the only keys that the predicates allow.
pub fn looked_up_keys(scan: &Scan) -> Option<Arc<[u64]>> {
    let columns = Vec::from_iter(
        wanted_keys(scan, scan.table.indexed_columns())?.into_iter().map(|(column, _)| column),
    );
    Some(key_hashes(&columns, columns.first()?.len()).into())
}

/// Such a join is also on the hash of the key, and its runtime filter on that brings the scan the hashes.
pub(crate) fn plan_lookup_joins(plan: &mut Plan) {
    plan.walk_up_mut(&mut |plan| {
        if let Operator::Join(join) = &mut plan.operator
            && let Some(filter) = lookup_filter(join, &plan.inputs)
        {
            join.conditions.push(Expr::compare(
                Comparison::Equal,
                filter.probe.clone(),
                filter.build.clone(),
            ));
            join.runtime_filters.push(filter);
        }
    });
}

fn lookup_filter(join: &Join, inputs: &[Plan]) -> Option<FilterSource> {
    let (scan, keys) = (scan_of(&inputs[0])?, inputs[1].estimated_rows);
    let table_rows = scan.statistics.row_count as f64;
    let pays =
        keys <= MAX_LOOKED_UP_ROWS.min(table_rows / ROWS_PER_LOOKUP) && scan.key_hashes.is_none();
    if !pays || join.kind.keeps_unmatched_left() || join.is_subplan || join.membership.is_some() {
        return None;
    }
    let probe = scan.key_hash()?;
    let (equalities, _) = split_conditions(&join.conditions, &inputs[1].column_set());
    let partner = |column: &Expr| {
        let mut plain = equalities.iter().filter(|it| !it.nulls_equal && !it.right.is_volatile());
        plain.find(|it| without_widening(it.left) == column).map(|it| it.right.clone())
    };
    let build =
        Expr::call(KEY_HASH, probe.args.iter().map(partner).collect::<Option<_>>()?, Type::BigInt);
    Some(FilterSource { id: None, probe, build, passing_share: keys / table_rows.max(1.0) })
}

fn scan_of(plan: &Plan) -> Option<&Scan> {
    match &plan.operator {
        Operator::Scan(scan) => Some(scan),
        Operator::Filter(_) | Operator::Compute(_) => scan_of(&plan.inputs[0]),
        _ => None,
    }
}

/// These casts change no hash.
fn without_widening(expr: &Expr) -> &Expr {
    match (&expr.op, &expr.args[..]) {
        (Op::Cast, [inner])
            if matches!((&inner.ty, &expr.ty), (Type::Varchar(_), Type::String)) =>
        {
            inner
        }
        (Op::Cast, [inner])
            if inner.ty.is_integer()
                && expr.ty.is_integer()
                && inner.ty.width_bytes() <= expr.ty.width_bytes() =>
        {
            inner
        }
        _ => expr,
    }
}
