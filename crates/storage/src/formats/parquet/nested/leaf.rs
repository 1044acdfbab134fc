//! One leaf of a nested column in one row group. A row has any number of entries, and may span pages.

use std::ops::Range;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use bytes::Bytes;
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::formats::parquet::chunk::join;
use crate::formats::parquet::hybrid::Hybrid;
use crate::formats::parquet::page::{Sections, Values};
use crate::formats::parquet::pages::{MISCOUNTED, Pages};
use crate::formats::parquet::plain::{Picks, Plain};
use crate::formats::parquet::{FileColumn, guarded};
use crate::formats::{Decoded, Origin, Problem};

/// Levels are unpacked a page at a time, and a few bytes can claim billions of them.
const MAX_PAGE_ENTRIES: usize = 1 << 28;

/// What a leaf holds for some rows.
pub(super) struct Entries {
    pub repetition: Vec<u8>,
    pub definition: Vec<u8>,
    /// One for each item of the innermost list around the leaf; none if only levels are wanted.
    pub values: ArrayRef,
}

pub(crate) struct LeafDecoder {
    pages: Pages,
    row_count: usize,
    dictionary: Option<ArrayRef>,
    page: LeafPage,
}

#[derive(Default)]
struct LeafPage {
    repetition: Vec<u8>,
    definition: Vec<u8>,
    /// The rows that start in the page, and the first entry of each.
    rows: Range<usize>,
    row_starts: Vec<u32>,
    values: Option<Values>,
    next_entry: usize,
    next_value: usize,
}

/// What one call has read so far.
#[derive(Default)]
struct Harvest {
    repetition: Vec<u8>,
    definition: Vec<u8>,
    pieces: Vec<Decoded>,
    /// The entries from here on are of the current page, and `picked` are their values in it.
    page_start: usize,
    picked: Vec<Range<usize>>,
}

impl LeafDecoder {
    pub fn new(chunk: &ColumnChunkMetaData, bytes: Bytes, rows: usize) -> Result<Self, Problem> {
        let pages = Pages::new(chunk, bytes)?;
        Ok(Self { pages, row_count: rows, dictionary: None, page: LeafPage::default() })
    }

    /// `runs` are of rows, and follow those read before.
    pub(super) fn read(
        &mut self,
        column: &FileColumn,
        runs: &[Range<usize>],
        origin: Origin,
    ) -> Result<Entries, Problem> {
        let mut harvest = Harvest::default();
        for run in runs {
            for (row, is_wanted) in [(run.start, false), (run.end, true)] {
                while !self.page.advance_to(row, column, is_wanted.then_some(&mut harvest)) {
                    self.decode_values(column, &mut harvest, origin)?;
                    let may_be_done = is_wanted && row == self.page.rows.end;
                    // With repetition, the next page may go on with the last row.
                    if may_be_done && column.descriptor.max_rep_level() == 0 {
                        break;
                    }
                    if !guarded(|| self.turn_page(column, run.start, origin))? {
                        if may_be_done && row == self.row_count {
                            break;
                        }
                        return Err(MISCOUNTED.into());
                    }
                }
            }
        }
        self.decode_values(column, &mut harvest, origin)?;
        let values = match harvest.pieces.is_empty() {
            true => new_empty_array(&column.target.to_arrow()),
            false => join(harvest.pieces)?.array()?,
        };
        Ok(Entries { repetition: harvest.repetition, definition: harvest.definition, values })
    }

    /// Decodes the values of the entries that were taken from the current page.
    fn decode_values(
        &mut self,
        column: &FileColumn,
        harvest: &mut Harvest,
        origin: Origin,
    ) -> Result<(), Problem> {
        let start = std::mem::replace(&mut harvest.page_start, harvest.definition.len());
        let picked = std::mem::take(&mut harvest.picked);
        let levels = &harvest.definition[start..];
        let item_level = column.descriptor.repeated_ancestor_def_level() as u8;
        let value_level = column.descriptor.max_def_level() as u8;
        let items = count_from(levels, item_level);
        let Some(values) = self.page.values.as_mut().filter(|_| items > 0) else { return Ok(()) };
        let picks = match &picked[..] {
            [] => Picks::Range(0..0),
            [only] => Picks::Range(only.clone()),
            _ => Picks::Positions(picked.into_iter().flatten().map(|at| at as u32).collect()),
        };
        let nulls = (picks.len() < items).then(|| {
            let items: Vec<_> = levels.iter().filter(|&&level| level >= item_level).collect();
            NullBuffer::new(BooleanBuffer::collect_bool(items.len(), |i| *items[i] == value_level))
        });
        harvest.pieces.push(values.read(picks, nulls, column, self.dictionary.as_ref(), origin)?);
        Ok(())
    }

