//! Properties. Those that restate a part of a table's definition change that part instead.

use itertools::Itertools;
use nyala_catalog::{
    CACHE_PROPERTY, KEY_PROPERTY, Partition, Properties, RANGE_PROPERTY, Table, TableKind,
    TableName, Tier,
};
use nyala_storage::ArchivePolicy;
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{PropertyChange, Text};

use super::lookup::{error_at, is_view};
use super::primary_key::COMPACTION_DELAY;
use super::sort_order::{self, LEXICAL, ZORDER, sort_columns};
use crate::{Error, Result};

pub(super) const ROW_COUNT: &str = "numRows";
const EXTERNAL: &str = "EXTERNAL";
const COMMENT: &str = "comment";
const SORT_COLUMNS: &str = "sort.columns";
const HEADER_LINES: &str = "skip.header.line.count";
const FOOTER_LINES: &str = "skip.footer.line.count";
const TRANSACTIONAL: &str = "transactional";

/// For properties that are only stored. `owner` is such as `table db.t`.
pub(super) fn change_plain(
    properties: &mut Properties,
    change: &PropertyChange,
    owner: &str,
) -> Result<()> {
    match change {
        PropertyChange::Set(pairs) => {
            properties.extend(pairs.iter().map(|(k, v)| (k.value.clone(), v.value.clone())));
        }
        PropertyChange::Unset { keys, if_exists } => {
            let mut missing =
                keys.iter().filter(|key| !properties.contains_key(&key.value)).peekable();
            if let Some(at) = missing.peek().map(|key| key.at).filter(|_| !if_exists) {
                let list = missing.map(|key| &key.value).join(",");
                return Err(error_at(
                    at,
                    format!("These properties do not exist for {owner}: {list}."),
                ));
            }
            keys.iter().for_each(|key| _ = properties.remove(&key.value));
        }
    }
    Ok(())
}

pub(super) fn change(table: &mut Table, change: &PropertyChange) -> Result<()> {
    let keys = match change {
        PropertyChange::Set(pairs) => return set(table, pairs),
        PropertyChange::Unset { keys, .. } => keys,
    };
    change_plain(&mut all(table), change, &format!("table {}", table.name))?;
    for Text { value: key, at } in keys {
        table.properties.remove(key);
        match key.as_str() {
            EXTERNAL if table.kind == TableKind::External => {
                let message = "Without EXTERNAL, dropping the table deletes its files. If that is \
                               meant, set the property to FALSE";
                return Err(error_at(*at, message));
            }
            COMMENT => table.comment = None,
            SORT_COLUMNS => {
                table.sort_columns.clear();
                table.properties.remove(sort_order::PROPERTY);
            }
            ROW_COUNT => table.statistics.row_count = None,
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn change_of_partition(
    partition: &mut Partition,
    change: &PropertyChange,
    table: &TableName,
) -> Result<()> {
    let mut all = partition.properties.clone();
    all.extend(partition.row_count.map(|count| (ROW_COUNT.to_owned(), count.to_string())));
    change_plain(&mut all, change, &format!("a partition of table {table}"))?;
    partition.row_count = all.remove(ROW_COUNT).map_or(Ok(None), |count| row_count(&count))?;
    partition.properties = all;
    Ok(())
}

pub(super) fn set(table: &mut Table, pairs: &[(Text, Text)]) -> Result<()> {
    for (key, Text { value, at }) in pairs {
        let invalid = |rule| error_at(*at, invalid_value(&key.value, value, rule));
        match key.value.as_str() {
            COMMENT => table.comment = Some(value.clone()),
            key if is_view(table) => _ = table.properties.insert(key.to_owned(), value.clone()),
            // In any case: a table that its owner believes to be external must not lose its files.
            key if key.eq_ignore_ascii_case(EXTERNAL) => {
                let external =
                    value.to_lowercase().parse().map_err(|_| invalid("TRUE or FALSE"))?;
                table.kind = if external { TableKind::External } else { TableKind::Managed };
            }
            SORT_COLUMNS => {
                let names = value.split(',').map(str::trim).filter(|name| !name.is_empty());
                let names = names.map(|name| Ident { name: name.to_lowercase(), at: *at });
                table.sort_columns = sort_columns(table, &names.collect::<Vec<_>>())?;
            }
            ROW_COUNT => table.statistics.row_count = row_count(value)?,
            sort_order::PROPERTY if value != LEXICAL && value != ZORDER => {
                return Err(invalid("LEXICAL or ZORDER"));
            }
            HEADER_LINES | FOOTER_LINES if value.parse::<u16>().is_err() => {
                return Err(invalid("an integer from 0 to 65535"));
            }
            KEY_PROPERTY => return Err(invalid("it is set by PRIMARY KEY")),
            COMPACTION_DELAY if value != "-1" && value.parse::<u32>().is_err() => {
                return Err(invalid("a number of seconds, or -1 for never"));
            }
            CACHE_PROPERTY if Tier::named(value).is_none() => return Err(invalid("memory or ssd")),
            RANGE_PROPERTY => return Err(invalid("it is set by PARTITION BY RANGE")),
            // Read as plain files, such a table's folders give rows that were deleted or replaced.
            TRANSACTIONAL if value.eq_ignore_ascii_case("true") => {
                return Err(invalid("Hive's ACID tables are not supported"));
            }
            key => _ = table.properties.insert(key.to_owned(), value.clone()),
        }
    }
    // A table that is made from a query has no columns yet.
    if let Some((key, _)) = pairs.iter().find(|(key, _)| key.value.starts_with("nyala.archive."))
        && !table.columns.is_empty()
    {
        ArchivePolicy::of(table).map_err(|error| error_at(key.at, error))?;
    }
    Ok(())
}

fn row_count(text: &str) -> Result<Option<u64>> {
    let invalid = |_| Error::analysis(invalid_value(ROW_COUNT, text, "a count, or -1"));
    (text != "-1").then(|| text.parse().map_err(invalid)).transpose()
}

fn invalid_value(key: &str, value: &str, rule: &str) -> String {
    format!("Invalid value for table property {key}: {value} ({rule})")
}

/// The stored properties, and those that restate the definition.
pub(super) fn all(table: &Table) -> Properties {
    let has_order =
        !table.sort_columns.is_empty() || table.properties.contains_key(sort_order::PROPERTY);
    let restated = [
        (EXTERNAL, (table.kind == TableKind::External).then(|| "TRUE".to_owned())),
        (COMMENT, table.comment.clone()),
        (SORT_COLUMNS, has_order.then(|| table.sort_columns.join(","))),
        (ROW_COUNT, table.statistics.row_count.map(|count| count.to_string())),
    ];
    let restated = restated.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    table.properties.clone().into_iter().chain(restated).collect()
}
