//! From the metastore's databases and tables to the catalog's.

use std::collections::HashSet;

use nyala_types::Type;

use super::layout::{layout_of, url_of};
use super::types::parse_type;
use super::{
    COMMENT, CONSTRAINTS, EXTERNAL, ID, MOVED_FROM, SORT_COLUMNS, VIEW, spark, statistics, thrift,
};
use crate::{
    Buckets, Column, Database, FileFormat, HANDLER_PROPERTY, HBASE_HANDLER, Layout, Owner, Table,
    TableId, TableKind, stored,
};

pub(super) fn database_of(raw: &thrift::Database) -> Database {
    let location = url_of(raw.location.as_deref().unwrap_or_default(), "");
    Database {
        name: raw.name.clone(),
        comment: raw.description.clone(),
        managed_location: raw.managed_location.as_ref().map(|own| url_of(own, &location)),
        location,
        owner: owner_of(&raw.owner, raw.owner_type),
        properties: raw.parameters.clone().unwrap_or_default(),
    }
}

fn owner_of(name: &Option<String>, kind: Option<i32>) -> Owner {
    Owner { name: name.clone().unwrap_or_default(), is_role: kind == Some(thrift::ROLE) }
}

/// Hive has no ids. nyala marks its own tables, and knows another by the second of its creation.
pub(super) fn id_of(raw: &thrift::Table) -> TableId {
    let derived = || format!("{}@{}", raw.full_name(), raw.created.unwrap_or(0));
    TableId(raw.parameter(ID).map_or_else(derived, str::to_owned))
}

/// Without its partitions and statistics.
pub(super) fn table_of(raw: &thrift::Table) -> Table {
    let storage = raw.storage.as_ref();
    let data_columns = storage.and_then(|it| it.columns.as_deref()).unwrap_or_default();
    let keys = raw.partition_keys.as_deref().unwrap_or_default();
    let (columns, column_problem) = columns_of(data_columns.iter().chain(keys));
    let mut properties = raw.parameters.clone().unwrap_or_default();
    properties.retain(|key, _| !is_restated(key));
    // Either mark will do, since a table that is taken for a managed one can lose its files.
    let is_external =
        raw.kind.as_deref() == Some(super::EXTERNAL_TABLE) || raw.is_enabled(EXTERNAL);
    let mut table = Table {
        name: raw.full_name(),
        kind: if is_external { TableKind::External } else { TableKind::Managed },
        columns,
        partition_key_count: keys.len(),
        buckets: buckets_of(raw),
        layout: layout_of(storage, ""),
        comment: raw.parameter(COMMENT).map(str::to_owned),
        owner: owner_of(&raw.owner, raw.owner_type),
        created_unix_seconds: raw.created.unwrap_or(0).into(),
        properties,
        ..Table::default()
    };
    if raw.kind.as_deref() == Some(VIEW) {
        return view_of(raw, table);
    }
    let problem = match spark::provider(raw) {
        Some(provider) => spark::adopt(&mut table, raw, &provider).err(),
        None => column_problem,
    };
    if raw.parameter(HANDLER_PROPERTY) == Some(HBASE_HANDLER) && keys.is_empty() {
        table.layout.format = FileFormat::HBase;
    }
    let problem = foreign_kind(raw)
        .filter(|_| !table.is_hbase())
        .or(problem)
        .or_else(|| unusable_columns(&table));
    table.layout.format = problem.map_or(table.layout.format, FileFormat::Unsupported);

    let sorted = raw.parameter(SORT_COLUMNS).unwrap_or_default().split(',');
    let is_column = |name: &String| table.data_columns().iter().any(|it| it.name == *name);
    table.sort_columns = sorted.map(|it| it.trim().to_lowercase()).filter(is_column).collect();
    (table.primary_key, table.foreign_keys) =
        raw.parameter(CONSTRAINTS).and_then(stored::decode_constraints).unwrap_or_default();
    table
}

