//! Rules out rows of a row group by what its file keeps beside the data: Bloom filters and page
//! indexes. Each takes a read of its own, so one that has not been helping is seldom consulted.

use std::ops::Range;

use datafusion_common::Result;

use super::blocks::rows_rejected_by;
use super::file::{OpenFile, Source};
use super::filter::Filter;
use super::pruning::{Extent, Pruner};
use super::range::{RangeReader, Reading};
use crate::formats::parquet::{
    FileColumn, bloom_excludes, bloom_range, indexed_pages, page_index_ranges,
};

/// After so many row groups in which an index was of no use, it is tried only now and then.
const MAX_FRUITLESS_TRIES: usize = 3;
const RETRY_PERIOD: usize = 16;

/// The row groups that have passed since one kind of index last helped one filter.
#[derive(Clone, Copy, Default)]
pub(super) struct Patience(usize);

impl Patience {
    pub fn allows_try(&mut self) -> bool {
        self.0 += 1;
        self.0 <= MAX_FRUITLESS_TRIES || self.0.is_multiple_of(RETRY_PERIOD)
    }
}

/// Of a range of so many `rows`, those that no filter's indexes rule out, in order.
pub(super) async fn possible_rows(
    reading: &Reading,
    reader: &mut RangeReader,
    filters: &mut [Filter],
    rows: usize,
) -> Result<Vec<Range<usize>>> {
    let mut excluded = Vec::new();
    for filter in filters.iter_mut().filter(|filter| filter.could_use_index()) {
        if let Some(segment) = reader.find_segment(reading, filter.slots[0]).await {
            let rejected = rows_rejected_by(filter, &segment, reading);
            if rejected.first() == Some(&(0..rows)) {
                return Ok(Vec::new());
            }
            excluded.extend(rejected);
            continue;
        }
        let (file, range) = (&*reader.file, reader.range);
        let Source::Parquet(column) = &file.sources[filter.slots[0]] else { continue };
        let chunk = Chunk { reading, file, range, column };
        if !reading.scan.spec.options.ignores_bloom_filters && chunk.lacks_values_of(filter).await?
        {
            return Ok(Vec::new());
        }
        if !reading.scan.spec.options.ignores_page_indexes {
            excluded.extend(chunk.pages_rejected_by(filter).await?);
        }
    }
    Ok(gaps_between(excluded, rows))
}

/// Of so many `rows`, those that are in none of the `runs`.
pub(super) fn gaps_between(mut runs: Vec<Range<usize>>, rows: usize) -> Vec<Range<usize>> {
    runs.sort_by_key(|run| run.start);
    let (mut gaps, mut next) = (Vec::new(), 0);
    for run in runs.into_iter().chain(std::iter::once(rows..rows)) {
        gaps.extend((next < run.start).then_some(next..run.start));
        next = next.max(run.end);
    }
    gaps
}

struct Chunk<'a> {
    reading: &'a Reading,
    file: &'a OpenFile,
    range: usize,
    column: &'a FileColumn,
}

impl Chunk<'_> {
    fn file_bytes(&self) -> u64 {
        self.reading.scan.snapshot.files[self.file.index].bytes
    }

    async fn lacks_values_of(&self, filter: &mut Filter) -> Result<bool> {
        if let Some(group) = self.file.row_group(self.range)
            && let Some(place) = bloom_range(group.column(self.column.leaf), self.file_bytes())
            && let Some(forms) = filter.wanted_values().and_then(|v| self.column.stored_forms(&v))
            && filter.bloom_patience.allows_try()
            && bloom_excludes(&self.reading.read(self.file.index, &[place]).await?[0], &forms)
        {
            filter.bloom_patience = Patience::default();
            return Ok(true);
        }
        Ok(false)
    }

    async fn pages_rejected_by(&self, filter: &mut Filter) -> Result<Vec<Range<usize>>> {
        let (column, context) = (self.column, &self.reading.query.functions);
        let Some(group) = self.file.row_group(self.range) else { return Ok(Vec::new()) };
        let chunk = group.column(column.leaf);
        let Some(places) = page_index_ranges(chunk, self.file_bytes()) else {
            return Ok(Vec::new());
        };
        // A writer whose bounds for the chunk cannot be trusted is not trusted for its pages.
        if !filter.page_patience.allows_try() || column.bounds(group, context).is_none() {
            return Ok(Vec::new());
        }
        let indexes = self.reading.read(self.file.index, &places).await?;
        let pages = indexed_pages(chunk, &indexes, group.num_rows() as usize).unwrap_or_default();
        let id = self.reading.scan.spec.columns[filter.slots[0]].0.id;
        let rejected = pages.into_iter().filter(|page| {
            let bounds = page.bounds.as_ref();
            let bounds = bounds.and_then(|[min, max]| column.decode_bounds(min, max, context));
            let extent = Extent::of_stored(column, bounds, page.null_count, page.rows.len() as u64);
            !filter.could_pass(&Pruner { columns: &[(id, extent)], context })
        });
        let rejected: Vec<_> = rejected.map(|page| page.rows).collect();
        if !rejected.is_empty() {
            filter.page_patience = Patience::default();
        }
        Ok(rejected)
    }
}
