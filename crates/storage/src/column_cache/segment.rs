//! One column of one scan range, in blocks that each know their bounds.

use std::cmp::Ordering;
use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::concat;
use arrow::datatypes::Decimal128Type;
use arrow::error::ArrowError;
use bytes::Bytes;
use itertools::Itertools;
use nyala_functions::gather;
use nyala_jit::{Coded, Codes, Meaning};
use nyala_types::{Type, Value};

use super::blob::{BlobReader, Block, Coding, Form, aligned_copy};
use super::index::Index;
use super::{Interval, bloom};
use crate::formats::{Decoded, Window};

pub(crate) const BLOCK_ROWS: usize = 8192;

pub(crate) struct Segment {
    pub rows: usize,
    pub blocks: Vec<Block>,
    pub warnings: Vec<String>,
    values: Values,
    bloom: Option<ScalarBuffer<u64>>,
    index: Option<Index>,
    blob: Bytes,
    ty: Type,
}

enum Values {
    Coded(Coded),
    /// Strings that seldom repeat, and decimals beyond 64 bits: an array for each block.
    Plain(Vec<ArrayRef>),
}

impl Segment {
    pub(super) fn parse(blob: Bytes, ty: &Type) -> Option<Self> {
        let (reader, arrow_type) = (BlobReader(&blob), ty.to_arrow());
        let header = reader.header()?;
        let part =
            |part: &Option<_>| part.as_ref().map_or(Some(None), |it| reader.part(it).map(Some));
        let nulls = part(&header.validity)?
            .map(|bits| NullBuffer::new(BooleanBuffer::new(bits, 0, header.rows)));
        let values = match header.form {
            Form::Coded { codes, width, bounds, meaning } => {
                let meaning = match meaning {
                    Coding::Numbers { base, unit } => Meaning::Numbers { base, unit },
                    Coding::Floats => Meaning::Floats,
                    Coding::Dictionary { len, buffers } => {
                        Meaning::Dictionary(reader.array(&arrow_type, len, &buffers, None)?)
                    }
                };
                let codes = Codes::of_buffer(reader.part(&codes)?, width);
                Values::Coded(Coded { codes, meaning, bounds, nulls, ty: arrow_type })
            }
            Form::Plain(blocks) => {
                let array = |(rows, parts): (Range<usize>, &Vec<_>)| {
                    let nulls = nulls.as_ref().map(|nulls| nulls.slice(rows.start, rows.len()));
                    reader.array(&arrow_type, rows.len(), parts, nulls)
                };
                Values::Plain(
                    block_rows(header.rows).zip(&blocks).map(array).collect::<Option<_>>()?,
                )
            }
        };
        let (bloom, directory) =
            (part(&header.bloom)?.map(Into::into), part(&header.directory)?.map(Into::into));
        let index = part(&header.index)?.map(|rows| Index { rows: rows.into(), directory });
        let (rows, blocks, warnings) = (header.rows, header.blocks, header.warnings);
        Some(Self { rows, blocks, warnings, values, bloom, index, blob, ty: ty.clone() })
    }

    pub(super) fn blob(&self) -> &[u8] {
        &self.blob
    }

    pub(super) fn copied(&self) -> Self {
        Self::parse(aligned_copy(&self.blob), &self.ty).expect("the blob has been parsed before")
    }

    pub fn bytes(&self) -> u64 {
        (self.blob.len() + size_of_val(&self.blocks[..])) as u64
    }

    pub fn coded(&self) -> Option<&Coded> {
        match &self.values {
            Values::Coded(coded) => Some(coded),
            Values::Plain(_) => None,
        }
    }

    pub fn block_rows(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        block_rows(self.rows)
    }

    pub fn read(&self, Window { start, len, selected }: Window) -> Result<Decoded, ArrowError> {
        let picks = (start..start + len, selected);
        let blocks = match &self.values {
            Values::Coded(coded @ Coded { meaning: Meaning::Dictionary(values), .. }) => {
                return Ok(Decoded::Keyed { dictionary: values.clone(), keys: coded.keys(picks) });
            }
            Values::Coded(coded) => return Ok(Decoded::Plain(coded.values(picks))),
            Values::Plain(blocks) => blocks,
        };
        let (mut pieces, mut rest) = (Vec::new(), selected);
        for (block, array) in blocks
            .iter()
            .enumerate()
            .take((start + len).div_ceil(BLOCK_ROWS))
            .skip(start / BLOCK_ROWS)
        {
            let first = block * BLOCK_ROWS;
            let (from, to) = (start.max(first), (start + len).min(first + array.len()));
            let Some(rows) = &mut rest else {
                pieces.push(array.slice(from - first, to - from));
                continue;
            };
            let here;
            (here, *rows) = rows.split_at(rows.partition_point(|&row| start + (row as usize) < to));
            let places = here.iter().map(|&row| (start + row as usize - first) as u32);
            pieces.extend(
                (!here.is_empty())
                    .then(|| gather(array, &UInt32Array::from_iter_values(places)))
                    .transpose()?,
            );
        }
        Ok(Decoded::Plain(match &pieces[..] {
            [only] => only.clone(),
            _ => concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?,
        }))
    }

