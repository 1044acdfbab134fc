//! Brings one table's automatic statistics up to date.
//!
//! Rows are always counted exactly, in the partitions that have changed. Columns are measured in the
//! same pass, unless that would read more than COMPUTE_STATS_MIN_SAMPLE_SIZE: then on a sample.

use std::sync::Arc;

use nyala_catalog::{
    Column, ComputedStatistics, FileSummary, Findings, PartitionStatistics, SketchedColumn,
    StatisticsByPartition, Table,
};
use nyala_history::now_micros;
use nyala_syntax::ast::TableSample;

use super::measure::{Distinct, Measurer};
use super::upkeep::{AutoStats, Outdated, format_digest};
use super::{estimate, incremental, measure_sample, total_bytes};
use crate::estimate::Estimate;
use crate::statement::StatementContext;
use crate::{Error, Query, Result};

pub(super) const POOL: &str = "root.statistics";
/// A sample is taken again once this share of the table has changed.
const RESAMPLED_SHARE: f64 = 0.1;

pub(super) async fn run(
    cx: &StatementContext,
    query: &Arc<Query>,
    outdated: Outdated,
) -> Result<()> {
    let Outdated { snapshot, standing, columns, digest } = outdated;
    let (table, columns) = (&*snapshot.table, Vec::from_iter(&columns));
    let statistics = cx.engine.storage.statistics(&snapshot).await?;
    let is_small = statistics.row_count < cx.options.exec_single_node_rows_threshold.into()
        || cx.engine.reach_of(query, false).groups.is_empty();
    let estimate = estimate(cx, &statistics, &columns);
    // As a long statement, it runs on the threads that give way to short ones.
    let time = estimate.time.max(cx.engine.threads.max_short_time() * 2);
    let admitted = cx.admit(query, Estimate { time, ..estimate }, is_small).await?;
    let measurer = Measurer { cx, query, admitted: &admitted, table, columns: &columns };

    let mut stored = cx.engine.upkeep.store.partitions(&table.name).await?;
    let names = Vec::from_iter(table.partitions.iter().map(|it| table.partition_name(&it.values)));
    let format_digest = format_digest(table);
    let is_same_table =
        standing.findings.as_ref().is_some_and(|it| it.format_digest == format_digest);
    let mut known =
        Vec::from_iter(names.iter().map(|name| stored.remove(name).filter(|_| is_same_table)));
    let (files, sizes) = (summary_of(&snapshot), incremental::summarize_files(&snapshot));
    let outdated_bytes = match table.partition_key_count {
        0 => files.bytes,
        _ => incremental::outdated(&columns, &snapshot, &known)
            .iter()
            .map(|at| sizes[*at].bytes)
            .sum(),
    };
    let is_large = outdated_bytes > cx.options.compute_stats_min_sample_size;
    let counter = Measurer { columns: if is_large { &[] } else { &columns }, ..measurer };

    let before =
        standing.findings.as_deref().filter(|_| is_same_table).cloned().unwrap_or_default();
    let mut findings = Findings {
        created_unix_seconds: table.created_unix_seconds,
        format_digest,
        digest,
        computed_micros: now_micros(),
        changed_bytes: if is_large {
            before.changed_bytes + changed_bytes(&snapshot, before.whole.files)
        } else {
            0
        },
        whole: PartitionStatistics { files, ..before.whole.clone() },
        ..Findings::default()
    };
    let (counted, changed) = if table.partition_key_count == 0 {
        (counter.whole_table("", Distinct::Count).await?, StatisticsByPartition::new())
    } else {
        let to_read = incremental::outdated(counter.columns, &snapshot, &known);
        let changed = incremental::read(&counter, &snapshot, &to_read, &mut known).await?;
        let known: Vec<_> = known.into_iter().flatten().collect();
        findings.partition_rows =
            names.into_iter().zip(known.iter().map(|it| it.row_count)).collect();
        (incremental::combine_all(counter.columns, &known), changed)
    };
    findings.whole.row_count = counted.row_count.unwrap_or(0);
    adopt_columns(&mut findings, counted, table);
    let removed = Vec::from_iter(stored.into_keys());
    let Some(version) = save(cx, table, standing.version, &findings, (&changed, &removed)).await?
    else {
        return Ok(());
    };

    let is_known = |column: &&Column| {
        findings.whole.columns.get(&column.name).is_some_and(|it| it.ty == column.ty)
    };
    let has_drifted = findings.changed_bytes as f64 > RESAMPLED_SHARE * files.bytes as f64;
    if is_large && !columns.is_empty() && (has_drifted || !columns.iter().all(is_known)) {
        let sample = TableSample { percent: 1, seed: None, at: Default::default() };
        adopt_columns(
            &mut findings,
            measure_sample(&measurer, &snapshot, sample).await?.table,
            table,
        );
        findings.changed_bytes = 0;
        save(cx, table, version, &findings, (&StatisticsByPartition::new(), &[])).await?;
    }
    Ok(())
}

fn summary_of(snapshot: &nyala_storage::Snapshot) -> FileSummary {
    let newest_micros = snapshot.files.iter().map(|file| file.modified_micros).max().unwrap_or(0);
    FileSummary { count: snapshot.files.len() as u64, bytes: total_bytes(snapshot), newest_micros }
}

/// Of the files that have come and gone since there were those `before`.
fn changed_bytes(snapshot: &nyala_storage::Snapshot, before: FileSummary) -> u64 {
    let new = snapshot.files.iter().filter(|file| file.modified_micros > before.newest_micros);
    let new_bytes: u64 = new.map(|file| file.bytes).sum();
    new_bytes + (total_bytes(snapshot) - new_bytes).abs_diff(before.bytes)
}

/// Partitions' statistics add up to no histogram, so one that COMPUTE STATS has made stays for as
/// long as plans would have used it.
fn adopt_columns(findings: &mut Findings, mut measured: ComputedStatistics, table: &Table) {
    let growth = findings.whole.row_count as f64 / table.statistics.row_count.unwrap_or(0) as f64;
    for Column { name, ty, .. } in table.data_columns() {
        let Some(mut statistics) = measured.columns.remove(name) else { continue };
        let earlier = table.statistics.columns.get(name).and_then(|it| it.distribution.clone());
        statistics.distribution =
            statistics.distribution.or(earlier.filter(|_| (0.8..1.25).contains(&growth)));
        let column = SketchedColumn { ty: ty.clone(), statistics, sketch: String::new() };
        findings.whole.columns.insert(name.clone(), column);
    }
}

/// `None` if a user has meanwhile set, dropped or outdated them.
async fn save(
    cx: &StatementContext,
    table: &Table,
    version: i64,
    findings: &Findings,
    (changed, removed): (&StatisticsByPartition, &[String]),
) -> Result<Option<i64>> {
    let engine = &cx.engine;
    let saved = engine
        .upkeep
        .store
        .save((&table.name, version), (findings, None), changed, removed)
        .await?;
    if saved.is_some() && engine.upkeep.mode == AutoStats::Shared && !engine.is_read_only {
        let share = |current: &mut Table| {
            if current.columns == table.columns {
                findings.apply(current);
            }
            Ok::<_, Error>(())
        };
        engine.storage.alter_table(&table.name, share).await?;
    }
    Ok(saved)
}
