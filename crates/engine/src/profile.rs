//! What is recorded about a statement, and the text that PROFILE makes of it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use nyala_admission::Placement;
use nyala_exec::QueryContext;
use nyala_options::QueryOptions;
use nyala_physical::PhysicalPlan;
use parking_lot::Mutex;

use crate::access::Trail;
use crate::cluster::Reports;
use crate::estimate::Estimate;
use crate::memory::QueryPool;
use crate::summary::{self, OperatorSummary, WatchedNode};
use crate::units::{format_bytes, format_duration};
use crate::{Error, Identity, QueryId, QueryState};

/// Profiles and logs keep this much of a statement or an error, as they outlive it.
const MAX_KEPT_BYTES: usize = 64 << 10;
const PLAN_EXPLAIN_LEVEL: u8 = 1;
const CONCEALED_PLAN: &str =
    "Not shown: it may hold a secret, or has tables that the user may read only through a view.";

/// Who asked for what; known before the statement starts.
pub(crate) struct Origin {
    /// Without passwords and keys.
    pub sql: String,
    pub identity: Arc<Identity>,
    pub trail: Arc<Mutex<Trail>>,
    pub options: QueryOptions,
    pub functions: nyala_functions::Context,
    /// Or why there is none, which matters only to a statement that must be admitted.
    pub placement: Result<Placement, String>,
    /// Of a handler's statement.
    pub is_part: bool,
}

impl Origin {
    pub fn new(
        sql: &str,
        identity: Arc<Identity>,
        options: QueryOptions,
        functions: nyala_functions::Context,
        placement: Result<Placement, String>,
    ) -> Self {
        let masked = nyala_syntax::without_secrets(sql);
        let trail = Trail { has_secrets: masked.is_some(), ..Trail::default() };
        let sql = shortened(masked.as_deref().unwrap_or(sql));
        let trail = Arc::new(Mutex::new(trail));
        Self { sql, identity, trail, options, functions, placement, is_part: false }
    }

    /// For want of a privilege, or of a pool that the user may use.
    pub fn is_denial(&self, error: &Error) -> bool {
        match error {
            Error::Execution(reason) => self.placement.as_ref().err() == Some(reason),
            other => matches!(other, Error::Authorization(_)),
        }
    }

    /// An error or a warning as it may be kept. The client alone gets all of it.
    pub fn error_text(&self, error: &dyn Display) -> String {
        let text = shortened(&error.to_string());
        if !self.trail.lock().has_secrets {
            return text;
        }
        let class = text
            .find("Exception: ")
            .filter(|at| !text[..*at].contains(' '))
            .map_or(0, |at| at + 10);
        match text[class..].find(['\'', '"', '`', ':', '\n']) {
            Some(end) => {
                format!("{} (the rest may quote a secret)", text[..class + end].trim_end())
            }
            None => text,
        }
    }
}

fn shortened(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_KEPT_BYTES)];
    match text.len() - kept.len() {
        0 => kept.to_owned(),
        cut => format!("{kept}... ({cut} more bytes)"),
    }
}

#[derive(Default)]
pub(crate) struct Record {
    /// Events, and how long after the start each came.
    pub timeline: Vec<(&'static str, Duration)>,
    pub rows_modified: Option<BTreeMap<String, u64>>,
    /// Lines of the profile, by their labels.
    pub admission: BTreeMap<&'static str, String>,
    pub estimate: Option<Estimate>,
    pub result_rows: usize,
    /// Why each attempt but the last failed.
    pub retries: Vec<String>,
    pub queued_since: Option<Instant>,
    /// Not counting the present wait.
    queued: Duration,
    /// How long after the start.
    pub ended: Option<Duration>,
    plan_lines: Vec<String>,
    figures: Figures,
}

enum Figures {
    Live { nodes: Vec<WatchedNode>, context: Arc<QueryContext> },
    Reported { nodes: Vec<WatchedNode>, reports: Reports },
    Final { summary: Vec<OperatorSummary>, progress: (u64, u64) },
}

impl Default for Figures {
    fn default() -> Self {
        Self::Final { summary: Vec::new(), progress: (0, 0) }
    }
}

impl Record {
    pub fn watch(&mut self, plan: &PhysicalPlan, context: Arc<QueryContext>, trail: &Trail) {
        let mut nodes = summary::flatten(&plan.root);
        if trail.has_secrets || !trail.hidden_tables.is_empty() {
            nodes.iter_mut().for_each(|node| node.conceal(!trail.hidden_tables.is_empty()));
            self.plan_lines = vec![CONCEALED_PLAN.to_owned()];
        } else {
            self.plan_lines = plan.explain(PLAN_EXPLAIN_LEVEL);
        }
        self.figures = Figures::Live { nodes, context };
    }

