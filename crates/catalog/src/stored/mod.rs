//! The JSON in which the state store keeps definitions.
//!
//! These types mirror the catalog's so that those can change freely. What is written here must be
//! read by every later release: add optional fields and variants, never rename or remove one. A
//! field that an older release may not ignore needs a migration, which locks that release out.

mod format;
mod function;
mod statistics;
mod types;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::format::StoredFormat;
pub(crate) use self::function::{decode_functions, encode_functions};
use self::statistics::StoredStatistics;
pub(crate) use self::statistics::{
    decode_findings, decode_statistics_by_partition, encode_findings, encode_partition_statistics,
};
use self::types::StoredType;
use crate::{
    Buckets, Column, Database, Error, ForeignKey, Layout, Owner, Partition, Properties, Result,
    Table, TableKind, TableName,
};

pub(crate) fn encode_database(database: &Database) -> String {
    let Database { name: _, comment, location, managed_location, owner, properties } =
        database.clone();
    encode(&StoredDatabase {
        comment,
        location,
        managed_location,
        owner: owner.name,
        owner_is_role: owner.is_role,
        properties,
    })
}

pub(crate) fn decode_database(name: &str, json: &str) -> Result<Database> {
    let stored: StoredDatabase = decode(json, || format!("database {name}"))?;
    Ok(Database {
        name: name.to_owned(),
        comment: stored.comment,
        location: stored.location,
        managed_location: stored.managed_location,
        owner: Owner { name: stored.owner, is_role: stored.owner_is_role },
        properties: stored.properties,
    })
}

/// Leaves out the name and the partitions, which have columns and rows of their own.
pub(crate) fn encode_table(table: &Table) -> String {
    encode(&StoredTable {
        kind: table.kind.clone().into(),
        columns: convert(table.data_columns().to_vec()),
        partition_keys: convert(table.partition_keys().to_vec()),
        sort_columns: table.sort_columns.clone(),
        buckets: table
            .buckets
            .clone()
            .map(|Buckets { columns, count, .. }| StoredBuckets { columns, count }),
        primary_key: table.primary_key.clone(),
        foreign_keys: convert(table.foreign_keys.clone()),
        location: table.layout.location.clone(),
        format: table.layout.format.clone().into(),
        serde_properties: table.layout.serde_properties.clone(),
        statistics: table.statistics.clone().into(),
        comment: table.comment.clone(),
        owner: table.owner.name.clone(),
        owner_is_role: table.owner.is_role,
        created_unix_seconds: table.created_unix_seconds,
        properties: table.properties.clone(),
    })
}

pub(crate) fn decode_table(name: &TableName, json: &str) -> Result<Table> {
    let stored: StoredTable = decode(json, || format!("table {name}"))?;
    Ok(Table {
        name: name.clone(),
        kind: stored.kind.into(),
        partition_key_count: stored.partition_keys.len(),
        columns: convert(stored.columns.into_iter().chain(stored.partition_keys)),
        sort_columns: stored.sort_columns,
        buckets: stored.buckets.map(|StoredBuckets { columns, count }| Buckets {
            columns,
            count,
            is_foreign: false,
        }),
        primary_key: stored.primary_key,
        foreign_keys: convert(stored.foreign_keys),
        layout: Layout {
            location: stored.location,
            format: stored.format.into(),
            serde_properties: stored.serde_properties,
        },
        partitions: Vec::new(),
        statistics: stored.statistics.into(),
        comment: stored.comment,
        owner: Owner { name: stored.owner, is_role: stored.owner_is_role },
        created_unix_seconds: stored.created_unix_seconds,
        properties: stored.properties,
    })
}

/// Leaves out the values, which the partition's name holds.
pub(crate) fn encode_partition(partition: &Partition) -> String {
    let Layout { location, format, serde_properties } = partition.layout.clone();
    encode(&StoredPartition {
        location,
        format: format.into(),
        serde_properties,
        row_count: partition.row_count,
        has_incremental_statistics: partition.has_incremental_statistics,
        properties: partition.properties.clone(),
    })
}

pub(crate) fn decode_partition(table: &Table, name: &str, json: &str) -> Result<Partition> {
    let stored: StoredPartition = decode(json, || format!("partition {name} of {}", table.name))?;
    Ok(Partition {
        values: table.parse_partition_name(name)?,
        layout: Layout {
            location: stored.location,
            format: stored.format.into(),
            serde_properties: stored.serde_properties,
        },
        row_count: stored.row_count,
        has_incremental_statistics: stored.has_incremental_statistics,
        properties: stored.properties,
    })
}