/// Whether another part of [`Table`] tells what the property does.
fn is_restated(key: &str) -> bool {
    [COMMENT, CONSTRAINTS, EXTERNAL, ID, MOVED_FROM, SORT_COLUMNS].contains(&key)
        || key.starts_with(spark::SCHEMA)
        || statistics::is_statistic(key)
}

fn view_of(raw: &thrift::Table, table: Table) -> Table {
    let sql = raw.expanded_text.clone().or(raw.original_text.clone()).unwrap_or_default();
    let database = spark::view_database(raw).unwrap_or(&raw.database).to_lowercase();
    let mut columns = table.columns;
    // Hive makes up a column for a view whose real ones it cannot hold.
    if matches!(&columns[..], [only] if only.comment.as_deref() == Some("from deserializer"))
        && let Ok((sparks, _)) = spark::columns(raw, false)
    {
        columns = sparks;
    }
    let (kind, layout) = (TableKind::View { sql, database }, Layout::default());
    Table { kind, columns, layout, partition_key_count: 0, buckets: None, ..table }
}

/// With the reason why one of them cannot be read. That one is given as a STRING.
fn columns_of<'a>(raw: impl Iterator<Item = &'a thrift::Column>) -> (Vec<Column>, Option<String>) {
    let (mut columns, mut problem) = (Vec::new(), None);
    for thrift::Column { name, ty, comment, .. } in raw {
        let text = ty.as_deref().unwrap_or_default();
        let ty = parse_type(text).unwrap_or_else(|| {
            problem.get_or_insert(format!("has the column {name} with the type {text}"));
            Type::String
        });
        columns.push(Column { name: name.to_lowercase(), ty, comment: comment.clone() });
    }
    (columns, problem)
}

fn unusable_columns(table: &Table) -> Option<String> {
    let mut seen = HashSet::new();
    match table.columns.iter().find(|column| !seen.insert(&column.name)) {
        Some(twin) => Some(format!("has two columns named {}", twin.name)),
        None => table.data_columns().is_empty().then(|| "has no columns in the metastore".into()),
    }
}

fn buckets_of(raw: &thrift::Table) -> Option<Buckets> {
    let storage = raw.storage.as_ref()?;
    let is_sorted = storage.sort_columns.as_ref().is_some_and(|columns| !columns.is_empty());
    let is_foreign = is_sorted || raw.parameter(ID).is_none();
    let count = u32::try_from(storage.bucket_count?).ok().filter(|count| *count > 0)?;
    let columns = storage.bucket_columns.as_ref().filter(|columns| !columns.is_empty())?;
    Some(Buckets {
        columns: columns.iter().map(|name| name.to_lowercase()).collect(),
        count,
        is_foreign,
    })
}

/// A table whose rows are not simply those of the files in its folder.
fn foreign_kind(raw: &thrift::Table) -> Option<String> {
    let input = raw.storage.as_ref().and_then(|storage| storage.input_format.as_deref());
    let (handler, provider) = (raw.parameter(HANDLER_PROPERTY), spark::provider(raw));
    let signs = [raw.parameter("table_type"), handler, provider.as_deref(), input];
    let signs = signs.map(|sign| sign.unwrap_or_default().to_lowercase()).join(" ");
    let kinds = [
        ("iceberg", "an Iceberg"),
        ("kudu", "a Kudu"),
        ("delta", "a Delta Lake"),
        ("hudi", "a Hudi"),
        ("hoodie", "a Hudi"),
    ];
    if let Some((_, kind)) = kinds.iter().find(|(sign, _)| signs.contains(sign)) {
        Some(format!("is {kind} table"))
    } else if raw.is_enabled("transactional") || raw.is_enabled("TRANSACTIONAL") {
        Some("is a transactional (ACID) table".to_owned())
    } else if raw.parameter("__IMPALA_DATA_SOURCE_NAME").is_some() {
        Some("is read through one of Impala's data sources".to_owned())
    } else {
        handler.map(|handler| format!("has the storage handler {handler}"))
    }
}
