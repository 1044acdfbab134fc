//! Compacts the primary-key tables that have changed, when their changes are due.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nyala_catalog::TableName;
use nyala_engine::{Compactor, Engine, Result};
use tokio::task::JoinSet;

const TICK: Duration = Duration::from_secs(1);
/// Two, so that one large table does not hold up the others.
const TABLES_AT_ONCE: usize = 2;
/// A table is not listed for more than one part in so many of the time.
const REST_FACTOR: u32 = 20;
/// A table's delay may be changed without a write.
const MAX_WAIT: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct Watch {
    /// That it had at the last look.
    generation: i64,
    rests_until: Instant,
    /// Even if it does not change.
    due: Option<Instant>,
}

/// Runs until it is dropped. It returns at once on a node that has no such job.
pub async fn keep_compacting(engine: &Arc<Engine>) {
    let Some(compactor) = Compactor::of(engine).map(Arc::new) else { return };
    // A table has no watch while it is being visited.
    let (mut watches, mut visits) = (HashMap::<TableName, Option<Watch>>::new(), JoinSet::new());
    loop {
        tokio::time::sleep(TICK).await;
        let now = Instant::now();
        let is_due = |watch: Watch, generation| {
            now >= watch.rests_until
                && (watch.generation != generation || watch.due.is_some_and(|due| now >= due))
        };
        for (name, generation) in compactor.generations().await.unwrap_or_default() {
            if watches
                .get(&name)
                .is_some_and(|watch| !watch.is_some_and(|watch| is_due(watch, generation)))
            {
                continue;
            }
            if visits.len() >= TABLES_AT_ONCE {
                watches.extend(visits.join_next().await.and_then(Result::ok));
            }
            watches.insert(name.clone(), None);
            let compactor = Arc::clone(&compactor);
            visits.spawn(async move {
                (name.clone(), Some(visit(&compactor, &name, generation).await))
            });
        }
        watches.extend(std::iter::from_fn(|| visits.try_join_next()).flatten());
    }
}

/// A compaction that fails is in the history, as a query.
async fn visit(compactor: &Compactor, name: &TableName, generation: i64) -> Watch {
    let (started, mut rest) = (Instant::now(), Duration::ZERO);
    let work = async {
        let Some(_lease) = compactor.try_lease(name).await? else { return Ok(Some(TICK)) };
        let Some(survey) = compactor.survey(name).await? else { return Ok(None) };
        rest = started.elapsed() * REST_FACTOR;
        for files in survey.due {
            compactor.compact(files).await?;
        }
        Result::<_>::Ok(Some(survey.wait.map_or(MAX_WAIT, |wait| wait.min(MAX_WAIT))))
    };
    let wait = work.await.unwrap_or_else(|error| {
        tracing::debug!(%name, %error, "could not compact a table");
        rest = PAUSE_AFTER_FAILURE;
        Some(rest)
    });
    Watch {
        generation,
        rests_until: Instant::now() + rest,
        due: wait.map(|wait| Instant::now() + wait),
    }
}
