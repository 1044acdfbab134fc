//! Parquet's mix of repeated and bit-packed runs, which holds dictionary keys and levels.
//!
//! Runs are often only a few values long. Each is therefore written in whole blocks, beyond its
//! end, and the next run overwrites the excess.

use std::hint::select_unpredictable;
use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer};
use bytes::Bytes;
use nyala_simd::{Unpacker, widest};

use crate::formats::Problem;

const TRUNCATED: &str = "a page holds fewer values than it claims";
/// The values that are written at once for a repeated run.
const BLOCK: usize = 32;
/// Where more than one value in so many is wanted, unpacking all is faster than picking.
const DENSE_PERIOD: usize = 8;
/// The bits of a word that are left when it is shifted to a position within a byte.
const WORD_BITS: usize = 56;

/// Reads forward only.
pub(super) struct Hybrid {
    data: Bytes,
    bit_width: usize,
    unpacker: Unpacker,
    run: Run,
}

#[derive(Clone, Copy, Default)]
struct Run {
    is_packed: bool,
    /// Of its values in the data, and of the next run's header.
    offset: usize,
    next_header: usize,
    /// Which values it holds.
    start: usize,
    end: usize,
}

impl Run {
    #[inline(always)]
    fn following(self, data: &[u8], bit_width: usize) -> Option<Self> {
        let (mut header, mut offset) = (0, self.next_header);
        for shift in [0, 7, 14, 21, 28] {
            let byte = *data.get(offset)?;
            offset += 1;
            header |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let (is_packed, length) = (header & 1 == 1, header >> 1);
        let mut count = select_unpredictable(is_packed, length * 8, length);
        let bytes = select_unpredictable(is_packed, length * bit_width, bit_width.div_ceil(8));
        if offset + bytes > data.len() {
            // Some writers leave out the padding of the last group.
            count = is_packed.then(|| (data.len() - offset) * 8 / bit_width)?;
        }
        let (start, next_header) = (self.end, offset + bytes);
        Some(Self { is_packed, offset, next_header, start, end: start + count })
    }

    /// The run that holds the value at `position`.
    #[inline(always)]
    fn holding(mut self, position: usize, data: &[u8], bit_width: usize) -> Option<Self> {
        while position >= self.end {
            self = self.following(data, bit_width)?;
        }
        Some(self)
    }
}

impl Hybrid {
    pub fn new(data: Bytes, bit_width: u8) -> Result<Self, Problem> {
        if bit_width > 32 {
            return Err(format!("a page claims keys of {bit_width} bits").into());
        }
        let bit_width = usize::from(bit_width);
        Ok(Self { data, bit_width, unpacker: Unpacker::new(bit_width), run: Run::default() })
    }

    /// The first `count` values, which are one bit wide.
    pub fn read_bits(self, count: usize) -> Result<BooleanBuffer, Problem> {
        let data = &self.data[..];
        let mut bits = vec![0_u8; count / 8 + 16];
        let filled = widest!({
            let (mut run, mut position) = (Run::default(), 0);
            while position < count {
                run = run.holding(position, data, 1)?;
                let read = select_unpredictable(run.is_packed, (position - run.start) / 8, 0);
                let word = word_at(data, run.offset + read);
                let word = select_unpredictable(run.is_packed, word, (word & 1).wrapping_neg());
                let (bytes, shift) = (&mut bits[position / 8..][..8], position % 8);
                let earlier = u64::from(bytes[0]) & ((1 << shift) - 1);
                bytes.copy_from_slice(&(earlier | word << shift).to_le_bytes());
                position = run.end.min(position + WORD_BITS);
            }
            Some(())
        });
        filled.ok_or(TRUNCATED)?;
        Ok(BooleanBuffer::new(Buffer::from_vec(bits), 0, count))
    }

    /// The first `count` values, none of which may exceed `max`.
    pub fn read_levels(mut self, count: usize, max: u8) -> Result<Vec<u8>, Problem> {
        let mut levels = Vec::new();
        while levels.len() < count {
            let block = self.read(levels.len()..count.min(levels.len() + 4096))?;
            if block.iter().fold(0, |highest, &level| level.max(highest)) > max.into() {
                return Err("a page has a level that is deeper than its schema".into());
            }
            levels.extend(block.iter().map(|&level| level as u8));
        }
        Ok(levels)
    }

