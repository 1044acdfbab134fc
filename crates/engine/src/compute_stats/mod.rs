//! COMPUTE STATS, as generated queries over the table.

mod automatic;
pub(crate) mod by_hand;
mod distribution;
mod incremental;
mod measure;
pub(crate) mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use nyala_catalog::{Column, ComputedStatistics, Table, TableStatistics};
use nyala_storage::Snapshot;
use nyala_syntax::ast::TableSample;
use nyala_syntax::statement::ComputeStats;
use nyala_types::Value;

use self::measure::{Distinct, Measurer};
use crate::estimate::Estimate;
use crate::rows::Rows;
use crate::statement::{StatementContext, max_streams};
use crate::{Error, Query, Result, definition};

/// What is to be stored.
struct Findings {
    /// Columns that were not measured keep the statistics that they have.
    table: ComputedStatistics,
    /// By the values of their keys.
    partitions: HashMap<Vec<Value>, PartitionFindings>,
}

struct PartitionFindings {
    row_count: u64,
    is_incremental: bool,
    /// Whether its incremental statistics differ from those that it had.
    has_new_sketches: bool,
}

/// For the sketch and the sample of one column.
const MEASURING_BYTES: u64 = 1 << 20;
const NANOS_PER_VALUE: u64 = 15;

pub(crate) async fn run(
    cx: &StatementContext,
    query: &Arc<Query>,
    request: &ComputeStats,
) -> Result<()> {
    let table = definition::base_table(cx, &request.table, "COMPUTE STATS").await?;
    let snapshot = definition::all_files(cx, &table).await?;
    let table = &*snapshot.table;
    let columns: Vec<&Column> = match &request.columns {
        Some(names) => (names.iter().unique_by(|name| &name.name))
            .map(|name| definition::measurable_column(table, name))
            .try_collect()?,
        None => table.data_columns().iter().filter(|column| !column.ty.is_nested()).collect(),
    };
    let picked = match request.partition.clone() {
        Some(filter) => Some(definition::picked_partitions(cx, table, filter, false).await?),
        None => None,
    };
    query.set_fields(Rows::summary_fields())?;
    query.announce_planned();
    let statistics = cx.engine.storage.statistics(&snapshot).await?;
    let is_small = table.has_files()
        && statistics.row_count < cx.options.exec_single_node_rows_threshold.into();
    let admitted = cx.admit(query, estimate(cx, &statistics, &columns), is_small).await?;

    let measurer = Measurer { cx, query, admitted: &admitted, table, columns: &columns };
    let is_picked = |index: &usize| picked.as_ref().is_none_or(|picked| picked.contains(index));
    let partitions =
        (0..table.partitions.len()).filter(is_picked).map(|at| &table.partitions[at].values);
    let part = by_hand::Part {
        has_row_count: picked.is_none(),
        columns: columns.iter().filter(|_| picked.is_none()).map(|it| it.name.as_str()).collect(),
        partitions: partitions.filter(|_| request.sample.is_none()).collect(),
        holds: false,
    };
    let findings = if request.incremental && table.partition_key_count > 0 {
        incremental::measure(&measurer, &snapshot, picked).await?
    } else if let Some(sample) = request.sample {
        Some(measure_sample(&measurer, &snapshot, sample).await?)
    } else {
        Some(measure_whole(&measurer, &snapshot).await?)
    };
    let summary = match findings {
        Some(findings) => {
            query.begin_commit()?;
            let store = |current: &mut Table| findings.store(current, table);
            let partitions = cx.engine.storage.alter_table(&table.name, store).await?;
            format!("Updated {partitions} partition(s) and {} column(s).", columns.len())
        }
        None => "No partitions selected for incremental stats update.".to_owned(),
    };
    if request.columns.is_some() || request.partition.is_some() {
        by_hand::amend(cx, &table.name, part).await;
    } else {
        by_hand::hold_for(cx, &snapshot).await;
    }
    query.send(Rows::summary(summary).batch).await;
    Ok(())
}

