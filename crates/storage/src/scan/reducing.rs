//! Aggregates the rows of cached ranges within the scan, in a compiled loop, and hands the states over.
//!
//! The sieve still applies the filters on one column, since it tests many codes at once. The loop
//! takes the others. Rows of a range that no loop suits, or that come before it is compiled, go on as usual.

use std::ops::Range;
use std::sync::Arc;

use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use itertools::Itertools;
use nyala_exec::{Handover, QueryContext, budget_bytes};
use nyala_expr::Expr;
use nyala_jit::{Aggregation, Coded, Folder, Folding, Groups, Timing};

use super::Scan;
use super::file::Source;
use super::filter::Filter;
use super::range::{RangeReader, Reading};
use super::sieve::Sieve;

/// A loop may take one part in so many of its stream's memory, since its groups cannot spill.
const MEMORY_SHARE: usize = 16;

#[derive(Clone, Debug)]
pub struct Reduction {
    /// Of the scan's columns.
    pub aggregation: Arc<Aggregation>,
    /// Larger conditions stay with the sieve.
    pub max_condition_nodes: usize,
    pub waits_for_code: bool,
}

pub(super) struct Reducer {
    folder: Folder,
    handover: Arc<Handover>,
    /// Those that the aggregation reads.
    slots: Vec<usize>,
    /// The filters that a loop may take, and the slots that it then reads.
    conditions: (Vec<Expr>, Vec<usize>),
    current: Option<Current>,
    /// They may have the rows of several ranges.
    groups: Option<Groups>,
    /// For the groups, and the current loop's tables.
    memory: MemoryReservation,
    /// Those that take no more rows, and are being handed over.
    closed: Option<(Groups, MemoryReservation)>,
    compiled_rows: Count,
    reduced_rows: Count,
}

struct Current {
    folding: Folding,
    has_conditions: bool,
}

fn is_for_loop(filter: &Filter) -> bool {
    filter.slots.len() > 1 && !filter.is_runtime()
}

impl Reducer {
    pub fn new(
        scan: &Scan,
        sieve: &Sieve,
        (metrics, partition): (&ExecutionPlanMetricsSet, usize),
        task: &TaskContext,
    ) -> Result<Option<Self>> {
        let Some((reduction, handover)) = scan.spec.reduction.as_ref().zip(Handover::of(task))
        else {
            return Ok(None);
        };
        let (taken, kept): (Vec<_>, Vec<_>) =
            sieve.filters.iter().partition(|filter| is_for_loop(filter));
        let mut conditions = Vec::from_iter(taken.iter().map(|filter| Expr::clone(&filter.expr)));
        // One that can fail must not see the rows that the loop would reject.
        if kept.iter().any(|filter| filter.keeps_its_place)
            || conditions.iter().map(Expr::size).sum::<usize>() > reduction.max_condition_nodes
            || !Aggregation::is_worth_compiling(conditions.iter())
        {
            conditions.clear();
        }
        let slots_of = |conditions: &[Expr]| {
            let exprs = reduction.aggregation.exprs().chain(conditions);
            scan.spec.slots_of(&exprs.flat_map(Expr::columns).unique().collect_vec())
        };
        let compile_time = MetricBuilder::new(metrics).subset_time("compile_time", partition);
        let timing = Timing {
            waits: reduction.waits_for_code,
            report: Arc::new(move |time| compile_time.add_duration(time)),
        };
        let (slots, all_slots) = (slots_of(&[])?, slots_of(&conditions)?);
        let max_bytes =
            budget_bytes(task) / task.session_config().target_partitions() / MEMORY_SHARE;
        let consumer = MemoryConsumer::new(format!("scan of {}", scan.snapshot.table.name));
        Ok(Some(Self {
            folder: Folder::new(
                Arc::clone(&reduction.aggregation),
                &QueryContext::of(task)?.functions,
                (timing, max_bytes),
            ),
            handover,
            slots,
            conditions: (conditions, all_slots),
            current: None,
            groups: None,
            memory: consumer.register(task.memory_pool()),
            closed: None,
            compiled_rows: MetricBuilder::new(metrics).counter("compiled_rows", partition),
            reduced_rows: MetricBuilder::new(metrics).counter("reduced_rows", partition),
        }))
    }

