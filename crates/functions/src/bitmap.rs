//! Tests every value of a slice, and packs the answers into bits.

use arrow::buffer::BooleanBuffer;
use nyala_simd::widest;

const WORD_BITS: usize = 64;

/// The positions of the set bits.
pub fn set_positions(bits: &BooleanBuffer) -> Vec<u32> {
    nyala_simd::set_positions(bits.bit_chunks().iter_padded(), bits.count_set_bits())
}

/// One bit for each value: whether it passes `test`.
#[inline]
pub fn test_each<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    test_zipped(values, values, |value, _| test(value))
}

/// One bit for each pair. A slice of one value stands for that value in every pair.
#[inline]
pub fn test_pairs<T: Copy>(left: &[T], right: &[T], test: impl Fn(T, T) -> bool) -> BooleanBuffer {
    match (left, right) {
        (_, &[b]) => test_each(left, |a| test(a, b)),
        (&[a], _) => test_each(right, |b| test(a, b)),
        _ => test_zipped(left, right, test),
    }
}

/// Whole words come first, so that their loop has a length that the compiler knows.
#[inline]
fn test_zipped<T: Copy>(left: &[T], right: &[T], test: impl Fn(T, T) -> bool) -> BooleanBuffer {
    let (left_chunks, left_rest) = left.as_chunks::<WORD_BITS>();
    let (right_chunks, right_rest) = right.as_chunks::<WORD_BITS>();
    let last = pack(left_rest.iter().zip(right_rest).map(|(a, b)| test(*a, *b)));
    let mut words = vec![last; left_chunks.len() + 1];
    widest!({
        for (word, (a, b)) in words.iter_mut().zip(left_chunks.iter().zip(right_chunks)) {
            *word = pack(a.iter().zip(b).map(|(a, b)| test(*a, *b)));
        }
    });
    BooleanBuffer::new(words.into(), 0, left.len())
}

/// Stores answers as bytes first: compilers vectorize that loop, but not one that shifts bits.
#[inline(always)]
fn pack(answers: impl Iterator<Item = bool>) -> u64 {
    /// Multiplying by this gathers the low bits of eight bytes in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut bytes = [0; WORD_BITS];
    bytes.iter_mut().zip(answers).for_each(|(byte, answer)| *byte = u8::from(answer));
    let (octets, _) = bytes.as_chunks::<8>();
    u64::from_ne_bytes(std::array::from_fn(|index| {
        (u64::from_le_bytes(octets[index]).wrapping_mul(GATHER) >> 56) as u8
    }))
}
