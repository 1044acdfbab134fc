//! Memory budgets: of the process, of each resource pool that has one, and of each query.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion_common::{DataFusionError, Result};
use datafusion_execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::units::format_bytes;

/// A running query keeps this much of what it frees, or a scan could lose to another query the memory
/// that it frees between two row groups.
const MAX_KEPT_BYTES: usize = 64 << 20;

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
    /// Held, claimed or kept.
    taken_bytes: AtomicUsize,
    held_bytes: AtomicUsize,
    borrower: OnceLock<Borrower>,
}

/// Is told how many bytes no query holds, and must at once use no more than those.
struct Borrower(Box<dyn Fn(usize) + Send + Sync>);

impl fmt::Debug for Borrower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Borrower")
    }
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
        Self {
            name,
            limit_bytes,
            taken_bytes: AtomicUsize::new(0),
            held_bytes: AtomicUsize::new(0),
            borrower: OnceLock::new(),
        }
    }

    /// Queries are admitted, and grow, as if the borrower held nothing.
    pub fn lend_the_rest(&self, borrower: impl Fn(usize) + Send + Sync + 'static) {
        self.borrower.set(Borrower(Box::new(borrower))).ok();
        self.hold(0);
    }

    /// Adding a difference that has wrapped around subtracts.
    fn hold(&self, bytes: usize) {
        let held = self.held_bytes.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        if let Some(Borrower(tell)) = self.borrower.get() {
            tell(self.limit_bytes.saturating_sub(held));
        }
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub fn taken_bytes(&self) -> usize {
        self.taken_bytes.load(Relaxed)
    }

    /// What its queries hold, whatever they have claimed.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    fn try_take(&self, bytes: usize) -> bool {
        let grown = |taken: usize| taken.checked_add(bytes).filter(|sum| *sum <= self.limit_bytes);
        bytes == 0 || self.taken_bytes.fetch_update(Relaxed, Relaxed, grown).is_ok()
    }
}

/// What one query's operators draw from. Its claim is its own, and beyond that it grows into
/// whatever no other query has claimed or holds.
#[derive(Debug)]
pub(crate) struct QueryPool {
    /// The query's own, and then those that it shares.
    budgets: Vec<Arc<Budget>>,
    spillable_count: AtomicUsize,
    account: Mutex<Account>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    held_bytes: usize,
    /// Freed, but not given back.
    kept_bytes: usize,
    peak_bytes: usize,
    /// `None` unless the query is admitted and has not ended.
    claim_bytes: Option<usize>,
    /// It has had to wait long for its client, and has given up the unused part of its claim.
    is_stalled: bool,
    /// Whether other queries had much of the memory at the last refusal.
    was_crowded_out: bool,
    /// The least of its limits on the executors that it has run on.
    limit_elsewhere: Option<usize>,
}

impl Account {
    /// What no other query may have.
    fn taken_bytes(&self) -> usize {
        match self.claim_bytes {
            None => self.held_bytes,
            Some(_) if self.is_stalled => self.held_bytes + self.kept_bytes,
            Some(claim) => claim.max(self.held_bytes + self.kept_bytes),
        }
    }

    fn grow(&mut self, bytes: usize) {
        self.held_bytes = self.held_bytes.saturating_add(bytes);
        self.kept_bytes = self.kept_bytes.saturating_sub(bytes);
        self.peak_bytes = self.peak_bytes.max(self.held_bytes);
    }

    fn shrink(&mut self, bytes: usize) {
        self.held_bytes -= bytes;
        self.kept_bytes = MAX_KEPT_BYTES.min(self.kept_bytes + bytes);
    }
}

impl QueryPool {
    pub fn new(shared: impl IntoIterator<Item = Arc<Budget>>, limit_bytes: Option<u64>) -> Self {
        let own = Arc::new(Budget::new("the query's MEM_LIMIT", limit_bytes.unwrap_or(u64::MAX)));
        Self {
            budgets: [own].into_iter().chain(shared).collect(),
            spillable_count: AtomicUsize::new(0),
            account: Mutex::default(),
        }
    }

    pub fn peak_bytes(&self) -> u64 {
        self.account.lock().peak_bytes as u64
    }

    pub fn taken_bytes(&self) -> u64 {
        self.account.lock().taken_bytes() as u64
    }

    pub fn is_stalled(&self) -> bool {
        self.account.lock().is_stalled
    }

    pub fn note_stall(&self) {
        self.change(|account| account.is_stalled = true);
    }

    pub fn was_crowded_out(&self) -> bool {
        self.account.lock().was_crowded_out
    }

    pub fn limit_bytes(&self) -> usize {
        self.budgets.iter().map(|budget| budget.limit_bytes).fold(usize::MAX, usize::min)
    }

    /// Where it has run, here or on executors.
    pub fn applied_limit_bytes(&self) -> u64 {
        self.account.lock().limit_elsewhere.unwrap_or_else(|| self.limit_bytes()) as u64
    }

