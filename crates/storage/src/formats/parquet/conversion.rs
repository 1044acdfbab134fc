//! Matches a table's column with a file's, and gives the file's values and statistics its type.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal64Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};
use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;
use nyala_functions::parse::TIMESTAMP_RANGE;
use nyala_functions::{Context, Number};
use nyala_types::text::MICROS_PER_DAY;
use nyala_types::{Type, Value};
use parquet::basic::{ColumnOrder, ConvertedType, SortOrder, TimeUnit, Type as Physical};
use parquet::file::metadata::RowGroupMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::Footer;
use super::plain::{Layout, Picks, Plain, Raw};
use super::schema::{
    TOO_DEEP, find_root, is_always_null, is_repeated, leaf_type, mismatch, timestamp_form,
};
use crate::formats::stored::{DATE_DAYS, array, decimals, narrow, report_nulls, rescale, within};
use crate::formats::{Origin, Problem, cast_strings};

const MATCH_BY_NAME: &str = "Columns are matched by position; to match them by name, \
                             SET PARQUET_FALLBACK_SCHEMA_RESOLUTION=NAME";

/// A leaf of a file, and the way from its values to those of a table's column.
pub(crate) struct FileColumn {
    /// Its place among the chunks of a row group.
    pub leaf: usize,
    pub(super) descriptor: ColumnDescPtr,
    pub(super) layout: Layout,
    stored: Type,
    /// `Null` for a leaf of which only the levels are wanted.
    pub(super) target: Type,
    /// Whether the file says that its minima and maxima are in the order of their type.
    has_type_order: bool,
    time_unit: TimeUnit,
    /// The zone into which timestamps are moved from UTC.
    time_zone: Option<Tz>,
}

impl FileColumn {
    /// For the table's column at `position`, which is not nested. `None` means that all rows are NULL.
    pub fn find(footer: &Footer, position: usize, origin: Origin) -> Result<Option<Self>, Problem> {
        let root = find_root(footer, position, origin).filter(|(node, _)| !is_always_null(node));
        let Some((node, leaf)) = root else { return Ok(None) };
        let found = match node.is_primitive() && !is_repeated(node) {
            true => Self::new(footer, leaf, &origin.column.ty, origin).map(Some),
            false => Err(mismatch(node, &origin.column.ty)),
        };
        found.map_err(|problem| match node.name().to_lowercase() == origin.column.name {
            true => problem,
            false => format!("{problem}. {MATCH_BY_NAME}").into(),
        })
    }

