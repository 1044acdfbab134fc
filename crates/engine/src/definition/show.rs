//! SHOW.

use nyala_catalog::{Table, TableName};
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{PartitionFilter, Show};

use super::lookup::{self, all_files, existing_table, stored_table};
use super::{column_statistics, partition_filter, partitions, ranges, show_create, statistics};
use crate::Result;
use crate::monitor::system_tables;
use crate::rows::Rows;
use crate::statement::StatementContext;

/// Erasure coding is HDFS's own business, but clients expect the column.
pub(super) const NO_ERASURE_CODING: &str = "NONE";

pub(super) async fn run(cx: &StatementContext, show: Show) -> Result<Rows> {
    let catalog = &cx.engine.catalog;
    Ok(match show {
        Show::Databases { pattern } => {
            let mut rows = Vec::new();
            for name in keep_matching(cx.access.database_names().await?, pattern) {
                let database = catalog.database(&name).await?;
                rows.extend(database.map(|found| [found.name, found.comment.unwrap_or_default()]));
            }
            Rows::of_text(["name", "comment"], rows)
        }
        Show::Tables { database, pattern } => {
            let names = table_names(cx, database, pattern).await?;
            Rows::of_text(["name"], names.into_iter().map(|name| [name.table]))
        }
        Show::Views { database, pattern } => {
            let names = table_names(cx, database, pattern).await?;
            let database = names.first().map(|name| name.database.clone()).unwrap_or_default();
            let names = names.into_iter().map(|name| name.table).collect();
            let tables = catalog.outlines(&database, names).await?;
            let views = tables.iter().filter(|table| lookup::is_view(table));
            Rows::of_text(["name"], views.map(|view| [view.name.table.clone()]))
        }
        Show::Functions { kind, database, pattern } => {
            super::show_functions::list(cx, kind, database, pattern).await?
        }
        Show::Partitions { table, condition } => {
            let table = stored_table(cx, &table, "SHOW PARTITIONS").await?;
            lookup::require_partitioned(&table)?;
            let snapshot = all_files(cx, &table).await?;
            let picked = match condition {
                Some(condition) => {
                    Some(partition_filter::meeting(cx, &snapshot.table, vec![condition]).await?)
                }
                None => None,
            };
            statistics::of_table(cx, &snapshot, picked.as_ref()).await
        }
        Show::Ranges(path) => {
            ranges::show(&*stored_table(cx, &path, "SHOW RANGE PARTITIONS").await?)?
        }
        Show::TableStats(path) => {
            let table = lookup::base_table(cx, &path, "SHOW TABLE STATS").await?;
            match table.is_hbase() {
                true => super::hbase::regions(cx, &table)?,
                false => statistics::of_table(cx, &*all_files(cx, &table).await?, None).await,
            }
        }
        Show::ColumnStats(path) => {
            let table = lookup::base_table(cx, &path, "SHOW COLUMN STATS").await?;
            column_statistics::show(
                &*cx.engine.upkeep.applied(&table).await,
                cx.options.show_column_minmax_stats,
            )
        }
        Show::Files { table, partition } => {
            files(cx, &*stored_table(cx, &table, "SHOW FILES").await?, partition).await?
        }
        Show::Create { table, with_statistics } => {
            let table = existing_table(cx, &table).await?;
            Rows::of_text(["result"], [[show_create::sql(cx, &table, with_statistics)?]])
        }
    })
}

async fn table_names(
    cx: &StatementContext,
    database: Option<Ident>,
    pattern: Option<String>,
) -> Result<Vec<TableName>> {
    let database = match database {
        Some(name) if name.name == system_tables::DATABASE => name.name,
        Some(name) => lookup::existing_database(cx, &name).await?.name,
        None => cx.query.functions.database.clone(),
    };
    let mut names = cx.access.table_names(&database).await?;
    if database == system_tables::DATABASE && cx.engine.catalog.database(&database).await?.is_none()
    {
        names.extend(system_tables::TABLES.iter().map(|table| table.name.table.clone()));
    }
    let names = keep_matching(names, pattern);
    Ok(names.into_iter().map(|table| TableName { database: database.clone(), table }).collect())
}

pub(super) fn keep_matching(mut names: Vec<String>, pattern: Option<String>) -> Vec<String> {
    let is_wanted = matcher(pattern);
    names.retain(|name| is_wanted(name));
    names
}

pub(super) fn matcher(pattern: Option<String>) -> impl Fn(&str) -> bool {
    let pattern = pattern.map_or("*".to_owned(), |pattern| pattern.to_lowercase());
    move |name| pattern.split('|').any(|alternative| matches(alternative, name))
}

/// In `pattern`, `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    })
}

async fn files(
    cx: &StatementContext,
    table: &Table,
    filter: Option<PartitionFilter>,
) -> Result<Rows> {
    let snapshot = all_files(cx, table).await?;
    let table = &snapshot.table;
    let picked = match filter {
        Some(filter) => Some(partitions::picked_partitions(cx, table, filter, false).await?),
        None => None,
    };
    let is_picked = |index| picked.as_ref().is_none_or(|picked| picked.contains(&index));
    let rows =
        snapshot.files.iter().filter(|file| file.partition.is_none_or(is_picked)).map(|file| {
            let values = file.partition.map_or(&[][..], |index| &table.partitions[index].values);
            let size = statistics::format_size(file.bytes);
            [file.url.clone(), size, table.partition_name(values), NO_ERASURE_CODING.to_owned()]
        });
    Ok(Rows::of_text(["Path", "Size", "Partition", "EC Policy"], rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stars_and_bars_are_special_in_a_pattern() {
        let kept = |pattern: &str| {
            let names = ["a", "aba", "abab", "b"].map(String::from).into();
            keep_matching(names, Some(pattern.to_owned())).join(" ")
        };
        assert_eq!(kept("*"), "a aba abab b");
        assert_eq!(kept("A*a"), "aba");
        assert_eq!(kept("*b*b*|b"), "abab b");
        assert_eq!(["", "a%", "ab_", "a.*"].map(kept), ["", "", "", ""]);
    }
}
