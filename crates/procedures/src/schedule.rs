//! Runs each statement in its turn, and keeps those that were started early.
//!
//! An early statement is used only if the machine asks for that very statement with the same values, and
//! its tables are as they were. So the outcome is that of running them in order. It is discarded as soon
//! as a statement starts that writes what it reads.

use std::sync::Arc;

use nyala_engine::{Error, Footprint, Part, Request, Result};
use parking_lot::Mutex;

use crate::cursor::{Cursor, Row, rows_of};
use crate::run::Run;

/// Enough to tell one from several.
const KEPT_ROWS: usize = 2;

#[derive(Default)]
pub(crate) struct Schedule {
    early: Mutex<Vec<(Candidate, Part)>>,
}

/// A statement that a scout has found to be independent of all those before it.
pub(crate) struct Candidate {
    pub request: Request,
    pub footprint: Arc<Footprint>,
}

pub(crate) struct Outcome {
    pub first_rows: Vec<Row>,
    pub rows_modified: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    Early,
    InTurn,
    Alone,
}

fn is_same(a: &Request, b: &Request) -> bool {
    Arc::ptr_eq(&a.statement, &b.statement)
        && a.database == b.database
        && a.variables == b.variables
}

impl Schedule {
    /// `look_ahead` gives up to so many statements to start meanwhile, or `None` to leave those there are.
    pub fn execute(
        &self,
        run: &Run,
        request: &Request,
        look_ahead: impl Fn(usize) -> Option<Vec<Candidate>>,
    ) -> Result<Outcome> {
        let room = (run.host.options().procedure_parallelism as usize).saturating_sub(1);
        let footprint = if room > 0 && !run.host.is_within_plan() {
            run.footprint(request)
        } else {
            Arc::default()
        };
        let mut early = self.take(request).filter(|part| run.host.is_current(part, request));
        self.early.lock().retain(|(later, _)| !later.footprint.depends_on(&footprint));
        let mut attempt = if early.is_some() { Attempt::Early } else { Attempt::InTurn };
        let outcome = loop {
            let part = early.take().map_or_else(|| run.host.start(request.clone(), false), Ok)?;
            part.take_turn();
            if attempt != Attempt::Alone && room > 0 {
                // So that they cannot take its place in the pool.
                part.wait_for_admission();
                if let Some(mut candidates) = look_ahead(room) {
                    candidates.retain(|later| !later.footprint.depends_on(&footprint));
                    self.start_early(run, candidates);
                }
            }
            attempt = match finish(&part) {
                Err(error) if part.may_have_committed() => break Err(error),
                Err(error @ Error::Cancelled) => break Err(error),
                // It may have failed only for being early.
                Err(_) if attempt == Attempt::Early => Attempt::InTurn,
                Err(error) if self.may_have_crowded_out(&part, &error) => {
                    self.discard_all();
                    Attempt::Alone
                }
                outcome => break outcome,
            };
        };
        run.forget_after(&request.statement, &footprint);
        outcome
    }

    pub fn open(&self, run: &Run, request: &Request, is_for_loop: bool) -> Result<Cursor> {
        let part = run.host.start(request.clone(), false)?;
        part.wait_for_admission();
        if part.was_left_in_queue() && !self.early.lock().is_empty() {
            self.discard_all();
            return self.open(run, request, is_for_loop);
        }
        Cursor::open(part, is_for_loop)
    }

    pub fn discard_all(&self) {
        self.early.lock().clear();
    }

    fn take(&self, request: &Request) -> Option<Part> {
        let mut early = self.early.lock();
        let place = early.iter().position(|(candidate, _)| is_same(&candidate.request, request))?;
        Some(early.remove(place).1)
    }

    /// Those that are no longer among the candidates are discarded.
    fn start_early(&self, run: &Run, candidates: Vec<Candidate>) {
        let kept = Vec::from_iter(candidates.iter().map(|it| self.take(&it.request)));
        self.discard_all();
        for (candidate, kept) in candidates.into_iter().zip(kept) {
            let part = kept.or_else(|| run.host.start(candidate.request.clone(), true).ok());
            self.early.lock().extend(part.map(|part| (candidate, part)));
        }
    }

    fn may_have_crowded_out(&self, part: &Part, error: &Error) -> bool {
        !self.early.lock().is_empty()
            && (part.was_left_in_queue() || matches!(error, Error::MemoryLimit(_)))
    }
}

fn finish(part: &Part) -> Result<Outcome> {
    let (fields, mut first_rows) = (part.fields()?, Vec::new());
    while let Some(batch) = part.next_batch()? {
        first_rows.extend(rows_of(&batch, fields).take(KEPT_ROWS - first_rows.len()));
    }
    Ok(Outcome { first_rows, rows_modified: part.rows_modified() })
}
