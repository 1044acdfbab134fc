//! The definitions of tables whose rows are in HBase.

use nyala_catalog::{
    FileFormat, HANDLER_PROPERTY, HBASE_HANDLER, HBASE_TABLE_PROPERTY, HBaseMapping, Table,
    TableKind,
};
use nyala_syntax::ast::Position;
use nyala_syntax::statement::{
    ColumnChange, CreateTable, FormatName, PropertyChange, Setting, TableChange,
};
use nyala_types::{Field, Type, Value};
use tokio::task::block_in_place;

use super::lookup::error_at;
use super::statistics::{count, format_size};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Error, Result};

pub(super) fn is_asked_for(create: &CreateTable) -> bool {
    match &create.stored_as {
        Some(FormatName::Keyword(word)) => word.name == "hbase",
        Some(FormatName::Handler(class)) => class.value == HBASE_HANDLER,
        _ => false,
    }
}

/// For a new table that has its columns and properties.
pub(super) fn attach(cx: &StatementContext, table: &mut Table, create: &CreateTable) -> Result<()> {
    let at = create.name[0].at;
    if table.kind != TableKind::External || create.query().is_some() {
        return Err(error_at(
            at,
            "HBase tables are only read. Attach one with CREATE EXTERNAL TABLE and a list of columns",
        ));
    }
    let has_layout =
        table.partition_key_count > 0 || table.buckets.is_some() || !table.sort_columns.is_empty();
    if has_layout || table.is_keyed() || create.location.is_some() || create.caching.is_some() {
        return Err(error_at(
            at,
            "An HBase table has no location, partitions, buckets, order, primary key or cache",
        ));
    }
    let mapping = mapping_of(table, at)?;
    block_in_place(|| cx.engine.hbase.check(&mapping, &cx.query.functions.stopped))?;
    (table.layout.format, table.layout.location) = (FileFormat::HBase, String::new());
    table.properties.insert(HANDLER_PROPERTY.to_owned(), HBASE_HANDLER.to_owned());
    table.properties.insert(HBASE_TABLE_PROPERTY.to_owned(), mapping.table);
    Ok(())
}

fn mapping_of(table: &Table, at: Position) -> Result<HBaseMapping> {
    table.hbase_mapping().map_err(|why| error_at(at, format!("Table {} {why}", table.name)))
}

/// The other changes are about files, or would part the columns from their mapping.
pub(super) fn allows(change: &TableChange) -> bool {
    if let TableChange::Set {
        setting: Setting::SerdeProperties(PropertyChange::Set(pairs)), ..
    } = change
        && pairs.iter().any(|(key, _)| key.value == HBASE_TABLE_PROPERTY)
    {
        // The table's own property would hide it.
        return false;
    }
    matches!(
        change,
        TableChange::SetOwner(_)
            | TableChange::SetColumnStats { .. }
            | TableChange::Columns(ColumnChange::Comment { .. })
            | TableChange::Set {
                partitions: None,
                setting: Setting::Properties(_) | Setting::SerdeProperties(_)
            }
    )
}

/// SHOW TABLE STATS, in Impala's columns.
pub(super) fn regions(cx: &StatementContext, table: &Table) -> Result<Rows> {
    let mapping = table
        .hbase_mapping()
        .map_err(|why| Error::analysis(format!("Table {} {why}", table.name)))?;
    let regions =
        block_in_place(|| cx.engine.hbase.regions(&mapping, &cx.query.functions.stopped))?;
    let row = |server: &str, start: &[u8], rows, bytes| {
        let start = start.escape_ascii().to_string();
        vec![
            Value::string(server),
            Value::string(start),
            count(Some(rows)),
            Value::string(format_size(bytes)),
        ]
    };
    let (mut rows, mut all_rows, mut all_bytes) = (Vec::new(), 0, 0);
    for region in regions.iter() {
        let estimate = region.estimated_rows(&mapping);
        rows.push(row(&region.server, &region.start, estimate, region.bytes));
        (all_rows, all_bytes) = (all_rows + estimate, all_bytes + region.bytes);
    }
    rows.push(row(
        "Total",
        &[],
        table.statistics.row_count.filter(|rows| *rows > 0).unwrap_or(all_rows),
        all_bytes,
    ));
    let columns = [
        ("Region Location", Type::String),
        ("Start RowKey", Type::String),
        ("Est. #Rows", Type::BigInt),
        ("Size", Type::String),
    ];
    Ok(Rows::new(columns.map(|(name, ty)| Field::new(name, ty)).into(), &rows))
}
