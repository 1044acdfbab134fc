//! Cuts a stream, about once in each batch, at a row where the keys that it is sorted by change.

use arrow::array::RecordBatch;
use arrow::compute::partition;
use datafusion_common::Result;
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_plan::SendableRecordBatchStream;
use futures::TryStreamExt;

pub(super) struct Segments {
    /// `None` once it has ended, so that it holds no memory while its rows are sorted.
    input: Option<SendableRecordBatchStream>,
    /// With none, the whole stream is one segment.
    keys: Vec<PhysicalSortExpr>,
    /// The rows after the last cut.
    rest: Option<RecordBatch>,
    is_at_cut: bool,
}

impl Segments {
    pub fn new(input: SendableRecordBatchStream, keys: Vec<PhysicalSortExpr>) -> Self {
        Self { input: Some(input), keys, rest: None, is_at_cut: false }
    }

    /// False if there is no other.
    pub fn begin_next(&mut self) -> bool {
        self.is_at_cut = false;
        self.input.is_some()
    }

    /// `None` at the end of the segment.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(input) = self.input.as_mut().filter(|_| !self.is_at_cut) else { return Ok(None) };
        if let Some(rest) = self.rest.take() {
            return Ok(Some(rest));
        }
        let Some(batch) = input.try_next().await? else {
            self.input = None;
            return Ok(None);
        };
        if self.keys.is_empty() {
            return Ok(Some(batch));
        }
        let keys = self.keys.iter().map(|key| Ok(key.evaluate_to_sort_column(&batch)?.values));
        let last = partition(&keys.collect::<Result<Vec<_>>>()?)?.ranges().pop();
        let Some(last) = last.filter(|rows| rows.start > 0) else { return Ok(Some(batch)) };
        (self.rest, self.is_at_cut) = (Some(batch.slice(last.start, last.len())), true);
        Ok(Some(batch.slice(0, last.start)))
    }
}
