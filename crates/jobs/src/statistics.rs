//! Keeps the statistics of the tables that are in use up to date.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use nyala_catalog::TableName;
use nyala_engine::{Engine, Result, StatisticsUpkeep};

use crate::schedule::{TICK, Watch};

const MAX_UNUSED_TIME: Duration = Duration::from_secs(7 * 86_400);

/// Runs until it is dropped. It returns at once on a node that has no such job.
pub async fn keep_statistics(engine: &Arc<Engine>) {
    let Some(upkeep) = StatisticsUpkeep::of(engine) else { return };
    let mut watches = HashMap::new();
    let mut lease = None;
    loop {
        tokio::time::sleep(TICK).await;
        let round = async {
            upkeep.share_uses().await?;
            if lease.is_none() {
                lease = upkeep.try_lease().await?;
            }
            if lease.is_some() { visit_tables(&upkeep, &mut watches).await } else { Ok(()) }
        };
        if let Err(error) = round.await {
            tracing::debug!(%error, "could not look after the statistics");
            lease = None;
        }
    }
}

async fn visit_tables(
    upkeep: &StatisticsUpkeep,
    watches: &mut HashMap<TableName, Watch>,
) -> Result<()> {
    let mut tables = upkeep.used_tables().await?;
    tables.sort_by_key(|(_, last_use)| -last_use);
    let mut known = std::mem::take(watches);
    for (name, last_use) in tables {
        let used = UNIX_EPOCH + Duration::from_micros(last_use.unsigned_abs());
        let unused_for = used.elapsed().unwrap_or_default();
        if unused_for > MAX_UNUSED_TIME {
            upkeep.stop_watching(&name).await?;
            continue;
        }
        let (mut watch, started) = (known.remove(&name).unwrap_or_default(), Instant::now());
        if watch.is_due(started, last_use, unused_for) {
            visit(upkeep, &name, &mut watch, last_use).await;
            watch.rest(Instant::now(), started.elapsed());
        }
        watches.insert(name, watch);
    }
    Ok(())
}

/// A computation that fails is in the history, as a query.
async fn visit(upkeep: &StatisticsUpkeep, name: &TableName, watch: &mut Watch, last_use: i64) {
    let surveyed = upkeep.survey(name).await;
    let outdated = surveyed
        .inspect_err(|error| tracing::debug!(%name, %error, "could not list a table"))
        .ok()
        .flatten();
    let is_time = watch.surveyed(
        Instant::now(),
        last_use,
        outdated.as_ref().map(|it| it.digest),
        upkeep.is_idle(),
    );
    if let Some(outdated) = outdated.filter(|_| is_time) {
        match upkeep.refresh(outdated).await {
            Ok(false) => {}
            outcome => watch.computed(Instant::now(), outcome.is_ok()),
        }
    }
}
