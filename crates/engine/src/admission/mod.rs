//! Gives a statement its pool's settings, and makes it wait for its turn.
//!
//! A node's queues hold its own statements. In a cluster they only record what the `controller`
//! decides, for as long as the `follower` is in touch with one; otherwise they decide within a share.

mod controller;
mod follower;
mod messages;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nyala_admission::{
    Grant, Lane, Limits, Order, Placement, PoolReport, Pools, Queues, Reach, Request, Status,
    Ticket, User,
};
use nyala_options::{QueryOptions, settings_in};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

pub(crate) use self::controller::{Applicant, control};
use self::follower::Following;
pub(crate) use self::follower::follow;
use self::messages::ToController;
use crate::estimate::Estimate;
use crate::memory::{Budget, QueryPool};
use crate::pool_files::{PoolFiles, Watcher};
use crate::{Error, Identity, Query, Result, groups_in_operating_system};

const MAX_SMALL_BYTES: u64 = 64 << 20;
const MIN_CLAIM_BYTES: u64 = 2 << 20;
/// How often a queued query checks its age, the executors and the pool files.
const TICK: Duration = Duration::from_millis(100);
/// For a coordinator that has neither a controller nor a share.
const MAX_WAIT_FOR_CONTROLLER: Duration = Duration::from_secs(60);

pub(crate) struct Admission {
    state: Mutex<State>,
    /// Some query's status may have changed.
    changed: Notify,
    order: Order,
    has_pool_files: bool,
    max_small_time: Duration,
}

struct State {
    queues: Queues,
    /// Of each query in the queues.
    tenants: HashMap<Ticket, Tenant>,
    process: Arc<Budget>,
    changed: Instant,
    watcher: Watcher,
    /// By pool and size, so that a new size starts a new budget.
    budgets: HashMap<(String, u64), Weak<Budget>>,
    /// `None` outside a cluster.
    following: Option<Following>,
}

struct Tenant {
    memory: Arc<QueryPool>,
    /// Its claim is on this node, rather than on others.
    runs_here: bool,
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

impl Slot<'_> {
    pub fn grant(&self) -> Grant {
        self.0.state.lock().queues.grant(self.1).clone()
    }

    /// Sets its claim aside on this node.
    pub fn claim_here(&self) {
        let mut state = self.0.state.lock();
        state.tenants.entry(self.1).and_modify(|tenant| tenant.runs_here = true);
        state.grant_claims();
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.tenants.remove(&self.1).inspect(|tenant| tenant.memory.set_claim(None));
        state.change(|queues, now| queues.release(self.1, now));
        state.tell_controller(&ToController::Release(self.1));
        drop(state);
        self.0.changed.notify_waiters();
    }
}

impl Admission {
    pub fn open(
        files: PoolFiles,
        order: Order,
        process: Arc<Budget>,
        max_small_time: Duration,
        is_in_cluster: bool,
    ) -> Result<Self> {
        let has_pool_files = files != PoolFiles::default();
        let (watcher, pools) = Watcher::open(files).map_err(Error::Execution)?;
        let mut queues = Queues::new(Arc::new(pools), order);
        if is_in_cluster {
            queues.pause();
        }
        let ((tenants, budgets), changed) = (Default::default(), Instant::now());
        let following = is_in_cluster.then(Following::default);
        let state =
            Mutex::new(State { queues, tenants, process, changed, watcher, budgets, following });
        Ok(Self { state, changed: Notify::new(), order, has_pool_files, max_small_time })
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.forget_lapsed_share();
        if let Some(pools) = state.watcher.poll(Instant::now()) {
            state.change(|queues, now| queues.reconfigure(Arc::new(pools), now));
        }
        state
    }

    pub fn pools(&self) -> Arc<Pools> {
        Arc::clone(self.current().queues.pools())
    }

    /// Groups that are not known are looked up only if a pool could ask for them.
    pub fn account_of(&self, Identity { user, groups, .. }: &Identity) -> User {
        let looked_up = || self.has_pool_files.then(|| groups_in_operating_system(user));
        User { name: user.clone(), groups: groups.clone().or_else(looked_up).unwrap_or_default() }
    }

    /// Also gives the pool's defaults to the options that the client has not `chosen`.
    pub fn place(
        &self,
        placement: impl FnOnce(&Pools, &str) -> Result<Placement, String>,
        options: &mut QueryOptions,
        chosen: &HashSet<String>,
    ) -> (Result<Placement, String>, Allowance) {
        let pools = self.pools();
        let placement = placement(&pools, &options.request_pool);
        let Ok(Placement { pool, .. }) = &placement else {
            return (placement, Allowance::default());
        };
        let limits = pools.limits(pool, 1);
        apply_limits(&limits, options, chosen);
        let budget = limits.max_bytes.map(|bytes| self.budget_of(pool, bytes));
        (placement, Allowance { query_limit: limits.query_limit(options.mem_limit), budget })
    }