    pub fn time_queued(&self) -> Duration {
        self.queued + self.queued_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn leave_queue(&mut self) {
        (self.queued, self.queued_since) = (self.time_queued(), None);
    }

    pub fn watch_executors(&mut self, reports: Reports) {
        if let Figures::Live { nodes, .. } = std::mem::take(&mut self.figures) {
            self.figures = Figures::Reported { nodes, reports };
        }
    }

    /// Keeps the figures, and lets go of the operators and all that they hold.
    pub fn freeze(&mut self) {
        self.figures = Figures::Final { summary: self.summary(), progress: self.progress() };
    }

    /// For a statement that has no plan of its own.
    pub fn set_progress(&mut self, progress: (u64, u64)) {
        self.figures = Figures::Final { summary: Vec::new(), progress };
    }

    /// Returns how many there were before.
    pub fn count_result_rows(&mut self, rows: usize) -> usize {
        self.result_rows += rows;
        self.result_rows - rows
    }

    pub fn summary(&self) -> Vec<OperatorSummary> {
        match &self.figures {
            Figures::Live { nodes, .. } => nodes.iter().map(WatchedNode::measure).collect(),
            Figures::Reported { nodes, reports } => {
                let reports = reports.lock();
                let of_step = |step: usize| {
                    let reports = reports.iter().enumerate();
                    reports.filter_map(move |(rank, report)| Some((rank, report.steps.get(step)?)))
                };
                nodes.iter().enumerate().map(|(step, node)| node.add_up(of_step(step))).collect()
            }
            Figures::Final { summary, .. } => summary.clone(),
        }
    }

    pub fn progress(&self) -> (u64, u64) {
        match &self.figures {
            Figures::Live { context, .. } => context.progress.get(),
            Figures::Reported { reports, .. } => {
                let add = |sum: (u64, u64), (done, total)| (sum.0 + done, sum.1 + total);
                reports.lock().iter().map(|report| report.scan_ranges).fold((0, 0), add)
            }
            Figures::Final { progress, .. } => *progress,
        }
    }
}

/// Labels are Impala's where it has one, since clients and scripts search for them.
pub(crate) struct Profile<'a> {
    pub id: QueryId,
    pub state: QueryState,
    pub origin: &'a Origin,
    pub pool: &'a QueryPool,
    pub cpu_time: Duration,
    pub elapsed: Duration,
    pub record: &'a Record,
}

impl Display for Profile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Query (id={}):", self.id)?;
        self.write_overview(f)?;
        let operators = self.record.summary();
        if !operators.is_empty() {
            write_block(f, "Plan", &self.record.plan_lines.join("\n"))?;
            write_block(f, "ExecSummary", &summary::table(&operators))?;
        }
        writeln!(f, "  Query Timeline:")?;
        let mut previous = Duration::ZERO;
        for (event, at) in &self.record.timeline {
            let step = at.saturating_sub(std::mem::replace(&mut previous, *at));
            writeln!(f, "     - {event}: {} ({})", format_duration(*at), format_duration(step))?;
        }
        if let Some(partitions) = &self.record.rows_modified {
            writeln!(f, "  DML Stats:")?;
            writeln!(f, "    Partitions: {}", partitions.len())?;
            writeln!(f, "    NumModifiedRows: {}", partitions.values().sum::<u64>())?;
        }
        operators.iter().try_for_each(|operator| write_operator(f, operator))
    }
}

