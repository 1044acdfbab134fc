//! Refuses results that are no values of their type, which later kernels rely on.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{max, min};
use arrow::datatypes::{
    ArrowNumericType, Date32Type, Decimal64Type, Decimal128Type, TimestampMicrosecondType,
};
use nyala_functions::parse::TIMESTAMP_RANGE;
use nyala_functions::{Error, Result};
use nyala_types::Type;

/// From 0001-01-01 to 9999-12-31.
const DAYS: RangeInclusive<i128> = -719_162..=2_932_896;

pub(crate) fn check_range(function: &str, array: &ArrayRef, ty: &Type) -> Result<()> {
    let digits =
        |precision: u8| 1 - 10_i128.pow(precision.into())..=10_i128.pow(precision.into()) - 1;
    let fits = match ty {
        Type::Date => is_within::<Date32Type>(array, DAYS),
        Type::Timestamp => {
            let micros = i128::from(*TIMESTAMP_RANGE.start())..=i128::from(*TIMESTAMP_RANGE.end());
            is_within::<TimestampMicrosecondType>(array, micros)
        }
        Type::Decimal { precision, .. } if *precision <= Type::MAX_NARROW_PRECISION => {
            is_within::<Decimal64Type>(array, digits(*precision))
        }
        Type::Decimal { precision, .. } => is_within::<Decimal128Type>(array, digits(*precision)),
        Type::Array(item) => return check_range(function, array.as_list::<i32>().values(), item),
        Type::Map(..) | Type::Struct(_) => {
            let structs = array.as_list_opt::<i32>().map_or(array, |entries| entries.values());
            let mut parts = structs.as_struct().columns().iter().zip(ty.parts());
            return parts.try_for_each(|(part, ty)| check_range(function, part, ty));
        }
        _ => true,
    };
    match fits {
        true => Ok(()),
        false => {
            Err(Error::Evaluation(format!("{function}() gave a value outside the range of {ty}")))
        }
    }
}

fn is_within<T: ArrowNumericType<Native: Into<i128>>>(
    array: &ArrayRef,
    range: RangeInclusive<i128>,
) -> bool {
    let values = array.as_primitive::<T>();
    [min(values), max(values)].into_iter().flatten().all(|value| range.contains(&value.into()))
}
