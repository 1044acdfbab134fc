//! The index of a primary-key table's file: the positions of its rows, by the hashes of their keys.
//!
//! It lies between the row groups and the footer, where other readers do not look. All numbers are
//! little-endian. First come `2^bits + 1` u32, which say where the entries of each value of a hash's
//! leading `bits` start. The entries follow, as u64 in order. The footer's property is `1 OFFSET BITS`.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use parquet::file::metadata::KeyValue;

use super::Footer;
use crate::formats::FormatError;
use crate::{DataFile, Result, Snapshot};

const PROPERTY: &str = "nyala.key_index";
const POSITION_BITS: u32 = 22;
/// In one file.
pub const MAX_INDEXED_ROWS: usize = 1 << POSITION_BITS;
/// What is read for one key is about a page of memory.
const BUCKET_ENTRIES: usize = 256;
/// Buckets this close are read as one range.
const MAX_GAP_BUCKETS: usize = 4;
/// Bounds what is held at once.
const MAX_BUCKETS_AT_ONCE: usize = 2048;

/// The leading 42 bits of a hash, and then a position. Different keys may have the same hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct IndexEntry(u64);

impl IndexEntry {
    pub fn new(hash: u64, position: usize) -> Self {
        Self(Self(hash).hash() | position as u64)
    }

    pub fn hash(self) -> u64 {
        self.0 >> POSITION_BITS << POSITION_BITS
    }

    pub fn position(self) -> u32 {
        (self.0 ^ self.hash()) as u32
    }
}

pub(crate) struct KeyIndex<'a> {
    snapshot: &'a Snapshot,
    file: &'a DataFile,
    offset: u64,
    bits: u32,
    rows: u64,
}

fn bucket_of(hash: u64, bits: u32) -> usize {
    hash.unbounded_shr(u64::BITS - bits) as usize
}

impl<'a> KeyIndex<'a> {
    /// The bytes that are to stand at `offset`, and the property that tells of them.
    pub(super) fn encode(mut entries: Vec<IndexEntry>, offset: usize) -> (Vec<u8>, KeyValue) {
        entries.sort_unstable();
        let bits = entries.len().div_ceil(BUCKET_ENTRIES).next_power_of_two().ilog2();
        let start_of =
            |bucket| entries.partition_point(|entry| bucket_of(entry.0, bits) < bucket) as u32;
        let mut bytes = Vec::from_iter((0..=1 << bits).map(start_of).flat_map(u32::to_le_bytes));
        bytes.extend(entries.iter().flat_map(|entry| entry.0.to_le_bytes()));
        (bytes, KeyValue::new(PROPERTY.to_owned(), format!("1 {offset} {bits}")))
    }

    /// `None` for a file that another program wrote.
    pub fn of(snapshot: &'a Snapshot, file: &'a DataFile, footer: &Footer) -> Option<Self> {
        let property =
            footer.file_metadata().key_value_metadata()?.iter().find(|it| it.key == PROPERTY)?;
        let (offset, bits) = property.value.as_ref()?.strip_prefix("1 ")?.split_once(' ')?;
        let offset = offset.parse().ok().filter(|offset| *offset < file.bytes)?;
        let bits = bits.parse().ok().filter(|bits| *bits <= POSITION_BITS)?;
        Some(Self { snapshot, file, offset, bits, rows: footer.file_metadata().num_rows() as u64 })
    }

    pub fn row_count(&self) -> u64 {
        self.rows
    }

    /// All those whose hashes are in the range, in order.
    pub async fn entries(&self, hashes: RangeInclusive<u64>) -> Result<Vec<IndexEntry>> {
        let buckets =
            bucket_of(*hashes.start(), self.bits)..bucket_of(*hashes.end(), self.bits) + 1;
        let pieces = self.read(&[buckets]).await?;
        let entries = pieces.iter().flat_map(|bytes| bytes.as_chunks().0).map(entry_of);
        Ok(entries.filter(|entry| hashes.contains(&entry.hash())).collect())
    }

    /// Those that have one of the hashes, which are in order.
    pub async fn find(&self, hashes: &[u64]) -> Result<Vec<IndexEntry>> {
        let (mut found, bucket) = (Vec::new(), |hash: &u64| bucket_of(*hash, self.bits));
        for hashes in hashes
            .chunk_by(|a, b| bucket(a) / MAX_BUCKETS_AT_ONCE == bucket(b) / MAX_BUCKETS_AT_ONCE)
        {
            let groups =
                Vec::from_iter(hashes.chunk_by(|a, b| bucket(b) - bucket(a) <= MAX_GAP_BUCKETS));
            let buckets =
                groups.iter().map(|group| bucket(&group[0])..bucket(&group[group.len() - 1]) + 1);
            for (group, bytes) in groups.iter().zip(self.read(&Vec::from_iter(buckets)).await?) {
                let mut rest = bytes.as_chunks().0;
                for hash in group.iter().map(|&hash| IndexEntry(hash).hash()) {
                    let is_before = |entry: &[u8; 8]| entry_of(entry).hash() < hash;
                    // The next hash is mostly near, and a search of all the rest would miss the cache.
                    let mut reach = 16;
                    while rest.get(reach).is_some_and(is_before) {
                        (rest, reach) = (&rest[reach..], reach * 2);
                    }
                    rest = &rest[rest[..reach.min(rest.len())].partition_point(is_before)..];
                    let before = found.len();
                    found
                        .extend(rest.iter().map(entry_of).take_while(|entry| entry.hash() == hash));
                    rest = &rest[found.len() - before..];
                }
            }
        }
        Ok(found)
    }

    /// The entries of each range of buckets. The ranges are in order, and there is one at least.
    async fn read(&self, buckets: &[Range<usize>]) -> Result<Vec<Bytes>> {
        let (first, last) = (buckets[0].start, buckets[buckets.len() - 1].end);
        let place_of = |bucket: usize| self.offset + 4 * bucket as u64;
        let directory = place_of(first)..place_of(last + 1);
        let starts = self.snapshot.read(self.file, &[directory]).await?.remove(0);
        let start_of = |bucket: usize| {
            let start = u64::from(u32::from_le_bytes(*starts.as_chunks().0.get(bucket - first)?));
            (start <= self.rows).then_some(place_of((1 << self.bits) + 1) + 8 * start)
        };
        let ranges = buckets
            .iter()
            .map(|it| Some(start_of(it.start)?..start_of(it.end)?).filter(|it| it.start <= it.end));
        let ranges = ranges.collect::<Option<Vec<_>>>();
        let ranges =
            ranges.ok_or_else(|| FormatError::file(&self.file.url, "its key index is corrupt"))?;
        // Remote stores refuse a range without bytes.
        let filled = Vec::from_iter(ranges.iter().filter(|range| !range.is_empty()).cloned());
        let mut pieces = self.snapshot.read(self.file, &filled).await?.into_iter();
        Ok(ranges
            .iter()
            .map(|range| if range.is_empty() { None } else { pieces.next() }.unwrap_or_default())
            .collect())
    }
}

fn entry_of(bytes: &[u8; 8]) -> IndexEntry {
    IndexEntry(u64::from_le_bytes(*bytes))
}
