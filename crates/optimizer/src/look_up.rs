//! Has a scan of a primary-key table find its rows in the key index: those that its predicates name,
//! or those that the small side of a join does. A scan of an HBase table gets the latter by key too.

use std::sync::Arc;

use nyala_expr::Expr;
use nyala_functions::{Comparison, KEY_HASH, key_hashes};
use nyala_plan::{FilterSource, Join, Operator, Plan, Scan, split_conditions};
use nyala_types::Type;

use crate::prune_buckets::wanted_keys;

const MAX_LOOKED_UP_ROWS: f64 = 50_000.0;
/// Looking up one key takes about as long as scanning so many rows.
const ROWS_PER_LOOKUP: f64 = 1000.0;
/// The same in HBase, whose scans are slow.
const ROWS_PER_GET: f64 = 10.0;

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
        let Operator::Join(join) = &mut plan.operator else { return };
        if join.kind.keeps_unmatched_left() || join.is_subplan || join.membership.is_some() {
            return;
        }
        if let Some(filter) = row_key_filter(join, &plan.inputs) {
            join.runtime_filters.retain(|other| other.build != filter.build);
            join.runtime_filters.push(filter);
        } else if let Some(filter) = lookup_filter(join, &plan.inputs) {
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
    if !pays {
        return None;
    }
    let probe = scan.key_hash()?;
    let (equalities, _) = split_conditions(&join.conditions, &inputs[1].column_set());
    let partner = |column: &Expr| {
        let mut plain = equalities.iter().filter(|it| !it.nulls_equal && !it.right.is_volatile());
        plain.find(|it| it.left.without_widening() == column).map(|it| it.right.clone())
    };
    let build =
        Expr::call(KEY_HASH, probe.args.iter().map(partner).collect::<Option<_>>()?, Type::BigInt);
    Some(listing_filter(probe, build, keys / table_rows.max(1.0)))
}

fn row_key_filter(join: &Join, inputs: &[Plan]) -> Option<FilterSource> {
    let (scan, keys) =
        (scan_of(&inputs[0]).filter(|it| it.regions.is_some())?, inputs[1].estimated_rows);
    let table_rows = scan.statistics.row_count as f64;
    let row_key = scan.column_at(scan.table.hbase_mapping().ok()?.searchable_key()?)?.expr();
    let (equalities, _) = split_conditions(&join.conditions, &inputs[1].column_set());
    let key = equalities.iter().find(|it| {
        !it.nulls_equal && !it.right.is_volatile() && *it.left.without_widening() == row_key
    })?;
    (keys <= MAX_LOOKED_UP_ROWS.min(table_rows / ROWS_PER_GET))
        .then(|| listing_filter(key.left.clone(), key.right.clone(), keys / table_rows.max(1.0)))
}

fn listing_filter(probe: Expr, build: Expr, passing_share: f64) -> FilterSource {
    FilterSource { id: None, probe, build, passing_share, is_for_lookup: true }
}

fn scan_of(plan: &Plan) -> Option<&Scan> {
    match &plan.operator {
        Operator::Scan(scan) => Some(scan),
        Operator::Filter(_) | Operator::Compute(_) => scan_of(&plan.inputs[0]),
        _ => None,
    }
}
