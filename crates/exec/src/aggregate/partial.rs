//! The half of a GROUP BY that runs before an exchange, so that fewer rows cross the network.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, Time};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::stream::{iter, try_unfold};
use futures::{StreamExt, TryStreamExt};
use nyala_expr::schema_of;

use super::AggregateSpec;
use super::collector::{CACHED_GROUPS, MIN_ROWS_PER_GROUP};
use super::handover::holds_states;
use super::table::{Layout, Table};
use crate::QueryContext;
use crate::operator::{
    display_by_name, exactly, operator_basics, output_stream, partition_count, slices, unordered,
};
use crate::retention::{budget_bytes, free_bytes};

/// Gives states, and may give a group many times: where another aggregation would spill, it passes
/// on what it has. Its schema lists only the keys, after which its batches have the states.
#[derive(Debug)]
pub struct PartialAggregateExec {
    input: Arc<dyn ExecutionPlan>,
    spec: AggregateSpec,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl PartialAggregateExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, spec: AggregateSpec) -> Self {
        let properties = unordered(schema_of(&spec.keys), partition_count(&input));
        Self { input, spec, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

struct Reducer {
    input: Option<SendableRecordBatchStream>,
    table: Table,
    /// Whether groups are expected to meet again often enough to repay a table that leaves the cache.
    may_grow: bool,
    streams: usize,
    memory: MemoryReservation,
    task: Arc<TaskContext>,
    time: Time,
}

impl Reducer {
    async fn next_states(&mut self) -> Result<Option<RecordBatch>> {
        self.memory.free();
        while let Some(input) = &mut self.input {
            let Some(batch) = input.try_next().await? else {
                self.input = None;
                break;
            };
            let _timer = self.time.timer();
            match holds_states(&batch) {
                true => self.table.add(&batch, true)?,
                false => self.table.add_inputs(&self.table.layout.inputs_of(&batch)?)?,
            }
            if self.is_full() {
                break;
            }
        }
        let _timer = self.time.timer();
        (self.table.groups.count() > 0).then(|| self.table.take_states()).transpose()
    }

    /// The operators on both sides of it need memory at the same time.
    fn is_full(&self) -> bool {
        let (groups, bytes) = (&self.table.groups, self.table.size_bytes());
        (groups.count() > CACHED_GROUPS && (!self.may_grow || groups.is_ascending()))
            || bytes * self.streams * 4 > free_bytes(&self.task).saturating_add(self.memory.size())
            || self.memory.try_resize(bytes).is_err()
    }
}

impl ExecutionPlan for PartialAggregateExec {
    operator_basics!(PartialAggregateExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, self.spec.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let layout = Arc::new(Layout::new(&self.spec, &QueryContext::of(&task)?.functions)?);
        let streams = partition_count(&self.input);
        let (rows, batch_rows) =
            (self.spec.expected_rows / streams, task.session_config().batch_size());
        let reducer = Reducer {
            input: Some(make_cooperative(self.input.execute(partition, Arc::clone(&task))?)),
            table: Table::new(&layout, rows.min(budget_bytes(&task) / 256))?,
            may_grow: self.spec.expected_groups as f64 * MIN_ROWS_PER_GROUP < rows as f64,
            streams,
            memory: MemoryConsumer::new("aggregation").register(task.memory_pool()),
            time: baseline.elapsed_compute().clone(),
            task,
        };
        let batches = try_unfold(Box::new(reducer), move |mut reducer| async move {
            let states = reducer.next_states().await?;
            Result::<_>::Ok(states.map(|all| (iter(slices(&all, batch_rows).map(Ok)), reducer)))
        });
        Ok(output_stream(self.schema(), baseline, batches.try_flatten().boxed()))
    }
}

display_by_name!(PartialAggregateExec);
