//! CREATE, REFRESH, DROP and SHOW MATERIALIZED VIEW.

use std::sync::Arc;

use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{CreateView, ViewStatement};
use nyala_types::{Field, Type, Value};
use serde::Serialize;
use tokio::task::block_in_place;

use super::refresh::{Survey, context_for, refresh};
use super::store::{STORE_PROPERTY, Store};
use super::{is_materialized, materialization_of, quiet};
use crate::definition::{self, error_at};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Access, Error, Query, Result, planning};

#[derive(Debug, Serialize)]
pub struct ViewRow {
    pub database: String,
    pub name: String,
    /// FRESH, STALE or BROKEN.
    pub state: &'static str,
    pub parts: usize,
    pub stale_parts: usize,
    pub bytes: u64,
    /// Why it is broken.
    pub error: String,
}

pub(crate) async fn run(
    cx: &StatementContext,
    query: &Arc<Query>,
    statement: ViewStatement,
) -> Result<Rows> {
    match statement {
        ViewStatement::Create(create) => self::create(cx, query, *create).await,
        ViewStatement::Refresh(path) => {
            let view = definition::existing_view(cx, &path, "REFRESH MATERIALIZED VIEW").await?;
            let stores = cx.engine.views.reload(&cx.engine).await?;
            let is_own = |store: &&Store| {
                store.view == view.name && view.property(STORE_PROPERTY) == Some(&store.name.table)
            };
            let store = stores.iter().find(is_own).ok_or_else(|| not_materialized(&path))?;
            announce(query)?;
            let (computed, all) = refresh(cx.access.clone(), query, store).await?;
            Ok(Rows::summary(format!("Refreshed {computed} of {all} part(s).")))
        }
        ViewStatement::Drop { view, if_exists } => {
            if definition::find_table(cx, &view)
                .await?
                .is_some_and(|found| !is_materialized(&found))
            {
                return Err(not_materialized(&view));
            }
            cx.engine.views.reload(&cx.engine).await?;
            query.begin_commit()?;
            definition::drop_view(cx, &view, if_exists).await
        }
        ViewStatement::Show { database } => {
            let database = match &database {
                Some(name) => definition::existing_database(cx, name).await?.name,
                None => cx.query.functions.database.clone(),
            };
            Ok(shown(list(&cx.access, query, Some(&database)).await?))
        }
    }
}

fn not_materialized(path: &[Ident]) -> Error {
    error_at(path[0].at, format!("{} is not a materialized view", path[path.len() - 1].name))
}

/// From here on the client can cancel it.
fn announce(query: &Query) -> Result<()> {
    query.set_fields(Rows::summary_fields())?;
    query.announce_planned();
    Ok(())
}

async fn create(cx: &StatementContext, query: &Arc<Query>, create: CreateView) -> Result<Rows> {
    const EXISTS: &str = "View already exists.";
    let (engine, path, if_not_exists) = (&cx.engine, create.name.clone(), create.if_not_exists);
    let bound = block_in_place(|| {
        planning::bind_as(cx.access.clone(), &quiet(cx), &create.definition.query)
    });
    let Some(mut view) = definition::described_view(cx, create).await? else {
        return Ok(Rows::summary(EXISTS));
    };
    let materialization = block_in_place(|| materialization_of(cx, bound?))?;
    let store = Store::new(&view.name, &materialization, cx.options.meaning());
    view.properties.insert(STORE_PROPERTY.to_owned(), store.name.table.clone());
    // The view comes first, since a store that has none is dropped.
    query.begin_commit()?;
    if !definition::was_created(engine.catalog.create_table(view).await, if_not_exists)? {
        return Ok(Rows::summary(EXISTS));
    }
    let fill = async {
        store.create(engine, &materialization).await?;
        query.end_commit();
        announce(query)?;
        refresh(Access::of_server(engine, Arc::default()), query, &store).await
    };
    if let Err(error) = fill.await {
        definition::drop_view(cx, &path, true).await.ok();
        return Err(error);
    }
    Ok(Rows::summary("Materialized view has been created."))
}

/// Those whose definitions the user may see.
pub(super) async fn list(
    access: &Access,
    query: &Query,
    database: Option<&str>,
) -> Result<Vec<ViewRow>> {
    let (engine, mut rows) = (&access.engine, Vec::new());
    for store in engine.views.reload(engine).await?.iter() {
        let view = store
            .view(engine)
            .await?
            .filter(|view| database.is_none_or(|it| it == view.name.database));
        let Some(view) = view else { continue };
        if !access.sees_all_of(&view).await? {
            continue;
        }
        let cx = context_for(Access::of_server(engine, Arc::default()), query, store)?;
        let mut row = ViewRow {
            database: view.name.database.clone(),
            name: view.name.table.clone(),
            state: "BROKEN",
            parts: 0,
            stale_parts: 0,
            bytes: 0,
            error: String::new(),
        };
        match Survey::of(&cx, store).await {
            Ok(survey) => {
                (row.parts, row.stale_parts) = (survey.parts.all.len(), survey.stale_count());
                row.state = if row.stale_parts == 0 { "FRESH" } else { "STALE" };
                row.bytes = definition::all_files(&cx, &survey.table)
                    .await?
                    .files
                    .iter()
                    .map(|it| it.bytes)
                    .sum();
            }
            // It may name the view's tables and their files.
            Err(error) if access.sees_everyone() || view.owner.name == access.user() => {
                row.error = error.to_string()
            }
            Err(_) => {}
        }
        rows.push(row);
    }
    rows.sort_by(|a, b| (&a.database, &a.name).cmp(&(&b.database, &b.name)));
    Ok(rows)
}

fn shown(views: Vec<ViewRow>) -> Rows {
    let text = |name| Field::new(name, Type::String);
    let counts = ["parts", "stale_parts", "bytes"].map(|name| Field::new(name, Type::BigInt));
    let rows = views.into_iter().map(|view| {
        let counts =
            [view.parts as i64, view.stale_parts as i64, view.bytes as i64].map(Value::Int);
        [
            &[Value::string(view.name), Value::string(view.state)][..],
            &counts,
            &[Value::string(view.error)],
        ]
        .concat()
    });
    Rows::new(
        [&[text("name"), text("state")][..], &counts, &[text("error")]].concat(),
        &Vec::from_iter(rows),
    )
}
