//! Writes the history's tables, and keeps them within their bounds.

use nyala_state::{Result, StateStore};

use crate::lessons::{Lesson, MAX_LESSONS};
use crate::rows::{Cell, storable};
use crate::sql::Sql;
use crate::{QueryRecord, Signature, now_micros};

/// For records and profiles.
pub(crate) const MAX_STORED_BYTES: i64 = if cfg!(test) { 64 << 10 } else { 256 << 20 };
pub(crate) const MAX_STATEMENTS: i64 = if cfg!(test) { 200 } else { 2_000_000 };
/// A record counts for at least this much, which bounds their number.
const MIN_ENTRY_BYTES: usize = 4 << 10;
const MAX_PROFILE_BYTES: usize = 1 << 20;
/// The tables are cut back to their bounds whenever about this much has been written.
const BYTES_BETWEEN_TRIMS: usize = MAX_STORED_BYTES as usize / 64;
/// Or this much time has passed.
const MICROS_BETWEEN_TRIMS: i64 = 3_600_000_000;
const LESSON_BYTES: usize = 512;

pub(crate) fn insert_record(record: &QueryRecord, profile: &str) -> Sql {
    let profile = storable(&profile[..profile.floor_char_boundary(MAX_PROFILE_BYTES)]);
    let json = serde_json::to_string(record).expect("a record has only strings and integers");
    let size_bytes = MIN_ENTRY_BYTES.max(json.len() + profile.len());
    let mut sql = Sql::new("INSERT INTO history_queries VALUES (");
    sql.bind(record.id.clone()).push(", ").bind(now_micros()).push(", ").bind(size_bytes as i64);
    sql.push(", ").bind(Cell::Text(json)).push(", ").bind(Cell::Text(profile));
    sql.push(") ON CONFLICT DO NOTHING");
    sql
}

pub(crate) async fn lessons(state: &StateStore, since_micros: i64) -> Result<Vec<Lesson>> {
    let sql = "SELECT signature, learned_micros, samples FROM history_lessons
               WHERE learned_micros >= $1";
    let rows = sqlx::query_as(sql).bind(since_micros).fetch_all(state.pool());
    let rows: Vec<(i64, i64, String)> = state.unless_down(rows).await?;
    let lesson = |(signature, learned_micros, samples): (_, _, String)| {
        Ok(Lesson { signature: Signature(signature), learned_micros, samples: decode(&samples)? })
    };
    rows.into_iter().map(lesson).collect()
}

/// With its profile.
pub(crate) async fn record(state: &StateStore, id: &str) -> Result<Option<(QueryRecord, String)>> {
    let select = sqlx::query_as("SELECT record, profile FROM history_queries WHERE id = $1");
    let found: Option<(String, String)> =
        state.unless_down(select.bind(id).fetch_optional(state.pool())).await?;
    found.map(|(record, profile)| Ok((decode(&record)?, profile))).transpose()
}

fn decode<T: serde::de::DeserializeOwned>(json: &str) -> sqlx::Result<T> {
    serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()))
}

/// Its first write trims, since many processes never make a second.
#[derive(Default)]
pub(crate) struct Writer {
    untrimmed_bytes: usize,
    trimmed_micros: i64,
}

impl Writer {
    pub async fn write(
        &mut self,
        state: &StateStore,
        inserts: &[Sql],
        lessons: &[Lesson],
    ) -> sqlx::Result<()> {
        let is_overdue = now_micros() - self.trimmed_micros > MICROS_BETWEEN_TRIMS;
        if inserts.is_empty() && lessons.is_empty() && !(is_overdue && self.trimmed_micros > 0) {
            return Ok(());
        }
        let mut transaction = state.unless_down(state.begin()).await?;
        for insert in inserts {
            insert.query().execute(&mut *transaction).await?;
            self.untrimmed_bytes += insert.size_bytes();
        }
        for lesson in lessons {
            let sql = "INSERT INTO history_lessons VALUES ($1, $2, $3) ON CONFLICT (signature)
                       DO UPDATE SET learned_micros = $2, samples = $3";
            let samples =
                serde_json::to_string(&lesson.samples).expect("samples are finite numbers");
            let upsert = sqlx::query(sql).bind(lesson.signature.0).bind(lesson.learned_micros);
            upsert.bind(samples).execute(&mut *transaction).await?;
            self.untrimmed_bytes += LESSON_BYTES;
        }
        transaction.commit().await?;
        if self.untrimmed_bytes >= BYTES_BETWEEN_TRIMS || is_overdue {
            *self = Self { untrimmed_bytes: 0, trimmed_micros: now_micros() };
            for (sql, bound) in [
                (TRIM_QUERIES, MAX_STORED_BYTES),
                (TRIM_LESSONS, MAX_LESSONS as i64),
                (TRIM_STATEMENTS, MAX_STATEMENTS),
                ("DELETE FROM history_audit WHERE expires_micros < $1", now_micros()),
            ] {
                sqlx::query(sql).bind(bound).execute(state.pool()).await?;
            }
        }
        Ok(())
    }
}

const TRIM_QUERIES: &str = "DELETE FROM history_queries WHERE ended_micros <= (
    SELECT max(ended_micros) FROM (
        SELECT ended_micros, sum(size_bytes) OVER (ORDER BY ended_micros DESC) AS bytes_since
        FROM history_queries
    ) AS totals WHERE bytes_since > $1)";

const TRIM_LESSONS: &str = "DELETE FROM history_lessons WHERE learned_micros <= (
    SELECT learned_micros FROM history_lessons ORDER BY learned_micros DESC LIMIT 1 OFFSET $1)";

const TRIM_STATEMENTS: &str = "DELETE FROM history_statements WHERE started_micros <= (
    SELECT started_micros FROM history_statements ORDER BY started_micros DESC LIMIT 1 OFFSET $1)";
