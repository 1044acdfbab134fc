//! Decompresses Snappy, the codec of most Parquet files and a quarter of the time of their scans.
//!
//! Columns compress to a short literal and a short copy in turn. A loop for just that pair is about
//! a third faster than the `snap` crate's, and here no buffer is cleared first.

use std::ptr;

use bytes::Bytes;

use crate::formats::Problem;

const CORRUPT: &str = "a page is not valid Snappy";
/// No element gives more than 64 bytes for 3.
const MAX_EXPANSION: usize = 22;
/// More than one turn of the fast loop reads or writes.
const MARGIN: usize = 96;

/// For each tag, the element's length and the high bits of a copy's distance.
static TAGS: [(u16, u16); 256] = {
    let mut tags = [(0, 0); 256];
    let mut tag = 0;
    while tag < 256 {
        tags[tag as usize] =
            if tag & 3 == 1 { ((tag >> 2 & 7) + 4, tag >> 5 << 8) } else { ((tag >> 2) + 1, 0) };
        tag += 1;
    }
    tags
};

pub(super) fn decompress(block: &Bytes) -> Result<Bytes, Problem> {
    let length = snap::raw::decompress_len(block).map_err(|_| CORRUPT)?;
    let mut read = 1 + block.iter().position(|byte| *byte < 0x80).ok_or(CORRUPT)?;
    if length > block.len() * MAX_EXPANSION {
        return Err(CORRUPT.into());
    }
    // What did not compress is one literal, which need not be copied.
    if let Some((Element::Literal(bytes), end)) = element(block, read)
        && (bytes.len(), end) == (length, block.len())
    {
        return Ok(block.slice_ref(bytes));
    }
    let mut out = Vec::with_capacity(length);
    loop {
        read = copy_short_elements(block, read, &mut out);
        if read == block.len() {
            return if out.len() == length { Ok(out.into()) } else { Err(CORRUPT.into()) };
        }
        let (next, end) = element(block, read).ok_or(CORRUPT)?;
        read = end;
        match next {
            Element::Literal(bytes) if out.len() + bytes.len() <= length => out.extend(bytes),
            Element::Copy { count, distance }
                if out.len() + count <= length && (1..=out.len()).contains(&distance) =>
            {
                // A copy that overlaps itself repeats a pattern, which doubles with each step.
                let (start, end) = (out.len() - distance, out.len() + count);
                while out.len() < end {
                    out.extend_from_within(start..out.len().min(start + end - out.len()));
                }
            }
            _ => return Err(CORRUPT.into()),
        }
    }
}

enum Element<'a> {
    Literal(&'a [u8]),
    Copy { count: usize, distance: usize },
}

/// The element that starts at `read`, and where it ends.
fn element(block: &[u8], read: usize) -> Option<(Element<'_>, usize)> {
    let tag = usize::from(*block.get(read)?);
    let (mut count, high_bits) = (usize::from(TAGS[tag].0), usize::from(TAGS[tag].1));
    let end = read + 1 + [count.saturating_sub(60), 1, 2, 4][tag & 3];
    let number = block.get(read + 1..end)?.iter().rfold(0, |high, &b| high << 8 | usize::from(b));
    if tag & 3 != 0 {
        return Some((Element::Copy { count, distance: high_bits + number }, end));
    }
    if count > 60 {
        count = number + 1;
    }
    Some((Element::Literal(block.get(end..end + count)?), end + count))
}

/// Appends elements until one is unusual or either buffer nears its end, and gives where it stopped.
fn copy_short_elements(block: &[u8], mut read: usize, out: &mut Vec<u8>) -> usize {
    let (source, target) = (block.as_ptr(), out.as_mut_ptr());
    let (mut written, capacity) = (out.len(), out.capacity());
    // SAFETY: a turn reads at most 20 bytes from `read` on and writes at most 80 from `written` on,
    // which `MARGIN` keeps within the buffers. A copy starts at least `count` bytes before `written`
    // and not before the buffer, so the bytes that count are initialized; the excess is untyped,
    // lies beyond the new `written`, and is overwritten later.
    unsafe {
        while read + MARGIN < block.len() && written + MARGIN < capacity {
            let mut tag = usize::from(*source.add(read));
            if tag & 3 == 0 {
                let count = (tag >> 2) + 1;
                if count > 16 {
                    break;
                }
                ptr::copy_nonoverlapping(source.add(read + 1), target.add(written), 16);
                (read, written) = (read + 1 + count, written + count);
                tag = usize::from(*source.add(read));
                if tag & 3 == 0 {
                    continue;
                }
            }
            let (width, (count, high_bits)) = (tag & 3, TAGS[tag]);
            let number = u16::from_le(source.add(read + 1).cast::<u16>().read_unaligned());
            let distance =
                usize::from(high_bits) + (usize::from(number) & ((1 << (8 * width)) - 1));
            let count = usize::from(count);
            if width == 3 || distance < count || distance > written {
                break;
            }
            let (from, to) = (target.add(written - distance), target.add(written));
            if count <= 16 {
                ptr::copy(from, to, 16)
            } else {
                ptr::copy(from, to, 64)
            }
            (read, written) = (read + 1 + width, written + count);
        }
        out.set_len(written);
    }
    read
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn random_column(random: &mut StdRng) -> Vec<u8> {
        let mut bytes = Vec::new();
        for _ in 0..random.random_range(0..12) {
            let (count, limit) = (random.random_range(0..400), 1_u64 << random.random_range(0..40));
            match random.random_range(0..3) {
                0 => (0..count)
                    .for_each(|_| bytes.extend(random.random_range(0..limit).to_le_bytes())),
                1 => bytes.extend((0..count).map(|_| random.random::<u8>())),
                _ => bytes.extend_from_within(bytes.len().saturating_sub(count)..),
            }
        }
        bytes
    }

    #[test]
    fn valid_and_damaged_blocks_read_as_the_snap_crate_reads_them() {
        let mut random = StdRng::seed_from_u64(5);
        for _ in 0..300 {
            let column = random_column(&mut random);
            let block = snap::raw::Encoder::new().compress_vec(&column).unwrap();
            assert_eq!(decompress(&block.clone().into()).unwrap(), column);
            for _ in 0..10 {
                let mut damaged = block.clone();
                damaged[random.random_range(0..block.len())] = random.random();
                damaged.truncate(
                    block.len() - usize::from(block.len() > 1 && random.random_bool(0.1)),
                );
                let expected = snap::raw::Decoder::new().decompress_vec(&damaged).ok();
                assert_eq!(decompress(&damaged.into()).ok().map(Vec::from), expected);
            }
        }
    }

    #[test]
    fn a_distance_may_take_four_bytes_and_a_length_cannot_outgrow_its_block() {
        let far_copy = [6, 1 << 2, b'a', b'b', 3 << 2 | 3, 2, 0, 0, 0];
        assert_eq!(decompress(&far_copy.to_vec().into()).unwrap(), b"ababab"[..]);
        assert!(decompress(&vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0, 1].into()).is_err());
    }
}
