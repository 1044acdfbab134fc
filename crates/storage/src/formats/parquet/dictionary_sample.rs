//! What a chunk's dictionary tells about the distinct values of its column.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;

use bytes::Bytes;
use foldhash::quality::FixedState;
use parquet::basic::Type as Physical;
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;

use super::guarded;
use super::pages::{Pages, chunk_range};
use super::plain::{Picks, Plain};

/// Hashes kept of each dictionary: enough to see an overlap of one value in a few hundred.
const KEPT_HASHES: u64 = 4096;
/// Writers stop adding to a dictionary at about 1 MB, and write the remaining values plainly.
const FULL_DICTIONARY_BYTES: usize = 1_000_000;

/// Where the chunk's dictionary lies in its file, if it has one.
pub(crate) fn dictionary_range(chunk: &ColumnChunkMetaData, file_bytes: u64) -> Option<Range<u64>> {
    let whole = chunk_range(chunk, file_bytes).ok()?;
    let end = u64::try_from(chunk.data_page_offset()).ok()?;
    (whole.start < end && end <= whole.end).then_some(whole.start..end)
}

pub(crate) struct DictionarySample {
    pub value_count: u64,
    pub average_bytes: f64,
    /// The chunk may have more distinct values than its dictionary.
    pub is_full: bool,
    /// The hashes of the values, where they are no greater than `hash_limit`.
    hashes: HashSet<u64, FixedState>,
    hash_limit: u64,
}

impl DictionarySample {
    /// `bytes` are those of [`dictionary_range`].
    pub fn read(chunk: &ColumnChunkMetaData, bytes: Bytes) -> Option<Self> {
        let page = guarded(|| Pages::new(chunk, bytes)?.read()).ok()?;
        let Page::DictionaryPage { buf, num_values: count @ 1.., .. } = page else { return None };
        let width =
            (chunk.column_type() != Physical::BYTE_ARRAY).then(|| buf.len() / count as usize);
        let hash_limit = (u64::MAX / u64::from(count)).saturating_mul(KEPT_HASHES);
        let (mut hashes, mut total_bytes) = (HashSet::default(), 0);
        let is_full = buf.len() >= FULL_DICTIONARY_BYTES;
        let all = Picks::Range(0..buf.len().min(count as usize));
        let visit = |value: &[u8], _| {
            total_bytes += value.len();
            let hash = FixedState::default().hash_one(value);
            if hash <= hash_limit {
                hashes.insert(hash);
            }
        };
        Plain::new(buf).each(width, &all, visit).ok()?;
        let average_bytes = total_bytes as f64 / f64::from(count);
        Some(Self { value_count: count.into(), average_bytes, is_full, hashes, hash_limit })
    }

    /// The share of these values that `other` holds too.
    pub fn share_in(&self, other: &Self) -> f64 {
        let compared = self.hashes.iter().filter(|&&hash| hash <= other.hash_limit);
        let shared = compared.clone().filter(|hash| other.hashes.contains(hash)).count();
        shared as f64 / compared.count().max(1) as f64
    }
}
