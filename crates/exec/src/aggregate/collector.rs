//! Decides, batch by batch, whether rows go into a table, into partitions, or on to disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_plan::metrics::SpillMetrics;

use super::AggregateSpec;
use super::handover::holds_states;
use super::table::{Layout, Table};
use crate::key_words::{is_integer_like, words};
use crate::partitions::{LEVEL_COUNT, Partitions};
use crate::retention::{batch_bytes, budget_bytes, try_hold};
use crate::spill::{Piece, Spiller};

/// A table of this many groups is leaving the cache, and grows on only if they will meet again.
pub(super) const CACHED_GROUPS: usize = if cfg!(test) { 64 } else { 1 << 17 };
/// The rows that each group must stand for, for a large table to beat partitioning them all.
pub(super) const MIN_ROWS_PER_GROUP: f64 = 3.0;
/// A table that leaves more than this share of its rows was not worth hashing them.
const MAX_USEFUL_SHARE: f64 = 0.6;
/// Fewer groups than this are not worth dividing among streams.
pub(super) const FEW_GROUPS: usize = CACHED_GROUPS / 8;
/// Shorter runs of ascending keys are not worth merging by range.
const MIN_RUN_ROWS: usize = if cfg!(test) { 8 } else { 512 };

pub(super) struct Collector {
    table: Table,
    /// States that are in the order of their one key, and so can be divided without moving them.
    ascending: Vec<RecordBatch>,
    ascending_bytes: usize,
    states: Partitions,
    inputs: Partitions,
    level: u32,
    expected_rows: usize,
    rows_seen: usize,
    rows_in_table: usize,
    /// Until this many rows have been seen, they are partitioned as they are.
    bypass_until: usize,
    spiller: Spiller,
    memory: MemoryReservation,
    task: Arc<TaskContext>,
    /// How many collectors read the operator's input.
    streams: usize,
}

pub(super) struct Collected {
    pub rows: CollectedRows,
    pub memory: Arc<MemoryReservation>,
}

pub(super) enum CollectedRows {
    Results(RecordBatch),
    /// States that are few, or else each in the order of the key.
    Undivided {
        states: Vec<RecordBatch>,
        are_ascending: bool,
    },
    /// By partition.
    Divided {
        states: Vec<Vec<Piece>>,
        inputs: Vec<Vec<Piece>>,
    },
}

impl Collector {
    pub fn new(
        layout: &Arc<Layout>,
        task: &Arc<TaskContext>,
        spills: SpillMetrics,
        level: u32,
        expected_rows: usize,
    ) -> Result<Self> {
        let consumer = MemoryConsumer::new("aggregation").with_can_spill(true);
        let memory = consumer.register(task.memory_pool());
        // The array of a table must leave most of a small budget to the groups.
        let affordable_slots = budget_bytes(task) / 256;
        Ok(Self {
            table: Table::new(layout, expected_rows.min(affordable_slots))?,
            ascending: Vec::new(),
            ascending_bytes: 0,
            states: Partitions::new(layout.key_count(), level),
            inputs: Partitions::new(layout.key_count(), level),
            level,
            expected_rows,
            rows_seen: 0,
            rows_in_table: 0,
            bypass_until: 0,
            spiller: Spiller::new(task.runtime_env(), spills),
            memory,
            task: Arc::clone(task),
            streams: 1,
        })
    }

    pub fn one_of(self, streams: usize) -> Self {
        Self { streams, ..self }
    }

    /// Takes a batch of the operator's input.
    pub fn collect(&mut self, batch: &RecordBatch, spec: &AggregateSpec) -> Result<()> {
        let (expected_groups, takes_states) =
            (spec.expected_groups, spec.takes_states || holds_states(batch));
        let rows = if takes_states { batch.clone() } else { self.table.layout.inputs_of(batch)? };
        self.rows_seen += batch.num_rows();
        if self.rows_seen <= self.bypass_until {
            if takes_states { &mut self.states } else { &mut self.inputs }.push(&rows)?;
            return self.fit_in_memory();
        }
        // From an exchange, each sender's states may ascend although all together do not.
        if spec.takes_states
            && expected_groups > CACHED_GROUPS
            && let Some(runs) = ascending_runs(batch, spec.keys.len())
        {
            self.ascending_bytes += batch_bytes(batch)?;
            self.ascending.extend(runs);
            return self.fit_in_memory();
        }
        let groups_before = self.table.groups.count();
        self.table.add(&rows, takes_states)?;
        self.rows_in_table += batch.num_rows();
        let groups = self.table.groups.count();
        if groups > CACHED_GROUPS.max(groups_before)
            && !self.will_meet_again(groups_before, expected_groups)
        {
            let is_useless = groups as f64 > self.rows_in_table as f64 * MAX_USEFUL_SHARE;
            if is_useless && !self.table.groups.is_ascending() {
                self.bypass_until = self.rows_seen.saturating_mul(8);
            }
            self.empty_table()?;
        }
        self.fit_in_memory()
    }

