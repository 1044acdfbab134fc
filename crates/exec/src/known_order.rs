//! Tells DataFusion's operators of an order that the planner knows their input to have.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_physical_expr::{EquivalenceProperties, LexOrdering};
use datafusion_physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};

use crate::operator::{display_by_name, exactly, operator_basics, partition_count, unordered};

#[derive(Debug)]
pub struct KnownOrderExec {
    input: Arc<dyn ExecutionPlan>,
    ordering: LexOrdering,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl KnownOrderExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, ordering: LexOrdering) -> Self {
        let order = EquivalenceProperties::new_with_orderings(input.schema(), [ordering.clone()]);
        let properties = PlanProperties::clone(&unordered(input.schema(), partition_count(&input)));
        let properties = Arc::new(properties.with_eq_properties(order));
        Self { input, ordering, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl ExecutionPlan for KnownOrderExec {
    operator_basics!(KnownOrderExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, self.ordering.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, task)
    }
}

display_by_name!(KnownOrderExec);
