//! Finds the rows of some files that have the same primary key.
//!
//! The files' indexes give the rows whose hashes are equal, and only those rows' keys are read. The
//! range of hashes is taken in slices, so that memory is bounded however many rows a write has.

use std::cmp::Ordering::Less;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;
use nyala_catalog::Table;
use nyala_functions::Context;
use nyala_options::ReadOptions;
use nyala_types::Value;
use roaring::RoaringBitmap;

use crate::formats::parquet::{
    ChunkDecoder, FileColumn, Footer, IndexEntry, KeyIndex, chunk_range, first_rows_of,
};
use crate::formats::{Origin, Window};
use crate::{DataFile, Error, Result, Snapshot, Storage};

/// Tests make do with few, to have several.
const SLICE_ROWS: u64 = if cfg!(test) { 64 } else { 256 << 10 };

pub(super) struct Candidate {
    pub file: DataFile,
    pub rows: Rows,
    /// Only the keys that such a file has are looked for.
    pub is_probing: bool,
}

pub(super) enum Rows {
    AllBut(Arc<RoaringBitmap>),
    Only(RoaringBitmap),
}

/// Which row of a key stays, in the order of the files and of their rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeps {
    First,
    Last,
}

struct OpenFile<'a> {
    number: usize,
    candidate: &'a Candidate,
    footer: Arc<Footer>,
    index: KeyIndex<'a>,
    columns: Vec<(FileColumn, Origin<'a>)>,
    /// Of each of those, where they are known.
    bounds: Vec<Option<(Value, Value)>>,
}

