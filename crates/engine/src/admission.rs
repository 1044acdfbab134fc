//! Gives a statement its pool's settings, and makes it wait for its turn.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nyala_admission::{
    Lane, Limits, Order, Placement, PoolReport, Queues, Request, Status, Ticket, User,
};
use nyala_options::{QueryOptions, settings_in};
use nyala_physical::Demand;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::memory::Budget;
use crate::pool_files::{PoolFiles, Watcher};
use crate::units::format_bytes;
use crate::{Error, Query, Result};

const EXECUTORS: u64 = 1;
/// A query within both is small.
const SMALL: Demand = Demand { bytes: 64 << 20, rows: 5_000_000 };
/// How often a queued query checks its age and the pool files.
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Admission {
    state: Mutex<State>,
    released: Notify,
    has_pool_files: bool,
}

struct State {
    queues: Queues,
    watcher: Watcher,
    /// By pool and size, so that a new size starts a new budget.
    budgets: HashMap<(String, u64), Weak<Budget>>,
}

/// What a resource pool allows one query.
#[derive(Default)]
pub(crate) struct Allowance {
    pub query_limit: Option<u64>,
    /// Shared with the pool's other queries.
    pub budget: Option<Arc<Budget>>,
}

/// A place among the running or queued queries, until it is dropped.
pub(crate) struct Slot<'a>(&'a Admission, Ticket);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.state.lock().queues.release(self.1, Instant::now());
        self.0.released.notify_waiters();
    }
}

impl Admission {
    /// With no pool files nothing waits: queries share the memory as they run, and spill.
    pub fn open(files: PoolFiles, order: Order, process_bytes: u64) -> Result<Self> {
        let has_pool_files = files != PoolFiles::default();
        let (watcher, pools) = Watcher::open(files).map_err(Error::Execution)?;
        let node_bytes = if has_pool_files { process_bytes } else { u64::MAX };
        let queues = Queues::new(Arc::new(pools), order, EXECUTORS, node_bytes);
        let state = Mutex::new(State { queues, watcher, budgets: HashMap::new() });
        Ok(Self { state, released: Notify::new(), has_pool_files })
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if let Some(pools) = state.watcher.poll(now) {
            state.queues.reconfigure(Arc::new(pools), now);
        }
        state
    }

    /// With the groups that the operating system knows, if any pool could ask for them.
    pub fn account_of(&self, name: &str) -> User {
        let account = self.has_pool_files.then(|| uzers::get_user_by_name(name)).flatten();
        let mut groups = account.as_ref().and_then(uzers::User::groups).unwrap_or_default();
        groups.sort_by_key(|group| {
            Some(group.gid()) != account.as_ref().map(uzers::User::primary_group_id)
        });
        let groups =
            groups.iter().map(|group| group.name().to_string_lossy().into_owned()).collect();
        User { name: name.to_owned(), groups }
    }

    /// Also gives the pool's defaults to the options that the client has not `chosen`.
    pub fn place(
        &self,
        user: &User,
        options: &mut QueryOptions,
        chosen: &HashSet<String>,
    ) -> (Result<Placement, String>, Allowance) {
        let mut state = self.current();
        let placement = state.queues.pools().place(user, &options.request_pool);
        let Ok(Placement { pool, .. }) = &placement else {
            return (placement, Allowance::default());
        };
        let limits = state.queues.pools().limits(pool, EXECUTORS);
        apply_limits(&limits, options, chosen);
        let budget = limits.max_bytes.map(|bytes| {
            state.budgets.retain(|_, budget| budget.strong_count() > 0);
            let known = state.budgets.entry((pool.clone(), bytes)).or_default();
            let budget =
                known.upgrade().unwrap_or_else(|| Arc::new(Budget::for_resource_pool(bytes)));
            *known = Arc::downgrade(&budget);
            budget
        });
        (placement, Allowance { query_limit: limits.query_limit(options.mem_limit), budget })
    }

    pub async fn admit(&self, query: &Query, demand: Demand) -> Result<Slot<'_>> {
        let rejected = |reason: String| {
            query.note_admission("Admission result", "Rejected");
            Error::Execution(reason)
        };
        let placement = query.origin.placement.clone().map_err(rejected)?;
        query.note_admission("Request Pool", &placement.pool);
        query.note_admission("Estimated Per-Host Mem", format_bytes(demand.bytes));
        let request = Request {
            query_id: query.id().to_string(),
            placement,
            mem_limit: query.options().mem_limit.filter(|_| self.has_pool_files),
            estimated_bytes: demand.bytes.min(query.pool.limit_bytes() as u64),
            lane: if demand.bytes <= SMALL.bytes && demand.rows <= SMALL.rows {
                Lane::Small
            } else {
                Lane::Large
            },
        };
        let slot = Slot(self, self.state.lock().queues.submit(request, Instant::now()));
        let mut outcome = "Admitted immediately";
        loop {
            let released = self.released.notified();
            let status = self.current().queues.status(slot.1).clone();
            match status {
                Status::Running => break,
                Status::Rejected(reason) => return Err(rejected(reason)),
                Status::Queued(reason) => {
                    query.note_admission("Latest admission queue reason", reason)
                }
            }
            query.note_admission("Admission result", "Queued");
            outcome = "Admitted (queued)";
            if tokio::time::timeout(TICK, released).await.is_err() {
                self.state.lock().queues.advance(Instant::now());
            }
        }
        query.note_admission("Admission result", outcome);
        query.announce_admitted();
        Ok(slot)
    }

    pub fn report(&self) -> Vec<PoolReport> {
        self.current().queues.report(Instant::now())
    }
}

fn apply_limits(limits: &Limits, options: &mut QueryOptions, chosen: &HashSet<String>) {
    for setting in settings_in(&limits.default_options) {
        let applied =
            setting.and_then(|(name, value)| match chosen.contains(&name.to_uppercase()) {
                true => Ok(()),
                false => options.set(name, value),
            });
        // As in Impala, one bad default does not close the pool.
        if let Err(error) = applied {
            tracing::warn!(cause = ?error.to_string(), "skipped a default option of a pool");
        }
    }
    if let Some(max) = limits.max_mt_dop {
        options.mt_dop = crate::statement::max_streams(options).min(max.max(1));
    }
}
