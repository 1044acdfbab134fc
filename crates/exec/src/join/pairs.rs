//! Lists the pairs of a probe row and a build row that have equal keys, a bounded number at a time.

use std::mem;

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use nyala_functions::{set_positions, test_each};

use super::table::{END, Link, Table};

pub(super) struct Pairs {
    pub probe: UInt32Array,
    pub build: UInt32Array,
}

impl Pairs {
    pub fn len(&self) -> usize {
        self.probe.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = self.probe.values().iter().zip(self.build.values());
        rows.map(|(&probe, &build)| (probe as usize, build as usize))
    }

    pub fn filter(self, keep: &BooleanBuffer) -> Self {
        let count = keep.count_set_bits();
        if count == self.len() {
            return self;
        }
        let kept = set_positions(keep);
        let pick =
            |rows: &[u32]| Vec::from_iter(kept.iter().map(|&index| rows[index as usize])).into();
        Self { probe: pick(self.probe.values()), build: pick(self.build.values()) }
    }
}

/// Follows the chains of a batch of probe rows. All advance one step together, in a round, so that
/// their cache misses overlap.
pub(super) struct Walk {
    /// The probe rows that have candidates left, and the next candidate of each.
    probe: Vec<u32>,
    build: Vec<u32>,
}

impl Walk {
    /// `heads` gives the start of each probe row's chain.
    pub fn new(mut heads: Vec<Link>) -> Self {
        let probe = set_positions(&test_each(&heads, |head| head != END));
        if probe.len() < heads.len() {
            return Self {
                build: probe.iter().map(|&row| heads[row as usize] - 1).collect(),
                probe,
            };
        }
        heads.iter_mut().for_each(|head| *head -= 1);
        Self { probe, build: heads }
    }

    /// As many whole rounds as fit in `limit` pairs, and at least one.
    pub fn next_pairs(&mut self, table: &Table, limit: usize) -> Option<Pairs> {
        if self.probe.is_empty() {
            return None;
        }
        let (mut probe, mut build) = (Vec::new(), Vec::new());
        if table.is_unique() {
            (probe, build) = (mem::take(&mut self.probe), mem::take(&mut self.build));
        }
        while !self.probe.is_empty()
            && (probe.is_empty() || probe.len() + self.probe.len() <= limit)
        {
            probe.extend_from_slice(&self.probe);
            build.extend_from_slice(&self.build);
            self.relink(|_, row| table.after(row));
        }
        Some(Pairs { probe: probe.into(), build: build.into() })
    }

    /// Abandons the chains of the probe rows that are `done`.
    pub fn skip(&mut self, done: &[bool]) {
        self.relink(|probe, row| if done[probe as usize] { END } else { row + 1 });
    }

    /// Moves each probe row to the link given, and drops those at the end, without a branch.
    #[inline]
    fn relink(&mut self, link_of: impl Fn(u32, u32) -> Link) {
        let (probe, build) = (self.probe.as_mut_slice(), self.build.as_mut_slice());
        let mut kept = 0;
        for index in 0..probe.len() {
            let link = link_of(probe[index], build[index]);
            (probe[kept], build[kept]) = (probe[index], link.wrapping_sub(1));
            kept += usize::from(link != END);
        }
        self.probe.truncate(kept);
        self.build.truncate(kept);
    }
}