/// For a property in a Hive Metastore. `None` if the table declares no keys.
pub(crate) fn encode_constraints(table: &Table) -> Option<String> {
    let foreign_keys: Vec<StoredForeignKey> = convert(table.foreign_keys.clone());
    let has_any = !table.primary_key.is_empty() || !foreign_keys.is_empty();
    has_any.then(|| encode(&(&table.primary_key, foreign_keys)))
}

pub(crate) fn decode_constraints(json: &str) -> Option<(Vec<String>, Vec<ForeignKey>)> {
    let (primary_key, foreign_keys): (_, Vec<StoredForeignKey>) =
        serde_json::from_str(json).ok()?;
    Some((primary_key, convert(foreign_keys)))
}

fn encode(stored: &impl Serialize) -> String {
    serde_json::to_string(stored).expect("every map here has string keys")
}

fn decode<T: DeserializeOwned>(json: &str, what: impl FnOnce() -> String) -> Result<T> {
    serde_json::from_str(json).map_err(|source| Error::Unreadable { what: what(), source })
}

fn convert<A: Into<B>, B>(items: impl IntoIterator<Item = A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

#[derive(Serialize, Deserialize)]
struct StoredDatabase {
    comment: Option<String>,
    location: String,
    managed_location: Option<String>,
    owner: String,
    #[serde(default)]
    owner_is_role: bool,
    #[serde(default)]
    properties: Properties,
}

#[derive(Serialize, Deserialize)]
struct StoredTable {
    kind: StoredKind,
    columns: Vec<StoredColumn>,
    partition_keys: Vec<StoredColumn>,
    sort_columns: Vec<String>,
    buckets: Option<StoredBuckets>,
    #[serde(default)]
    primary_key: Vec<String>,
    #[serde(default)]
    foreign_keys: Vec<StoredForeignKey>,
    location: String,
    format: StoredFormat,
    #[serde(default)]
    serde_properties: Properties,
    #[serde(default)]
    statistics: StoredStatistics,
    comment: Option<String>,
    owner: String,
    #[serde(default)]
    owner_is_role: bool,
    created_unix_seconds: i64,
    properties: Properties,
}

#[derive(Serialize, Deserialize)]
struct StoredPartition {
    location: String,
    format: StoredFormat,
    #[serde(default)]
    serde_properties: Properties,
    row_count: Option<u64>,
    #[serde(default)]
    has_incremental_statistics: bool,
    #[serde(default)]
    properties: Properties,
}

#[derive(Serialize, Deserialize)]
struct StoredBuckets {
    columns: Vec<String>,
    count: u32,
}

#[derive(Serialize, Deserialize)]
struct StoredForeignKey {
    columns: Vec<String>,
    database: String,
    table: String,
    parent_columns: Vec<String>,
}

impl From<ForeignKey> for StoredForeignKey {
    fn from(ForeignKey { columns, parent, parent_columns }: ForeignKey) -> Self {
        Self { columns, database: parent.database, table: parent.table, parent_columns }
    }
}

impl From<StoredForeignKey> for ForeignKey {
    fn from(
        StoredForeignKey { columns, database, table, parent_columns }: StoredForeignKey,
    ) -> Self {
        Self { columns, parent: TableName { database, table }, parent_columns }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredKind {
    Managed,
    External,
    View { sql: String, database: String },
}

impl From<TableKind> for StoredKind {
    fn from(kind: TableKind) -> Self {
        match kind {
            TableKind::Managed => Self::Managed,
            TableKind::External => Self::External,
            TableKind::View { sql, database } => Self::View { sql, database },
        }
    }
}

impl From<StoredKind> for TableKind {
    fn from(kind: StoredKind) -> Self {
        match kind {
            StoredKind::Managed => Self::Managed,
            StoredKind::External => Self::External,
            StoredKind::View { sql, database } => Self::View { sql, database },
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    name: String,
    /// In prefix order: `MAP<STRING,INT>` is `["map", "string", "int"]`. The list is flat because
    /// the JSON reader refuses nesting that types are allowed.
    #[serde(rename = "type")]
    ty: StoredType,
    comment: Option<String>,
}

impl From<Column> for StoredColumn {
    fn from(Column { name, ty, comment }: Column) -> Self {
        Self { name, ty: StoredType(ty), comment }
    }
}

impl From<StoredColumn> for Column {
    fn from(StoredColumn { name, ty, comment }: StoredColumn) -> Self {
        Self { name, ty: ty.0, comment }
    }
}
