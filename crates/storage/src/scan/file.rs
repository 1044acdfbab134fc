//! A file as one scan sees it: where each of the scan's columns comes from.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use nyala_catalog::FileFormat;
use nyala_functions::Context;
use nyala_types::Value;
use parquet::file::metadata::RowGroupMetaData;
use roaring::RoaringBitmap;

use super::Scan;
use super::pruning::Extent;
use super::range::Reading;
use crate::formats::Origin;
use crate::formats::parquet::{FileColumn, Footer, NestedColumn, first_rows_of};
use crate::formats::reader::{self, RangedFile, Summary, Wanted};
use crate::{DataFile, Result};

/// Reading so many rows takes less time than starting another window.
pub(super) const MAX_GAP_ROWS: u32 = 256;

pub(super) struct OpenFile {
    /// Its place among the snapshot's files.
    pub index: usize,
    /// The row groups or splits that this scan reads.
    pub ranges: Range<usize>,
    pub format: Format,
    /// By slot.
    pub sources: Vec<Source>,
    /// The position in the file of each row group's first row.
    pub first_rows: Vec<i64>,
    pub deleted: Option<Arc<RoaringBitmap>>,
    /// Its digest in the column cache, if the scan uses that for it.
    pub cached_as: Option<u128>,
    /// The positions, in order, that may have the keys that the scan looks up.
    found: Option<Vec<u32>>,
}

pub(super) enum Format {
    Parquet(Arc<Footer>),
    Ranged(Arc<dyn RangedFile>),
}

pub(super) enum Source {
    /// One value for the whole file: a partition key, or NULL for a column that the file lacks.
    Constant(ArrayRef),
    Parquet(FileColumn),
    Nested(NestedColumn),
    /// The row's number in the file.
    Position,
    /// The data column at this position, in any format but Parquet.
    Field(usize),
}

impl Source {
    /// The Parquet leaves that are read for it.
    pub fn leaves(&self) -> &[FileColumn] {
        match self {
            Self::Parquet(column) => std::slice::from_ref(column),
            Self::Nested(column) => &column.leaves,
            Self::Constant(_) | Self::Position | Self::Field(_) => &[],
        }
    }
}

impl Scan {
    pub fn origin<'a>(&'a self, file: usize, slot: usize, context: &'a Context) -> Origin<'a> {
        Origin {
            url: &self.snapshot.files[file].url,
            column: self.stored_table.column_at(self.spec.columns[slot].1),
            context,
            options: self.spec.options,
        }
    }

    /// By slot: the file's value, if the column is a partition key or the file's name.
    pub fn partition_values(&self, file: &DataFile) -> Vec<Option<ArrayRef>> {
        let table = &self.snapshot.table;
        let values = self.spec.columns.iter().map(|(column, position)| {
            if *position == table.file_name_index() {
                return Some(column.ty.array_of([&Value::string(&file.url)]));
            }
            let key = position.checked_sub(table.data_columns().len())?;
            Some(column.ty.array_of([table.partitions[file.partition?].values.get(key)?]))
        });
        values.collect()
    }
}

