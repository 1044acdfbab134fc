//! Summaries of a join's build keys, with which scans drop rows that cannot match.
//!
//! A filter is a plain value: it can be sent to another node and merged with that node's. It may
//! pass a key that is absent, but never rejects one that is present, so ignoring it costs only time.

mod bitmap;
mod bloom;
mod merger;
mod raw_blocks;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int32Type;
use nyala_functions::test_each;
use nyala_types::Value;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use self::bitmap::Bitmap;
use self::bloom::Bloom;
pub(crate) use self::merger::FilterMerger;
use crate::key_summary::KeySummary;
use crate::key_words::words;

/// A bitmap this small stays in cache, so it is used however few keys it holds.
const SMALL_BITMAP_BLOCKS: usize = (1 << 20) / 8;
/// Sparser than this, a Bloom filter misses the cache so much less that it wins.
const MAX_BITMAP_BLOCKS_PER_KEY: usize = 2;
const MAX_BLOCKS: usize = (32 << 20) / 8;
/// With 12 bits for each key, about 1% of absent keys pass.
const BLOOM_BITS_PER_KEY: usize = 12;
/// With fewer bits for each key, too many pass to repay the test.
const MIN_BLOOM_BITS_PER_KEY: usize = 4;
const MIN_BLOOM_BLOCKS: usize = 512;
/// Up to this many keys are also listed, to be looked for in what files say of their contents.
const MAX_LISTED_KEYS: usize = 64;
/// The same for keys that are looked up, in an index or in HBase.
const MAX_LOOKED_UP_KEYS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RuntimeFilterId(pub u32);

/// The filters that a query's joins have published so far.
#[derive(Debug, Default)]
pub struct RuntimeFilters(RwLock<HashMap<RuntimeFilterId, Arc<RuntimeFilter>>>);

impl RuntimeFilters {
    /// Never waits: a join publishes its filters before it starts its probe side.
    pub fn get(&self, id: RuntimeFilterId) -> Option<Arc<RuntimeFilter>> {
        self.0.read().get(&id).cloned()
    }

    pub fn publish(&self, id: RuntimeFilterId, filter: impl Into<Arc<RuntimeFilter>>) {
        self.0.write().insert(id, filter.into());
    }

