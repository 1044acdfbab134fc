//! CREATE, REFRESH, DROP and SHOW MATERIALIZED VIEW.

use std::sync::Arc;

use futures::future::OptionFuture;
use nyala_catalog::Table;
use nyala_syntax::ast::Ident;
use nyala_syntax::statement::{CreateView, ViewStatement};
use nyala_types::{Field, Type, Value};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, block_in_place};

use super::refresh::{Survey, context_for, refresh};
use super::store::{OPTIONS_PROPERTY, STORE_PROPERTY, Store};
use super::{definition_of, is_materialized, materialization_of, quiet};
use crate::definition::{self, error_at};
use crate::rows::Rows;
use crate::statement::StatementContext;
use crate::{Access, Engine, Error, Query, Result, planning};

#[derive(Debug, Serialize)]
pub struct ViewRow {
    pub database: String,
    pub name: String,
    /// FRESH, STALE or BROKEN; UNKNOWN to a user who may not read it.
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
            let store = store_of(cx, &view).await?.ok_or_else(|| not_materialized(&path))?;
            announce(query)?;
            cx.engine.storage.forget_listings();
            let (computed, all) = refresh(cx.access.clone(), query, &store).await?;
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

/// One that has been lost is made again.
async fn store_of(cx: &StatementContext, view: &Table) -> Result<Option<Store>> {
    let Some(name) = view.property(STORE_PROPERTY) else { return Ok(None) };
    let stores = cx.engine.views.reload(&cx.engine).await?;
    if let Some(store) = stores.iter().find(|store| store.name.table == name) {
        return Ok((store.view == view.name).then(|| store.clone()));
    }
    let definition = block_in_place(|| definition_of(cx, cx.access.clone(), &view.name))?;
    let options = view.property(OPTIONS_PROPERTY).unwrap_or_default();
    let store = Store::new(&view.name, &definition, options.to_owned());
    let name_it = |view: &mut Table| {
        store.attach_to(view);
        Result::<_>::Ok(())
    };
    cx.engine.storage.alter_table(&view.name, name_it).await?;
    store.create(&cx.engine, &definition).await?;
    Ok(Some(store))
}

/// Takes back a CREATE that fails or is cancelled.
struct Undo(Option<(Arc<Engine>, Store)>);

impl Undo {
    fn start(&mut self) -> Option<JoinHandle<Result<()>>> {
        let (engine, store) = self.0.take()?;
        Some(Handle::try_current().ok()?.spawn(async move {
            // By now the name may be another's.
            if store.view(&engine).await?.is_some() {
                engine.storage.drop_table(&store.view).await?;
            }
            store.remove(&engine).await
        }))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        self.start();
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
    let (engine, if_not_exists) = (&cx.engine, create.if_not_exists);
    let bound = block_in_place(|| {
        planning::bind_as(cx, cx.access.clone(), &quiet(cx), &create.definition.query)
    });
    let Some(mut view) = definition::described_view(cx, create).await? else {
        return Ok(Rows::summary(EXISTS));
    };
    let materialization = block_in_place(|| materialization_of(cx, bound?))?;
    let store = Store::new(&view.name, &materialization, cx.options.meaning());
    store.attach_to(&mut view);
    // The view comes first, since a store that has none is dropped.
    query.begin_commit()?;
    if !definition::was_created(engine.catalog.create_table(view).await, if_not_exists)? {
        return Ok(Rows::summary(EXISTS));
    }
    let mut undo = Undo(Some((Arc::clone(engine), store.clone())));
    let fill = async {
        store.create(engine, &materialization).await?;
        query.end_commit();
        announce(query)?;
        refresh(Access::of_server(engine, Arc::default()), query, &store).await
    };
    if let Err(error) = fill.await {
        OptionFuture::from(undo.start()).await;
        return Err(error);
    }
    undo.0 = None;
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
        let cx = context_for(access.clone(), query, store)?;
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
                row.bytes = survey.stored.files.iter().map(|file| file.bytes).sum();
            }
            Err(Error::Authorization(_)) => row.state = "UNKNOWN",
            Err(error) => row.error = error.to_string(),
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
