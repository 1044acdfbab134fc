//! Statements that change or show definitions: CREATE, ALTER, DROP, SHOW, DESCRIBE and their like.
//!
//! Clients parse these results, so their columns, `summary` lines and errors are worded as Impala's.

mod alter;
mod avro_schema;
mod caching;
mod column_statistics;
mod columns;
mod constraints;
mod create;
mod describe;
mod drop;
mod hbase;
mod layout;
mod load;
mod lookup;
mod partition_filter;
mod partitions;
mod primary_key;
mod properties;
mod ranges;
mod show;
mod show_create;
mod show_functions;
mod sort_order;
mod statistics;
mod view;

use nyala_syntax::Statement;

use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Error, Result};
pub(crate) use caching::set_caching;
pub(crate) use column_statistics::{has_varying_width, measurable_column};
pub(crate) use create::{check_name, table_for_create_as, was_created};
pub(crate) use drop::view as drop_view;
pub(crate) use layout::url_of;
pub(crate) use lookup::{
    BUILTINS_DATABASE, all_files, base_table, column_index, error_at, existing_database,
    existing_table, existing_view, find_table, quoted_name, stored_table, table_name,
    visible_columns,
};
pub(crate) use partitions::{key_literal, picked_partitions};
pub(crate) use primary_key::compaction_delay;
pub(crate) use view::described as described_view;

pub(crate) async fn run(cx: &StatementContext, statement: Statement) -> Result<Option<Rows>> {
    let rows = match statement {
        Statement::CreateDatabase(create) => create::database(cx, create).await,
        Statement::CreateTable(create) => create::table(cx, &create).await,
        Statement::CreateView(create) => view::create(cx, *create).await,
        Statement::DropDatabase { name, if_exists, cascade } => {
            drop::database(cx, &name, if_exists, cascade).await
        }
        Statement::DropTable { table, if_exists, purge } => {
            drop::table(cx, &table, if_exists, purge).await
        }
        Statement::DropView { view, if_exists } => drop::view(cx, &view, if_exists).await,
        Statement::Truncate { table, if_exists } => drop::truncate(cx, &table, if_exists).await,
        Statement::DropStats { table, partition } => statistics::drop(cx, &table, partition).await,
        Statement::AlterTable { table, change } => alter::table(cx, &table, change).await,
        Statement::AlterView { view, change } => alter::view(cx, &view, change).await,
        Statement::AlterDatabase { name, change } => alter::database(cx, &name, change).await,
        Statement::CommentOn { subject, text } => alter::comment(cx, subject, text).await,
        Statement::Load(request) => load::run(cx, request).await,
        Statement::Refresh { table, partitions } => {
            let table = lookup::refreshed_table(cx, &table).await?;
            for spec in &partitions {
                partitions::values_of(cx, &table, spec)?;
            }
            cx.engine.storage.forget_listings();
            return Ok(None);
        }
        Statement::RefreshFunctions(database) => {
            lookup::existing_database(cx, &database).await?;
            return Ok(None);
        }
        Statement::InvalidateMetadata(table) => {
            match table {
                Some(table) => _ = lookup::refreshed_table(cx, &table).await?,
                None => cx.engine.catalog.refresh(None).await?,
            }
            cx.engine.storage.forget_listings();
            return Ok(None);
        }
        Statement::Show(show) => show::run(cx, show).await,
        Statement::DescribeDatabase { name, detailed } => {
            Ok(describe::database(lookup::existing_database(cx, &name).await?, detailed))
        }
        Statement::Describe { path, detailed } => describe::path(cx, &path, detailed).await,
        Statement::Query(_)
        | Statement::Insert(_)
        | Statement::MultiInsert(_)
        | Statement::Update(_)
        | Statement::Optimize(_)
        | Statement::LoadJob(_)
        | Statement::MaterializedView(_)
        | Statement::Function(_)
        | Statement::Routine(_)
        | Statement::Model(_)
        | Statement::Explain(_)
        | Statement::Use(_)
        | Statement::Set(_)
        | Statement::Access(_)
        | Statement::Kill(_)
        | Statement::ComputeStats(_) => {
            Err(Error::Internal("the statement is not a definition".to_owned()))
        }
    };
    rows.map(Some)
}
