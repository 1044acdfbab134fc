//! Puts a row of parameters in the places of a statement's `?` marks, as literals.

use std::fmt::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::array_value_to_string;
use nyala_syntax::{parameters_in, quote_string};
use tonic::Status;

use super::invalid;

pub(super) fn filled(sql: &str, parameters: &RecordBatch, row: usize) -> Result<String, Status> {
    let marks = parameters_in(sql);
    if marks.len() != parameters.num_columns() {
        let (marks, given) = (marks.len(), parameters.num_columns());
        return Err(invalid(format!(
            "The statement has {marks} parameter(s), and {given} were given"
        )));
    }
    let (mut text, mut copied) = (String::new(), 0);
    for (column, mark) in parameters.columns().iter().zip(marks) {
        let value = literal(&column.slice(row, 1), mark.takes_column_type)?;
        _ = write!(text, "{} {value} ", &sql[copied..mark.offset]);
        copied = mark.offset + 1;
    }
    Ok(text + &sql[copied..])
}

/// An integer that is stored has no cast, so that it fits any column that can hold it.
fn literal(value: &dyn Array, takes_column_type: bool) -> Result<String, Status> {
    let shown = |value: &dyn Array| array_value_to_string(value, 0).map_err(invalid);
    let as_type = |ty: DataType| cast(value, &ty).map_err(invalid);
    let typed = |text: String, ty: &str| format!("CAST({} AS {ty})", quote_string(&text));
    Ok(match value.data_type() {
        _ if value.logical_null_count() > 0 => "NULL".to_owned(),
        ty if ty.is_integer() && takes_column_type || *ty == DataType::Boolean => shown(value)?,
        DataType::Int8 => typed(shown(value)?, "TINYINT"),
        DataType::Int16 | DataType::UInt8 => typed(shown(value)?, "SMALLINT"),
        DataType::Int32 | DataType::UInt16 => typed(shown(value)?, "INT"),
        DataType::Int64 | DataType::UInt32 => typed(shown(value)?, "BIGINT"),
        DataType::UInt64 => typed(shown(value)?, "DECIMAL(20,0)"),
        DataType::Float32 => typed(shown(value)?, "FLOAT"),
        DataType::Float64 => typed(shown(value)?, "DOUBLE"),
        DataType::Decimal128(precision, scale @ 0..) => {
            typed(shown(value)?, &format!("DECIMAL({precision},{scale})"))
        }
        DataType::Date32 => typed(shown(value)?, "DATE"),
        // One that has a zone is given in UTC.
        DataType::Timestamp(..) => {
            match shown(&as_type(DataType::Timestamp(TimeUnit::Microsecond, None))?)? {
                time if time.starts_with(|first: char| first.is_ascii_digit())
                    && time.as_str() >= "1400" =>
                {
                    typed(time, "TIMESTAMP")
                }
                time => {
                    return Err(invalid(format!(
                        "The time {time} is outside the years 1400 to 9999"
                    )));
                }
            }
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
