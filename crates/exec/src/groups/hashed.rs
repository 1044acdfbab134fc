//! An open-addressed table of groups. A batch is first matched by hash alone, and its keys are then
//! compared a column at a time; the few rows that differ are placed one by one.

use arrow::array::ArrayRef;
use nyala_simd::prefetch;

use super::stored::StoredKey;
use crate::key_words::{KeyColumn, hash_codes, mix};

/// How many rows ahead a slot is fetched.
const PREFETCH_ROWS: usize = 16;
/// A table that stays in cache is kept emptier, since collisions are then its main cost.
const SMALL_GROUPS: usize = 1 << 14;

pub(super) fn tags_of(keys: &[ArrayRef], rows: usize) -> Vec<u64> {
    hash_codes(keys, rows).into_iter().map(|code| mix(code) >> 32).collect()
}

pub(super) struct Hashed {
    /// A power of two of them: a tag in the high half, and a group's number plus one in the low.
    /// The tag's high bits are its home, so growing needs no keys.
    slots: Vec<u64>,
}

impl Hashed {
    /// Gives each key the number of its row, which `find_or_add` would not where tags collide.
    pub fn of_distinct(keys: &[ArrayRef], count: usize) -> Self {
        let mut table = Self { slots: Vec::new() };
        table.make_room(count);
        for (group, tag) in tags_of(keys, count).into_iter().enumerate() {
            table.claim(tag, group, |_| false);
        }
        table
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(self.slots.as_slice())
    }

    pub fn find_or_add(
        &mut self,
        keys: &[ArrayRef],
        stored: &mut [StoredKey],
        count: &mut usize,
        numbers: &mut [usize],
    ) {
        self.make_room(*count + numbers.len());
        let tags = tags_of(keys, numbers.len());
        let (mut new_rows, mut matched_rows) = (Vec::new(), Vec::with_capacity(numbers.len()));
        for (row, (number, &tag)) in numbers.iter_mut().zip(&tags).enumerate() {
            if let Some(&coming) = tags.get(row + PREFETCH_ROWS) {
                prefetch(&self.slots[self.home(coming)]);
            }
            let is_new;
            (*number, is_new) = self.claim(tag, *count + new_rows.len(), |_| true);
            if is_new { new_rows.push(row as u32) } else { matched_rows.push(row as u32) }
        }
        *count += new_rows.len();

        let keys: Vec<_> = keys.iter().map(KeyColumn::new).collect();
        let mut differing = Vec::new();
        for (stored, key) in stored.iter_mut().zip(&keys) {
            stored.append(key, &new_rows);
            stored.find_differing(key, &matched_rows, numbers, &mut differing);
        }
        for row in differing {
            let is_same = |group| {
                stored.iter().zip(&keys).all(|(stored, key)| stored.is_same(group, key, row))
            };
            let is_new;
            (numbers[row], is_new) = self.claim(tags[row], *count, is_same);
            if is_new {
                stored
                    .iter_mut()
                    .zip(&keys)
                    .for_each(|(stored, k)| stored.append(k, &[row as u32]));
                *count += 1;
            }
        }
    }

    /// The first group with this tag that `is_same`, or else `next_group` as a new one.
    #[inline(always)]
    fn claim(
        &mut self,
        tag: u64,
        next_group: usize,
        is_same: impl Fn(usize) -> bool,
    ) -> (usize, bool) {
        let mut position = self.home(tag);
        loop {
            let slot = self.slots[position];
            if slot == 0 {
                self.slots[position] = tag << 32 | (next_group as u64 + 1);
                return (next_group, true);
            }
            if slot >> 32 == tag && is_same(slot as u32 as usize - 1) {
                return (slot as u32 as usize - 1, false);
            }
            position = (position + 1) & (self.slots.len() - 1);
        }
    }

    #[inline(always)]
    fn home(&self, tag: u64) -> usize {
        ((tag * self.slots.len() as u64) >> 32) as usize
    }

    fn make_room(&mut self, groups: usize) {
        let wanted = groups.max(1) * if groups <= SMALL_GROUPS { 4 } else { 2 };
        if wanted > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![0; wanted.next_power_of_two()]);
            for slot in old.into_iter().filter(|slot| *slot != 0) {
                self.claim(slot >> 32, slot as u32 as usize - 1, |_| false);
            }
        }
    }
}
