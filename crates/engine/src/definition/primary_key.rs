//! The definition of a primary-key table: its key, and the rules of its columns.

use std::time::Duration;

use nyala_catalog::{
    Column, ColumnRules, FileFormat, KEY_PROPERTY, Keyed, PURGE_PROPERTY, Table, VIRTUAL_COLUMNS,
};
use nyala_functions::can_be_key;
use nyala_syntax::ast::{Expr, Ident};
use nyala_syntax::statement::{
    ColumnChange, ColumnDefinition, ColumnOptions, ColumnSource, CreateTable, FormatName,
};
use nyala_types::Type;
use tokio::task::block_in_place;

use super::lookup::{column_index, error_at};
use super::partitions::key_literal;
use crate::statement::StatementContext;
use crate::{Error, Result, planning};

pub(super) const COMPACTION_DELAY: &str = "nyala.compaction.seconds";
const DEFAULT_COMPACTION_DELAY: Duration = Duration::from_secs(60);

/// How long a change waits before it is compacted. `None` for never.
pub(crate) fn compaction_delay(table: &Table) -> Option<Duration> {
    let seconds = table.properties.get(COMPACTION_DELAY).map(|seconds| seconds.parse().ok());
    seconds.map_or(Some(DEFAULT_COMPACTION_DELAY), |seconds| seconds.map(Duration::from_secs))
}

pub(super) fn says_kudu(create: &CreateTable) -> bool {
    matches!(&create.stored_as, Some(FormatName::Keyword(word)) if word.name == "kudu")
}

/// Whether the statement makes a primary-key table. One about files that others write cannot.
pub(super) fn is_asked_for(create: &CreateTable) -> bool {
    let names_parquet = |name: &FormatName| matches!(name, FormatName::Keyword(word) if word.name.starts_with("parquet"));
    let has_own_files = !create.external
        && create.location.is_none()
        && create.row_format.is_none()
        && create.serde.is_none();
    says_kudu(create)
        || has_bare_key(create)
            && has_own_files
            && create.stored_as.as_ref().is_none_or(names_parquet)
}

fn has_bare_key(create: &CreateTable) -> bool {
    create.constraints.iter().any(|key| key.references.is_none() && !key.is_only_declared)
}

/// For a new table whose columns, partitions and constraints are settled.
pub(super) fn declare(
    cx: &StatementContext,
    table: &mut Table,
    create: &CreateTable,
) -> Result<()> {
    let at = create.name[0].at;
    let listed = match &create.source {
        ColumnSource::List(columns) => &columns[..],
        _ => &[],
    };
    let definitions = Vec::from_iter(listed.iter().chain(&create.partition_keys));
    if !is_asked_for(create) && !table.is_keyed() {
        if create.hashed.is_some()
            || create.constraints.iter().any(|key| key.references.is_none() && !key.is_unique)
        {
            return Err(error_at(
                at,
                "PARTITION BY HASH and NON UNIQUE are only for primary-key tables, which are STORED AS KUDU",
            ));
        } else if has_bare_key(create) {
            cx.query.functions.warn(
                "The PRIMARY KEY is only declared, since the table is EXTERNAL or has a LOCATION or another format. \
                 To have it enforced, write STORED AS KUDU. To say that it is not, write DISABLE NOVALIDATE",
            );
        }
        return definitions.into_iter().try_for_each(refuse_options);
    }
    let declared = create.constraints.iter().find(|key| key.references.is_none());
    let mut keyed = match (declared, table.keyed()) {
        (Some(key), _) => {
            Keyed { key: table.primary_key.clone(), is_unique: key.is_unique, ..Keyed::default() }
        }
        (None, Some(copied)) => copied,
        (None, None) => return Err(error_at(at, "A primary key is required for a Kudu table")),
    };
    table.set_keyed(keyed.clone());
    check_key(table, &keyed).map_err(|problem| error_at(at, problem))?;
    if let Some(column) = create.hashed.iter().flatten().find(|it| !keyed.key.contains(&it.name)) {
        return Err(error_at(
            column.at,
            format!("Column '{}' in PARTITION BY HASH is not a key column", column.name),
        ));
    }
    for definition in definitions {
        if definition.options.is_required == Some(false)
            && keyed.key.contains(&definition.name.name)
        {
            return Err(error_at(
                definition.name.at,
                format!("Primary key columns cannot be nullable: {}", definition.name.name),
            ));
        }
        keyed.rules.insert(definition.name.name.clone(), rules_of(cx, definition)?);
    }
    if create.sort_by.is_none() && table.sort_columns.is_empty() {
        table.sort_columns =
            table.indexed_columns().into_iter().map(|at| table.columns[at].name.clone()).collect();
    }
    table.set_keyed(keyed);
    Ok(())
}

