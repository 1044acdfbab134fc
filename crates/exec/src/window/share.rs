//! The rankings that also depend on the size of the partition.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

/// Each says what it takes as a row's place.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Share {
    /// The rank.
    PercentRank,
    /// The rows up to the last of its peers.
    CumulativeDistribution,
    /// The row number. It holds the number of buckets.
    Tile(i64),
}

impl Share {
    pub(super) fn of(self, places_and_sizes: [&ArrayRef; 2]) -> ArrayRef {
        let [places, sizes] =
            places_and_sizes.map(|array| array.as_primitive::<Int64Type>().values());
        let pairs = places.iter().copied().zip(sizes.iter().copied());
        match self {
            Self::PercentRank => Arc::new(Float64Array::from_iter_values(
                pairs.map(|(rank, rows)| (rank - 1) as f64 / (rows - 1).max(1) as f64),
            )),
            Self::CumulativeDistribution => Arc::new(Float64Array::from_iter_values(
                pairs.map(|(reached, rows)| reached as f64 / rows as f64),
            )),
            Self::Tile(buckets) => Arc::new(Int64Array::from_iter_values(
                pairs.map(|(number, rows)| bucket_of(number - 1, rows, buckets) + 1),
            )),
        }
    }
}

/// Rows and buckets count from 0. The first buckets take one each of the rows left over.
fn bucket_of(row: i64, rows: i64, buckets: i64) -> i64 {
    let (size, larger) = (rows / buckets, rows % buckets);
    if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_buckets_come_first() {
        let buckets =
            |rows, count| Vec::from_iter((0..rows).map(|row| bucket_of(row, rows, count)));
        assert_eq!(buckets(10, 4), [0, 0, 0, 1, 1, 1, 2, 2, 3, 3]);
        assert_eq!(buckets(4, 2), [0, 0, 1, 1]);
        assert_eq!(buckets(3, i64::MAX), [0, 1, 2]);
    }
}
