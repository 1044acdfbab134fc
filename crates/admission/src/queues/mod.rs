//! The queries that run or wait, and the order in which they start.
//!
//! Small queries pass large ones, whose estimates leave them an eighth of the memory. A large query that has waited long enough goes first, but holds
//! small ones back only while it is they, and not other large ones, that it is waiting for.

mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::identity;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::report::{PoolReport, QueryReport};
use crate::limits::for_large_queries;
use crate::{Limits, Placement, Pools};

/// After this long, or half its pool's timeout, a large query is passed no more.
const MAX_TIME_PASSED: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Lanes,
    Fifo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Small,
    Large,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub query_id: String,
    pub placement: Placement,
    pub mem_limit: Option<u64>,
    /// For each executor.
    pub estimated_bytes: u64,
    pub lane: Lane,
}

/// Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

/// With the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    Queued(String),
    Rejected(String),
}

struct Entry {
    request: Request,
    limits: Limits,
    claim_bytes: u64,
    /// More than its claim, if it has grown.
    observed_bytes: u64,
    /// It waits for its client, so others cannot count on its ending.
    is_stalled: bool,
    submitted: Instant,
    status: Status,
}

impl Entry {
    fn pool(&self) -> &str {
        &self.request.placement.pool
    }

    fn is_queued(&self) -> bool {
        matches!(self.status, Status::Queued(_))
    }

    fn reject(&mut self, reason: &str) {
        self.status =
            Status::Rejected(format!("Rejected query from pool {}: {reason}", self.pool()));
    }

    /// Why it could not run even alone.
    fn impossibility(&self, node_bytes: u64) -> Option<String> {
        let (claim, pool_bytes) = (self.claim_bytes, self.limits.max_bytes.unwrap_or(u64::MAX));
        let bounds =
            [(pool_bytes, "pool max mem resources"), (node_bytes, "the process's --mem-limit")];
        self.limits.defect().or_else(|| {
            let (bytes, name) = bounds.into_iter().find(|(bytes, _)| claim > *bytes)?;
            Some(format!(
                "request memory needed {} is greater than {name} {}",
                megabytes(claim),
                megabytes(bytes)
            ))
        })
    }
}

fn megabytes(bytes: u64) -> String {
    format!("{:.2} MB", bytes as f64 / f64::from(1 << 20))
}

/// What some running queries have taken.
#[derive(Default)]
struct Usage {
    /// Queries and bytes.
    of_pools: HashMap<String, (u64, u64)>,
    bytes: u64,
}

struct Obstacle {
    reason: String,
    concerns_all_pools: bool,
}

impl Usage {
    fn add(&mut self, entry: &Entry) {
        let (count, bytes) = self.of_pools.entry(entry.pool().to_owned()).or_default();
        let taken = entry.claim_bytes.max(entry.observed_bytes);
        (*count, *bytes) = (*count + 1, bytes.saturating_add(taken));
        if !entry.is_stalled {
            self.bytes = self.bytes.saturating_add(taken);
        }
    }

    /// `usable` gives the part of a limit on memory that the query may count on.
    fn obstacle(&self, entry: &Entry, node_bytes: u64, usable: fn(u64) -> u64) -> Option<Obstacle> {
        let (count, bytes) = self.of_pools.get(entry.pool()).copied().unwrap_or_default();
        if let Some(limit) = entry.limits.max_running.filter(|limit| count >= *limit) {
            let reason = format!("number of running queries {count} is at or over limit {limit}");
            return Some(Obstacle { reason, concerns_all_pools: false });
        }
        let shortage = |limit: u64, used, concerns_all_pools| {
            let limit = usable(limit);
            let place = if concerns_all_pools { "on the host" } else { "in the pool" };
            (entry.claim_bytes > limit.saturating_sub(used)).then(|| {
                let [needed, free] = [entry.claim_bytes, limit.saturating_sub(used)].map(megabytes);
                let reason = format!("not enough memory available {place}: needed {needed} but only {free} was available");
                Obstacle { reason, concerns_all_pools }
            })
        };
        let in_pool = entry.limits.max_bytes.and_then(|limit| shortage(limit, bytes, false));
        in_pool.or_else(|| shortage(node_bytes, self.bytes, true))
    }
}

