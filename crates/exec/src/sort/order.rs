//! Finds the order of some rows by sorting integers.
//!
//! Each key becomes digits of as few bits as its values need. As many digits as fit are packed above
//! a row's number, and later keys are looked at only while some rows still tie.

use std::ops::{BitOr, Range, Shl, Shr};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::SortColumn;
use arrow::datatypes::{DataType, Decimal128Type};

use crate::groups::Groups;
use crate::key_words::{NAN_WORD, words};
use crate::operator::ranges;

/// Rows that tie keep their order.
pub(super) fn sorted_rows(keys: &[SortColumn], rows: usize) -> Vec<u32> {
    let row_bits = bits_for(rows as u64);
    let mut digits = keys.iter().flat_map(digits_of).filter(|digit| digit.bits > 0).peekable();
    let (mut order, mut ties) = (Vec::from_iter(0..rows as u32), Vec::from_iter(Some(0..rows)));
    while !ties.is_empty() && digits.peek().is_some() {
        let (mut packed, mut bits) = (Vec::new(), row_bits);
        while let Some(digit) = digits.next_if(|digit| bits + digit.bits <= u128::BITS) {
            bits += digit.bits;
            packed.push(digit);
        }
        let refine = if bits <= u64::BITS { refine::<u64> } else { refine::<u128> };
        ties = refine(&mut order, &ties, &packed, row_bits, digits.peek().is_some());
    }
    order
}

/// Sorts each range of `order` by the digits, and gives the ranges that still tie if that `matters`.
fn refine<Word>(
    order: &mut [u32],
    ties: &[Range<usize>],
    digits: &[Digit],
    row_bits: u32,
    matters: bool,
) -> Vec<Range<usize>>
where
    Word: Copy
        + Ord
        + From<u64>
        + Into<u128>
        + Shl<u32, Output = Word>
        + Shr<u32, Output = Word>
        + BitOr<Output = Word>,
{
    let (mut packed, mut still_tied) = (Vec::new(), Vec::new());
    for range in ties {
        let pack = |&row: &u32| {
            let append =
                |word: Word, digit: &Digit| word << digit.bits | digit.values[row as usize].into();
            digits.iter().fold(0.into(), append) << row_bits | u64::from(row).into()
        };
        packed.clear();
        packed.extend(order[range.clone()].iter().map(pack));
        packed.sort_unstable();
        for (row, &word) in order[range.clone()].iter_mut().zip(&packed) {
            *row = (word.into() & ((1 << row_bits) - 1)) as u32;
        }
        let mut start = range.start;
        for run in packed.chunk_by(|&a, &b| a >> row_bits == b >> row_bits).take_while(|_| matters)
        {
            still_tied.extend((run.len() > 1).then_some(start..start + run.len()));
            start += run.len();
        }
    }
    still_tied
}

struct Digit {
    values: Vec<u64>,
    bits: u32,
}

fn bits_for(greatest: u64) -> u32 {
    u64::BITS - greatest.leading_zeros()
}

fn digits_of(key: &SortColumn) -> Vec<Digit> {
    let (array, options) = (&key.values, key.options.unwrap_or_default());
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let place_of_nulls = nulls.map(|nulls| Digit {
        values: nulls.iter().map(|is_valid| u64::from(is_valid == options.nulls_first)).collect(),
        bits: 1,
    });
    let digits = ordered_words(array).into_iter().map(Vec::from).map(|mut words| {
        if let Some(nulls) = nulls {
            let any_word = nulls.valid_indices().next().map_or(0, |row| words[row]);
            (!nulls.inner()).set_indices().for_each(|row| words[row] = any_word);
        }
        let widen = |(low, high): (i64, i64), &word: &i64| (low.min(word), high.max(word));
        let (low, high) = words.iter().fold((i64::MAX, i64::MIN), widen);
        let first = if options.descending { high } else { low };
        Digit {
            values: words.into_iter().map(|word| word.abs_diff(first)).collect(),
            bits: bits_for(high.abs_diff(low)),
        }
    });
    place_of_nulls.into_iter().chain(digits).collect()
}

