//! Finished queries, the estimates that are learned from them, and the audit.
//!
//! Callers never wait for the store. Lessons are kept in memory, and both they and the records are
//! written in batches.

mod lessons;
mod record;
mod rows;
mod search;
mod sql;
mod store;
#[cfg(test)]
mod tests;
mod workload;

use std::sync::{Arc, Weak};
use std::time::Duration;

use nyala_state::{Result, StateStore};
use parking_lot::Mutex;

use self::lessons::Lessons;
pub use self::lessons::{Expected, Signature};
pub use self::record::{Finding, OperatorRecord, Outcome, QueryRecord};
pub use self::rows::{AuditRow, Cell, Row, StatementRow, excerpt, list_of};
pub use self::search::{Cursor, Filter, Page};
use self::sql::Sql;
use self::store::Writer;
pub use self::workload::{LOAD_STEPS, Load, Loads, Period, Totals, Workload};

const WRITE_INTERVAL: Duration = Duration::from_millis(500);
/// A start waits this long for the lessons. The rest arrive while it runs.
const MAX_LOADING_WAIT: Duration = Duration::from_millis(100);
/// Records are dropped while this much is unwritten, as when the store is down.
const MAX_WAITING_BYTES: usize = 32 << 20;

pub struct History {
    lessons: Mutex<Lessons>,
    waiting: Mutex<Waiting>,
    state: StateStore,
    /// With the batch that it is writing.
    writer: tokio::sync::Mutex<(Writer, Vec<Sql>)>,
}

#[derive(Default)]
struct Waiting {
    inserts: Vec<Sql>,
    /// Of these, and of the batch that is being written.
    bytes: usize,
}

impl History {
    pub async fn open(state: &StateStore) -> Result<Arc<Self>> {
        let history = Self::unloaded(state).await?;
        let loading = tokio::spawn(Arc::clone(&history).load_lessons(0));
        tokio::time::timeout(MAX_LOADING_WAIT, loading).await.ok();
        tokio::spawn(Self::keep_writing(Arc::downgrade(&history)));
        Ok(history)
    }

    /// For a node that neither plans nor records queries.
    pub async fn unloaded(state: &StateStore) -> Result<Arc<Self>> {
        let (lessons, waiting, writer) = Default::default();
        Ok(Arc::new(Self { lessons, waiting, writer, state: state.for_history().await? }))
    }

    /// Takes in what other processes have learned lately.
    pub async fn load_recent(self: Arc<Self>, age: Duration) {
        self.load_lessons(now_micros() - age.as_micros() as i64).await;
    }

    async fn load_lessons(self: Arc<Self>, since_micros: i64) {
        match store::lessons(&self.state, since_micros).await {
            Ok(stored) => self.lessons.lock().restore(stored),
            Err(error) => tracing::warn!(%error, "could not read what earlier queries used"),
        }
    }

    async fn keep_writing(history: Weak<Self>) {
        loop {
            tokio::time::sleep(WRITE_INTERVAL).await;
            let Some(history) = history.upgrade() else { return };
            history.flush().await;
        }
    }

    /// What was used under this signature before, scaled to what is expected now.
    pub fn predict(&self, signature: Signature, expected: Expected) -> Option<f64> {
        self.lessons.lock().predict(signature, expected)
    }

    pub fn learn(&self, signature: Signature, expected: Expected, used: f64) {
        self.lessons.lock().learn(signature, expected, used, now_micros());
    }

    pub fn record(&self, row: &StatementRow, record: &QueryRecord, profile: &str) {
        self.enqueue(Sql::insert::<StatementRow>(row.cells()), MAX_WAITING_BYTES);
        // Profiles are the first to go.
        self.enqueue(store::insert_record(record, profile), MAX_WAITING_BYTES / 2);
    }

    pub fn audit(&self, row: &AuditRow) {
        if !self.enqueue(Sql::insert::<AuditRow>(row.cells()), 2 * MAX_WAITING_BYTES) {
            tracing::warn!(?row, "the audit is too far behind to take this");
        }
    }

    fn enqueue(&self, insert: Sql, max_waiting_bytes: usize) -> bool {
        let mut waiting = self.waiting.lock();
        let fits = waiting.bytes < max_waiting_bytes;
        if fits {
            waiting.bytes += insert.size_bytes();
            waiting.inserts.push(insert);
        }
        fits
    }

    /// Writes all that is waiting. After a failure, its rows wait for the next time.
    pub async fn flush(&self) {
        let mut writer = self.writer.lock().await;
        // They are let go only once they are written, since this future may be dropped.
        writer.1.append(&mut self.waiting.lock().inserts);
        let ((writer, inserts), lessons) = (&mut *writer, self.lessons.lock().take_changed());
        match writer.write(&self.state, inserts, &lessons).await {
            Ok(()) => {
                self.waiting.lock().bytes -=
                    inserts.drain(..).map(|it| it.size_bytes()).sum::<usize>()
            }
            Err(error) if nyala_state::is_outage(&error) => {}
            Err(error) => {
                tracing::warn!(%error, rows = inserts.len(), "could not write the history")
            }
        }
    }

    /// With its profile.
    pub async fn record_of(&self, query_id: &str) -> Result<Option<(QueryRecord, String)>> {
        self.flush().await;
        store::record(&self.state, query_id).await
    }

    /// At most `count` statements, or rows of the audit.
    pub async fn search<T: Row>(&self, filter: &Filter, count: usize) -> Result<Page<T>> {
        self.flush().await;
        search::search(&self.state, filter, count).await
    }

    pub async fn workload(&self, period: Period) -> Result<Workload> {
        self.flush().await;
        workload::workload(&self.state, period).await
    }

    pub async fn loads(&self, period: Period) -> Result<Loads> {
        self.flush().await;
        workload::loads(&self.state, period).await
    }
}

pub fn now_micros() -> i64 {
    chrono::Utc::now().timestamp_micros()
}
