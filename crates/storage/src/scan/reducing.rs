//! Aggregates the rows of cached ranges within the scan, in a compiled loop, and hands the states over.
//!
//! The sieve still applies the filters on one column, since it tests many codes at once. The loop
//! takes the others. Rows of a range that no loop suits, or that come before it is compiled, go on as usual.

use std::ops::Range;
use std::sync::Arc;

use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::MemoryReservation;
use datafusion_physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use itertools::Itertools;
use nyala_exec::{Handover, QueryContext, budget_bytes};
use nyala_expr::Expr;
use nyala_jit::{Aggregation, Coded, Folder, Folding, Timing};

use super::Scan;
use super::file::Source;
use super::filter::Filter;
use super::range::{RangeReader, Reading};
use super::sieve::Sieve;

/// A loop may take one part in so many of its stream's memory.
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
    /// A loop's groups cannot spill.
    max_bytes: usize,
    compiled_rows: Count,
    reduced_rows: Count,
}

struct Current {
    folding: Folding,
    has_conditions: bool,
    _memory: MemoryReservation,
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
        Ok(Some(Self {
            folder: Folder::new(
                Arc::clone(&reduction.aggregation),
                &QueryContext::of(task)?.functions,
                timing,
            ),
            handover,
            slots,
            conditions: (conditions, all_slots),
            current: None,
            max_bytes: budget_bytes(task)
                / task.session_config().target_partitions()
                / MEMORY_SHARE,
            compiled_rows: MetricBuilder::new(metrics).counter("compiled_rows", partition),
            reduced_rows: MetricBuilder::new(metrics).counter("reduced_rows", partition),
        }))
    }

    pub async fn enter_range(&mut self, reading: &Reading, reader: &mut RangeReader) {
        let Some(rows) = reader.row_count.filter(|_| reader.file.cached_as.is_some()) else {
            return;
        };
        let (conditions, all_slots) = &self.conditions;
        reader.consult_cache(reading, all_slots).await;
        let with_conditions = (!conditions.is_empty()).then_some((&conditions[..], all_slots));
        self.current = with_conditions.into_iter().chain([(&[][..], &self.slots)]).find_map(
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
                )?;
                let memory = reading.memory.new_empty();
                let bytes = Some(folding.size_bytes()).filter(|it| *it <= self.max_bytes)?;
                reading.reserve(&memory, bytes).ok()?;
                Some(Current { folding, has_conditions: !conditions.is_empty(), _memory: memory })
            },
        );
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
        let Some(current) = &mut self.current else { return Ok(()) };
        let left_out = if current.has_conditions { is_for_loop } else { |_: &Filter| false };
        let selected = sieve.select(reading, reader, window.clone(), left_out).await?;
        self.compiled_rows.add(window.len());
        current.folding.add(window, selected.as_deref());
        Ok(())
    }

    pub fn leave_range(&mut self, reading: &Reading) -> Result<()> {
        let Some(current) = self.current.take() else { return Ok(()) };
        if let Some((states, rows)) = self.folder.finish(current.folding)? {
            reading.metrics.baseline.record_output(rows);
            self.reduced_rows.add(rows);
            self.handover.give(states);
        }
        Ok(())
    }
}
