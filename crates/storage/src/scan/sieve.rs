//! Takes one window of rows through the filters, and decodes the output for the rows that pass.
//!
//! A column is decoded at most once, when a filter or the output first needs it. Rows that a filter
//! rejects are only marked at first. They are dropped, and so skipped in the columns still to be
//! decoded, once the share of them and the measured cost of the next filter make that worth its price.

use std::ops::Range;

use arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;

use datafusion_common::Result;
use itertools::Itertools;
use nyala_functions::{Context, set_positions};

use super::ScanSpec;
use super::computed::Computation;
use super::filter::Filter;
use super::range::{RangeReader, Reading};
use crate::formats::{Decoded, Window};

/// About what it takes to decode one value, or to move one.
const VALUE_NANOS: f64 = 1.0;
/// And to widen one from the cache.
const CACHED_VALUE_NANOS: f64 = 0.3;
/// With more of the rows left than this, decoding all and then filtering beats picking them out.
const DENSE_SHARE: f64 = 0.6;
/// Rows that pass in runs of this length are quicker to copy than to pick.
const LONG_RUN: usize = 50;
/// In one window of so many, every filter sees every row, so that they can be compared.
const TRIAL_PERIOD: usize = 61;

#[derive(Clone)]
pub(super) struct Sieve {
    pub filters: Vec<Filter>,
    computed: Vec<Computation>,
    windows_seen: usize,
}

impl Sieve {
    pub fn new(spec: &ScanSpec, context: &Context) -> Result<Self> {
        let computed = spec.computed.iter().map(|(_, expr)| Computation::new(expr, spec, context));
        let computed = computed.collect::<Result<_>>()?;
        Ok(Self { filters: Filter::compile_all(spec, context)?, computed, windows_seen: 0 })
    }

    /// Whether it needs no more than a word for each row, so that a window may be of any size.
    pub fn tests_only_codes(&mut self, reader: &RangeReader) -> bool {
        let has_numbers = |&slot: &usize| {
            let coded = reader.segment(slot).and_then(|segment| segment.coded());
            coded.is_some_and(|coded| coded.ty.is_primitive())
        };
        self.filters.iter_mut().all(|filter| {
            let only = filter.slots.iter().exactly_one().ok().and_then(|&it| reader.segment(it));
            filter.slots.iter().all(has_numbers)
                || only.is_some_and(|segment| filter.code_test(segment).is_some())
        })
    }

    /// The output for the rows that pass, if any do.
    pub async fn sift(
        &mut self,
        reading: &Reading,
        reader: &mut RangeReader,
        window: Range<usize>,
    ) -> Result<Option<RecordBatch>> {
        let rows = self.apply_filters(reading, reader, window, None).await?;
        if rows.passing == 0 {
            return Ok(None);
        }
        reader.fetch(reading, &reading.scan.wanted_slots).await?;
        rows.into_batch(reading, reader, &mut self.computed).map(Some)
    }

    /// The rows that pass every filter but those `left_out`, counted from the window's start; `None` for all.
    pub async fn select(
        &mut self,
        reading: &Reading,
        reader: &mut RangeReader,
        window: Range<usize>,
        left_out: fn(&Filter) -> bool,
    ) -> Result<Option<Vec<u32>>> {
        let mut rows = self.apply_filters(reading, reader, window, Some(left_out)).await?;
        rows.drop_rejected(|_| false)?;
        Ok(rows.selected)
    }

    async fn apply_filters(
        &mut self,
        reading: &Reading,
        reader: &mut RangeReader,
        window: Range<usize>,
        left_out: Option<fn(&Filter) -> bool>,
    ) -> Result<Rows> {
        // The first trial also pays for cold caches.
        let is_trial = self.windows_seen == 1 || self.windows_seen.is_multiple_of(TRIAL_PERIOD);
        self.windows_seen += 1;
        let mut rows = Rows::new(window, reading.scan.spec.columns.len());
        reader
            .live_rows(rows.window.clone())
            .into_iter()
            .for_each(|live| rows.reject_all_but(live));
        let wanted = if left_out.is_none() { &reading.scan.wanted_slots[..] } else { &[] };
        for index in 0..self.filters.len() {
            if rows.passing == 0 {
                break;
            }
            let filter = &mut self.filters[index];
            if left_out.is_some_and(|is_left_out| is_left_out(filter)) || !filter.enter_window() {
                continue;
            }
            reader.fetch(reading, &filter.slots).await?;
            let segment =
                filter.slots.iter().exactly_one().ok().and_then(|&slot| reader.segment(slot));
            let segment = segment.filter(|segment| filter.code_test(segment).is_some());
            filter.decode_nanos = match segment {
                Some(_) => 0.0,
                None if filter.slots.iter().all(|&slot| reader.segment(slot).is_some()) => {
                    CACHED_VALUE_NANOS
                }
                None => VALUE_NANOS,
            };
            let (filter, later) = (&self.filters[index], &self.filters[index..]);
            if filter.keeps_its_place || (!is_trial && rows.is_worth_dropping_for(filter)) {
                rows.drop_rejected(|slot| {
                    wanted.contains(&slot)
                        || later.iter().any(|filter| filter.slots.contains(&slot))
                })?;
            }
            let (filter, held, before) = (&mut self.filters[index], rows.held(), rows.passing);
            let passed =
                match segment.and_then(|it| filter.apply_to_codes(it, rows.picks(), is_trial)) {
                    Some(passed) => passed,
                    None => {
                        rows.decode(reading, reader, &filter.slots)?;
                        let rows_to_come = reader.rows_left() / rows.window.len() * held;
                        filter.apply(&mut rows.columns, held, rows_to_come, is_trial)?
                    }
                };
            rows.reject_all_but(passed);
            filter.record(before, rows.passing);
            if filter.is_runtime() {
                reading.metrics.rows_rejected_by_runtime_filters.add(before - rows.passing);
            }
        }
        if is_trial {
            let movable = self.filters.partition_point(|filter| !filter.keeps_its_place);
            self.filters[..movable].sort_by(|a, b| a.rank().total_cmp(&b.rank()));
        }
        Ok(rows)
    }
}

