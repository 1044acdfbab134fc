//! Keys of any scalar type as 64-bit words, so that each loop over keys is compiled only once.
//!
//! Equal keys give equal words. Different keys give different words too, except for strings and
//! 128-bit decimals, whose words are hashes. The word of a NULL is arbitrary.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal64Type, Decimal128Type, Float32Type,
    Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use foldhash::fast::FixedState;

/// The word of every NaN.
pub(crate) const NAN_WORD: i64 = f64::NAN.to_bits() as i64;

/// Stands for NULL in a hash; any word that is rare as a key would do.
const NULL_WORD: u64 = 0x5851_f42d_4c95_7f2d;

/// Strings up to this length lie wholly within their views, padded with zeros.
pub(crate) const MAX_INLINE_BYTES: u32 = 12;

/// Whether keys of this type are their own words, and so keep their order.
pub(crate) fn is_integer_like(ty: &DataType) -> bool {
    use DataType::{Boolean, Date32, Decimal64, Timestamp};
    ty.is_signed_integer() || matches!(ty, Boolean | Date32 | Decimal64(..) | Timestamp(..))
}

/// # Panics
/// If the array is in no scalar type's Arrow form.
pub(crate) fn words(keys: &dyn Array) -> ScalarBuffer<i64> {
    match keys.data_type() {
        DataType::Boolean => keys.as_boolean().values().iter().map(i64::from).collect(),
        DataType::Int8 => map::<Int8Type>(keys, i64::from),
        DataType::Int16 => map::<Int16Type>(keys, i64::from),
        DataType::Int32 => map::<Int32Type>(keys, i64::from),
        DataType::Date32 => map::<Date32Type>(keys, i64::from),
        DataType::Int64 => keys.as_primitive::<Int64Type>().values().clone(),
        DataType::Decimal64(..) => keys.as_primitive::<Decimal64Type>().values().clone(),
        DataType::Timestamp(..) => keys.as_primitive::<TimestampMicrosecondType>().values().clone(),
        DataType::Float32 => map::<Float32Type>(keys, |key| float_word(key.into())),
        DataType::Float64 => map::<Float64Type>(keys, float_word),
        DataType::Decimal128(..) => map::<Decimal128Type>(keys, |key| wide_word(key as u128)),
        DataType::BinaryView => string_words(keys.as_binary_view()),
        other => panic!("{other} is not the Arrow form of a scalar type"),
    }
}

/// Spreads the bits of a word. It has no random seed, because filters travel between nodes.
#[inline]
pub(crate) fn mix(word: u64) -> u64 {
    let product = u128::from(word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

fn map<T: ArrowPrimitiveType>(
    keys: &dyn Array,
    word: impl Fn(T::Native) -> i64,
) -> ScalarBuffer<i64> {
    keys.as_primitive::<T>().values().iter().map(|&key| word(key)).collect()
}

fn float_word(key: f64) -> i64 {
    // Adding zero turns -0.0 into 0.0.
    if key.is_nan() { NAN_WORD } else { (key + 0.0).to_bits() as i64 }
}

fn wide_word(key: u128) -> i64 {
    (mix(key as u64) ^ (key >> 64) as u64) as i64
}

fn string_words(keys: &BinaryViewArray) -> ScalarBuffer<i64> {
    let hasher = FixedState::default();
    let word = |(row, &view): (usize, &u128)| {
        if view as u32 <= MAX_INLINE_BYTES || keys.is_null(row) {
            wide_word(view)
        } else {
            hasher.hash_one(keys.value(row)) as i64
        }
    };
    keys.views().iter().enumerate().map(word).collect()
}

/// One code for the keys of each row. Different keys may share one.
pub(crate) fn hash_codes(keys: &[ArrayRef], rows: usize) -> Vec<u64> {
    let mut codes = vec![0; rows];
    for key in keys {
        let words = words(key);
        for (code, &word) in codes.iter_mut().zip(&words) {
            *code = mix(*code) ^ word as u64;
        }
        for_each_null(key, |row| codes[row] ^= words[row] as u64 ^ NULL_WORD);
    }
    codes
}

pub(crate) fn for_each_null(key: &dyn Array, visit: impl FnMut(usize)) {
    if let Some(nulls) = key.nulls().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(visit);
    }
}

/// A key column in the form that is quickest to compare.
pub(crate) struct KeyColumn {
    pub values: KeyValues,
    nulls: Option<NullBuffer>,
}

pub(crate) enum KeyValues {
    Words(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Strings(BinaryViewArray),
}

impl KeyColumn {
    pub fn new(key: &ArrayRef) -> Self {
        let values = if let Some(strings) = key.as_binary_view_opt() {
            KeyValues::Strings(strings.clone())
        } else if let Some(decimals) = key.as_primitive_opt::<Decimal128Type>() {
            KeyValues::Wide(decimals.values().clone())
        } else {
            KeyValues::Words(words(key))
        };
        Self { values, nulls: key.nulls().filter(|nulls| nulls.null_count() > 0).cloned() }
    }

    pub fn has_nulls(&self) -> bool {
        self.nulls.is_some()
    }

    /// NULL is the same as NULL here: rows that must not match are kept out of the table instead.
    #[inline]
    pub fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        let (is_null, other_is_null) = (self.is_null(row), other.is_null(other_row));
        if is_null || other_is_null {
            return is_null == other_is_null;
        }
        match (&self.values, &other.values) {
            (KeyValues::Words(a), KeyValues::Words(b)) => a[row] == b[other_row],
            (KeyValues::Wide(a), KeyValues::Wide(b)) => a[row] == b[other_row],
            (KeyValues::Strings(a), KeyValues::Strings(b)) => {
                let view = a.views()[row];
                if view as u32 <= MAX_INLINE_BYTES {
                    view == b.views()[other_row]
                } else {
                    a.value(row) == b.value(other_row)
                }
            }
            _ => unreachable!("both sides of a key have one type"),
        }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}
