//! Computes the parts that a store lacks, and drops those that no query would ask for.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use nyala_catalog::{Table, TableName};
use nyala_functions::Context;
use nyala_optimizer::Materialization;
use nyala_options::QueryOptions;
use nyala_storage::{Disposal, Snapshot};
use tokio::task::block_in_place;

use super::definition_of;
use super::parts::Parts;
use super::store::{Store, is_of_later_release};
use crate::definition::{all_files, quoted_name};
use crate::session::{Caller, CloseOnDrop};
use crate::statement::StatementContext;
use crate::{Access, Engine, Error, Query, Result, planning, write};

const POOL: &str = "root.views";
const SEAL_PERIOD: Duration = Duration::from_secs(1);

/// What a store needs.
pub(super) struct Survey {
    definition: Materialization,
    pub parts: Parts,
    pub stored: Arc<Snapshot>,
}

/// With the options that the view was made under, whatever the query's are.
pub(super) fn context_for(
    access: Access,
    query: &Query,
    store: &Store,
) -> Result<StatementContext> {
    let (own, asked) = (&query.origin.functions, query.options());
    let mut options = QueryOptions {
        mt_dop: asked.mt_dop,
        column_cache: asked.column_cache,
        ..QueryOptions::default()
    };
    (options.scratch_limit, options.materialized_view_rewrite) = (asked.scratch_limit, false);
    options.exec_single_node_rows_threshold = asked.exec_single_node_rows_threshold;
    options.apply_list(&store.options)?;
    let functions = Context {
        warnings: Arc::clone(&own.warnings),
        stopped: own.stopped.clone(),
        ..Caller::of(own).context(&options)
    };
    StatementContext::with(access, options, functions, &query.pool)
}

impl Survey {
    pub async fn of(cx: &StatementContext, store: &Store) -> Result<Self> {
        let definition = block_in_place(|| definition_of(cx, cx.access.clone(), &store.view))?;
        let parts = Parts::of(cx, store, &definition).await?;
        let dropped =
            || Error::Execution(format!("The materialized view {} was dropped", store.view));
        let table = cx.engine.find_table(&store.name).await?.ok_or_else(dropped)?;
        Ok(Self { definition, parts, stored: all_files(cx, &table).await? })
    }

    pub fn stale_count(&self) -> usize {
        self.parts.missing_from(&self.stored).len()
    }

    fn is_settled(&self) -> bool {
        self.stale_count() == 0 && self.stored.table.partitions.len() == self.parts.all.len()
    }
}

fn lease_name(store: &Store) -> String {
    format!("refreshing {}", store.name)
}

/// Each part is a commit of its own. Gives the numbers of parts that were computed, and that there are.
pub(super) async fn refresh(
    access: Access,
    query: &Arc<Query>,
    store: &Store,
) -> Result<(usize, usize)> {
    let (engine, mut cx) = (Arc::clone(&access.engine), context_for(access, query, store)?);
    let _lease = engine.state.lock(&lease_name(store)).await?;
    let Survey { definition, parts, stored } = Survey::of(&cx, store).await?;
    let mut table = Arc::clone(&stored.table);
    let current: HashSet<_> = parts.all.iter().map(|part| &part.name).collect();
    let outdated = table.partitions.iter().filter(|it| !current.contains(&it.values[0]));
    let outdated: HashSet<_> = outdated.map(|partition| partition.values.clone()).collect();
    if !outdated.is_empty() {
        engine.storage.drop_partitions_to(&store.name, outdated, Disposal::Purge).await?;
    }
    let store = store.clone().reading(&definition);
    if !store.suits(&table, &definition) {
        let reshape = |table: &mut Table| {
            store.shape(table, &definition);
            Result::<_>::Ok(Arc::new(table.clone()))
        };
        table = engine.storage.alter_table(&store.name, reshape).await?;
        engine.views.reload(&engine).await?;
    }
    let missing = parts.missing_from(&stored);
    let (mut unsealed, mut last_seal) = (HashSet::new(), Instant::now());
    // The newest partitions are wanted most, and an old one that fails must not hold them up.
    for (left, part) in missing.iter().enumerate().rev() {
        cx.given_files = parts.files_of(part);
        for files in &cx.given_files {
            files.settle().await;
        }
        let label = String::from_utf8_lossy(part.name.as_bytes().unwrap_or_default());
        let planned = block_in_place(|| {
            planning::plan_refresh(&cx, definition.plan(&label), (&table, part.name.clone()))
        })?;
        let written = write::write(&cx, query, vec![planned], None).await;
        query.end_commit();
        unsealed.extend(written.is_ok().then_some(&part.name));
        if left == 0 || written.is_err() || last_seal.elapsed() > SEAL_PERIOD {
            let sealed = store.seal(&engine, &std::mem::take(&mut unsealed)).await;
            written?;
            sealed?;
            last_seal = Instant::now();
        }
    }
    Ok((missing.len(), parts.all.len()))
}

