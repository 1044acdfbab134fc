//! Statistics. Files may have changed since these were found, so they guide plans but never answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use nyala_types::{Type, Value};
use serde::{Deserialize, Serialize};

/// What is estimated of the files that a scan reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableStatistics {
    pub row_count: u64,
    pub file_bytes: u64,
    pub columns: BTreeMap<String, ColumnStatistics>,
    /// Row groups and splits of text, each of which one stream reads.
    pub range_count: u64,
    /// What a stream holds to read each column that Parquet files keep by itself.
    pub chunk_bytes: BTreeMap<String, u64>,
    /// And to read any of the others.
    pub split_bytes: u64,
    /// Looked for only where it could save a sort.
    pub order: Option<FileOrder>,
}

/// The runs of a scan: its row groups that state that they are sorted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileOrder {
    /// What they are sorted by, as indexes among the table's columns.
    pub columns: Vec<usize>,
    pub row_count: u64,
    pub run_count: u64,
    /// The most whose first keys overlap, which a merge must hold at once.
    pub depth: u64,
    /// As many of the largest would take that memory.
    pub largest_runs_held: u64,
    /// Values of the first key that divide the rows about evenly, in order.
    pub quantiles: Vec<Value>,
}

impl TableStatistics {
    /// What a scan of these columns has in hand.
    pub fn reading_bytes<'a>(&self, columns: impl Iterator<Item = &'a str>, streams: usize) -> u64 {
        let chunks: Vec<_> = columns.map(|name| self.chunk_bytes.get(name)).collect();
        let others = if chunks.contains(&None) { self.split_bytes } else { 0 };
        (chunks.into_iter().flatten().sum::<u64>() + others) * self.range_count.min(streams as u64)
    }
}

/// What COMPUTE STATS found, or ALTER TABLE set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ComputedStatistics {
    pub row_count: Option<u64>,
    /// The size of the files that were counted, from which later growth is extrapolated.
    pub file_bytes: u64,
    pub columns: BTreeMap<String, ColumnStatistics>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnStatistics {
    pub distinct_count: Option<u64>,
    pub null_count: Option<u64>,
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub average_bytes: Option<f64>,
    pub max_bytes: Option<u64>,
    pub true_count: Option<u64>,
    pub false_count: Option<u64>,
    pub distribution: Option<Arc<Distribution>>,
}

/// How the values of a column that are not NULL were spread in a sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    /// Each with its share of them.
    pub frequent: Vec<(Value, f32)>,
    /// A histogram of the others: the middle value of each of some equally full buckets, in order.
    pub quantiles: Vec<Value>,
}

/// What COMPUTE INCREMENTAL STATS keeps of a partition, so that it need not read it again. It takes
/// kilobytes for each column, so it is not loaded with the table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionStatistics {
    pub row_count: u64,
    pub files: FileSummary,
    pub columns: BTreeMap<String, SketchedColumn>,
}

/// Enough of a listing to notice that files were added, removed or replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileSummary {
    pub count: u64,
    pub bytes: u64,
    pub newest_micros: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SketchedColumn {
    /// As it was when the column was measured.
    pub ty: Type,
    pub statistics: ColumnStatistics,
    /// Of its distinct values, as `ndv_no_finalize` gives it.
    pub sketch: String,
}
