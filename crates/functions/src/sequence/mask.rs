//! `step_mask`.

use arrow::array::{Array, AsArray};
use arrow::buffer::BooleanBuffer;
use nyala_types::Type;

use crate::{Call, Kernel, Number, Result, Vector};

pub(super) fn kernel(call: &Call) -> Result<Kernel> {
    let returns = call.returns.clone();
    Ok(Box::new(move |steps, rows| {
        let truths = steps.iter().map(|step| truths(step, rows));
        if returns == Type::TinyInt {
            let mut octets = vec![0_u64; rows.div_ceil(8)];
            for (step, truths) in truths.enumerate() {
                for (octet, &bits) in octets.iter_mut().zip(truths.sliced().as_slice()) {
                    *octet |= one_to_a_byte(bits) << step;
                }
            }
            let masks = arrow::buffer::ScalarBuffer::new(octets.into(), 0, rows);
            return Ok(i8::array(masks, None, &returns.to_arrow()));
        }
        let mut masks = vec![0_i64; rows];
        for (step, truths) in truths.enumerate() {
            truths.set_indices().for_each(|row| masks[row] |= 1 << step);
        }
        Ok(i64::array(masks.into(), None, &returns.to_arrow()))
    }))
}

fn truths(step: &Vector, rows: usize) -> BooleanBuffer {
    let values = step.array().as_boolean();
    match (step.is_constant(), values.nulls()) {
        (true, _) if values.has_true() => BooleanBuffer::new_set(rows),
        (true, _) => BooleanBuffer::new_unset(rows),
        (false, Some(nulls)) => values.values() & nulls.inner(),
        (false, None) => values.values().clone(),
    }
}

/// Bit `n` becomes the lowest bit of byte `n`.
fn one_to_a_byte(bits: u8) -> u64 {
    const LOW_BITS: u64 = 0x0101_0101_0101_0101;
    let alone = (u64::from(bits) * LOW_BITS) & 0x8040_2010_0804_0201;
    ((alone + 0x7f * LOW_BITS) >> 7 & LOW_BITS).to_le()
}