/// Files that came from another table would have other keys, or other names for its columns.
pub(super) async fn require_own_folder(cx: &StatementContext, table: &Table) -> Result<()> {
    let problem = if !table.owns_files() {
        format!(
            "its files cannot outlive it. Leave out EXTERNAL, or set '{PURGE_PROPERTY}' to 'true'"
        )
    } else if cx.engine.storage.has_files(table).await? {
        format!("its folder must be empty, and {} holds files", table.layout.location)
    } else {
        return Ok(());
    };
    Err(Error::analysis(format!("{} is a primary-key table, so {problem}", table.name)))
}

fn check_key(table: &Table, keyed: &Keyed) -> Result<(), String> {
    let is_key = |column: &&Column| keyed.key.contains(&column.name);
    let placing =
        table.range_column().map_or(table.partition_keys(), |index| &table.columns[index..=index]);
    if let Some(column) = table.columns.iter().filter(is_key).find(|column| !can_be_key(&column.ty))
    {
        Err(format!("Type {} is not supported in a primary key: {}", column.ty, column.name))
    } else if let Some(column) = placing.iter().find(|column| !is_key(column)) {
        Err(format!(
            "The primary key must include '{}', which chooses the partition. For a key that is only declared, write DISABLE NOVALIDATE after it",
            column.name
        ))
    } else if let Some(column) =
        table.partition_keys().iter().find(|key| matches!(key.ty, Type::Char(_) | Type::Varchar(_)))
    {
        Err(format!(
            "A primary-key table cannot be partitioned by a {}: make '{}' a STRING",
            column.ty, column.name
        ))
    } else if table.indexed_columns().is_empty() {
        Err("The primary key must include a column that is not a partition key".to_owned())
    } else if table.buckets.is_some() || table.layout.format != FileFormat::Parquet {
        Err("A primary-key table is stored as Parquet, without CLUSTERED BY".to_owned())
    } else {
        table.columns.iter().try_for_each(check_name)
    }
}

fn check_name(column: &Column) -> Result<(), String> {
    match VIRTUAL_COLUMNS.iter().any(|reserved| reserved.name == column.name) {
        true => Err(format!("A primary-key table cannot have a column named {}", column.name)),
        false => Ok(()),
    }
}

fn refuse_options(column: &ColumnDefinition) -> Result<()> {
    let message = format!(
        "Unsupported column options for '{}': NULL, NOT NULL and DEFAULT are only for primary-key tables",
        column.name.name
    );
    if column.options == ColumnOptions::default() {
        Ok(())
    } else {
        Err(error_at(column.name.at, message))
    }
}

fn rules_of(cx: &StatementContext, column: &ColumnDefinition) -> Result<ColumnRules> {
    let default = spelled(cx, column.options.default.as_deref(), &column.ty)?;
    Ok(ColumnRules {
        is_required: column.options.is_required == Some(true),
        default,
        ..ColumnRules::default()
    })
}

fn spelled(cx: &StatementContext, default: Option<&Expr>, ty: &Type) -> Result<Option<String>> {
    let Some(default) = default else { return Ok(None) };
    if ty.is_nested() {
        return Err(error_at(default.at, format!("A column of type {ty} cannot have a default")));
    }
    let (Type::Varchar(length) | Type::Char(length)) = *ty else {
        return Ok(ColumnRules::spell(
            &block_in_place(|| planning::constant(cx, default, ty))?,
            ty,
        ));
    };
    let text = block_in_place(|| planning::constant(cx, default, &Type::String))?;
    match text.as_bytes().is_some_and(|bytes| bytes.len() > length as usize) {
        true => Err(error_at(default.at, format!("The default is too long for {ty}"))),
        false => Ok(ColumnRules::spell(&text, &Type::String)),
    }
}

