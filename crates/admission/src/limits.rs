//! What one pool allows, and the memory that it gives a query.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_running: Option<u64>,
    pub max_queued: Option<u64>,
    /// What the pool's queries may hold together on each executor: its share of the cluster's figure.
    pub max_bytes: Option<u64>,
    pub queue_timeout: Option<Duration>,
    pub min_query_bytes: u64,
    pub max_query_bytes: Option<u64>,
    /// Whether the two bounds also apply to a query's own MEM_LIMIT.
    pub clamps_mem_limit: bool,
    pub max_mt_dop: Option<usize>,
    /// As `name=value,name=value`.
    pub default_options: String,
}

/// Estimates leave the rest of a limit to small queries.
pub(crate) fn for_large_queries(limit_bytes: u64) -> u64 {
    limit_bytes - limit_bytes / 8
}

impl Limits {
    /// The most that a query with this MEM_LIMIT may hold on each executor.
    pub fn query_limit(&self, mem_limit: Option<u64>) -> Option<u64> {
        match mem_limit {
            Some(bytes) if self.clamps_mem_limit => Some(self.clamp(bytes)),
            Some(bytes) => Some(bytes),
            None => self.max_query_bytes,
        }
    }

    /// What is set aside for a query on each executor. An estimate never keeps it from running,
    /// since it can spill.
    pub(crate) fn claim(&self, mem_limit: Option<u64>, estimate: u64, node_bytes: u64) -> u64 {
        match mem_limit.and(self.query_limit(mem_limit)) {
            Some(bytes) => bytes,
            None => {
                let most = for_large_queries(node_bytes.min(self.max_bytes.unwrap_or(u64::MAX)));
                self.clamp(estimate.min(most))
            }
        }
    }

    fn clamp(&self, bytes: u64) -> u64 {
        bytes.max(self.min_query_bytes).min(self.max_query_bytes.unwrap_or(u64::MAX))
    }

    /// Why no query can run in the pool, if that is so.
    pub(crate) fn defect(&self) -> Option<String> {
        let min = self.min_query_bytes;
        match (self.max_running, self.max_bytes, self.max_query_bytes) {
            (Some(0), ..) => Some("disabled by requests limit set to 0".to_owned()),
            (_, Some(0), _) => Some("disabled by pool max mem resources set to 0".to_owned()),
            (.., Some(max)) if min > max => Some(format!(
                "invalid pool config: min-query-mem-limit ({min}) is greater than max-query-mem-limit ({max})"
            )),
            _ => None,
        }
    }
}
