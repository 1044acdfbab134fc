//! A join whose build side does not fit: both sides are divided by a hash of their keys and go to
//! disk, and each pair of parts is then joined by itself. A part that still does not fit is divided
//! again, unless dividing does not shrink it; then it is joined in `blocks`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::MemoryConsumer;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::coop::make_cooperative;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use nyala_expr::{Evaluator, Expr};
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;

use super::blocks::join_in_blocks;
use super::build::Builder;
use super::collect::Held;
use super::filters::Published;
use super::spec::{Input, Layout};
use super::{Join, JoinMetrics};
use crate::RuntimeFilter;
use crate::key_summary::KeySummary;
use crate::operator::{partition_count, source_of};
use crate::partitions::{LEVEL_COUNT, PARTITION_COUNT, Partitions};
use crate::retention::{batch_bytes, compact_batch, free_bytes, try_hold};
use crate::shared_work::in_parallel;
use crate::spill::{Piece, Spiller};

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Rows of both sides that can match only each other.
#[derive(Default)]
pub(super) struct Part {
    pub probe: Vec<Piece>,
    pub build: Vec<Piece>,
}

pub(super) struct Divided {
    /// Of the rows as they were stored.
    layout: Arc<Layout>,
    parts: Mutex<Vec<Part>>,
    build_rows: usize,
    level: u32,
}

pub(super) fn rows_in(pieces: &[Piece]) -> usize {
    pieces.iter().map(Piece::rows).sum()
}

pub(super) async fn divide(
    builder: &Arc<Builder>,
    held: Vec<Held>,
    probe: &Arc<dyn ExecutionPlan>,
    level: u32,
) -> Result<Divided> {
    let layout = &builder.layout;
    let build_streams = held.into_iter().map(|Held { batches, rest }| {
        let (releaser, narrower) = (Arc::clone(builder), Arc::clone(layout));
        let held = stream::iter(batches).map(move |batch| {
            releaser.release(batch_bytes(&batch)?);
            Ok(batch)
        });
        held.chain(stream::iter(rest).flatten().map(move |b| narrower.build_input.narrow(&b?)))
            .boxed()
    });
    let build = divide_side(builder, &layout.build_input, build_streams.collect(), level).await?;
    let build_rows = build.iter().map(|pieces| rows_in(pieces)).sum();
    builder.metrics.build_rows.add(build_rows);

    let filters = publish_filters(builder, &build).await?;
    filters.settle(&layout.spec).await?;
    let mut probe_streams = Vec::new();
    for partition in 0..partition_count(probe) {
        let batches = make_cooperative(probe.execute(partition, Arc::clone(&builder.task))?);
        let layout = Arc::clone(layout);
        probe_streams.push(batches.map(move |batch| layout.probe_input.narrow(&batch?)).boxed());
    }
    let probe = divide_side(builder, &layout.probe_input, probe_streams, level).await?;
    builder.metrics.probe_rows.add(probe.iter().map(|pieces| rows_in(pieces)).sum());

    // Partitions too small to fill a batch share a part.
    let mut parts = vec![Part::default()];
    for (probe, build) in probe.into_iter().zip(build) {
        let is_small = |part: &Part| {
            rows_in(&part.probe) + rows_in(&part.build) < builder.task.session_config().batch_size()
        };
        let mut part = parts.pop_if(|last| is_small(last)).unwrap_or_default();
        part.probe.extend(probe);
        part.build.extend(build);
        parts.push(part);
    }
    Ok(Divided {
        layout: Arc::new(layout.of_stored_rows()?),
        parts: Mutex::new(parts),
        build_rows,
        level,
    })
}

fn compile(builder: &Builder, keys: &[Expr], input: &Input) -> Result<Vec<Evaluator>> {
    let compile =
        |key| Evaluator::new(key, &super::spec::ids(&input.columns), &builder.query.functions);
    Ok(keys.iter().map(compile).collect::<Result<_, _>>()?)
}

fn evaluate(keys: &[Evaluator], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let arrays = keys.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows()));
    Ok(arrays.collect::<Result<_, _>>()?)
}

