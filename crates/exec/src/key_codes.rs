//! Codes for the keys of a batch, so that a join or a GROUP BY looks each up once.
//!
//! A string from a dictionary is the view of its entry, and stays so through filters and joins.
//! Rows are therefore coded by their views, and no string is read. Equal strings that lie in
//! different places get different codes, which costs only another look-up.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;
use nyala_functions::gather;

use crate::key_words::{KeyColumn, KeyValues, mix};

/// Codes repay their cost if each stands for so many rows.
const MIN_ROWS_PER_CODE: usize = 8;
/// More would leave the fastest cache.
const MAX_CODES: usize = 1024;
/// A table this empty has few collisions, each of which is a mispredicted branch.
const SLOTS: usize = 8 * MAX_CODES;
/// Random draws from `MAX_CODES` keys repeat about nine times on the way to so many different ones.
const SAMPLE_CODES: usize = 128;
/// With fewer repeats than this, the rest of the batch is not tried.
const MIN_SAMPLE_REPEATS: usize = 3;

pub(crate) struct KeyCodes {
    /// The keys of each code, in the order of their first rows.
    pub keys: Vec<ArrayRef>,
    /// By row.
    codes: Vec<u16>,
}

impl KeyCodes {
    /// Whether a batch of `rows` may have codes for so many keys.
    pub fn can_number(key_count: usize, rows: usize) -> bool {
        key_count <= most_codes(rows)
    }

    /// `None` unless a key is a string, and the keys repeat often.
    pub fn of(keys: &[ArrayRef], rows: usize) -> Option<Self> {
        let most = most_codes(rows);
        if most == 0 || !keys.iter().any(|key| *key.data_type() == DataType::BinaryView) {
            return None;
        }
        let (mut codes, mut first_rows) = (vec![0; rows], Vec::new());
        for key in keys.iter().map(KeyColumn::new) {
            first_rows = match &key.values {
                KeyValues::Words(words) => refine(&mut codes, &key, words, |w| w as u128, most),
                KeyValues::Wide(wide) => refine(&mut codes, &key, wide, |w| w as u128, most),
                KeyValues::Strings(text) => refine(&mut codes, &key, text.views(), |v| v, most),
            }?;
        }
        let first_rows = UInt32Array::from(first_rows);
        let keys = keys.iter().map(|key| gather(key, &first_rows).expect("the rows are the key's"));
        Some(Self { keys: keys.collect(), codes })
    }

    pub fn count(&self) -> usize {
        self.keys[0].len()
    }

    /// For each row, what was found for its code.
    pub fn spread<T: Copy>(&self, found: &[T]) -> impl Iterator<Item = T> {
        self.codes.iter().map(|&code| found[usize::from(code)])
    }
}

fn most_codes(rows: usize) -> usize {
    MAX_CODES.min(rows / MIN_ROWS_PER_CODE)
}

/// Divides the rows of each code by one more key. Gives the first row of each new code, unless
/// there are, or seem to be, more than `most`.
fn refine<T: Copy>(
    codes: &mut [u16],
    key: &KeyColumn,
    values: &[T],
    bits_of: impl Fn(T) -> u128,
    most: usize,
) -> Option<Vec<u32>> {
    // Each is a new code plus one, or 0.
    let mut slots = [0_u16; SLOTS];
    let (mut entries, mut first_rows) = (Vec::with_capacity(most), Vec::with_capacity(most));
    for (row, (code, &value)) in codes.iter_mut().zip(values).enumerate() {
        let (bits, rest) = (bits_of(value), u64::from(*code) << 1 | u64::from(key.is_null(row)));
        let mut place = mix(mix(bits as u64 ^ rest << 48) ^ (bits >> 64) as u64) as usize;
        *code = loop {
            let slot = &mut slots[place % SLOTS];
            match slot.checked_sub(1) {
                Some(known) if entries[usize::from(known)] == (bits, rest) => break known,
                Some(_) => place = place.wrapping_add(1),
                None if entries.len() == most => return None,
                None if entries.len() == SAMPLE_CODES
                    && row - SAMPLE_CODES < MIN_SAMPLE_REPEATS =>
                {
                    return None;
                }
                None => {
                    entries.push((bits, rest));
                    first_rows.push(row as u32);
                    *slot = entries.len() as u16;
                    break *slot - 1;
                }
            }
        };
    }
    Some(first_rows)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{BinaryViewArray, Int64Array};
    use nyala_types::{Type, Value};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn dictionaries() -> Vec<ArrayRef> {
        // Of one length and prefix, so that their views differ only in where they point.
        let strings = ["", "short", "a long string, no. 1", "a long string, no. 2"];
        let wide = Type::Decimal { precision: 30, scale: 0 };
        vec![
            Type::String.array_of(strings.map(Value::string).iter()),
            wide.array_of([1, 1 << 64 | 1, -1].map(Value::Decimal).iter()),
            Type::Int.array_of([0, -1, 7].map(Value::Int).iter()),
        ]
    }

    #[test]
    fn each_row_has_the_keys_of_its_code() {
        let (random, dictionaries) = (&mut StdRng::seed_from_u64(13), dictionaries());
        for _ in 0..40 {
            let others = (0..random.random_range(0..3)).map(|_| random.random_range(0..3));
            let mut columns: Vec<usize> = others.collect();
            columns.insert(random.random_range(0..=columns.len()), 0);
            let (rows, null_share) = (4000, [0.0, 0.3][random.random_range(0..2)]);
            let column = |&at: &usize| {
                let entries = 0..dictionaries[at].len() as u32;
                let mut pick = || {
                    (!random.random_bool(null_share)).then(|| random.random_range(entries.clone()))
                };
                let picks = UInt32Array::from_iter((0..rows + 3).map(|_| pick()));
                gather(&dictionaries[at], &picks).unwrap().slice(3, rows)
            };
            let keys: Vec<_> = columns.iter().map(column).collect();
            let codes = KeyCodes::of(&keys, rows).unwrap();
            let own = Vec::from_iter(0..codes.count() as u32);
            let places = UInt32Array::from_iter_values(codes.spread(&own));
            for (key, of_codes) in keys.iter().zip(&codes.keys) {
                assert_eq!(&gather(of_codes, &places).unwrap(), key);
            }
        }
    }

    #[test]
    fn only_strings_that_repeat_are_coded() {
        let strings = |distinct: usize| -> ArrayRef {
            let entries = (0..distinct).map(|n| format!("the entry with the number {n}"));
            let picks =
                UInt32Array::from_iter_values((0..8192).map(|n| n * distinct as u32 / 8192));
            gather(&BinaryViewArray::from_iter_values(entries), &picks).unwrap()
        };
        let count = |key: ArrayRef| KeyCodes::of(&[key], 8192).map(|codes| codes.count());
        assert_eq!(count(strings(MAX_CODES)), Some(MAX_CODES));
        assert_eq!(count(strings(MAX_CODES + 1)), None);
        assert_eq!(count(strings(8192)), None);
        assert_eq!(count(Arc::new(Int64Array::from_value(1, 8192))), None);
    }
}
