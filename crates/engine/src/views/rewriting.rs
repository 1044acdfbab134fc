//! Makes a query read the materialized views that cover it and are up to date.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;
use nyala_catalog::Table;
use nyala_optimizer::{Materialization, Rewritten};
use nyala_plan::QueryPlan;
use nyala_storage::Snapshot;
use tokio::runtime::Handle;

use super::parts::Parts;
use super::store::Store;
use super::{definition_of, quiet, settings};
use crate::statement::StatementContext;
use crate::{Access, Error};

/// Why a view is not used. `None` if it has nothing to do with the query.
struct Objection(Option<String>);

impl From<Error> for Objection {
    fn from(error: Error) -> Self {
        tracing::debug!(%error, "could not consider a materialized view");
        Self(Some("it could not be read".to_owned()))
    }
}

fn objection(text: impl Into<String>) -> Objection {
    Objection(Some(text.into()))
}

/// Adds to `listed` the files that the query must then read. Gives lines for EXPLAIN. It blocks.
pub(crate) fn substitute(
    cx: &StatementContext,
    query: &mut QueryPlan,
    listed: &mut Vec<Arc<Snapshot>>,
) -> Vec<String> {
    let (engine, runtime) = (&cx.engine, Handle::current());
    let tables = query.scans_mut().into_iter().filter(|scan| scan.table.has_files());
    let tables: HashSet<_> = tables.map(|scan| scan.table.name.to_string()).collect();
    if tables.is_empty() || !cx.options.enable_plan_rewrites {
        return Vec::new();
    }
    let stores = runtime.block_on(engine.views.recent(engine));
    let near = stores
        .iter()
        .filter(|store| store.tables.first().is_some_and(|first| tables.contains(first)));
    let bound = near.filter_map(|store| {
        let view = runtime.block_on(store.view(engine)).ok()??;
        let definition =
            definition_of(cx, Access::of_server(engine, Arc::default()), &view.name).ok()?;
        Some((store, view, definition))
    });
    let mut notes = Vec::new();
    for (store, view, definition) in bound.sorted_by_key(|(.., definition)| definition.preference())
    {
        let outcome = runtime.block_on(use_view(cx, (store, &definition), query, listed));
        // A reason may quote the view's text.
        let is_visible = runtime.block_on(cx.access.sees_all_of(&view)).unwrap_or(false);
        notes.extend(match (outcome, is_visible) {
            (Ok(()), true) => Some(format!("Materialized view {} is used", view.name)),
            (Ok(()), false) => Some("A materialized view is used".to_owned()),
            (Err(Objection(Some(reason))), true) => {
                Some(format!("Materialized view {} is not used: {reason}", view.name))
            }
            (Err(_), _) => None,
        });
    }
    notes
}

async fn use_view(
    cx: &StatementContext,
    (store, definition): (&Store, &Materialization),
    query: &mut QueryPlan,
    listed: &mut Vec<Arc<Snapshot>>,
) -> Result<(), Objection> {
    let table = cx.engine.find_table(&store.name).await?.ok_or(Objection(None))?;
    let Rewritten { query: mut rewritten, replaced } =
        definition.rewrite(query, &table, (&quiet(cx), settings(cx))).map_err(Objection)?;
    if cx.options.meaning() != store.options {
        let options = if store.options.is_empty() { "the defaults" } else { &store.options };
        return Err(objection(format!("it was made under other options ({options})")));
    }
    // A table that the query still reads must be seen at one moment, there and in the view.
    let divider = definition.divided_by().map(|scan| &scan.table.name);
    let lists_all = rewritten.scans_mut().iter().any(|scan| Some(&scan.table.name) == divider);
    let parts = Parts::list(cx, (store, definition), (&replaced, lists_all), listed).await?;
    let names: HashSet<_> = parts.all.iter().map(|part| &part.name).collect();
    let needed = |table: &Table| {
        table.partitions.iter().positions(|it| names.contains(&it.values[0])).collect()
    };
    let stored = cx.engine.storage.snapshot(&store.name, &needed).await.map_err(Error::from)?;
    let stale = parts.missing_from(&stored).len();
    if stale > 0 || ![&table, &stored.table].iter().all(|table| store.suits(table, definition)) {
        return Err(objection(format!(
            "it is out of date in {stale} of the {} part(s) needed",
            parts.all.len()
        )));
    }
    listed.extend(
        parts
            .shared
            .iter()
            .chain(parts.divided.iter().filter(|_| lists_all))
            .cloned()
            .chain([stored]),
    );
    *query = rewritten;
    Ok(())
}
