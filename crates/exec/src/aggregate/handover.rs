//! Lets a scan that has reduced some rows itself hand their states to the aggregation above it.
//!
//! The states pass beside the operators between the two, which know only the scan's columns.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::{StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::table::unnamed;
use crate::operator::{display_by_name, exactly, operator_basics};

/// Without keys, each entry is one row, bound for an exchange. Sent singly they would fill it, and stop the scan.
const MIN_STATES_PER_BATCH: usize = 1024;

/// Of one stream. Each entry has the keys of some groups, and then their states.
#[derive(Debug, Default)]
pub struct Handover(Mutex<VecDeque<Vec<ArrayRef>>>);

impl Handover {
    /// `None` unless a [`HandoverExec`] stands above the caller.
    pub fn of(task: &TaskContext) -> Option<Arc<Self>> {
        task.session_config().get_extension()
    }

    /// Nothing takes them before the caller's stream next gives a batch, pauses or ends.
    pub fn give(&self, states: Vec<ArrayRef>) {
        self.0.lock().push_back(states);
    }

    fn take_groups(&self) -> Option<Result<RecordBatch>> {
        let columns = self.0.lock().pop_front()?;
        let schema = unnamed(columns.iter().map(|column| column.data_type().clone()));
        Some(RecordBatch::try_new(schema, columns).map_err(Into::into))
    }

    /// All in one batch, if there are at `least` so many.
    fn take_states(&self, schema: &SchemaRef, least: usize) -> Option<Result<RecordBatch>> {
        let mut entries = Some(self.0.lock()).filter(|entries| entries.len() >= least)?;
        let batches = entries.drain(..).map(|it| RecordBatch::try_new(Arc::clone(schema), it));
        let batch = batches.try_collect().and_then(|all: Vec<_>| concat_batches(schema, &all));
        Some(batch.map_err(Into::into))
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
        let take = move |least| match &of_states {
            Some(schema) => handover.take_states(schema, least),
            None => handover.take_groups(),
        };
        let batches = stream::poll_fn(move |cx| {
            if let Some(states) = take(MIN_STATES_PER_BATCH) {
                return Poll::Ready(Some(states));
            }
            match input.poll_next_unpin(cx) {
                Poll::Ready(None) => Poll::Ready(take(1)),
                other => other,
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

display_by_name!(HandoverExec);

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::{DataType, Int64Type};

    use super::*;

    #[test]
    fn states_wait_for_others_and_are_taken_once() {
        let (handover, schema) = (Handover::default(), unnamed([DataType::Int64].into_iter()));
        let take = |least| {
            let batch = handover.take_states(&schema, least)?.unwrap();
            Some(batch.column(0).as_primitive::<Int64Type>().values().to_vec())
        };
        let taken = Vec::from_iter((0..4).map(|state| {
            handover.give(vec![Arc::new(Int64Array::from(vec![state]))]);
            take(3)
        }));
        assert_eq!(taken, [None, None, Some(vec![0, 1, 2]), None]);
        assert_eq!([take(1), take(1)], [Some(vec![3]), None]);
    }
}