    pub fn read(&mut self, wanted: Range<usize>) -> Result<Vec<u32>, Problem> {
        let (data, bit_width, unpacker) = (&self.data[..], self.bit_width, self.unpacker);
        let (mut run, mut values) = (self.run, vec![0; wanted.len() + BLOCK]);
        let last_run = widest!({
            let mut position = wanted.start;
            while position < wanted.end {
                run = run.holding(position, data, bit_width)?;
                let (stored, skipped) = (&data[run.offset..], position - run.start);
                let out = &mut values[position - wanted.start..];
                let mut count = run.end.min(wanted.end) - position;
                if !run.is_packed {
                    let block = [unpacker.value(stored, 0); BLOCK];
                    out[..BLOCK].copy_from_slice(&block);
                    for start in (BLOCK..count).step_by(BLOCK) {
                        out[start..start + BLOCK].copy_from_slice(&block);
                    }
                } else if skipped % 8 > 0 {
                    (out[0], count) = (unpacker.value(stored, skipped), 1);
                } else {
                    let mut offset = skipped / 8 * bit_width;
                    for group in &mut out.as_chunks_mut().0[..count.div_ceil(8)] {
                        *group = unpacker.group(&stored[offset..]);
                        offset += bit_width;
                    }
                }
                position += count;
            }
            Some(run)
        });
        self.run = last_run.ok_or(TRUNCATED)?;
        values.truncate(wanted.len());
        Ok(values)
    }

    /// The values at `positions`, which ascend.
    pub fn read_at(&mut self, positions: &[u32]) -> Result<Vec<u32>, Problem> {
        let Some((&first, &last)) = positions.first().zip(positions.last()) else {
            return Ok(Vec::new());
        };
        let span = first as usize..last as usize + 1;
        if positions.len() * DENSE_PERIOD > span.len() {
            let all = self.read(span)?;
            return Ok(positions.iter().map(|position| all[(position - first) as usize]).collect());
        }
        let (data, bit_width, unpacker) = (&self.data[..], self.bit_width, self.unpacker);
        let (mut run, mut values) = (self.run, vec![0; positions.len()]);
        let last_run = widest!({
            for (value, &position) in values.iter_mut().zip(positions) {
                run = run.holding(position as usize, data, bit_width)?;
                let index = select_unpredictable(run.is_packed, position as usize - run.start, 0);
                *value = unpacker.value(&data[run.offset..], index);
            }
            Some(run)
        });
        self.run = last_run.ok_or(TRUNCATED)?;
        Ok(values)
    }
}

/// Bytes beyond the end are zeros.
#[inline(always)]
fn word_at(data: &[u8], offset: usize) -> u64 {
    match data[offset..].first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => data[offset..].iter().rfold(0, |high, &low| high << 8 | u64::from(low)),
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Runs of random kinds and lengths, and the values that they hold.
    fn random_runs(bit_width: u8, random: &mut StdRng) -> (Bytes, Vec<u32>) {
        let mask = ((1_u64 << bit_width) - 1) as u32;
        let (mut data, mut values) = (Vec::new(), Vec::new());
        for _ in 0..30 {
            let longest = if random.random_bool(0.2) { 200 } else { 4 };
            let (length, is_packed) = (random.random_range(0..longest), random.random_bool(0.5));
            let header = length << 1 | usize::from(is_packed);
            data.extend(match header {
                0..128 => vec![header as u8],
                _ => vec![header as u8 | 0x80, (header >> 7) as u8],
            });
            if is_packed {
                let run: Vec<_> = (0..length * 8).map(|_| random.random::<u32>() & mask).collect();
                let bits = run.iter().flat_map(|v| (0..bit_width).map(move |b| v >> b & 1 == 1));
                data.extend(
                    &BooleanBuffer::from_iter(bits).values()[..length * bit_width as usize],
                );
                values.extend(run);
            } else {
                let value = random.random::<u32>() & mask;
                data.extend(&value.to_le_bytes()[..usize::from(bit_width.div_ceil(8))]);
                values.extend(vec![value; length]);
            }
        }
        (data.into(), values)
    }

    #[test]
    fn every_width_reads_any_ranges_and_positions() {
        let mut random = StdRng::seed_from_u64(3);
        for bit_width in 0..=32 {
            let (data, expected) = random_runs(bit_width, &mut random);
            let mut hybrid = Hybrid::new(data, bit_width).unwrap();
            let mut start = 0;
            while start < expected.len() {
                let range = start..expected.len().min(start + random.random_range(0..300));
                start = range.end + random.random_range(0..3);
                let share = [0.03, 0.5, 1.0][random.random_range(0..3)];
                let picked = range.clone().filter(|_| random.random_bool(share));
                let positions: Vec<_> = picked.map(|at| at as u32).collect();
                let got = if share < 1.0 { hybrid.read_at(&positions) } else { hybrid.read(range) };
                let wanted: Vec<_> = positions.iter().map(|&at| expected[at as usize]).collect();
                assert_eq!(got.unwrap(), wanted, "width {bit_width}");
            }
            assert!(hybrid.read_at(&[expected.len() as u32]).is_err());
        }
    }

    #[test]
    fn single_bits_are_read_as_a_bitmap() {
        let mut random = StdRng::seed_from_u64(4);
        for _ in 0..50 {
            let (data, expected) = random_runs(1, &mut random);
            let read = |count| Hybrid::new(data.clone(), 1).unwrap().read_bits(count);
            for count in [expected.len() / 3, expected.len()] {
                let bits: Vec<_> = read(count).unwrap().iter().map(u32::from).collect();
                assert_eq!(bits, expected[..count]);
            }
            assert!(read(expected.len() + 1).is_err());
        }
    }
}
