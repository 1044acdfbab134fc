//! Chooses the form of a segment, and builds it from the windows that a file gave.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, NullBufferBuilder};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use itertools::{Itertools, MinMaxResult};
use nyala_functions::Number;
use nyala_jit::{Coded, Codes, Meaning};
use nyala_types::{Type, Value};

use super::blob::{BlobWriter, Block, Coding, Form, Header};
use super::index::directory_of;
use super::segment::block_rows;
use super::{Segment, bloom};
use crate::formats::Decoded;

/// Strings that repeat less than this get no dictionary.
const MIN_ROWS_PER_ENTRY: usize = 3;
const SMALL_DICTIONARY_ENTRIES: usize = 256;
/// A block of narrower codes is searched in about the time that a filter saves.
const MIN_BLOOM_WIDTH: usize = 4;
const MAX_BOUND_BYTES: usize = 64;

/// The `windows` have all the rows of a column of a scalar type, in order.
pub(crate) fn encode(
    mut windows: Vec<Decoded>,
    (ty, is_indexed): (&Type, bool),
    warnings: Vec<String>,
) -> Result<Segment, ArrowError> {
    let arrow_type = ty.to_arrow();
    let dictionary = (arrow_type == DataType::BinaryView).then(|| strings(&windows)).flatten();
    let mut writer = BlobWriter::default();
    let mut header = match dictionary {
        Some(coded) => coded_header(coded, is_indexed, &mut writer),
        None => {
            let arrays: Vec<_> = windows.iter_mut().map(Decoded::array).try_collect()?;
            match numbers(&arrays, &arrow_type) {
                Some(coded) => coded_header(coded, is_indexed, &mut writer),
                None => plain_header(&arrays, is_indexed, &mut writer)?,
            }
        }
    };
    drop(windows);
    header.warnings = warnings;
    Ok(Segment::parse(writer.finish(&header), ty).expect("the blob was made for this type"))
}

fn nulls_of<'a>(arrays: impl Iterator<Item = &'a dyn Array>) -> Option<NullBuffer> {
    let mut nulls = NullBufferBuilder::new(0);
    for array in arrays {
        match array.nulls() {
            Some(more) => nulls.append_buffer(more),
            None => nulls.append_n_non_nulls(array.len()),
        }
    }
    nulls.finish().filter(|nulls| nulls.null_count() > 0)
}

