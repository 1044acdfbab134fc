//! The rows of the list of statements and of the audit. Their fields are their tables' columns.

use serde::{Deserialize, Serialize};
use sqlx::Row as _;
use sqlx::any::AnyRow;

/// So much of a statement or an error is in a row, and is searched.
const MAX_PROSE_BYTES: usize = 4 << 10;
/// For the rest, such as a list of tables.
const MAX_TEXT_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell {
    Number(i64),
    Text(String),
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        let kept = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        Self::Text(storable(kept))
    }
}

/// As much of a statement or an error as a row has.
pub fn excerpt(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_PROSE_BYTES)];
    if kept.len() < text.len() { format!("{kept}…") } else { kept.to_owned() }
}

/// PostgreSQL's text cannot hold a NUL.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// A row of a table that is kept in the order of `started_micros` and `id`.
pub trait Row: Sized + Send + 'static {
    const TABLE: &'static str;
    const COLUMNS: &'static [&'static str];

    fn cells(&self) -> Vec<Cell>;
    fn read(row: &AnyRow) -> sqlx::Result<Self>;
    fn position(&self) -> (i64, &str);
}

macro_rules! row {
    ($(#[$about:meta])* $name:ident in $table:literal { $($(#[$doc:meta])* $field:ident: $ty:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $name {
            $($(#[$doc])* pub $field: $ty,)*
        }

        impl Row for $name {
            const TABLE: &'static str = $table;
            const COLUMNS: &'static [&'static str] = &[$(stringify!($field)),*];

            fn cells(&self) -> Vec<Cell> {
                vec![$(self.$field.to_owned().into()),*]
            }

            fn read(row: &AnyRow) -> sqlx::Result<Self> {
                let mut columns = 0usize..;
                Ok(Self { $($field: row.try_get(columns.next().unwrap_or_default())?),* })
            }

            fn position(&self) -> (i64, &str) {
                (self.started_micros, &self.id)
            }
        }
    };
}

row! {
    /// A statement, running or past.
    StatementRow in "history_statements" {
        id: String,
        started_micros: i64,
        elapsed_micros: i64,
        queued_micros: i64,
        cpu_micros: i64,
        peak_bytes: i64,
        estimated_bytes: i64,
        spilled_bytes: i64,
        read_bytes: i64,
        /// Returned or written.
        row_count: i64,
        retries: i64,
        /// The same for statements that differ only in their literals.
        shape: i64,
        user_name: String,
        /// Empty unless it asked to be admitted.
        pool: String,
        /// `queued`, `running`, `finished`, `cancelled`, `denied` or `failed`.
        state: String,
        kind: String,
        database_name: String,
        coordinator: String,
        client: String,
        /// As [`list_of`] gives them, like the findings.
        table_names: String,
        findings: String,
        /// The error without its particulars.
        cause: String,
        error: String,
        statement: String,
    }
}

row! {
    /// Something that a user did, or was refused.
    AuditRow in "history_audit" {
        id: String,
        started_micros: i64,
        expires_micros: i64,
        user_name: String,
        /// Who acted for the user, if anyone did.
        proxy: String,
        client: String,
        protocol: String,
        action: String,
        /// `allowed`, `denied` or `failed`.
        outcome: String,
        privileges: String,
        table_names: String,
        reason: String,
        query_id: String,
        statement: String,
    }
}

impl StatementRow {
    pub fn is_live(&self) -> bool {
        matches!(self.state.as_str(), "queued" | "running")
    }
}

/// Has a space on each side of every item, so that a whole one can be searched for.
pub fn list_of(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let list: String = items.into_iter().map(|item| format!(" {}", item.as_ref())).collect();
    if list.is_empty() { list } else { list + " " }
}
