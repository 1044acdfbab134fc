//! Estimates a table's statistics from its files, for planning where COMPUTE STATS has not been run.
//!
//! Parquet footers give rows, bounds and NULLs. Distinct counts come from the dictionaries of two row
//! groups: the more of one's values turn up in the other, the fewer the column has in all.

mod order;
mod survey;

use std::collections::{BTreeSet, HashSet};
use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::Arc;

use futures::{StreamExt, stream};
use nyala_catalog::{Column, ColumnStatistics, FileFormat, TableStatistics};
use nyala_functions::Context;
use nyala_types::{Type, Value};
use parquet::file::metadata::RowGroupMetaData;

use crate::formats::Origin;
use crate::formats::parquet::{DictionarySample, FileColumn, Footer, dictionary_range};
use crate::formats::text::{Dialect, SPLIT_BYTES, TextStream};
use crate::scan::reading_bytes;
use crate::{DataFile, Result, Snapshot, Storage};

const MAX_SAMPLED_FOOTERS: usize = 64;
const CONCURRENT_READS: usize = 16;
const TEXT_SAMPLE_BYTES: u64 = 64 << 10;
/// Enough for a whole block of bzip2.
const COMPRESSED_SAMPLE_BYTES: u64 = 1 << 20;
/// For each column, and for the whole table.
const MAX_DICTIONARY_BYTES: u64 = 4 << 20;
const MAX_TOTAL_DICTIONARY_BYTES: u64 = 32 << 20;
const CACHED_COLUMN_BYTES: usize = 256;

