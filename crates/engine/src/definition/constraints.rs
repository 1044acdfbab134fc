//! What CREATE TABLE declares about a table's rows: its keys and its buckets.

use itertools::Itertools;
use nyala_catalog::{BUCKETING_VERSION_PROPERTY, Buckets, ForeignKey, Table};
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{Constraint, CreateTable};

use super::lookup::{column_index, error_at, stored_table};
use crate::Result;
use crate::statement::StatementContext;

/// Impala's limit.
const MAX_BUCKETS: u32 = 9999;

pub(super) async fn declare(
    cx: &StatementContext,
    table: &mut Table,
    create: &CreateTable,
) -> Result<()> {
    if let Some((columns, count)) = &create.buckets {
        table.buckets = Some(buckets(table, columns, *count)?);
        // Hive's name for its present hash function.
        table.properties.insert(BUCKETING_VERSION_PROPERTY.to_owned(), "2".to_owned());
    }
    for Constraint { columns, references, enforced, .. } in &create.constraints {
        let at = columns[0].at;
        if *enforced {
            let message = "ENABLE and VALIDATE are not supported. A PRIMARY KEY with no such word is enforced, and no other key is";
            return Err(error_at(at, message));
        }
        let names = distinct_scalars(table, columns)?;
        match references {
            Some((parent, parent_columns)) => {
                let parent = stored_table(cx, parent, "REFERENCES").await?;
                table.foreign_keys.push(ForeignKey {
                    parent_columns: referenced(table, columns, &parent, parent_columns)?,
                    parent: parent.name.clone(),
                    columns: names,
                });
            }
            None if table.primary_key.is_empty() => table.primary_key = names,
            None => return Err(error_at(at, "Multiple primary keys specified")),
        }
    }
    Ok(())
}

fn buckets(table: &Table, columns: &[Ident], count: u64) -> Result<Buckets> {
    let Some(count) = u32::try_from(count).ok().filter(|count| (1..=MAX_BUCKETS).contains(count))
    else {
        let message = format!("The number of buckets must be from 1 to {MAX_BUCKETS}: {count}");
        return Err(error_at(columns[0].at, message));
    };
    for column in columns {
        if column_index(table, column)? >= table.data_columns().len() {
            let message =
                format!("CLUSTERED BY must not contain partition column: '{}'", column.name);
            return Err(error_at(column.at, message));
        }
    }
    Ok(Buckets { columns: distinct_scalars(table, columns)?, count, is_foreign: false })
}

fn distinct_scalars(table: &Table, columns: &[Ident]) -> Result<Vec<String>> {
    if let Some(Ident { name, at }) = columns.iter().duplicates_by(|column| &column.name).next() {
        return Err(error_at(*at, format!("Column '{name}' is listed multiple times")));
    }
    let check = |column: &Ident| match &table.columns[column_index(table, column)?].ty {
        ty if ty.is_nested() => {
            Err(error_at(column.at, format!("Column '{}' has the nested type {ty}", column.name)))
        }
        _ => Ok(column.name.clone()),
    };
    columns.iter().map(check).collect()
}

fn referenced(
    table: &Table,
    columns: &[Ident],
    parent: &Table,
    parent_columns: &[Ident],
) -> Result<Vec<String>> {
    if columns.len() != parent_columns.len() {
        let message = "A foreign key must have as many columns as it refers to";
        return Err(error_at(columns[0].at, message));
    }
    for (own, other) in columns.iter().zip(parent_columns) {
        let own_type = &table.columns[column_index(table, own)?].ty;
        let other_type = &parent.columns[column_index(parent, other)?].ty;
        let problem = if !parent.primary_key.contains(&other.name) {
            "is not part of the primary key".to_owned()
        } else if own_type != other_type {
            format!("is {other_type}, but '{}' is {own_type}", own.name)
        } else {
            continue;
        };
        return Err(error_at(other.at, format!("Parent column '{}' {problem}", other.name)));
    }
    distinct_scalars(parent, parent_columns)
}
