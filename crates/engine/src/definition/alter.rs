//! ALTER TABLE, ALTER VIEW, ALTER DATABASE and COMMENT ON.

use std::collections::HashSet;

use nyala_catalog::{
    Column, Database, Layout, NULL_MARKER_PROPERTY, Owner, Partition, RANGE_PROPERTY, Table,
    TableName,
};
use nyala_syntax::ast::{Ident, Position};
use nyala_syntax::statement::{
    self, ColumnChange, CommentSubject, DatabaseChange, PartitionFilter, PropertyChange, Setting,
    TableChange, ViewChange,
};

use super::create::check_name;
use super::lookup::{self, error_at, is_view};
use super::{
    column_statistics, columns, layout, partitions, primary_key, properties, ranges, sort_order,
    view,
};
use crate::compute_stats::by_hand;
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Error, Result, views};

const NEW_LOCATION: &str = "New location has been set.";

/// Scans take this from the table alone.
const ENCODING: &str = "serialization.encoding";

pub(super) async fn table(
    cx: &StatementContext,
    path: &[Ident],
    change: TableChange,
) -> Result<Rows> {
    let table = match super::hbase::allows(&change) {
        true => lookup::base_table(cx, path, "ALTER TABLE").await?,
        false => lookup::stored_table(cx, path, "ALTER TABLE").await?,
    };
    match change {
        TableChange::Columns(change) => change_columns(cx, &table, &change).await,
        TableChange::AddPartitions { partitions, if_not_exists, format } => {
            partitions::add(cx, &table, &partitions, if_not_exists, format.as_ref()).await
        }
        TableChange::DropPartitions { filter, if_exists, purge } => {
            partitions::drop(cx, &table, filter, if_exists, super::drop::disposal(purge)).await
        }
        TableChange::AddRange { range, if_not_exists } => {
            ranges::add(cx, &table, &range, if_not_exists).await
        }
        TableChange::DropRange { range, if_exists, purge } => {
            ranges::drop(cx, &table, &range, if_exists, super::drop::disposal(purge)).await
        }
        TableChange::ArchivePartitions => partitions::archive(cx, &table).await,
        TableChange::RecoverPartitions => partitions::recover(cx, &table).await,
        TableChange::Rename(new) => rename(cx, &table, &new).await,
        TableChange::SetOwner(owner) => set_owner(cx, &table, owner).await,
        TableChange::SortBy(sort_by) => {
            update(cx, &table, |table| sort_order::set(table, &sort_by)).await
        }
        TableChange::SetColumnStats { column, values } => {
            apply(cx, &table, |table| column_statistics::set(table, &column, &values)).await?;
            let part =
                by_hand::Part { columns: vec![&column.name], holds: true, ..Default::default() };
            by_hand::amend(cx, &table.name, part).await;
            Ok(Rows::summary("Updated 0 partition(s) and 1 column(s)."))
        }
        TableChange::Set { partitions: None, setting } => {
            set(cx, &table, setting, path[0].at).await
        }
        TableChange::Set { partitions: Some(filter), setting } => {
            set_of_partitions(cx, &table, filter, &setting).await
        }
    }
}

pub(super) async fn view(
    cx: &StatementContext,
    path: &[Ident],
    change: ViewChange,
) -> Result<Rows> {
    let view = lookup::existing_view(cx, path, "ALTER VIEW").await?;
    match change {
        ViewChange::Define(definition) => view::redefine(cx, &view, *definition, path[0].at).await,
        ViewChange::Rename(_) if views::is_materialized(&view) => Err(error_at(
            path[0].at,
            "A materialized view cannot be renamed. Drop it, and create it again",
        )),
        ViewChange::Rename(new) => rename(cx, &view, &new).await,
        ViewChange::SetOwner(owner) => set_owner(cx, &view, owner).await,
        ViewChange::Properties(change) => {
            update(cx, &view, |view| properties::change(view, &change)).await
        }
    }
}

pub(super) async fn database(
    cx: &StatementContext,
    name: &Ident,
    change: DatabaseChange,
) -> Result<Rows> {
    let change = |database: &mut Database| match &change {
        DatabaseChange::SetOwner(owner) => {
            database.owner = Owner { name: owner.name.clone(), is_role: owner.is_role };
            Ok(())
        }
        DatabaseChange::Properties(change) => {
            let owner = format!("database {}", database.name);
            properties::change_plain(&mut database.properties, change, &owner)
        }
    };
    update_database(cx, name, change).await
}

pub(super) async fn comment(
    cx: &StatementContext,
    subject: CommentSubject,
    text: Option<String>,
) -> Result<Rows> {
    let table = match subject {
        CommentSubject::Database(name) => {
            let comment = |database: &mut Database| {
                database.comment.clone_from(&text);
                Ok(())
            };
            return update_database(cx, &name, comment).await;
        }
        CommentSubject::Column { table, column } => {
            let table = lookup::existing_table(cx, &table).await?;
            return change_columns(cx, &table, &ColumnChange::Comment { column, text }).await;
        }
        CommentSubject::Table(path) => lookup::base_table(cx, &path, "COMMENT ON TABLE").await?,
        CommentSubject::View(path) => lookup::existing_view(cx, &path, "COMMENT ON VIEW").await?,
    };
    let comment = |table: &mut Table| {
        table.comment.clone_from(&text);
        Ok(())
    };
    update(cx, &table, comment).await
}