    /// Takes a batch that another collector has set aside.
    pub fn merge(&mut self, batch: &RecordBatch, are_states: bool) -> Result<()> {
        self.table.add(batch, are_states)?;
        self.fit_in_memory()
    }

    /// Whether the stream seems to have several rows for each of its groups, scattered through it.
    fn will_meet_again(&self, groups_before: usize, expected_groups: usize) -> bool {
        let Table { groups, numbers, .. } = &self.table;
        // The share of a batch that finds its group is the share of all groups that is known.
        let found = numbers.iter().filter(|&&number| number < groups_before).count();
        let by_sample = groups_before.max(1) as f64 * numbers.len() as f64 / found as f64;
        let by_plan = Some(expected_groups).filter(|expected| groups.count() < expected * 2);
        let all_groups = by_plan.into_iter().chain(groups.capacity()).map(|count| count as f64);
        let all_rows = self.expected_rows.max(self.rows_seen * 2) as f64;
        !groups.is_ascending()
            && all_groups.fold(by_sample, f64::min) * MIN_ROWS_PER_GROUP < all_rows
    }

    fn empty_table(&mut self) -> Result<()> {
        if self.table.groups.count() == 0 {
            return Ok(());
        }
        self.rows_in_table = 0;
        let is_ascending = self.table.groups.is_ascending();
        let states = self.table.take_states()?;
        if !is_ascending {
            return self.states.push(&states);
        }
        self.ascending_bytes += batch_bytes(&states)?;
        self.ascending.push(states);
        Ok(())
    }

    fn divide_all(&mut self) -> Result<()> {
        self.empty_table()?;
        self.ascending_bytes = 0;
        self.ascending.drain(..).try_for_each(|states| self.states.push(&states))
    }

    fn spill_all(&mut self) -> Result<()> {
        self.divide_all()?;
        self.states.spill(&mut self.spiller)?;
        self.inputs.spill(&mut self.spiller)?;
        self.memory.free();
        Ok(())
    }

    fn fit_in_memory(&mut self) -> Result<()> {
        let set_aside = self.ascending_bytes + self.states.size_bytes() + self.inputs.size_bytes();
        let bytes = self.table.size_bytes() + set_aside;
        if self.level == 0 {
            let fits = try_hold(&self.memory, bytes, self.streams, &self.task);
            return if fits { Ok(()) } else { self.spill_all() };
        }
        match self.memory.try_resize(bytes) {
            // Dividing cannot make one group smaller.
            Err(refusal) if self.level >= LEVEL_COUNT || self.table.groups.count() == 1 => {
                Err(refusal)
            }
            Err(_) => self.spill_all(),
            Ok(()) => Ok(()),
        }
    }

    /// A collector that `is_alone` has seen all the rows of its groups.
    pub fn finish(mut self, is_alone: bool) -> Result<Collected> {
        let is_undivided = self.states.is_empty() && self.inputs.is_empty();
        let (count, are_ascending) = (self.table.groups.count(), self.table.groups.is_ascending());
        let rows = if is_undivided && self.ascending.is_empty() && is_alone {
            CollectedRows::Results(self.table.into_results()?)
        } else if is_undivided
            && (are_ascending || (self.ascending.is_empty() && count < FEW_GROUPS))
        {
            self.ascending.extend((count > 0).then(|| self.table.take_states()).transpose()?);
            CollectedRows::Undivided { states: self.ascending, are_ascending }
        } else {
            // Memory that was short once is needed for the merging, and for the operators above.
            if self.spiller.has_spilled() {
                self.spill_all()?
            } else {
                self.divide_all()?
            }
            let (states, inputs) = (self.states.finish()?, self.inputs.finish()?);
            self.memory.resize(self.states.size_bytes() + self.inputs.size_bytes());
            CollectedRows::Divided { states, inputs }
        };
        Ok(Collected { rows, memory: Arc::new(self.memory) })
    }
}

/// The batch in slices that are each in the order of the one key. `None` if those would be short.
fn ascending_runs(batch: &RecordBatch, key_count: usize) -> Option<Vec<RecordBatch>> {
    let key = batch.column(0);
    if key_count > 1 || !is_integer_like(key.data_type()) || key.null_count() > 0 {
        return None;
    }
    let (mut runs, mut start) = (Vec::new(), 0);
    for run in words(key).chunk_by(|a, b| a <= b) {
        if runs.len() * MIN_RUN_ROWS > batch.num_rows() {
            return None;
        }
        runs.push(batch.slice(start, run.len()));
        start += run.len();
    }
    Some(runs)
}
