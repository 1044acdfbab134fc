//! The index from a key to the build rows that have it.
//!
//! Each distinct key has one slot, which links to the first of its rows; each row links to the
//! next with the same key. Keys of a dense range are their own slot numbers. Others go in an
//! open-addressed table whose slots carry a tag, so that a miss seldom reads a key.
//!
//! Several tasks insert at once, through atomics. Lookups begin only when all have finished.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use datafusion_common::Result;

use super::keys::{BuildKey, Packing};
use crate::key_codes::KeyCodes;
use crate::key_words::{KeyColumn, hash_codes, mix};

/// A build row's number plus one, or [`END`].
pub(super) type Link = u32;
pub(super) const END: Link = 0;

/// A direct index this small stays in cache, so it is used however sparse it is.
const SMALL_DIRECT_SLOTS: u64 = 1 << 18;
/// At this density a direct index is as large as the hash table can be.
const MAX_DIRECT_SLOTS_PER_ROW: u64 = 8;
/// A hash table that stays in cache is kept emptier, since collisions are then its main cost.
const SMALL_HASH_ROWS: usize = 1 << 13;

pub(super) struct Table {
    index: Index,
    /// Indexed by row. Empty if no key has a second row, or if one row for each key will do.
    next: Vec<AtomicU32>,
    size_bytes: usize,
}

enum Index {
    Direct { packing: Packing, heads: Vec<AtomicU32> },
    Hashed(Hashed),
}

struct Hashed {
    /// A power of two of them, at most half in use: a tag in the high half, a link in the low.
    slots: Vec<AtomicU64>,
    identity: Identity,
}

/// What proves that a slot with the right tag is the key's.
enum Identity {
    /// Nothing more: the tag is the whole packed code.
    Tag(Packing),
    /// The packed code of the slot's row.
    Code(Packing, Vec<AtomicU64>),
    /// The keys of the slot's row.
    Columns(Vec<KeyColumn>),
}