/// Changes the table as it is now, unless it is no longer the kind that `planned` was.
pub(super) async fn apply<T>(
    cx: &StatementContext,
    planned: &Table,
    mut change: impl FnMut(&mut Table) -> Result<T>,
) -> Result<T> {
    let key_types = |table: &Table| -> Vec<_> {
        table.partition_keys().iter().map(|key| (key.name.clone(), key.ty.clone())).collect()
    };
    let checked = |current: &mut Table| {
        if is_view(current) != is_view(planned)
            || current.owns_files() != planned.owns_files()
            || current.layout.location != planned.layout.location
            || key_types(current) != key_types(planned)
        {
            let message =
                format!("Table {} changed while the statement ran; run it again", planned.name);
            return Err(Error::Execution(message));
        }
        let placing = |table: &Table| {
            let columns =
                table.placing_columns().into_iter().map(|at| table.columns[at].name.clone());
            (Vec::from_iter(columns), table.property(NULL_MARKER_PROPERTY).map(str::to_owned))
        };
        let before = placing(current);
        let keyed = current.is_keyed().then(|| current.clone());
        let outcome = change(current)?;
        keyed.iter().try_for_each(|before| primary_key::check_alteration(before, current))?;
        if !before.0.is_empty() && placing(current) != before {
            return Err(Error::analysis(format!(
                "{} has ranges or buckets, which rely on {RANGE_PROPERTY} and \
                 {NULL_MARKER_PROPERTY}. Those cannot be changed",
                planned.name
            )));
        }
        Ok(outcome)
    };
    cx.engine.storage.alter_table(&planned.name, checked).await
}

async fn update(
    cx: &StatementContext,
    table: &Table,
    change: impl FnMut(&mut Table) -> Result<()>,
) -> Result<Rows> {
    apply(cx, table, change).await?;
    Ok(Rows::summary(if is_view(table) { "Updated view." } else { "Updated table." }))
}

async fn update_database(
    cx: &StatementContext,
    name: &Ident,
    change: impl FnMut(&mut Database) -> Result<()>,
) -> Result<Rows> {
    lookup::existing_database(cx, name).await?;
    cx.engine.catalog.update_database(&name.name, change).await?;
    Ok(Rows::summary("Updated database."))
}

async fn change_columns(
    cx: &StatementContext,
    table: &Table,
    change: &ColumnChange,
) -> Result<Rows> {
    let change = |table: &mut Table| {
        let before = table.data_columns().to_vec();
        let summary = columns::change(table, change)?;
        primary_key::follow(cx, table, &before, change)?;
        let has_moved = |(at, old): (usize, &Column)| {
            table.data_columns().get(at).is_none_or(|new| new.name != old.name)
        };
        Ok((summary, before.iter().enumerate().any(has_moved)))
    };
    let (summary, has_moved_columns) = apply(cx, table, change).await?;
    if has_moved_columns {
        by_hand::forget(cx, &table.name).await;
    }
    Ok(Rows::summary(summary))
}

async fn rename(cx: &StatementContext, table: &Table, new: &[Ident]) -> Result<Rows> {
    let (database, name) = lookup::qualify(cx, new)?;
    check_name(&name, "table/view")?;
    let database = lookup::existing_database(cx, &database).await?.name;
    let new = TableName { database, table: name.name };
    cx.engine.storage.rename_table(&table.name, &new).await?;
    cx.engine.storage.column_cache.forget_table(&table.name);
    by_hand::rename(cx, &table.name, &new).await;
    Ok(Rows::summary("Renaming was successful."))
}

async fn set_owner(cx: &StatementContext, table: &Table, owner: statement::Owner) -> Result<Rows> {
    let set = |table: &mut Table| {
        table.owner = Owner { name: owner.name.clone(), is_role: owner.is_role };
        Ok(())
    };
    update(cx, table, set).await
}

async fn set(cx: &StatementContext, table: &Table, setting: Setting, at: Position) -> Result<Rows> {
    match &setting {
        Setting::Properties(change) => set_properties(cx, table, change, at).await,
        Setting::Location(location) => {
            let url = layout::location_for(cx, table, location).await?;
            let relocate = |table: &mut Table| {
                table.layout.location.clone_from(&url);
                Ok(Rows::summary(NEW_LOCATION))
            };
            apply(cx, table, relocate).await
        }
        _ => update(cx, table, |table| set_format(&mut table.layout, &setting, &table.name)).await,
    }
}