    pub async fn enter_range(&mut self, reading: &Reading, reader: &mut RangeReader) {
        let Some(current) = self.loop_for(reading, reader).await else { return };
        if !self.groups.as_ref().is_some_and(|groups| groups.can_take(&current.folding)) {
            self.close_groups();
        }
        let bytes = current.folding.size_bytes();
        self.memory.shrink(self.memory.size().saturating_sub(bytes));
        if reading.reserve(&self.memory, bytes - self.memory.size()).is_ok() {
            self.groups.get_or_insert_with(|| self.folder.groups_for(&current.folding));
            self.current = Some(current);
        }
    }

    /// Lets go of the range's segments.
    pub fn leave_range(&mut self) {
        self.current = None;
    }

    async fn loop_for(&mut self, reading: &Reading, reader: &mut RangeReader) -> Option<Current> {
        let rows = reader.row_count.filter(|_| reader.file.cached_as.is_some())?;
        let (conditions, all_slots) = &self.conditions;
        reader.consult_cache(reading, all_slots).await;
        let with_conditions = (!conditions.is_empty()).then_some((&conditions[..], all_slots));
        with_conditions.into_iter().chain([(&[][..], &self.slots)]).find_map(
            |(conditions, slots)| {
                let constants =
                    Vec::from_iter(slots.iter().map(|&slot| match &reader.file.sources[slot] {
                        Source::Constant(value) if !value.data_type().is_nested() => {
                            Some(Coded::constant(value))
                        }
                        _ => None,
                    }));
                let columns = slots.iter().zip(&constants).map(|(&slot, constant)| {
                    let coded = constant.as_ref().or_else(|| reader.segment(slot)?.coded())?;
                    Some((reading.scan.spec.columns[slot].0.clone(), coded))
                });
                let columns: Vec<_> = columns.collect::<Option<_>>()?;
                let folding = self.folder.start(
                    &reading.scan.storage.compiler,
                    (&columns, rows),
                    conditions,
                    self.groups.as_ref(),
                )?;
                Some(Current { folding, has_conditions: !conditions.is_empty() })
            },
        )
    }

    /// Of the current range, that have passed the sieve and gone on as usual.
    pub fn note_rows(&mut self, rows: usize) {
        self.folder.note_rows(rows);
    }

    /// Whether it takes the next window.
    pub fn is_ready(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.folding.is_ready())
    }

    pub async fn take(
        &mut self,
        reading: &Reading,
        (sieve, reader): (&mut Sieve, &mut RangeReader),
        window: Range<usize>,
    ) -> Result<()> {
        let (current, groups) =
            self.current.as_ref().zip(self.groups.as_mut()).expect("the loop is ready");
        let left_out = if current.has_conditions { is_for_loop } else { |_: &Filter| false };
        let selected = sieve.select(reading, reader, window.clone(), left_out).await?;
        self.compiled_rows.add(window.len());
        self.folder.add(&current.folding, (window, selected.as_deref()), groups);
        Ok(())
    }

    /// False if there are none. Those that were closed before must have been handed over.
    pub fn close_groups(&mut self) -> bool {
        debug_assert!(self.closed.is_none());
        self.closed = self.groups.take().map(|groups| (groups, self.memory.take()));
        self.closed.is_some()
    }

    /// Whether the stream should pause, so that states are taken as fast as they are made.
    pub fn should_pause(&self) -> bool {
        self.closed.as_ref().is_some_and(|(groups, _)| groups.are_leaving_in_parts())
    }

    /// Hands over one batch of the closed groups. False if none is left.
    pub fn hand_over(&mut self, reading: &Reading) -> Result<bool> {
        let Some((groups, _)) = &mut self.closed else { return Ok(false) };
        let Some((states, rows)) = self.folder.next_states(groups)? else {
            self.closed = None;
            return Ok(false);
        };
        self.handover.give(states);
        reading.metrics.baseline.record_output(rows);
        self.reduced_rows.add(rows);
        Ok(true)
    }
}