impl Storage {
    /// These are estimates, bounds included. A file that cannot be read is left for the scan to report.
    pub async fn statistics(&self, snapshot: &Snapshot) -> Result<TableStatistics> {
        let key = fingerprint(snapshot);
        if let Some(known) = self.metadata.statistics.get(&key) {
            return Ok(TableStatistics::clone(&known));
        }
        let (mut parquet, mut text, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for file in &snapshot.files {
            match snapshot.format_of(file) {
                FileFormat::Parquet => parquet.push(file),
                FileFormat::Text(_) => text.push(file),
                _ => others.push(file),
            }
        }
        let others = self.survey(snapshot, others).await;
        let sample = self.sample_footers(snapshot, &parquet).await;
        let row_groups = sample.iter().flat_map(|(_, footer)| footer.row_groups());
        let sampled_rows: f64 = row_groups.map(|group| group.num_rows() as f64).sum();
        let sampled_bytes = total_bytes(sample.iter().map(|(file, _)| *file));
        let scale = total_bytes(parquet) as f64 / sampled_bytes.max(1) as f64;
        let text_rows = text_rows(snapshot, &text).await.unwrap_or(0.0);
        let mut deleted_rows = 0.0;
        for (file, _) in &sample {
            let deleted = self.deleted_rows(snapshot, file).await.ok().flatten();
            deleted_rows += deleted.map_or(0, |rows| rows.len()) as f64;
        }
        let row_count =
            ((sampled_rows - deleted_rows) * scale + text_rows + others.rows).round() as u64;

        let file_bytes = total_bytes(&snapshot.files);
        let row_groups = sample.iter().map(|(_, footer)| footer.row_groups().len()).sum::<usize>();
        let splits = text.iter().map(|file| file.bytes.div_ceil(SPLIT_BYTES)).sum::<u64>();
        let range_count = (row_groups as f64 * scale + others.ranges).round() as u64 + splits;
        let split_bytes = file_bytes / range_count.max(1);
        let mut statistics = TableStatistics {
            row_count,
            file_bytes,
            range_count,
            split_bytes,
            columns: others.columns(snapshot, row_count),
            ..Default::default()
        };
        let mut budget_bytes = MAX_TOTAL_DICTIONARY_BYTES;
        let data_columns = if sampled_rows > 0.0 { snapshot.table.data_columns() } else { &[] };
        for (position, column) in data_columns.iter().enumerate() {
            let mut chunks = ColumnChunks::find(&sample, column, position);
            chunks.scale = row_count as f64 / sampled_rows;
            let largest = chunks
                .chunks
                .iter()
                .map(|chunk| reading_bytes(chunk.row_group.column(chunk.leaf)))
                .max();
            statistics.chunk_bytes.extend(largest.map(|bytes| (column.name.clone(), bytes as u64)));
            statistics
                .columns
                .insert(column.name.clone(), chunks.estimate(snapshot, &mut budget_bytes).await);
        }
        for (key, column) in snapshot.table.partition_keys().iter().enumerate() {
            statistics.columns.insert(column.name.clone(), partition_key_statistics(snapshot, key));
        }
        let bytes = (1 + statistics.columns.len()) * CACHED_COLUMN_BYTES;
        self.metadata.statistics.insert(key, Arc::new(statistics.clone()), bytes);
        Ok(statistics)
    }

    async fn sample_footers<'a>(
        &self,
        snapshot: &Snapshot,
        files: &[&'a DataFile],
    ) -> Vec<(&'a DataFile, Arc<Footer>)> {
        sample_files(files, |file| async move { self.footer(snapshot, file).await.ok() }).await
    }
}

/// What can be read of some files, spread evenly from the first to the last.
async fn sample_files<'a, T, F: Future<Output = Option<T>>>(
    files: &[&'a DataFile],
    read: impl Fn(&'a DataFile) -> F,
) -> Vec<(&'a DataFile, T)> {
    let (count, read) = (files.len().min(MAX_SAMPLED_FOOTERS), &read);
    let reads = stream::iter(0..count).map(|index| async move {
        let file = files[index * (files.len() - 1) / (count - 1).max(1)];
        Some((file, read(file).await?))
    });
    reads.buffered(CONCURRENT_READS).collect::<Vec<_>>().await.into_iter().flatten().collect()
}

pub(crate) fn fingerprint(snapshot: &Snapshot) -> u64 {
    let table = &snapshot.table;
    let columns: Vec<_> = table.columns.iter().map(|column| (&column.name, &column.ty)).collect();
    let files = snapshot.files.iter().map(|file| {
        (
            &file.url,
            file.bytes,
            file.modified_micros,
            &file.tag,
            file.deletes.as_ref().map(|deletes| &deletes.url),
            discriminant(snapshot.format_of(file)),
        )
    });
    let all = (&table.name, &table.properties, columns, files.collect::<Vec<_>>());
    foldhash::quality::FixedState::default().hash_one(all)
}

fn total_bytes<'a>(files: impl IntoIterator<Item = &'a DataFile>) -> u64 {
    files.into_iter().map(|file| file.bytes).sum()
}

/// From the length of the first lines of the largest file.
async fn text_rows(snapshot: &Snapshot, files: &[&DataFile]) -> Option<f64> {
    let file = files.iter().max_by_key(|file| file.bytes)?;
    let FileFormat::Text(format) = snapshot.format_of(file) else { return None };
    let dialect = Dialect::new(format, &snapshot.table).ok()?;
    let stream = TextStream::new(&dialect, &file.url, file.bytes).ok()?;
    let sample_bytes = if stream.is_some() { COMPRESSED_SAMPLE_BYTES } else { TEXT_SAMPLE_BYTES };
    let head = 0..file.bytes.min(sample_bytes);
    let head = snapshot.read(file, &[head]).await.ok()?.pop()?;
    let line_bytes = match stream {
        Some(stream) => {
            let (text, stored_bytes) = stream.sample(head)?;
            stored_bytes as f64 / dialect.line_count(&text).max(1) as f64
        }
        None => head.len() as f64 / dialect.line_count(&head).max(1) as f64,
    };
    let lines = total_bytes(files.iter().copied()) as f64 / line_bytes;
    Some((lines - (dialect.header_lines * files.len()) as f64).max(1.0))
}

fn partition_key_statistics(snapshot: &Snapshot, key: usize) -> ColumnStatistics {
    let partitions: BTreeSet<_> = snapshot.files.iter().filter_map(|file| file.partition).collect();
    let values =
        partitions.iter().map(|&partition| &snapshot.table.partitions[partition].values[key]);
    let values: HashSet<_> = values.collect();
    let known = || values.iter().copied().filter(|value| !value.is_null());
    let (min, max) = enclose(known().map(|value| (value, value))).unzip();
    ColumnStatistics {
        distinct_count: Some(known().count() as u64),
        null_count: (!values.contains(&Value::Null)).then_some(0),
        min,
        max,
        ..Default::default()
    }
}

pub(crate) fn enclose<'a>(
    bounds: impl Iterator<Item = (&'a Value, &'a Value)>,
) -> Option<(Value, Value)> {
    let is_less = |a: &Value, b| a.compare(b).is_some_and(|order| order.is_lt());
    let (min, max) = bounds.reduce(|(min, max), (low, high)| {
        (if is_less(low, min) { low } else { min }, if is_less(max, high) { high } else { max })
    })?;
    Some((min.clone(), max.clone()))
}

/// One column in the row groups of the sampled files.
struct ColumnChunks<'a> {
    ty: &'a Type,
    chunks: Vec<Chunk<'a>>,
    /// The table's rows for each row of the sample.
    scale: f64,
}

struct Chunk<'a> {
    file: &'a DataFile,
    row_group: &'a RowGroupMetaData,
    leaf: usize,
    null_count: Option<u64>,
    bounds: Option<(Value, Value)>,
}

