//! Drives one probe partition: reads its input, takes bounded steps and coalesces their output.
//!
//! No partition waits for another. The last to reach the end of its input emits the build rows
//! that the result needs. If one is dropped before that, which rows matched is unknown and none
//! are emitted; its consumer has then given up on a complete result anyway.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use arrow::array::RecordBatch;

use datafusion_common::Result;
use datafusion_physical_plan::SendableRecordBatchStream;
use futures::TryStreamExt;
use tokio::task::coop::consume_budget;

use super::JoinMetrics;
use super::build::{BuildSide, Prepared};
use super::probe::{Expansion, Step};
use crate::Coalescer;
use crate::operator::timed;
use crate::shared_work::Claim;

pub(super) struct ProbeStream {
    build: Arc<BuildSide>,
    _claim: Claim<Prepared>,
    phase: Phase,
    /// The rest of an input batch that was larger than `batch_size`.
    remainder: Option<RecordBatch>,
    unfinished: Option<Expansion>,
    output: Coalescer,
    batch_size: usize,
    metrics: JoinMetrics,
}

enum Phase {
    Probing(SendableRecordBatchStream),
    EmittingBuildRows { from: usize },
    Done,
}

impl ProbeStream {
    pub fn new(
        build: Arc<BuildSide>,
        claim: Claim<Prepared>,
        input: SendableRecordBatchStream,
        batch_size: usize,
        metrics: JoinMetrics,
    ) -> Self {
        // Batches that are at least a quarter full are not worth copying.
        let output =
            Coalescer::new(Arc::clone(&build.layout.output.schema), batch_size, batch_size / 4);
        Self {
            build,
            _claim: claim,
            phase: Phase::Probing(input),
            remainder: None,
            unfinished: None,
            output,
            batch_size,
            metrics,
        }
    }

    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.output.next_batch() {
                return Ok(Some(batch));
            }
            if matches!(self.phase, Phase::Done) {
                return Ok(None);
            }
            consume_budget().await;
            let step = self.step().await?;
            let _timer = self.metrics.time.timer();
            self.unfinished = step.unfinished;
            if let Some(batch) = step.output {
                self.output.push(batch)?;
            }
            if matches!(self.phase, Phase::Done) {
                self.output.flush()?;
            }
        }
    }

    async fn step(&mut self) -> Result<Step> {
        let (build, limit, time) = (&self.build, self.batch_size, &self.metrics.time);
        if let Some(expansion) = self.unfinished.take() {
            let _timer = time.timer();
            return build.expand(expansion, limit);
        }
        match &mut self.phase {
            Phase::Probing(input) => {
                let batch = match self.remainder.take() {
                    None => input.try_next().await?,
                    remainder => remainder,
                };
                if let Some(mut batch) = batch {
                    if batch.num_rows() > limit {
                        self.remainder = Some(batch.slice(limit, batch.num_rows() - limit));
                        batch = batch.slice(0, limit);
                    }
                    self.metrics.probe_rows.add(batch.num_rows());
                    return timed(time.clone(), build.probe(batch, limit)).await;
                }
                // This also makes every other partition's marks visible to the last.
                let is_last = build.probing.fetch_sub(1, AcqRel) == 1;
                self.phase =
                    if is_last { Phase::EmittingBuildRows { from: 0 } } else { Phase::Done };
            }
            Phase::EmittingBuildRows { from } if *from < build.matched.len() => {
                let _timer = time.timer();
                let rows = *from..build.matched.len().min(*from + limit);
                *from = rows.end;
                return Ok(Step { output: Some(build.build_rows(rows)?), unfinished: None });
            }
            _ => self.phase = Phase::Done,
        }
        Ok(Step::default())
    }
}
