//! Lets a scan that has reduced some rows itself hand their states to the aggregation above it.
//!
//! The states pass beside the operators between the two, which know only the scan's columns.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::table::unnamed;
use crate::operator::{display_by_name, exactly, operator_basics};

/// Of one stream. Each entry has the keys of some groups, and then their states.
#[derive(Debug, Default)]
pub struct Handover(Mutex<Vec<Vec<ArrayRef>>>);

impl Handover {
    /// `None` unless a [`HandoverExec`] stands above the caller.
    pub fn of(task: &TaskContext) -> Option<Arc<Self>> {
        task.session_config().get_extension()
    }

    /// They are taken when the caller's stream next gives a batch or pauses.
    pub fn give(&self, states: Vec<ArrayRef>) {
        self.0.lock().push(states);
    }
}

/// Tells states from rows, among the batches of a [`HandoverExec`].
pub(super) fn holds_states(batch: &RecordBatch) -> bool {
    batch.schema_ref().fields().first().is_some_and(|field| field.name().is_empty())
}

/// Gives the batches of its input, and between them those that were handed over.
#[derive(Debug)]
pub struct HandoverExec {
    input: Arc<dyn ExecutionPlan>,
    /// As the partial aggregation of all rows does. If not, the input gives rows to be grouped.
    input_gives_states: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl HandoverExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, input_gives_states: bool) -> Self {
        let properties = Arc::clone(input.properties());
        Self { input, input_gives_states, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl ExecutionPlan for HandoverExec {
    operator_basics!(HandoverExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, self.input_gives_states)))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let handover = Arc::new(Handover::default());
        let below = TaskContext::new(
            task.task_id(),
            task.session_id(),
            task.session_config().clone().with_extension(Arc::clone(&handover)),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            task.runtime_env(),
        );
        let mut input = self.input.execute(partition, Arc::new(below))?.fuse();
        let of_states = self.input_gives_states.then(|| self.schema());
        let take = move || {
            let columns = handover.0.lock().pop()?;
            let types = columns.iter().map(|column| column.data_type().clone());
            let schema = of_states.clone().unwrap_or_else(|| unnamed(types));
            Some(RecordBatch::try_new(schema, columns).map_err(Into::into))
        };
        let batches = stream::poll_fn(move |cx| {
            if let Some(states) = take() {
                return Poll::Ready(Some(states));
            }
            match input.poll_next_unpin(cx) {
                Poll::Ready(None) => Poll::Ready(take()),
                other => other,
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

display_by_name!(HandoverExec);
