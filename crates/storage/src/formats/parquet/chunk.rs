//! One column of one row group. Pages that hold no wanted row are not even decompressed.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::concat;
use arrow::datatypes::UInt32Type;
use bytes::Bytes;
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;

use super::conversion::FileColumn;
use super::guarded;
use super::page::DataPage;
use super::pages::{MISCOUNTED, MISPLACED_DICTIONARY, Pages};
use super::plain::{Picks, Plain};
use crate::formats::{Decoded, Origin, Problem, Window};

pub(crate) struct ChunkDecoder {
    pages: Pages,
    row_count: usize,
    /// Already in the table's type.
    dictionary: Option<ArrayRef>,
    page: Option<DataPage>,
    page_rows: Range<usize>,
    page_bytes: usize,
}

impl ChunkDecoder {
    pub fn new(chunk: &ColumnChunkMetaData, bytes: Bytes, rows: usize) -> Result<Self, Problem> {
        let pages = Pages::new(chunk, bytes)?;
        let (dictionary, page) = (None, None);
        Ok(Self { pages, row_count: rows, dictionary, page, page_rows: 0..0, page_bytes: 0 })
    }

    /// Takes the chunk's next pages, and keeps none that ends before `first_row`.
    pub fn append(
        &mut self,
        (chunk, column): (&ColumnChunkMetaData, &FileColumn),
        piece: Bytes,
        first_row: usize,
        origin: Origin,
    ) -> Result<(), Problem> {
        self.pages.append(chunk, piece)?;
        guarded(|| self.skip_to(first_row, column, origin)).map(drop)
    }

    pub fn held_bytes(&self) -> usize {
        let of_dictionary = self.dictionary.as_ref().map_or(0, |it| it.get_buffer_memory_size());
        self.pages.held_bytes() + of_dictionary + self.page_bytes
    }

    pub fn read(
        &mut self,
        column: &FileColumn,
        window: Window,
        origin: Origin,
    ) -> Result<Decoded, Problem> {
        let Window { start, len, mut selected } = window;
        let mut pieces = Vec::new();
        let mut row = start + selected.map_or(0, |selected| selected[0] as usize);
        while row < start + len {
            let mut page = match self.page.take() {
                Some(page) if row < self.page_rows.end => page,
                _ => guarded(|| self.page_holding(row, column, origin))?,
            };
            let first = self.page_rows.start;
            let end = self.page_rows.end.min(start + len);
            let picks = match &mut selected {
                None => Picks::Range(std::mem::replace(&mut row, end) - first..end - first),
                Some(rest) => {
                    let in_page;
                    (in_page, *rest) =
                        rest.split_at(rest.partition_point(|&at| start + (at as usize) < end));
                    row = start + rest.first().map_or(len, |&at| at as usize);
                    let shift = start.wrapping_sub(first) as u32;
                    Picks::Positions(in_page.iter().map(|at| at.wrapping_add(shift)).collect())
                }
            };
            pieces.push(page.read(picks, column, self.dictionary.as_ref(), origin)?);
            self.page = Some(page);
        }
        join(pieces)
    }

    fn page_holding(
        &mut self,
        row: usize,
        column: &FileColumn,
        origin: Origin,
    ) -> Result<DataPage, Problem> {
        let rows = self.skip_to(row, column, origin)?.ok_or(MISCOUNTED)?;
        self.page_rows = self.page_rows.end..self.page_rows.end + rows;
        let page = self.pages.read()?;
        self.page_bytes = page.buffer().len();
        DataPage::new(page, column)
    }

    /// Reads the dictionary, and skips the pages that end before `row`. Gives the rows of the next.
    fn skip_to(
        &mut self,
        row: usize,
        column: &FileColumn,
        origin: Origin,
    ) -> Result<Option<usize>, Problem> {
        while let Some(header) = self.pages.peek()? {
            let start = self.page_rows.end;
            match header.num_levels {
                Some(rows) if rows > self.row_count - start => return Err(MISCOUNTED.into()),
                Some(rows) if start + rows > row => return Ok(Some(rows)),
                Some(rows) => {
                    self.page_rows = start..start + rows;
                    self.pages.skip()?;
                }
                None => match self.pages.read()? {
                    Page::DictionaryPage { buf, num_values, .. } if self.dictionary.is_none() => {
                        let all = Picks::Range(0..num_values as usize);
                        self.dictionary = Some(column.read(&mut Plain::new(buf), &all, origin)?);
                    }
                    _ => return Err(MISPLACED_DICTIONARY.into()),
                },
            }
        }
        Ok(None)
    }
}

/// Joins what consecutive pages gave.
pub(super) fn join(mut pieces: Vec<Decoded>) -> Result<Decoded, Problem> {
    if pieces.len() == 1 {
        return Ok(pieces.swap_remove(0));
    }
    let keys = pieces.iter().map(|piece| match piece {
        Decoded::Keyed { keys, .. } => Some(keys as &dyn Array),
        Decoded::Plain(_) => None,
    });
    if let Some(keys) = keys.collect::<Option<Vec<_>>>()
        && let Some(Decoded::Keyed { dictionary, .. }) = pieces.first()
    {
        let keys = concat(&keys)?.as_primitive::<UInt32Type>().clone();
        return Ok(Decoded::Keyed { dictionary: dictionary.clone(), keys });
    }
    let arrays = pieces.iter_mut().map(Decoded::array).collect::<Result<Vec<_>, _>>()?;
    Ok(Decoded::Plain(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
}
