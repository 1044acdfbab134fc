//! The rows that an UPDATE or DELETE takes away.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion_execution::SendableRecordBatchStream;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

/// Positions, by the URLs of their files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Removed(pub BTreeMap<String, RoaringBitmap>);

impl Removed {
    pub fn add(&mut self, more: Self) {
        more.0.into_iter().for_each(|(url, rows)| *self.0.entry(url).or_default() |= rows);
    }

    /// The rows without their last two columns, which go to `all`. With no other columns there are none.
    pub fn noting(
        all: &Arc<Mutex<Self>>,
        rows: SendableRecordBatchStream,
    ) -> SendableRecordBatchStream {
        let kept = Vec::from_iter(0..rows.schema().fields().len() - 2);
        let (schema, all) =
            (Arc::new(rows.schema().project(&kept).expect("its own columns")), Arc::clone(all));
        let rows = rows.map(move |batch| {
            let batch = batch?;
            let found = Self::in_batch(&batch, kept.len());
            all.lock().add(found);
            Ok(batch.project(&kept)?.slice(0, if kept.is_empty() { 0 } else { batch.num_rows() }))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    }

    fn in_batch(batch: &RecordBatch, first_column: usize) -> Self {
        let urls = batch.column(first_column).as_binary_view().iter().flatten();
        let positions = batch.column(first_column + 1).as_primitive::<Int64Type>().values();
        let by_file = urls.zip(positions.iter().map(|&position| position as u32)).into_group_map();
        let of_file = |(url, positions): (&[u8], Vec<u32>)| {
            (String::from_utf8_lossy(url).into_owned(), positions.into_iter().collect())
        };
        Self(by_file.into_iter().map(of_file).collect())
    }
}