/// Gives the rows of each partition, all on disk.
async fn divide_side(
    builder: &Arc<Builder>,
    input: &Input,
    streams: Vec<Batches>,
    level: u32,
) -> Result<Vec<Vec<Piece>>> {
    let (keys, count) = (Arc::new(compile(builder, &input.dividing_keys, input)?), streams.len());
    let jobs = streams.into_iter().map(|mut batches| {
        let (builder, keys) = (Arc::clone(builder), Arc::clone(&keys));
        let divide = async move {
            let (task, metrics) = (&builder.task, &builder.metrics);
            let memory =
                MemoryConsumer::new("hash join").with_can_spill(true).register(task.memory_pool());
            let mut partitions =
                Partitions::by(Box::new(move |batch| evaluate(&keys, batch)), level);
            let mut spiller = Spiller::new(task.runtime_env(), metrics.spills.clone());
            while let Some(batch) = batches.try_next().await? {
                let _timer = metrics.time.timer();
                partitions.push(&compact_batch(batch)?)?;
                // Holding more would only make the pieces on disk larger.
                if !try_hold(&memory, partitions.size_bytes(), count * 4, task) {
                    partitions.spill(&mut spiller)?;
                    memory.free();
                }
            }
            let _timer = metrics.time.timer();
            partitions.spill(&mut spiller)?;
            partitions.finish()
        };
        divide.boxed()
    });
    let mut all = vec![Vec::new(); PARTITION_COUNT];
    for of_stream in in_parallel(jobs.collect()).await? {
        all.iter_mut().zip(of_stream).for_each(|(all, pieces)| all.extend(pieces));
    }
    Ok(all)
}

/// Reads the build side twice more, since every probe row that a filter drops need not go to disk.
async fn publish_filters(builder: &Builder, build: &[Vec<Piece>]) -> Result<Published> {
    let mut published = Published::new(&builder.query, builder.sharing.clone());
    let (spec, parts) = (&builder.layout.spec, published.parts());
    let is_sound = |key: usize| {
        !spec.kind.keeps_unmatched_left()
            && !spec.keys[key].nulls_equal
            && !spec.keys[key].build.is_volatile()
    };
    let wanted = spec.runtime_filters.iter().filter(|(_, key)| is_sound(*key));
    let (ids, keys): (Vec<_>, Vec<_>) =
        wanted.map(|&(id, key)| (id, spec.keys[key].build.clone())).unzip();
    if ids.is_empty() {
        return Ok(published);
    }
    let keys = compile(builder, &keys, &builder.layout.build_input)?;
    let mut summaries = vec![KeySummary::default(); ids.len()];
    for piece in build.iter().flatten() {
        let keys = evaluate(&keys, &piece.load()?)?;
        summaries
            .iter_mut()
            .zip(keys)
            .for_each(|(summary, keys)| summary.merge(&KeySummary::of(&keys)));
        consume_budget().await;
    }
    let prepare = |summary: KeySummary| {
        let bytes = RuntimeFilter::size_bytes(&summary, parts);
        let is_affordable =
            bytes <= free_bytes(&builder.task) / 8 && builder.reserve(bytes).is_ok();
        is_affordable.then(|| RuntimeFilter::prepare(summary, parts, false))
    };
    let mut filters: Vec<_> = summaries.into_iter().map(prepare).collect();
    for piece in build.iter().flatten() {
        for (filter, keys) in filters.iter_mut().zip(evaluate(&keys, &piece.load()?)?) {
            filter.iter_mut().for_each(|filter| filter.insert(&keys));
        }
        consume_budget().await;
    }
    for (id, filter) in ids.into_iter().zip(filters) {
        filter.into_iter().try_for_each(|filter| published.add(id, filter))?;
    }
    Ok(published)
}

impl Divided {
    /// The rows of one more part, if any is left.
    pub fn join_next(
        &self,
        task: &Arc<TaskContext>,
        metrics: &JoinMetrics,
    ) -> Option<Result<Batches>> {
        let (part, kind) = (self.parts.lock().pop()?, self.layout.spec.kind);
        if part.probe.is_empty() && !kind.keeps_unmatched_right() {
            return Some(Ok(stream::empty().boxed()));
        }
        let (layout, level) = (Arc::clone(&self.layout), self.level + 1);
        if level == LEVEL_COUNT || rows_in(&part.build) * 2 > self.build_rows {
            return Some(join_in_blocks(layout, part, Arc::clone(task), metrics.of_part()));
        }
        let source = |input: &Input, pieces: Vec<Piece>| {
            source_of(&input.schema, stream::iter(pieces).map(|piece| piece.load()).boxed())
        };
        Some(source(&layout.probe_input, part.probe).and_then(|probe| {
            let join =
                Join::new(probe, source(&layout.build_input, part.build)?, layout, Some(level));
            Ok(join.start(0, Arc::clone(task), metrics.of_part()))
        }))
    }
}
