//! CREATE VIEW, and the query that ALTER VIEW gives a view in place of its own.

use itertools::Itertools;
use nyala_catalog::{Column, EXPANDS_NESTED_PROPERTY, Layout, Table, TableKind, TableName};
use nyala_syntax::ast::{Ident, Position};
use nyala_syntax::statement::{ColumnDefinition, CreateView, ViewDefinition};
use nyala_types::{Field, Type};
use tokio::task::block_in_place;

use super::create::{blank_table, was_created};
use super::lookup::error_at;
use super::{alter, columns, properties};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Result, planning};

pub(super) async fn create(cx: &StatementContext, create: CreateView) -> Result<Rows> {
    let if_not_exists = create.if_not_exists;
    let created = match described(cx, create).await? {
        Some(view) => was_created(cx.engine.catalog.create_table(view).await, if_not_exists)?,
        None => false,
    };
    Ok(Rows::summary(if created { "View has been created." } else { "View already exists." }))
}

/// It is not yet in the catalog. `None` if the name is taken and the statement says IF NOT EXISTS.
pub(crate) async fn described(cx: &StatementContext, create: CreateView) -> Result<Option<Table>> {
    let Some(mut view) = blank_table(cx, &create.name, create.if_not_exists).await? else {
        return Ok(None);
    };
    (view.kind, view.columns) = define(cx, &view.name, create.definition, create.name[0].at)?;
    view.layout = Layout::default();
    view.comment = create.comment;
    keep_meaning_of_star(cx, &mut view);
    properties::set(&mut view, &create.properties)?;
    cx.access.limit_lending(&mut view);
    Ok(Some(view))
}

pub(super) async fn redefine(
    cx: &StatementContext,
    view: &Table,
    definition: ViewDefinition,
    at: Position,
) -> Result<Rows> {
    let defined = define(cx, &view.name, definition, at)?;
    let replace = |view: &mut Table| {
        (view.kind, view.columns) = defined.clone();
        keep_meaning_of_star(cx, view);
        cx.access.limit_lending(view);
        Ok(Rows::summary("View has been altered."))
    };
    alter::apply(cx, view, replace).await
}

/// A view's columns must not depend on the options of whoever reads it.
fn keep_meaning_of_star(cx: &StatementContext, view: &mut Table) {
    if cx.options.expand_complex_types {
        view.properties.insert(EXPANDS_NESTED_PROPERTY.to_owned(), "true".to_owned());
    } else {
        view.properties.remove(EXPANDS_NESTED_PROPERTY);
    }
}

fn define(
    cx: &StatementContext,
    name: &TableName,
    ViewDefinition { columns, query, sql }: ViewDefinition,
    at: Position,
) -> Result<(TableKind, Vec<Column>)> {
    let fields = block_in_place(|| planning::view_fields(cx, name, &query))?;
    if let Some((first, _)) = columns.first()
        && columns.len() != fields.len()
    {
        let message = format!(
            "Column-definition list has {} columns ({}) than the view-definition query statement \
             returns ({})",
            if columns.len() < fields.len() { "fewer" } else { "more" },
            columns.len(),
            fields.len()
        );
        return Err(error_at(first.at, message));
    }
    let labels: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
    let mut names = columns.into_iter();
    let definitions = fields.into_iter().map(|Field { name, ty }| {
        let (name, comment) = names.next().unwrap_or((Ident { name, at }, None));
        // Hive has no type for a bare NULL.
        let ty = if ty == Type::Null { Type::Boolean } else { ty };
        ColumnDefinition { name, ty, comment, options: Default::default() }
    });
    let kind = TableKind::View { sql, database: cx.query.functions.database.clone() };
    let mut view =
        Table { kind, columns: columns::checked(definitions.collect())?, ..Table::default() };
    if cx.engine.catalog.is_hive() {
        keep_meaning_of_star(cx, &mut view);
        let sql =
            with_own_names(block_in_place(|| planning::qualified_text(cx, &view))?, &labels, &view);
        view.kind = TableKind::View { sql, database: name.database.clone() };
    }
    Ok((view.kind, view.columns))
}

/// Hive and Spark find a view's columns in its query by their names. `labels` are the query's own.
fn with_own_names(sql: String, labels: &[String], view: &Table) -> String {
    let names = view.columns.iter().map(|column| &column.name);
    if labels.iter().eq(names.clone()) || !labels.iter().all_unique() {
        return sql;
    }
    let list =
        labels.iter().zip(names).map(|(label, name)| format!("`{label}` AS `{name}`")).join(", ");
    format!("SELECT {list} FROM (\n{sql}\n) `definition`")
}
