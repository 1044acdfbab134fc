//! What nodes say to each other about a query.
//!
//! ```text
//! coordinator                    executor
//!   Assignment, with the job ──►   lowers the plan, links to its peers
//!                            ◄──   Ready
//!   Go, once all are ready   ──►
//!   More, as it takes rows   ◄─►   Rows, Progress … Finished
//!   Report, once all are     ──►   until then it still serves its peers
//!                            ◄──   Last
//! ```
//!
//! Either ends it at any time by dropping the channel.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use nyala_catalog::Table;
use nyala_exec::Rank;
use nyala_expr::ColumnId;
use nyala_physical::FrequentValues;
use nyala_storage::{Portion, StagedFiles, WriteOrder};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Shape;
use crate::Error;
use crate::session::Caller;
use crate::summary::Figures;

/// New for each plan that is sent out, so that nothing of a failed attempt can reach the next.
pub(super) type TaskId = u128;

/// The first message of every channel.
#[derive(Serialize, Deserialize)]
pub(crate) enum Service {
    Task,
    /// Notes between operators follow.
    Peer {
        task: TaskId,
        from: Rank,
    },
    Admission {
        coordinator: String,
        token: i64,
    },
    Inquiry(crate::monitor::peers::Inquiry),
}

/// Its payload is the [`Job`] and the logical plan.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub rank: Rank,
    /// For each scan, in the order of `scans_mut`.
    pub portions: Vec<Portion>,
}

/// What is the same for all executors.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub task: TaskId,
    pub query_id: String,
    pub caller: Caller,
    /// Those that differ from the built-in defaults.
    pub options: Vec<(String, String)>,
    /// By rank, each with its id and address.
    pub executors: Vec<(String, String)>,
    pub shape: Shape,
    pub frequent_values: HashMap<ColumnId, FrequentValues>,
    /// Of the coordinator's own lowering, which each executor's must match.
    pub fingerprint: u64,
    pub pool: String,
    pub pool_bytes: Option<u64>,
    pub claim_bytes: u64,
    pub query_limit_bytes: u64,
    pub spill_ban: Option<String>,
    pub expected_time: Duration,
    /// With the table as it was planned for.
    pub write: Option<(WriteOrder, Table)>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToExecutor {
    Go,
    /// So many bytes of rows have been taken.
    More(usize),
    Report,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromExecutor {
    Draining,
    Ready,
    /// In the payload.
    Rows,
    Progress(Report),
    Finished(StagedFiles),
    Last(Report),
    Failed(Error),
    /// With the reason.
    LostPeer(Rank, String),
}

impl FromExecutor {
    /// False if the executor now only waits for its channel to be closed.
    pub fn has_sequel(&self) -> bool {
        match self {
            Self::Ready | Self::Rows | Self::Progress(_) | Self::Finished(_) => true,
            Self::Draining | Self::Last(_) | Self::Failed(_) | Self::LostPeer(..) => false,
        }
    }
}

/// What a task has done so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// For the plan's steps in pre-order.
    pub steps: Vec<Figures>,
    pub scan_ranges: (u64, u64),
    pub warnings: Vec<String>,
    pub peak_bytes: u64,
    /// `None` until it has reported.
    pub limit_bytes: Option<usize>,
    pub was_crowded_out: bool,
    pub cpu_time: Duration,
}

/// The latest of each executor, by rank.
pub(crate) type Reports = Arc<Mutex<Vec<Report>>>;
