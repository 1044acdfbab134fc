//! DROP DATABASE, DROP TABLE, DROP VIEW and TRUNCATE.

use nyala_catalog::{DEFAULT_DATABASE, FunctionName, TableName};
use nyala_storage::Disposal;
use nyala_syntax::ast::Ident;

use super::lookup::{self, error_at};
use crate::compute_stats::by_hand;
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Result, views};

pub(super) async fn database(
    cx: &StatementContext,
    name: &Ident,
    if_exists: bool,
    cascade: bool,
) -> Result<Rows> {
    let (catalog, storage) = (&cx.engine.catalog, &cx.engine.storage);
    if if_exists && catalog.database(&name.name).await?.is_none() {
        return Ok(Rows::summary("Database does not exist."));
    }
    let database = lookup::existing_database(cx, name).await?;
    // Both are refused before CASCADE drops anything.
    if database.name == DEFAULT_DATABASE {
        return Err(error_at(name.at, nyala_catalog::Error::DefaultDatabase));
    }
    if database.name == cx.query.functions.database {
        let message = format!("Cannot drop current default database: {}", database.name);
        return Err(error_at(name.at, message));
    }
    let functions = cx.engine.functions.names(&database.name).await?;
    if !cascade && !functions.is_empty() {
        let message = format!(
            "Database {} is not empty: drop its functions, procedures and models first, or use CASCADE",
            database.name
        );
        return Err(error_at(name.at, message));
    }
    for function in functions {
        let name = FunctionName { database: database.name.clone(), function };
        let clear = |overloads: &mut Vec<_>| Result::<_>::Ok(std::mem::take(overloads));
        cx.engine.functions.update(&name, clear).await?;
    }
    if cascade {
        for table in catalog.table_names(&database.name).await? {
            remove(cx, &TableName { database: database.name.clone(), table }, Disposal::Trash)
                .await?;
        }
    }
    catalog.drop_database(&database.name).await?;
    // The folder may still hold the files of external tables.
    storage.remove_folder_if_empty(&database.location).await?;
    Ok(Rows::summary("Database has been dropped."))
}

/// With all that is kept of it elsewhere.
async fn remove(cx: &StatementContext, name: &TableName, disposal: Disposal) -> Result<()> {
    cx.engine.storage.drop_table_to(name, disposal).await?;
    cx.engine.storage.column_cache.forget_table(name);
    by_hand::forget(cx, name).await;
    views::drop_stores_of(&cx.engine, name).await;
    Ok(())
}

pub(super) fn disposal(purge: bool) -> Disposal {
    if purge { Disposal::Purge } else { Disposal::Trash }
}

pub(super) async fn table(
    cx: &StatementContext,
    path: &[Ident],
    if_exists: bool,
    purge: bool,
) -> Result<Rows> {
    table_or_view(cx, path, if_exists, Some(disposal(purge))).await
}

pub(crate) async fn view(cx: &StatementContext, path: &[Ident], if_exists: bool) -> Result<Rows> {
    table_or_view(cx, path, if_exists, None).await
}

/// A view has no files to dispose of.
async fn table_or_view(
    cx: &StatementContext,
    path: &[Ident],
    if_exists: bool,
    disposal: Option<Disposal>,
) -> Result<Rows> {
    let is_view = disposal.is_none();
    let (kind, other) = if is_view { ("View", "table") } else { ("Table", "view") };
    if if_exists && lookup::find_table(cx, path).await?.is_none() {
        let (database, _) = lookup::qualify(cx, path)?;
        return Ok(Rows::summary(match cx.engine.catalog.database(&database.name).await? {
            Some(_) => format!("{kind} does not exist."),
            None => nyala_catalog::Error::NoSuchDatabase(database.name).to_string(),
        }));
    }
    let table = lookup::existing_table(cx, path).await?;
    if table.is_system() {
        Err(error_at(path[0].at, format!("Cannot drop the system table {}", table.name)))
    } else if lookup::is_view(&table) == is_view {
        remove(cx, &table.name, disposal.unwrap_or(Disposal::Purge)).await?;
        Ok(Rows::summary(format!("{kind} has been dropped.")))
    } else if if_exists {
        Ok(Rows::summary(format!("Drop {} is not allowed on a {other}.", kind.to_lowercase())))
    } else {
        let message =
            format!("DROP {} not allowed on a {other}: {}", kind.to_uppercase(), table.name);
        Err(error_at(path[0].at, message))
    }
}

pub(super) async fn truncate(
    cx: &StatementContext,
    path: &[Ident],
    if_exists: bool,
) -> Result<Rows> {
    if if_exists && lookup::find_table(cx, path).await?.is_none() {
        return Ok(Rows::summary("Table does not exist."));
    }
    let table = lookup::stored_table(cx, path, "TRUNCATE TABLE").await?;
    if !cx.options.delete_stats_in_truncate {
        let message = "TRUNCATE is not supported while DELETE_STATS_IN_TRUNCATE is false: \
                       statistics do not outlive the rows that they describe";
        return Err(error_at(path[0].at, message));
    }
    cx.engine.storage.truncate(&table.name).await?;
    by_hand::forget(cx, &table.name).await;
    Ok(Rows::summary("Table has been truncated."))
}
