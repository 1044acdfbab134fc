//! SHOW TABLE STATS, SHOW PARTITIONS and DROP STATS. In a result, -1 means unknown.

use std::collections::{BTreeSet, HashSet};

use nyala_catalog::{ComputedStatistics, Layout, Table, Tier};
use nyala_storage::Snapshot;
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::PartitionFilter;
use nyala_types::{Field, Type, Value, text};

use super::show::NO_ERASURE_CODING;
use super::{alter, lookup, partitions};
use crate::Result;
use crate::compute_stats::by_hand;
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::units::format_bytes;

/// The table property that asks for the column `Extrap #Rows`.
const EXTRAPOLATION: &str = "impala.enable.stats.extrapolation";

pub(super) async fn drop(
    cx: &StatementContext,
    path: &[Ident],
    filter: Option<PartitionFilter>,
) -> Result<Rows> {
    let table = lookup::base_table(cx, path, "DROP STATS").await?;
    let picked: Option<HashSet<_>> = match filter {
        Some(filter) => {
            let indexes = partitions::picked_partitions(cx, &table, filter, false).await?;
            Some(indexes.into_iter().map(|index| &table.partitions[index].values).collect())
        }
        None => None,
    };
    let forget = |current: &mut Table| {
        let Some(picked) = &picked else {
            current.forget_statistics();
            return Ok(());
        };
        for partition in &mut current.partitions {
            if picked.contains(&partition.values) {
                partition.has_incremental_statistics = false;
            }
        }
        Ok(())
    };
    alter::apply(cx, &table, forget).await?;
    if picked.is_none() {
        by_hand::hold(cx, &table.name).await;
    }
    Ok(Rows::summary("Stats have been dropped."))
}

/// Such as `24.56KB`.
pub(super) fn format_size(bytes: u64) -> String {
    format_bytes(bytes).replace(' ', "")
}

pub(super) fn count(known: Option<u64>) -> Value {
    Value::Int(known.map_or(-1, u64::cast_signed))
}

#[derive(Clone, Copy, Default)]
struct Usage {
    files: u64,
    bytes: u64,
    /// In this node's column cache.
    cached_bytes: u64,
}

/// A row for each partition and one for their total, or one row if there are no partition keys.
/// With `picked`, only those partitions are shown and summed.
pub(super) async fn of_table(
    cx: &StatementContext,
    snapshot: &Snapshot,
    picked: Option<&BTreeSet<usize>>,
) -> Rows {
    let table = &*cx.engine.upkeep.applied(&snapshot.table).await;
    let is_picked = |index: usize| picked.is_none_or(|picked| picked.contains(&index));
    let mut total = Usage::default();
    let mut usages = vec![total; table.partitions.len()];
    let files = snapshot.files.iter().zip(cx.engine.storage.column_cache.bytes_of_files(snapshot));
    for (file, cached_bytes) in files.filter(|(file, _)| file.partition.is_none_or(is_picked)) {
        for usage in file.partition.map(|index| &mut usages[index]).into_iter().chain([&mut total])
        {
            usage.files += 1;
            usage.bytes += file.bytes;
            usage.cached_bytes +=
                if table.pinned_in(file.partition).is_some() { cached_bytes } else { 0 };
        }
    }
    let keys = table.partition_keys();
    let shown = table.partitions.iter().enumerate().filter(|(index, _)| is_picked(*index));
    let mut rows = Vec::new();
    for (index, partition) in shown.clone() {
        let labels = partition.values.iter().zip(keys).map(|(value, key)| {
            let mut label = Vec::new();
            text::write_value(&mut label, value, &key.ty);
            Value::string(label)
        });
        let details = details(
            Some(&partition.layout),
            (table.pinned_in(Some(index)), usages[index]),
            partition.has_incremental_statistics,
        );
        rows.push(
            labels.chain(sizes(table, partition.row_count, usages[index])).chain(details).collect(),
        );
    }
    let row_count = match picked {
        Some(_) => {
            shown.filter_map(|(_, partition)| partition.row_count).reduce(u64::saturating_add)
        }
        None => table.statistics.row_count,
    };
    let labels = (0..keys.len()).map(|index| Value::string(if index == 0 { "Total" } else { "" }));
    let details =
        details(keys.is_empty().then_some(&table.layout), (table.pinned_in(None), total), false);
    rows.push(labels.chain(sizes(table, row_count, total)).chain(details).collect());

    let extrapolated = table.is_enabled(EXTRAPOLATION).then_some("Extrap #Rows");
    let counts = ["#Rows"].into_iter().chain(extrapolated).chain(["#Files"]);
    #[rustfmt::skip]
    let text_columns = [
        "Size", "Bytes Cached", "Cache Replication", "Format", "Incremental stats", "Location",
        "EC Policy",
    ];
    let fields = (keys.iter().map(|key| Field::new(&key.name, Type::String)))
        .chain(counts.map(|name| Field::new(name, Type::BigInt)))
        .chain(text_columns.map(|name| Field::new(name, Type::String)));
    Rows::new(fields.collect(), &rows)
}

fn sizes(table: &Table, row_count: Option<u64>, usage: Usage) -> impl Iterator<Item = Value> {
    let extrapolated =
        table.is_enabled(EXTRAPOLATION).then(|| extrapolate(&table.statistics, usage.bytes));
    let counts = [row_count].into_iter().chain(extrapolated).chain([Some(usage.files)]);
    counts.map(count).chain([Value::string(format_size(usage.bytes))])
}

/// The rows in so many bytes, if they are like those that were counted.
fn extrapolate(counted: &ComputedStatistics, bytes: u64) -> Option<u64> {
    if bytes == 0 {
        return Some(0);
    }
    let rows = counted.row_count.filter(|rows| *rows > 0 && counted.file_bytes > 0)?;
    Some((bytes as f64 * rows as f64 / counted.file_bytes as f64).round().max(1.0) as u64)
}

/// The total has no layout.
fn details(
    layout: Option<&Layout>,
    (pin, usage): (Option<Tier>, Usage),
    is_incremental: bool,
) -> [Value; 6] {
    let bytes = &*format_size(usage.cached_bytes);
    let cells =
        layout.map_or([bytes, "", "", "", "", ""], |Layout { location, format, .. }| {
            let incremental = if is_incremental { "true" } else { "false" };
            let [bytes, tier] = pin.map_or(["NOT CACHED"; 2], |tier| [bytes, tier.name()]);
            [bytes, tier, format.name(), incremental, location, NO_ERASURE_CODING]
        });
    cells.map(Value::string)
}
