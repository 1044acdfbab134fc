//! Rows that a plan is handed, as the source of a scan.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::PartitionStream;
use nyala_plan::Scan;

#[derive(Debug)]
pub(super) struct GivenRows(RecordBatch);

impl GivenRows {
    /// The `rows` have all the columns of the scan's table.
    pub fn new(rows: &RecordBatch, scan: &Scan) -> Self {
        let (columns, arrays): (Vec<_>, _) = scan
            .columns
            .iter()
            .map(|(column, at)| (column.clone(), rows.column(*at).clone()))
            .unzip();
        Self(
            RecordBatch::try_new(nyala_expr::schema_of(&columns), arrays)
                .expect("they were made for the table"),
        )
    }
}

impl PartitionStream for GivenRows {
    fn schema(&self) -> &SchemaRef {
        self.0.schema_ref()
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (rows, length) = (self.0.clone(), task.session_config().batch_size());
        let batches = (0..rows.num_rows())
            .step_by(length)
            .map(move |start| Ok(rows.slice(start, length.min(rows.num_rows() - start))));
        Box::pin(RecordBatchStreamAdapter::new(self.0.schema(), futures::stream::iter(batches)))
    }
}
