//! Checks the columns of a definition, and changes those of a table. No file is rewritten.

use std::collections::{HashMap, HashSet};

use nyala_catalog::{Column, Table};
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{ColumnChange, ColumnDefinition};

use super::lookup::{column_index, error_at};
use crate::{Error, Result};

/// The limit of a Hive Metastore.
const MAX_COLUMN_NAME_LENGTH: usize = 767;

pub(super) fn checked(definitions: Vec<ColumnDefinition>) -> Result<Vec<Column>> {
    let mut seen = HashSet::new();
    let check = |ColumnDefinition { name: Ident { name, at }, ty, comment, .. }| {
        if name.chars().count() > MAX_COLUMN_NAME_LENGTH || name.contains(char::is_control) {
            let rule = format!("Use up to {MAX_COLUMN_NAME_LENGTH} printable characters");
            Err(error_at(at, format!("Invalid column/field name: {name}. {rule}")))
        } else if !seen.insert(name.clone()) {
            Err(error_at(at, format!("Duplicate column name: {name}")))
        } else {
            Ok(Column { name, ty, comment })
        }
    };
    definitions.into_iter().map(check).collect()
}

/// Gives the statement's summary.
pub(super) fn change(table: &mut Table, change: &ColumnChange) -> Result<&'static str> {
    const ALTERED: &str = "Column has been altered.";
    let mut columns = table.data_columns().to_vec();
    let summary = match change {
        ColumnChange::Add { columns: definitions, if_not_exists } => {
            let taken = names(&columns);
            let is_skipped =
                |new: &&ColumnDefinition| *if_not_exists && taken.contains(new.name.name.as_str());
            let added: Vec<_> =
                definitions.iter().filter(|new| !is_skipped(new)).cloned().collect();
            if added.is_empty() {
                return Ok("No new column(s) have been added to the table.");
            }
            let added = beside(table, &columns, added)?;
            columns.extend(added);
            "New column(s) have been added to the table."
        }
        ColumnChange::Replace(definitions) => {
            columns = beside(table, &[], definitions.clone())?;
            "Table columns have been replaced."
        }
        ColumnChange::Change { old, new } => {
            let index = data_column_index(table, old, "modify")?;
            let old = columns.remove(index);
            let mut new = beside(table, &columns, vec![new.clone()])?.remove(0);
            new.comment = new.comment.or(old.comment);
            rename_references(table, &old.name, &new.name);
            columns.insert(index, new);
            ALTERED
        }
        ColumnChange::Comment { column, text } => {
            let index = column_index(table, column)?;
            table.columns[index].comment.clone_from(text);
            return Ok(ALTERED);
        }
        ColumnChange::Default { .. } | ColumnChange::StorageAdvice(_) => return Ok(ALTERED),
        ColumnChange::Drop(name) => {
            columns.remove(data_column_index(table, name, "drop")?);
            if columns.is_empty() {
                let message = format!(
                    "Cannot drop column '{}' from {}. Tables must contain at least 1 column",
                    name.name, table.name
                );
                return Err(error_at(name.at, message));
            }
            "Column has been dropped."
        }
    };
    for index in table.placing_columns() {
        // Files are read by position or by name, and a value's hash depends on its type.
        let old = &table.columns[index];
        let new = if table.is_keyed() {
            columns.iter().find(|new| new.name == old.name)
        } else {
            columns.get(index)
        };
        if new.is_none_or(|new| (&new.name, &new.ty) != (&old.name, &old.ty)) {
            return Err(Error::analysis(format!(
                "{} has ranges or buckets by column '{}', which must keep its name, type and position",
                table.name, old.name
            )));
        }
    }
    replace_data_columns(table, columns);
    Ok(summary)
}

fn names(columns: &[Column]) -> HashSet<&str> {
    columns.iter().map(|column| column.name.as_str()).collect()
}

fn data_column_index(table: &Table, name: &Ident, verb: &str) -> Result<usize> {
    let index = column_index(table, name)?;
    if index >= table.data_columns().len() {
        return Err(error_at(name.at, format!("Cannot {verb} partition column: {}", name.name)));
    }
    Ok(index)
}

/// The new columns, if they can stand beside the table's keys and the columns that are `kept`.
fn beside(table: &Table, kept: &[Column], new: Vec<ColumnDefinition>) -> Result<Vec<Column>> {
    let (keys, kept) = (names(table.partition_keys()), names(kept));
    for Ident { name, at } in new.iter().map(|definition| &definition.name) {
        if keys.contains(name.as_str()) {
            let message = format!("Column name conflicts with existing partition column: {name}");
            return Err(error_at(*at, message));
        } else if kept.contains(name.as_str()) {
            return Err(error_at(*at, format!("Column already exists: {name}")));
        }
    }
    checked(new)
}

fn rename_references(table: &mut Table, old: &str, new: &str) {
    let lists = [&mut table.sort_columns, &mut table.primary_key]
        .into_iter()
        .chain(table.foreign_keys.iter_mut().map(|key| &mut key.columns));
    lists.flatten().filter(|name| *name == old).for_each(|name| new.clone_into(name));
}

/// Whatever refers to a column that is gone goes with it.
fn replace_data_columns(table: &mut Table, columns: Vec<Column>) {
    let old: Vec<_> = table.columns.splice(..table.data_columns().len(), columns).collect();
    let types: HashMap<_, _> = table.columns.iter().map(|new| (&new.name, &new.ty)).collect();
    let is_scalar = |name: &String| types.get(name).is_some_and(|ty| !ty.is_nested());
    table.sort_columns.retain(is_scalar);
    table.foreign_keys.retain(|key| key.columns.iter().all(is_scalar));
    if !table.primary_key.iter().all(is_scalar) {
        table.primary_key.clear();
    }
    for changed in old.iter().filter(|old| types.get(&old.name) != Some(&&old.ty)) {
        table.statistics.columns.remove(&changed.name);
    }
}