    pub(super) fn new(
        footer: &Footer,
        leaf: usize,
        target: &Type,
        origin: Origin,
    ) -> Result<Self, Problem> {
        let descriptor = footer.file_metadata().schema_descr().column(leaf);
        if descriptor.max_def_level() > u8::MAX.into() {
            return Err(TOO_DEEP.into());
        }
        let node = descriptor.self_type();
        let stored = if *target == Type::Null { Type::Null } else { leaf_type(node)? };
        if stored != Type::Null && !is_readable(&stored, node, target) {
            return Err(mismatch(node, target));
        }
        // INT96 does not say what it counts from. Hive and Spark mean UTC, and Impala does not.
        let is_legacy_utc = origin.options.convert_legacy_timestamps
            && footer.file_metadata().created_by().is_some_and(|by| by.starts_with("parquet-mr"));
        let (time_unit, is_utc) = timestamp_form(node).unwrap_or((TimeUnit::MICROS, is_legacy_utc));
        let zone = origin.context.time_zone;
        let orders = footer.file_metadata().column_orders();
        Ok(Self {
            leaf,
            layout: layout_of(&descriptor),
            descriptor,
            has_type_order: matches!(
                orders.and_then(|orders| orders.get(leaf)),
                Some(ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED))
            ),
            time_unit,
            time_zone: (is_utc && zone != Tz::UTC && *target == Type::Timestamp).then_some(zone),
            stored,
            target: target.clone(),
        })
    }

    pub(super) fn has_values(&self) -> bool {
        self.target != Type::Null
    }

    /// Clocks are put back, CHAR is padded, and a time that is out of range becomes NULL.
    pub(super) fn keeps_order(&self, row_group: &RowGroupMetaData, context: &Context) -> bool {
        let statistics = row_group.column(self.leaf).statistics();
        let is_out_of_range = self.has_limited_range()
            && !matches!(self.layout, Layout::Int96)
            && statistics.is_some_and(|it| it.min_bytes_opt().is_some())
            && self.bounds(row_group, context).is_none();
        self.time_zone.is_none() && !matches!(self.target, Type::Char(_)) && !is_out_of_range
    }

    /// How many of the row group's values are NULL in the file.
    pub fn null_count(&self, row_group: &RowGroupMetaData) -> Option<u64> {
        if self.descriptor.max_def_level() == 0 {
            return Some(0);
        }
        row_group.column(self.leaf).statistics()?.null_count_opt()
    }

    /// Whether a value of the file could be out of range, and so be read as NULL.
    pub fn has_limited_range(&self) -> bool {
        matches!(self.target, Type::Date | Type::Timestamp)
    }

    /// Values that enclose all of the row group's but NULL and NaN, if the file can be trusted on it.
    pub fn bounds(
        &self,
        row_group: &RowGroupMetaData,
        context: &Context,
    ) -> Option<(Value, Value)> {
        let statistics = row_group.column(self.leaf).statistics()?;
        let (min, max) = (statistics.min_bytes_opt()?, statistics.max_bytes_opt()?);
        let is_ordered = match self.layout {
            Layout::Boolean | Layout::Int32 | Layout::Int64 | Layout::Float | Layout::Double => {
                true
            }
            Layout::Int96 => false,
            // The deprecated fields compare these as signed bytes or numbers.
            _ => self.has_type_order && !statistics.is_min_max_deprecated(),
        };
        self.decode_bounds(min, max, context).filter(|_| is_ordered)
    }

    /// Stored bounds in the table's type, if they still enclose the values once those have it too.
    pub fn decode_bounds(
        &self,
        min: &[u8],
        max: &[u8],
        context: &Context,
    ) -> Option<(Value, Value)> {
        let keeps_order = match self.target {
            Type::Char(_) => false,
            Type::Varchar(length) => min.len().max(max.len()) <= length as usize,
            _ => true,
        };
        if !keeps_order {
            return None;
        }
        let value = |bytes: &[u8]| {
            let layout = match self.layout {
                Layout::Bytes { .. } => return Some(Value::string(bytes)),
                Layout::BigEndian { .. } => Layout::BigEndian { width: Some(bytes.len()) },
                layout => layout,
            };
            let raw = Plain::new(bytes.to_vec().into()).read(layout, &Picks::Range(0..1)).ok()?;
            Some(Value::from_array(&self.convert(raw, context).ok()?, 0))
        };
        let (min, max) = (value(min)?, value(max)?);
        match (&min, &max) {
            // Clocks are put back, so local times are in order only to within two offsets.
            (&Value::Timestamp(min), &Value::Timestamp(max)) if self.time_zone.is_some() => {
                let bounds = [min - 2 * MICROS_PER_DAY, max + 2 * MICROS_PER_DAY];
                (min <= max && bounds.iter().all(|bound| TIMESTAMP_RANGE.contains(bound)))
                    .then(|| bounds.map(Value::Timestamp).into())
            }
            _ => min.compare(&max)?.is_le().then_some((min, max)),
        }
    }

    pub(super) fn read(
        &self,
        plain: &mut Plain,
        picks: &Picks,
        origin: Origin,
    ) -> Result<ArrayRef, Problem> {
        if let Some(array) = self.read_words(plain, picks)? {
            return Ok(array);
        }
        let array = self.convert(plain.read(self.layout, picks)?, origin.context)?;
        report_nulls(array, &self.target, origin)
    }

    /// Reads in one step, or none, the numbers that need no check to become 64-bit ones.
    fn read_words(&self, plain: &Plain, picks: &Picks) -> Result<Option<ArrayRef>, Problem> {
        let is_narrow = matches!(self.target.to_arrow(), DataType::Decimal64(..));
        let words = match self.layout {
            _ if self.target != Type::BigInt && !(is_narrow && self.holds_stored_digits()) => {
                return Ok(None);
            }
            Layout::Int32 => plain.fixed(picks, |v| i64::from(i32::from_le_bytes(v)))?.into(),
            Layout::Int64 => plain.words(picks)?,
            _ => return Ok(None),
        };
        Ok(Some(i64::array(words, None, &self.target.to_arrow())))
    }

    fn convert(&self, raw: Raw, context: &Context) -> Result<ArrayRef, Problem> {
        let ty = &self.target;
        Ok(match (raw, ty) {
            (Raw::Boolean(bits), _) => Arc::new(BooleanArray::from(bits)),
            (Raw::Bytes(strings), _) => cast_strings(Arc::new(strings), ty, context)?,
            (Raw::Float(values), Type::Float) => array::<Float32Type>(values, ty),
            (Raw::Float(values), _) => array::<Float64Type>(widen(values), ty),
            (Raw::Double(values), _) => array::<Float64Type>(values, ty),
            (Raw::Int32(values), Type::TinyInt) => narrow::<Int8Type, _>(values, ty)?,
            (Raw::Int32(values), Type::SmallInt) => narrow::<Int16Type, _>(values, ty)?,
            (Raw::Int32(values), Type::Int) => array::<Int32Type>(values, ty),
            (Raw::Int32(days), Type::Date) => within::<Date32Type>(days, DATE_DAYS, ty),
            (Raw::Int32(values), _) => self.convert(Raw::Int64(widen(values)), context)?,
            (Raw::Int64(values), Type::BigInt) => array::<Int64Type>(values, ty),
            (Raw::Int64(values), Type::Double) => {
                array::<Float64Type>(values.into_iter().map(|v| v as f64).collect(), ty)
            }
            (Raw::Int64(values), Type::Timestamp) => self.timestamps(values),
            (Raw::Int64(digits), Type::Decimal { precision, .. })
                if *precision <= Type::MAX_NARROW_PRECISION && self.holds_stored_digits() =>
            {
                array::<Decimal64Type>(digits, ty)
            }
            (Raw::Int64(values), _) => self.convert(Raw::Int128(widen(values)), context)?,
            (Raw::Int128(mut digits), &Type::Decimal { scale, .. }) => {
                let from = self.stored.exact_digits().map_or(0, |(_, scale)| scale);
                if from != scale {
                    digits
                        .iter_mut()
                        .for_each(|value| *value = rescale(*value, from.into(), scale));
                }
                decimals(digits, ty)?
            }
            (Raw::Int128(values), Type::TinyInt) => narrow::<Int8Type, _>(values, ty)?,
            (Raw::Int128(values), Type::SmallInt) => narrow::<Int16Type, _>(values, ty)?,
            (Raw::Int128(values), Type::Int) => narrow::<Int32Type, _>(values, ty)?,
            (Raw::Int128(values), _) => narrow::<Int64Type, _>(values, ty)?,
        })
    }

    pub(super) fn holds_stored_digits(&self) -> bool {
        let digits = self.stored.exact_digits().zip(self.target.exact_digits());
        digits.is_some_and(|(stored, target)| stored.0 <= target.0 && stored.1 == target.1)
    }

    fn timestamps(&self, mut values: Vec<i64>) -> ArrayRef {
        match self.time_unit {
            TimeUnit::MILLIS => values.iter_mut().for_each(|v| *v = v.saturating_mul(1000)),
            TimeUnit::MICROS => {}
            TimeUnit::NANOS => values.iter_mut().for_each(|v| *v = v.div_euclid(1000)),
        }
        if let Some(zone) = self.time_zone {
            for micros in &mut values {
                if let Some(utc) = DateTime::from_timestamp_micros(*micros) {
                    let offset = zone.offset_from_utc_datetime(&utc.naive_utc()).fix();
                    *micros += i64::from(offset.local_minus_utc()) * 1_000_000;
                }
            }
        }
        within::<TimestampMicrosecondType>(values, TIMESTAMP_RANGE, &self.target)
    }
}

