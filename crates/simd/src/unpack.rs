//! Unpacks integers of up to 32 bits that lie back to back, lowest bit first.

#[cfg(target_arch = "x86_64")]
use crate::avx2::Cpu;

/// The widest group of eight values, and room for a whole word at its last one.
const LOADED_BYTES: usize = 40;

#[derive(Clone, Copy)]
pub struct Unpacker {
    bit_width: usize,
    mask: u32,
    #[cfg(target_arch = "x86_64")]
    shuffle: Option<Shuffle>,
}

/// Where each of a group's values lies, in the half of the input that its lane can reach.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
struct Shuffle {
    cpu: Cpu,
    bytes: [u8; 32],
    shifts: [u32; 8],
}

impl Unpacker {
    /// # Panics
    /// If the width is above 32.
    pub fn new(bit_width: usize) -> Self {
        assert!(bit_width <= 32);
        Self {
            bit_width,
            mask: ((1_u64 << bit_width) - 1) as u32,
            // A wider value can span five bytes.
            #[cfg(target_arch = "x86_64")]
            shuffle: Cpu::detect().filter(|_| bit_width <= 25).map(|cpu| {
                let first_bit = |lane: usize| lane * bit_width - lane / 4 * (bit_width / 2 * 8);
                Shuffle {
                    cpu,
                    bytes: std::array::from_fn(|at| (first_bit(at / 4) / 8 + at % 4) as u8),
                    shifts: std::array::from_fn(|lane| (first_bit(lane) % 8) as u32),
                }
            }),
        }
    }

    /// The first eight values of `packed`. Bits beyond its end are zeros.
    #[inline(always)]
    pub fn group(&self, packed: &[u8]) -> [u32; 8] {
        let Some(loaded) = packed.first_chunk::<LOADED_BYTES>() else {
            return self.last_group(packed);
        };
        #[cfg(target_arch = "x86_64")]
        if let Some(Shuffle { cpu, bytes, shifts }) = self.shuffle {
            let half = |start: usize| std::array::from_fn(|index| loaded[start + index]);
            let halves = [half(0), half(self.bit_width / 2 % 16)];
            return cpu.extract(halves, bytes, shifts, self.mask);
        }
        std::array::from_fn(|index| self.value(loaded, index))
    }

    #[cold]
    fn last_group(&self, packed: &[u8]) -> [u32; 8] {
        std::array::from_fn(|index| self.value(packed, index))
    }

    #[inline(always)]
    pub fn value(&self, packed: &[u8], index: usize) -> u32 {
        let bit = index * self.bit_width;
        let rest = packed.get(bit / 8..).unwrap_or_default();
        let word = match rest.first_chunk() {
            Some(bytes) => u64::from_le_bytes(*bytes),
            None => rest.iter().rfold(0, |high, &low| high << 8 | u64::from(low)),
        };
        (word >> (bit % 8)) as u32 & self.mask
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn groups_of_every_width_agree_with_single_bits() {
        let mut random = StdRng::seed_from_u64(1);
        for (bit_width, length) in (0..=32).flat_map(|width| [(width, 64), (width, width / 2)]) {
            let packed: Vec<u8> = (0..length).map(|_| random.random()).collect();
            let bit = |at: usize| packed.get(at / 8).map_or(0, |b| u32::from(b >> (at % 8) & 1));
            let value = |index| (0..bit_width).map(|at| bit(index * bit_width + at) << at).sum();
            let (expected, unpacker) = (std::array::from_fn(value), Unpacker::new(bit_width));
            assert_eq!(unpacker.group(&packed), expected, "width {bit_width}");
            assert_eq!(unpacker.last_group(&packed), expected, "width {bit_width}");
        }
    }
}
