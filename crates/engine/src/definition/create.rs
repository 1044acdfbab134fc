//! CREATE DATABASE and CREATE TABLE.

use nyala_catalog::{
    Buckets, CACHE_PROPERTY, Column, Database, FileFormat, KEY_PROPERTY, Layout, Owner,
    PURGE_PROPERTY, Table, TableKind, TableName,
};
use nyala_options::DefaultFileFormat;
use nyala_syntax::ast::{Ident, Position};
use nyala_syntax::statement::{
    ColumnDefinition, ColumnSource, CreateDatabase, CreateTable, PropertyChange,
};
use nyala_types::{Field, Type};
use tokio::task::block_in_place;

use super::lookup::{self, BUILTINS_DATABASE, error_at};
use super::{
    avro_schema, caching, columns, constraints, hbase, layout, primary_key, properties, ranges,
    sort_order,
};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Result, planning, views};

/// The limit of a Hive Metastore.
const MAX_NAME_LENGTH: usize = 128;

pub(super) async fn database(cx: &StatementContext, create: CreateDatabase) -> Result<Rows> {
    check_name(&create.name, "database")?;
    let Ident { name, at } = create.name;
    if name == BUILTINS_DATABASE {
        return Err(error_at(at, format!("Cannot modify system database: {name}")));
    }
    let url_of = |location| layout::url_of(cx, location);
    let location = create.location.as_ref().map(url_of).transpose()?;
    let database = Database {
        location: location.unwrap_or_else(|| cx.engine.catalog.database_location(&name)),
        managed_location: create.managed_location.as_ref().map(url_of).transpose()?,
        name,
        comment: create.comment,
        owner: Owner::user(&cx.query.functions.user),
        properties: create.properties.into_iter().map(|(k, v)| (k.value, v.value)).collect(),
    };
    match cx.engine.catalog.create_database(database).await {
        Ok(()) => Ok(Rows::summary("Database has been created.")),
        Err(nyala_catalog::Error::DatabaseExists(_)) if create.if_not_exists => {
            Ok(Rows::summary("Database already exists."))
        }
        Err(error @ nyala_catalog::Error::DatabaseExists(_)) => Err(error_at(at, error)),
        Err(error) => Err(error.into()),
    }
}

pub(super) async fn table(cx: &StatementContext, create: &CreateTable) -> Result<Rows> {
    let created = match table_for_create_as(cx, create).await? {
        Some(table) => match cx.engine.storage.create_table(table).await {
            Err(nyala_storage::Error::Catalog(error)) => {
                was_created(Err(error), create.if_not_exists)?
            }
            outcome => outcome.map(|()| true)?,
        },
        None => false,
    };
    Ok(Rows::summary(if created { "Table has been created." } else { "Table already exists." }))
}

