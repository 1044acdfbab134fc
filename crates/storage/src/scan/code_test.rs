//! A filter on one cached column, as a test of its codes.

use std::ops::RangeInclusive;

use arrow::buffer::BooleanBuffer;
use nyala_jit::Coded;

use crate::formats::Window;

/// More runs than this take longer to compare with than a look-up does.
const MAX_RUNS: usize = 4;

#[derive(Clone)]
pub(super) struct CodeTest {
    passing: Passing,
    null_passes: bool,
}

#[derive(Clone)]
enum Passing {
    Runs(Vec<RangeInclusive<u64>>),
    /// From the least code on.
    Listed(Vec<bool>),
}

impl CodeTest {
    /// `None` if there are too many.
    pub fn of_runs(runs: Vec<RangeInclusive<u64>>) -> Option<Self> {
        (runs.len() <= MAX_RUNS)
            .then_some(Self { passing: Passing::Runs(runs), null_passes: false })
    }

    /// Of the answers for each of the column's codes, and then for NULL.
    pub fn of_verdicts(coded: &Coded, verdicts: &BooleanBuffer) -> Self {
        let (least, span) = (*coded.bounds.start(), verdicts.len() - 1);
        let of_codes = verdicts.slice(0, span);
        let runs = of_codes
            .set_slices()
            .map(|(first, end)| least + first as u64..=least + (end as u64 - 1));
        let passing = match Self::of_runs(runs.take(MAX_RUNS + 1).collect()) {
            Some(test) => test.passing,
            None => Passing::Listed(of_codes.iter().collect()),
        };
        Self { passing, null_passes: verdicts.value(span) }
    }

    pub fn rejects_all(&self, coded: &Coded) -> bool {
        matches!(&self.passing, Passing::Runs(runs) if runs.is_empty())
            && !(self.null_passes && coded.nulls.is_some())
    }

    pub fn apply(&self, coded: &Coded, window: Window) -> BooleanBuffer {
        let picks = || (window.start..window.start + window.len, window.selected);
        let passed = match &self.passing {
            Passing::Runs(runs) if runs.first() == Some(&coded.bounds) => {
                BooleanBuffer::new_set(window.selected_count())
            }
            Passing::Runs(runs) => {
                let each = runs.iter().map(|run| coded.codes.within(picks(), run));
                each.reduce(|a, b| &a | &b)
                    .unwrap_or_else(|| BooleanBuffer::new_unset(window.selected_count()))
            }
            Passing::Listed(passes) => coded.codes.listed(picks(), (*coded.bounds.start(), passes)),
        };
        match coded.nulls_of(picks()) {
            Some(nulls) if self.null_passes => &passed | &!nulls.inner(),
            Some(nulls) => &passed & nulls.inner(),
            None => passed,
        }
    }
}
