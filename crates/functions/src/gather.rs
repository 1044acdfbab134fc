//! Picks rows out of an array.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, UInt32Array, downcast_primitive_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::error::ArrowError;

use crate::test_each;

/// As Arrow's `take`, but with no branch on a NULL, whose index must be in range too.
pub fn gather(values: &dyn Array, indices: &UInt32Array) -> Result<ArrayRef, ArrowError> {
    if values.is_empty() {
        return take(values, indices, None);
    }
    downcast_primitive_array!(
        values => Ok(Arc::new(gather_numbers(values, indices))),
        _ => take(values, indices, None)
    )
}

fn gather_numbers<T: ArrowPrimitiveType>(
    array: &PrimitiveArray<T>,
    indices: &UInt32Array,
) -> PrimitiveArray<T> {
    let values = &array.values()[..];
    let picked: Vec<_> = indices.values().iter().map(|&index| values[index as usize]).collect();
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
        let (bytes, offset) = (nulls.validity(), nulls.offset());
        NullBuffer::new(test_each(indices.values(), |index| {
            let bit = offset + index as usize;
            bytes[bit / 8] >> (bit % 8) & 1 == 1
        }))
    });
    let nulls = NullBuffer::union(nulls.as_ref(), indices.nulls());
    PrimitiveArray::new(picked.into(), nulls.filter(|nulls| nulls.null_count() > 0))
        .with_data_type(array.data_type().clone())
}

#[cfg(test)]
mod tests {
    use arrow::array::Decimal64Array;

    use super::*;

    #[test]
    fn nulls_of_the_values_and_of_the_indices_are_kept() {
        let values = Decimal64Array::from(vec![None, Some(1), None, Some(3)]);
        let values = values.with_precision_and_scale(5, 2).unwrap().slice(1, 3);
        let indices = UInt32Array::from(vec![Some(2), None, Some(1), Some(0), Some(2)]);
        assert_eq!(&gather(&values, &indices).unwrap(), &take(&values, &indices, None).unwrap());
    }
}
