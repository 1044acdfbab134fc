//! Keeps the rows for which a predicate is true. DataFusion's operator has no bound on the memory
//! of the rows that wait for a full batch.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::projection::ProjectionMapping;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Coalescer;
use crate::operator::{
    display_by_name, exactly, operator_basics, output_stream, partition_count, unordered,
};

#[derive(Clone, Debug)]
pub struct FilterExec {
    input: Arc<dyn ExecutionPlan>,
    predicate: Arc<dyn PhysicalExpr>,
    /// The places of the input's columns that are passed on.
    kept: Vec<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FilterExec {
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        predicate: Arc<dyn PhysicalExpr>,
        kept: Vec<usize>,
    ) -> Result<Self> {
        let schema = Arc::new(input.schema().project(&kept)?);
        let mapping = ProjectionMapping::from_indices(&kept, &input.schema())?;
        let order = input.properties().eq_properties.project(&mapping, Arc::clone(&schema));
        let properties = PlanProperties::clone(&unordered(schema, partition_count(&input)));
        let properties = Arc::new(properties.with_eq_properties(order));
        Ok(Self { input, predicate, kept, properties, metrics: ExecutionPlanMetricsSet::new() })
    }

    fn filter(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let passes = self.predicate.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(filter_record_batch(&batch.project(&self.kept)?, passes.as_boolean())?)
    }
}

impl ExecutionPlan for FilterExec {
    operator_basics!(FilterExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, Arc::clone(&self.predicate), self.kept.clone())?))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let (this, time) = (self.clone(), metrics.elapsed_compute().clone());
        let batch_rows = task.session_config().batch_size();
        let mut output = Coalescer::new(self.schema(), batch_rows, batch_rows / 2);
        let inputs =
            self.input.execute(partition, task)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        let outputs = inputs.map(move |batch| {
            let _timer = time.timer();
            match batch? {
                Some(batch) => output.push(this.filter(&batch)?)?,
                None => output.flush()?,
            }
            let ready: Vec<_> = std::iter::from_fn(|| output.next_batch()).map(Ok).collect();
            Result::<_>::Ok(stream::iter(ready))
        });
        Ok(output_stream(self.schema(), metrics, outputs.try_flatten().boxed()))
    }
}

display_by_name!(FilterExec);
