//! Tries a test of one column on the values that COMPUTE STATS kept of it.

use arrow::array::RecordBatch;
use nyala_catalog::Distribution;
use nyala_expr::{Column, Evaluator, Expr, Op, schema_of};
use nyala_functions::Context;
use nyala_types::{Type, Value};

/// A value that was not in the sample may still have up to about this share of the rows.
const UNSEEN_SHARE: f64 = 1e-4;

const MAX_NODES: usize = 100;

/// Whether trying it takes little time and memory, whatever the values.
pub(super) fn is_cheap(test: &Expr) -> bool {
    let is_fixed =
        |expr: &Expr| !expr.ty.is_string() && expr.ty != Type::Binary && !expr.ty.is_nested();
    let is_costly = |node: &Expr| match &node.op {
        Op::Call(name) if &**name == "like" => false,
        Op::Call(_) => !is_fixed(node) || !node.args.iter().all(is_fixed),
        Op::User(_) => true,
        _ => false,
    };
    test.size() <= MAX_NODES && !test.any(&is_costly) && !test.is_volatile()
}

/// The share of rows that pass `test`. `if_uniform` is that share among values that are all equally
/// common, and decides what the histogram is too coarse for.
pub(super) fn share_passing(
    test: &Expr,
    column: &Column,
    distribution: &Distribution,
    null_share: f64,
    if_uniform: f64,
) -> Option<f64> {
    let Distribution { frequent, quantiles } = distribution;
    let values =
        [&Value::Null].into_iter().chain(frequent.iter().map(|(value, _)| value)).chain(quantiles);
    let schema = schema_of(std::slice::from_ref(column));
    let values = RecordBatch::try_new(schema, vec![column.ty.array_of(values)]).ok()?;
    let passed =
        Evaluator::new(test, &[column.id], &Context::default()).ok()?.select(&values).ok()?;
    let mut passed = passed.iter();

    let of_nulls = if passed.next()? { null_share } else { 0.0 };
    let (mut of_frequent, mut rest) = (0.0, 1.0_f64);
    for ((_, share), passes) in frequent.iter().zip(&mut passed) {
        of_frequent += if passes { f64::from(*share) } else { 0.0 };
        rest -= f64::from(*share);
    }
    let (hits, buckets) = (passed.filter(|passes| *passes).count() as f64, quantiles.len() as f64);
    let of_rest = match quantiles.len() {
        0 => if_uniform,
        // A range that holds the middles of so many buckets may be one bucket longer or shorter.
        _ if (if_uniform * buckets - hits).abs() <= 1.0 => if_uniform,
        _ => if_uniform.clamp((hits - 0.5) / buckets, (hits + 0.5) / buckets).min(1.0),
    };
    let share = of_nulls + (1.0 - null_share) * (of_frequent + rest.max(0.0) * of_rest);
    Some(share.max(if_uniform.min(UNSEEN_SHARE)))
}
