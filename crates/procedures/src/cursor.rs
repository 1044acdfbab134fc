//! An open cursor. It has some rows in hand, which a scout's copy of it can read too.

use std::sync::Arc;

use arrow::array::RecordBatch;
use nyala_engine::{Part, Result};
use nyala_types::{Field, Value};

use crate::datum::{Datum, Unknown};

/// A result of fewer rows is read whole when it is opened.
const ROWS_IN_HAND: usize = 1024;

pub(crate) type Row = Vec<Datum>;

#[derive(Clone, Default)]
pub(crate) struct Cursor {
    pub fields: Arc<[Field]>,
    /// An exception may leave such a cursor open, which the program cannot help.
    pub is_for_loop: bool,
    pub fetched_count: i64,
    /// Of the last fetch.
    pub has_found: Option<bool>,
    /// Set once a scout can no longer follow it.
    pub unknown: Option<Unknown>,
    /// Until all its rows are in hand.
    part: Option<Arc<Part>>,
    rows: Arc<[Row]>,
    position: usize,
}

pub(crate) fn rows_of<'a>(
    batch: &'a RecordBatch,
    fields: &'a [Field],
) -> impl Iterator<Item = Row> + 'a {
    (0..batch.num_rows()).map(move |row| {
        let cells = batch.columns().iter().zip(fields);
        cells
            .map(|(column, field)| Datum::new(Value::from_array(column, row), field.ty.clone()))
            .collect()
    })
}

impl Cursor {
    pub fn open(part: Part, is_for_loop: bool) -> Result<Self> {
        let fields = part.fields()?.into();
        let mut cursor =
            Self { fields, is_for_loop, part: Some(Arc::new(part)), ..Self::default() };
        cursor.refill().map(|()| cursor)
    }

    /// As a scout has it.
    pub fn unopened(fields: Arc<[Field]>, unknown: Unknown) -> Self {
        Self { fields, unknown: Some(unknown), ..Self::default() }
    }

    pub fn needs_more_rows(&self) -> bool {
        self.position == self.rows.len() && self.part.is_some()
    }

    pub fn fetch(&mut self) -> Result<Option<Row>> {
        if self.needs_more_rows() {
            self.refill()?;
        }
        let row = self.rows.get(self.position).cloned();
        self.has_found = Some(row.is_some());
        if row.is_some() {
            (self.position, self.fetched_count) = (self.position + 1, self.fetched_count + 1);
        }
        Ok(row)
    }

    fn refill(&mut self) -> Result<()> {
        let mut rows = Vec::new();
        while let Some(part) = self.part.as_ref().filter(|_| rows.len() < ROWS_IN_HAND) {
            match part.next_batch()? {
                Some(batch) => rows.extend(rows_of(&batch, &self.fields)),
                None => self.part = None,
            }
        }
        (self.rows, self.position) = (rows.into(), 0);
        Ok(())
    }
}