/// The engine's side of the job that keeps views up to date.
pub struct ViewRefresher(Arc<Engine>);

impl ViewRefresher {
    /// `None` where there is no such job.
    pub fn of(engine: &Arc<Engine>) -> Option<Self> {
        (engine.is_coordinator() && !engine.is_read_only).then(|| Self(Arc::clone(engine)))
    }

    /// The name of each view's store, with a number that nyala's own writes to the view's tables change.
    pub async fn stores(&self) -> Result<Vec<(TableName, i64)>> {
        let stores = self.0.views.recent(&self.0).await;
        let generations =
            if stores.is_empty() { Vec::new() } else { self.0.storage.generations().await? };
        let writes = |store: &Store| {
            generations
                .iter()
                .filter(|(table, _)| store.tables.contains(table))
                .map(|(_, count)| count)
                .sum()
        };
        Ok(stores.iter().map(|store| (store.name.clone(), writes(store))).collect())
    }

    /// Whether there was work. That shows in the history as a query, and dropping the future stops it.
    pub async fn visit(&self, name: &TableName) -> Result<bool> {
        let engine = Arc::clone(&self.0);
        let stores = engine.views.recent(&engine).await;
        let Some(store) = stores.iter().find(|store| store.name == *name).cloned() else {
            return Ok(false);
        };
        let query =
            Arc::new(engine.own_query(
                &format!("REFRESH MATERIALIZED VIEW {}", quoted_name(&store.view)),
                POOL,
            ));
        let (surveyed, running) = (store.clone(), Arc::clone(&query));
        let survey = async move {
            let Some(_lease) = engine.state.try_lock(&lease_name(&surveyed)).await? else {
                return Ok(false);
            };
            engine.catalog.invalidate(&surveyed.view);
            if surveyed.view(&engine).await?.is_none() {
                return surveyed.remove(&engine).await.map(|()| false);
            }
            let cx = context_for(Access::of_server(&engine, Arc::default()), &running, &surveyed)?;
            let survey = Survey::of(&cx, &surveyed).await?;
            Ok(!survey.is_settled() && !is_of_later_release(&survey.stored.table))
        };
        if !self.0.threads.foreground.spawn(survey).await?? {
            return Ok(false);
        }
        {
            let mut trail = query.origin.trail.lock();
            (trail.kind, trail.is_audited) = ("REFRESH MATERIALIZED VIEW", true);
        }
        let (access, running) =
            (Access::of_server(&self.0, Arc::clone(&query.origin.trail)), Arc::clone(&query));
        self.0.launch(
            Arc::clone(&query),
            async move { refresh(access, &running, &store).await.map(drop) }.boxed(),
        )?;
        let _abandoned = CloseOnDrop(Some(&query));
        query.ended().await;
        query.ready().await.map(|()| true)
    }
}
