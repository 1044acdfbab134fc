//! Makes what all probe partitions share: the build rows, their index and the runtime filters.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::FutureExt;
use nyala_expr::{Evaluator, Expr};
use tokio::task::coop::consume_budget;

use super::collect::{BuildRows, Held, collect, hold};
use super::divide::{Divided, divide};
use super::filters::{Published, Sharing};
use super::keys::BuildKey;
use super::spec::{Layout, ids};
use super::table::Table;
use super::{Join, JoinMetrics};
use crate::operator::{partition_count, timed};
use crate::retention::free_bytes;
use crate::shared_work::in_parallel;
use crate::{QueryContext, RuntimeFilter};

/// Fewer batches than this are not worth another task.
const MIN_BATCHES_PER_WORKER: usize = 16;
/// Each worker fills a filter of its own, so more would cost more memory than they save time.
const MAX_FILTER_WORKERS: usize = 4;
/// Few enough that the slots fetched for them stay in cache until they are written.
const INSERT_CHUNK_ROWS: usize = 2048;

pub(super) struct BuildSide {
    pub layout: Arc<Layout>,
    pub probe_keys: Vec<Evaluator>,
    pub condition: Option<Evaluator>,
    pub rows: usize,
    pub payload: Vec<ArrayRef>,
    pub table: Table,
    pub null_aware: Option<NullAwareTables>,
    /// Which rows have found a match; empty if the result does not depend on that.
    pub matched: Vec<AtomicBool>,
    /// The probe partitions that have yet to reach the end of their input.
    pub probing: AtomicUsize,
    _filters: Published,
    _reservation: Arc<MemoryReservation>,
}

/// Indexes on every key but the last, which is the value of an IN.
pub(super) struct NullAwareTables {
    pub all_rows: Table,
    /// Of the rows whose value is NULL, if there are any.
    pub null_rows: Option<Table>,
}

/// What the tasks of one build share.
pub(super) struct Builder {
    pub layout: Arc<Layout>,
    pub task: Arc<TaskContext>,
    pub query: Arc<QueryContext>,
    pub sharing: Option<Sharing>,
    pub metrics: JoinMetrics,
    pub is_too_large: AtomicBool,
    may_spill: bool,
    /// For a table of the rows read so far.
    needed_bytes: AtomicUsize,
    reservation: Arc<MemoryReservation>,
    max_workers: usize,
}

pub(super) enum Prepared {
    Table(Arc<BuildSide>),
    Divided(Divided),
}

pub(super) async fn prepare(
    join: Join,
    task: Arc<TaskContext>,
    metrics: JoinMetrics,
) -> Result<Prepared> {
    // Its own result must not keep the shared work alive.
    let Join { probe, build: input, layout, level, prepared, sharing } = join;
    drop(prepared);
    let builder = Arc::new(Builder {
        layout,
        query: QueryContext::of(&task)?,
        sharing,
        metrics,
        is_too_large: AtomicBool::new(false),
        may_spill: level.is_some(),
        needed_bytes: AtomicUsize::new(0),
        reservation: Arc::new(MemoryConsumer::new("hash join").register(task.memory_pool())),
        max_workers: partition_count(&probe).max(partition_count(&input)),
        task,
    });
    let held = hold(&builder, &input).await?;
    Ok(match level.filter(|_| builder.is_too_large.load(Relaxed)) {
        Some(level) => Prepared::Divided(divide(&builder, held, &probe, level).await?),
        None => Prepared::Table(Arc::new(build(&builder, held, partition_count(&probe)).await?)),
    })
}

async fn build(
    builder: &Arc<Builder>,
    held: Vec<Held>,
    probe_partitions: usize,
) -> Result<BuildSide> {
    let layout = &builder.layout;
    let spec = &layout.spec;
    let compile = |expr: &Expr, ids: &[_]| Evaluator::new(expr, ids, &builder.query.functions);
    let probe_ids = ids(&spec.probe_columns);
    let probe_keys = spec.keys.iter().map(|key| compile(&key.probe, &probe_ids));
    let probe_keys = probe_keys.collect::<Result<_, _>>()?;
    let condition = spec.condition.as_ref().map(|expr| compile(expr, &layout.condition_input.ids));
    let condition = condition.transpose()?;

    let BuildRows { count: rows, payload, keys, key_bytes } = collect(builder, held).await?;
    builder.metrics.build_rows.add(rows);
    let filters = builder.publish_filters(&keys, rows).await?;
    let table = builder.index(&keys, rows, None).await?;
    let null_aware = match keys.split_last() {
        Some((value, others)) if spec.null_aware => {
            let all_rows = builder.index(others, rows, None).await?;
            let null_rows = match value.values.nulls().filter(|nulls| nulls.null_count() > 0) {
                Some(nulls) => {
                    Some(builder.index(others, rows, Some((!nulls.inner()).into())).await?)
                }
                None => None,
            };
            Some(NullAwareTables { all_rows, null_rows })
        }
        _ => None,
    };
    drop(keys);
    if !table.keeps_keys() {
        builder.release(key_bytes);
    }
    let flags = if spec.marks_build_rows() { rows } else { 0 };
    builder.reserve(flags)?;
    filters.settle(spec).await?;
    Ok(BuildSide {
        layout: Arc::clone(layout),
        probe_keys,
        condition,
        rows,
        payload,
        table,
        null_aware,
        matched: vec![false; flags].into_iter().map(AtomicBool::new).collect(),
        probing: AtomicUsize::new(probe_partitions),
        _filters: filters,
        _reservation: Arc::clone(&builder.reservation),
    })
}

