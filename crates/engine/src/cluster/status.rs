//! The nodes and the load, as `/backends` and `/metrics` show them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use nyala_admission::{PoolReport, QueryReport};
use nyala_cluster::{Member, Standing};
use nyala_history::StatementRow;
use serde::Serialize;

use super::Membership;
use crate::Engine;
use crate::LoadRow;

#[derive(Debug, Serialize)]
pub struct Backend {
    /// Of its internal port; empty for a node that is in no cluster.
    pub address: String,
    pub is_coordinator: bool,
    pub is_executor: bool,
    pub is_admission_controller: bool,
    pub executor_group: String,
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub version: String,
    pub cores: usize,
    pub memory_bytes: u64,
    pub heartbeat_age_ms: u128,
}

/// A name that ends in `_total` is a counter, and any other a gauge.
#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    /// Each with its labels.
    pub samples: Vec<(Vec<(&'static str, String)>, f64)>,
}

/// Of the statements that have ended here in one state.
#[derive(Default)]
pub(crate) struct Totals([i64; 5]);

impl Totals {
    /// Each with what its figure is divided by.
    const METRICS: [(&str, &str, f64); 5] = [
        ("nyala_statements_total", "That have ended on this coordinator", 1.0),
        ("nyala_statement_seconds_total", "From their start to their end", 1e6),
        ("nyala_statement_queued_seconds_total", "Of that, in a queue", 1e6),
        ("nyala_statement_cpu_seconds_total", "On all nodes", 1e6),
        ("nyala_statement_spilled_bytes_total", "Written to scratch files", 1.0),
    ];

    pub fn add(&mut self, row: &StatementRow) {
        let figures = [1, row.elapsed_micros, row.queued_micros, row.cpu_micros, row.spilled_bytes];
        self.0.iter_mut().zip(figures).for_each(|(total, figure)| *total += figure);
    }
}

impl Metric {
    pub(crate) fn single(name: &'static str, help: &'static str, value: u64) -> Self {
        Self { name, help, samples: vec![(Vec::new(), value as f64)] }
    }
}

fn backend(Member { node, standing, silence }: Member, controller: Option<&str>) -> Backend {
    let (state, reason) = match standing {
        Standing::Active => ("active", None),
        Standing::Draining => ("draining", None),
        Standing::Avoided(reason) => ("avoided", Some(reason)),
        Standing::Unreachable(reason) => ("unreachable", Some(reason)),
        Standing::Refused(reason) => ("refused", Some(reason)),
        Standing::Stopped => ("stopped", None),
        Standing::Lost => ("lost", None),
    };
    Backend {
        address: node.address.clone(),
        is_coordinator: node.is_coordinator,
        is_executor: node.is_executor,
        is_admission_controller: controller == Some(&node.id),
        executor_group: if node.is_executor { node.group.clone() } else { String::new() },
        state,
        reason,
        version: node.version.clone(),
        cores: node.cores,
        memory_bytes: node.memory_bytes,
        heartbeat_age_ms: silence.as_millis(),
    }
}

impl Engine {
    /// The nodes that this coordinator knows of.
    pub fn backends(&self) -> Vec<Backend> {
        let Some(Membership { cluster, .. }) = &self.membership else {
            return vec![Backend {
                address: String::new(),
                is_coordinator: true,
                is_executor: true,
                is_admission_controller: true,
                executor_group: String::new(),
                state: "active",
                reason: None,
                version: env!("CARGO_PKG_VERSION").to_owned(),
                cores: self.threads.cores(),
                memory_bytes: self.memory_limit_bytes(),
                heartbeat_age_ms: 0,
            }];
        };
        let controller = cluster.lease().map(|lease| lease.holder);
        cluster.members().into_iter().map(|member| backend(member, controller.as_deref())).collect()
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let [hit_bytes, missed_bytes] = self.storage.data_cache_traffic();
        let mut metrics = vec![
            Metric::single(
                "nyala_memory_limit_bytes",
                "For all queries on this node",
                self.memory_limit_bytes(),
            ),
            Metric::single(
                "nyala_memory_used_bytes",
                "What their operators hold",
                self.memory_used_bytes(),
            ),
            Metric::single(
                "nyala_memory_claimed_bytes",
                "What they hold or have had set aside",
                self.memory.taken_bytes() as u64,
            ),
            Metric::single(
                "nyala_data_cache_hit_bytes_total",
                "Of remote files, found in the cache",
                hit_bytes,
            ),
            Metric::single("nyala_data_cache_missed_bytes_total", "And fetched", missed_bytes),
        ];
        metrics.extend(self.cache_metrics());
        if self.is_coordinator() {
            metrics.extend(pool_metrics(&self.resource_pools()));
            metrics.extend(LoadRow::metrics(&self.known_loads.lock()));
            metrics.push(Metric::single(
                "nyala_sessions",
                "Open on this coordinator",
                self.sessions.lock().len() as u64,
            ));
            let counts = self.counts.lock();
            metrics.extend(Totals::METRICS.into_iter().enumerate().map(
                |(at, (name, help, unit))| {
                    let samples = counts.iter().map(|(state, totals)| {
                        (vec![("state", state.clone())], totals.0[at] as f64 / unit)
                    });
                    Metric { name, help, samples: samples.collect() }
                },
            ));
        }
        metrics
            .extend(self.membership.iter().flat_map(|membership| self.cluster_metrics(membership)));
        metrics
    }

    fn cluster_metrics(&self, membership: &Membership) -> Vec<Metric> {
        let mut metrics = vec![
            Metric::single(
                "nyala_state_store_up",
                "Whether this node can reach it",
                (!self.state.is_down()).into(),
            ),
            Metric::single(
                "nyala_draining",
                "Whether this node is finishing its work",
                (!self.takes_work()).into(),
            ),
            Metric::single(
                "nyala_tasks_running",
                "Parts of queries on this executor",
                membership.tasks.len() as u64,
            ),
            Metric::single(
                "nyala_tasks_total",
                "Parts of queries that it has been given",
                membership.tasks_started.load(Relaxed),
            ),
        ];
        if !self.is_coordinator() {
            return metrics;
        }
        let mut counts = BTreeMap::<_, f64>::new();
        for backend in self.backends().into_iter().filter(|backend| backend.is_executor) {
            counts.entry((backend.executor_group.clone(), "active")).or_default();
            *counts.entry((backend.executor_group, backend.state)).or_default() += 1.0;
        }
        let sample = |((group, state), count): ((_, &str), _)| {
            (vec![("group", group), ("state", state.to_owned())], count)
        };
        let samples = counts.into_iter().map(sample).collect();
        metrics.extend([
            Metric { name: "nyala_executors", help: "As this coordinator sees them", samples },
            Metric::single(
                "nyala_admission_controller_up",
                "Whether this coordinator has one",
                self.admission.has_controller().into(),
            ),
            Metric::single(
                "nyala_query_retries_total",
                "After losing an executor or the state store",
                membership.retries.load(Relaxed),
            ),
        ]);
        metrics
    }
}

/// Of this coordinator's own queries, so that they add up over all coordinators.
fn pool_metrics(pools: &[PoolReport]) -> [Metric; 4] {
    let by_pool = |name, help, figure: fn(&PoolReport) -> f64| {
        let samples = pools.iter().map(|pool| (vec![("pool", pool.name.clone())], figure(pool)));
        Metric { name, help, samples: samples.collect() }
    };
    fn seconds(query: &QueryReport) -> f64 {
        query.age_ms as f64 / 1e3
    }
    [
        by_pool("nyala_queries_running", "Admitted and not ended", |pool| {
            pool.running.len() as f64
        }),
        by_pool("nyala_queries_queued", "Waiting to be admitted", |pool| pool.queued.len() as f64),
        by_pool("nyala_queue_wait_seconds", "Of the query that has waited longest", |pool| {
            pool.queued.iter().map(seconds).fold(0.0, f64::max)
        }),
        by_pool(
            "nyala_queued_memory_bytes",
            "What the waiting queries need on each executor",
            |pool| pool.queued.iter().map(|query| query.claimed_bytes).sum::<u64>() as f64,
        ),
    ]
}
