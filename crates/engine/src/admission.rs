//! Gives a statement its pool's settings, and makes it wait for its turn.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nyala_admission::{
    Lane, Limits, Order, Placement, PoolReport, Queues, Request, Status, Ticket, User,
};
use nyala_options::{QueryOptions, settings_in};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::estimate::Estimate;
use crate::memory::{Budget, QueryPool};
use crate::pool_files::{PoolFiles, Watcher};

use crate::{Error, Query, Result};

const EXECUTORS: u64 = 1;
const MAX_SMALL_BYTES: u64 = 64 << 20;
const MIN_CLAIM_BYTES: u64 = 2 << 20;
/// How often a queued query checks its age and the pool files.
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Admission {
    state: Mutex<State>,
    released: Notify,
    has_pool_files: bool,
    max_small_time: Duration,
}

struct State {
    queues: Queues,
    /// Of each query in the queues.
    memory: HashMap<Ticket, Arc<QueryPool>>,
    process: Arc<Budget>,
    changed: Instant,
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
        let mut state = self.0.state.lock();
        state.memory.remove(&self.1).inspect(|memory| memory.set_claim(None));
        state.change(|queues, now| queues.release(self.1, now));
        drop(state);
        self.0.released.notify_waiters();
    }
}

impl Admission {
    pub fn open(
        files: PoolFiles,
        order: Order,
        process: Arc<Budget>,
        max_small_time: Duration,
    ) -> Result<Self> {
        let has_pool_files = files != PoolFiles::default();
        let (watcher, pools) = Watcher::open(files).map_err(Error::Execution)?;
        let queues = Queues::new(Arc::new(pools), order, EXECUTORS, process.limit_bytes() as u64);
        let (memory, budgets) = Default::default();
        let state = Mutex::new(State {
            queues,
            memory,
            process,
            changed: Instant::now(),
            watcher,
            budgets,
        });
        Ok(Self { state, released: Notify::new(), has_pool_files, max_small_time })
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if let Some(pools) = state.watcher.poll(Instant::now()) {
            state.change(|queues, now| queues.reconfigure(Arc::new(pools), now));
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

    pub async fn admit(&self, query: &Query, estimate: Estimate) -> Result<Slot<'_>> {
        let rejected = |reason: String| {
            query.note_admission("Admission result", "Rejected");
            Error::Execution(reason)
        };
        let placement = query.origin.placement.clone().map_err(rejected)?;
        query.note_admission("Request Pool", &placement.pool);
        query.note_estimate(estimate);
        query.cpu.expect(estimate.time);
        let is_small = estimate.bytes <= MAX_SMALL_BYTES && estimate.time <= self.max_small_time;
        let request = Request {
            query_id: query.id().to_string(),
            placement,
            mem_limit: query.options().mem_limit.filter(|_| self.has_pool_files),
            estimated_bytes: with_headroom(estimate.bytes).min(query.pool.limit_bytes() as u64),
            lane: if is_small { Lane::Small } else { Lane::Large },
        };
        let slot = Slot(self, self.current().submit(request, Arc::clone(&query.pool)));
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
                let mut state = self.state.lock();
                if state.changed.elapsed() > TICK / 2 {
                    state.change(|queues, now| queues.advance(now));
                }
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

impl State {
    fn submit(&mut self, request: Request, memory: Arc<QueryPool>) -> Ticket {
        let ticket = self.change(|queues, now| queues.submit(request, now));
        self.memory.insert(ticket, memory);
        self.grant_claims();
        ticket
    }

    /// Shows the queues what the queries have grown to, and gives those that start their claims.
    fn change<T>(&mut self, change: impl FnOnce(&mut Queues, Instant) -> T) -> T {
        let mut of_others = self.process.taken_bytes() as u64;
        for (ticket, memory) in &self.memory {
            let (bytes, is_stalled) = (memory.taken_bytes(), memory.is_stalled());
            self.queues.observe(*ticket, bytes, is_stalled);
            of_others = of_others.saturating_sub(bytes);
        }
        self.queues.observe_others(of_others);
        self.changed = Instant::now();
        let outcome = change(&mut self.queues, self.changed);
        self.grant_claims();
        outcome
    }

    fn grant_claims(&self) {
        for (ticket, memory) in &self.memory {
            if *self.queues.status(*ticket) == Status::Running {
                memory.set_claim(Some(self.queues.claim_bytes(*ticket)));
            }
        }
    }
}

/// Operators begin to spill when they hold about two thirds of what they could have.
fn with_headroom(bytes: u64) -> u64 {
    bytes.saturating_add(bytes / 2).max(MIN_CLAIM_BYTES)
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
