//! A cache of bounded size, which forgets what has gone unused for longest.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

pub struct Cache<K, V> {
    capacity_bytes: usize,
    contents: Mutex<Contents<K, V>>,
}

struct Contents<K, V> {
    entries: HashMap<K, Entry<V>>,
    by_last_use: BTreeMap<u64, K>,
    uses: u64,
    bytes: usize,
}

struct Entry<V> {
    value: Arc<V>,
    bytes: usize,
    last_use: u64,
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes", self.contents.lock().bytes, self.capacity_bytes)
    }
}

impl<K: Clone + Eq + Hash, V> Cache<K, V> {
    pub fn new(capacity_bytes: usize) -> Self {
        let contents =
            Contents { entries: HashMap::new(), by_last_use: BTreeMap::new(), uses: 0, bytes: 0 };
        Self { capacity_bytes, contents: Mutex::new(contents) }
    }

    pub fn bytes(&self) -> usize {
        self.contents.lock().bytes
    }

    pub fn clear(&self) {
        let contents = &mut *self.contents.lock();
        (contents.entries, contents.by_last_use, contents.bytes) = Default::default();
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        let Contents { entries, by_last_use, uses, .. } = &mut *self.contents.lock();
        let entry = entries.get_mut(key)?;
        let key = by_last_use.remove(&entry.last_use)?;
        *uses += 1;
        entry.last_use = *uses;
        by_last_use.insert(*uses, key);
        Some(entry.value.clone())
    }

    pub fn insert(&self, key: K, value: Arc<V>, bytes: usize) {
        let contents = &mut *self.contents.lock();
        if bytes > self.capacity_bytes || contents.entries.contains_key(&key) {
            return;
        }
        contents.uses += 1;
        contents.bytes += bytes;
        contents.by_last_use.insert(contents.uses, key.clone());
        contents.entries.insert(key, Entry { value, bytes, last_use: contents.uses });
        while contents.bytes > self.capacity_bytes
            && let Some((_, oldest)) = contents.by_last_use.pop_first()
        {
            contents.bytes -= contents.entries.remove(&oldest).map_or(0, |entry| entry.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_unused_for_longest_goes_first() {
        let cache = Cache::new(10);
        cache.insert('a', Arc::new(1), 4);
        cache.insert('b', Arc::new(2), 4);
        cache.get(&'a');
        cache.insert('c', Arc::new(3), 4);
        cache.insert('d', Arc::new(4), 11);
        let held = ['a', 'b', 'c', 'd'].map(|key| cache.get(&key).as_deref().copied());
        assert_eq!(held, [Some(1), None, Some(3), None]);
    }
}
