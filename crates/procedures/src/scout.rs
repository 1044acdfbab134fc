//! Goes ahead of a machine, on a copy of it, to find the statements to come and what ties them together.
//!
//! It runs no statement, so their results are unknown to it. Where a condition is unknown it is in doubt:
//! it then passes through every branch once, and takes all that they assign as unknown too.

use std::sync::Arc;

use nyala_engine::{Footprint, Request, Timing};

use crate::datum::Unknown;
use crate::exception::Exception;
use crate::machine::Machine;
use crate::program::Address;
use crate::schedule::Candidate;

/// It looks ahead before every statement, so it must not go far.
const MAX_FINDINGS: usize = 64;
const MAX_STEPS: usize = 2000;

#[derive(Clone, Default)]
pub(crate) struct Scout {
    pub findings: Vec<Finding>,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy)]
pub(crate) struct Doubt {
    /// It lasts until the frame at this depth gets to `end`.
    pub depth: usize,
    pub end: Address,
    pub cause: Unknown,
}

/// A statement that the machine will, or may, get to.
#[derive(Clone)]
pub(crate) struct Finding {
    /// `None` if its text is unknown.
    pub request: Option<Request>,
    pub footprint: Arc<Footprint>,
    pub place: String,
    /// The variables whose values it waits for.
    pub unknowns: Vec<(String, Unknown)>,
    pub condition: Option<Unknown>,
    pub opens_a_cursor: bool,
}

impl Scout {
    /// What the last statement that it has found will give.
    pub fn latest(&self) -> Unknown {
        Unknown(self.findings.len().checked_sub(1))
    }

    fn last_candidate(&self) -> Option<Candidate> {
        let (last, earlier) = self.findings.split_last()?;
        let is_free = last.footprint.timing == Timing::Early
            && last.unknowns.is_empty()
            && last.condition.is_none()
            && !last.opens_a_cursor
            && !earlier.is_empty()
            && !earlier.iter().any(|it| last.footprint.depends_on(&it.footprint));
        let request = last.request.clone().filter(|_| is_free)?;
        Some(Candidate { request, footprint: Arc::clone(&last.footprint) })
    }
}

/// From the machine's current instruction. After each finding it asks whether it `goes_on`. Also gives
/// whether it got to the end.
pub(crate) fn explore(
    machine: &Machine,
    max_steps: usize,
    mut goes_on: impl FnMut(&Scout) -> bool,
) -> (Vec<Finding>, Result<bool, Exception>) {
    let (mut copy, mut seen, mut outcome) = (machine.as_scout(), 0, Ok(false));
    for _ in 0..max_steps {
        outcome = copy.step();
        let Some(scout) = copy.scout().filter(|_| matches!(outcome, Ok(false))) else { break };
        if std::mem::replace(&mut seen, scout.findings.len()) < seen && !goes_on(scout) {
            break;
        }
    }
    (copy.scout().map(|scout| scout.findings.clone()).unwrap_or_default(), outcome)
}

/// For a machine that is at a statement, which is thus the first finding.
pub(crate) fn candidates(machine: &Machine, room: usize) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    _ = explore(machine, MAX_STEPS, |scout| {
        candidates.extend(scout.last_candidate());
        let is_barred =
            scout.findings.last().is_some_and(|it| it.footprint.timing == Timing::Alone);
        candidates.len() < room && scout.findings.len() < MAX_FINDINGS && !is_barred
    });
    candidates
}
