//! Answers to Flight SQL's questions about the server and its tables.

use arrow::array::RecordBatch;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    CommandGetDbSchemas, CommandGetSqlInfo, CommandGetTableTypes, CommandGetTables, SqlInfo,
    SqlSupportedTransaction,
};
use nyala_catalog::TableKind;
use nyala_engine::Access;
use nyala_types::Field;
use tonic::Status;

use super::{forms, invalid, status_of};

/// There are no catalogs, so all databases are in the one without a name.
pub(super) const CATALOG: &str = "";

pub(super) fn server(command: CommandGetSqlInfo) -> Result<RecordBatch, Status> {
    let mut facts = SqlInfoDataBuilder::new();
    facts.append(SqlInfo::FlightSqlServerName, "nyala");
    facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    facts.append(SqlInfo::FlightSqlServerSql, true);
    facts.append(SqlInfo::FlightSqlServerSubstrait, false);
    facts.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    facts.append(SqlInfo::SqlIdentifierQuoteChar, "`");
    command.into_builder(&facts.build()?).build().map_err(Into::into)
}

pub(super) fn table_types(command: CommandGetTableTypes) -> Result<RecordBatch, Status> {
    let mut types = command.into_builder();
    ["TABLE", "VIEW"].into_iter().for_each(|name| types.append(name));
    Ok(types.build()?)
}

pub(super) async fn databases(
    access: &Access,
    command: CommandGetDbSchemas,
) -> Result<RecordBatch, Status> {
    let mut listed = command.into_builder();
    access
        .database_names()
        .await
        .map_err(status_of)?
        .iter()
        .for_each(|name| listed.append(CATALOG, name));
    Ok(listed.build()?)
}

pub(super) async fn tables(
    access: &Access,
    command: CommandGetTables,
) -> Result<RecordBatch, Status> {
    // The builder filters too, but only what has already been looked up.
    let pattern =
        |text: &Option<String>| crate::hs2::Pattern::new(text.as_deref()).map_err(invalid);
    let (databases, tables) =
        (pattern(&command.db_schema_filter_pattern)?, pattern(&command.table_name_filter_pattern)?);
    let mut listed = command.into_builder();
    for database in
        access.database_names().await.map_err(status_of)?.iter().filter(|it| databases.matches(it))
    {
        for table in
            access.tables(database, |name| tables.matches(name)).await.map_err(status_of)?
        {
            let hidden = access.hidden_columns(&table).await.map_err(status_of)?;
            let shown = table.declared_columns().iter().filter(|it| !hidden.contains(&it.name));
            let schema = forms::schema_of(&Vec::from_iter(
                shown.map(|it| Field::new(&it.name, it.ty.clone())),
            ));
            let kind = if matches!(table.kind, TableKind::View { .. }) { "VIEW" } else { "TABLE" };
            listed.append(CATALOG, database, &table.name.table, kind, &schema)?;
        }
    }
    Ok(listed.build()?)
}