impl Storage {
    /// For each file, the rows that must go.
    pub(super) async fn rows_of_taken_keys(
        &self,
        snapshot: &Snapshot,
        candidates: &[Candidate],
        keeps: Keeps,
    ) -> Result<Vec<RoaringBitmap>> {
        let mut losers = vec![RoaringBitmap::new(); candidates.len()];
        let has_rows =
            |candidate: &Candidate| !matches!(&candidate.rows, Rows::Only(rows) if rows.is_empty());
        if !candidates.iter().any(|candidate| candidate.is_probing && has_rows(candidate)) {
            return Ok(losers);
        }
        let (stored, key, context) =
            (snapshot.table.as_stored(), snapshot.table.indexed_columns(), Context::default());
        let mut files = Vec::new();
        for (number, candidate) in candidates.iter().enumerate().filter(|(_, it)| has_rows(it)) {
            let footer = self.footer(snapshot, &candidate.file).await?;
            files.push(OpenFile::new(
                (number, candidate),
                footer,
                snapshot,
                (&stored, &key),
                &context,
            )?);
        }
        let (probing, mut searched): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| file.candidate.is_probing);
        searched.retain(|file| probing.iter().any(|other| file.may_meet(other)));
        let slices = probing
            .iter()
            .map(|file| file.row_count())
            .sum::<u64>()
            .div_ceil(SLICE_ROWS)
            .next_power_of_two();
        let slice_width = u64::MAX / slices;
        for start in (0..slices).map(|slice| slice * slice_width + slice) {
            let mut rows = Vec::new();
            for file in &probing {
                rows.extend(file.counted(file.index.entries(start..=start + slice_width).await?));
            }
            rows.sort_unstable();
            let hashes = rows.iter().map(|row| row.hash).dedup().collect_vec();
            for file in &searched {
                rows.extend(file.counted(file.index.find(&hashes).await?));
            }
            rows.sort();
            let suspects = rows.chunk_by(|a, b| a.hash == b.hash).filter(|rows| rows.len() > 1);
            let suspects = suspects
                .flatten()
                .map(|row| (row.file, row.position))
                .sorted_unstable()
                .collect_vec();
            for (file, position) in losers_among(snapshot, &files, &suspects, keeps).await? {
                losers[file].insert(position);
            }
            tokio::task::yield_now().await;
        }
        Ok(losers)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HashedRow {
    hash: u64,
    file: usize,
    position: u32,
}

/// The `rows` are numbers of files with positions, in order.
async fn losers_among(
    snapshot: &Snapshot,
    files: &[OpenFile<'_>],
    rows: &[(usize, u32)],
    keeps: Keeps,
) -> Result<Vec<(usize, u32)>> {
    let types =
        files[0].columns.iter().map(|(_, origin)| SortField::new(origin.column.ty.to_arrow()));
    let converter = RowConverter::new(types.collect())?;
    let mut keys = converter.empty_rows(rows.len(), 0);
    for of_file in rows.chunk_by(|a, b| a.0 == b.0) {
        let file = &files[files.partition_point(|file| file.number < of_file[0].0)];
        converter.append(
            &mut keys,
            &file.keys_at(snapshot, &of_file.iter().map(|row| row.1).collect_vec()).await?,
        )?;
    }
    let mut order = Vec::from_iter(0..rows.len());
    if keeps == Keeps::Last {
        order.reverse();
    }
    let mut taken = foldhash::HashSet::default();
    Ok(order.into_iter().filter(|&at| !taken.insert(keys.row(at))).map(|at| rows[at]).collect())
}

impl<'a> OpenFile<'a> {
    fn new(
        (number, candidate): (usize, &'a Candidate),
        footer: Arc<Footer>,
        snapshot: &'a Snapshot,
        (stored, key): (&'a Table, &[usize]),
        context: &'a Context,
    ) -> Result<Self> {
        let (url, options) = (&candidate.file.url, ReadOptions::default().for_table(true));
        let foreign = || Error::NoKeyIndex { table: stored.name.clone(), url: url.clone() };
        let index = KeyIndex::of(snapshot, &candidate.file, &footer).ok_or_else(foreign)?;
        let column_at = |&position: &usize| {
            let origin = Origin { url, column: &stored.columns[position], context, options };
            let found = FileColumn::find(&footer, position, origin)
                .map_err(|problem| origin.error(problem))?;
            Ok((found.ok_or_else(foreign)?, origin))
        };
        let columns = key.iter().map(column_at).collect::<Result<Vec<_>>>()?;
        let bounds_of = |(column, _): &(FileColumn, _)| {
            let each = footer.row_groups().iter().map(|group| column.bounds(group, context));
            let each = each.collect::<Option<Vec<_>>>()?;
            crate::statistics::enclose(each.iter().map(|(low, high)| (low, high)))
        };
        Ok(Self {
            number,
            candidate,
            bounds: columns.iter().map(bounds_of).collect(),
            footer,
            index,
            columns,
        })
    }

    fn row_count(&self) -> u64 {
        match &self.candidate.rows {
            Rows::AllBut(_) => self.index.row_count(),
            Rows::Only(rows) => rows.len(),
        }
    }

    fn may_meet(&self, other: &Self) -> bool {
        let mut known =
            self.bounds.iter().zip(&other.bounds).filter_map(|(a, b)| a.as_ref().zip(b.as_ref()));
        !known.any(|((low, high), (other_low, other_high))| {
            high.compare(other_low) == Some(Less) || other_high.compare(low) == Some(Less)
        })
    }

    fn counted(&self, entries: Vec<IndexEntry>) -> impl Iterator<Item = HashedRow> {
        let counts = |entry: &IndexEntry| match &self.candidate.rows {
            Rows::AllBut(rows) => !rows.contains(entry.position()),
            Rows::Only(rows) => rows.contains(entry.position()),
        };
        entries.into_iter().filter(counts).map(|it| HashedRow {
            hash: it.hash(),
            file: self.number,
            position: it.position(),
        })
    }

    /// The positions are in order.
    async fn keys_at(&self, snapshot: &Snapshot, positions: &[u32]) -> Result<Vec<ArrayRef>> {
        let (file, first_rows) = (&self.candidate.file, first_rows_of(&self.footer));
        let group_of =
            |position: &u32| first_rows.partition_point(|first| *first <= i64::from(*position)) - 1;
        let mut keys = Vec::new();
        for (column, origin) in &self.columns {
            let mut pieces = Vec::new();
            for positions in positions.chunk_by(|a, b| group_of(a) == group_of(b)) {
                let number = group_of(&positions[0]);
                let (group, first_row) = (self.footer.row_group(number), first_rows[number] as u32);
                let (chunk, len) = (group.column(column.leaf), group.num_rows() as usize);
                let range =
                    chunk_range(chunk, file.bytes).map_err(|problem| origin.error(problem))?;
                let bytes = snapshot.read(file, &[range]).await?.remove(0);
                let selected = positions.iter().map(|position| position - first_row).collect_vec();
                let window = Window { start: 0, len, selected: Some(&selected) };
                let decoded = ChunkDecoder::new(chunk, bytes, len)
                    .and_then(|mut it| it.read(column, window, *origin));
                // Its strings would keep whole pages alive.
                pieces.push(nyala_exec::unshared(
                    &decoded.map_err(|problem| origin.error(problem))?.array()?,
                )?);
            }
            keys.push(concat(&Vec::<&dyn Array>::from_iter(pieces.iter().map(AsRef::as_ref)))?);
        }
        Ok(keys)
    }
}
