//! Reads the build side's partitions in parallel, and keeps only its keys and its payload.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion_common::{Result, resources_err};
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::{ExecutionPlan, SendableRecordBatchStream};
use futures::{FutureExt, TryStreamExt};
use nyala_expr::{Column, Evaluator, Expr};
use tokio::task::coop::consume_budget;

use super::build::Builder;
use super::keys::BuildKey;
use super::spec::ids;
use super::table::Link;
use crate::key_summary::KeySummary;
use crate::key_words::is_integer_like;
use crate::operator::partition_count;
use crate::retention::{batch_bytes, compact, compact_batch, size_bytes};
use crate::shared_work::in_parallel;

/// What has been read of one partition of the build side.
pub(super) struct Held {
    /// Of the columns that the join reads. They are reserved for.
    pub batches: Vec<RecordBatch>,
    /// The rows that were left unread because the side does not fit.
    pub rest: Option<SendableRecordBatchStream>,
}

/// Reads until the side has ended, or has turned out too large for a table.
pub(super) async fn hold(
    builder: &Arc<Builder>,
    input: &Arc<dyn ExecutionPlan>,
) -> Result<Vec<Held>> {
    let mut jobs = Vec::new();
    for partition in 0..partition_count(input) {
        let mut input = make_cooperative(input.execute(partition, Arc::clone(&builder.task))?);
        let builder = Arc::clone(builder);
        let read = async move {
            let mut batches = Vec::new();
            while !builder.is_too_large.load(Relaxed) {
                let Some(batch) = input.try_next().await? else {
                    return Ok(Held { batches, rest: None });
                };
                let _timer = builder.metrics.time.timer();
                let batch = compact_batch(builder.layout.build_input.narrow(&batch)?)?;
                builder.admit(batch.num_rows(), batch_bytes(&batch)?)?;
                batches.push(batch);
            }
            Ok(Held { batches, rest: Some(input) })
        };
        jobs.push(read.boxed());
    }
    in_parallel(jobs).await
}

/// All the build rows, in one array for each column.
pub(super) struct BuildRows {
    pub count: usize,
    pub payload: Vec<ArrayRef>,
    pub keys: Vec<BuildKey>,
    /// The bytes reserved for keys that are not also payload.
    pub key_bytes: usize,
}

/// How to compute one of the columns that are kept.
struct Recipe {
    evaluator: Evaluator,
    is_summarized: bool,
}

/// One column of some batches.
#[derive(Clone, Default)]
struct Pieces {
    arrays: Vec<ArrayRef>,
    summary: KeySummary,
    bytes: usize,
}

pub(super) async fn collect(builder: &Arc<Builder>, held: Vec<Held>) -> Result<BuildRows> {
    let (spec, payload_width) = (&builder.layout.spec, builder.layout.payload.len());
    let mut exprs: Vec<Expr> = builder.layout.payload.iter().map(Column::expr).collect();
    let mut key_positions = Vec::new();
    for key in &spec.keys {
        let existing = exprs.iter().position(|expr| *expr == key.build && !expr.is_volatile());
        key_positions.push(existing.unwrap_or_else(|| {
            exprs.push(key.build.clone());
            exprs.len() - 1
        }));
    }
    let layout = ids(&builder.layout.build_input.columns);
    let recipe = |(position, expr): (usize, &Expr)| {
        let is_filtered =
            spec.runtime_filters.iter().any(|(_, key)| key_positions[*key] == position);
        let is_packable = key_positions.contains(&position) && is_integer_like(&expr.ty.to_arrow());
        let evaluator = Evaluator::new(expr, &layout, &builder.query.functions)?;
        Ok(Recipe { evaluator, is_summarized: is_filtered || is_packable })
    };
    let recipes: Arc<[Recipe]> = exprs.iter().enumerate().map(recipe).collect::<Result<_>>()?;

    let held = held.into_iter().filter(|held| !held.batches.is_empty());
    let jobs = held.map(|held| {
        compute_columns(Arc::clone(builder), Arc::clone(&recipes), held.batches).boxed()
    });
    let jobs = jobs.collect();
    let (mut count, mut columns) = (0, vec![Pieces::default(); exprs.len()]);
    for (rows, partition) in in_parallel(jobs).await? {
        count += rows;
        for (column, pieces) in columns.iter_mut().zip(partition) {
            column.arrays.extend(pieces.arrays);
            column.summary.merge(&pieces.summary);
            column.bytes += pieces.bytes;
        }
    }
    if count > Link::MAX as usize {
        return resources_err!(
            "the build side of a join has {count} rows; the limit is {}",
            Link::MAX
        );
    }

    let summaries: Vec<_> = columns.iter().map(|column| column.summary.clone()).collect();
    let jobs = columns.into_iter().zip(&exprs).map(|(pieces, expr)| {
        let (builder, ty) = (Arc::clone(builder), expr.ty.to_arrow());
        async move { concatenate(&builder, pieces, &ty) }.boxed()
    });
    let (mut arrays, sizes): (Vec<_>, Vec<_>) =
        in_parallel(jobs.collect()).await?.into_iter().unzip();
    let keys = spec.keys.iter().zip(key_positions).map(|(key, position)| BuildKey {
        values: Arc::clone(&arrays[position]),
        summary: summaries[position].clone(),
        nulls_equal: key.nulls_equal,
    });
    let keys = keys.collect();
    arrays.truncate(payload_width);
    Ok(BuildRows { count, payload: arrays, keys, key_bytes: sizes[payload_width..].iter().sum() })
}

async fn compute_columns(
    builder: Arc<Builder>,
    recipes: Arc<[Recipe]>,
    batches: Vec<RecordBatch>,
) -> Result<(usize, Vec<Pieces>)> {
    let (mut rows, mut columns) = (0, vec![Pieces::default(); recipes.len()]);
    for batch in batches {
        consume_budget().await;
        let _timer = builder.metrics.time.timer();
        builder.release(batch_bytes(&batch)?);
        rows += batch.num_rows();
        for (column, recipe) in columns.iter_mut().zip(recipes.iter()) {
            let array = compact(recipe.evaluator.evaluate(&batch)?.into_array(batch.num_rows())?);
            let bytes = size_bytes(&array)?;
            builder.reserve(bytes)?;
            if recipe.is_summarized {
                column.summary.merge(&KeySummary::of(&array));
            }
            column.bytes += bytes;
            column.arrays.push(array);
        }
    }
    Ok((rows, columns))
}

/// Returns the whole column, and the bytes now reserved for it.
fn concatenate(builder: &Builder, pieces: Pieces, ty: &DataType) -> Result<(ArrayRef, usize)> {
    let _timer = builder.metrics.time.timer();
    if pieces.arrays.is_empty() {
        return Ok((new_empty_array(ty), 0));
    }
    builder.reserve(pieces.bytes)?;
    let mut whole = concat(&pieces.arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    drop(pieces.arrays);
    let mut bytes = pieces.bytes;
    builder.release(bytes);
    // Every gather clones the list of buffers, so the strings are moved into one.
    if let Some(strings) = whole.as_binary_view_opt().filter(|s| s.data_buffers().len() > 1) {
        let gathered_bytes = strings.len() * size_of::<u128>() + strings.total_buffer_bytes_used();
        builder.reserve(gathered_bytes)?;
        whole = Arc::new(strings.gc());
        builder.release(std::mem::replace(&mut bytes, gathered_bytes));
    }
    Ok((whole, bytes))
}
