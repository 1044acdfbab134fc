//! The rows of a segment in the order of their values.
//!
//! Each step of a search misses the processor's cache twice, for a row and for its code. So a directory
//! leads from the high bits of a code to a few rows.

use std::ops::RangeInclusive;

use arrow::buffer::ScalarBuffer;

const ROWS_PER_BUCKET: usize = 4;

pub(super) struct Index {
    pub rows: ScalarBuffer<u32>,
    /// Where each bucket's rows start, and the last one's end. Values that have no codes have no buckets.
    pub directory: Option<ScalarBuffer<u32>>,
}

fn bucket_of(code: u64, bounds: &RangeInclusive<u64>, buckets: usize) -> usize {
    let span = u128::from(bounds.end() - bounds.start()) + 1;
    (u128::from(code - bounds.start()) * buckets as u128 / span) as usize
}

/// Of codes that ascend.
pub(super) fn directory_of(
    codes: impl ExactSizeIterator<Item = u64>,
    bounds: &RangeInclusive<u64>,
) -> Vec<u32> {
    let (count, mut starts) = (codes.len(), Vec::new());
    let buckets =
        (count / ROWS_PER_BUCKET).clamp(1, (bounds.end() - bounds.start()).max(1) as usize);
    for (place, code) in codes.enumerate() {
        starts.resize(bucket_of(code, bounds, buckets) + 1, place as u32);
    }
    starts.resize(buckets + 1, count as u32);
    starts
}

impl Index {
    /// Those that have a code of this run, which lies within the segment's `bounds`.
    pub fn rows_with(
        &self,
        run: &RangeInclusive<u64>,
        bounds: &RangeInclusive<u64>,
        code_at: impl Fn(usize) -> u64,
    ) -> Option<&[u32]> {
        let starts = self.directory.as_ref()?;
        let place_of = |code: u64, precedes: &dyn Fn(u64) -> bool| {
            let bucket = bucket_of(code, bounds, starts.len() - 1);
            let [start, end] = [bucket, bucket + 1].map(|at| starts[at] as usize);
            start + self.rows[start..end].partition_point(|&row| precedes(code_at(row as usize)))
        };
        let (first, last) = (*run.start(), *run.end());
        Some(&self.rows[place_of(first, &|it| it < first)..place_of(last, &|it| it <= last)])
    }
}
