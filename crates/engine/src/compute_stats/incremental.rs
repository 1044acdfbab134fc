//! COMPUTE INCREMENTAL STATS: reads some partitions, and combines what is known of all of them.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use itertools::Itertools;
use nyala_catalog::{
    Column, ColumnStatistics, ComputedStatistics, FileSummary, PartitionStatistics,
    StatisticsByPartition, Table,
};
use nyala_storage::Snapshot;
use nyala_syntax::quote_name;
use nyala_types::{Type, Value};

use super::measure::Measurer;
use super::{Findings, PartitionFindings};
use crate::Result;
use crate::definition::{has_varying_width, key_literal};

/// Each partition of the table is compared with each that a query names.
const PARTITIONS_PER_QUERY: usize = 1000;

/// Reads the `picked` partitions, or else those whose statistics are missing or out of date.
/// `None` if the table has partitions, but none to read.
pub(super) async fn measure(
    measurer: &Measurer<'_>,
    snapshot: &Snapshot,
    picked: Option<BTreeSet<usize>>,
) -> Result<Option<Findings>> {
    let (table, catalog) = (measurer.table, &measurer.cx.engine.catalog);
    let missing = || nyala_catalog::Error::NoSuchTable(table.name.clone());
    let id = catalog.versioned_table(&table.name).await?.ok_or_else(missing)?.revision.id;
    let mut stored = catalog.partition_statistics(&id).await?;
    let mut known: Vec<_> = (table.partitions.iter())
        .map(|partition| {
            let statistics = stored.remove(&table.partition_name(&partition.values));
            statistics.filter(|_| partition.has_incremental_statistics)
        })
        .collect();
    let to_read =
        picked.map_or_else(|| outdated(measurer.columns, snapshot, &known), Vec::from_iter);
    if to_read.is_empty() && !known.is_empty() {
        return Ok(None);
    }
    let changed = read(measurer, snapshot, &to_read, &mut known).await?;
    measurer.query.begin_commit()?;
    catalog.save_partition_statistics(&id, &changed).await?;

    let partitions = to_read.into_iter().map(|index| {
        let values = &table.partitions[index].values;
        let found = PartitionFindings {
            row_count: known[index].as_ref().map_or(0, |known| known.row_count),
            is_incremental: true,
            has_new_sketches: changed.contains_key(&table.partition_name(values)),
        };
        (values.clone(), found)
    });
    let partitions = partitions.collect();
    let known: Vec<_> = known.into_iter().flatten().collect();
    Ok(Some(Findings { table: combine_all(measurer.columns, &known), partitions }))
}

/// The indexes of the partitions whose files have changed, or of which a column is not `known`.
pub(super) fn outdated(
    columns: &[&Column],
    snapshot: &Snapshot,
    known: &[Option<PartitionStatistics>],
) -> Vec<usize> {
    let files = summarize_files(snapshot);
    let is_current = |index: usize| {
        known[index].as_ref().is_some_and(|known| {
            known.files == files[index]
                && columns.iter().all(|column| of_column(known, column).is_some())
        })
    };
    (0..known.len()).filter(|&index| !is_current(index)).collect()
}

/// Brings what is `known` of these partitions up to date. Gives those that have changed.
pub(super) async fn read(
    measurer: &Measurer<'_>,
    snapshot: &Snapshot,
    indexes: &[usize],
    known: &mut [Option<PartitionStatistics>],
) -> Result<StatisticsByPartition> {
    let (table, files, mut changed) =
        (measurer.table, summarize_files(snapshot), StatisticsByPartition::new());
    for indexes in indexes.chunks(PARTITIONS_PER_QUERY) {
        let mut measured = measurer.sketches(&condition(table, indexes)).await?;
        for &index in indexes {
            let values = &table.partitions[index].values;
            let mut new = measured.remove(values).unwrap_or_else(|| measurer.empty_sketches());
            new.files = files[index];
            // Columns that were not asked for this time still hold, if the files are the same.
            if let Some(old) = known[index].as_ref().filter(|old| old.files == new.files) {
                new.columns = old.columns.clone().into_iter().chain(new.columns).collect();
            }
            if known[index].as_ref() != Some(&new) {
                changed.insert(table.partition_name(values), new.clone());
            }
            known[index] = Some(new);
        }
    }
    Ok(changed)
}