/// `None` if they repeat too seldom.
fn strings(windows: &[Decoded]) -> Option<Coded> {
    const UNSEEN: u32 = u32::MAX;
    let rows = windows.iter().map(Decoded::len).sum();
    let most = SMALL_DICTIONARY_ENTRIES.max(rows / MIN_ROWS_PER_ENTRY);
    let mut numbers = HashMap::<&[u8], u32, foldhash::fast::RandomState>::default();
    let mut number_of = |value| {
        let next = numbers.len() as u32;
        Some(*numbers.entry(value).or_insert(next)).filter(|_| next as usize <= most)
    };
    // For each row, the number of its string in the order of meeting them.
    let (mut met, mut nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
    let (mut last_dictionary, mut by_key) = (None, Vec::new());
    let mut push = |number: Option<u32>| {
        nulls.append(number.is_some());
        met.push(number.unwrap_or(UNSEEN));
    };
    for window in windows {
        match window {
            Decoded::Plain(array) => {
                for value in array.as_binary_view() {
                    push(value.map_or(Some(None), |value| number_of(value).map(Some))?);
                }
            }
            Decoded::Keyed { dictionary, keys } => {
                if last_dictionary
                    .replace(dictionary)
                    .is_none_or(|last| !Arc::ptr_eq(last, dictionary))
                {
                    by_key = vec![UNSEEN; dictionary.len()];
                }
                let values = dictionary.as_binary_view();
                for key in keys {
                    let key = key.map(|key| key as usize).filter(|&key| values.is_valid(key));
                    if let Some(key) = key.filter(|&key| by_key[key] == UNSEEN) {
                        by_key[key] = number_of(values.value(key))?;
                    }
                    push(key.map(|key| by_key[key]));
                }
            }
        }
    }
    if numbers.is_empty() {
        numbers.insert(&[], 0);
    }
    let sorted = Vec::from_iter(numbers.into_iter().sorted_unstable());
    let mut codes = vec![0; sorted.len()];
    sorted.iter().zip(0..).for_each(|((_, number), code)| codes[*number as usize] = code);
    let greatest = sorted.len() as u64 - 1;
    let code_of = |number: &u32| codes.get(*number as usize).copied().unwrap_or(0);
    let values = BinaryViewArray::from_iter_values(sorted.iter().map(|(value, _)| value)).gc();
    Some(Coded {
        codes: Codes::narrowed(met.iter().map(code_of), greatest),
        meaning: Meaning::Dictionary(Arc::new(values)),
        bounds: 0..=greatest,
        nulls: nulls.finish(),
        ty: DataType::BinaryView,
    })
}

/// `None` for strings, and for decimals beyond 64 bits.
fn numbers(arrays: &[ArrayRef], ty: &DataType) -> Option<Coded> {
    let nulls = nulls_of(arrays.iter().map(AsRef::as_ref));
    let mut words: Vec<i64> = Vec::with_capacity(arrays.iter().map(|array| array.len()).sum());
    for array in arrays {
        match ty {
            DataType::BinaryView => return None,
            DataType::Boolean => words.extend(array.as_boolean().values().iter().map(i64::from)),
            DataType::Float32 => {
                words.extend(f32::values(array).iter().map(|it| i64::from(it.to_bits())))
            }
            DataType::Float64 => {
                words.extend(f64::values(array).iter().map(|it| it.to_bits() as i64))
            }
            DataType::Decimal128(..) => {
                for (row, &digits) in i128::values(array).iter().enumerate() {
                    words.push(if array.is_null(row) { 0 } else { digits.try_into().ok()? });
                }
            }
            _ => words.extend_from_slice(&i64::values(array)),
        }
    }
    let null_rows =
        || nulls.iter().flat_map(|nulls| nyala_functions::set_positions(&!nulls.inner()));
    let first_valid = nulls.as_ref().map_or(Some(0), |nulls| nulls.valid_indices().next());
    let any_value = first_valid.and_then(|row| words.get(row).copied()).unwrap_or(0);
    null_rows().for_each(|row| words[row as usize] = any_value);
    let (meaning, base, unit, bounds) = match ty {
        DataType::Boolean => {
            (Meaning::Dictionary(Arc::new(BooleanArray::from(vec![false, true]))), 0, 1, 0..=1)
        }
        DataType::Float32 => (Meaning::Floats, 0, 1, 0..=u32::MAX.into()),
        DataType::Float64 => (Meaning::Floats, 0, 1, 0..=u64::MAX),
        _ => {
            let widen = |(low, high): (i64, i64), &word: &i64| (low.min(word), high.max(word));
            let (min, max) = words.iter().fold((any_value, any_value), widen);
            let (base, unit) = frame_of(&words, min, max);
            (
                Meaning::Numbers { base, unit },
                base,
                unit,
                min.abs_diff(base) / unit..=max.abs_diff(base) / unit,
            )
        }
    };
    let least = base.wrapping_add((bounds.start() * unit) as i64);
    null_rows().for_each(|row| words[row as usize] = least);
    let offsets = words.iter().map(|word| word.wrapping_sub(base) as u64);
    let codes = match unit {
        1 => Codes::narrowed(offsets, *bounds.end()),
        _ => Codes::narrowed(offsets.map(|offset| offset / unit), *bounds.end()),
    };
    Some(Coded { codes, meaning, bounds, nulls, ty: ty.clone() })
}

/// The base and unit that give the narrowest codes. A loop saves a step for a base of 0, or a unit of 1.
fn frame_of(words: &[i64], min: i64, max: i64) -> (i64, u64) {
    let mut common = 0;
    for word in words {
        let (mut a, mut b) = (word.abs_diff(min), common);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        common = a;
        if common == 1 {
            break;
        }
    }
    let width = |base: i64, unit: u64| Codes::width_for(max.abs_diff(base) / unit);
    let unit = if width(min, common.max(1)) < width(min, 1) { common } else { 1 };
    let needs_no_base =
        min >= 0 && (min as u64).is_multiple_of(unit) && width(0, unit) == width(min, unit);
    (if needs_no_base { 0 } else { min }, unit)
}

fn validity(nulls: Option<&NullBuffer>, writer: &mut BlobWriter) -> Option<std::ops::Range<usize>> {
    nulls.map(|nulls| writer.part(nulls.inner().sliced()))
}

fn coded_header(coded: Coded, is_indexed: bool, writer: &mut BlobWriter) -> Header {
    let Coded { codes, nulls, .. } = &coded;
    let rows = codes.buffer().len() / codes.width();
    let is_valid = |row: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
    let block_of = |rows: std::ops::Range<usize>| {
        let null_count =
            nulls.as_ref().map_or(0, |it| it.slice(rows.start, rows.len()).null_count());
        let (has_nulls, has_values) = (null_count > 0, null_count < rows.len());
        let bounds = if coded.is_ordered() {
            let widen =
                |(low, high): (u64, u64), row| (low.min(codes.at(row)), high.max(codes.at(row)));
            let (low, high) = rows.filter(is_valid).fold((u64::MAX, 0), widen);
            has_values.then(|| bounds_in(&coded.values_of(&[Some(low), Some(high)]), 0, 1))
        } else {
            let array = coded.values((rows.clone(), None));
            let values = f64::values(&array);
            let numbers =
                (0..rows.len()).filter(|&row| array.is_valid(row) && !values[row].is_nan());
            extremes(&array, numbers.minmax_by(|&a, &b| values[a].total_cmp(&values[b])))
        };
        Block { bounds, has_nulls, has_values }
    };
    let has_bloom = coded.is_ordered()
        && codes.width() >= MIN_BLOOM_WIDTH
        && !(0..rows).map(|row| codes.at(row)).is_sorted();
    let bloom = has_bloom
        .then(|| bloom::build((0..rows).map(|row| bloom::hash_of_code(codes.at(row))), rows));
    let index = (is_indexed && coded.is_ordered()).then(|| {
        let pairs = (0..rows).filter(is_valid).map(|row| (codes.at(row), row as u32));
        let pairs = Vec::from_iter(pairs.sorted_unstable());
        let directory = directory_of(pairs.iter().map(|(code, _)| *code), &coded.bounds);
        (Buffer::from_iter(pairs.iter().map(|(_, row)| *row)), Buffer::from_vec(directory))
    });
    let (index, directory) = index.unzip();
    let meaning = match &coded.meaning {
        &Meaning::Numbers { base, unit } => Coding::Numbers { base, unit },
        Meaning::Dictionary(values) => {
            Coding::Dictionary { len: values.len(), buffers: writer.array(values) }
        }
        Meaning::Floats => Coding::Floats,
    };
    Header {
        rows,
        validity: validity(nulls.as_ref(), writer),
        form: Form::Coded {
            codes: writer.part(codes.buffer().clone()),
            width: codes.width(),
            bounds: coded.bounds.clone(),
            meaning,
        },
        blocks: block_rows(rows).map(block_of).collect(),
        bloom: bloom.map(|words| writer.part(Buffer::from_vec(words))),
        index: index.map(|rows| writer.part(rows)),
        directory: directory.map(|starts| writer.part(starts)),
        warnings: Vec::new(),
    }
}

fn plain_header(
    arrays: &[ArrayRef],
    is_indexed: bool,
    writer: &mut BlobWriter,
) -> Result<Header, ArrowError> {
    let all = concat(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)))?;
    let (rows, strings) = (all.len(), all.as_binary_view_opt());
    let decimals = if strings.is_none() { i128::values(&all) } else { Default::default() };
    let compare = |&a: &usize, &b: &usize| match strings {
        Some(strings) => strings.value(a).cmp(strings.value(b)),
        None => decimals[a].cmp(&decimals[b]),
    };
    let is_valid = |row: &usize| all.is_valid(*row);
    let (mut parts, mut blocks) = (Vec::new(), Vec::new());
    for rows in block_rows(rows) {
        let slice = all.slice(rows.start, rows.len());
        parts.push(match slice.as_binary_view_opt() {
            Some(strings) => writer.array(&strings.gc()),
            None => vec![writer.part(decimals.slice(rows.start, rows.len()).into_inner())],
        });
        blocks.push(Block {
            has_nulls: slice.null_count() > 0,
            has_values: slice.null_count() < rows.len(),
            bounds: extremes(&all, rows.filter(is_valid).minmax_by(compare)),
        });
    }
    let hashes = strings.map(|it| it.iter().map(|value| value.map_or(0, bloom::hash_of_bytes)));
    let index = is_indexed.then(|| {
        Buffer::from_iter(
            (0..rows).filter(is_valid).sorted_unstable_by(compare).map(|row| row as u32),
        )
    });
    Ok(Header {
        rows,
        validity: validity(all.nulls(), writer),
        form: Form::Plain(parts),
        blocks,
        bloom: hashes.map(|hashes| writer.part(Buffer::from_vec(bloom::build(hashes, rows)))),
        index: index.map(|rows| writer.part(rows)),
        directory: None,
        warnings: Vec::new(),
    })
}

fn extremes(array: &ArrayRef, rows: MinMaxResult<usize>) -> Option<(Value, Value)> {
    rows.into_option().map(|(least, greatest)| bounds_in(array, least, greatest))
}

/// A long string is cut below, and gives no bound above.
fn bounds_in(array: &ArrayRef, least: usize, greatest: usize) -> (Value, Value) {
    let [least, greatest] = [least, greatest].map(|row| Value::from_array(array, row));
    let cut = |value: &Value| value.as_bytes()?.get(..MAX_BOUND_BYTES).map(Value::string);
    (cut(&least).unwrap_or(least), if cut(&greatest).is_some() { Value::Null } else { greatest })
}
