//! Takes one window of rows through the filters, and decodes the output for the rows that pass.
//!
//! A column is decoded at most once, when a filter or the output first needs it. Rows that a filter
//! rejects are only marked at first. They are dropped, and so skipped in the columns still to be
//! decoded, once the share of them and the measured cost of the next filter make that worth its price.

use std::ops::Range;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::BooleanBuffer;

use datafusion_common::Result;
use nyala_functions::set_positions;

use super::filter::Filter;
use super::range::{RangeReader, Reading};
use crate::formats::{Decoded, Window};

/// About what it takes to decode one value, or to move one.
const VALUE_NANOS: f64 = 1.0;
/// With more of the rows left than this, decoding all and then filtering beats picking them out.
const DENSE_SHARE: f64 = 0.6;
/// In one window of so many, every filter sees every row, so that they can be compared.
const TRIAL_PERIOD: usize = 61;

pub(super) struct Sieve {
    pub filters: Vec<Filter>,
    windows_seen: usize,
}

impl Sieve {
    pub fn new(filters: Vec<Filter>) -> Self {
        Self { filters, windows_seen: 0 }
    }

    /// The output for the rows that pass, if any do.
    pub async fn sift(
        &mut self,
        reading: &Reading,
        reader: &mut RangeReader,
        window: Range<usize>,
    ) -> Result<Option<RecordBatch>> {
        // The first trial also pays for cold caches.
        let is_trial = self.windows_seen == 1 || self.windows_seen.is_multiple_of(TRIAL_PERIOD);
        self.windows_seen += 1;
        let mut rows = Rows::new(window, reading.scan.spec.columns.len());
        self.apply_filters(reading, reader, &mut rows, is_trial).await?;
        if is_trial {
            let movable = self.filters.partition_point(|filter| !filter.keeps_its_place);
            self.filters[..movable]
                .sort_by(|a, b| a.rank(VALUE_NANOS).total_cmp(&b.rank(VALUE_NANOS)));
        }
        if rows.passing == 0 {
            return Ok(None);
        }
        reader.fetch(reading, &reading.scan.output_slots).await?;
        rows.into_batch(reading, reader).map(Some)
    }

    async fn apply_filters(
        &mut self,
        reading: &Reading,
        reader: &mut RangeReader,
        rows: &mut Rows,
        is_trial: bool,
    ) -> Result<()> {
        for index in 0..self.filters.len() {
            if !self.filters[index].enter_window() {
                continue;
            }
            let (filter, later) = (&self.filters[index], &self.filters[index..]);
            if filter.keeps_its_place || (!is_trial && rows.is_worth_dropping_for(filter)) {
                rows.drop_rejected(|slot| {
                    reading.scan.output_slots.contains(&slot)
                        || later.iter().any(|filter| filter.slots.contains(&slot))
                })?;
            }
            let filter = &mut self.filters[index];
            reader.fetch(reading, &filter.slots).await?;
            rows.decode(reading, reader, &filter.slots)?;

            let (held, before) = (rows.held(), rows.passing);
            let rows_to_come = reader.rows_left() / rows.window.len() * held;
            let passed = filter.apply(&mut rows.columns, held, rows_to_come, is_trial)?;
            rows.reject_all_but(passed);
            filter.record(before, rows.passing);
            if filter.is_runtime() {
                reading.metrics.rows_rejected_by_runtime_filters.add(before - rows.passing);
            }
            if rows.passing == 0 {
                break;
            }
        }
        Ok(())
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

    fn decode(
        &mut self,
        reading: &Reading,
        reader: &mut RangeReader,
        slots: &[usize],
    ) -> Result<()> {
        let (start, len) = (self.window.start, self.window.len());
        let window = Window { start, len, selected: self.selected.as_deref() };
        for &slot in slots {
            if self.columns[slot].is_none() {
                self.columns[slot] = Some(reader.decode(reading, slot, window)?);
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
        let saved_per_row = next.nanos_per_row + undecoded as f64 * VALUE_NANOS;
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

    fn into_batch(mut self, reading: &Reading, reader: &mut RangeReader) -> Result<RecordBatch> {
        let output = &reading.scan.output_slots;
        let mut arrays = Vec::with_capacity(output.len());
        if !output.is_empty() {
            if (self.passing as f64) < self.held() as f64 * DENSE_SHARE {
                self.drop_rejected(|slot| output.contains(&slot))?;
            }
            self.decode(reading, reader, output)?;
            let passed = self.passed.take().map(|passed| set_positions(&passed).into());
            for mut column in output.iter().filter_map(|&slot| self.columns[slot].clone()) {
                if let Some(passed) = &passed {
                    column.keep(passed)?;
                }
                arrays.push(column.array()?);
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(self.passing));
        Ok(RecordBatch::try_new_with_options(reading.scan.schema.clone(), arrays, &options)?)
    }
}
