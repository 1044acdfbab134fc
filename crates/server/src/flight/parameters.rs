//! Puts a row of parameters in the places of a statement's `?` marks, as literals.

use std::fmt::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::array_value_to_string;
use nyala_syntax::{quote_string, split_at_parameters};
use tonic::Status;

use super::invalid;

pub(super) fn filled(sql: &str, parameters: &RecordBatch, row: usize) -> Result<String, Status> {
    let pieces = split_at_parameters(sql);
    if pieces.len() != parameters.num_columns() + 1 {
        let (marks, given) = (pieces.len() - 1, parameters.num_columns());
        return Err(invalid(format!(
            "The statement has {marks} parameter(s), and {given} were given"
        )));
    }
    let mut text = pieces[0].to_owned();
    for (column, piece) in parameters.columns().iter().zip(&pieces[1..]) {
        // The spaces keep a minus sign from meeting another, which would begin a comment.
        _ = write!(text, " {} {piece}", literal(&column.slice(row, 1))?);
    }
    Ok(text)
}

fn literal(value: &dyn Array) -> Result<String, Status> {
    let shown = |value: &dyn Array| array_value_to_string(value, 0).map_err(invalid);
    let as_type = |ty: DataType| cast(value, &ty).map_err(invalid);
    let typed = |text: String, ty: &str| format!("CAST({} AS {ty})", quote_string(&text));
    Ok(match value.data_type() {
        _ if value.logical_null_count() > 0 => "NULL".to_owned(),
        ty if ty.is_integer() || *ty == DataType::Boolean => shown(value)?,
        DataType::Float32 => typed(shown(value)?, "FLOAT"),
        DataType::Float64 => typed(shown(value)?, "DOUBLE"),
        DataType::Decimal128(precision, scale @ 0..) => {
            typed(shown(value)?, &format!("DECIMAL({precision},{scale})"))
        }
        DataType::Date32 => typed(shown(value)?, "DATE"),
        // One that has a zone is given in UTC.
        DataType::Timestamp(..) => {
            typed(shown(&as_type(DataType::Timestamp(TimeUnit::Microsecond, None))?)?, "TIMESTAMP")
        }
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            quote_string(as_type(DataType::LargeUtf8)?.as_string::<i64>().value(0))
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            format!("CAST(unhex('{}') AS BINARY)", shown(value)?)
        }
        other => return Err(invalid(format!("A parameter cannot be of the type {other}"))),
    })
}
