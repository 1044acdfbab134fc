//! Merges sorted streams into one, a range of keys at a time.
//!
//! A tree of losers would mispredict several branches for each row. Instead, each round takes from
//! every stream the rows up to the least of their keys some way ahead. Those are about a batch, which stays in
//! the cache while `weave` puts it in order. Keys ascend, with NULLs last.

mod keys;
#[cfg(test)]
mod tests;
mod weave;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion_common::{Result, exec_err};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, Time};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::stream::{BoxStream, iter, try_unfold};
use futures::{StreamExt, TryStreamExt};

use self::keys::Keys;
use crate::operator::{
    display_by_name, operator_basics, output_stream, partition_count, slices, unordered,
};
use crate::retention::{batch_bytes, compact_batch};

/// With fewer, finding a run's rows would take longer than merging them.
const MIN_REACH: usize = 64;

/// Rows in order.
pub struct Run {
    /// One value that no row's first key is below. The run is not started before the merge gets there.
    pub least: Option<ArrayRef>,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

struct Cursor {
    /// Rows that tie come in the order of their runs, which is mostly that of time.
    rank: usize,
    batches: BoxStream<'static, Result<RecordBatch>>,
    batch: RecordBatch,
    keys: Keys,
    next_row: usize,
    bytes: usize,
}

impl Cursor {
    fn last_row(&self, reach: usize) -> usize {
        self.batch.num_rows().min(self.next_row + reach) - 1
    }
}

pub struct Merger {
    schema: SchemaRef,
    key_positions: Vec<usize>,
    /// What the rows are of, for an error.
    source: String,
    /// Each with its rank and its least key. The last is the next to start.
    waiting: Vec<(usize, Option<Keys>, BoxStream<'static, Result<RecordBatch>>)>,
    /// By rank.
    cursors: Vec<Cursor>,
    batch_rows: usize,
    /// How far a round looks ahead in each run. It is adjusted so that a round makes about a batch.
    reach: usize,
    interleaves: bool,
    /// Of the last row that was given.
    given: Option<Keys>,
    memory: MemoryReservation,
    time: Time,
}

impl Merger {
    /// The keys are columns of exact types. A run that proves to be out of order is an error.
    pub fn stream(
        runs: Vec<Run>,
        (schema, key_positions): (SchemaRef, Vec<usize>),
        source: String,
        (task, time): (&TaskContext, Time),
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let waiting = runs.into_iter().enumerate();
        let mut waiting = Vec::from_iter(
            waiting.map(|(rank, run)| (rank, run.least.map(|it| Keys::new([&it])), run.batches)),
        );
        waiting.sort_by(|(_, a, _), (_, b, _)| {
            b.as_ref().map(Keys::least).cmp(&a.as_ref().map(Keys::least))
        });
        let memory = MemoryConsumer::new("merge").register(task.memory_pool());
        let batch_rows = task.session_config().batch_size();
        let merger = Self {
            batch_rows,
            reach: batch_rows,
            interleaves: false,
            schema,
            key_positions,
            source,
            waiting,
            cursors: Vec::new(),
            given: None,
            memory,
            time,
        };
        let rounds = try_unfold(merger, move |mut merger| async move {
            let Some(rows) = merger.next_round().await? else { return Result::<_>::Ok(None) };
            // Rounds vary about the size of a batch, and a little more is not worth a second one.
            let batches = slices(&rows, batch_rows * 2).map(compact_batch);
            Ok(Some((iter(batches), merger)))
        });
        rounds.try_flatten().boxed()
    }

    async fn next_round(&mut self) -> Result<Option<RecordBatch>> {
        for at in (0..self.cursors.len()).rev() {
            if self.cursors[at].next_row == self.cursors[at].batch.num_rows() {
                let Cursor { rank, batches, .. } = self.cursors.remove(at);
                self.advance(rank, batches).await?;
            }
        }
        while self.is_next_due()
            && let Some((rank, _, batches)) = self.waiting.pop()
        {
            self.advance(rank, batches).await?;
        }
        self.memory.try_resize(self.cursors.iter().map(|cursor| cursor.bytes).sum())?;
        let time = self.time.clone();
        let _timer = time.timer();
        let Some(ends) = self.ends_of_round() else { return Ok(None) };
        let pieces = self.cursors.iter_mut().zip(ends).filter_map(|(cursor, end)| {
            let start = std::mem::replace(&mut cursor.next_row, end);
            (start < end).then_some((&cursor.batch, start..end))
        });
        let rows = weave::weave(
            &self.schema,
            &Vec::from_iter(pieces),
            &self.key_positions,
            &mut self.interleaves,
        )?;
        let fitting = self.reach * self.batch_rows / rows.num_rows();
        self.reach = fitting.min(self.reach * 2).min(self.batch_rows).max(MIN_REACH);
        let keys_at = |row| Keys::of(&rows.slice(row, 1), &self.key_positions);
        if self.given.as_ref().is_some_and(|given| given.compare(0, &keys_at(0), 0).is_gt()) {
            return exec_err!(
                "A file of {} is not in the order that it states. Write it again, or SET USE_SORT_ORDER=false",
                self.source
            );
        }
        self.given = Some(keys_at(rows.num_rows() - 1));
        Ok(Some(rows))
    }

