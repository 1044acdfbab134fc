//! Rules out rows of a cached column by its index, or by the Bloom filters and bounds of its blocks.

use std::ops::Range;
use std::sync::Arc;

use super::file::MAX_GAP_ROWS;
use super::filter::Filter;
use super::indexes::{Patience, gaps_between};
use super::pruning::{Extent, Pruner};
use super::range::Reading;
use crate::column_cache::Segment;

/// With fewer rows than this for each that is found, testing all the codes is quicker.
const MIN_ROWS_PER_FIND: usize = 256;
/// An index that would take more searches than this is not used, nor are Bloom filters.
const MAX_INTERVALS: usize = 64;

pub(super) fn rows_rejected_by(
    filter: &mut Filter,
    segment: &Arc<Segment>,
    reading: &Reading,
) -> Vec<Range<usize>> {
    let intervals = filter.intervals().filter(|intervals| intervals.len() <= MAX_INTERVALS);
    let most = (segment.rows / MIN_ROWS_PER_FIND).max(MAX_INTERVALS);
    if let Some(found) =
        intervals.as_ref().and_then(|intervals| segment.indexed_rows(intervals, most))
    {
        let neighbours = found.chunk_by(|row, next| next - row <= MAX_GAP_ROWS);
        let runs = neighbours.map(|rows| rows[0] as usize..rows[rows.len() - 1] as usize + 1);
        return gaps_between(runs.collect(), segment.rows);
    }
    if filter
        .code_test(segment)
        .zip(segment.coded())
        .is_some_and(|(test, coded)| test.rejects_all(coded))
    {
        return Vec::from_iter(Some(0..segment.rows));
    }
    let may_hold = intervals.as_ref().and_then(|points| segment.bloom_test(points));
    let uses_bounds = filter.page_patience.allows_try();
    let (id, context) = (reading.scan.spec.columns[filter.slots[0]].0.id, &reading.query.functions);
    let (mut rejected, mut have_bounds_helped) = (Vec::new(), false);
    for (number, (block, rows)) in segment.blocks.iter().zip(segment.block_rows()).enumerate() {
        let is_out_of_bounds = uses_bounds && {
            let (bounds, has_nulls, has_values) =
                (block.bounds.clone(), block.has_nulls, block.has_values);
            let extent = Extent { bounds, has_nulls, has_values, ..Extent::UNKNOWN };
            !filter.could_pass(&Pruner { columns: &[(id, extent)], context })
        };
        have_bounds_helped |= is_out_of_bounds;
        if is_out_of_bounds || may_hold.as_ref().is_some_and(|may_hold| !may_hold(number)) {
            rejected.push(rows);
        }
    }
    if have_bounds_helped {
        filter.page_patience = Patience::default();
    }
    rejected
}
