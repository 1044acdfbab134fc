//! Between bitmaps, given as words with their lowest bit first, and lists of 32-bit values.

/// For each byte, the positions of its set bits.
static POSITIONS: [[u32; 8]; 256] = by_byte(false);
/// For each bit of each byte, the number of set bits below it.
static RANKS: [[u32; 8]; 256] = by_byte(true);

const fn by_byte(ranks: bool) -> [[u32; 8]; 256] {
    let mut table = [[0; 8]; 256];
    let mut at = 0_usize;
    while at < 256 * 8 {
        let (byte, bit) = (at / 8, at % 8);
        let rank = (byte & ((1 << bit) - 1)).count_ones();
        if ranks {
            table[byte][bit] = rank;
        } else if byte >> bit & 1 == 1 {
            table[byte][rank as usize] = bit as u32;
        }
        at += 1;
    }
    table
}

/// The positions of the set bits, of which there are `count`. Each step writes more positions than
/// it may have, for the next to overwrite, and so needs no branch on a bit.
pub fn set_positions(words: impl Iterator<Item = u64>, count: usize) -> Vec<u32> {
    const FEW: usize = 4;
    let mut positions = vec![0; count + 8];
    crate::widest!({
        let mut found = 0;
        for (mut word, first) in words.zip((0_u32..).step_by(64)) {
            let set = word.count_ones() as usize;
            if set <= FEW {
                for position in &mut positions[found..found + FEW] {
                    *position = first + word.trailing_zeros();
                    word &= word.wrapping_sub(1);
                }
                found += set;
                continue;
            }
            for (byte, first) in word.to_le_bytes().into_iter().zip((first..).step_by(8)) {
                let of_byte = POSITIONS[usize::from(byte)].map(|position| first + position);
                positions[found..found + 8].copy_from_slice(&of_byte);
                found += byte.count_ones() as usize;
            }
        }
    });
    positions.truncate(count);
    positions
}

/// Gives one of `dense`, in order, to each set bit. An unset bit gets that of another bit, or 0.
pub fn spread(mut dense: Vec<u32>, words: impl Iterator<Item = u64>, bits: usize) -> Vec<u32> {
    dense.extend([0; 8]);
    let mut values = vec![0; bits.next_multiple_of(64)];
    #[cfg(target_arch = "x86_64")]
    let cpu = crate::avx2::Cpu::detect();
    crate::widest!({
        let mut next = 0;
        for (values, word) in values.as_chunks_mut::<64>().0.iter_mut().zip(words) {
            for (values, byte) in values.as_chunks_mut().0.iter_mut().zip(word.to_le_bytes()) {
                let source: [u32; 8] = *dense[next..].first_chunk().expect("a value for each bit");
                let ranks = RANKS[usize::from(byte)];
                next += byte.count_ones() as usize;
                #[cfg(target_arch = "x86_64")]
                if let Some(cpu) = cpu {
                    *values = cpu.permute(source, ranks);
                    continue;
                }
                *values = ranks.map(|rank| source[rank as usize % 8]);
            }
        }
    });
    values.truncate(bits);
    values
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn positions_and_spreading_agree_with_single_bits() {
        let mut random = StdRng::seed_from_u64(2);
        for share in [0.0, 0.02, 0.1, 0.5, 0.95, 1.0] {
            for length in [0, 1, 63, 64, 65, 1000] {
                let bits: Vec<bool> = (0..length).map(|_| random.random_bool(share)).collect();
                let word =
                    |bits: &[bool]| bits.iter().rfold(0, |word, &b| word << 1 | u64::from(b));
                let words = || bits.chunks(64).map(word);
                let expected: Vec<u32> = (0..length).filter(|&at| bits[at as usize]).collect();
                assert_eq!(set_positions(words(), expected.len()), expected);

                let values = spread(expected.clone(), words(), bits.len());
                assert_eq!(values.len(), bits.len());
                assert!(expected.iter().all(|&at| values[at as usize] == at));
                assert!(values.iter().all(|value| *value == 0 || expected.contains(value)));
            }
        }
    }
}