impl Table {
    /// An empty table for `rows` build rows. Unless `chained`, it keeps one row for each key.
    /// A small one may take up to `spare_bytes` more than it needs, to be faster. `reserve` is asked
    /// for the bytes before they are allocated.
    pub fn new(
        keys: &[BuildKey],
        rows: usize,
        chained: bool,
        spare_bytes: usize,
        reserve: impl Fn(usize) -> Result<()>,
    ) -> Result<Self> {
        let mut size_bytes = 0;
        let mut allot = |count: usize, width_bytes: usize| {
            size_bytes += count * width_bytes;
            reserve(count * width_bytes).map(|()| count)
        };
        let direct_limit = SMALL_DIRECT_SLOTS
            .min(spare_bytes as u64 / 4)
            .max(rows as u64 * MAX_DIRECT_SLOTS_PER_ROW);
        let index = match Packing::new(keys) {
            Some(packing) if packing.size <= direct_limit => {
                Index::Direct { heads: zeroed_links(allot(packing.size as usize, 4)?), packing }
            }
            packing => {
                let identity = match packing {
                    Some(packing) if packing.size <= 1 << 32 => Identity::Tag(packing),
                    Some(packing) => Identity::Code(packing, zeroed_words(allot(rows, 8)?)),
                    None => {
                        let width_of = |key: &BuildKey| key.values.data_type().primitive_width();
                        let widened =
                            keys.iter().filter(|key| width_of(key).is_some_and(|w| w < 8));
                        allot(rows * widened.count(), 8)?;
                        Identity::Columns(
                            keys.iter().map(|key| KeyColumn::new(&key.values)).collect(),
                        )
                    }
                };
                let slots_per_row =
                    if rows <= SMALL_HASH_ROWS.min(spare_bytes / 128) { 8 } else { 2 };
                let count = (rows.max(1) * slots_per_row).next_power_of_two();
                Index::Hashed(Hashed { slots: zeroed_words(allot(count, 8)?), identity })
            }
        };
        let next = zeroed_links(allot(if chained { rows } else { 0 }, 4)?);
        Ok(Self { index, next, size_bytes })
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn slot_count(&self) -> usize {
        match &self.index {
            Index::Direct { heads, .. } => heads.len(),
            Index::Hashed(hashed) => hashed.slots.len(),
        }
    }

    /// Whether the table holds on to the key columns.
    pub fn keeps_keys(&self) -> bool {
        matches!(self.index, Index::Hashed(Hashed { identity: Identity::Columns(_), .. }))
    }

    /// Inserts those of `rows` that are `eligible`, last first, so that chains run forwards.
    /// `alone` promises that no other task inserts meanwhile. Returns whether a key came twice.
    pub fn insert(
        &self,
        keys: &[ArrayRef],
        rows: Range<usize>,
        eligible: Option<&NullBuffer>,
        alone: bool,
    ) -> bool {
        let keys: Vec<_> = keys.iter().map(|key| key.slice(rows.start, rows.len())).collect();
        let codes = self.codes(&keys, rows.len());
        let entries = rows.zip(&codes).rev();
        let entries = entries.filter(|(row, _)| eligible.is_none_or(|rows| rows.is_valid(*row)));
        let mut found_duplicate = false;
        let mut chain = |row: usize, displaced: Link| {
            if displaced != END && !self.next.is_empty() {
                self.next[row].store(displaced, Relaxed);
                found_duplicate = true;
            }
        };
        // An atomic exchange stalls until its slot is in cache, so plain loads, whose misses
        // overlap, fetch the slots first.
        match &self.index {
            Index::Direct { heads, .. } if alone || self.next.is_empty() => {
                for (row, &code) in entries {
                    let head = &heads[code as usize];
                    chain(row, head.load(Relaxed));
                    head.store(row as Link + 1, Relaxed);
                }
            }
            Index::Direct { heads, .. } => {
                black_box(codes.iter().fold(0, |all, &c| all | heads[c as usize].load(Relaxed)));
                for (row, &code) in entries {
                    chain(row, heads[code as usize].swap(row as Link + 1, Relaxed));
                }
            }
            Index::Hashed(hashed) => {
                black_box(codes.iter().fold(0, |all, &code| all | hashed.home_slot(code)));
                entries.for_each(|(row, &code)| chain(row, hashed.insert(row, code)));
            }
        }
        found_duplicate
    }

    /// Frees the chains, once it is known that no key came twice.
    pub fn declare_unique(&mut self) {
        self.size_bytes -= size_of_val(self.next.as_slice());
        self.next = Vec::new();
    }

    pub fn is_unique(&self) -> bool {
        self.next.is_empty()
    }

    /// For each probe row, the first build row with the same keys.
    pub fn lookup(&self, keys: &[ArrayRef], rows: usize) -> Vec<Link> {
        match &self.index {
            Index::Direct { packing, heads } => {
                let heads = heads.as_slice();
                packing.map_codes(keys, rows, |code| heads[code as usize].load(Relaxed))
            }
            Index::Hashed(hashed) => {
                let lookup = |keys: &[ArrayRef], rows| hashed.lookup(keys, &self.codes(keys, rows));
                match KeyCodes::of(keys, rows) {
                    Some(codes) => codes.spread(&lookup(&codes.keys, codes.count())).collect(),
                    None => lookup(keys, rows),
                }
            }
        }
    }

    /// The next build row with the same keys as `row`.
    #[inline]
    pub fn after(&self, row: u32) -> Link {
        self.next.get(row as usize).map_or(END, |link| link.load(Relaxed))
    }

    fn codes(&self, keys: &[ArrayRef], rows: usize) -> Vec<u64> {
        match &self.index {
            Index::Direct { packing, .. } => packing.codes(keys, rows),
            Index::Hashed(hashed) => match &hashed.identity {
                Identity::Tag(packing) | Identity::Code(packing, _) => packing.codes(keys, rows),
                Identity::Columns(_) => hash_codes(keys, rows),
            },
        }
    }
}

impl Hashed {
    /// Makes `row` the first of its key, and returns the row that was.
    #[inline]
    fn insert(&self, row: usize, code: u64) -> Link {
        if let Identity::Code(_, codes) = &self.identity {
            codes[row].store(code, Relaxed);
        }
        let has_same_key = |other: usize| match &self.identity {
            Identity::Tag(_) => true,
            Identity::Code(_, codes) => codes[other].load(Relaxed) == code,
            Identity::Columns(columns) => columns.iter().all(|key| key.same(row, key, other)),
        };
        let entry = u64::from(tag(code)) << 32 | (row as u64 + 1);
        let mut position = self.home(code);
        loop {
            let slot = &self.slots[position];
            let taken = match slot.load(Acquire) {
                0 => slot.compare_exchange(0, entry, AcqRel, Acquire).err(),
                taken => Some(taken),
            };
            let Some(taken) = taken else { return END };
            if has_tag(taken, code) && has_same_key(taken as Link as usize - 1) {
                // A slot never changes its key, so whichever row it holds by now is a duplicate.
                return slot.swap(entry, AcqRel) as Link;
            }
            position = self.following(position);
        }
    }

