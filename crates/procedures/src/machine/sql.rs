//! A machine's SQL statements and cursors. A scout only notes them.

use std::sync::Arc;

use nyala_engine::{Request, Variable};

use super::variables::{Gathered, Slot};
use super::{Flow, Frame, Machine, Result};
use crate::cursor::{Cursor, Row};
use crate::datum::{Datum, Unknown};
use crate::exception::{
    CURSOR_ALREADY_OPEN, Exception, INVALID_CURSOR, NO_DATA_FOUND, TOO_MANY_ROWS,
};
use crate::program::{Address, SlotId, Sql, Target, Term};
use crate::run::Dynamic;
use crate::schedule::Outcome;
use crate::scout::{self, Finding};

enum Fetched {
    Row(Row),
    Nothing,
    Unknown(Unknown),
}

pub(super) fn not_open() -> Exception {
    Exception::new(INVALID_CURSOR, "INVALID_CURSOR: the cursor is not open")
}

impl Machine {
    pub(super) fn request(&self, sql: &Sql, variables: Vec<Variable>) -> Request {
        Request {
            statement: Arc::clone(&sql.statement),
            text: Arc::clone(&sql.text),
            database: Arc::clone(&self.frame.program.database),
            variables: Some(variables),
            aggregate: None,
            files: Default::default(),
        }
    }

    /// For a scout, gives the statement's results.
    fn note(
        &mut self,
        request: Option<&Request>,
        unknowns: Vec<(String, Unknown)>,
        opens_a_cursor: bool,
    ) -> Option<Unknown> {
        let scout = self.scout.as_mut()?;
        scout.findings.push(Finding {
            request: request.cloned(),
            footprint: request.map(|request| self.run.footprint(request)).unwrap_or_default(),
            place: self.frame.place(),
            unknowns,
            condition: scout.doubt.map(|doubt| doubt.cause),
            opens_a_cursor,
        });
        Some(scout.latest())
    }

    fn await_results(&mut self, into: &[Target], unknown: Unknown) -> Result<()> {
        self.row_count = Datum { unknown: Some(unknown), ..Datum::integer(0) };
        self.assign_unknown(into, unknown)
    }

    pub(super) fn execute(&mut self, sql: &Sql, values: Gathered, into: &[Target]) -> Result<()> {
        let request = self.request(sql, values.variables);
        if let Some(unknown) = self.note(Some(&request), values.unknowns, false) {
            return self.await_results(into, unknown);
        }
        // A function sees too little of the program to say what comes next.
        let look_ahead = |room| (self.outer_depth == 0).then(|| scout::candidates(self, room));
        let outcome = self.run.schedule.execute(&self.run, &request, look_ahead);
        self.row_count = Datum::integer(0);
        let Outcome { mut first_rows, rows_modified } = outcome?;
        if into.is_empty() {
            self.row_count = Datum::integer(rows_modified.cast_signed());
            return Ok(());
        }
        let row = first_rows
            .pop()
            .ok_or_else(|| Exception::new(NO_DATA_FOUND, "NO_DATA_FOUND: the query gave no row"))?;
        self.row_count = Datum::integer(1);
        match first_rows.is_empty() {
            true => self.assign_all(into, row),
            false => Err(Exception::new(
                TOO_MANY_ROWS,
                "TOO_MANY_ROWS: the query gave more than one row",
            )),
        }
    }

    pub(super) fn execute_immediate(
        &mut self,
        text: &Term,
        into: &[Target],
        using: &[Arc<Term>],
    ) -> Result<Flow> {
        let text = self.evaluate(text)?;
        if let Some(unknown) = text.unknown.and_then(|_| self.note(None, Vec::new(), false)) {
            return self.await_results(into, unknown).map(|()| Flow::Next);
        }
        let text = text.value.as_bytes().unwrap_or_default();
        let (dynamic, placeholders) =
            self.run.dynamic(&self.frame.program.database, text, !into.is_empty())?;
        if placeholders != using.len() {
            return Err(Exception::wrong(format!(
                "The statement has {placeholders} placeholder(s), but USING gives {}",
                using.len()
            )));
        }
        let values = using.iter().map(|term| self.evaluate(term)).collect::<Result<Vec<_>>>()?;
        match dynamic {
            Dynamic::Block(program) => self
                .enter(Frame::new(program, values.into_iter().map(|it| Some(vec![it])).collect())),
            Dynamic::Sql(sql) => {
                let mut gathered = Gathered::default();
                values
                    .into_iter()
                    .zip(1..)
                    .for_each(|(datum, number)| gathered.add(format!(":{number}"), datum));
                self.execute(&sql, gathered, into).map(|()| Flow::Next)
            }
        }
    }

    pub(super) fn open(&mut self, slot: SlotId, query: &Sql, is_for_loop: bool) -> Result<()> {
        let Gathered { variables, unknowns } = self.gather(&query.mentions)?;
        let request = self.request(query, variables);
        let cursor = match (self.note(Some(&request), unknowns, true), &self.frame.slots[slot]) {
            (Some(unknown), _) => {
                Cursor::unopened(self.run.columns_of(&request).unwrap_or_default(), unknown)
            }
            (None, Slot::Cursor(open)) if !open.is_for_loop => {
                return Err(Exception::new(
                    CURSOR_ALREADY_OPEN,
                    "CURSOR_ALREADY_OPEN: the cursor is open",
                ));
            }
            (None, _) => self.run.schedule.open(&self.run, &request, is_for_loop)?,
        };
        self.frame.slots[slot] = Slot::Cursor(cursor);
        Ok(())
    }

    pub(super) fn close(&mut self, slot: SlotId, must_be_open: bool) -> Result<()> {
        match std::mem::replace(&mut self.frame.slots[slot], Slot::Empty) {
            Slot::Empty if must_be_open => Err(not_open()),
            _ => Ok(()),
        }
    }

    fn fetch(&mut self, slot: SlotId) -> Result<Fetched> {
        let Slot::Cursor(cursor) = &mut self.frame.slots[slot] else { return Err(not_open()) };
        if let Some(scout) =
            self.scout.as_ref().filter(|it| it.doubt.is_some() || cursor.needs_more_rows())
        {
            cursor.unknown.get_or_insert(scout.latest());
        }
        Ok(match cursor.unknown {
            Some(unknown) => Fetched::Unknown(unknown),
            None => cursor.fetch()?.map_or(Fetched::Nothing, Fetched::Row),
        })
    }

    pub(super) fn fetch_into(&mut self, slot: SlotId, into: &[Target]) -> Result<()> {
        match self.fetch(slot)? {
            Fetched::Row(row) => self.assign_all(into, row),
            Fetched::Nothing => Ok(()),
            Fetched::Unknown(unknown) => self.assign_unknown(into, unknown),
        }
    }

    pub(super) fn next_row(&mut self, cursor: SlotId, slot: SlotId, end: Address) -> Result<Flow> {
        if let Slot::Cursor(cursor) = &self.frame.slots[cursor] {
            self.frame.slots[slot] = Slot::record_of(&cursor.fields);
        }
        let record = Target { slot, field: None, name: "the record".to_owned() };
        match self.fetch(cursor)? {
            Fetched::Row(row) => self.store(&record, row).map(|()| Flow::Next),
            Fetched::Nothing => Ok(Flow::To(end)),
            Fetched::Unknown(unknown) => {
                self.store(&record, vec![Datum::unknown(unknown)])?;
                Ok(self.begin_doubt(unknown, end))
            }
        }
    }
}
