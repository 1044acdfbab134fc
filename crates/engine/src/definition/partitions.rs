//! ALTER TABLE ADD PARTITION, DROP PARTITION and RECOVER PARTITIONS.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use nyala_catalog::{Partition, Table};
use nyala_storage::{ARCHIVE_LOCATION, Disposal};
use nyala_syntax::statement::{FormatName, NewPartition, PartitionFilter, PartitionSpec};
use nyala_syntax::{quote_string, type_sql};
use nyala_types::{Type, Value, text};
use tokio::task::block_in_place;

use super::lookup::{error_at, require_partitioned, unknown};
use super::{alter, caching, layout, partition_filter, ranges};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Error, Result, planning};

pub(super) async fn add(
    cx: &StatementContext,
    table: &Table,
    requested: &[NewPartition],
    if_not_exists: bool,
    format: Option<&FormatName>,
) -> Result<Rows> {
    let mut partitions = Vec::new();
    let mut seen = HashSet::new();
    for NewPartition { spec, location, caching } in requested {
        let mut partition = table.new_partition(values_of(cx, table, spec)?);
        let refuse = |problem| {
            let message = format!("{problem}: ({})", describe(table, &partition.values));
            Err(error_at(spec[0].0.at, message))
        };
        if !seen.insert(partition.values.clone()) {
            return refuse("Duplicate partition spec");
        }
        match table.partition(&partition.values) {
            Some(_) if if_not_exists => continue,
            Some(_) => return refuse("Partition spec already exists"),
            None => {}
        }
        if table.is_keyed() && (location.is_some() || format.is_some()) {
            return refuse(
                "A partition of a primary-key table cannot have its own location or format",
            );
        }
        if let Some(location) = location {
            partition.layout.location = layout::location_for(cx, table, location).await?;
        }
        if let Some(name) = format {
            layout::set_format(&mut partition.layout, name)?;
        }
        caching
            .iter()
            .try_for_each(|it| caching::pin_partition(&mut partition, table.pinned_in(None), it))?;
        partitions.push(partition);
    }
    for partition in &partitions {
        cx.engine.storage.create_folder(&partition.layout.location).await?;
    }
    register(cx, table, &partitions, if_not_exists).await?;
    Ok(Rows::summary("New partition has been added to the table."))
}

pub(super) async fn recover(cx: &StatementContext, table: &Table) -> Result<Rows> {
    require_partitioned(table)?;
    let mut found = cx.engine.storage.discover_partitions(table).await?;
    ranges::keep_addable(cx, table, &mut found.partitions);
    found.warnings.into_iter().for_each(|warning| cx.query.functions.warn(warning));
    register(cx, table, &found.partitions, true).await?;
    Ok(Rows::summary("Partitions have been recovered."))
}

/// Adds all the partitions or none. Another statement may have added some since `table` was read.
pub(super) async fn register(
    cx: &StatementContext,
    table: &Table,
    partitions: &[Partition],
    skip_existing: bool,
) -> Result<()> {
    let add = |current: &mut Table| {
        let is_skipped =
            |new: &&Partition| skip_existing && current.partition(&new.values).is_some();
        let added: Vec<_> = partitions.iter().filter(|new| !is_skipped(new)).cloned().collect();
        ranges::check_addition(current, &added)?;
        current.partitions.extend(added);
        Ok(())
    };
    alter::apply(cx, table, add).await
}

pub(super) async fn drop(
    cx: &StatementContext,
    table: &Table,
    filter: PartitionFilter,
    if_exists: bool,
    disposal: Disposal,
) -> Result<Rows> {
    let picked = picked_partitions(cx, table, filter, if_exists).await?;
    let values = picked.into_iter().map(|index| table.partitions[index].values.clone());
    let count =
        cx.engine.storage.drop_partitions_to(&table.name, values.collect(), disposal).await?;
    Ok(Rows::summary(format!("Dropped {count} partition(s).")))
}

pub(super) async fn archive(cx: &StatementContext, table: &Table) -> Result<Rows> {
    let outcome = cx.engine.storage.archive(&table.name, chrono::Utc::now()).await?;
    let outcome = outcome.ok_or_else(|| {
        Error::analysis(format!("{} has no archive policy. Set {ARCHIVE_LOCATION}", table.name))
    })?;
    outcome.warnings.iter().for_each(|warning| cx.query.functions.warn(warning));
    Ok(Rows::summary(format!("Archived {} partition(s).", outcome.moved_partitions)))
}

/// Indexes into the table's partitions. A filter that names one partition must find it.
pub(crate) async fn picked_partitions(
    cx: &StatementContext,
    table: &Table,
    filter: PartitionFilter,
    if_exists: bool,
) -> Result<BTreeSet<usize>> {
    let at = filter[0].at;
    let must_exist = !if_exists && partition_filter::names_one(table, &filter);
    let picked = partition_filter::matching(cx, table, filter).await?;
    if must_exist && picked.is_empty() {
        return Err(error_at(at, "No matching partition(s) found."));
    }
    Ok(picked)
}

/// SQL for a key's value, which needs no further cast.
pub(crate) fn key_literal(value: &Value, ty: &Type) -> String {
    let quoted = match value {
        Value::Null | Value::Boolean(_) | Value::Int(_) => return text::display(value, ty),
        Value::Bytes(bytes) if str::from_utf8(bytes).is_err() => {
            format!("unhex('{:02x}')", bytes.iter().format(""))
        }
        _ => quote_string(&text::display(value, ty)),
    };
    if *ty == Type::String { quoted } else { format!("CAST({quoted} AS {})", type_sql(ty)) }
}

/// The values of the partition that `spec` names, in the order of the keys.
pub(super) fn values_of(
    cx: &StatementContext,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<Value>> {
    require_partitioned(table)?;
    let keys = table.partition_keys();
    let mut values = vec![None; keys.len()];
    for (name, expr) in spec {
        let Some(index) = keys.iter().position(|key| key.name == name.name) else {
            let message =
                format!("Partition column '{}' not found in table: {}", name.name, table.name);
            return Err(unknown(name, message, keys.iter().map(|key| key.name.as_str())));
        };
        let value = block_in_place(|| planning::constant(cx, expr, &keys[index].ty))?;
        if values[index].replace(value).is_some() {
            return Err(error_at(name.at, format!("Duplicate partition key name: {}", name.name)));
        }
    }
    let Some(values) = values.into_iter().collect::<Option<Vec<_>>>() else {
        let message = format!(
            "Items in partition spec must exactly match the partition columns in the table \
             definition: {} ({} vs {})",
            table.name,
            spec.len(),
            keys.len()
        );
        return Err(error_at(spec[0].0.at, message));
    };
    Ok(table.canonical_partition_values(&values)?)
}

fn describe(table: &Table, values: &[Value]) -> String {
    let pairs = table.partition_keys().iter().zip(values);
    pairs.map(|(key, value)| format!("{}={}", key.name, text::display(value, &key.ty))).join(", ")
}