    /// The codes of the values in these intervals, as runs that ascend and do not touch.
    pub fn codes_within(&self, intervals: &[Interval]) -> Option<Vec<RangeInclusive<u64>>> {
        let coded = self.coded().filter(|coded| coded.is_ordered())?;
        let (least, end) = (u128::from(*coded.bounds.start()), u128::from(*coded.bounds.end()) + 1);
        let run_of = |interval: &Interval| {
            let order = |code: u128| move |value: &Value| order_of_code(coded, code as u64, value);
            let first = first_failing(least..end, |code| interval.follows(order(code)));
            let after = first_failing(first..end, |code| !interval.precedes(order(code)));
            (first < after).then(|| (first as u64, (after - 1) as u64))
        };
        let mut runs = Vec::from_iter(intervals.iter().filter_map(run_of));
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let touches = next.0 <= run.1.saturating_add(1);
            run.1 = if touches { run.1.max(next.1) } else { run.1 };
            touches
        });
        Some(runs.into_iter().map(|(first, last)| first..=last).collect())
    }

    /// Tells whether a block may have one of these values, if the segment has Bloom filters.
    pub fn bloom_test(&self, points: &[Interval]) -> Option<impl Fn(usize) -> bool> {
        let words = self.bloom.as_ref()?;
        let values: Vec<_> = points.iter().map(Interval::as_point).collect::<Option<_>>()?;
        let hashes: Vec<_> = match self.codes_within(points) {
            Some(runs) => runs.into_iter().flatten().map(bloom::hash_of_code).collect(),
            None => values
                .iter()
                .map(|it| it.as_bytes().map(bloom::hash_of_bytes))
                .collect::<Option<_>>()?,
        };
        Some(move |block| hashes.iter().any(|&hash| bloom::may_hold(words, block, hash)))
    }

    /// The rows whose values are in these intervals, in order, if it has an index and they are at most `most`.
    pub fn indexed_rows(&self, intervals: &[Interval], most: usize) -> Option<Vec<u32>> {
        let index = self.index.as_ref()?;
        let found: Vec<&[u32]> = match &self.values {
            Values::Coded(Coded { codes, bounds, .. }) => {
                let runs = self.codes_within(intervals)?;
                let rows_with = |run| index.rows_with(run, bounds, |row| codes.at(row));
                runs.iter().map(rows_with).collect::<Option<_>>()?
            }
            Values::Plain(blocks) => {
                let order = |&row: &u32| {
                    let (block, row) = (row as usize / BLOCK_ROWS, row as usize % BLOCK_ROWS);
                    move |value: &Value| order_in(&blocks[block], row, value)
                };
                let rows_within = |interval: &Interval| {
                    let first = index.rows.partition_point(|row| interval.follows(order(row)));
                    let rest = &index.rows[first..];
                    &rest[..rest.partition_point(|row| !interval.precedes(order(row)))]
                };
                intervals.iter().map(rows_within).collect()
            }
        };
        let is_few = found.iter().map(|rows| rows.len()).sum::<usize>() <= most;
        is_few.then(|| found.concat().into_iter().sorted_unstable().dedup().collect())
    }
}

pub(super) fn block_rows(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(BLOCK_ROWS).map(move |start| start..rows.min(start + BLOCK_ROWS))
}

fn first_failing(Range { mut start, mut end }: Range<u128>, holds: impl Fn(u128) -> bool) -> u128 {
    while start < end {
        let middle = start.midpoint(end);
        if holds(middle) { start = middle + 1 } else { end = middle }
    }
    start
}

fn number_of(value: &Value) -> i128 {
    match *value {
        Value::Boolean(truth) => truth.into(),
        Value::Int(number) | Value::Timestamp(number) => number.into(),
        Value::Date(days) => days.into(),
        Value::Decimal(digits) => digits,
        _ => unreachable!("a column of exact numbers is compared only with such"),
    }
}

fn order_of_code(coded: &Coded, code: u64, value: &Value) -> Ordering {
    match coded.meaning {
        Meaning::Numbers { base, unit } => {
            (i128::from(base) + i128::from(unit) * i128::from(code)).cmp(&number_of(value))
        }
        Meaning::Dictionary(ref values) => order_in(values, code as usize, value),
        Meaning::Floats => unreachable!("floats have no intervals"),
    }
}

fn order_in(array: &ArrayRef, row: usize, value: &Value) -> Ordering {
    match value {
        Value::Bytes(bytes) => array.as_binary_view().value(row).cmp(bytes),
        Value::Boolean(truth) => array.as_boolean().value(row).cmp(truth),
        _ => array.as_primitive::<Decimal128Type>().value(row).cmp(&number_of(value)),
    }
}
