//! The entries of one tier, in the order in which they would go.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use nyala_catalog::TableName;

use super::Key;

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub is_pinned: bool,
    /// No two entries have the same.
    pub last_use: u64,
}

impl Rank {
    /// Above every entry that is not pinned, and below every one that is.
    pub const PINNED: Self = Self { is_pinned: true, last_use: 0 };
}

pub(super) struct Entry<V> {
    pub table: Arc<TableName>,
    pub bytes: u64,
    pub rank: Rank,
    value: V,
}

pub(super) struct Ledger<V> {
    pub capacity: u64,
    entries: HashMap<Key, Entry<V>, foldhash::fast::RandomState>,
    by_rank: BTreeMap<Rank, Key>,
    bytes: u64,
}

impl<V> Default for Ledger<V> {
    fn default() -> Self {
        Self { capacity: 0, entries: HashMap::default(), by_rank: BTreeMap::new(), bytes: 0 }
    }
}

impl<V> Ledger<V> {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, &Entry<V>)> {
        self.entries.iter()
    }

    pub fn get(&self, key: &Key) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    pub fn touch(&mut self, key: &Key, rank: Rank) -> Option<&V> {
        let entry = self.entries.get_mut(key)?;
        self.by_rank.remove(&std::mem::replace(&mut entry.rank, rank));
        self.by_rank.insert(rank, *key);
        Some(&entry.value)
    }

    pub fn insert(
        &mut self,
        key: Key,
        (table, value): (Arc<TableName>, V),
        bytes: u64,
        rank: Rank,
    ) {
        self.remove(&key);
        self.bytes += bytes;
        self.by_rank.insert(rank, key);
        self.entries.insert(key, Entry { table, bytes, rank, value });
    }

    pub fn remove(&mut self, key: &Key) -> Option<V> {
        let entry = self.entries.remove(key)?;
        self.by_rank.remove(&entry.rank);
        self.bytes -= entry.bytes;
        Some(entry.value)
    }

    pub fn remove_if(&mut self, goes: impl Fn(&Key, &Entry<V>) -> bool) -> Vec<V> {
        let keys =
            Vec::from_iter(self.entries().filter(|(key, entry)| goes(key, entry)).map(|it| *it.0));
        keys.iter().filter_map(|key| self.remove(key)).collect()
    }

    pub fn shrink_to(&mut self, bytes: u64) -> Vec<V> {
        let lowest = || {
            let key = *self.by_rank.first_key_value().filter(|_| self.bytes > bytes)?.1;
            self.remove(&key)
        };
        std::iter::from_fn(lowest).collect()
    }

    /// Whether so many more bytes fit in its capacity and the `limit`, once entries below `precedence` go.
    pub fn has_room(&self, bytes: u64, limit: u64, precedence: Rank) -> bool {
        self.can_shrink_to(limit.min(self.capacity).checked_sub(bytes), precedence)
    }

    /// Gives the entries that have gone, or `None` if there is no room.
    pub fn make_room(&mut self, bytes: u64, limit: u64, precedence: Rank) -> Option<Vec<V>> {
        self.make_room_within(bytes, limit.min(self.capacity), precedence)
    }

    /// The same for bytes that do not count against its capacity.
    pub fn make_room_within(&mut self, bytes: u64, limit: u64, precedence: Rank) -> Option<Vec<V>> {
        self.can_shrink_to(limit.checked_sub(bytes), precedence)
            .then(|| self.shrink_to(limit - bytes))
    }

    fn can_shrink_to(&self, bytes: Option<u64>, precedence: Rank) -> bool {
        let Some(bytes) = bytes else { return false };
        let (mut left, mut lower) = (self.bytes, self.by_rank.range(..precedence));
        while left > bytes {
            let Some((_, key)) = lower.next() else { return false };
            left -= self.entries[key].bytes;
        }
        true
    }
}
