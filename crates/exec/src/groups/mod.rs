//! Numbers the distinct keys of some rows from 0. NULL is a key like any other, as is NaN, and the
//! two zeros are one.
//!
//! The index adapts to the keys that come: none while they ascend, an array while their ranges are
//! small, and otherwise a hash table.

mod direct;
mod hashed;
mod stored;
#[cfg(test)]
mod tests;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use self::direct::{Direct, SmallKey};
use self::hashed::Hashed;
use self::stored::StoredKey;
use crate::key_codes::KeyCodes;
use crate::key_words::{KeyColumn, is_integer_like, words};

/// An array this small is always worth clearing.
const MIN_DIRECT_SLOTS: usize = 1 << 14;
/// A larger one misses the cache as a hash table does.
const MAX_DIRECT_SLOTS: usize = 1 << 22;
/// Each widening of the ranges indexes all groups again.
const MAX_WIDENINGS: usize = 24;

pub(crate) struct Groups {
    keys: Vec<StoredKey>,
    count: usize,
    index: Index,
    max_direct_slots: usize,
    widenings: usize,
}

enum Index {
    /// One integer key, which has never descended or been NULL.
    Ascending {
        last: Option<i64>,
    },
    Direct(Direct),
    Hashed(Hashed),
}

impl Groups {
    /// The more rows are expected, the larger an array they can repay.
    pub fn new(types: impl IntoIterator<Item = DataType>, expected_rows: usize) -> Self {
        Self {
            keys: types.into_iter().map(StoredKey::new).collect(),
            count: 0,
            index: Index::Ascending { last: None },
            max_direct_slots: expected_rows.clamp(MIN_DIRECT_SLOTS, MAX_DIRECT_SLOTS),
            widenings: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether there is one key, and the groups are in its order.
    pub fn is_ascending(&self) -> bool {
        matches!(self.index, Index::Ascending { .. })
    }

    /// How many groups there can be while the keys stay within their ranges, if those are small.
    pub fn capacity(&self) -> Option<usize> {
        match &self.index {
            Index::Direct(direct) => Some(direct.slot_count()),
            _ => None,
        }
    }

    pub fn size_bytes(&self) -> usize {
        let index_bytes = match &self.index {
            Index::Ascending { .. } => 0,
            Index::Direct(direct) => direct.slot_count() * size_of::<u32>(),
            Index::Hashed(hashed) => hashed.size_bytes(),
        };
        index_bytes + self.keys.iter().map(StoredKey::size_bytes).sum::<usize>()
    }

    /// Puts the number of each row's group in `numbers`.
    pub fn find_or_add(&mut self, keys: &[ArrayRef], rows: usize, numbers: &mut Vec<usize>) {
        numbers.resize(rows, 0);
        if keys.is_empty() {
            self.count = self.count.max(rows.min(1));
            return;
        }
        if let Index::Hashed(hashed) = &mut self.index {
            let has_few = KeyCodes::can_number(self.count, rows);
            let Some(codes) = has_few.then(|| KeyCodes::of(keys, rows)).flatten() else {
                return hashed.find_or_add(keys, &mut self.keys, &mut self.count, numbers);
            };
            let mut found = vec![0; codes.count()];
            hashed.find_or_add(&codes.keys, &mut self.keys, &mut self.count, &mut found);
            numbers.clear();
            return numbers.extend(codes.spread(&found));
        }
        if let Some(new_rows) = self.follow_ascent(keys, numbers) {
            return self.store(keys, &new_rows);
        }
        let small: Option<Vec<_>> = keys.iter().map(SmallKey::of).collect();
        match (&mut self.index, &small) {
            (Index::Direct(direct), Some(small)) if direct.covers(small) => {
                let new_rows = direct.find_or_add(small, self.count, numbers);
                self.store(keys, &new_rows);
            }
            _ => {
                self.reindex(small.as_deref());
                self.find_or_add(keys, rows, numbers);
            }
        }
    }

    /// The keys of the groups, of which there are then none.
    pub fn take_keys(&mut self) -> Vec<ArrayRef> {
        (self.count, self.widenings, self.index) = (0, 0, Index::Ascending { last: None });
        self.keys.iter_mut().map(StoredKey::take).collect()
    }

    /// Gives the rows that start groups, unless the ascent has ended.
    fn follow_ascent(&mut self, keys: &[ArrayRef], numbers: &mut [usize]) -> Option<Vec<u32>> {
        let (Index::Ascending { last }, [key]) = (&mut self.index, keys) else { return None };
        let words =
            (is_integer_like(key.data_type()) && key.null_count() == 0).then(|| words(key))?;
        let Some(&first) = words.first() else { return Some(Vec::new()) };
        if last.is_some_and(|last| first < last) || !words.is_sorted() {
            return None;
        }
        let (mut new_rows, mut new_count) = (vec![0; words.len() + 1], 0);
        let mut previous = last.unwrap_or(!first);
        for ((number, &word), row) in numbers.iter_mut().zip(&words).zip(0..) {
            new_rows[new_count] = row;
            new_count += usize::from(word != previous);
            (*number, previous) = (self.count + new_count - 1, word);
        }
        *last = Some(previous);
        new_rows.truncate(new_count);
        Some(new_rows)
    }

    fn store(&mut self, keys: &[ArrayRef], rows: &[u32]) {
        if !rows.is_empty() {
            self.count += rows.len();
            let columns = self.keys.iter_mut().zip(keys);
            columns.for_each(|(stored, key)| stored.append(&KeyColumn::new(key), rows));
        }
    }

    /// Moves to an index that has room for the groups so far and for the `coming` keys.
    fn reindex(&mut self, coming: Option<&[SmallKey]>) {
        let (count, widenings) = (self.count, self.widenings + 1);
        let known = self.take_keys();
        let direct = coming.filter(|_| widenings <= MAX_WIDENINGS).and_then(|coming| {
            let known: Vec<_> = known.iter().map(SmallKey::of).collect::<Option<_>>()?;
            Direct::covering(&known, coming, self.max_direct_slots)
        });
        self.widenings = widenings;
        if let Some(direct) = direct {
            self.index = Index::Direct(direct);
            self.find_or_add(&known, count, &mut Vec::new());
        } else {
            self.index = Index::Hashed(Hashed::of_distinct(&known, count));
            self.store(&known, &Vec::from_iter(0..count as u32));
        }
    }
}
