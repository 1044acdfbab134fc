//! Refreshes materialized views: soon after nyala's own writes, and at intervals for those of others.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nyala_engine::{Engine, ViewRefresher};

const TICK: Duration = Duration::from_secs(1);
/// A view is looked at after a tenth of the time since it last needed work, within these.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// After each visit, a view rests for so many times as long, but no longer than the longest pause.
const REST_FACTOR: u32 = 5;

struct Watch {
    /// Of its tables, at the last visit.
    writes: i64,
    changed: Instant,
    rests_until: Instant,
    /// Even without a write.
    due: Instant,
}

/// Runs until it is dropped. It returns at once on a node that has no such job.
pub async fn keep_refreshing(engine: &Arc<Engine>) {
    let Some(refresher) = ViewRefresher::of(engine) else { return };
    let mut watches = HashMap::<_, Watch>::new();
    loop {
        tokio::time::sleep(TICK).await;
        let Ok(stores) = refresher.stores().await else { continue };
        watches.retain(|name, _| stores.iter().any(|(store, _)| store == name));
        for (store, writes) in stores {
            let (started, watch) = (Instant::now(), watches.get(&store));
            if watch.is_some_and(|it| {
                started < it.rests_until || it.writes == writes && started < it.due
            }) {
                continue;
            }
            let outcome = refresher.visit(&store).await;
            let (now, mut changed) = (Instant::now(), watch.map_or(started, |it| it.changed));
            let rest = match outcome {
                Ok(has_worked) => {
                    changed = if has_worked { now } else { changed };
                    MAX_PAUSE.min((now - started) * REST_FACTOR)
                }
                Err(error) => {
                    tracing::debug!(%store, %error, "could not refresh a materialized view");
                    MAX_PAUSE
                }
            };
            let due = now + ((now - changed) / 10).clamp(MIN_PAUSE, MAX_PAUSE);
            watches.insert(store, Watch { writes, changed, rests_until: now + rest, due });
        }
    }
}
