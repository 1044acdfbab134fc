//! Keeps the statistics of the tables that are in use up to date.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use nyala_catalog::TableName;
use nyala_engine::{Engine, Result, StatisticsUpkeep};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::schedule::{TICK, Watch};

const MAX_UNUSED_TIME: Duration = Duration::from_secs(7 * 86_400);
/// Two, so that one large table does not hold up the others.
const TABLES_AT_ONCE: usize = 2;

struct Job {
    upkeep: Arc<StatisticsUpkeep>,
    turns: Arc<Semaphore>,
    /// A table has no watch here while its visit has it.
    watches: HashMap<TableName, Option<Watch>>,
    visits: JoinSet<(TableName, Watch)>,
}

/// Runs until it is dropped. It returns at once on a node that has no such job.
pub async fn keep_statistics(engine: &Arc<Engine>) {
    let Some(upkeep) = StatisticsUpkeep::of(engine).map(Arc::new) else { return };
    let turns = Arc::new(Semaphore::new(TABLES_AT_ONCE));
    let mut job = Job { upkeep, turns, watches: HashMap::new(), visits: JoinSet::new() };
    let mut lease = None;
    loop {
        tokio::time::sleep(TICK).await;
        let round = async {
            job.upkeep.share_uses().await?;
            if lease.is_none() {
                lease = job.upkeep.try_lease().await?;
            }
            if lease.is_some() { job.start_visits().await } else { Ok(()) }
        };
        if let Err(error) = round.await {
            tracing::debug!(%error, "could not look after the statistics");
            lease = None;
        }
    }
}

impl Job {
    async fn start_visits(&mut self) -> Result<()> {
        while let Some(visited) = self.visits.try_join_next() {
            self.watches.extend(visited.map(|(name, watch)| (name, Some(watch))));
        }
        let mut tables = self.upkeep.used_tables().await?;
        tables.sort_by_key(|(_, last_use)| -last_use);
        let used: HashSet<_> = tables.iter().map(|(name, _)| name).collect();
        self.watches.retain(|name, _| used.contains(name));
        for (name, last_use) in tables {
            let unused_for = (UNIX_EPOCH + Duration::from_micros(last_use.unsigned_abs()))
                .elapsed()
                .unwrap_or_default();
            let watch = self.watches.entry(name.clone()).or_insert_with(|| Some(Watch::default()));
            if unused_for > MAX_UNUSED_TIME {
                self.upkeep.stop_watching(&name).await?;
            } else if let Some(mut watch) =
                watch.take_if(|it| it.is_due(Instant::now(), last_use, unused_for))
            {
                let (upkeep, turns) = (Arc::clone(&self.upkeep), Arc::clone(&self.turns));
                self.visits.spawn(async move {
                    let _turn = turns.acquire().await;
                    visit(&upkeep, &name, &mut watch, last_use).await;
                    (name, watch)
                });
            }
        }
        Ok(())
    }
}

/// A computation that fails is in the history, as a query.
async fn visit(upkeep: &StatisticsUpkeep, name: &TableName, watch: &mut Watch, last_use: i64) {
    let (started, surveyed) = (Instant::now(), upkeep.survey(name).await);
    let outdated = surveyed
        .inspect_err(|error| tracing::debug!(%name, %error, "could not list a table"))
        .ok()
        .flatten();
    let (listed, digest) = (Instant::now(), outdated.as_ref().map(|it| it.digest));
    if let Some(outdated) =
        watch.surveyed(listed, last_use, digest, upkeep.is_idle()).then_some(outdated).flatten()
    {
        match upkeep.refresh(outdated).await {
            Ok(false) => {}
            outcome => watch.computed(Instant::now(), outcome.is_ok()),
        }
    }
    watch.rest(Instant::now(), listed - started, listed.elapsed());
}