async fn set_properties(
    cx: &StatementContext,
    table: &Table,
    change: &PropertyChange,
    at: Position,
) -> Result<Rows> {
    let mut altered = table.clone();
    properties::change(&mut altered, change)?;
    if altered.owns_files() && !table.owns_files() {
        let layouts = table.partitions.iter().map(|partition| &partition.layout);
        let urls: Vec<_> = layouts.chain([&table.layout]).map(|layout| &*layout.location).collect();
        layout::check_ownable(cx, &urls, at).await?;
    }
    // A row count that is given is that of the files as they are now.
    let mut counted_bytes = None;
    if sets_row_count(change) {
        let snapshot = lookup::all_files(cx, table).await?;
        counted_bytes = Some(snapshot.files.iter().map(|file| file.bytes).sum());
    }
    let change = |table: &mut Table| {
        table.statistics.file_bytes = counted_bytes.unwrap_or(table.statistics.file_bytes);
        properties::change(table, change)
    };
    let summary = update(cx, table, change).await?;
    if counted_bytes.is_some() {
        let part = by_hand::Part { has_row_count: true, holds: true, ..Default::default() };
        by_hand::amend(cx, &table.name, part).await;
    }
    Ok(summary)
}

fn sets_row_count(change: &PropertyChange) -> bool {
    matches!(change, PropertyChange::Set(pairs) if pairs.iter().any(|(key, _)| key.value == properties::ROW_COUNT))
}

/// Applies a setting that says how files are read. Any other is left to the caller.
fn set_format(layout: &mut Layout, setting: &Setting, table: &TableName) -> Result<()> {
    match setting {
        Setting::FileFormat(name) => layout::set_format(layout, name),
        Setting::SerdeProperties(change) => layout::change_serde(layout, change, table),
        Setting::Serde { class, properties } => {
            layout::set_serde(layout, class)?;
            layout::change_serde(layout, &PropertyChange::Set(properties.clone()), table)
        }
        Setting::RowFormat(format) => {
            if layout.format.delimiters_mut().is_none() {
                return Err(Error::analysis(format!(
                    "ALTER TABLE SET ROW FORMAT is only supported on text with delimiters, and {} is {}",
                    layout.location,
                    layout::unusual_serde(&layout.format).unwrap_or(layout.format.keyword())
                )));
            }
            let change = PropertyChange::Set(layout::as_serde_properties(*format));
            layout::change_serde(layout, &change, table)
        }
        Setting::Location(_) | Setting::Properties(_) | Setting::Caching(_) => Ok(()),
    }
}

async fn set_of_partitions(
    cx: &StatementContext,
    table: &Table,
    filter: PartitionFilter,
    setting: &Setting,
) -> Result<Rows> {
    let at = filter[0].at;
    let picked = partitions::picked_partitions(cx, table, filter, false).await?;
    let picked: HashSet<_> =
        picked.into_iter().map(|index| &table.partitions[index].values).collect();
    cx.engine.catalog.table_to_change(&table.name, &|it| picked.contains(&it.values)).await?;
    let mut url = None;
    match setting {
        Setting::Location(_) if picked.len() > 1 => {
            let message = format!(
                "Partition expr in set location statements can only match at most one partition, \
                 and this matches {}",
                picked.len()
            );
            return Err(error_at(at, message));
        }
        Setting::Location(location) => url = Some(layout::location_for(cx, table, location).await?),
        Setting::SerdeProperties(PropertyChange::Set(pairs))
        | Setting::Serde { properties: pairs, .. } => {
            let differs = |(key, value): &&(statement::Text, statement::Text)| {
                key.value == ENCODING && table.property(ENCODING) != Some(&value.value)
            };
            if let Some((key, _)) = pairs.iter().find(differs) {
                let message = format!("A partition's {} must be that of its table", key.value);
                return Err(error_at(key.at, message));
            }
        }
        _ => {}
    }
    let change = |partition: &mut Partition| {
        if let Setting::Properties(change) = setting {
            return properties::change_of_partition(partition, change, &table.name);
        }
        let before = partition.layout.format.clone();
        set_format(&mut partition.layout, setting, &table.name)?;
        // The same files now hold other rows.
        partition.has_incremental_statistics &= partition.layout.format == before;
        if let Some(url) = &url {
            partition.layout.location.clone_from(url);
        }
        Ok(())
    };
    let change_all = |table: &mut Table| {
        let partitions = table.partitions.iter_mut();
        let mut partitions = partitions.filter(|partition| picked.contains(&partition.values));
        partitions.try_fold(0, |count, partition| change(partition).map(|()| count + 1))
    };
    let count: usize = apply(cx, table, change_all).await?;
    if matches!(setting, Setting::Properties(change) if sets_row_count(change)) {
        let part = by_hand::Part { partitions: Vec::from_iter(picked), ..Default::default() };
        by_hand::amend(cx, &table.name, part).await;
    }
    Ok(Rows::summary(match (url, count) {
        (Some(_), 0) => {
            cx.query.functions.warn("No partition matches, so no location was changed.");
            NEW_LOCATION.to_owned()
        }
        (Some(_), _) => "New location has been set for the specified partition.".to_owned(),
        (None, _) => format!("Updated {count} partition(s)."),
    }))
}