/// The rows of a window that are still held, and the columns decoded for them.
struct Rows {
    window: Range<usize>,
    /// `None` until some row has been dropped.
    selected: Option<Vec<u32>>,
    /// Which of the rows held have passed so far; `None` if all have.
    passed: Option<BooleanBuffer>,
    passing: usize,
    /// By slot.
    columns: Vec<Option<Decoded>>,
}

impl Rows {
    fn new(window: Range<usize>, slot_count: usize) -> Self {
        let columns = vec![None; slot_count];
        Self { passing: window.len(), window, selected: None, passed: None, columns }
    }

    fn held(&self) -> usize {
        self.selected.as_ref().map_or(self.window.len(), Vec::len)
    }

    fn picks(&self) -> Window<'_> {
        Window {
            start: self.window.start,
            len: self.window.len(),
            selected: self.selected.as_deref(),
        }
    }

    fn decode(
        &mut self,
        reading: &Reading,
        reader: &mut RangeReader,
        slots: &[usize],
    ) -> Result<()> {
        for &slot in slots {
            if self.columns[slot].is_none() {
                self.columns[slot] = Some(reader.decode(reading, slot, self.picks())?);
            }
        }
        Ok(())
    }

    fn reject_all_but(&mut self, mut passed: BooleanBuffer) {
        if let Some(earlier) = &self.passed {
            passed = &passed & earlier;
        }
        self.passing = passed.count_set_bits();
        self.passed = (self.passing < passed.len()).then_some(passed);
    }

    fn is_worth_dropping_for(&self, next: &Filter) -> bool {
        let undecoded = next.slots.iter().filter(|&&slot| self.columns[slot].is_none()).count();
        let moved = 1 + undecoded + self.columns.iter().flatten().count();
        let saved_per_row = next.nanos_per_row + undecoded as f64 * next.decode_nanos;
        (self.held() - self.passing) as f64 * saved_per_row
            > (self.passing * moved) as f64 * VALUE_NANOS
    }

    fn drop_rejected(&mut self, is_needed: impl Fn(usize) -> bool) -> Result<()> {
        let Some(passed) = self.passed.take() else { return Ok(()) };
        let kept = set_positions(&passed);
        let selected = match &self.selected {
            Some(selected) => kept.iter().map(|&index| selected[index as usize]).collect(),
            None => kept.clone(),
        };
        self.selected = Some(selected);
        let kept = UInt32Array::from(kept);
        for (slot, column) in self.columns.iter_mut().enumerate() {
            match column {
                Some(column) if is_needed(slot) => column.keep(&kept)?,
                _ => *column = None,
            }
        }
        Ok(())
    }

    fn into_batch(
        mut self,
        reading: &Reading,
        reader: &mut RangeReader,
        computed: &mut [Computation],
    ) -> Result<RecordBatch> {
        let wanted = &reading.scan.wanted_slots;
        if !wanted.is_empty() {
            // Picking from the cache is widening and filtering in one step.
            let is_cached =
                |slot: &usize| reader.segment(*slot).is_some() && self.columns[*slot].is_none();
            if (self.passing as f64) < self.held() as f64 * DENSE_SHARE
                || wanted.iter().all(is_cached)
            {
                self.drop_rejected(|slot| wanted.contains(&slot))?;
            }
            self.decode(reading, reader, wanted)?;
            if let Some(passed) =
                self.passed.take_if(|it| (it.len() - self.passing) * LONG_RUN < it.len())
            {
                let passed =
                    FilterBuilder::new(&BooleanArray::new(passed, None)).optimize().build();
                for &slot in wanted {
                    self.columns[slot]
                        .iter_mut()
                        .try_for_each(|column| column.keep_runs(&passed))?;
                }
            } else if let Some(passed) =
                self.passed.take().map(|passed| set_positions(&passed).into())
            {
                for &slot in wanted {
                    self.columns[slot].iter_mut().try_for_each(|column| column.keep(&passed))?;
                }
            }
        }
        // Before the output, which looks the keys of its dictionaries up.
        let rows_to_come = reader.rows_left() / self.window.len() * self.passing;
        let results =
            computed.iter_mut().map(|it| it.apply(&mut self.columns, self.passing, rows_to_come));
        let results = results.collect::<Result<Vec<_>>>()?;
        let mut arrays = Vec::with_capacity(reading.scan.schema.fields().len());
        for &slot in &reading.scan.output_slots {
            self.columns[slot]
                .iter()
                .filter(|_| reading.scan.spec.order.is_some())
                .for_each(Decoded::warm_up);
            arrays.extend(self.columns[slot].as_mut().map(Decoded::array).transpose()?);
        }
        arrays.extend(results);
        let options = RecordBatchOptions::new().with_row_count(Some(self.passing));
        Ok(RecordBatch::try_new_with_options(reading.scan.schema.clone(), arrays, &options)?)
    }
}
