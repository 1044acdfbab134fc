//! `window_funnel`, with the meaning of ClickHouse's `windowFunnel` in its default mode.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array};
use arrow::buffer::BooleanBuffer;
use datafusion_common::Result;

use super::events::{Event, Judge};
use super::{MAX_STEPS, span, step_count};
use crate::aggregate::nulls_in;
use crate::{Number, Running, Signature};

const UNREACHED: i64 = i64::MIN;

#[derive(Clone, Debug)]
pub(super) struct Funnel {
    window: i64,
    steps: usize,
    /// By level: the latest end of the window of a chain that has reached it. The first and the last
    /// are spare, so that neither the first step nor an event of no step needs a branch.
    deadlines: [i64; MAX_STEPS + 2],
    /// The last time, with the steps of all the events that had it.
    latest: Event,
}

impl Funnel {
    pub fn new(signature: &Signature) -> Self {
        Self {
            window: span(signature, &signature.parameters[0]),
            steps: step_count(signature),
            deadlines: [UNREACHED; MAX_STEPS + 2],
            latest: Event { time: UNREACHED, steps: 0 },
        }
    }

    /// Events of one time count in the order of their steps, so each takes those before it again.
    #[inline]
    fn follow(&mut self, events: impl Iterator<Item = Event>) {
        let mut latest = self.latest;
        for Event { time, steps } in events {
            let time = time.max(UNREACHED + 1);
            latest =
                Event { time, steps: steps | if time == latest.time { latest.steps } else { 0 } };
            self.deadlines[0] = time.saturating_add(self.window);
            let mut left = latest.steps;
            loop {
                let level = left.trailing_zeros() as usize;
                let [before, own] = [self.deadlines[level], self.deadlines[level + 1]];
                self.deadlines[level + 1] =
                    std::hint::select_unpredictable(before >= time, before, own);
                left &= left.wrapping_sub(1);
                if left == 0 {
                    break;
                }
            }
        }
        self.latest = latest;
    }

    /// The level of the group, after which another may follow.
    fn take_level(&mut self) -> i8 {
        self.latest.steps = 0;
        let levels = self.deadlines[1..=self.steps].iter_mut();
        levels.map(|deadline| i8::from(std::mem::replace(deadline, UNREACHED) != UNREACHED)).sum()
    }
}

impl Judge for Funnel {
    fn judge(&self, groups: impl Iterator<Item = Vec<Event>>) -> ArrayRef {
        let mut funnel = self.clone();
        Arc::new(Int8Array::from_iter_values(groups.map(|events| {
            funnel.follow(events.into_iter());
            funnel.take_level()
        })))
    }
}

impl Running for Funnel {
    fn advance(
        &mut self,
        arguments: &[ArrayRef],
        _: &BooleanBuffer,
        cuts: Option<&[u32]>,
    ) -> Result<ArrayRef> {
        let (times, mut masks) = (i64::values(&arguments[0]), i32::values(&arguments[1]));
        if let Some(nulls) = nulls_in(arguments) {
            masks = masks
                .iter()
                .zip(&nulls)
                .map(|(mask, is_valid)| mask * i32::from(is_valid))
                .collect();
        }
        let events = |rows: std::ops::Range<usize>| {
            let both = times[rows.clone()].iter().zip(&masks[rows]);
            both.map(|(&time, &mask)| Event { time, steps: mask.cast_unsigned() })
        };
        let mut start = 0;
        let levels = cuts.unwrap_or_default().iter().map(|&cut| {
            self.follow(events(std::mem::replace(&mut start, cut as usize)..cut as usize));
            self.take_level()
        });
        let levels = Int8Array::from_iter_values(levels);
        self.follow(events(start..times.len()));
        Ok(Arc::new(levels))
    }
}