/// False if another statement has just taken the name, and that is allowed.
pub(crate) fn was_created(outcome: nyala_catalog::Result<()>, if_not_exists: bool) -> Result<bool> {
    match outcome {
        Err(nyala_catalog::Error::TableExists(_)) if if_not_exists => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

/// The table that the statement describes, not yet in the catalog. `None` if the name is taken and
/// the statement says IF NOT EXISTS.
pub(crate) async fn table_for_create_as(
    cx: &StatementContext,
    create: &CreateTable,
) -> Result<Option<Table>> {
    let Some(mut table) = blank_table(cx, &create.name, create.if_not_exists).await? else {
        return Ok(None);
    };
    if cx.options.default_file_format == DefaultFileFormat::Parquet {
        table.layout.format = FileFormat::Parquet;
    }
    let mut definitions = columns_from_source(cx, create, &mut table).await?;
    if primary_key::says_kudu(create) {
        if definitions.is_empty() {
            let message = "A table in a Kudu cluster cannot be attached. List the columns, to make a primary-key table of nyala's own";
            return Err(error_at(create.name[0].at, message));
        }
    } else if create.stored_as.is_some() || create.external || create.location.is_some() {
        table.properties.remove(KEY_PROPERTY);
    }
    set_format(&mut table.layout, create)?;
    if definitions.is_empty() && table.layout.format == FileFormat::Avro {
        definitions = placed_at(create.name[0].at, avro_schema::columns(cx, create).await?);
    }
    definitions.extend_from_slice(&create.partition_keys);
    table.partition_key_count += create.partition_keys.len();
    if definitions.len() <= table.partition_key_count {
        let message = "Table requires at least 1 column that is not a partition key";
        return Err(error_at(create.name[0].at, message));
    }
    definitions.iter().rev().take(table.partition_key_count).try_for_each(check_key_type)?;
    table.columns = columns::checked(definitions)?;
    let range_keys = match &create.ranges {
        Some(declared) => ranges::declare(cx, &mut table, declared)?,
        None => table.partitions.drain(..).flat_map(|copied| copied.values).collect(),
    };

    if create.external {
        table.kind = TableKind::External;
    }
    table.comment = create.comment.clone().or(table.comment);
    let mut serde_properties = create.row_format.map_or(Vec::new(), layout::as_serde_properties);
    serde_properties.extend_from_slice(&create.serde_properties);
    layout::change_serde(&mut table.layout, &PropertyChange::Set(serde_properties), &table.name)?;
    if let Some(sort_by) = &create.sort_by {
        sort_order::set(&mut table, sort_by)?;
    }
    constraints::declare(cx, &mut table, create).await?;
    primary_key::declare(cx, &mut table, create)?;
    properties::set(&mut table, &create.properties)?;
    create.caching.iter().try_for_each(|caching| caching::pin_table(&mut table, caching))?;
    if hbase::is_asked_for(create) {
        return hbase::attach(cx, &mut table, create).map(|()| Some(table));
    }
    if let Some(location) = &create.location {
        table.layout.location = layout::location_for(cx, &table, location).await?;
    }
    if table.is_keyed() {
        primary_key::require_own_folder(cx, &table).await?;
    } else if create.location.is_none()
        && table.owns_files()
        && cx.engine.storage.has_files(&table).await?
    {
        cx.query.functions.warn(format!(
            "{} holds files already. The new table takes them as its own, and dropping it deletes them",
            table.layout.location
        ));
    }
    ranges::fill(&mut table, range_keys)?;
    Ok(Some(table))
}

fn set_format(layout: &mut Layout, create: &CreateTable) -> Result<()> {
    if hbase::is_asked_for(create) {
        return Ok(());
    }
    if primary_key::is_asked_for(create) {
        layout.format = FileFormat::Parquet;
    } else if let Some(name) = &create.stored_as {
        layout::set_format(layout, name)?;
    } else if create.serde.is_some() {
        layout.format = FileFormat::default();
    }
    if let Some(class) = &create.serde {
        layout::set_serde(layout, class)?;
    }
    Ok(())
}

/// Also gives the table whatever else comes from the source.
async fn columns_from_source(
    cx: &StatementContext,
    create: &CreateTable,
    table: &mut Table,
) -> Result<Vec<ColumnDefinition>> {
    let at = create.name[0].at;
    Ok(match &create.source {
        ColumnSource::List(columns) => columns.clone(),
        ColumnSource::LikeTable(path) => {
            if let Some(key) = create.partition_keys.first() {
                return Err(error_at(key.name.at, "LIKE a table copies its partition keys too"));
            }
            let model = lookup::existing_table(cx, path).await?;
            imitate(table, &model);
            placed_at(at, model.columns.clone())
        }
        source @ (ColumnSource::LikeParquet(file) | ColumnSource::LikeOrc(file)) => {
            let (format, name) = match source {
                ColumnSource::LikeOrc(_) => (nyala_catalog::FileFormat::Orc, "ORC"),
                _ => (nyala_catalog::FileFormat::Parquet, "Parquet"),
            };
            let columns = cx.engine.storage.file_columns(&layout::url_of(cx, file)?, &format).await;
            let mut columns = columns.map_err(|error| error_at(file.at, error))?;
            for column in &mut columns {
                column.comment = Some(format!("Inferred from {name} file."));
            }
            placed_at(file.at, columns)
        }
        ColumnSource::Query { query, partition_keys, .. } => {
            table.partition_key_count = partition_keys.len();
            let fields = block_in_place(|| planning::query_fields(cx, query))?;
            columns_of_query(fields, partition_keys, at)?
        }
    })
}

fn imitate(table: &mut Table, model: &Table) {
    table.partition_key_count = model.partition_key_count;
    table.sort_columns.clone_from(&model.sort_columns);
    table.buckets = model.buckets.clone().map(|buckets| Buckets { is_foreign: false, ..buckets });
    table.partitions = model.ranges().into_iter().map(|(_, range)| range.clone()).collect();
    table.comment.clone_from(&model.comment);
    if model.is_hbase() {
        return;
    }
    table.properties.clone_from(&model.properties);
    // Only the statement itself says whether the new table's files outlive it.
    table.properties.remove(PURGE_PROPERTY);
    table
        .properties
        .retain(|key, _| !key.starts_with(CACHE_PROPERTY) && key != views::STORE_PROPERTY);
    if let Some(mut keyed) = model.keyed() {
        // The new table has no files of the past.
        keyed.dropped.clear();
        keyed.rules.values_mut().for_each(|rules| (rules.initial, rules.stored_as) = (None, None));
        table.set_keyed(keyed);
    }
    if !lookup::is_view(model) {
        table.layout = Layout { location: table.layout.location.clone(), ..model.layout.clone() };
    }
}

/// A managed table with no columns, in its usual folder.
pub(super) async fn blank_table(
    cx: &StatementContext,
    path: &[Ident],
    if_not_exists: bool,
) -> Result<Option<Table>> {
    let (database, table) = lookup::qualify(cx, path)?;
    check_name(&table, "table/view")?;
    let database = lookup::existing_database(cx, &database).await?;
    let location = database.table_location(&table.name);
    let name = TableName { database: database.name, table: table.name };
    match cx.engine.catalog.table(&name).await? {
        Some(_) if if_not_exists => Ok(None),
        Some(_) => Err(error_at(table.at, nyala_catalog::Error::TableExists(name))),
        None => Ok(Some(Table {
            name,
            layout: Layout { location, ..Layout::default() },
            owner: Owner::user(&cx.query.functions.user),
            created_unix_seconds: cx.query.functions.start_micros / 1_000_000,
            ..Table::default()
        })),
    }
}

fn placed_at(at: Position, columns: Vec<Column>) -> Vec<ColumnDefinition> {
    let place = |Column { name, ty, comment }| ColumnDefinition {
        name: Ident { name, at },
        ty,
        comment,
        options: Default::default(),
    };
    columns.into_iter().map(place).collect()
}

fn columns_of_query(
    fields: Vec<Field>,
    keys: &[Ident],
    at: Position,
) -> Result<Vec<ColumnDefinition>> {
    if let Some(Field { name, .. }) = fields.iter().find(|field| field.ty == Type::Null) {
        let message =
            format!("Unable to infer the column type for column '{name}': give it a CAST");
        return Err(error_at(at, message));
    }
    for (key, field) in keys.iter().rev().zip(fields.iter().rev()) {
        if key.name != field.name {
            let message = format!(
                "Partition column name mismatch: {} != {}. The query must end with the keys",
                key.name, field.name
            );
            return Err(error_at(key.at, message));
        }
    }
    let columns = fields.into_iter().map(|Field { name, ty }| Column { name, ty, comment: None });
    Ok(placed_at(at, columns.collect()))
}

/// These names become folders.
pub(crate) fn check_name(Ident { name, at }: &Ident, what: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain && name.len() <= MAX_NAME_LENGTH {
        return Ok(());
    }
    let rule = format!("Use up to {MAX_NAME_LENGTH} ASCII letters, digits and underscores");
    Err(error_at(*at, format!("Invalid {what} name: {name}. {rule}")))
}

fn check_key_type(ColumnDefinition { name, ty, .. }: &ColumnDefinition) -> Result<()> {
    if ty.is_nested() || matches!(ty, Type::Timestamp | Type::Binary) {
        let message = format!(
            "Type '{ty}' is not supported as partition-column type in column: {}",
            name.name
        );
        return Err(error_at(name.at, message));
    }
    Ok(())
}
