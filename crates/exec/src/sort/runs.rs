//! Sorted runs on disk, and their merging: in several passes if memory holds too few at once.
//!
//! Rows that tie keep their order, by which a write chooses among the rows of one primary key.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{
    MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};
use datafusion_physical_expr::LexOrdering;
use datafusion_physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, SpillMetrics, Time,
};
use datafusion_physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::coop::consume_budget;

use super::{Batches, batch_rows};
use crate::operator::slices;
use crate::retention::{batch_bytes, compact_batch, try_hold};
use crate::spill::{Piece, Spiller};

/// Small, so that one merge can read many runs.
const PIECE_BYTES: usize = 128 << 10;
/// Of each run a merge holds a piece, its keys, and the piece before.
const PIECES_HELD: usize = 3;

pub(super) struct Runs {
    runs: Vec<Vec<Piece>>,
    spills: SpillMetrics,
    time: Time,
    task: Arc<TaskContext>,
    spiller: Spiller,
}

impl Runs {
    pub fn new(task: Arc<TaskContext>, spills: SpillMetrics, time: Time) -> Self {
        let spiller = Spiller::new(task.runtime_env(), spills.clone());
        Self { runs: Vec::new(), spills, time, task, spiller }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub async fn add(&mut self, mut sorted: Batches) -> Result<()> {
        let mut run = Vec::new();
        while let Some(batch) = sorted.try_next().await? {
            consume_budget().await;
            let _timer = self.time.timer();
            let pieces = batch_bytes(&batch)?.div_ceil(PIECE_BYTES).max(1);
            for piece in slices(&batch, batch.num_rows().div_ceil(pieces).max(1)) {
                run.push(self.spiller.spill(&piece)?);
            }
        }
        self.runs.push(run);
        Ok(())
    }

    /// `memory` holds nothing yet, and `streams` sorts share the query's.
    pub async fn merge(
        mut self,
        schema: &SchemaRef,
        ordering: &LexOrdering,
        memory: MemoryReservation,
        streams: usize,
    ) -> Result<Batches> {
        let largest = self.runs.iter().flatten().map(Piece::size_bytes).max().unwrap_or(0);
        let mut width = self.runs.len();
        while width > 2 && !try_hold(&memory, width * largest * PIECES_HELD, streams, &self.task) {
            width = width.div_ceil(2);
        }
        let mut first = 0;
        while self.runs.len() > width {
            // A new file for each merge, so that the disk is given back as they are read.
            self.spiller = Spiller::new(self.task.runtime_env(), self.spills.clone());
            let count = width.min(self.runs.len() - width + 1);
            if first + count > self.runs.len() {
                first = 0;
            }
            let merged = self.merge_some(first..first + count, schema, ordering)?;
            self.add(merged).await?;
            self.runs[first..].rotate_right(1);
            first += 1;
        }
        let merged = self.merge_some(0..self.runs.len(), schema, ordering)?;
        Ok(merged
            .inspect(move |_| {
                let _held_until_the_end = &memory;
            })
            .boxed())
    }

    fn merge_some(
        &mut self,
        runs: Range<usize>,
        schema: &SchemaRef,
        ordering: &LexOrdering,
    ) -> Result<Batches> {
        let total = |measure: fn(&Piece) -> usize| {
            self.runs[runs.clone()].iter().flatten().map(measure).sum()
        };
        let batch_rows = batch_rows(&self.task, total(Piece::rows), total(Piece::size_bytes));
        let streams = self.runs.drain(runs).map(|run| {
            let batches = stream::iter(run).map(|piece| piece.load());
            Box::pin(RecordBatchStreamAdapter::new(Arc::clone(schema), batches)) as _
        });
        // The caller has reserved for it, and it could not spill if it were refused.
        let uncounted: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merged = StreamingMergeBuilder::new()
            .with_streams(streams.collect())
            .with_schema(Arc::clone(schema))
            .with_expressions(ordering)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(batch_rows)
            .with_round_robin_tie_breaker(false)
            .with_reservation(MemoryConsumer::new("merge").register(&uncounted));
        let (mut merged, time) = (merged.build()?, self.time.clone());
        let timed = stream::poll_fn(move |cx| {
            let _timer = time.timer();
            merged
                .poll_next_unpin(cx)
                .map(|next| next.map(|batch: Result<RecordBatch>| compact_batch(batch?)))
        });
        Ok(timed.boxed())
    }
}