    pub(crate) fn withdraw(&self, id: RuntimeFilterId) {
        self.0.write().remove(&id);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeFilter {
    summary: KeySummary,
    members: Members,
    listed: Option<Vec<Value>>,
    is_for_lookup: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Members {
    Exact(Bitmap),
    Approximate(Bloom),
    /// There are too many to record.
    Unknown,
}

/// The form of [`Members`] that suits some keys.
enum Form {
    Exact { range: (i64, i64) },
    Approximate { blocks: usize },
    Unknown,
}

impl Form {
    /// One of several `parts` takes the form that will suit them all, or merging would overfill it.
    fn of(keys: &KeySummary, parts: usize) -> Self {
        let keys = &KeySummary { count: keys.count * parts, bounds: None, range: keys.range };
        let bitmap_limit =
            (keys.count * MAX_BITMAP_BLOCKS_PER_KEY).clamp(SMALL_BITMAP_BLOCKS, MAX_BLOCKS);
        match keys.range {
            Some(range) if Bitmap::block_count(range) <= bitmap_limit => Self::Exact { range },
            _ if keys.count * MIN_BLOOM_BITS_PER_KEY > MAX_BLOCKS * 64 => Self::Unknown,
            _ => Self::Approximate { blocks: bloom_blocks(keys) },
        }
    }
}

fn bloom_blocks(keys: &KeySummary) -> usize {
    (keys.count * BLOOM_BITS_PER_KEY / 64).next_power_of_two().clamp(MIN_BLOOM_BLOCKS, MAX_BLOCKS)
}

impl RuntimeFilter {
    /// The filter that passes these keys, which are of a scalar type.
    pub fn from_keys(keys: &dyn Array) -> Self {
        let mut filter = Self::prepare(KeySummary::of(keys), 1, false);
        filter.insert(keys);
        filter
    }

    /// What [`Self::prepare`] would allocate.
    pub(crate) fn size_bytes(summary: &KeySummary, parts: usize) -> usize {
        8 * match Form::of(summary, parts) {
            Form::Exact { range } => Bitmap::block_count(range),
            Form::Approximate { blocks } => blocks,
            Form::Unknown => 0,
        }
    }

    /// A filter with room for the summarized keys, which must then all be inserted.
    pub(crate) fn prepare(summary: KeySummary, parts: usize, is_for_lookup: bool) -> Self {
        let members = match Form::of(&summary, parts) {
            Form::Exact { range } => Members::Exact(Bitmap::new(range)),
            Form::Approximate { blocks } => Members::Approximate(Bloom::new(blocks)),
            Form::Unknown => Members::Unknown,
        };
        let most = if is_for_lookup { MAX_LOOKED_UP_KEYS } else { MAX_LISTED_KEYS };
        let listed = (summary.count <= most && summary.bounds.is_some()).then(Vec::new);
        Self { summary, members, listed, is_for_lookup }
    }

    pub(crate) fn insert(&mut self, keys: &dyn Array) {
        if let Some(listed) = &mut self.listed {
            let rows = (0..keys.len()).filter(|&row| keys.is_valid(row));
            listed.extend(rows.map(|row| Value::from_array(keys, row)));
        }
        match &mut self.members {
            Members::Exact(bitmap) => for_each_word(keys, |word| bitmap.insert(word)),
            Members::Approximate(bloom) => for_each_word(keys, |word| bloom.insert(word)),
            Members::Unknown => {}
        }
    }

    /// Whether no key at all can match.
    pub fn is_empty(&self) -> bool {
        self.summary.count == 0
    }

    /// The least and the greatest key, unless there is none or one is NaN.
    pub fn bounds(&self) -> Option<(Value, Value)> {
        self.summary.bounds.clone()
    }

    /// All the keys, if they are few.
    pub fn listed(&self) -> Option<&[Value]> {
        self.listed.as_deref()
    }

    /// Whether some key may lie from `min` to `max`.
    pub fn overlaps(&self, min: &Value, max: &Value) -> bool {
        let is_less = |a: &Value, b: &Value| a.compare(b).is_some_and(|order| order.is_lt());
        let meets = |low: &Value, high: &Value| !is_less(high, min) && !is_less(max, low);
        match (&self.members, &self.listed, word_of(min).zip(word_of(max))) {
            _ if self.is_empty() => false,
            (Members::Exact(bitmap), _, Some((low, high))) => bitmap.overlaps(low, high),
            (_, Some(listed), _) => listed.iter().any(|key| meets(key, key)),
            _ => self.summary.bounds.as_ref().is_none_or(|(low, high)| meets(low, high)),
        }
    }

    /// The rows that may match; a NULL never does. The keys have the build keys' type.
    pub fn select(&self, keys: &dyn Array) -> BooleanBuffer {
        let passed = match &self.members {
            _ if self.is_empty() => return BooleanBuffer::new_unset(keys.len()),
            Members::Exact(bitmap) => match (keys.as_primitive_opt::<Int32Type>(), bitmap.tester())
            {
                (Some(keys), has) => test_each(keys.values(), |key| has(key.into())),
                (None, has) => test_each(&words(keys), has),
            },
            Members::Approximate(bloom) => test_each(&words(keys), bloom.tester()),
            Members::Unknown => BooleanBuffer::new_set(keys.len()),
        };
        match keys.nulls() {
            Some(nulls) => &passed & nulls.inner(),
            None => passed,
        }
    }

    /// Makes this filter pass the other's keys too.
    pub fn merge(&mut self, other: &Self) {
        let mut summary = self.summary.clone();
        summary.merge(&other.summary);
        let mut merged = Self::prepare(summary, 1, self.is_for_lookup);
        merged.insert_members(self);
        merged.insert_members(other);
        *self = merged;
    }

    /// Inserts the members of a filter whose keys this one's summary already covers.
    pub(crate) fn insert_members(&mut self, other: &Self) {
        use Members::{Approximate, Exact, Unknown};
        match (&mut self.listed, &other.listed) {
            (Some(listed), Some(more)) => listed.extend_from_slice(more),
            _ if other.is_empty() => {}
            _ => self.listed = None,
        }
        match (&mut self.members, &other.members) {
            _ if other.is_empty() => {}
            (Exact(bitmap), Exact(other)) => bitmap.insert_all(other),
            (Approximate(bloom), Exact(other)) => other.keys().for_each(|key| bloom.insert(key)),
            (Approximate(bloom), Approximate(other)) => bloom.insert_all(other),
            // A Bloom filter cannot list its keys.
            (Exact(bitmap), Approximate(other)) => {
                let mut bloom = Bloom::new(bloom_blocks(&self.summary));
                bloom.insert_all(other);
                bitmap.keys().for_each(|key| bloom.insert(key));
                self.members = Approximate(bloom);
            }
            (Unknown, _) | (_, Unknown) => self.members = Unknown,
        }
    }
}

fn for_each_word(keys: &dyn Array, mut visit: impl FnMut(i64)) {
    let words = words(keys);
    match keys.nulls() {
        Some(nulls) => nulls.valid_indices().for_each(|row| visit(words[row])),
        None => words.iter().copied().for_each(visit),
    }
}

fn word_of(value: &Value) -> Option<i64> {
    match *value {
        Value::Int(word) | Value::Timestamp(word) => Some(word),
        Value::Date(days) => Some(days.into()),
        Value::Decimal(digits) => digits.try_into().ok(),
        _ => None,
    }
}
