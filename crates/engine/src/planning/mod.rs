//! From a syntax tree to a runnable plan: bind, rewrite, list the files, arrange, lower.
//!
//! These functions block, and recurse as deep as the statement nests. Call them where blocking is
//! allowed on the query runtime, whose stacks are sized for that.

mod for_handlers;
mod given_rows;
mod hbase;
mod lowering;
mod sources;
mod tables;

use std::sync::Arc;

use nyala_binder::{Binder, BoundInsert, Labels};
use nyala_catalog::{Function, Layout, SYSTEM_LOCATION, Table, TableName};
use nyala_functions::Context;
use nyala_optimizer::Settings;
use nyala_options::RuntimeFilterMode;
use nyala_plan::QueryPlan;
use nyala_storage::{Compacted, Snapshot, WriteMode, WriteOptions, WriteTarget};
use nyala_syntax::ast;
use nyala_types::{Field, Type, Value};
use tokio::runtime::Handle;

use crate::result_cache::digest_of_query;
use crate::statement::StatementContext;
use crate::{Access, Error, Result, views};
pub(crate) use for_handlers::{bind_for_footprint, pinned_files, term, version_of_inputs};
pub(crate) use lowering::{Inputs, Lowered, Planned, ScanId, lower};
use sources::Sources;
pub(crate) use sources::partitions_read_by;
use tables::BlockingCatalog;
pub use tables::RoutineLinker;

pub(crate) fn plan_query(cx: &StatementContext, query: &ast::Query) -> Result<Planned> {
    let bound = bind(cx, Labels::Text, |binder| binder.bind_query(query))?;
    let query_digest = cx.options.result_cache.then(|| digest_of_query(cx, &bound)).flatten();
    Ok(Planned { query_digest, ..plan(cx, bound, None)? })
}

pub(crate) fn plan_insert(
    cx: &StatementContext,
    insert: &ast::Insert,
) -> Result<(Planned, WriteTarget)> {
    let BoundInsert { table, query, static_keys, keeps_values } =
        bind(cx, Labels::Text, |binder| binder.bind_insert(insert))?;
    if table.is_system() {
        return Err(Error::analysis(format!("Cannot insert into the system table {}", table.name)));
    }
    let planned = plan(cx, query, Some(&table))?;
    let mode = if insert.is_upsert {
        let own =
            planned.scans.iter().find(|scan| keeps_values && scan.files.table.name == table.name);
        WriteMode::Upsert { read_generation: own.map(|scan| scan.files.generation()) }
    } else if insert.overwrite {
        WriteMode::Overwrite { static_keys }
    } else {
        WriteMode::Append
    };
    Ok((planned, write_target(cx, table, mode)))
}

pub(crate) fn plan_update(
    cx: &StatementContext,
    update: &ast::Update,
) -> Result<(Planned, WriteTarget)> {
    let (table, query) = bind(cx, Labels::Text, |binder| binder.bind_update(update))?;
    Ok((plan(cx, query, Some(&table))?, write_target(cx, table, WriteMode::Replace)))
}

/// Of the rows that the context has for the table.
pub(crate) fn plan_load(
    cx: &StatementContext,
    table: &Arc<Table>,
) -> Result<(Planned, WriteTarget)> {
    let layout = Layout { location: SYSTEM_LOCATION.to_owned(), ..Layout::default() };
    let source = Table {
        name: table.name.clone(),
        columns: table.declared_columns().to_vec(),
        layout,
        ..Table::default()
    };
    let query = bind(cx, Labels::Text, |binder| binder.bind_load(Arc::new(source), table))?;
    let is_unique = table.keyed().is_some_and(|keyed| keyed.is_unique);
    let mode =
        if is_unique { WriteMode::Upsert { read_generation: None } } else { WriteMode::Append };
    Ok((plan(cx, query, Some(table))?, write_target(cx, Arc::clone(table), mode)))
}

/// Of the files that the context has been given. It runs here, so that it fills one file after another.
pub(crate) fn plan_compaction(
    cx: &StatementContext,
    files: &Arc<Snapshot>,
) -> Result<(Planned, WriteTarget)> {
    let query = bind(cx, Labels::Text, |binder| binder.bind_rewrite(&files.table))?;
    let mut planned = plan(cx, query, Some(&files.table))?;
    planned.is_small = true;
    let mode = WriteMode::Compact(Compacted(Arc::clone(files)));
    Ok((planned, write_target(cx, Arc::clone(&files.table), mode)))
}

pub(crate) fn plan_create_as(
    cx: &StatementContext,
    table: Arc<Table>,
    query: &ast::Query,
) -> Result<(Planned, WriteTarget)> {
    let BoundInsert { table, query, .. } =
        bind(cx, Labels::Positional, |binder| binder.bind_create_as(table, query))?;
    Ok((plan(cx, query, Some(&table))?, write_target(cx, table, WriteMode::Create)))
}

/// Of one part of a materialized view, which the query's last column names.
pub(crate) fn plan_refresh(
    cx: &StatementContext,
    query: QueryPlan,
    (store, part): (&Arc<Table>, Value),
) -> Result<(Planned, WriteTarget)> {
    let mode = WriteMode::Overwrite { static_keys: vec![Some(part)] };
    Ok((plan(cx, query, Some(store))?, write_target(cx, Arc::clone(store), mode)))
}