impl Builder {
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.reservation.try_grow(bytes)?;
        self.metrics.peak_memory.set_max(self.reservation.size());
        Ok(())
    }

    /// Reserves for a batch that has been read, and notes if a table of them all would not fit.
    pub fn admit(&self, rows: usize, bytes: usize) -> Result<()> {
        if !self.may_spill {
            return self.reserve(bytes);
        }
        let more = self.layout.bytes_to_join(rows, bytes);
        let needed = self.needed_bytes.fetch_add(more, Relaxed) + more;
        // The rest is for the operators below the probe side, which have yet to start.
        let room = free_bytes(&self.task).saturating_add(self.reservation.size()) / 4 * 3;
        if needed > room || self.reserve(bytes).is_err() {
            self.is_too_large.store(true, Relaxed);
            self.reservation.grow(bytes);
        }
        Ok(())
    }

    pub fn release(&self, bytes: usize) {
        self.reservation.shrink(bytes);
    }

    /// How many tasks should share work on this many items.
    fn workers_for(&self, items: usize) -> usize {
        let per_worker = self.task.session_config().batch_size() * MIN_BATCHES_PER_WORKER;
        (items / per_worker).min(self.max_workers).max(1)
    }

    /// A table of the rows that can match, and that are in `subset` if there is one.
    async fn index(
        &self,
        keys: &[BuildKey],
        rows: usize,
        subset: Option<NullBuffer>,
    ) -> Result<Table> {
        let spec = &self.layout.spec;
        let chained = !spec.tests_probe_rows() || spec.condition.is_some();
        let timer = self.metrics.time.timer();
        let table =
            Arc::new(Table::new(keys, rows, chained, free_bytes(&self.task) / 16, |bytes| {
                self.reserve(bytes)
            })?);
        let eligible = keys.iter().fold(subset, |eligible, key| {
            NullBuffer::union(eligible.as_ref(), key.matchable().as_ref())
        });
        timer.done();

        // Workers that share only a few slots would fight over their cache lines.
        let workers = self.workers_for(rows.min(table.slot_count()));
        let keys: Arc<[ArrayRef]> = keys.iter().map(|key| Arc::clone(&key.values)).collect();
        let jobs = shares(rows, workers).map(|share| {
            let (table, keys, eligible) = (Arc::clone(&table), Arc::clone(&keys), eligible.clone());
            let insert = async move {
                let mut found_duplicate = false;
                for chunk in chunks(share).rev() {
                    found_duplicate |= table.insert(&keys, chunk, eligible.as_ref(), workers == 1);
                    consume_budget().await;
                }
                Ok(found_duplicate)
            };
            timed(self.metrics.time.clone(), insert).boxed()
        });
        let found_duplicates = in_parallel(jobs.collect()).await?;
        let mut table = Arc::into_inner(table).expect("a finished job has dropped its reference");
        if !found_duplicates.contains(&true) {
            let bytes_before = table.size_bytes();
            table.declare_unique();
            self.release(bytes_before - table.size_bytes());
        }
        Ok(table)
    }

    async fn publish_filters(&self, keys: &[BuildKey], rows: usize) -> Result<Published> {
        let spec = &self.layout.spec;
        let mut published = Published::new(&self.query, self.sharing.clone());
        let parts = published.parts();
        for &(id, key) in &spec.runtime_filters {
            let (is_for_lookup, key) = (spec.keys[key].is_for_lookup, &keys[key]);
            let null_matches = key.nulls_equal && key.values.null_count() > 0;
            if !spec.kind.keeps_unmatched_left() && !null_matches {
                // The join is right without a filter that it has no room for.
                if RuntimeFilter::size_bytes(&key.summary, parts) <= free_bytes(&self.task) / 8 {
                    published.add(id, self.filter((key, is_for_lookup), rows, parts).await?)?;
                }
            }
        }
        Ok(published)
    }

    async fn filter(
        &self,
        (key, is_for_lookup): (&BuildKey, bool),
        rows: usize,
        parts: usize,
    ) -> Result<RuntimeFilter> {
        let workers = self.workers_for(rows).min(MAX_FILTER_WORKERS);
        let bytes = RuntimeFilter::size_bytes(&key.summary, parts);
        self.reserve(bytes * workers)?;
        let jobs = shares(rows, workers).map(|share| {
            let key = key.clone();
            let fill = async move {
                let mut filter = RuntimeFilter::prepare(key.summary, parts, is_for_lookup);
                for chunk in chunks(share) {
                    filter.insert(&key.values.slice(chunk.start, chunk.len()));
                    consume_budget().await;
                }
                Ok(filter)
            };
            timed(self.metrics.time.clone(), fill).boxed()
        });
        let mut parts = in_parallel(jobs.collect()).await?;
        let _timer = self.metrics.time.timer();
        let mut filter = parts.swap_remove(0);
        parts.into_iter().for_each(|part| filter.insert_members(&part));
        self.release(bytes * (workers - 1));
        Ok(filter)
    }
}

fn shares(rows: usize, workers: usize) -> impl Iterator<Item = Range<usize>> {
    (0..workers).map(move |worker| rows * worker / workers..rows * (worker + 1) / workers)
}

fn chunks(rows: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let end = rows.end;
    rows.step_by(INSERT_CHUNK_ROWS).map(move |start| start..end.min(start + INSERT_CHUNK_ROWS))
}
