//! Analytic functions that need all of a partition at once. Only that partition is in memory.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::windows::WindowExpr;
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use nyala_expr::{Column, ColumnId, Evaluator, Expr, schema_of};

use super::Changes;
use crate::QueryContext;
use crate::operator::{
    display_by_name, exactly, new_batch, operator_basics, output_stream, partition_count, slices,
    unordered,
};
use crate::retention::batch_bytes;

#[derive(Clone, Debug)]
pub struct WholePartitionsExec {
    input: Arc<dyn ExecutionPlan>,
    layout: Vec<ColumnId>,
    partition_by: Vec<Expr>,
    functions: Vec<Arc<dyn WindowExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WholePartitionsExec {
    /// The input is sorted as for a [`super::WindowSpec`]. Each function gives one of `added`.
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        input_columns: &[Column],
        partition_by: Vec<Expr>,
        functions: Vec<Arc<dyn WindowExpr>>,
        added: &[Column],
    ) -> Self {
        Self {
            properties: unordered(
                schema_of(&[input_columns, added].concat()),
                partition_count(&input),
            ),
            input,
            layout: input_columns.iter().map(|column| column.id).collect(),
            partition_by,
            functions,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl ExecutionPlan for WholePartitionsExec {
    operator_basics!(WholePartitionsExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let ([input], metrics) = (exactly(children)?, ExecutionPlanMetricsSet::new());
        Ok(Arc::new(Self { input, metrics, ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (metrics, query) =
            (BaselineMetrics::new(&self.metrics, partition), QueryContext::of(&task)?);
        let (time, batch_rows) =
            (metrics.elapsed_compute().clone(), task.session_config().batch_size());
        let keys =
            self.partition_by.iter().map(|key| Evaluator::new(key, &self.layout, &query.functions));
        let mut open = OpenPartition {
            changes: Changes::new(keys.try_collect()?),
            batches: Vec::new(),
            memory: MemoryConsumer::new("a partition of an analytic function")
                .register(task.memory_pool()),
            functions: self.functions.clone(),
            schema: self.schema(),
        };
        let inputs =
            self.input.execute(partition, task)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        let outputs = inputs.map(move |batch| {
            let _timer = time.timer();
            let ended = match batch? {
                Some(batch) => open.advance(&batch)?,
                None => open.close(&[])?,
            };
            Result::<_>::Ok(stream::iter(slices(&ended, batch_rows).map(Ok)))
        });
        Ok(make_cooperative(output_stream(self.schema(), metrics, outputs.try_flatten().boxed())))
    }
}

display_by_name!(WholePartitionsExec);

struct OpenPartition {
    changes: Changes,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
    functions: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
}

impl OpenPartition {
    /// Gives the partitions that end within the batch.
    fn advance(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut ended = RecordBatch::new_empty(Arc::clone(&self.schema));
        if batch.num_rows() == 0 {
            return Ok(ended);
        }
        let starts: Vec<_> = self.changes.of(batch)?.set_indices().collect();
        let last = starts.last().copied().unwrap_or(0);
        if !starts.is_empty() {
            let held_rows: usize = self.batches.iter().map(RecordBatch::num_rows).sum();
            self.batches.push(batch.slice(0, last));
            ended = self.close(&Vec::from_iter(starts.iter().map(|start| held_rows + start)))?;
        }
        // The rows are copied once more, into one batch. The first is in memory anyway.
        if !self.batches.is_empty() {
            self.memory.try_grow(batch_bytes(batch)? * 2)?;
        }
        self.batches.push(batch.slice(last, batch.num_rows() - last));
        Ok(ended)
    }

    /// The held rows with their results. `starts` divides them into partitions.
    fn close(&mut self, starts: &[usize]) -> Result<RecordBatch> {
        let (batches, _held_until_the_end) =
            (std::mem::take(&mut self.batches), self.memory.take());
        let Some(first) = batches.first() else {
            return Ok(RecordBatch::new_empty(Arc::clone(&self.schema)));
        };
        let rows = concat_batches(first.schema_ref(), &batches)?;
        let bounds = [&[0], starts, &[rows.num_rows()]].concat();
        let mut columns = rows.columns().to_vec();
        for function in &self.functions {
            let partitions = bounds.iter().dedup().tuple_windows();
            let results =
                partitions.map(|(start, end)| function.evaluate(&rows.slice(*start, end - start)));
            let results: Vec<_> = results.try_collect()?;
            columns.push(concat(&Vec::from_iter(results.iter().map(|array| array as &dyn Array)))?);
        }
        new_batch(&self.schema, columns, rows.num_rows())
    }
}