impl Chunk<'_> {
    fn value_count(&self) -> f64 {
        (self.row_group.num_rows() as u64).saturating_sub(self.null_count.unwrap_or(0)) as f64
    }

    async fn dictionary(
        &self,
        snapshot: &Snapshot,
        budget_bytes: &mut u64,
    ) -> Option<DictionarySample> {
        let chunk = self.row_group.column(self.leaf);
        let range = dictionary_range(chunk, self.file.bytes)?;
        let bytes = Some(range.end - range.start).filter(|&bytes| bytes <= MAX_DICTIONARY_BYTES)?;
        *budget_bytes = budget_bytes.checked_sub(bytes)?;
        DictionarySample::read(chunk, snapshot.read(self.file, &[range]).await.ok()?.pop()?)
    }
}

impl<'a> ColumnChunks<'a> {
    fn find(sample: &'a [(&DataFile, Arc<Footer>)], column: &'a Column, position: usize) -> Self {
        let context = Context::default();
        let mut chunks = Vec::new();
        for (file, footer) in sample {
            let origin =
                Origin { url: &file.url, column, context: &context, options: Default::default() };
            let Ok(Some(found)) = FileColumn::find(footer, position, origin) else {
                continue;
            };
            chunks.extend(footer.row_groups().iter().map(|row_group| Chunk {
                file,
                row_group,
                leaf: found.leaf,
                null_count: found.null_count(row_group),
                bounds: found.bounds(row_group, &context),
            }));
        }
        Self { ty: &column.ty, chunks, scale: 1.0 }
    }

    async fn estimate(&self, snapshot: &Snapshot, budget_bytes: &mut u64) -> ColumnStatistics {
        if self.chunks.is_empty() {
            return ColumnStatistics::default();
        }
        let filled: Vec<_> = self.chunks.iter().filter(|chunk| chunk.value_count() > 0.0).collect();
        let value_count = filled.iter().map(|chunk| chunk.value_count()).sum::<f64>() * self.scale;
        let bounds: Option<Vec<_>> = filled.iter().map(|chunk| chunk.bounds.as_ref()).collect();
        let bounds =
            bounds.and_then(|bounds| enclose(bounds.into_iter().map(|(min, max)| (min, max))));
        let null_count: Option<f64> =
            self.chunks.iter().map(|chunk| Some(chunk.null_count? as f64)).sum();

        let (mut distinct, mut average_bytes) = (filled.is_empty().then_some(0.0), None);
        if let Some(first) = filled.first() {
            let dictionary = first.dictionary(snapshot, budget_bytes).await;
            let other = match filled.len() / 2 {
                middle @ 1.. if dictionary.is_some() => {
                    filled[middle].dictionary(snapshot, budget_bytes).await
                }
                _ => None,
            };
            let groups = value_count / first.value_count();
            let chunk = first.row_group.column(first.leaf);
            let stated = chunk.statistics().and_then(|statistics| statistics.distinct_count_opt());
            distinct = match &dictionary {
                Some(dictionary) => {
                    Some(extrapolate(dictionary, other.as_ref(), groups, value_count))
                }
                None => stated
                    .map(|stated| stated as f64 * groups.powf(stated as f64 / first.value_count())),
            };
            if self.ty.is_string() || *self.ty == Type::Binary {
                let plain_bytes = chunk.uncompressed_size() as f64 / first.value_count();
                average_bytes = Some(dictionary.map_or(plain_bytes, |sample| sample.average_bytes));
            }
        }
        let possible = bounds.as_ref().and_then(|(min, max)| values_between(min, max));
        let distinct = distinct.into_iter().chain(possible).reduce(f64::min);
        let (min, max) = bounds.unzip();
        ColumnStatistics {
            distinct_count: distinct.map(|distinct| distinct.min(value_count).round() as u64),
            null_count: null_count.map(|nulls| (nulls * self.scale).round() as u64),
            min,
            max,
            average_bytes,
            ..ColumnStatistics::default()
        }
    }
}

/// The distinct values of a column that is `groups` times as long as the chunk of `first`.
fn extrapolate(
    first: &DictionarySample,
    other: Option<&DictionarySample>,
    groups: f64,
    value_count: f64,
) -> f64 {
    let distinct = first.value_count as f64;
    let if_disjoint = if first.is_full { value_count } else { distinct * groups };
    match other {
        // The share of the first's values in the other is the other's share of all values.
        Some(other) => {
            (other.value_count as f64 / first.share_in(other)).min(if_disjoint).max(distinct)
        }
        None if first.is_full => value_count,
        None => distinct * groups.powf(distinct * groups / value_count),
    }
}

fn values_between(min: &Value, max: &Value) -> Option<f64> {
    let whole = |value: &Value| match *value {
        Value::Boolean(value) => Some(i128::from(value)),
        Value::Int(value) | Value::Timestamp(value) => Some(value.into()),
        Value::Date(days) => Some(days.into()),
        Value::Decimal(digits) => Some(digits),
        _ => None,
    };
    Some(whole(max)?.abs_diff(whole(min)?) as f64 + 1.0)
}