    /// Works in passes, so that the cache misses of each overlap: slots, collisions, then keys.
    fn lookup(&self, keys: &[ArrayRef], codes: &[u64]) -> Vec<Link> {
        let homes: Vec<u64> = codes.iter().map(|&code| self.home_slot(code)).collect();
        let candidate = |(&slot, &code): (&u64, &u64)| {
            if (slot == 0) | has_tag(slot, code) { slot as Link } else { self.find(code, |_| true) }
        };
        let mut links: Vec<Link> = homes.iter().zip(codes).map(candidate).collect();
        match &self.identity {
            Identity::Tag(_) => {}
            Identity::Code(_, stored) => self.verify(&mut links, codes, |probe, build| {
                stored[build].load(Relaxed) == codes[probe]
            }),
            Identity::Columns(stored) => {
                let keys: Vec<_> = keys.iter().map(KeyColumn::new).collect();
                self.verify(&mut links, codes, |probe, build| {
                    keys.iter().zip(stored).all(|(key, stored)| key.same(probe, stored, build))
                });
            }
        }
        links
    }

    /// Corrects the rare links that lead to another key with the same tag.
    fn verify(&self, links: &mut [Link], codes: &[u64], same: impl Fn(usize, usize) -> bool) {
        for (probe, link) in links.iter_mut().enumerate() {
            if *link != END && !same(probe, *link as usize - 1) {
                *link = self.find(codes[probe], |build| same(probe, build));
            }
        }
    }

    #[inline]
    fn find(&self, code: u64, has_same_key: impl Fn(usize) -> bool) -> Link {
        let mut position = self.home(code);
        loop {
            let slot = self.slots[position].load(Relaxed);
            if slot == 0 || has_tag(slot, code) && has_same_key(slot as Link as usize - 1) {
                return slot as Link;
            }
            position = self.following(position);
        }
    }

    #[inline]
    fn home(&self, code: u64) -> usize {
        (mix(code) >> (64 - self.slots.len().trailing_zeros())) as usize
    }

    #[inline]
    fn home_slot(&self, code: u64) -> u64 {
        self.slots[self.home(code)].load(Relaxed)
    }

    #[inline]
    fn following(&self, position: usize) -> usize {
        (position + 1) & (self.slots.len() - 1)
    }
}

/// A code that fits in 32 bits is its own tag.
#[inline]
fn tag(code: u64) -> u32 {
    (code ^ code >> 32) as u32
}

#[inline]
fn has_tag(slot: u64, code: u64) -> bool {
    (slot >> 32) as u32 == tag(code)
}

/// Converts in place, so that pages are first touched by the tasks that fill them.
fn zeroed_links(count: usize) -> Vec<AtomicU32> {
    vec![0; count].into_iter().map(AtomicU32::new).collect()
}

fn zeroed_words(count: usize) -> Vec<AtomicU64> {
    vec![0; count].into_iter().map(AtomicU64::new).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;
    use crate::key_summary::KeySummary;

    #[test]
    fn keys_with_one_tag_and_one_home_are_told_apart() {
        // The range of the first pair can be packed; that of the second cannot.
        for ends in [[0, 1 << 60], [i64::MIN, i64::MAX]] {
            let same_tag = (1..400).map(|n: i64| n << 32 | n);
            let all: ArrayRef =
                Arc::new(Int64Array::from_iter_values(ends.into_iter().chain(same_tag)));
            let values = all.slice(0, 200);
            let key = BuildKey { summary: KeySummary::of(&values), values, nulls_equal: false };
            let table =
                Table::new(std::slice::from_ref(&key), 200, true, usize::MAX, |_| Ok(())).unwrap();
            assert!(!table.insert(&[key.values], 0..200, None, true));
            let expected: Vec<Link> = (1..=200).chain([END; 201]).collect();
            assert_eq!(table.lookup(&[all], 401), expected);
        }
    }
}