/// Keeps the rules up with a change of columns that has been made to `table`, which had those `before`.
pub(super) fn follow(
    cx: &StatementContext,
    table: &mut Table,
    before: &[Column],
    change: &ColumnChange,
) -> Result<()> {
    let Some(mut keyed) = table.keyed() else {
        return match change {
            ColumnChange::Add { columns, .. } | ColumnChange::Replace(columns) => {
                columns.iter().try_for_each(refuse_options)
            }
            ColumnChange::Change { new, .. } => refuse_options(new),
            ColumnChange::Default { column, .. } | ColumnChange::StorageAdvice(column) => Err(
                error_at(column.at, "Only a column of a primary-key table can have that option"),
            ),
            ColumnChange::Comment { .. } | ColumnChange::Drop(_) => Ok(()),
        };
    };
    let old_column = |name: &Ident| before.iter().find(|column| column.name == name.name);
    match change {
        ColumnChange::Add { columns, .. } => {
            for column in columns.iter().filter(|column| old_column(&column.name).is_none()) {
                let (Ident { name, at }, rules) = (&column.name, rules_of(cx, column)?);
                if rules.is_required && rules.default.is_none() {
                    return Err(error_at(
                        *at,
                        format!("A new non-null column must have a default value: {name}"),
                    ));
                }
                let stored_as = Some(unused_name(name, table, &keyed));
                keyed.rules.insert(
                    name.clone(),
                    ColumnRules { initial: rules.default.clone(), stored_as, ..rules },
                );
            }
        }
        ColumnChange::Replace(_) => {
            return Err(Error::analysis(
                "REPLACE COLUMNS is not supported on a primary-key table: add and drop them",
            ));
        }
        ColumnChange::Change { old, new } => {
            if old_column(old).is_none_or(|old| old.ty != new.ty)
                || new.options != ColumnOptions::default()
            {
                return Err(error_at(
                    new.name.at,
                    "CHANGE can only rename a column of a primary-key table, or give it a comment",
                ));
            }
            let stored_as = Some(keyed.stored_name(&old.name).to_owned());
            let rules = keyed.rules.remove(&old.name).unwrap_or_default();
            keyed.rules.insert(new.name.name.clone(), ColumnRules { stored_as, ..rules });
            keyed
                .key
                .iter_mut()
                .filter(|name| **name == old.name)
                .for_each(|name| name.clone_from(&new.name.name));
        }
        ColumnChange::Default { column, value } => {
            let default =
                spelled(cx, value.as_deref(), &table.columns[column_index(table, column)?].ty)?;
            keyed.rules.entry(column.name.clone()).or_default().default = default;
        }
        ColumnChange::Drop(Ident { name, at }) if keyed.key.contains(name) => {
            return Err(error_at(*at, format!("Cannot drop the key column '{name}'")));
        }
        ColumnChange::Drop(Ident { name, .. }) => {
            keyed.dropped.push(keyed.stored_name(name).to_owned());
            keyed.rules.remove(name);
        }
        ColumnChange::StorageAdvice(column) => _ = column_index(table, column)?,
        ColumnChange::Comment { .. } => {}
    }
    table.set_keyed(keyed);
    table.columns.iter().try_for_each(check_name).map_err(Error::analysis)
}

/// For a new column: one that no file has for another.
fn unused_name(name: &str, table: &Table, keyed: &Keyed) -> String {
    let others = table
        .columns
        .iter()
        .filter(|column| column.name != name)
        .map(|column| keyed.stored_name(&column.name));
    let taken = Vec::from_iter(others.chain(keyed.dropped.iter().map(String::as_str)));
    let mut names =
        [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
    names.find(|name| !taken.contains(&name.as_str())).expect("there are ever more")
}

/// Its files must stay where they are, in a form that has an index.
pub(super) fn check_alteration(before: &Table, after: &Table) -> Result<()> {
    let is_moved = after.layout.location != before.layout.location
        || after.partitions.iter().any(|new| {
            before
                .partition(&new.values)
                .is_some_and(|old| old.layout.location != new.layout.location)
        });
    let has_other_format = after
        .partitions
        .iter()
        .map(|it| &it.layout)
        .chain([&after.layout])
        .any(|it| it.format != FileFormat::Parquet);
    match before.is_keyed()
        && (is_moved
            || has_other_format
            || !after.owns_files()
            || !after.properties.contains_key(KEY_PROPERTY))
    {
        true => Err(Error::analysis(format!(
            "{} is a primary-key table, whose key, format and locations cannot be changed, and whose files cannot outlive it",
            before.name
        ))),
        false => Ok(()),
    }
}

/// What follows a column's type in CREATE TABLE.
pub(super) fn options_sql(keyed: &Keyed, column: &Column) -> String {
    let (default, nullability) =
        (keyed.default_of(column), if keyed.is_required(column) { " NOT NULL" } else { "" });
    match default.is_null() {
        true => nullability.to_owned(),
        false => format!("{nullability} DEFAULT {}", key_literal(&default, &column.ty)),
    }
}
