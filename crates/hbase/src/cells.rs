//! The bytes of cells and keys, as values of their columns' types.

use arrow::array::{ArrayRef, AsArray};
use nyala_catalog::{HBaseColumn, HBaseSource};
use nyala_functions::{Context, Result, Vector, cast_kernel, parse};
use nyala_types::{Type, Value};

/// With the first cell that is no such value, and so has become NULL.
pub(crate) fn decode(
    cells: ArrayRef,
    column: &HBaseColumn,
    context: &Context,
) -> Result<(ArrayRef, Option<Vec<u8>>)> {
    let ty = &column.ty;
    match ty {
        Type::String | Type::Binary => return Ok((cells, None)),
        Type::Char(_) | Type::Varchar(_) => {
            let (cast, rows) = (cast_kernel(&Type::String, ty, context)?, cells.len());
            return Ok((cast(&[Vector::Column(cells)], rows)?, None));
        }
        _ => {}
    }
    let read = match column.is_binary {
        _ if column.source == HBaseSource::Timestamp && *ty == Type::Timestamp => from_millis,
        true => from_binary,
        false => from_text,
    };
    let mut first_bad = None;
    let value = |cell: Option<&[u8]>| {
        let Some(bytes) = cell.filter(|bytes| !bytes.is_empty()) else { return Value::Null };
        read(bytes, ty).unwrap_or_else(|| {
            first_bad.get_or_insert_with(|| bytes.to_vec());
            Value::Null
        })
    };
    let values = Vec::from_iter(cells.as_binary_view().iter().map(value));
    Ok((ty.array_of(&values), first_bad))
}

fn from_millis(text: &[u8], _: &Type) -> Option<Value> {
    /// The start of the year 10000.
    const END: i64 = 253_402_300_800_000;
    let millis = parse::integer(text).filter(|millis| (0..END).contains(millis))?;
    Some(Value::Timestamp(millis * 1000))
}

fn from_binary(bytes: &[u8], ty: &Type) -> Option<Value> {
    Some(match ty {
        _ if bytes.len() != ty.width_bytes() => return None,
        Type::Boolean => Value::Boolean(bytes[0] != 0),
        Type::Float => Value::Float(f32::from_be_bytes(bytes.try_into().ok()?).into()),
        Type::Double => Value::Float(f64::from_be_bytes(bytes.try_into().ok()?)),
        _ => {
            let sign = i64::from(bytes[0].cast_signed());
            Value::Int(bytes[1..].iter().fold(sign, |high, byte| high << 8 | i64::from(*byte)))
        }
    })
}

fn from_text(text: &[u8], ty: &Type) -> Option<Value> {
    Some(match *ty {
        _ if text == br"\N" => Value::Null,
        Type::Boolean => Value::Boolean(parse::boolean(text)?),
        Type::TinyInt => Value::Int(parse::integer::<i8>(text)?.into()),
        Type::SmallInt => Value::Int(parse::integer::<i16>(text)?.into()),
        Type::Int => Value::Int(parse::integer::<i32>(text)?.into()),
        Type::BigInt => Value::Int(parse::integer(text)?),
        Type::Float => Value::Float(parse::float::<f32>(text)?.into()),
        Type::Double => Value::Float(parse::float(text)?),
        Type::Decimal { precision, scale } => {
            Value::Decimal(parse::decimal(text, precision, scale).ok()?)
        }
        Type::Date => Value::Date(parse::date(text)?),
        Type::Timestamp => Value::Timestamp(parse::timestamp(text)?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_number_has_its_sign_and_exactly_its_width() {
        assert_eq!(from_binary(&(-2_i32).to_be_bytes(), &Type::Int), Some(Value::Int(-2)));
        assert_eq!(from_binary(&i64::MIN.to_be_bytes(), &Type::BigInt), Some(Value::Int(i64::MIN)));
        assert_eq!(from_binary(&1.5_f32.to_be_bytes(), &Type::Float), Some(Value::Float(1.5)));
        assert_eq!(from_binary(&7_i64.to_be_bytes(), &Type::Int), None);
    }
}