/// One or two columns that sort as the array does.
pub(crate) fn ordered_words(array: &ArrayRef) -> Vec<ScalarBuffer<i64>> {
    match array.data_type() {
        DataType::BinaryView => vec![string_ranks(array).into()],
        DataType::Decimal128(..) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            match values.iter().map(|&digits| i64::try_from(digits).ok()).collect() {
                Some(narrow) => vec![narrow],
                None => vec![
                    values.iter().map(|digits| (digits >> 64) as i64).collect(),
                    values.iter().map(|&digits| digits as i64 ^ i64::MIN).collect(),
                ],
            }
        }
        ty if ty.is_floating() => {
            vec![words(array).iter().map(|&bits| float_order(bits)).collect()]
        }
        _ => vec![words(array)],
    }
}

/// Of the word of a floating-point number. NaN comes first, as in Impala.
pub(crate) fn float_order(bits: i64) -> i64 {
    if bits == NAN_WORD { i64::MIN } else { bits ^ (bits >> 63 & i64::MAX) }
}

/// The first eight bytes, as a number that sorts as they do.
pub(crate) fn string_start(bytes: &[u8]) -> i64 {
    i64::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))) ^ i64::MIN
}

/// Only distinct strings are compared.
fn string_ranks(array: &ArrayRef) -> Vec<i64> {
    let mut groups = Groups::new([DataType::BinaryView], array.len());
    let (mut numbers, mut ranks) = (Vec::new(), Vec::with_capacity(array.len()));
    for rows in ranges(array.len(), 4096) {
        groups.find_or_add(&[array.slice(rows.start, rows.len())], rows.len(), &mut numbers);
        ranks.extend(numbers.iter().map(|&number| number as i64));
    }
    let distinct = groups.take_keys().remove(0);
    let distinct = distinct.as_binary_view();
    let mut sorted: Vec<_> = distinct.bytes_iter().map(string_start).zip(0..).collect();
    sorted.sort_unstable_by(|a, b| {
        a.0.cmp(&b.0).then_with(|| distinct.value(a.1).cmp(distinct.value(b.1)))
    });
    let mut rank_of = vec![0; sorted.len()];
    sorted.into_iter().zip(0..).for_each(|((_, number), rank)| rank_of[number] = rank);
    ranks.iter_mut().for_each(|rank| *rank = rank_of[*rank as usize]);
    ranks
}

#[cfg(test)]
mod tests {
    use arrow::compute::{LexicographicalComparator, SortOptions};
    use nyala_types::{Type, Value};
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn random_key(rows: usize, random: &mut StdRng) -> SortColumn {
        let wide = Type::Decimal { precision: 38, scale: 0 };
        let types = [Type::Boolean, Type::BigInt, Type::Double, Type::String, wide];
        let ty = types.choose(random).unwrap();
        let pools = [&[0, 1, 2][..], &[i64::MIN, -1, 0, 7, i64::MAX], &[-5]];
        let (pool, null_share) =
            (pools.choose(random).unwrap(), *[0.0, 0.2, 1.0].choose(random).unwrap());
        let value = |_| {
            let number = *pool.choose(random).unwrap();
            match ty {
                _ if random.random_bool(null_share) => Value::Null,
                Type::Boolean => Value::Boolean(number > 0),
                Type::Double if number == 7 => Value::Float(-f64::NAN),
                Type::Double => Value::Float(number as f64),
                Type::String if number == 1 => Value::string(b"\xff\0"),
                Type::String => Value::string(format!("the same start{number}")),
                Type::BigInt => Value::Int(number),
                _ => Value::Decimal(i128::from(number) * 3),
            }
        };
        let values = ty.array_of(&Vec::from_iter((0..rows).map(value)));
        SortColumn { values, options: Some(SortOptions::new(random.random(), random.random())) }
    }

    #[test]
    fn the_order_is_that_of_a_stable_sort_by_comparisons() {
        let random = &mut StdRng::seed_from_u64(14);
        for _ in 0..500 {
            let rows = *[1, 2, 64, 200].choose(random).unwrap();
            let keys: Vec<_> =
                (0..random.random_range(1..6)).map(|_| random_key(rows, random)).collect();
            let comparator = LexicographicalComparator::try_new(&keys).unwrap();
            let mut expected = Vec::from_iter(0..rows as u32);
            expected.sort_by(|&a, &b| comparator.compare(a as usize, b as usize));
            assert_eq!(sorted_rows(&keys, rows), expected);
        }
    }
}