/// The pools in which a lane may not start a query, since an earlier one waits. `None` is all.
type Held = HashSet<Option<String>>;

pub struct Queues {
    pools: Arc<Pools>,
    order: Order,
    executors: u64,
    /// The memory of one executor.
    node_bytes: u64,
    /// What is held there for queries that have left the queues.
    bytes_of_others: u64,
    entries: BTreeMap<Ticket, Entry>,
    next_ticket: u64,
}

impl Queues {
    pub fn new(pools: Arc<Pools>, order: Order, executors: u64, node_bytes: u64) -> Self {
        Self {
            pools,
            order,
            executors,
            node_bytes,
            bytes_of_others: 0,
            entries: BTreeMap::new(),
            next_ticket: 0,
        }
    }

    pub fn pools(&self) -> &Arc<Pools> {
        &self.pools
    }

    /// Running queries go on, whatever the new limits are.
    pub fn reconfigure(&mut self, pools: Arc<Pools>, now: Instant) {
        for entry in self.entries.values_mut().filter(|entry| entry.is_queued()) {
            entry.limits = pools.limits(entry.pool(), self.executors);
        }
        self.pools = pools;
        self.advance(now);
    }

    /// The ticket must be released, even if its query is rejected.
    pub fn submit(&mut self, request: Request, now: Instant) -> Ticket {
        let limits = self.pools.limits(&request.placement.pool, self.executors);
        let claim_bytes = limits.claim(request.mem_limit, request.estimated_bytes, self.node_bytes);
        let (pool, max_queued) =
            (request.placement.pool.clone(), limits.max_queued.unwrap_or(u64::MAX));
        let status = Status::Queued(String::new());
        let mut entry = Entry {
            request,
            limits,
            claim_bytes,
            observed_bytes: 0,
            is_stalled: false,
            submitted: now,
            status,
        };
        if let Some(reason) = self.exceeded_quota(&entry.request.placement) {
            entry.reject(&reason);
        }
        let ticket = Ticket(self.next_ticket);
        self.next_ticket += 1;
        self.entries.insert(ticket, entry);
        self.advance(now);

        let others = self
            .entries
            .range(..ticket)
            .filter(|(_, other)| other.is_queued() && other.pool() == pool);
        let others = others.count() as u64;
        if let Some(entry) =
            self.entries.get_mut(&ticket).filter(|entry| entry.is_queued() && others >= max_queued)
        {
            entry.reject(&format!("queue full, limit={max_queued}, num_queued={others}"));
        }
        ticket
    }

    fn exceeded_quota(&self, placement: &Placement) -> Option<String> {
        let Placement { pool, user, pool_quota, total_quota } = placement;
        let own = self.entries.values().filter(|entry| {
            entry.request.placement.user == *user && !matches!(entry.status, Status::Rejected(_))
        });
        let in_pool = own.clone().filter(|entry| entry.pool() == pool).count();
        [(in_pool, pool_quota, pool.as_str()), (own.count(), total_quota, "root")].into_iter().find_map(|(load, quota, pool)| {
            let quota = quota.filter(|quota| load as u64 >= *quota)?;
            Some(format!("current per-user load {load} for user '{user}' is at or above the limit {quota} in pool '{pool}'"))
        })
    }

    pub fn status(&self, ticket: Ticket) -> &Status {
        &self.entries[&ticket].status
    }

    /// The memory set aside for the query on each executor.
    pub fn claim_bytes(&self, ticket: Ticket) -> u64 {
        self.entries[&ticket].claim_bytes
    }