    /// Moves to the next page that may hold `first_row` or a later one, if there is a page left.
    fn turn_page(
        &mut self,
        column: &FileColumn,
        first_row: usize,
        origin: Origin,
    ) -> Result<bool, Problem> {
        let mut rows_before = self.page.rows.end;
        while let Some(header) = self.pages.peek()? {
            // The row counts of pages with repetition are missing or, from some writers, wrong.
            let rows = header.num_levels.filter(|_| column.descriptor.max_rep_level() == 0);
            let is_passed = rows.is_some_and(|rows| rows_before.saturating_add(rows) <= first_row);
            if is_passed || (header.is_dict && !column.has_values()) {
                rows_before += rows.unwrap_or(0);
                self.pages.skip()?;
                continue;
            }
            match self.pages.read()? {
                Page::DictionaryPage { buf, num_values, .. } if self.dictionary.is_none() => {
                    let all = Picks::Range(0..num_values as usize);
                    self.dictionary = Some(column.read(&mut Plain::new(buf), &all, origin)?);
                }
                page => {
                    self.page = LeafPage::new(page, column, rows_before..self.row_count)?;
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

impl LeafPage {
    fn new(page: Page, column: &FileColumn, rows_left: Range<usize>) -> Result<Self, Problem> {
        let (count, encoding) = (page.num_values() as usize, page.encoding());
        if count > MAX_PAGE_ENTRIES {
            return Err(format!("a page claims more than {MAX_PAGE_ENTRIES} values").into());
        }
        let descriptor = &column.descriptor;
        let sections = Sections::of(page, descriptor)?;
        let value_level = descriptor.max_def_level() as u8;
        let repetition = levels(sections.repetition, descriptor.max_rep_level() as u8, count)?;
        let definition = levels(sections.definition, value_level, count)?;
        if rows_left.start == 0 && repetition.first().is_some_and(|&level| level > 0) {
            return Err("its first page starts in the middle of a row".into());
        }
        let starts = (0..).zip(&repetition).filter(|(_, level)| **level == 0);
        let row_starts: Vec<u32> = starts.map(|(entry, _)| entry).collect();
        if row_starts.len() > rows_left.len() {
            return Err(MISCOUNTED.into());
        }
        let values = column.has_values().then(|| {
            Values::new(sections.values, encoding, count_from(&definition, value_level), column)
        });
        Ok(Self {
            values: values.transpose()?,
            repetition,
            definition,
            rows: rows_left.start..rows_left.start + row_starts.len(),
            row_starts,
            next_entry: 0,
            next_value: 0,
        })
    }

    /// Passes the entries before `row`, and tells whether the row starts in this page.
    fn advance_to(&mut self, row: usize, column: &FileColumn, into: Option<&mut Harvest>) -> bool {
        let start = self.row_starts.get(row - self.rows.start);
        let entries = self.next_entry..start.map_or(self.definition.len(), |&start| start as usize);
        let present =
            count_from(&self.definition[entries.clone()], column.descriptor.max_def_level() as u8);
        let values = self.next_value..self.next_value + present;
        (self.next_entry, self.next_value) = (entries.end, values.end);
        if let Some(harvest) = into {
            harvest.repetition.extend_from_slice(&self.repetition[entries.clone()]);
            harvest.definition.extend_from_slice(&self.definition[entries]);
            harvest.picked.extend((present > 0).then_some(values));
        }
        start.is_some()
    }
}

fn levels(data: Option<Bytes>, max: u8, count: usize) -> Result<Vec<u8>, Problem> {
    match data {
        Some(data) => {
            Hybrid::new(data, (u8::BITS - max.leading_zeros()) as u8)?.read_levels(count, max)
        }
        None => Ok(vec![0; count]),
    }
}

fn count_from(levels: &[u8], least: u8) -> usize {
    levels.iter().filter(|&&level| level >= least).count()
}