impl Profile<'_> {
    fn write_overview(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Origin { sql, options, functions, .. } = self.origin;
        let (state, status) = match &self.state {
            QueryState::Running => ("RUNNING", "OK".to_owned()),
            QueryState::Finished => ("FINISHED", "OK".to_owned()),
            QueryState::Failed(error) => ("EXCEPTION", self.origin.error_text(error)),
        };
        let start = chrono::DateTime::from_timestamp_micros(functions.start_micros);
        let (ranges_done, ranges) = self.record.progress();
        let entries: [(&str, &dyn Display); 15] = [
            ("Session ID", &functions.session_id),
            ("Start Time", &start.unwrap_or_default()),
            ("Query State", &state),
            ("Query Status", &status),
            ("Impala Version", &crate::version()),
            ("User", &functions.user),
            ("Default Db", &functions.database),
            ("Sql Statement", sql),
            ("Query Options (set by configuration)", &changed_options(options)),
            (
                "Errors",
                &functions.warnings().iter().map(|it| self.origin.error_text(it)).join("\n"),
            ),
            ("Scan Ranges", &format!("{ranges_done} of {ranges}")),
            ("RowsProduced", &self.record.result_rows),
            ("CPU Time", &format_duration(self.cpu_time)),
            ("Peak Memory Usage", &format_bytes(self.pool.peak_bytes())),
            ("Memory Limit", &format_bytes(self.pool.applied_limit_bytes())),
        ];
        writeln!(f, "  Summary:")?;
        let of_admission =
            self.record.admission.iter().map(|(label, text)| (*label, text as &dyn Display));
        entries.into_iter().chain(of_admission).try_for_each(|(label, value)| {
            let text = value.to_string();
            writeln!(f, "    {label}: {}", text.lines().format("\n      "))
        })
    }
}

fn changed_options(options: &QueryOptions) -> String {
    options.changes().iter().map(|(name, value)| format!("{name}={value}")).join(",")
}

fn write_block(f: &mut fmt::Formatter<'_>, title: &str, text: &str) -> fmt::Result {
    writeln!(f, "  {title}:")?;
    text.lines().try_for_each(|line| writeln!(f, "    {line}"))
}

fn write_operator(f: &mut fmt::Formatter<'_>, operator: &OperatorSummary) -> fmt::Result {
    writeln!(f, "  {} (id={}):", operator.label, operator.id)?;
    writeln!(
        f,
        "     - RowsReturned: {} (estimated {})",
        operator.rows(),
        operator.estimated_rows
    )?;
    writeln!(f, "     - TotalTime: {}", format_duration(operator.time()))?;
    writeln!(f, "     - PeakMemoryUsage: {}", format_bytes(operator.peak_memory_bytes()))?;
    if let compiled @ 1.. = operator.amount("compiled_rows") {
        let share = compiled as f64 / operator.amount("rows_read") as f64 * 100.0;
        // A timer that never ran still counts a nanosecond for each stream.
        let when = match Duration::from_nanos(operator.amount("compile_time")) {
            time if time.as_micros() < 10 => "earlier".to_owned(),
            time => format!("in {}", format_duration(time)),
        };
        writeln!(f, "     - Codegen: {share:.0}% of the rows, compiled {when}")?;
    }
    write_skew(f, operator)?;
    operator.metrics.iter().try_for_each(|(name, value)| writeln!(f, "     - {name}: {value}"))
}

/// Skew is the largest figure of a host over the mean of all, so 1 is even.
fn write_skew(f: &mut fmt::Formatter<'_>, operator: &OperatorSummary) -> fmt::Result {
    let (rows, nanos) =
        (operator.rows_by_host(), operator.by_host(|instance| instance.time.as_nanos() as u64));
    if rows.len() < 2 {
        return Ok(());
    }
    let [row_skew, time_skew] = [&rows, &nanos].map(|figures| match figures.values().max() {
        None | Some(0) => 1.0,
        Some(&most) => (most * figures.len() as u64) as f64 / figures.values().sum::<u64>() as f64,
    });
    writeln!(f, "     - RowsByHost: {}", rows.values().format(", "))?;
    writeln!(
        f,
        "     - Skew: {row_skew:.2} in rows, {time_skew:.2} in time, over {} hosts",
        rows.len()
    )
}