    /// Notes what a running query has taken. Any excess over its claim is not given to another.
    pub fn observe(&mut self, ticket: Ticket, bytes: u64, is_stalled: bool) {
        if let Some(entry) = self.entries.get_mut(&ticket) {
            (entry.observed_bytes, entry.is_stalled) = (bytes, is_stalled);
        }
    }

    pub fn observe_others(&mut self, bytes: u64) {
        self.bytes_of_others = bytes;
    }

    /// The memory of an executor that is free, or will be without any client's help.
    fn attainable_bytes(&self) -> u64 {
        let stalled = self.entries.values().filter(|entry| entry.is_stalled);
        let held = stalled
            .map(|entry| entry.observed_bytes)
            .fold(self.bytes_of_others, u64::saturating_add);
        self.node_bytes.saturating_sub(held)
    }

    pub fn release(&mut self, ticket: Ticket, now: Instant) {
        self.entries.remove(&ticket);
        self.advance(now);
    }

    /// Starts the queries that can start, and rejects those that have waited too long.
    pub fn advance(&mut self, now: Instant) {
        let (mut usage, mut usage_of_large) = (Usage::default(), Usage::default());
        for entry in self.entries.values().filter(|entry| entry.status == Status::Running) {
            usage.add(entry);
            if entry.request.lane == Lane::Large {
                usage_of_large.add(entry);
            }
        }
        let (is_fifo, attainable_bytes) = (self.order == Order::Fifo, self.attainable_bytes());
        let is_due = |entry: &Entry| {
            let timeout = entry.limits.queue_timeout.unwrap_or(Duration::MAX);
            is_fifo || now - entry.submitted >= MAX_TIME_PASSED.min(timeout / 2)
        };
        let mut queued: Vec<_> =
            self.entries.values_mut().filter(|entry| entry.is_queued()).collect();
        queued.sort_by_key(|entry| entry.request.lane == Lane::Large && !is_due(entry));

        let (mut held_small, mut held_large) = (Held::new(), Held::new());
        for entry in queued {
            let Request { mem_limit, estimated_bytes, .. } = entry.request;
            entry.claim_bytes = entry.limits.claim(mem_limit, estimated_bytes, attainable_bytes);
            if let Some(reason) = entry.impossibility(self.node_bytes) {
                entry.reject(&reason);
                continue;
            }
            let (pool, is_large) =
                (Some(entry.pool().to_owned()), entry.request.lane == Lane::Large);
            let held = if is_large { &held_large } else { &held_small };
            // A claim that the user or the pool has set is taken at its word.
            let leaves_room =
                is_large && !is_fifo && mem_limit.is_none() && entry.claim_bytes <= estimated_bytes;
            let among_large = usage_of_large.obstacle(
                entry,
                attainable_bytes,
                if leaves_room { for_large_queries } else { identity },
            );
            let waits_for_small = among_large.is_none();
            let reason = if held.contains(&None) || held.contains(&pool) {
                "earlier queries are waiting".to_owned()
            } else if let Some(Obstacle { reason, concerns_all_pools }) =
                usage.obstacle(entry, attainable_bytes, identity).or(among_large)
            {
                let scope = pool.filter(|_| !concerns_all_pools);
                if is_fifo || waits_for_small {
                    held_small.insert(scope.clone());
                }
                held_large.insert(scope);
                reason
            } else {
                entry.status = Status::Running;
                usage.add(entry);
                if is_large {
                    usage_of_large.add(entry);
                }
                continue;
            };
            let timeout = entry.limits.queue_timeout.unwrap_or(Duration::MAX);
            entry.status = match now - entry.submitted >= timeout {
                true => Status::Rejected(format!(
                    "Admission for query exceeded timeout {}ms in pool {}. Queued reason: {reason}",
                    timeout.as_millis(),
                    entry.pool()
                )),
                false => Status::Queued(reason),
            };
        }
    }
}
