//! Puts the rows of some sorted pieces in one order, mostly without comparing them.
//!
//! Counting gives each row its place by its first key, after the rows of earlier pieces that have
//! that key too. Where the pieces are a table's days, that is the order of time already. One pass
//! shows if it is not, and only then are the rows of a key compared. Each is mostly near its place.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::Result;
use nyala_functions::{Number, gather, with_number};
use nyala_simd::widest;

use crate::operator::new_batch;
use crate::sort::ordered_words;

pub(super) type Piece<'a> = (&'a RecordBatch, Range<usize>);

/// Insertion gives way to a merge sort once it has moved each row so far on average.
const MAX_MEAN_MOVE: usize = 4;

/// The result is in order even if a piece is not. `interleaves` says whether counting was not enough
/// the last time, and then this time.
pub(super) fn weave(
    schema: &SchemaRef,
    pieces: &[Piece],
    keys: &[usize],
    interleaves: &mut bool,
) -> Result<RecordBatch> {
    let rows = pieces.iter().map(|(_, rows)| rows.len()).sum();
    let columns = (0..schema.fields().len()).map(|column| join(pieces, column, rows));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let words = keys
        .iter()
        .flat_map(|&key| words_of(&columns[key]).into_iter().map(move |words| (key, words)));
    let (owners, words): (Vec<_>, Vec<_>) = words.unzip();
    if pieces.len() == 1 && ascend(words.iter().cloned(), rows) {
        return new_batch(schema, columns, rows);
    }
    let in_order = |order: &UInt32Array| {
        columns.iter().map(|column| gather(column, order)).collect::<Result<Vec<_>, _>>()
    };
    let (mut order, ends) = place(&words[0]);
    if !*interleaves {
        let counted = UInt32Array::from(order);
        let woven = in_order(&counted)?;
        let woven_words =
            owners.iter().zip(&words).map(|(&key, words)| match is_its_own_words(&columns[key]) {
                true => i64::values(&woven[key]),
                false => counted.values().iter().map(|&row| words[row as usize]).collect(),
            });
        if ascend(woven_words, rows) {
            return new_batch(schema, woven, rows);
        }
        order = counted.values().to_vec();
    }
    *interleaves = settle(&mut order, &ends, &words);
    new_batch(schema, in_order(&order.into())?, rows)
}

/// Sorts the rows between each two `ends`, and keeps the order of ties. False if none had to move.
fn settle(order: &mut [u32], ends: &[u32], words: &[ScalarBuffer<i64>]) -> bool {
    let groups =
        [0].iter().chain(ends).zip(ends).map(|(&start, &end)| start as usize..end as usize);
    if words.len() > 2 {
        let keys_of = |row: u32| words.iter().map(move |words| words[row as usize]);
        groups.for_each(|rows| order[rows].sort_by(|&a, &b| keys_of(a).cmp(keys_of(b))));
        return true;
    }
    let (first, second) = (&words[0][..], &words[words.len() - 1][..]);
    let key_of = |&row: &u32| {
        i128::from(first[row as usize]) << 64
            | i128::from((second[row as usize] ^ i64::MIN).cast_unsigned())
    };
    let (mut keys, mut moves) = (Vec::from_iter(order.iter().map(key_of)), 0);
    for at in 1..order.len() {
        let (key, row, mut place) = (keys[at], order[at], at);
        while place > 0 && keys[place - 1] > key {
            (keys[place], order[place]) = (keys[place - 1], order[place - 1]);
            place -= 1;
        }
        (keys[place], order[place]) = (key, row);
        moves += at - place;
        if moves > MAX_MEAN_MOVE * order.len() {
            groups.for_each(|rows| order[rows].sort_by_key(key_of));
            break;
        }
    }
    moves > 0
}

/// The pieces are short, so making an array of each would take longer than copying it.
fn join(pieces: &[Piece], column: usize, rows: usize) -> Result<ArrayRef> {
    let arrays = || pieces.iter().map(|(batch, rows)| (batch.column(column), rows.clone()));
    let ty = pieces[0].0.column(column).data_type();
    if pieces.len() > 1 && arrays().all(|(array, _)| array.null_count() == 0) {
        with_number!(ty, N => {
            let mut values = Vec::with_capacity(rows);
            arrays().for_each(|(array, rows)| values.extend_from_slice(&N::values(array)[rows]));
            return Ok(N::array(values.into(), None, ty));
        }, _ => {});
    }
    let slices = Vec::from_iter(arrays().map(|(array, rows)| array.slice(rows.start, rows.len())));
    Ok(concat(&Vec::from_iter(slices.iter().map(AsRef::as_ref)))?)
}

fn is_its_own_words(key: &ArrayRef) -> bool {
    key.null_count() == 0 && matches!(key.data_type(), DataType::Int64 | DataType::Timestamp(..))
}

/// Columns that sort as the key does.
fn words_of(key: &ArrayRef) -> Vec<ScalarBuffer<i64>> {
    let Some(nulls) = key.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return ordered_words(key);
    };
    let values = ordered_words(key).into_iter().map(|words| {
        words.iter().zip(nulls).map(|(word, is_valid)| word * i64::from(is_valid)).collect()
    });
    [nulls.iter().map(|is_valid| i64::from(!is_valid)).collect()]
        .into_iter()
        .chain(values)
        .collect()
}

/// The rows by the leading bits of their words, and where each value of those bits ends.
fn place(words: &[i64]) -> (Vec<u32>, Vec<u32>) {
    let widen = |(low, high): (i64, i64), &word: &i64| (low.min(word), high.max(word));
    let (low, high) = widest!({ words.iter().fold((i64::MAX, i64::MIN), widen) });
    let bits_of = |number: u64| u64::BITS - number.leading_zeros();
    let shift = bits_of(high.abs_diff(low)).saturating_sub(bits_of(words.len() as u64));
    let bucket = |word: i64| (word.wrapping_sub(low).cast_unsigned() >> shift) as usize;
    let mut places = vec![0_u32; bucket(high) + 1];
    words.iter().for_each(|&word| places[bucket(word)] += 1);
    let mut start = 0;
    for place in &mut places {
        start += std::mem::replace(place, start);
    }
    let mut order = vec![0; words.len()];
    for (row, &word) in (0..).zip(words) {
        let place = &mut places[bucket(word)];
        order[*place as usize] = row;
        *place += 1;
    }
    (order, places)
}

/// Whether no row comes before the one above it.
fn ascend(words: impl DoubleEndedIterator<Item = ScalarBuffer<i64>>, rows: usize) -> bool {
    let mut falls = vec![false; rows - 1];
    for words in words.rev() {
        widest!({
            for ((falls, above), own) in falls.iter_mut().zip(&words[..]).zip(&words[1..]) {
                *falls = (own < above) | ((own == above) & *falls);
            }
        });
    }
    !falls.iter().fold(false, |any, falls| any | falls)
}
