//! Writes Parquet files with the types and annotations that Spark uses, or that Hive needs.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, Int64Array, ListArray, RecordBatch,
    StructArray, new_empty_array,
};
use arrow::datatypes::{Field, TimestampMicrosecondType};
use nyala_catalog::{Column, Table};
use nyala_functions::key_hashes;
use nyala_options::{CompressionCodec, TimestampType};
use nyala_types::Type;
use nyala_types::text::MICROS_PER_DAY;
use parquet::basic::{
    Compression, GzipLevel, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel,
};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{PrimitiveTypeBuilder, Type as Node};

use super::key_index::{IndexEntry, KeyIndex, MAX_INDEXED_ROWS};
use super::plain::JULIAN_DAY_OF_EPOCH;
use super::row_groups::{INT96_BYTES, RowGroupWriter};
use super::schema::leaf_count;
use crate::WriteOptions;
use crate::formats::{FormatError, Problem};

/// A row group is the unit of pruning and of parallel reading, and is held in memory until written.
const ROW_GROUP_ROWS: usize = 256 << 10;
/// A look-up reads the whole chunks of the columns that it wants.
const KEYED_ROW_GROUP_ROWS: usize = 64 << 10;

/// The choices among the forms that Parquet has for a type.
#[derive(Clone, Copy)]
struct Forms {
    timestamps: TimestampType,
    has_fixed_decimals: bool,
}

pub(crate) struct ParquetWriter {
    writer: RowGroupWriter,
    columns: Vec<Column>,
    forms: Forms,
    /// The positions of the columns of a primary key, if there is one.
    key: Vec<usize>,
    index: Vec<IndexEntry>,
}

impl ParquetWriter {
    pub fn new(table: &Arc<Table>, options: &WriteOptions) -> Result<Self, FormatError> {
        let (key, table) = (table.indexed_columns(), &*table.as_stored());
        // A key must read back exactly as it was hashed.
        let exact = WriteOptions { is_for_hive: false, timestamp_type: None, ..*options };
        let options = if key.is_empty() { options } else { &exact };
        let usual = if options.is_for_hive { TimestampType::Int96 } else { TimestampType::Micros };
        let timestamps = options.timestamp_type.unwrap_or(usual);
        let forms = Forms { timestamps, has_fixed_decimals: options.is_for_hive };
        let columns = table.data_columns();
        let empty = columns.iter().map(|column| new_empty_array(&column.ty.to_arrow()));
        let schema = to_stored_batch(columns, empty, forms)?.schema();
        let fields = columns
            .iter()
            .map(|column| node(&column.name, &column.ty, Repetition::OPTIONAL, forms));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        // Without this, Hive takes a date before October 1582 as Julian.
        let calendar = KeyValue::new("writer.date.proleptic".to_owned(), "true".to_owned());
        let properties = WriterProperties::builder()
            .set_compression(compression(options.codec)?)
            .set_sorting_columns(sorting_columns(table, &fields))
            .set_key_value_metadata(options.is_for_hive.then(|| vec![calendar]));
        let root = Node::group_type_builder("schema").with_fields(fields).build()?;
        let group_rows = if key.is_empty() { ROW_GROUP_ROWS } else { KEYED_ROW_GROUP_ROWS };
        let writer = RowGroupWriter::new(Arc::new(root), schema, properties, group_rows)?;
        Ok(Self { writer, columns: columns.to_vec(), forms, key, index: Vec::new() })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), FormatError> {
        if !self.key.is_empty() {
            let key =
                Vec::from_iter(self.key.iter().map(|&position| batch.column(position).clone()));
            let hashes = key_hashes(&key, batch.num_rows()).into_iter().zip(self.index.len()..);
            self.index.extend(hashes.map(|(hash, position)| IndexEntry::new(hash, position)));
        }
        let arrays = batch.columns().iter().cloned();
        Ok(self.writer.write(&to_stored_batch(&self.columns, arrays, self.forms)?)?)
    }

    pub fn memory_bytes(&self) -> usize {
        self.writer.memory_bytes() + self.index.capacity() * size_of::<IndexEntry>()
    }

    /// How many more rows it can take.
    pub fn room(&self) -> usize {
        if self.key.is_empty() { usize::MAX } else { MAX_INDEXED_ROWS - self.index.len() }
    }

    pub fn flush_if_holding(&mut self, bytes: usize) -> Result<()> {
        if self.writer.pending_bytes() >= bytes { self.writer.flush() } else { Ok(()) }
    }