pub(super) fn combine_all(
    columns: &[&Column],
    known: &[PartitionStatistics],
) -> ComputedStatistics {
    ComputedStatistics {
        row_count: Some(known.iter().map(|partition| partition.row_count).sum()),
        file_bytes: known.iter().map(|partition| partition.files.bytes).sum(),
        columns: columns
            .iter()
            .map(|column| (column.name.clone(), combine(column, known)))
            .collect(),
    }
}

pub(super) fn summarize_files(snapshot: &Snapshot) -> Vec<FileSummary> {
    let mut summaries = vec![FileSummary::default(); snapshot.table.partitions.len()];
    for file in &snapshot.files {
        let Some(summary) = file.partition.map(|index| &mut summaries[index]) else { continue };
        summary.count += 1;
        summary.bytes += file.bytes;
        let latest = file.deletes.as_deref().unwrap_or(file);
        summary.newest_micros = summary.newest_micros.max(latest.modified_micros);
    }
    summaries
}

fn condition(table: &Table, indexes: &[usize]) -> String {
    let test = |(key, value): (&Column, &Value)| {
        format!("{} <=> {}", quote_name(&key.name), key_literal(value, &key.ty))
    };
    let keys = |&index: &usize| table.partition_keys().iter().zip(&table.partitions[index].values);
    indexes.iter().map(|index| keys(index).map(test).join(" AND ")).join(" OR ")
}

/// The column's statistics and sketch, unless its type has changed since they were found.
fn of_column<'a>(
    partition: &'a PartitionStatistics,
    column: &Column,
) -> Option<(&'a ColumnStatistics, &'a str)> {
    let known = partition.columns.get(&column.name).filter(|known| known.ty == column.ty)?;
    Some((&known.statistics, &known.sketch))
}

fn combine(column: &Column, partitions: &[PartitionStatistics]) -> ColumnStatistics {
    // For each partition: the number of its values that are not NULL, its statistics and its sketch.
    let parts: Vec<_> = (partitions.iter())
        .filter_map(|partition| {
            let (statistics, sketch) = of_column(partition, column)?;
            Some((partition.row_count - statistics.null_count.unwrap_or(0), statistics, sketch))
        })
        .collect();
    let statistics = || parts.iter().map(|(_, statistics, _)| *statistics);
    let sum = |count: fn(&ColumnStatistics) -> Option<u64>| statistics().filter_map(count).sum();
    // A partition that has values but no bound leaves the table without one.
    let extreme = |bound: fn(&ColumnStatistics) -> &Option<Value>, order: Ordering| {
        let bounds =
            parts.iter().filter(|(present, ..)| *present > 0).map(|part| bound(part.1).as_ref());
        let bounds: Vec<_> = bounds.collect::<Option<_>>()?;
        bounds.into_iter().reduce(|a, b| if b.compare(a) == Some(order) { b } else { a }).cloned()
    };
    let present: u64 = parts.iter().map(|(present, ..)| present).sum();
    let distinct = nyala_functions::distinct_in_sketches(parts.iter().map(|(.., sketch)| *sketch));
    let bytes: f64 = (parts.iter())
        .map(|(present, statistics, _)| *present as f64 * statistics.average_bytes.unwrap_or(0.0))
        .sum();
    let (varies, is_boolean) = (has_varying_width(&column.ty), column.ty == Type::Boolean);
    ColumnStatistics {
        distinct_count: distinct.map(|distinct| distinct.min(present)),
        null_count: Some(sum(|part| part.null_count)),
        min: extreme(|part| &part.min, Ordering::Less),
        max: extreme(|part| &part.max, Ordering::Greater),
        average_bytes: varies.then(|| if present == 0 { 0.0 } else { bytes / present as f64 }),
        max_bytes: varies
            .then(|| statistics().filter_map(|part| part.max_bytes).max().unwrap_or(0)),
        true_count: is_boolean.then(|| sum(|part| part.true_count)),
        false_count: is_boolean.then(|| sum(|part| part.false_count)),
        distribution: None,
    }
}
