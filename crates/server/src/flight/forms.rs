//! Results in the Arrow types that every client reads: text with offsets, and 128-bit decimals.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options, concat_batches};
use arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use nyala_types::{Field, Type};
use tonic::Status;

use super::invalid;

/// The encoder would split a larger message again.
const MAX_JOINED_BYTES: usize = 2 << 20;

pub(super) fn schema_of(fields: &[Field]) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(fields.iter().map(|it| field_of(&it.name, &it.ty)))))
}

fn field_of(name: &str, ty: &Type) -> ArrowField {
    let form = match ty {
        Type::String | Type::Varchar(_) | Type::Char(_) => DataType::Utf8,
        Type::Binary => DataType::Binary,
        Type::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        Type::Array(item) => DataType::List(field_of("item", item).into()),
        // Arrow's maps cannot have a NULL key.
        Type::Map(key, value) => {
            let entry =
                DataType::Struct(vec![field_of("key", key), field_of("value", value)].into());
            DataType::new_list(entry, true)
        }
        Type::Struct(fields) => DataType::Struct(schema_of(fields).fields().clone()),
        _ => ty.to_arrow(),
    };
    ArrowField::new(name, form, true)
}

pub(super) fn converted(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, Status> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        cast_with_options(column, field.data_type(), &exact).map_err(|error| {
            invalid(format!(
                "The column '{}' cannot be sent ({error}). If it has bytes that are not UTF-8, cast it to BINARY",
                field.name()
            ))
        })
    });
    RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_, _>>()?).map_err(invalid)
}

/// A client spends less time on a few large messages than on many small ones.
pub(super) fn joined(batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>, Status> {
    if batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() > MAX_JOINED_BYTES {
        return Ok(batches);
    }
    Ok(vec![concat_batches(batches[0].schema_ref(), &batches).map_err(invalid)?])
}
