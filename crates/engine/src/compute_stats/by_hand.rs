//! What users' own statements mean for automatic statistics.
//!
//! The statement is done when it calls these, so a failure here is only a warning.

use nyala_catalog::{SketchedColumn, TableName};
use nyala_storage::Snapshot;
use nyala_types::Value;

use super::upkeep::{all_files, digest};
use crate::Result;
use crate::statement::StatementContext;

/// The part of a table's statistics that a statement has set or computed.
#[derive(Default)]
pub(crate) struct Part<'a> {
    pub has_row_count: bool,
    pub columns: Vec<&'a str>,
    /// By the values of their keys.
    pub partitions: Vec<&'a Vec<Value>>,
    /// Whether nothing is to be computed until the files change. That takes a listing of them all.
    pub holds: bool,
}

async fn or_warn(cx: &StatementContext, name: &TableName, work: impl Future<Output = Result<()>>) {
    if let Err(error) = work.await {
        cx.query
            .functions
            .warn(format!("The automatic statistics of {name} may be out of date: {error}"));
    }
}

/// For a table that has lost all its rows, or whose columns have moved.
pub(crate) async fn forget(cx: &StatementContext, name: &TableName) {
    or_warn(cx, name, async { Ok(cx.engine.upkeep.store.forget(name, None).await?) }).await;
}

pub(crate) async fn rename(cx: &StatementContext, old: &TableName, new: &TableName) {
    or_warn(cx, new, async { Ok(cx.engine.upkeep.store.rename(old, new).await?) }).await;
}

/// Leaves the table with only the statistics in its definition, until its files change.
pub(crate) async fn hold(cx: &StatementContext, name: &TableName) {
    or_warn(cx, name, async {
        hold_for(cx, &*all_files(&cx.engine, name).await?).await;
        Ok(())
    })
    .await;
}

/// The same for the files that were measured, which may no longer be the table's.
pub(super) async fn hold_for(cx: &StatementContext, files: &Snapshot) {
    let name = &files.table.name;
    or_warn(cx, name, async {
        Ok(cx.engine.upkeep.store.forget(name, Some(digest(files))).await?)
    })
    .await;
}

/// Makes this part of the statistics in its definition count. The automatic ones stay for the rest.
pub(crate) async fn amend(cx: &StatementContext, name: &TableName, part: Part<'_>) {
    let work = async {
        let (store, table) =
            (&cx.engine.upkeep.store, cx.engine.catalog.table(name).await?.unwrap_or_default());
        let held =
            if part.holds { Some(digest(&*all_files(&cx.engine, name).await?)) } else { None };
        loop {
            let standing = store.current(&table).await?;
            let held = held.or(standing.held_digest);
            let is_unknown = part.has_row_count && table.statistics.row_count.is_none();
            let Some(mut findings) = standing.findings.as_deref().filter(|_| !is_unknown).cloned()
            else {
                return Ok(store.forget(name, held).await?);
            };
            for column in
                table.data_columns().iter().filter(|it| part.columns.contains(&it.name.as_str()))
            {
                let statistics =
                    table.statistics.columns.get(&column.name).cloned().unwrap_or_default();
                let given =
                    SketchedColumn { ty: column.ty.clone(), statistics, sketch: String::new() };
                findings.whole.columns.insert(column.name.clone(), given);
            }
            for partition in part.partitions.iter().filter_map(|values| table.partition(values)) {
                let key = table.partition_name(&partition.values);
                findings.partition_rows.remove(&key);
                findings.partition_rows.extend(partition.row_count.map(|rows| (key, rows)));
            }
            if let Some(rows) = table.statistics.row_count.filter(|_| part.has_row_count) {
                (findings.whole.row_count, findings.whole.files.bytes) =
                    (rows, table.statistics.file_bytes);
            } else if !part.partitions.is_empty() {
                findings.whole.row_count = findings
                    .partition_rows
                    .values()
                    .fold(0, |sum: u64, rows| sum.saturating_add(*rows));
            }
            if store
                .save((name, standing.version), (&findings, held), &Default::default(), &[])
                .await?
                .is_some()
            {
                return Ok(());
            }
        }
    };
    or_warn(cx, name, work).await;
}