    /// Makes a cursor of the run's next rows, if it has any.
    async fn advance(
        &mut self,
        rank: usize,
        mut batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 {
                let (keys, bytes) = (Keys::of(&batch, &self.key_positions), batch_bytes(&batch)?);
                let place = self.cursors.partition_point(|other| other.rank < rank);
                self.cursors
                    .insert(place, Cursor { rank, batches, batch, keys, next_row: 0, bytes });
                break;
            }
        }
        Ok(())
    }

    /// The row with which the next round ends.
    fn bound(&self) -> Option<(&Cursor, usize)> {
        let reached = self.cursors.iter().map(|cursor| (cursor, cursor.last_row(self.reach)));
        reached.min_by(|(a, a_row), (b, b_row)| a.keys.compare(*a_row, &b.keys, *b_row))
    }

    fn is_next_due(&self) -> bool {
        let Some((_, Some(least), _)) = self.waiting.last() else { return true };
        self.bound().is_none_or(|(bound, row)| least.compare(0, &bound.keys, row).is_le())
    }

    /// For each cursor, the end of the rows that no unread one can come before.
    fn ends_of_round(&self) -> Option<Vec<usize>> {
        let (bound, row) = self.bound()?;
        let end_of = |cursor: &Cursor| match cursor.rank == bound.rank {
            true => row + 1,
            false => cursor.keys.end_of(cursor.next_row..cursor.batch.num_rows(), &bound.keys, row),
        };
        Some(self.cursors.iter().map(end_of).collect())
    }
}

#[derive(Debug)]
pub struct MergeExec {
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    key_positions: Vec<usize>,
    /// For each output partition, the partitions that it merges, each after the index of its input.
    sources: Vec<Vec<(usize, usize)>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl MergeExec {
    /// Each partition merges that partition of all the inputs.
    pub fn across(inputs: Vec<Arc<dyn ExecutionPlan>>, key_positions: Vec<usize>) -> Self {
        let of_all = |partition| (0..inputs.len()).map(|input| (input, partition)).collect();
        let sources = (0..partition_count(&inputs[0])).map(of_all).collect();
        Self::new(inputs, key_positions, sources)
    }

    /// Each partition merges all those of one input.
    pub fn within(inputs: Vec<Arc<dyn ExecutionPlan>>, key_positions: Vec<usize>) -> Self {
        let of_one = |(index, input)| {
            (0..partition_count(input)).map(|partition| (index, partition)).collect()
        };
        let sources = inputs.iter().enumerate().map(of_one).collect();
        Self::new(inputs, key_positions, sources)
    }

    fn new(
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        key_positions: Vec<usize>,
        sources: Vec<Vec<(usize, usize)>>,
    ) -> Self {
        let properties = unordered(crate::append::nullable(&inputs[0].schema()), sources.len());
        Self { inputs, key_positions, sources, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl ExecutionPlan for MergeExec {
    operator_basics!(MergeExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children, self.key_positions.clone(), self.sources.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let start = |&(input, partition): &(usize, usize)| {
            Ok(Run {
                least: None,
                batches: self.inputs[input].execute(partition, Arc::clone(&task))?,
            })
        };
        let runs = self.sources[partition].iter().map(start).collect::<Result<_>>()?;
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let (layout, time) =
            ((self.schema(), self.key_positions.clone()), metrics.elapsed_compute().clone());
        let merged = Merger::stream(runs, layout, "a merged table".to_owned(), (&task, time));
        Ok(make_cooperative(output_stream(self.schema(), metrics, merged)))
    }
}

display_by_name!(MergeExec);
