//! GROUP BY over streams in which the rows of each group come together. It holds one group at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use datafusion_common::{Result, internal_datafusion_err};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::{StreamExt, TryStreamExt, stream};
use nyala_expr::{Evaluator, Expr, schema_of};
use nyala_functions::{Running, gather, in_time_order, running_aggregate, set_positions};

use super::AggregateSpec;
use super::table::{Layout, arguments};
use crate::changes::Changes;
use crate::operator::{
    display_by_name, exactly, new_batch, operator_basics, output_stream, partition_count, unordered,
};
use crate::retention::unshared;
use crate::{Coalescer, QueryContext};

#[derive(Debug)]
pub struct SortedAggregateExec {
    input: Arc<dyn ExecutionPlan>,
    spec: AggregateSpec,
    /// The keys, in a form in which equal ones have the same bits.
    canonical_keys: Vec<Expr>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SortedAggregateExec {
    /// Each function has a [`running_aggregate`]. If one follows a time, a group's rows are in its order.
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        spec: AggregateSpec,
        canonical_keys: Vec<Expr>,
    ) -> Self {
        let outputs = spec.calls.iter().map(|(output, ..)| output);
        let columns: Vec<_> = spec.keys.iter().chain(outputs).cloned().collect();
        let properties = unordered(schema_of(&columns), partition_count(&input));
        Self { input, spec, canonical_keys, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    fn start(&self, task: &TaskContext) -> Result<Grouper> {
        let (query, batch_rows) = (QueryContext::of(task)?, task.session_config().batch_size());
        let ids = Vec::from_iter(self.spec.input_columns.iter().map(|column| column.id));
        let keys =
            self.canonical_keys.iter().map(|key| Evaluator::new(key, &ids, &query.functions));
        let functions = self.spec.calls.iter().map(|(_, function, _)| {
            let running = in_time_order(function).or_else(|| running_aggregate(function, true));
            running.ok_or_else(|| internal_datafusion_err!("{} cannot run on", function.name))
        });
        Ok(Grouper {
            layout: Layout::new(&self.spec, &query.functions)?,
            changes: Changes::new(keys.collect::<Result<_, _>>()?),
            functions: functions.collect::<Result<_>>()?,
            open_keys: Vec::new(),
            output: Coalescer::new(self.schema(), batch_rows, batch_rows / 3),
            memory: MemoryConsumer::new("aggregation of one group").register(task.memory_pool()),
        })
    }
}

struct Grouper {
    layout: Layout,
    changes: Changes,
    functions: Vec<Box<dyn Running>>,
    /// Of the group that has not ended; none before the first row.
    open_keys: Vec<ArrayRef>,
    output: Coalescer,
    memory: MemoryReservation,
}

impl Grouper {
    fn advance(&mut self, batch: &RecordBatch) -> Result<()> {
        let (inputs, changes) = (self.layout.inputs_of(batch)?, self.changes.of(batch)?);
        let (keys, cuts) = (
            &inputs.columns()[..self.layout.key_count()],
            UInt32Array::from(set_positions(&changes)),
        );
        if self.open_keys.is_empty() {
            self.open_keys.extend(keys.iter().map(|key| key.slice(0, 1)));
        }
        let mut ended = Vec::new();
        for (key, open) in keys.iter().zip(&mut self.open_keys) {
            let all = concat(&[open, &gather(key, &cuts)?])?;
            *open = unshared(&all.slice(cuts.len(), 1))?;
            ended.push(all.slice(0, cuts.len()));
        }
        self.end_groups(ended, &inputs, &changes, cuts.values())?;
        self.memory.try_resize(self.functions.iter().map(|function| function.heap_bytes()).sum())
    }

    fn finish(&mut self) -> Result<()> {
        let (keys, no_rows) = (
            std::mem::take(&mut self.open_keys),
            RecordBatch::new_empty(Arc::clone(&self.layout.input_schema)),
        );
        if !keys.is_empty() {
            self.end_groups(keys, &no_rows, &BooleanBuffer::new_unset(0), &[0])?;
        }
        self.output.flush()
    }

    fn end_groups(
        &mut self,
        mut columns: Vec<ArrayRef>,
        inputs: &RecordBatch,
        changes: &BooleanBuffer,
        cuts: &[u32],
    ) -> Result<()> {
        for (function, (_, places)) in self.functions.iter_mut().zip(&self.layout.calls) {
            columns.push(function.advance(&arguments(inputs, places), changes, Some(cuts))?);
        }
        self.output.push(new_batch(&self.layout.result_schema, columns, cuts.len())?)
    }
}

impl ExecutionPlan for SortedAggregateExec {
    operator_basics!(SortedAggregateExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, self.spec.clone(), self.canonical_keys.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let (mut grouper, time) = (self.start(&task)?, metrics.elapsed_compute().clone());
        let inputs =
            self.input.execute(partition, task)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        let outputs = inputs.map(move |batch| {
            let _timer = time.timer();
            match batch? {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => grouper.advance(&batch)?,
                None => grouper.finish()?,
            }
            let ready = Vec::from_iter(std::iter::from_fn(|| grouper.output.next_batch().map(Ok)));
            Result::<_>::Ok(stream::iter(ready))
        });
        Ok(make_cooperative(output_stream(self.schema(), metrics, outputs.try_flatten().boxed())))
    }
}

display_by_name!(SortedAggregateExec);
