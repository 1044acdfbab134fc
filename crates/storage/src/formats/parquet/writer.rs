//! Writes Parquet files with the types and annotations that Spark uses.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, new_empty_array,
};
use arrow::datatypes::Field;
use nyala_catalog::{Column, Table};
use nyala_options::CompressionCodec;
use nyala_types::Type;
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::{
    Compression, GzipLevel, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel,
};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::SortingColumn;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{PrimitiveTypeBuilder, SchemaDescriptor, Type as Node};

use super::schema::leaf_count;
use crate::WriteOptions;
use crate::formats::{FormatError, Problem};

/// A row group is the unit of pruning and of parallel reading, and is held in memory until written.
const ROW_GROUP_ROWS: usize = 256 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub(crate) struct ParquetWriter {
    writer: ArrowWriter<Vec<u8>>,
    columns: Vec<Column>,
}

impl ParquetWriter {
    pub fn new(table: &Table, options: &WriteOptions) -> Result<Self, FormatError> {
        let columns = table.data_columns();
        let empty = columns.iter().map(|column| new_empty_array(&column.ty.to_arrow()));
        let schema = to_stored_batch(columns, empty)?.schema();
        let fields =
            columns.iter().map(|column| node(&column.name, &column.ty, Repetition::OPTIONAL));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let sorting_columns = sorting_columns(table, &fields);
        let root = Node::group_type_builder("schema").with_fields(fields).build()?;
        let properties = WriterProperties::builder()
            .set_compression(compression(options.codec)?)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_sorting_columns(sorting_columns)
            .build();
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_parquet_schema(SchemaDescriptor::new(Arc::new(root)))
            // It would tell other readers that the strings are binary.
            .with_skip_arrow_metadata(true);
        Ok(Self {
            writer: ArrowWriter::try_new_with_options(Vec::new(), schema, options)?,
            columns: columns.to_vec(),
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), FormatError> {
        Ok(self.writer.write(&to_stored_batch(&self.columns, batch.columns().iter().cloned())?)?)
    }

    pub fn memory_bytes(&self) -> usize {
        self.writer.memory_size()
    }

    pub fn flush_if_holding(&mut self, bytes: usize) -> Result<()> {
        if self.writer.in_progress_size() >= bytes { self.writer.flush() } else { Ok(()) }
    }

    pub fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(self.writer.inner_mut())
    }

    pub fn size_bytes(&self) -> u64 {
        (self.writer.bytes_written() + self.writer.in_progress_size()) as u64
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.writer.into_inner()
    }
}

fn to_stored_batch(
    columns: &[Column],
    arrays: impl Iterator<Item = ArrayRef>,
) -> Result<RecordBatch, FormatError> {
    let stored = columns.iter().zip(arrays).map(|(column, array)| {
        let array = to_stored(array, &column.ty).map_err(|p| FormatError::unwritable(column, p))?;
        Ok((&column.name, array, true))
    });
    let stored = stored.collect::<Result<Vec<_>, FormatError>>()?;
    Ok(RecordBatch::try_from_iter_with_nullable(stored).map_err(ParquetError::from)?)
}

/// Arrow's writer takes levels from the arrays' types, so those must say that the entries and keys
/// of maps are required.
fn to_stored(array: ArrayRef, ty: &Type) -> Result<ArrayRef, Problem> {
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
            list_of(to_stored(array.as_list::<i32>().values().clone(), item)?, true)
        }
        Type::Map(key, value) => {
            let entries = array.as_list::<i32>().values().as_struct();
            let keys = to_stored(entries.column(0).clone(), key)?;
            let values = to_stored(entries.column(1).clone(), value)?;
            if keys.null_count() > 0 {
                return Err("a map has a NULL key, which Parquet cannot hold".into());
            }
            let fields = [field("key", &keys, false), field("value", &values, true)];
            list_of(Arc::new(StructArray::try_new(fields.into(), vec![keys, values], None)?), false)
        }
        Type::Struct(members) => {
            let (mut fields, mut arrays) = (Vec::new(), Vec::new());
            for (member, array) in members.iter().zip(array.as_struct().columns()) {
                let array = to_stored(array.clone(), &member.ty)?;
                fields.push(field(&member.name, &array, true));
                arrays.push(array);
            }
            Ok(Arc::new(StructArray::try_new(fields.into(), arrays, array.nulls().cloned())?))
        }
        _ => Ok(array.clone()),
    }
}

/// Lists and maps have the standard layout of three levels.
fn node(name: &str, ty: &Type, repetition: Repetition) -> Result<Arc<Node>> {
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
                vec![node("element", item, Repetition::OPTIONAL)?],
            )?;
            group(name, repetition, Some(LogicalType::List), vec![list])
        }
        Type::Map(key, value) => {
            let pair = vec![
                node("key", key, Repetition::REQUIRED)?,
                node("value", value, Repetition::OPTIONAL)?,
            ];
            let entries = group("key_value", Repetition::REPEATED, None, pair)?;
            group(name, repetition, Some(LogicalType::Map), vec![entries])
        }
        Type::Struct(members) => {
            let members =
                members.iter().map(|member| node(&member.name, &member.ty, Repetition::OPTIONAL));
            group(name, repetition, None, members.collect::<Result<_>>()?)
        }
        _ => leaf(name, ty).with_repetition(repetition).build().map(Arc::new),
    }
}

fn leaf<'a>(name: &'a str, ty: &Type) -> PrimitiveTypeBuilder<'a> {
    let (physical, logical) = match *ty {
        Type::Null | Type::Boolean => (Physical::BOOLEAN, None),
        Type::TinyInt => (Physical::INT32, Some(LogicalType::integer(8, true))),
        Type::SmallInt => (Physical::INT32, Some(LogicalType::integer(16, true))),
        Type::Int => (Physical::INT32, None),
        Type::BigInt => (Physical::INT64, None),
        Type::Float => (Physical::FLOAT, None),
        Type::Double => (Physical::DOUBLE, None),
        Type::Decimal { precision, scale } => return decimal_leaf(name, precision, scale),
        Type::Date => (Physical::INT32, Some(LogicalType::Date)),
        Type::Timestamp => (Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS))),
        _ => (Physical::BYTE_ARRAY, ty.is_string().then_some(LogicalType::String)),
    };
    Node::primitive_type_builder(name, physical).with_logical_type(logical)
}

fn decimal_leaf(name: &str, precision: u8, scale: u8) -> PrimitiveTypeBuilder<'_> {
    let builder = match precision {
        ..=9 => Node::primitive_type_builder(name, Physical::INT32),
        10..=18 => Node::primitive_type_builder(name, Physical::INT64),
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
