//! What DataFusion asks of every operator: plan properties, batches and metrics.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion_common::{Result, internal_datafusion_err};
use datafusion_execution::TaskContext;
use datafusion_physical_expr::{EquivalenceProperties, Partitioning};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::metrics::{BaselineMetrics, Time};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;

/// The name of the gauge that holds an operator's greatest reservation, in bytes.
pub(crate) const PEAK_MEMORY: &str = "peak_memory";

/// The properties of an operator that promises neither an order nor a distribution.
pub(crate) fn unordered(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(partitions),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

pub(crate) fn partition_count(plan: &Arc<dyn ExecutionPlan>) -> usize {
    plan.properties().partitioning.partition_count()
}

pub(crate) fn exactly<const N: usize>(
    children: Vec<Arc<dyn ExecutionPlan>>,
) -> Result<[Arc<dyn ExecutionPlan>; N]> {
    children.try_into().map_err(|_| internal_datafusion_err!("the operator takes {N} inputs"))
}

/// A batch that keeps its row count even if it has no columns.
pub(crate) fn new_batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// An operator's output, with its rows counted.
pub(crate) fn output_stream(
    schema: SchemaRef,
    metrics: BaselineMetrics,
    mut batches: BoxStream<'static, Result<RecordBatch>>,
) -> SendableRecordBatchStream {
    let counted = stream::poll_fn(move |cx| metrics.record_poll(batches.poll_next_unpin(cx)));
    Box::pin(RecordBatchStreamAdapter::new(schema, counted))
}

/// Adds the time that `work` computes, but not the time that it waits, to `time`.
pub(crate) async fn timed<T>(time: Time, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| {
        let _timer = time.timer();
        work.as_mut().poll(cx)
    })
    .await
}

/// The batch in pieces of at most `rows` rows.
pub(crate) fn slices(
    batch: &RecordBatch,
    rows: usize,
) -> impl Iterator<Item = RecordBatch> + use<> {
    let batch = batch.clone();
    ranges(batch.num_rows(), rows).map(move |rows| batch.slice(rows.start, rows.len()))
}

/// `count` items in ranges of at most `length`.
pub(crate) fn ranges(count: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(length).map(move |start| start..count.min(start + length))
}

/// A plan of one partition, which gives these batches the first time that it runs.
pub(crate) fn source_of(
    schema: &SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let source = Arc::new(OnlyOnce(Arc::clone(schema), Mutex::new(Some(batches))));
    Ok(Arc::new(StreamingTableExec::try_new(
        Arc::clone(schema),
        vec![source],
        None,
        [],
        false,
        None,
    )?))
}

struct OnlyOnce(SchemaRef, Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>);

impl std::fmt::Debug for OnlyOnce {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("OnlyOnce")
    }
}

impl PartitionStream for OnlyOnce {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter(self.1.lock().take()).flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), batches))
    }
}

/// The methods of `ExecutionPlan` that need only the fields `properties` and `metrics`.
macro_rules! operator_basics {
    ($name:ident) => {
        fn name(&self) -> &str {
            stringify!($name)
        }

        fn properties(&self) -> &Arc<PlanProperties> {
            &self.properties
        }

        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(
                &Arc<dyn datafusion_physical_expr::PhysicalExpr>,
            ) -> Result<datafusion_common::tree_node::TreeNodeRecursion>,
        ) -> Result<datafusion_common::tree_node::TreeNodeRecursion> {
            Ok(datafusion_common::tree_node::TreeNodeRecursion::Continue)
        }

        fn metrics(&self) -> Option<datafusion_physical_plan::metrics::MetricsSet> {
            Some(self.metrics.clone_inner())
        }
    };
}

/// DataFusion's text of a plan is never shown, since EXPLAIN has its own.
macro_rules! display_by_name {
    ($name:ident) => {
        impl datafusion_physical_plan::DisplayAs for $name {
            fn fmt_as(
                &self,
                _: datafusion_physical_plan::DisplayFormatType,
                f: &mut std::fmt::Formatter<'_>,
            ) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

pub(crate) use {display_by_name, operator_basics};
