//! Adds a column that is the same for two rows exactly if their keys are, and NULL if all those are.

use std::sync::Arc;

use arrow::array::Int32Array;
use arrow::datatypes::SchemaRef;
use datafusion_common::{Result, resources_err};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::MemoryConsumer;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::StreamExt;

use crate::groups::Groups;
use crate::operator::{
    display_by_name, exactly, new_batch, operator_basics, output_stream, unordered,
};

#[derive(Debug)]
pub struct NumberKeysExec {
    input: Arc<dyn ExecutionPlan>,
    keys: Vec<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl NumberKeysExec {
    /// The input has one partition, and `keys` are places among its columns. `schema` has those
    /// columns and then an INT.
    pub fn new(input: Arc<dyn ExecutionPlan>, keys: Vec<usize>, schema: SchemaRef) -> Self {
        Self {
            input,
            keys,
            properties: unordered(schema, 1),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl ExecutionPlan for NumberKeysExec {
    operator_basics!(NumberKeysExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, self.keys.clone(), self.schema())))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let (time, schema, places) =
            (metrics.elapsed_compute().clone(), self.schema(), self.keys.clone());
        let mut groups =
            Groups::new(places.iter().map(|&at| schema.field(at).data_type().clone()), 0);
        let memory = MemoryConsumer::new("numbering of keys").register(task.memory_pool());
        let batches = self.input.execute(partition, task)?.map(move |batch| {
            let ((_, mut columns, rows), _timer) = (batch?.into_parts(), time.timer());
            let keys: Vec<_> = places.iter().map(|&at| Arc::clone(&columns[at])).collect();
            let mut numbers = Vec::new();
            groups.find_or_add(&keys, rows, &mut numbers);
            memory.try_resize(groups.size_bytes())?;
            if groups.count() > i32::MAX as usize {
                return resources_err!("an input of a join has more than {} keys", i32::MAX);
            }
            let has_key = |row| keys.iter().any(|key| key.is_valid(row));
            let numbers =
                numbers.into_iter().enumerate().map(|(row, n)| has_key(row).then_some(n as i32));
            columns.push(Arc::new(Int32Array::from_iter(numbers)));
            new_batch(&schema, columns, rows)
        });
        Ok(output_stream(self.schema(), metrics, batches.boxed()))
    }
}

display_by_name!(NumberKeysExec);
