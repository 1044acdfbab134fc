//! The keys of a batch, in a form in which single rows are quick to compare with another batch's.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::Decimal128Type;

use crate::key_words::words;

const STRIDE: usize = 16;

pub(super) struct Keys(Vec<(Values, Option<NullBuffer>)>);

enum Values {
    Words(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Strings(BinaryViewArray),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key<'a> {
    Word(i64),
    Wide(i128),
    Bytes(&'a [u8]),
    Null,
}

impl Keys {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Self {
        let of_column = |column: &ArrayRef| {
            let values =
                match (column.as_binary_view_opt(), column.as_primitive_opt::<Decimal128Type>()) {
                    (Some(strings), _) => Values::Strings(strings.clone()),
                    (_, Some(decimals)) => Values::Wide(decimals.values().clone()),
                    _ => Values::Words(words(column)),
                };
            (values, column.nulls().filter(|nulls| nulls.null_count() > 0).cloned())
        };
        Self(columns.into_iter().map(of_column).collect())
    }

    pub fn of(batch: &RecordBatch, positions: &[usize]) -> Self {
        Self::new(positions.iter().map(|&position| batch.column(position)))
    }

    pub fn least(&self) -> Key<'_> {
        self.at(0, 0)
    }

    #[inline]
    fn at(&self, column: usize, row: usize) -> Key<'_> {
        match &self.0[column] {
            (_, Some(nulls)) if nulls.is_null(row) => Key::Null,
            (Values::Words(words), _) => Key::Word(words[row]),
            (Values::Wide(digits), _) => Key::Wide(digits[row]),
            (Values::Strings(strings), _) => Key::Bytes(strings.value(row)),
        }
    }

    /// By as many keys as this one has.
    pub fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        let mut orders =
            (0..self.0.len()).map(|key| self.at(key, row).cmp(&other.at(key, other_row)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// The first of the `rows` that comes after the other's row.
    pub fn end_of(&self, mut rows: Range<usize>, other: &Self, other_row: usize) -> usize {
        if let ((Values::Words(words), None), Key::Word(bound)) =
            (&self.0[0], other.at(0, other_row))
        {
            // The rows are out of the cache, and those that are passed are about to be read anyway.
            while rows.len() > STRIDE && words[rows.start + STRIDE] < bound {
                rows.start += STRIDE;
            }
            rows.start += words[rows.start..rows.end.min(rows.start + STRIDE)]
                .partition_point(|&word| word < bound);
            // Few rows have the bound's own first key, so the search ends near here.
            let mut reach = 4;
            while rows.start + reach < rows.end && words[rows.start + reach] <= bound {
                reach *= 8;
            }
            rows.end = rows.end.min(rows.start + reach);
        }
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            match self.compare(middle, other, other_row) {
                Ordering::Greater => rows.end = middle,
                _ => rows.start = middle + 1,
            }
        }
        rows.start
    }
}
