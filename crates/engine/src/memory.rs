//! Memory budgets: of the process, of each resource pool that has one, and of each query.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion_common::{DataFusionError, Result};
use datafusion_execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::units::format_bytes;

/// The machine's memory, or what this process's cgroup allows it.
pub fn machine_memory_bytes() -> crate::Result<u64> {
    let mut system = System::new().map_err(|error| {
        crate::Error::Execution(format!("Could not learn the machine's memory: {error}"))
    })?;
    system.refresh_memory();
    let cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
        let this_process = ProcessesToUpdate::Some(&[pid]);
        system.refresh_processes_specifics(this_process, false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    Ok(cgroup.map_or(system.total_memory(), |limits| limits.total_memory))
}

#[derive(Debug)]
pub(crate) struct Budget {
    /// How errors name this limit.
    name: &'static str,
    limit_bytes: usize,
    used_bytes: AtomicUsize,
}

/// Bytes that an operator asks for, and what decides whether it may have them.
struct Request {
    bytes: usize,
    /// For an operator that can spill: what it would then hold, times the number of such operators.
    spillable_claim_bytes: Option<usize>,
}

impl Budget {
    pub fn for_process(limit_bytes: u64) -> Self {
        Self::new("the process's limit (--mem-limit)", limit_bytes)
    }

    pub fn for_resource_pool(limit_bytes: u64) -> Self {
        Self::new("its pool's limit (maxResources)", limit_bytes)
    }

    fn new(name: &'static str, limit_bytes: u64) -> Self {
        let limit_bytes = usize::try_from(limit_bytes).unwrap_or(usize::MAX);
        Self { name, limit_bytes, used_bytes: AtomicUsize::new(0) }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// Operators that can spill get the first three quarters as they come, and of the last quarter
    /// only an even share. One that took everything would leave the others too little even to spill.
    fn try_take(&self, request: &Request) -> bool {
        let last_quarter = self.limit_bytes / 4;
        let ceiling = match request.spillable_claim_bytes {
            Some(claim) if claim > last_quarter => self.limit_bytes - last_quarter,
            _ => self.limit_bytes,
        };
        let grown = |used: usize| used.checked_add(request.bytes).filter(|sum| *sum <= ceiling);
        self.used_bytes.fetch_update(Relaxed, Relaxed, grown).is_ok()
    }
}

/// What one query's operators draw from.
#[derive(Debug)]
pub(crate) struct QueryPool {
    /// The query's own, and then those that it shares.
    budgets: Vec<Arc<Budget>>,
    spillable_count: AtomicUsize,
    peak_bytes: AtomicUsize,
}

impl QueryPool {
    pub fn new(shared: impl IntoIterator<Item = Arc<Budget>>, limit_bytes: Option<u64>) -> Self {
        let own = Arc::new(Budget::new("the query's MEM_LIMIT", limit_bytes.unwrap_or(u64::MAX)));
        Self {
            budgets: [own].into_iter().chain(shared).collect(),
            spillable_count: AtomicUsize::new(0),
            peak_bytes: AtomicUsize::new(0),
        }
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(Relaxed) as u64
    }

    pub fn limit_bytes(&self) -> usize {
        self.budgets.iter().map(|budget| budget.limit_bytes).fold(usize::MAX, usize::min)
    }

    fn refusal(&self, budget: &Budget, consumer: &MemoryConsumer, bytes: usize) -> DataFusionError {
        let [asked, held, limit] =
            [bytes, self.reserved(), budget.limit_bytes].map(|bytes| format_bytes(bytes as u64));
        DataFusionError::ResourcesExhausted(format!(
            "{} needs {asked} more while the query holds {held}, and {} is {limit}",
            consumer.name(),
            budget.name,
        ))
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        "query"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spillable_count.fetch_add(consumer.can_spill().into(), Relaxed);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spillable_count.fetch_sub(consumer.can_spill().into(), Relaxed);
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        for budget in &self.budgets {
            budget.used_bytes.fetch_add(bytes, Relaxed);
        }
        self.peak_bytes.fetch_max(self.reserved(), Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        give_back(&self.budgets, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let spillable_claim_bytes = consumer.can_spill().then(|| {
            let held = reservation.size().saturating_add(bytes);
            held.saturating_mul(self.spillable_count.load(Relaxed))
        });
        let request = Request { bytes, spillable_claim_bytes };
        if let Some(full) = self.budgets.iter().position(|budget| !budget.try_take(&request)) {
            give_back(&self.budgets[..full], bytes);
            return Err(self.refusal(&self.budgets[full], consumer, bytes));
        }
        self.peak_bytes.fetch_max(self.reserved(), Relaxed);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.budgets[0].used_bytes()
    }

    fn memory_limit(&self) -> MemoryLimit {
        let left_by_others = |budget: &Arc<Budget>| {
            budget.limit_bytes.saturating_sub(budget.used_bytes().saturating_sub(self.reserved()))
        };
        MemoryLimit::Finite(self.budgets.iter().map(left_by_others).fold(usize::MAX, usize::min))
    }
}

fn give_back(budgets: &[Arc<Budget>], bytes: usize) {
    for budget in budgets {
        budget.used_bytes.fetch_sub(bytes, Relaxed);
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "query pool of {}", format_bytes(self.limit_bytes() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reservation(pool: &Arc<QueryPool>, can_spill: bool) -> MemoryReservation {
        let pool: Arc<dyn MemoryPool> = pool.clone();
        MemoryConsumer::new("join").with_can_spill(can_spill).register(&pool)
    }

    #[test]
    fn a_refusal_names_the_limit_that_was_met_and_takes_nothing() {
        let process = Arc::new(Budget::for_process(1000));
        let pools =
            [Some(600), None].map(|limit| Arc::new(QueryPool::new([process.clone()], limit)));
        let [first, second] = pools.each_ref().map(|pool| reservation(pool, false));

        first.try_grow(600).unwrap();
        assert_eq!(
            first.try_grow(1).unwrap_err().message(),
            "join needs 1 B more while the query holds 600 B, and the query's MEM_LIMIT is 600 B"
        );
        assert!(second.try_grow(401).unwrap_err().message().ends_with("(--mem-limit) is 1000 B"));
        second.try_grow(400).unwrap();

        drop((first, second));
        assert_eq!(process.used_bytes(), 0);
        assert_eq!(pools.map(|pool| pool.peak_bytes()), [600, 400]);
    }

    #[test]
    fn an_operator_that_can_spill_leaves_room_for_the_others() {
        let pool = Arc::new(QueryPool::new([Arc::new(Budget::for_process(800))], None));
        let [greedy, late, fixed] = [true, true, false].map(|spills| reservation(&pool, spills));
        greedy.try_grow(600).unwrap();
        greedy.try_grow(1).unwrap_err();
        late.try_grow(100).unwrap();
        late.try_grow(1).unwrap_err();
        fixed.try_grow(100).unwrap();
    }
}
