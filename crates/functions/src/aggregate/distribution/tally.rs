//! How often each value occurs, in order. With a limit, neighbours share a bin once there are too many.
//!
//! A bin is the values that differ only in their last bits, and as few bits are dropped as the limit allows.
//! So the outcome does not depend on the order of the rows, and it is exact while the values are few.

use std::fmt::Debug;

use arrow::datatypes::ToByteSlice;
use num_traits::PrimInt;

/// Fewer new values are not worth sorting in.
const MIN_UNSORTED: usize = 4096;

/// An integer that sorts as its value does.
pub trait Rank: PrimInt + ToByteSlice + Debug + Default + Send + Sync + 'static {
    fn read(bytes: &[u8]) -> Self;
}

impl Rank for i64 {
    fn read(bytes: &[u8]) -> Self {
        Self::from_ne_bytes(bytes.try_into().unwrap_or_default())
    }
}

impl Rank for i128 {
    fn read(bytes: &[u8]) -> Self {
        Self::from_ne_bytes(bytes.try_into().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tally<R> {
    /// Each bin's least possible value, and its count.
    bins: Vec<(R, u64)>,
    /// The first of those, which are in order and differ.
    settled: usize,
    dropped_bits: u8,
    extremes: Option<(R, R)>,
}

/// Its values lie from `low` to `high`.
#[derive(Clone, Copy)]
pub struct Bin<R> {
    pub low: R,
    pub high: R,
    /// Of its values and all lesser ones.
    pub end: u64,
}

impl<R: Rank> Tally<R> {
    pub fn add(&mut self, value: R, count: u64, max_bins: usize) {
        self.extremes = Some(
            self.extremes.map_or((value, value), |(low, high)| (low.min(value), high.max(value))),
        );
        self.bins.push((value, count));
        // Without a limit, sorting pays only while values repeat, so it is done ever more seldom.
        let growth = if max_bins == usize::MAX { 8 } else { 2 };
        if self.bins.len() >= MIN_UNSORTED + growth * self.settled {
            self.settle(max_bins);
        }
    }

    pub fn merge(&mut self, other: &Self, max_bins: usize) {
        let Some((low, high)) = other.extremes else { return };
        let extremes = self
            .extremes
            .map_or((low, high), |(least, greatest)| (least.min(low), greatest.max(high)));
        self.dropped_bits = self.dropped_bits.max(other.dropped_bits);
        other.bins.iter().for_each(|(value, count)| self.add(*value, *count, max_bins));
        self.extremes = Some(extremes);
    }

    fn settle(&mut self, max_bins: usize) {
        self.bins.sort_unstable_by_key(|(value, _)| *value);
        loop {
            let bits = usize::from(self.dropped_bits);
            self.bins.iter_mut().for_each(|(value, _)| *value = *value >> bits << bits);
            self.bins.dedup_by(|later, kept| {
                kept.1 += if later.0 == kept.0 { later.1 } else { 0 };
                later.0 == kept.0
            });
            if self.bins.len() <= max_bins {
                break;
            }
            self.dropped_bits += 1;
        }
        self.settled = self.bins.len();
    }

    pub fn bins(&self, max_bins: usize) -> Vec<Bin<R>> {
        let (mut copy, mut end) = (self.clone(), 0);
        copy.settle(max_bins);
        let ((least, greatest), last_bits) =
            (self.extremes.unwrap_or_default(), !(!R::zero() << copy.dropped_bits.into()));
        let bin = |(low, count): (R, u64)| {
            end += count;
            Bin { low: low.max(least), high: (low | last_bits).min(greatest), end }
        };
        copy.bins.into_iter().map(bin).collect()
    }

    pub fn heap_bytes(&self) -> usize {
        self.bins.capacity() * size_of::<(R, u64)>()
    }

    pub fn save(&self) -> Vec<u8> {
        let Some((low, high)) = self.extremes else { return Vec::new() };
        let mut bytes = vec![self.dropped_bits];
        for (value, count) in [(low, 0), (high, 0)].iter().chain(&self.bins) {
            bytes.extend(value.to_byte_slice().iter().chain(count.to_byte_slice()));
        }
        bytes
    }

    pub fn load(bytes: &[u8]) -> Self {
        let Some((&dropped_bits, entries)) = bytes.split_first() else { return Self::default() };
        let mut entries = entries.chunks_exact(size_of::<R>() + size_of::<u64>()).map(|entry| {
            let (value, count) = entry.split_at(size_of::<R>());
            (R::read(value), i64::read(count).cast_unsigned())
        });
        let extremes = entries.next().zip(entries.next()).map(|(low, high)| (low.0, high.0));
        Self { bins: entries.collect(), settled: 0, dropped_bits, extremes }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn neither_order_nor_merging_changes_the_bins() {
        let mut random = StdRng::seed_from_u64(3);
        let mut values = Vec::from_iter(
            (0..20_000).map(|_| random.random::<i64>() >> random.random_range(20..64)),
        );
        let mut bins_in_parts = |part_rows| {
            values.shuffle(&mut random);
            let mut whole = Tally::<i64>::default();
            for part in values.chunks(part_rows) {
                let mut tally = Tally::default();
                part.iter().for_each(|value| tally.add(*value, 1, 100));
                whole.merge(&Tally::load(&tally.save()), 100);
            }
            Vec::from_iter(whole.bins(100).iter().map(|bin| (bin.low, bin.high, bin.end)))
        };
        let bins = bins_in_parts(20_000);
        assert!((50..=100).contains(&bins.len()) && bins[bins.len() - 1].2 == 20_000);
        assert_eq!([bins_in_parts(7), bins_in_parts(6000)], [bins.clone(), bins]);
    }
}