impl OpenFile {
    pub async fn open(reading: &Reading, index: usize) -> Result<Self> {
        let (scan, context) = (&*reading.scan, &reading.query.functions);
        let file = &scan.snapshot.files[index];
        let (range_count, format) = match scan.snapshot.format_of(file) {
            FileFormat::Parquet => {
                let footer = scan.storage.footer(&scan.snapshot, file).await?;
                (footer.num_row_groups(), Format::Parquet(footer))
            }
            _ => {
                let (table, layout) = (&*scan.snapshot.table, scan.snapshot.layout_of(file));
                let columns = scan.spec.columns.iter().map(|(column, at)| (*at, &column.ty));
                let columns = columns.filter(|(at, _)| *at < table.data_columns().len()).collect();
                let (storage, options) = (&*scan.storage, scan.spec.options);
                let wanted = Wanted { storage, table, layout, columns, context, options };
                let memory = reading.memory.new_empty();
                let opened = reader::open(&reading.input(index, &memory), wanted).await?;
                (opened.range_count(), Format::Ranged(opened))
            }
        };
        let mut sources = Vec::new();
        for (slot, key) in scan.partition_values(file).into_iter().enumerate() {
            let (column, position) = &scan.spec.columns[slot];
            let origin = scan.origin(index, slot, context);
            let is_position = *position == scan.snapshot.table.file_position_index();
            sources.push(match (key, &format) {
                (Some(key), _) => Source::Constant(key),
                (None, Format::Ranged(_)) if is_position => {
                    return Err(origin.error("it is supported only for Parquet files").into());
                }
                (None, Format::Parquet(_)) if is_position => Source::Position,
                (None, Format::Ranged(_)) => Source::Field(*position),
                (None, Format::Parquet(footer)) => {
                    let found = if column.ty.is_nested() {
                        NestedColumn::find(footer, *position, &column.ty, origin)
                            .map(|found| found.map(Source::Nested))
                    } else {
                        FileColumn::find(footer, *position, origin)
                            .map(|found| found.map(Source::Parquet))
                    };
                    (found.map_err(|problem| origin.error(problem))?).unwrap_or_else(|| {
                        let of_table = scan.snapshot.table.column_at(*position);
                        let initial = scan.keyed.as_ref().map(|keyed| keyed.initial_of(of_table));
                        Source::Constant(match initial.filter(|value| !value.is_null()) {
                            Some(value) => column.ty.array_of([&value]),
                            None => new_null_array(&column.ty.to_arrow(), 1),
                        })
                    })
                }
            });
        }
        let (mut first_rows, mut found) = (Vec::new(), None);
        if let Format::Parquet(footer) = &format {
            first_rows = first_rows_of(footer);
            found = super::lookup::positions(reading, index, footer).await?;
        }
        let deleted = scan.storage.deleted_rows(&scan.snapshot, file).await?;
        Ok(Self {
            index,
            ranges: file.part.of(range_count),
            format,
            sources,
            first_rows,
            deleted,
            cached_as: scan.cached_as(file),
            found,
        })
    }

    /// The rows of a row group that the key index leaves, if it was asked.
    pub fn found_rows(&self, range: usize) -> Option<Vec<Range<usize>>> {
        let (found, start) = (self.found.as_ref()?, self.first_rows[range]);
        let bounds = [start, start + self.row_group(range)?.num_rows()];
        let [first, end] =
            bounds.map(|bound| found.partition_point(|&position| i64::from(position) < bound));
        let neighbours = found[first..end].chunk_by(|row, next| next - row <= MAX_GAP_ROWS);
        let row_of = |position: u32| (i64::from(position) - start) as usize;
        Some(neighbours.map(|rows| row_of(rows[0])..row_of(rows[rows.len() - 1]) + 1).collect())
    }

    pub fn row_group(&self, range: usize) -> Option<&RowGroupMetaData> {
        match &self.format {
            Format::Parquet(footer) => Some(footer.row_group(range)),
            Format::Ranged(_) => None,
        }
    }

    /// What is known, without reading it, of one column in one range.
    pub fn extent(&self, range: usize, slot: usize, context: &Context) -> Extent {
        match (&self.sources[slot], self.row_group(range)) {
            (Source::Constant(value), _) => Extent::of_value(Value::from_array(value, 0)),
            (Source::Parquet(column), Some(row_group)) => {
                let (bounds, rows) =
                    (column.bounds(row_group, context), row_group.num_rows() as u64);
                Extent::of_stored(column, bounds, column.null_count(row_group), rows)
            }
            (Source::Field(position), _)
                if let Format::Ranged(file) = &self.format
                    && let Some(Summary { bounds, has_nulls, has_values }) =
                        file.summary(range, *position) =>
            {
                Extent { bounds, has_nulls, has_values, ..Extent::UNKNOWN }
            }
            _ => Extent::UNKNOWN,
        }
    }
}