    /// What all of a pool's queries on this node draw from.
    pub fn budget_of(&self, pool: &str, bytes: u64) -> Arc<Budget> {
        let budgets = &mut self.state.lock().budgets;
        budgets.retain(|_, budget| budget.strong_count() > 0);
        let known = budgets.entry((pool.to_owned(), bytes)).or_default();
        let budget = known.upgrade().unwrap_or_else(|| Arc::new(Budget::for_resource_pool(bytes)));
        *known = Arc::downgrade(&budget);
        budget
    }

    /// `reach` is asked again while the query waits, as executors come and go.
    pub async fn admit(
        &self,
        query: &Query,
        estimate: Estimate,
        reach: impl Fn() -> Reach,
    ) -> Result<Slot<'_>> {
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
            estimated_bytes: with_headroom(estimate.bytes).min(query.pool.own_limit_bytes()),
            lane: if is_small { Lane::Small } else { Lane::Large },
            reach: reach(),
        };
        let slot = Slot(self, self.current().submit(request, Arc::clone(&query.pool)));
        let (mut outcome, mut last_governed) = ("Admitted immediately", Instant::now());
        loop {
            let changed = self.changed.notified();
            let status = self.current().queues.status(slot.1).clone();
            match status {
                Status::Running => break,
                Status::Rejected(reason) => return Err(rejected(reason)),
                Status::Undecided => {}
                Status::Queued(reason) => {
                    query.note_admission("Latest admission queue reason", reason);
                    query.note_admission("Admission result", "Queued");
                    outcome = "Admitted (queued)";
                }
            }
            let is_due = tokio::time::timeout(TICK, changed).await.is_err();
            let reach = reach();
            let mut state = self.state.lock();
            let has_moved = state.queues.set_reach(slot.1, &reach);
            if has_moved {
                state.tell_controller(&ToController::Reach(slot.1, reach));
            }
            if has_moved || (is_due && state.changed.elapsed() > TICK / 2) {
                state.change(|queues, now| queues.advance(now));
            }
            if state.following.as_ref().is_none_or(Following::is_governed) {
                last_governed = Instant::now();
            } else if last_governed.elapsed() > MAX_WAIT_FOR_CONTROLLER {
                let advice = "Check that every coordinator in /backends can reach the others";
                return Err(rejected(format!("The cluster has no admission controller. {advice}")));
            }
        }
        query.note_admission("Admission result", outcome);
        query.announce_admitted();
        Ok(slot)
    }

    /// With this node's queries alone. `executors` gives the number that a pool has.
    pub fn report(&self, executors: impl Fn(&str) -> u64) -> Vec<PoolReport> {
        self.current().queues.report(executors, Instant::now())
    }
}

impl State {
    fn submit(&mut self, request: Request, memory: Arc<QueryPool>) -> Ticket {
        let ticket = self.change(|queues, now| queues.submit(request, now));
        self.tenants.insert(ticket, Tenant { memory, runs_here: self.following.is_none() });
        self.grant_claims();
        self.tell_controller(&ToController::Submit(ticket, self.queues.request(ticket).0.clone()));
        ticket
    }

    /// What a query has taken on each of its nodes, and whether it waits for its client.
    fn observe(&self, ticket: Ticket) -> (u64, bool) {
        let Tenant { memory, runs_here } = &self.tenants[&ticket];
        let bytes =
            if *runs_here { memory.taken_bytes() } else { self.queues.grant(ticket).claim_bytes };
        (bytes, memory.is_stalled())
    }

    /// Shows the queues what the queries have grown to, and gives those that start their claims.
    fn change<T>(&mut self, change: impl FnOnce(&mut Queues, Instant) -> T) -> T {
        let mut of_others = self.process.taken_bytes() as u64;
        for ticket in self.tenants.keys() {
            let (bytes, is_stalled) = self.observe(*ticket);
            self.queues.observe(*ticket, bytes, is_stalled);
            of_others = of_others.saturating_sub(bytes);
        }
        if self.following.is_none() {
            self.queues.observe_others(of_others);
        }
        self.changed = Instant::now();
        let outcome = change(&mut self.queues, self.changed);
        self.grant_claims();
        outcome
    }

    fn grant_claims(&self) {
        for (ticket, tenant) in self.tenants.iter().filter(|(_, tenant)| tenant.runs_here) {
            if *self.queues.status(*ticket) == Status::Running {
                tenant.memory.set_claim(Some(self.queues.grant(*ticket).claim_bytes));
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
