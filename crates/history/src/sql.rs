//! A statement for the state store that is put together piece by piece. Users' text is only bound.

use std::fmt::Write;

use nyala_state::{Result, StateStore};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Any, AssertSqlSafe};

use crate::rows::{Cell, Row};

pub(crate) struct Sql {
    text: String,
    values: Vec<Cell>,
}

impl Sql {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), values: Vec::new() }
    }

    /// It leaves a row that is there, so a batch can be written again.
    pub fn insert<T: Row>(cells: Vec<Cell>) -> Self {
        let mut sql =
            Self::new(&format!("INSERT INTO {} ({}) VALUES ", T::TABLE, T::COLUMNS.join(", ")));
        for (index, cell) in cells.into_iter().enumerate() {
            sql.push(if index == 0 { "(" } else { ", " }).bind(cell);
        }
        sql.push(") ON CONFLICT DO NOTHING");
        sql
    }

    pub fn push(&mut self, text: &str) -> &mut Self {
        self.text += text;
        self
    }

    pub fn bind(&mut self, value: impl Into<Cell>) -> &mut Self {
        self.values.push(value.into());
        _ = write!(self.text, "${}", self.values.len());
        self
    }

    pub fn query(&self) -> sqlx::query::Query<'static, Any, AnyArguments> {
        let bind = |query: sqlx::query::Query<'static, Any, AnyArguments>, value: &Cell| match value
        {
            Cell::Number(number) => query.bind(*number),
            Cell::Text(text) => query.bind(text.clone()),
        };
        self.values.iter().fold(sqlx::query(AssertSqlSafe(self.text.clone())), bind)
    }

    pub async fn fetch<T>(
        &self,
        state: &StateStore,
        read: impl Fn(&AnyRow) -> sqlx::Result<T>,
    ) -> Result<Vec<T>> {
        let rows = state.unless_down(self.query().fetch_all(state.pool())).await?;
        Ok(rows.iter().map(read).collect::<sqlx::Result<_>>()?)
    }

    pub fn size_bytes(&self) -> usize {
        let size = |value: &Cell| match value {
            Cell::Number(_) => size_of::<Cell>(),
            Cell::Text(text) => size_of::<Cell>() + text.len(),
        };
        self.text.len() + self.values.iter().map(size).sum::<usize>()
    }
}
