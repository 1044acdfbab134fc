//! Finds rows, newest first, in a time that does not grow with their number.
//!
//! One condition is met through its index. The others are tested on a slice of the rows at a time,
//! and a search that runs out of time says where to go on.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use nyala_state::{Result, StateStore};
use serde::{Serialize, Serializer};

use crate::rows::{Cell, Row, storable};
use crate::sql::Sql;

const SLICE_ROWS: i64 = if cfg!(test) { 10 } else { 10_000 };
const MAX_SEARCH_TIME: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 80 });

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Columns with their values. The first is looked up, so it should be the rarest.
    pub equal: Vec<(&'static str, Cell)>,
    /// With or without its database.
    pub table: Option<String>,
    /// In the statement, whatever the case of its ASCII letters.
    pub text: Option<String>,
    pub since_micros: Option<i64>,
    pub before: Option<Cursor>,
}

/// A place among the rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub micros: i64,
    id: String,
}

impl Cursor {
    /// After it come the rows that are older than this time.
    pub fn at(micros: i64) -> Self {
        Self { micros, id: String::new() }
    }

    pub fn of(row: &impl Row) -> Self {
        let (micros, id) = row.position();
        Self { micros, id: id.to_owned() }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.micros, self.id)
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Cursor {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (micros, id) = text.split_once('_').unwrap_or((text, ""));
        Ok(Self { micros: micros.parse()?, id: storable(id) })
    }
}

#[derive(Debug, Serialize)]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// `None` if there are no older ones. Otherwise the page is full, or the time ran out.
    pub next: Option<Cursor>,
}

impl Filter {
    /// For a row that is not yet stored.
    pub fn admits<T: Row>(&self, row: &T) -> bool {
        let cells = row.cells();
        let cell = |name: &str| T::COLUMNS.iter().position(|it| *it == name).map(|at| &cells[at]);
        let contains = |(name, part): (&str, String)| matches!(cell(name), Some(Cell::Text(text)) if text.to_ascii_lowercase().contains(&part));
        self.equal.iter().all(|(name, value)| cell(name) == Some(value))
            && self.parts().all(contains)
            && self.since_micros.is_none_or(|since| row.position().0 >= since)
            && self.before.as_ref().is_none_or(|before| Cursor::of(row) < *before)
    }

    /// Columns, each with text that it must hold.
    fn parts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let table = self.table.iter().map(|name| {
            ("table_names", format!("{}{name} ", if name.contains('.') { ' ' } else { '.' }))
        });
        let text = self.text.iter().map(|text| ("statement", text.clone()));
        table.chain(text).map(|(column, part)| (column, part.to_ascii_lowercase()))
    }

    fn has_unindexed_conditions(&self) -> bool {
        self.equal.len() > 1 || self.parts().next().is_some()
    }

    fn add_indexed(&self, sql: &mut Sql, since_micros: i64, before: &Cursor) {
        sql.push(" WHERE started_micros >= ").bind(since_micros);
        sql.push(" AND started_micros <= ").bind(before.micros);
        if let Some((column, value)) = self.equal.first() {
            sql.push(&format!(" AND {column} = ")).bind(value.clone());
        }
    }

    fn add_unindexed(&self, sql: &mut Sql, before: &Cursor, ilike: &str) {
        sql.push(" AND (started_micros < ").bind(before.micros);
        sql.push(" OR id < ").bind(before.id.clone()).push(")");
        for (column, value) in self.equal.iter().skip(1) {
            // The database would otherwise be free to choose this column's index.
            sql.push(&format!(" AND coalesce({column}, {column}) = ")).bind(value.clone());
        }
        for (column, part) in self.parts() {
            let escaped = part.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            sql.push(&format!(" AND {column} {ilike} "));
            sql.bind(Cell::Text(storable(&format!("%{escaped}%")))).push(" ESCAPE '!'");
        }
    }
}

pub(crate) async fn search<T: Row>(
    state: &StateStore,
    filter: &Filter,
    count: usize,
) -> Result<Page<T>> {
    let (started, since_micros) = (Instant::now(), filter.since_micros.unwrap_or(i64::MIN));
    let mut before = filter.before.clone().unwrap_or(Cursor::at(i64::MAX));
    let mut rows: Vec<T> = Vec::new();
    loop {
        let mut slice_start = None;
        if filter.has_unindexed_conditions() {
            let mut sql = Sql::new(&format!("SELECT started_micros FROM {}", T::TABLE));
            filter.add_indexed(
                &mut sql,
                since_micros,
                &Cursor::at(before.micros.saturating_sub(1)),
            );
            sql.push(" ORDER BY started_micros DESC LIMIT 1 OFFSET ").bind(SLICE_ROWS);
            slice_start = sql.fetch(state, |row| sqlx::Row::try_get(row, 0)).await?.pop();
        }
        let mut sql = Sql::new(&format!("SELECT {} FROM {}", T::COLUMNS.join(", "), T::TABLE));
        filter.add_indexed(&mut sql, slice_start.unwrap_or(since_micros), &before);
        filter.add_unindexed(&mut sql, &before, state.ilike_sql());
        sql.push(" ORDER BY started_micros DESC, id DESC LIMIT ")
            .bind((count + 1 - rows.len()) as i64);
        rows.extend(sql.fetch(state, T::read).await?);
        if rows.len() > count {
            rows.truncate(count);
            return Ok(Page { next: rows.last().map(Cursor::of), rows });
        }
        match slice_start.map(Cursor::at) {
            Some(next) if started.elapsed() < MAX_SEARCH_TIME => before = next,
            next => return Ok(Page { rows, next }),
        }
    }
}
