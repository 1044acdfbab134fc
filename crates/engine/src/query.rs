//! One statement in flight, as shared between the task that runs it and the client that reads it.
//!
//! A client sees a stop at once; the task lets go of its memory when it next yields. Once a
//! statement has begun to commit, nothing stops it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion_execution::memory_pool::MemoryReservation;
use nyala_exec::Piece;
use nyala_physical::PhysicalPlan;
use nyala_types::Field;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cluster::Reports;
use crate::cpu::Share;
use crate::estimate::Estimate;
use crate::memory::QueryPool;
use crate::profile::{Origin, Profile, Record};
use crate::results::Buffer;
use crate::summary::{self, OperatorSummary};
use crate::{Error, QueryId, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum QueryState {
    #[default]
    Running,
    /// Rows can be fetched, though more may still be made, or fail to be. A write is done.
    Finished,
    Failed(Error),
}

pub struct Query {
    id: QueryId,
    pub(crate) origin: Origin,
    pub(crate) pool: Arc<QueryPool>,
    pub(crate) cpu: Arc<Share>,
    pub(crate) stopped: CancellationToken,
    started: Instant,
    fields: OnceLock<Vec<Field>>,
    status: watch::Sender<Status>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Status {
    state: QueryState,
    buffer: Buffer,
    is_planned: bool,
    is_admitted: bool,
    is_committing: bool,
    /// It has run other statements, which would run again with it.
    has_parts: bool,
    /// The task is over: no more rows will come, and the profile is final.
    has_ended: bool,
    /// Closed before its last row was fetched.
    has_lost_rows: bool,
    /// Its rows only say what it has done, and few clients fetch them.
    gives_a_receipt: bool,
}

impl Status {
    fn failure(&self) -> Result<()> {
        match &self.state {
            QueryState::Failed(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The first failure is the cause, so it stays.
    fn fail(&mut self, error: Error) {
        if self.failure().is_ok() {
            self.state = QueryState::Failed(error);
            self.buffer = Buffer::default();
        }
    }

    fn is_exhausted(&self) -> bool {
        self.has_ended && self.buffer.is_empty()
    }

    /// The answer to a fetch, or `None` if the client must wait for one.
    fn fetch(&mut self) -> Option<Result<Option<Piece>>> {
        match self.failure() {
            Err(error) => Some(Err(error)),
            Ok(()) if self.has_lost_rows => Some(Err(Error::Closed)),
            Ok(()) if self.is_exhausted() => Some(Ok(None)),
            Ok(()) => self.buffer.pop().map(|batch| Ok(Some(batch))),
        }
    }
}

/// The client's side.
impl Query {
    pub fn id(&self) -> QueryId {
        self.id
    }

    pub fn options(&self) -> &nyala_options::QueryOptions {
        &self.origin.options
    }

    /// `None` if the statement has no result set.
    pub fn fields(&self) -> Option<&[Field]> {
        self.fields.get().map(Vec::as_slice)
    }

    pub fn state(&self) -> QueryState {
        self.status.borrow().state.clone()
    }

    /// Waits until the state is no longer `Running`.
    pub async fn ready(&self) -> Result<()> {
        self.wait_until(|status| status.state != QueryState::Running).await;
        self.status.borrow().failure()
    }

    /// Waits until the statement has let go of its plan, and its profile is final.
    pub async fn ended(&self) {
        self.wait_until(|status| status.has_ended).await;
    }

    /// The next rows, never none, or `None` at the end. Dropping the future loses no rows.
    pub async fn next_batch(&self) -> Result<Option<RecordBatch>> {
        let mut changes = self.status.subscribe();
        loop {
            let mut answer = None;
            self.status.send_if_modified(|status| {
                answer = status.fetch();
                matches!(answer, Some(Ok(Some(_))))
            });
            match answer {
                Some(answer) => {
                    let loaded = answer?.map(|piece| piece.load()).transpose().map_err(Error::from);
                    return loaded.inspect_err(|error| {
                        self.status.send_modify(|status| status.fail(error.clone()))
                    });
                }
                None => changes.changed().await.expect("the query owns the sender"),
            }
        }
    }

    /// Fails the query, unless it has begun to commit or all its rows were fetched.
    pub fn cancel(&self) {
        self.stop(Error::Cancelled);
    }

    /// Stops the query and discards its rows. One that had rows ready still counts as finished.
    pub fn close(&self) {
        self.status.send_modify(|status| {
            if !status.is_committing {
                if status.state == QueryState::Running {
                    status.fail(Error::Cancelled);
                }
                self.stopped.cancel();
            }
            status.has_lost_rows |= !status.is_exhausted();
            status.buffer = Buffer::default();
        });
    }

    /// Scan ranges done, and known of so far.
    pub fn progress(&self) -> (u64, u64) {
        self.record.lock().progress()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.origin.functions.warnings()
    }

    /// Rows written to each partition, or to `""` for a table with none. `None` if nothing was.
    pub fn rows_modified(&self) -> Option<BTreeMap<String, u64>> {
        self.record.lock().rows_modified.clone()
    }

    /// The plan's operators in pre-order, with their figures so far.
    pub fn summary(&self) -> Vec<OperatorSummary> {
        self.record.lock().summary()
    }

    /// [`Self::summary`] as a text table; empty if the statement ran no plan.
    pub fn summary_table(&self) -> String {
        summary::table(&self.summary())
    }

    pub fn profile(&self) -> String {
        self.with_profile(|profile| profile.to_string())
    }

    pub(crate) fn with_profile<T>(&self, read: impl FnOnce(Profile<'_>) -> T) -> T {
        let Self { id, origin, pool, .. } = self;
        let (state, cpu_time) = (self.state(), self.cpu.used());
        let record = &self.record.lock();
        let elapsed = record.ended.unwrap_or_else(|| self.started.elapsed());
        read(Profile { id: *id, state, origin, pool, cpu_time, elapsed, record })
    }

    /// Whether it has neither work nor rows left.
    pub(crate) fn is_over(&self) -> bool {
        self.status.borrow().is_exhausted()
    }

    async fn wait_until(&self, condition: impl FnMut(&Status) -> bool) {
        self.status.subscribe().wait_for(condition).await.expect("the query owns the sender");
    }
}

/// The running task's side.
impl Query {
    pub(crate) fn new(origin: Origin, pool: QueryPool, cpu: Arc<Share>) -> Self {
        Self {
            id: QueryId::random(),
            stopped: origin.functions.stopped.clone(),
            origin,
            pool: Arc::new(pool),
            cpu,
            started: Instant::now(),
            fields: OnceLock::new(),
            status: watch::Sender::default(),
            record: Mutex::default(),
        }
    }

    pub(crate) fn log_start(&self) {
        let Origin { sql, functions, .. } = &self.origin;
        // Debug formatting escapes line breaks, so a statement cannot forge a log line.
        tracing::info!(user = ?functions.user, database = ?functions.database, ?sql, "started");
    }

    pub(crate) fn note(&self, event: &'static str) {
        self.record.lock().timeline.push((event, self.started.elapsed()));
    }

    /// Takes the query's summary, progress and plan text from `plan`, which is about to run.
    pub(crate) fn watch_plan(&self, plan: &PhysicalPlan, context: &Arc<nyala_exec::QueryContext>) {
        for warning in &plan.warnings {
            self.origin.functions.warn(warning);
        }
        self.record.lock().watch(plan, Arc::clone(context), &self.origin.trail.lock());
    }

    /// Takes the figures of the plan that it watches from those that run it.
    pub(crate) fn watch_executors(&self, reports: Reports) {
        self.record.lock().watch_executors(reports);
    }

    /// Of one core.
    pub(crate) fn expected_time(&self) -> Duration {
        self.record.lock().estimate.map_or(Duration::ZERO, |estimate| estimate.time)
    }

    pub(crate) fn note_that_it_gives_a_receipt(&self) {
        self.status.send_modify(|status| status.gives_a_receipt = true);
    }

    /// Waits until it has ended, and no rows are left that its client needs.
    pub(crate) async fn delivered(&self) {
        self.wait_until(|status| {
            status.is_exhausted() || (status.has_ended && status.gives_a_receipt)
        })
        .await;
    }

    /// A second attempt is planned anew, but its client already knows the columns.
    pub(crate) fn set_fields(&self, fields: Vec<Field>) -> Result<()> {
        match *self.fields.get_or_init(|| fields.clone()) == fields {
            true => Ok(()),
            false => Err(Error::analysis("A table was changed while the query ran; run it again")),
        }
    }

    /// Whether the client could tell if the statement started again.
    pub(crate) fn has_effects(&self) -> bool {
        let has_parts = self.status.borrow().has_parts;
        has_parts || self.is_committing() || self.record.lock().result_rows > 0
    }

    pub(crate) fn note_effects(&self) {
        self.status.send_modify(|status| status.has_parts = true);
    }

    pub(crate) fn is_committing(&self) -> bool {
        self.status.borrow().is_committing
    }

    pub(crate) fn was_left_in_queue(&self) -> bool {
        let is_admitted = self.status.borrow().is_admitted;
        !is_admitted && self.record.lock().estimate.is_some()
    }

    /// Waits for its admission, or for its end.
    pub(crate) async fn admitted(&self) {
        self.wait_until(|status| status.is_admitted || status.has_ended).await;
    }

    pub(crate) fn note_progress(&self, progress: (u64, u64), text: String) {
        self.record.lock().set_progress(progress);
        self.note_admission("Progress", text);
    }

    pub(crate) fn note_estimate(&self, estimate: Estimate) {
        let mut record = self.record.lock();
        record.admission.extend(estimate.lines());
        record.estimate = Some(estimate);
        record.queued_since = Some(Instant::now());
        record.timeline.push(("Submit for admission", self.started.elapsed()));
    }

    /// Lets `Session::execute` return before the statement has ended.
    pub(crate) fn announce_planned(&self) {
        self.note("Planning finished");
        self.status.send_modify(|status| status.is_planned = true);
    }

    pub(crate) fn note_admission(&self, label: &'static str, text: impl ToString) {
        self.record.lock().admission.insert(label, text.to_string());
    }

    pub(crate) fn announce_admitted(&self) {
        self.record.lock().leave_queue();
        self.note("Completed admission");
        self.status.send_modify(|status| status.is_admitted = true);
    }

    pub(crate) fn announce_retry(&self, cause: &str) {
        self.note_retry(cause);
        self.status.send_modify(|status| status.is_admitted = false);
    }

    /// For an attempt that keeps the admission of the one before.
    pub(crate) fn note_retry(&self, cause: &str) {
        let cause = self.origin.error_text(&cause);
        tracing::info!(?cause, "retrying");
        self.note_admission("Retry Cause", &cause);
        self.record.lock().retries.push(cause);
        self.note("Retrying");
    }

    /// Waits for [`Self::announce_planned`], or for the end of a statement that never calls it.
    pub(crate) async fn planned(&self) -> Result<()> {
        self.wait_until(|status| status.is_planned || status.has_ended).await;
        let status = self.status.borrow();
        if status.is_planned { Ok(()) } else { status.failure() }
    }

    /// Stops the query once it has run for EXEC_TIME_LIMIT_S, not counting its planning or queueing.
    pub(crate) async fn enforce_time_limit(&self) {
        let seconds = self.options().exec_time_limit_s;
        let mut left = Duration::from_secs(seconds.into());
        while !left.is_zero() {
            self.wait_until(|status| status.is_admitted).await;
            let admitted = Instant::now();
            tokio::time::timeout(left, self.wait_until(|status| !status.is_admitted)).await.ok();
            left = left.saturating_sub(admitted.elapsed());
        }
        self.stop(Error::Execution(format!(
            "Query {} expired due to execution time limit of {seconds}s (EXEC_TIME_LIMIT_S)",
            self.id
        )));
    }

    /// Hands rows to the client, once it has fetched enough of the earlier ones.
    pub(crate) async fn send(&self, batch: RecordBatch) {
        self.wait_for_buffer(Buffer::has_room).await;
        self.push(Piece::Held(batch), None);
    }

    pub(crate) async fn wait_for_buffer(&self, condition: impl Fn(&Buffer) -> bool) {
        self.wait_until(|status| condition(&status.buffer)).await;
    }

    pub(crate) fn push(&self, piece: Piece, memory: Option<MemoryReservation>) {
        if piece.rows() == 0 {
            return;
        }
        if self.record.lock().count_result_rows(piece.rows()) == 0 {
            self.note("Rows available");
        }
        self.status.send_modify(|status| {
            if status.failure().is_ok() && !status.has_lost_rows {
                status.buffer.push(piece, memory);
                status.state = QueryState::Finished;
            }
        });
    }

    pub(crate) fn change_buffer(&self, change: impl FnOnce(&mut Buffer)) {
        self.status.send_modify(|status| change(&mut status.buffer));
    }

    /// The last moment at which the statement can be stopped; fails if it was.
    pub(crate) fn begin_commit(&self) -> Result<()> {
        let mut outcome = Ok(());
        self.status.send_modify(|status| {
            outcome = status.failure();
            status.is_committing = outcome.is_ok();
        });
        outcome
    }

    /// For a statement that goes on after a commit, and can be stopped again.
    pub(crate) fn end_commit(&self) {
        self.status.send_modify(|status| status.is_committing = false);
    }

    pub(crate) fn record_write(&self, rows_by_partition: BTreeMap<String, u64>) {
        self.record.lock().rows_modified = Some(rows_by_partition);
        self.note("Write committed");
    }

    pub(crate) fn stop(&self, reason: Error) {
        self.status.send_modify(|status| {
            if !status.is_committing && !status.is_exhausted() {
                status.fail(reason);
                self.stopped.cancel();
            }
        });
    }

    /// Drops the plan, so it must be called on the query runtime. `audit` is told the outcome before
    /// the client is.
    pub(crate) fn end(&self, failure: Option<Error>, audit: impl FnOnce(Option<&Error>)) {
        // Clients wait for the rest of this function, whatever an operator does as it is dropped.
        let frozen = catch_unwind(AssertUnwindSafe(|| self.record.lock().freeze()));
        let failure = failure.or(frozen.err().map(|panic| Error::from_panic(panic.as_ref())));
        self.note("Ended");
        let elapsed = self.started.elapsed();
        let outcome = failure.clone().or_else(|| self.status.borrow().failure().err());
        match &outcome {
            None => tracing::info!(?elapsed, peak_bytes = self.pool.peak_bytes(), "finished"),
            Some(Error::Internal(cause)) => {
                tracing::error!(?elapsed, cause = ?self.origin.error_text(cause), "met a bug")
            }
            Some(error) => {
                tracing::info!(?elapsed, cause = ?self.origin.error_text(error), "failed")
            }
        }
        audit(outcome.as_ref());
        let mut record = self.record.lock();
        record.leave_queue();
        record.ended = Some(elapsed);
        drop(record);
        self.status.send_modify(|status| {
            status.has_ended = true;
            match failure {
                Some(error) => status.fail(error),
                None if status.state == QueryState::Running => status.state = QueryState::Finished,
                None => {}
            }
        });
    }
}