    /// Its MEM_LIMIT, which holds on every node that it runs on.
    pub fn own_limit_bytes(&self) -> u64 {
        self.budgets[0].limit_bytes as u64
    }

    /// Takes in how the query has fared on an executor.
    pub fn note_elsewhere(
        &self,
        peak_bytes: u64,
        limit_bytes: Option<usize>,
        was_crowded_out: bool,
    ) {
        self.change(|account| {
            account.peak_bytes = account.peak_bytes.max(peak_bytes as usize);
            account.limit_elsewhere = account.limit_elsewhere.into_iter().chain(limit_bytes).min();
            account.was_crowded_out |= was_crowded_out;
        });
    }

    /// Admission has made sure that there is room.
    pub fn set_claim(&self, bytes: Option<u64>) {
        let bytes = bytes.map(|bytes| self.limit_bytes().min(bytes as usize));
        self.change(|account| account.claim_bytes = bytes);
    }

    pub fn forget_peak(&self) {
        self.change(|account| (account.peak_bytes, account.kept_bytes) = (account.held_bytes, 0));
    }

    fn change(&self, change: impl FnOnce(&mut Account)) {
        let mut account = self.account.lock();
        let before = *account;
        change(&mut account);
        // Adding a difference that has wrapped around subtracts.
        for budget in &self.budgets {
            budget
                .taken_bytes
                .fetch_add(account.taken_bytes().wrapping_sub(before.taken_bytes()), Relaxed);
            budget.hold(account.held_bytes.wrapping_sub(before.held_bytes));
        }
    }

    /// The most that the query could hold now, and the budget that sets it.
    fn room(&self, account: &Account) -> (usize, &Budget) {
        let own = account.taken_bytes();
        let rooms = self.budgets.iter().map(|budget| {
            let of_others = budget.taken_bytes.load(Relaxed).saturating_sub(own);
            (
                budget.limit_bytes.saturating_sub(of_others).max(own.min(budget.limit_bytes)),
                &**budget,
            )
        });
        rooms.min_by_key(|(bytes, _)| *bytes).expect("a query has a budget of its own")
    }

    /// Operators that can spill get the first three quarters of the room as they come, and of the
    /// last quarter only an even share. One that took it all would leave too little even to spill.
    fn ceiling(&self, room: usize, reservation: &MemoryReservation, bytes: usize) -> usize {
        let last_quarter = room / 4;
        let even_share = last_quarter / self.spillable_count.load(Relaxed).max(1);
        let is_greedy = reservation.consumer().can_spill()
            && reservation.size().saturating_add(bytes) > even_share;
        if is_greedy { room - last_quarter } else { room }
    }

    /// From every budget or from none. Gives the one that has too little.
    fn take(&self, bytes: usize) -> Result<(), &Budget> {
        let Some(full) = self.budgets.iter().position(|budget| !budget.try_take(bytes)) else {
            return Ok(());
        };
        for budget in &self.budgets[..full] {
            budget.taken_bytes.fetch_sub(bytes, Relaxed);
        }
        Err(&self.budgets[full])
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
        self.change(|account| account.grow(bytes));
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.change(|account| account.shrink(bytes));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut account = self.account.lock();
        let (mut grown, (room, tightest)) = (*account, self.room(&account));
        grown.grow(bytes);
        let taken = match grown.held_bytes <= self.ceiling(room, reservation, bytes) {
            true => self.take(grown.taken_bytes() - account.taken_bytes()),
            false => Err(tightest),
        };
        if let Err(full) = taken {
            account.was_crowded_out = room < self.limit_bytes() / 4 * 3;
            let [asked, held, limit] = [bytes, account.held_bytes, full.limit_bytes]
                .map(|bytes| format_bytes(bytes as u64));
            return Err(DataFusionError::ResourcesExhausted(format!(
                "{} needs {asked} more while the query holds {held}, and {} is {limit}",
                reservation.consumer().name(),
                full.name,
            )));
        }
        *account = grown;
        self.budgets.iter().for_each(|budget| budget.hold(bytes));
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.account.lock().held_bytes
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.room(&self.account.lock()).0)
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
        assert_eq!(process.held_bytes(), 0);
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

    #[test]
    fn a_query_grows_into_free_memory_but_not_into_the_claim_of_another() {
        let process = Arc::new(Budget::for_process(1000));
        let pools = [100, 300].map(|claim| {
            let pool = Arc::new(QueryPool::new([process.clone()], None));
            pool.set_claim(Some(claim));
            pool
        });
        let [underestimated, late] = pools.each_ref().map(|pool| reservation(pool, false));
        underestimated.try_grow(700).unwrap();
        underestimated.try_grow(1).unwrap_err();
        assert!(pools[0].was_crowded_out());

        underestimated.free();
        late.try_grow(301).unwrap_err();
        late.try_grow(300).unwrap();
        underestimated.try_grow(700).unwrap();

        drop((underestimated, late));
        pools.iter().for_each(|pool| pool.set_claim(None));
        assert_eq!((process.taken_bytes(), process.held_bytes()), (0, 0));
    }
}