    pub fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(self.writer.file.inner_mut())
    }

    pub fn size_bytes(&self) -> u64 {
        (self.writer.file.bytes_written() + self.writer.pending_bytes()) as u64
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.writer.flush()?;
        if !self.key.is_empty() {
            let (bytes, property) = KeyIndex::encode(self.index, self.writer.file.bytes_written());
            self.writer.file.write_all(&bytes)?;
            self.writer.file.append_key_value_metadata(property);
        }
        self.writer.file.into_inner()
    }
}

fn to_stored_batch(
    columns: &[Column],
    arrays: impl Iterator<Item = ArrayRef>,
    forms: Forms,
) -> Result<RecordBatch, FormatError> {
    let stored = columns.iter().zip(arrays).map(|(column, array)| {
        let array = to_stored(array, &column.ty, forms);
        Ok((&column.name, array.map_err(|p| FormatError::unwritable(column, p))?, true))
    });
    let stored = stored.collect::<Result<Vec<_>, FormatError>>()?;
    Ok(RecordBatch::try_from_iter_with_nullable(stored).map_err(ParquetError::from)?)
}

/// Arrow's writer takes levels from the arrays' types, so those must say that the entries and keys
/// of maps are required.
fn to_stored(array: ArrayRef, ty: &Type, forms: Forms) -> Result<ArrayRef, Problem> {
    let field = |name: &str, array: &ArrayRef, is_optional| {
        Arc::new(Field::new(name, array.data_type().clone(), is_optional))
    };
    let list_of = |items: ArrayRef, is_optional| -> Result<ArrayRef, Problem> {
        let (_, offsets, _, nulls) = array.as_list::<i32>().clone().into_parts();
        Ok(Arc::new(ListArray::try_new(
            field("element", &items, is_optional),
            offsets,
            items,
            nulls,
        )?))
    };
    match ty {
        Type::Array(item) => {
            list_of(to_stored(array.as_list::<i32>().values().clone(), item, forms)?, true)
        }
        Type::Map(key, value) => {
            let entries = array.as_list::<i32>().values().as_struct();
            let keys = to_stored(entries.column(0).clone(), key, forms)?;
            let values = to_stored(entries.column(1).clone(), value, forms)?;
            if keys.null_count() > 0 {
                return Err("a map has a NULL key, which Parquet cannot hold".into());
            }
            let fields = [field("key", &keys, false), field("value", &values, true)];
            list_of(Arc::new(StructArray::try_new(fields.into(), vec![keys, values], None)?), false)
        }
        Type::Struct(members) => {
            let (mut fields, mut arrays) = (Vec::new(), Vec::new());
            for (member, array) in members.iter().zip(array.as_struct().columns()) {
                let array = to_stored(array.clone(), &member.ty, forms)?;
                fields.push(field(&member.name, &array, true));
                arrays.push(array);
            }
            Ok(Arc::new(StructArray::try_new(fields.into(), arrays, array.nulls().cloned())?))
        }
        Type::Timestamp => timestamps(&array, forms.timestamps),
        _ => Ok(array.clone()),
    }
}

fn timestamps(array: &ArrayRef, form: TimestampType) -> Result<ArrayRef, Problem> {
    const TOO_FAR: &str = "PARQUET_TIMESTAMP_TYPE=INT64_NANOS holds only the years 1678 to 2261";
    let micros = array.as_primitive::<TimestampMicrosecondType>();
    let counts: Int64Array = match form {
        TimestampType::Micros => return Ok(array.clone()),
        TimestampType::Millis => micros.unary(|micros| micros.div_euclid(1000)),
        TimestampType::Nanos => {
            micros.try_unary(|micros| micros.checked_mul(1000).ok_or(TOO_FAR))?
        }
        TimestampType::Int96 => {
            let mut bytes = Vec::with_capacity(micros.len() * INT96_BYTES as usize);
            for micros in micros.values() {
                let day = micros.div_euclid(MICROS_PER_DAY) + JULIAN_DAY_OF_EPOCH;
                bytes.extend((micros.rem_euclid(MICROS_PER_DAY) * 1000).to_le_bytes());
                bytes.extend((day as i32).to_le_bytes());
            }
            let nulls = micros.nulls().cloned();
            return Ok(Arc::new(FixedSizeBinaryArray::try_new(INT96_BYTES, bytes.into(), nulls)?));
        }
    };
    Ok(Arc::new(counts))
}

