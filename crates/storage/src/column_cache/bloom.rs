//! A Bloom filter for each block of a segment: a byte for each row, and four bits of one word for a value.

use super::BLOCK_ROWS;

const ROWS_PER_WORD: usize = 8;

/// These hashes are stored, so they are not those of a library that may change them.
pub(super) fn hash_of_code(code: u64) -> u64 {
    let product = u128::from(code ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

pub(super) fn hash_of_bytes(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let words = words.iter().map(|word| u64::from_le_bytes(*word)).chain([last]);
    words.fold(bytes.len() as u64, |hash, word| hash_of_code(hash ^ word))
}

/// The word within a segment's that has a value of this block, and the value's bits there.
fn place(word_count: usize, block: usize, hash: u64) -> (usize, u64) {
    let first = block * (BLOCK_ROWS / ROWS_PER_WORD);
    let words = (word_count - first).min(BLOCK_ROWS / ROWS_PER_WORD) as u64;
    let bits = [0, 6, 12, 18].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
    (first + (((hash >> 32) * words) >> 32) as usize, bits)
}

/// Of the hash of each row.
pub(super) fn build(hashes: impl Iterator<Item = u64>, rows: usize) -> Vec<u64> {
    let mut words = vec![0; rows.div_ceil(ROWS_PER_WORD)];
    for (row, hash) in hashes.enumerate() {
        let (at, bits) = place(words.len(), row / BLOCK_ROWS, hash);
        words[at] |= bits;
    }
    words
}

pub(super) fn may_hold(words: &[u64], block: usize, hash: u64) -> bool {
    let (at, bits) = place(words.len(), block, hash);
    words[at] & bits == bits
}