/// As someone with this access would bind it. It is not yet rewritten.
pub(crate) fn bind_as(
    cx: &StatementContext,
    access: Access,
    functions: &Context,
    query: &ast::Query,
) -> Result<QueryPlan> {
    let tables = BlockingCatalog::new(cx, access);
    Binder::new(&tables, functions, Labels::Positional)
        .bind_query(query)
        .map_err(|error| tables.error_of(error))
}

pub(crate) fn settings_of(cx: &StatementContext) -> Settings {
    Settings {
        expression_rewrites: cx.options.enable_expr_rewrites,
        plan_rewrites: cx.options.enable_plan_rewrites,
        runtime_filters: cx.options.runtime_filter_mode != RuntimeFilterMode::Off,
        follows_hints: cx.engine.membership.is_some(),
        memory_bytes: cx.memory_limit_bytes,
    }
}

pub(crate) fn result_fields(cx: &StatementContext, query: &ast::Query) -> Result<Vec<Field>> {
    Ok(bind(cx, Labels::Text, |binder| binder.bind_query(query))?.fields())
}

/// The columns that a view or table made from this query would have.
pub(crate) fn query_fields(cx: &StatementContext, query: &ast::Query) -> Result<Vec<Field>> {
    Ok(bind(cx, Labels::Positional, |binder| binder.bind_query(query))?.fields())
}

/// The same for a view, which must not come to read itself.
pub(crate) fn view_fields(
    cx: &StatementContext,
    view: &TableName,
    query: &ast::Query,
) -> Result<Vec<Field>> {
    // Its text is stored, and can have no variables.
    let cx = &StatementContext { assignment: None, ..cx.clone() };
    Ok(bind(cx, Labels::Positional, |binder| binder.bind_view(view, query))?.fields())
}

pub(crate) fn qualified_text(cx: &StatementContext, view: &Table) -> Result<String> {
    // Whoever may see a view sees its text.
    let tables = BlockingCatalog::new(cx, Access::of_server(&cx.engine, Arc::default()));
    let text = Binder::new(&tables, &cx.query.functions, Labels::Positional).qualified_text(view);
    tables.outage.take().map_or(Ok(text), Err)
}

pub(crate) fn constant(cx: &StatementContext, expr: &ast::Expr, ty: &Type) -> Result<Value> {
    bind(cx, Labels::Text, |binder| binder.bind_constant(expr, ty))
}

pub(crate) fn check_function(
    cx: &StatementContext,
    function: &Function,
    at: ast::Position,
) -> Result<()> {
    bind(cx, Labels::Text, |binder| binder.check_function(function, at))
}

fn bind<T>(
    cx: &StatementContext,
    labels: Labels,
    statement: impl FnOnce(Binder<'_>) -> nyala_binder::Result<T>,
) -> Result<T> {
    let tables = BlockingCatalog::new(cx, cx.access.clone());
    statement(binder_of(cx, &tables, labels)).map_err(|error| tables.error_of(error))
}

fn binder_of<'a>(
    cx: &'a StatementContext,
    tables: &'a BlockingCatalog,
    labels: Labels,
) -> Binder<'a> {
    let binder = Binder::new(tables, &cx.query.functions, labels);
    match cx.variables() {
        Some(variables) => binder.within_block(variables),
        None => binder,
    }
}

fn plan(
    cx: &StatementContext,
    mut query: QueryPlan,
    target: Option<&Arc<Table>>,
) -> Result<Planned> {
    let functions = &cx.query.functions;
    if cx.options.disable_unsafe_spills
        && let Some(reason) = why_spilling_is_unsafe(&mut query, target.map(AsRef::as_ref))
    {
        cx.scratch.forbid(format!("DISABLE_UNSAFE_SPILLS is set and {reason}"));
    }
    let settings = settings_of(cx);
    nyala_optimizer::rewrite(&mut query, functions, settings)
        .map_err(|e| Error::analysis(e.to_string()))?;
    if target.is_some() {
        // What is written lasts, so it is not made from partitions that are a moment old.
        query.scans_mut().iter().for_each(|scan| cx.engine.catalog.invalidate(&scan.table.name));
    }
    let (mut given_files, mut view_notes) = (cx.given_files.clone(), Vec::new());
    if target.is_none() && cx.options.materialized_view_rewrite {
        view_notes = cx.linker.confined(|| views::substitute(cx, &mut query, &mut given_files));
    }
    let sources = Handle::current().block_on(Sources::open(cx, &mut query, &given_files))?;
    hbase::survey(cx, &mut query)?;
    let query_signature = nyala_physical::signature_of_query(&query);
    nyala_optimizer::arrange(&mut query, settings);
    let planned = Planned::new(cx, query, &sources, target.cloned(), query_signature)?;
    Ok(Planned { view_notes, ..planned })
}

/// By Impala's rules.
fn why_spilling_is_unsafe(query: &mut QueryPlan, target: Option<&Table>) -> Option<String> {
    if let Some(table) = target.filter(|table| table.partition_key_count > 0) {
        return Some(format!("it writes to the partitioned table {}", table.name));
    }
    let has_join_hints = query.has_join_hints;
    let scan =
        query.scans_mut().into_iter().find(|scan| scan.table.statistics.row_count.is_none())?;
    (!has_join_hints).then(|| format!("{} has no statistics", scan.table.name))
}

fn write_target(cx: &StatementContext, table: Arc<Table>, mode: WriteMode) -> WriteTarget {
    let is_for_hive = cx.engine.catalog.is_hive();
    WriteTarget { table, mode, options: WriteOptions { is_for_hive, ..(&cx.options).into() } }
}