/// Lists and maps have the standard layout of three levels.
fn node(name: &str, ty: &Type, repetition: Repetition, forms: Forms) -> Result<Arc<Node>> {
    let group = |name: &str, repetition, logical, fields| {
        let group = Node::group_type_builder(name).with_repetition(repetition);
        group.with_logical_type(logical).with_fields(fields).build().map(Arc::new)
    };
    match ty {
        Type::Array(item) => {
            let list = group(
                "list",
                Repetition::REPEATED,
                None,
                vec![node("element", item, Repetition::OPTIONAL, forms)?],
            )?;
            group(name, repetition, Some(LogicalType::List), vec![list])
        }
        Type::Map(key, value) => {
            let pair = vec![
                node("key", key, Repetition::REQUIRED, forms)?,
                node("value", value, Repetition::OPTIONAL, forms)?,
            ];
            let entries = group("key_value", Repetition::REPEATED, None, pair)?;
            group(name, repetition, Some(LogicalType::Map), vec![entries])
        }
        Type::Struct(members) => {
            let members = members
                .iter()
                .map(|member| node(&member.name, &member.ty, Repetition::OPTIONAL, forms));
            group(name, repetition, None, members.collect::<Result<_>>()?)
        }
        _ => leaf(name, ty, forms).with_repetition(repetition).build().map(Arc::new),
    }
}

fn leaf<'a>(name: &'a str, ty: &Type, forms: Forms) -> PrimitiveTypeBuilder<'a> {
    let count_of = |unit| (Physical::INT64, Some(LogicalType::timestamp(false, unit)));
    let (physical, logical) = match *ty {
        Type::Null | Type::Boolean => (Physical::BOOLEAN, None),
        Type::TinyInt => (Physical::INT32, Some(LogicalType::integer(8, true))),
        Type::SmallInt => (Physical::INT32, Some(LogicalType::integer(16, true))),
        Type::Int => (Physical::INT32, None),
        Type::BigInt => (Physical::INT64, None),
        Type::Float => (Physical::FLOAT, None),
        Type::Double => (Physical::DOUBLE, None),
        Type::Decimal { precision, scale } => return decimal_leaf(name, precision, scale, forms),
        Type::Date => (Physical::INT32, Some(LogicalType::Date)),
        Type::Timestamp => match forms.timestamps {
            TimestampType::Int96 => (Physical::INT96, None),
            TimestampType::Millis => count_of(TimeUnit::MILLIS),
            TimestampType::Micros => count_of(TimeUnit::MICROS),
            TimestampType::Nanos => count_of(TimeUnit::NANOS),
        },
        _ => (Physical::BYTE_ARRAY, ty.is_string().then_some(LogicalType::String)),
    };
    Node::primitive_type_builder(name, physical).with_logical_type(logical)
}

fn decimal_leaf(name: &str, precision: u8, scale: u8, forms: Forms) -> PrimitiveTypeBuilder<'_> {
    let builder = match precision {
        ..=9 if !forms.has_fixed_decimals => Node::primitive_type_builder(name, Physical::INT32),
        ..=18 if !forms.has_fixed_decimals => Node::primitive_type_builder(name, Physical::INT64),
        _ => {
            let bits_with_sign = 10_u128.pow(precision.into()).ilog2() + 2;
            Node::primitive_type_builder(name, Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(bits_with_sign.div_ceil(8) as i32)
        }
    };
    builder
        .with_logical_type(Some(LogicalType::decimal(scale.into(), precision.into())))
        .with_precision(precision.into())
        .with_scale(scale.into())
}

fn compression(codec: CompressionCodec) -> Result<Compression> {
    Ok(match codec {
        CompressionCodec::None => Compression::UNCOMPRESSED,
        CompressionCodec::Snappy => Compression::SNAPPY,
        CompressionCodec::Gzip => Compression::GZIP(GzipLevel::default()),
        CompressionCodec::Lz4 => Compression::LZ4_RAW,
        CompressionCodec::Zstd { level } => Compression::ZSTD(ZstdLevel::try_new(level)?),
    })
}

/// Rows reach the writer in SORT BY order: ascending, with NULLs last.
fn sorting_columns(table: &Table, fields: &[Arc<Node>]) -> Option<Vec<SortingColumn>> {
    let sorted = table.sort_columns.iter().map(|name| {
        let position = table.data_columns().iter().position(|column| column.name == *name)?;
        let leaf: usize = fields[..position].iter().map(|field| leaf_count(field)).sum();
        Some(SortingColumn { column_idx: leaf as i32, descending: false, nulls_first: false })
    });
    sorted.collect::<Option<Vec<_>>>().filter(|columns| !columns.is_empty())
}