fn estimate(cx: &StatementContext, statistics: &TableStatistics, columns: &[&Column]) -> Estimate {
    let (names, count) = (columns.iter().map(|column| column.name.as_str()), columns.len() as u64);
    Estimate {
        bytes: statistics.reading_bytes(names, max_streams(&cx.options)) + count * MEASURING_BYTES,
        time: Duration::from_nanos(statistics.row_count.saturating_mul(count * NANOS_PER_VALUE)),
        ..Estimate::default()
    }
}

fn total_bytes(snapshot: &Snapshot) -> u64 {
    snapshot.files.iter().map(|file| file.bytes).sum()
}

async fn measure_whole(measurer: &Measurer<'_>, snapshot: &Snapshot) -> Result<Findings> {
    let rows = measurer.partition_rows().await?;
    let partitions = snapshot.table.partitions.iter().map(|partition| {
        let row_count = rows.get(&partition.values).copied().unwrap_or(0);
        let found = PartitionFindings { row_count, is_incremental: false, has_new_sketches: false };
        (partition.values.clone(), found)
    });
    let partitions = partitions.collect();
    let table = measurer.whole_table("", Distinct::Count).await?;
    Ok(Findings {
        table: ComputedStatistics { file_bytes: total_bytes(snapshot), ..table },
        partitions,
    })
}

/// Scales the counts up by the share of the bytes that was read. Partitions keep theirs.
async fn measure_sample(
    measurer: &Measurer<'_>,
    snapshot: &Snapshot,
    sample: TableSample,
) -> Result<Findings> {
    let (cx, file_bytes) = (measurer.cx, total_bytes(snapshot));
    let least =
        (cx.options.compute_stats_min_sample_size as f64 * 100.0 / file_bytes as f64).ceil();
    let percent = f64::from(sample.percent).max(least).clamp(1.0, 100.0) as u8;
    let seed = sample.seed.unwrap_or(cx.query.functions.start_micros);
    let sampled_bytes = total_bytes(&snapshot.sampled(percent, 0, seed));
    if sampled_bytes == file_bytes {
        return measure_whole(measurer, snapshot).await;
    }
    let share = sampled_bytes as f64 / file_bytes as f64;
    let clause = format!(" TABLESAMPLE SYSTEM({percent}) REPEATABLE({seed})");
    let mut table = measurer.whole_table(&clause, Distinct::Extrapolate(share)).await?;
    let counts = table.columns.values_mut().flat_map(|column| {
        [&mut column.null_count, &mut column.true_count, &mut column.false_count]
    });
    for count in counts.chain([&mut table.row_count]).flatten() {
        *count = (*count as f64 / share).round() as u64;
    }
    Ok(Findings { table: ComputedStatistics { file_bytes, ..table }, partitions: HashMap::new() })
}

impl Findings {
    /// Gives the number of partitions that changed. As in Impala, a table without any counts as one.
    fn store(&self, current: &mut Table, measured: &Table) -> Result<usize> {
        if current.columns != measured.columns {
            return Err(Error::Execution(format!(
                "The columns of {} changed while its statistics were computed",
                measured.name
            )));
        }
        let mut columns = std::mem::take(&mut current.statistics.columns);
        columns.extend(self.table.columns.clone());
        current.statistics = ComputedStatistics { columns, ..self.table };

        let mut changed = usize::from(current.partition_key_count == 0);
        for partition in &mut current.partitions {
            let Some(found) = self.partitions.get(&partition.values) else { continue };
            let old = (partition.row_count, partition.has_incremental_statistics);
            let new = (Some(found.row_count), found.is_incremental);
            changed += usize::from(old != new || found.has_new_sketches);
            (partition.row_count, partition.has_incremental_statistics) = new;
        }
        Ok(changed)
    }
}
