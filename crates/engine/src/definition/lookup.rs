//! Finds what a statement names, and words the error when it is not there.

use std::fmt::Display;
use std::sync::Arc;

use itertools::Itertools;
use nyala_catalog::{Column, Database, Table, TableKind, TableName};
use nyala_storage::Snapshot;
use nyala_syntax::ast::{Ident, Position};
use nyala_syntax::quote_name;

use crate::access::{Need, object_of};
use crate::statement::StatementContext;
use crate::{Error, Result};

/// The database in which SHOW FUNCTIONS finds the built-ins. It is not in the catalog.
pub(crate) const BUILTINS_DATABASE: &str = "_impala_builtins";

pub(crate) fn error_at(at: Position, message: impl Display) -> Error {
    Error::analysis(format!("{message} (line {}, column {})", at.line, at.column))
}

/// The error for a name that is none of `known`, with the nearest of those.
pub(super) fn unknown<'a>(
    name: &Ident,
    message: impl Display,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    match (error_at(name.at, message), nyala_syntax::nearest(&name.name, known)) {
        (Error::Analysis(text), Some(near)) => {
            Error::analysis(format!("{text}. Did you mean '{near}'?"))
        }
        (error, _) => error,
    }
}

pub(super) fn dotted(path: &[Ident]) -> String {
    path.iter().map(|part| &part.name).join(".")
}

/// The database and the table that a path names. The database may be the current one.
pub(super) fn qualify(cx: &StatementContext, path: &[Ident]) -> Result<(Ident, Ident)> {
    match path {
        [table] => {
            Ok((Ident { name: cx.query.functions.database.clone(), at: table.at }, table.clone()))
        }
        [database, table] => Ok((database.clone(), table.clone())),
        _ => Err(error_at(path[0].at, format!("Invalid table/view name: {}", dotted(path)))),
    }
}

pub(crate) async fn existing_database(cx: &StatementContext, name: &Ident) -> Result<Database> {
    if let Some(database) = cx.engine.catalog.database(&name.name).await? {
        return Ok(database);
    }
    let known = cx.access.database_names().await?;
    let message = format!("Database does not exist: {}", name.name);
    Err(unknown(name, message, known.iter().map(String::as_str)))
}

pub(crate) fn table_name(cx: &StatementContext, path: &[Ident]) -> Result<TableName> {
    qualify(cx, path)
        .map(|(database, table)| TableName { database: database.name, table: table.name })
}

pub(crate) async fn find_table(
    cx: &StatementContext,
    path: &[Ident],
) -> Result<Option<Arc<Table>>> {
    cx.engine.find_table(&table_name(cx, path)?).await
}

/// Of a table or a view on which the user has some privilege.
pub(crate) async fn visible_columns(cx: &StatementContext, path: &[Ident]) -> Result<Vec<Column>> {
    cx.access.require(Need::Any, object_of(&table_name(cx, path)?)).await?;
    let table = existing_table(cx, path).await?;
    let hidden = cx.access.hidden_columns(&table).await?;
    Ok(table.declared_columns().iter().filter(|it| !hidden.contains(&it.name)).cloned().collect())
}

/// A table or a view.
pub(crate) async fn existing_table(cx: &StatementContext, path: &[Ident]) -> Result<Arc<Table>> {
    if let Some(table) = find_table(cx, path).await? {
        return Ok(table);
    }
    let (database, table) = qualify(cx, path)?;
    existing_database(cx, &database).await?;
    let known = cx.access.table_names(&database.name).await?;
    let message = format!("Table does not exist: {}.{}", database.name, table.name);
    Err(unknown(&table, message, known.iter().map(String::as_str)))
}

/// Every coordinator then asks the metastore for it again.
pub(super) async fn refreshed_table(cx: &StatementContext, path: &[Ident]) -> Result<Arc<Table>> {
    cx.engine.catalog.refresh(Some(&table_name(cx, path)?)).await?;
    existing_table(cx, path).await
}

/// A table that has files, which `statement` needs.
pub(crate) async fn stored_table(
    cx: &StatementContext,
    path: &[Ident],
    statement: &str,
) -> Result<Arc<Table>> {
    let table = base_table(cx, path, statement).await?;
    if table.is_hbase() {
        let message = format!("{statement} not allowed on an HBase table: {}", table.name);
        return Err(error_at(path[0].at, message));
    }
    Ok(table)
}

/// The same, or one in HBase.
pub(crate) async fn base_table(
    cx: &StatementContext,
    path: &[Ident],
    statement: &str,
) -> Result<Arc<Table>> {
    let table = existing_table(cx, path).await?;
    if is_view(&table) || table.is_system() {
        let kind = if table.is_system() { "system table" } else { "view" };
        let message = format!("{statement} not allowed on a {kind}: {}", table.name);
        return Err(error_at(path[0].at, message));
    }
    Ok(table)
}

pub(crate) async fn existing_view(
    cx: &StatementContext,
    path: &[Ident],
    statement: &str,
) -> Result<Arc<Table>> {
    let view = existing_table(cx, path).await?;
    if !is_view(&view) {
        let message = format!("{statement} not allowed on a table: {}", view.name);
        return Err(error_at(path[0].at, message));
    }
    Ok(view)
}

/// An index into the table's columns.
pub(crate) fn column_index(table: &Table, name: &Ident) -> Result<usize> {
    let names = table.columns.iter().map(|column| column.name.as_str());
    names.clone().position(|known| known == name.name).ok_or_else(|| {
        let message = format!("Column '{}' does not exist in table: {}", name.name, table.name);
        unknown(name, message, names)
    })
}

pub(crate) async fn all_files(cx: &StatementContext, table: &Table) -> Result<Arc<Snapshot>> {
    let all = |table: &Table| (0..table.partitions.len()).collect();
    Ok(cx.engine.storage.snapshot(&table.name, &all).await?)
}

pub(crate) fn quoted_name(name: &TableName) -> String {
    format!("{}.{}", quote_name(&name.database), quote_name(&name.table))
}

pub(super) fn is_view(table: &Table) -> bool {
    matches!(table.kind, TableKind::View { .. })
}

pub(super) fn require_partitioned(table: &Table) -> Result<()> {
    match table.partition_key_count {
        0 => Err(Error::analysis(format!("Table is not partitioned: {}", table.name))),
        _ => Ok(()),
    }
}
