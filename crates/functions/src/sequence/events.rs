//! Keeps a group's events, in whatever order they come, and judges them when it has all.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use datafusion_common::Result;

use crate::Number;
use crate::aggregate::{Fold, Target, nulls_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Event {
    pub time: i64,
    /// A bit for each condition that it meets.
    pub steps: u32,
}

const SAVED_BYTES: usize = 12;

pub(super) trait Judge: Clone + Debug + Send + Sync + 'static {
    /// A result for each group. Its events are in order, and each meets some condition.
    fn judge(&self, groups: impl Iterator<Item = Vec<Event>>) -> ArrayRef;
}

#[derive(Clone, Debug)]
pub(super) struct Collecting<J>(pub J);

impl<J: Judge> Fold for Collecting<J> {
    type State = Vec<Event>;
    const SLIDES: bool = false;

    fn update(&self, target: Target<Vec<Event>>, arguments: &[ArrayRef]) -> Result<()> {
        let (times, masks) = (i64::values(&arguments[0]), i64::values(&arguments[1]));
        let events =
            times.iter().zip(&masks).map(|(&time, &mask)| Event { time, steps: mask as u32 });
        target.add(self, events, nulls_in(arguments).as_ref(), |events, event| {
            events.extend((event.steps != 0).then_some(event));
        });
        Ok(())
    }

    fn combine(&self, events: &mut Vec<Event>, later: &Vec<Event>) {
        events.extend_from_slice(later);
    }

    fn save(&self, states: &[Vec<Event>]) -> Vec<ArrayRef> {
        let bytes_of =
            |event: &Event| event.time.to_le_bytes().into_iter().chain(event.steps.to_le_bytes());
        let saved = states.iter().map(|events| Vec::from_iter(events.iter().flat_map(bytes_of)));
        vec![Arc::new(BinaryViewArray::from_iter_values(saved))]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<Vec<Event>> {
        let event = |&[time @ .., a, b, c, d]: &[u8; SAVED_BYTES]| Event {
            time: i64::from_le_bytes(time),
            steps: u32::from_le_bytes([a, b, c, d]),
        };
        let saved = columns[0].as_binary_view().iter().map(Option::unwrap_or_default);
        saved.map(|bytes| bytes.as_chunks().0.iter().map(event).collect()).collect()
    }

    fn finish(&self, states: &[Vec<Event>]) -> Result<ArrayRef> {
        Ok(self.0.judge(states.iter().cloned().map(|mut events| {
            events.sort_unstable();
            events
        })))
    }

    fn heap_bytes(events: &Vec<Event>) -> usize {
        events.capacity() * size_of::<Event>()
    }
}
