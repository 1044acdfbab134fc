//! GROUP BY.
//!
//! Each input stream has a `collector`, which reduces its rows in a `table` for as long as that
//! pays, and divides the rest into partitions. When all have ended, each output stream takes one of
//! the resulting `jobs` after another, and merges it. What does not fit in memory waits on disk, and
//! a job that does not fit is divided again.

mod collector;
mod handover;
mod jobs;
mod partial;
mod sorted;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics, Time,
};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::stream::{iter, once, try_unfold};
use futures::{FutureExt, StreamExt, TryStreamExt};
use nyala_expr::{Column, Expr, schema_of};
use nyala_functions::Signature;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::coop::consume_budget;

use self::collector::{Collected, Collector};
pub use self::handover::{Handover, HandoverExec};
use self::jobs::{Job, plan_jobs};
pub use self::partial::PartialAggregateExec;
pub use self::sorted::SortedAggregateExec;
use self::table::Layout;
pub(crate) use self::table::never_null;
use crate::QueryContext;
use crate::operator::{
    display_by_name, exactly, operator_basics, output_stream, partition_count, slices, timed,
    unordered,
};
use crate::retention::compact_batch;
use crate::shared_work::{SharedWork, in_parallel};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateSpec {
    pub input_columns: Vec<Column>,
    /// At least one, each of a scalar type.
    pub keys: Vec<Column>,
    /// Each with its arguments. They are output after the keys.
    pub calls: Vec<(Column, Signature, Vec<Expr>)>,
    /// The planner's estimates, which guide the first choices.
    pub expected_rows: usize,
    pub expected_groups: usize,
    /// Its input comes from a [`PartialAggregateExec`] that has the same columns, keys and calls.
    pub takes_states: bool,
}

/// Has as many partitions as its input. Any of them may give any group.
#[derive(Debug)]
pub struct AggregateExec {
    input: Arc<dyn ExecutionPlan>,
    spec: Arc<AggregateSpec>,
    work: Arc<SharedWork<Work>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// What is left to do once the input has ended.
struct Work {
    layout: Arc<Layout>,
    jobs: Mutex<Vec<Job>>,
}

impl AggregateExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, spec: AggregateSpec) -> Self {
        let outputs = spec.calls.iter().map(|(output, ..)| output);
        let columns: Vec<_> = spec.keys.iter().chain(outputs).cloned().collect();
        let partitions = partition_count(&input);
        Self {
            input,
            spec: Arc::new(spec),
            work: SharedWork::new(partitions),
            properties: unordered(schema_of(&columns), partitions),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

async fn read_input(
    input: Arc<dyn ExecutionPlan>,
    spec: Arc<AggregateSpec>,
    metrics: ExecutionPlanMetricsSet,
    task: Arc<TaskContext>,
) -> Result<Work> {
    let layout = Arc::new(Layout::new(&spec, &QueryContext::of(&task)?.functions)?);
    let streams = partition_count(&input);

    let mut readers = Vec::new();
    for partition in 0..streams {
        let mut batches = make_cooperative(input.execute(partition, Arc::clone(&task))?);
        let spills = SpillMetrics::new(&metrics, partition);
        let mut collector =
            Collector::new(&layout, &task, spills, 0, spec.expected_rows / streams)?
                .one_of(streams);
        let time = MetricBuilder::new(&metrics).elapsed_compute(partition);
        let spec = Arc::clone(&spec);
        let read = async move {
            while let Some(batch) = batches.try_next().await? {
                let _timer = time.timer();
                collector.collect(&batch, &spec)?;
            }
            let _timer = time.timer();
            collector.finish(streams == 1)
        };
        readers.push(read.boxed());
    }
    let collected = in_parallel(readers).await?;
    Ok(Work { jobs: Mutex::new(plan_jobs(collected, spec.keys.len(), 0)?), layout })
}

/// One output stream.
struct Merger {
    work: Arc<Work>,
    task: Arc<TaskContext>,
    spills: SpillMetrics,
    time: Time,
}

impl Merger {
    /// The groups of one more job, with the memory that is reserved for them.
    async fn next_groups(&self) -> Result<Option<(RecordBatch, impl Send + use<>)>> {
        loop {
            let Some(job) = self.work.jobs.lock().pop() else { return Ok(None) };
            let (level, collected) = match job {
                Job::Finished(groups, memory) => return Ok(Some((groups, memory))),
                Job::Merge(parts) => {
                    (parts.level, timed(self.time.clone(), self.merge(parts)).await?)
                }
            };
            let jobs = plan_jobs(vec![collected], self.work.layout.key_count(), level)?;
            if let [Job::Finished(groups, memory)] = &jobs[..] {
                return Ok(Some((groups.clone(), Arc::clone(memory))));
            }
            self.work.jobs.lock().extend(jobs);
        }
    }

    async fn merge(&self, parts: jobs::Parts) -> Result<Collected> {
        let (layout, spills) = (&self.work.layout, self.spills.clone());
        // A range of clustered keys is denser than its rows alone would justify an array for.
        let mut collector =
            Collector::new(layout, &self.task, spills, parts.level, parts.rows() * 8)?;
        for (pieces, are_states) in [(&parts.states, true), (&parts.inputs, false)] {
            for piece in pieces {
                for batch in slices(&piece.load()?, self.task.session_config().batch_size()) {
                    collector.merge(&batch, are_states)?;
                    consume_budget().await;
                }
            }
        }
        collector.finish(true)
    }
}

impl ExecutionPlan for AggregateExec {
    operator_basics!(AggregateExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, AggregateSpec::clone(&self.spec))))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let (spills, time) =
            (SpillMetrics::new(&self.metrics, partition), baseline.elapsed_compute().clone());
        let (input, spec, metrics) =
            (Arc::clone(&self.input), Arc::clone(&self.spec), self.metrics.clone());
        let (claim, batch_rows) = (self.work.claim(), task.session_config().batch_size());
        let start = async move {
            let work =
                claim.result(&task, |task| read_input(input, spec, metrics, task).boxed()).await?;
            let results =
                try_unfold((Merger { work, task, spills, time }, claim), move |state| async move {
                    let Some((groups, memory)) = state.0.next_groups().await? else {
                        return Result::<_>::Ok(None);
                    };
                    let batches = slices(&groups, batch_rows).map(move |batch| {
                        let _held_until_the_end = &memory;
                        compact_batch(batch)
                    });
                    Ok(Some((iter(batches), state)))
                });
            Result::<_>::Ok(results.try_flatten())
        };
        Ok(make_cooperative(output_stream(
            self.schema(),
            baseline,
            once(start).try_flatten().boxed(),
        )))
    }
}

display_by_name!(AggregateExec);