fn widen<Narrow: Copy, Wide: From<Narrow>>(values: Vec<Narrow>) -> Vec<Wide> {
    values.iter().map(|&value| value.into()).collect()
}

fn is_readable(stored: &Type, node: &parquet::schema::types::Type, target: &Type) -> bool {
    if stored.is_decimal() {
        return target.is_decimal();
    }
    match node.get_physical_type() {
        Physical::INT32 => target.is_integer() || *target == Type::Double || stored == target,
        // An unsigned value may need 20 digits.
        Physical::INT64 if *stored == Type::BigInt => {
            *target == Type::BigInt || target.is_decimal()
        }
        Physical::INT64 => *target == Type::BigInt || stored == target,
        Physical::FLOAT => target.is_floating_point(),
        Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => {
            target.is_string() || *target == Type::Binary
        }
        Physical::BOOLEAN | Physical::INT96 | Physical::DOUBLE => stored == target,
    }
}

fn layout_of(column: &ColumnDescPtr) -> Layout {
    let is_fixed = column.physical_type() == Physical::FIXED_LEN_BYTE_ARRAY;
    let width = is_fixed.then(|| column.type_length() as usize);
    match (column.physical_type(), column.converted_type()) {
        (Physical::BOOLEAN, _) => Layout::Boolean,
        (Physical::INT32, ConvertedType::UINT_32) => Layout::UInt32,
        (Physical::INT32, _) => Layout::Int32,
        (Physical::INT64, ConvertedType::UINT_64) => Layout::UInt64,
        (Physical::INT64, _) => Layout::Int64,
        (Physical::INT96, _) => Layout::Int96,
        (Physical::FLOAT, _) => Layout::Float,
        (Physical::DOUBLE, _) => Layout::Double,
        (_, ConvertedType::DECIMAL) => Layout::BigEndian { width },
        _ => Layout::Bytes { width },
    }
}
