//! `sequence_match`. Its time is in proportion to the events times the pattern, whatever either is.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, BooleanArray};
use regex::bytes::Regex;

use super::events::{Event, Judge};
use super::{step_count, ticks_per_second};
use crate::Signature;

const MAX_EVENTS: usize = 100;
const ANY_PAUSE: RangeInclusive<i128> = 0..=i128::MAX;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let token = r"^(?:\.[*+]?|\(\?(?<step>[0-9]{1,9})\)|\(\?t(?<test><=|>=|==|<|>)(?<seconds>[0-9]{1,18})\))";
    Regex::new(token).expect("a valid pattern")
});

#[derive(Clone, Debug, Default)]
pub(super) struct Pattern(Vec<Element>);

#[derive(Clone, Debug)]
struct Element {
    /// It takes an event that has one of them.
    steps: u32,
    /// Since the event of the element before, if others may lie between the two.
    pause: Option<RangeInclusive<i128>>,
}

impl Pattern {
    pub fn new(signature: &Signature) -> Self {
        let text = signature.constants[0].as_bytes().unwrap_or_default();
        let ticks = ticks_per_second(&signature.parameters[0]);
        Self::parse(text, step_count(signature), ticks).expect("the binder has checked it")
    }

    pub fn parse(
        mut text: &[u8],
        step_count: usize,
        ticks_per_second: i64,
    ) -> Result<Self, String> {
        let (mut elements, mut pause, mut is_timed) = (Vec::new(), None, false);
        let misplaced = || "has a (?t…) that does not stand between two events".to_owned();
        while !text.is_empty() {
            let token = TOKEN.captures(text).ok_or_else(|| {
                let rest = String::from_iter(String::from_utf8_lossy(text).chars().take(20));
                format!("expects (?1), (?t<=60), '.', '.*' or '.+' in its pattern at '{rest}'")
            })?;
            let number = |name| {
                let digits = token.name(name)?.as_bytes().iter();
                Some(digits.fold(0, |number, digit| number * 10 + i128::from(digit - b'0')))
            };
            if let Some(ticks) = number("seconds").map(|it| it * i128::from(ticks_per_second)) {
                let (least, most) = pause.unwrap_or(ANY_PAUSE).into_inner();
                pause = Some(match &token["test"] {
                    _ if elements.is_empty() => return Err(misplaced()),
                    b"<" => least..=most.min(ticks - 1),
                    b"<=" => least..=most.min(ticks),
                    b">" => least.max(ticks + 1)..=most,
                    b">=" => least.max(ticks)..=most,
                    _ => least.max(ticks)..=most.min(ticks),
                });
                is_timed = true;
            } else if &token[0] != b".*" {
                let steps = match number("step") {
                    Some(step) if (1..=step_count as i128).contains(&step) => 1 << (step - 1),
                    Some(step) => {
                        return Err(format!("has no condition {step}, which its pattern names"));
                    }
                    None => u32::MAX,
                };
                elements.push(Element { steps, pause: pause.take() });
                is_timed = false;
            }
            if matches!(&token[0], b".*" | b".+") {
                pause.get_or_insert(ANY_PAUSE);
            }
            if elements.len() > MAX_EVENTS {
                return Err(format!("takes a pattern of at most {MAX_EVENTS} events"));
            }
            text = &text[token[0].len()..];
        }
        if is_timed { Err(misplaced()) } else { Ok(Self(elements)) }
    }

    fn matches(&self, events: &[Event]) -> bool {
        // The events at which the pattern so far can end.
        let mut ends: Option<Vec<usize>> = None;
        for Element { steps, pause } in &self.0 {
            let mut earlier = ends.as_deref().map(|ends| ends.iter().copied().peekable());
            let can_follow = |&at: &usize| {
                let Some(earlier) = &mut earlier else { return true };
                let since = |end: usize| i128::from(events[at].time) - i128::from(events[end].time);
                let is_too_early = |&end: &usize| {
                    pause.as_ref().map_or(end + 1 < at, |pause| since(end) > *pause.end())
                };
                while earlier.next_if(|end| *end < at && is_too_early(end)).is_some() {}
                let is_early_enough =
                    |end| pause.as_ref().is_none_or(|it| it.contains(&since(end)));
                earlier.peek().is_some_and(|&end| end < at && is_early_enough(end))
            };
            let fitting = (0..events.len()).filter(|&at| events[at].steps & steps != 0);
            ends = Some(fitting.filter(can_follow).collect());
        }
        ends.is_none_or(|ends| !ends.is_empty())
    }
}

impl Judge for Pattern {
    fn judge(&self, groups: impl Iterator<Item = Vec<Event>>) -> ArrayRef {
        Arc::new(BooleanArray::from_iter(groups.map(|events| self.matches(&events))))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn matches_by_trying_all(elements: &[Element], events: &[Event], last: Option<usize>) -> bool {
        let Some((Element { steps, pause }, rest)) = elements.split_first() else { return true };
        (last.map_or(0, |last| last + 1)..events.len()).any(|at| {
            let can_follow = last.is_none_or(|last| match pause {
                Some(pause) => pause.contains(&(events[at].time - events[last].time).into()),
                None => at == last + 1,
            });
            can_follow
                && events[at].steps & steps != 0
                && matches_by_trying_all(rest, events, Some(at))
        })
    }

    #[test]
    fn it_agrees_with_trying_every_choice_of_events() {
        let random = &mut StdRng::seed_from_u64(9);
        let gaps = ["", "", ".*", ".", ".+", "(?t<3)", "(?t>2)", "(?t==0)", "(?t>=1)(?t<=4)"];
        for _ in 0..5000 {
            let mut text = "(?1)".to_owned();
            for _ in 0..random.random_range(0..4) {
                text +=
                    &format!("{}(?{})", gaps.choose(random).unwrap(), random.random_range(1..4));
            }
            let pattern = Pattern::parse(text.as_bytes(), 3, 1).unwrap();
            let count = random.random_range(0..9);
            let event =
                |_| Event { time: random.random_range(0..12), steps: random.random_range(1..8) };
            let mut events = Vec::from_iter((0..count).map(event));
            events.sort();
            let expected = matches_by_trying_all(&pattern.0, &events, None);
            assert_eq!(pattern.matches(&events), expected, "{text} {events:?}");
        }
    }
}
