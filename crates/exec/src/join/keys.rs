//! Turns the key columns of a row into one 64-bit code that no other key has.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::Int32Type;

use crate::key_summary::KeySummary;
use crate::key_words::{NAN_WORD, for_each_null, is_integer_like, words};

/// One key of all the build rows.
#[derive(Clone)]
pub(super) struct BuildKey {
    pub values: ArrayRef,
    pub summary: KeySummary,
    pub nulls_equal: bool,
}

impl BuildKey {
    /// The rows whose key can equal another; `None` if all can.
    pub fn matchable(&self) -> Option<NullBuffer> {
        let nulls = self.values.nulls();
        let numbers = self.values.data_type().is_floating().then(|| {
            let words = words(&self.values);
            let is_number = |row| words[row] != NAN_WORD || nulls.is_some_and(|n| n.is_null(row));
            NullBuffer::new(BooleanBuffer::collect_bool(words.len(), is_number))
        });
        NullBuffer::union(nulls.filter(|_| !self.nulls_equal), numbers.as_ref())
    }
}

/// Integer-like keys as the digits of one number, so that equal codes mean equal keys.
pub(super) struct Packing {
    digits: Vec<Digit>,
    /// Every code is less than this.
    pub size: u64,
}

/// The values from `low` on are the digits below `span`. The digit `span` stands for all other
/// values, which no build row has, and `span + 1` for NULL. Probe keys thus need no range check.
struct Digit {
    low: i64,
    span: u64,
    weight: u64,
}

impl Packing {
    /// `None` if a key is not integer-like, or if the ranges of all do not fit in 64 bits.
    pub fn new(keys: &[BuildKey]) -> Option<Self> {
        let mut packing = Self { digits: Vec::new(), size: 1 };
        for key in keys {
            if !is_integer_like(key.values.data_type()) {
                return None;
            }
            let (low, high) = key.summary.range.unwrap_or_default();
            let span = high.abs_diff(low).checked_add(1)?;
            packing.digits.push(Digit { low, span, weight: packing.size });
            packing.size = packing.size.checked_mul(span.checked_add(2)?)?;
        }
        Some(packing)
    }

    /// What `map` gives for the code of each row. One key takes one pass.
    #[inline]
    pub fn map_codes<T>(&self, keys: &[ArrayRef], rows: usize, map: impl Fn(u64) -> T) -> Vec<T> {
        let ([key], &[Digit { low, span, .. }]) = (keys, &self.digits[..]) else {
            return self.codes(keys, rows).iter().map(|&code| map(code)).collect();
        };
        let of_word = |word: i64| map((word.wrapping_sub(low) as u64).min(span));
        let mut mapped: Vec<T> = match key.as_primitive_opt::<Int32Type>() {
            Some(key) => key.values().iter().map(|&word| of_word(word.into())).collect(),
            None => words(key).iter().map(|&word| of_word(word)).collect(),
        };
        for_each_null(key, |row| mapped[row] = map(span + 1));
        mapped
    }

    pub fn codes(&self, keys: &[ArrayRef], rows: usize) -> Vec<u64> {
        let mut codes = vec![0; rows];
        for (key, &Digit { low, span, weight }) in keys.iter().zip(&self.digits) {
            let words = words(key);
            let digit = |word: i64| (word.wrapping_sub(low) as u64).min(span);
            for (code, &word) in codes.iter_mut().zip(&words) {
                *code += digit(word) * weight;
            }
            for_each_null(key, |row| codes[row] += (span + 1 - digit(words[row])) * weight);
        }
        codes
    }
}
