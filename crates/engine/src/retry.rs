//! Decides whether a statement that has failed runs again, and how. None does once its client
//! could tell.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use datafusion_execution::memory_pool::MemoryPool;

use crate::error::Interruption;
use crate::statement::StatementContext;
use crate::{Access, Engine, Error, Query, Result};

/// How long the tasks of a failed attempt are given to free their memory.
const MAX_UNWINDING_TIME: Duration = Duration::from_secs(1);
/// So that a query which brings its executors down cannot go through the whole cluster.
const MAX_LOST_EXECUTORS: u32 = 3;
const MAX_FALSE_STARTS: u32 = 20;
/// How long a query waits for metadata that its coordinator does not have.
const MAX_OUTAGE_WAIT: Duration = Duration::from_secs(30);
const OUTAGE_PAUSE: Duration = Duration::from_millis(200);
const MAX_MISSED_FILES: u32 = 5;
/// Times the number of attempts, for another program to finish replacing a table's files.
const REWRITE_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Retries {
    lost_executors: u32,
    false_starts: u32,
    missed_files: u32,
    outage_began: Option<Instant>,
    /// Once it has run out of memory: the least that it claims, and whether it runs as one stream.
    frugality: Option<(u64, bool)>,
}

impl Retries {
    pub async fn context(&self, engine: &Arc<Engine>, query: &Query) -> Result<StatementContext> {
        let access =
            Access::of(engine, &query.origin.identity, Arc::clone(&query.origin.trail)).await?;
        let mut cx = StatementContext::new(access, query)?;
        if let Some((least_bytes, is_one_stream)) = self.frugality {
            cx.least_bytes = least_bytes;
            cx.options.mt_dop = if is_one_stream { 1 } else { cx.options.mt_dop };
        }
        Ok(cx)
    }

    /// Gives the error back if there is to be no other attempt.
    pub async fn after(&mut self, error: Error, engine: &Engine, query: &Query) -> Result<()> {
        let cause = match (&error, &engine.membership) {
            _ if query.has_effects() => return Err(error),
            (Error::MemoryLimit(cause), _) if self.frugality.is_none() => {
                self.frugality = Some(frugality_of(query));
                cause
            }
            (Error::Interrupted(Interruption::StoreDown, _), None) => return Err(error),
            (Error::Interrupted(kind, cause), membership) if self.allows(kind, query) => {
                if let Some(membership) = membership {
                    membership.retries.fetch_add(1, Relaxed);
                }
                match kind {
                    Interruption::StoreDown => tokio::time::sleep(OUTAGE_PAUSE).await,
                    Interruption::FileVanished(table) => {
                        tokio::time::sleep(REWRITE_PAUSE * self.missed_files).await;
                        engine.catalog.invalidate(table);
                        engine.storage.forget_listings();
                    }
                    Interruption::NotStarted
                    | Interruption::ExecutorLost
                    | Interruption::Conflict => {}
                }
                cause
            }
            _ => return Err(error),
        };
        query.announce_retry(cause);
        let failed = Instant::now();
        while query.pool.reserved() > 0 && failed.elapsed() < MAX_UNWINDING_TIME {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        query.pool.forget_peak();
        Ok(())
    }

    fn allows(&mut self, kind: &Interruption, query: &Query) -> bool {
        match kind {
            Interruption::NotStarted => {
                self.false_starts += 1;
                self.false_starts <= MAX_FALSE_STARTS
            }
            Interruption::ExecutorLost => {
                self.lost_executors += 1;
                self.lost_executors <= MAX_LOST_EXECUTORS && query.options().retry_failed_queries
            }
            Interruption::StoreDown => {
                self.outage_began.get_or_insert_with(Instant::now).elapsed() < MAX_OUTAGE_WAIT
            }
            // The write has tried again itself.
            Interruption::Conflict => false,
            Interruption::FileVanished(_) => {
                self.missed_files += 1;
                self.missed_files <= MAX_MISSED_FILES
            }
        }
    }
}

/// A statement that others crowded out waits for a larger claim. One that had all that it could
/// have runs as one stream, which has the least in hand.
fn frugality_of(query: &Query) -> (u64, bool) {
    let limit_bytes = query.pool.applied_limit_bytes();
    let least_bytes = query.pool.peak_bytes().saturating_mul(4).max(limit_bytes / 4);
    (least_bytes, !query.pool.was_crowded_out())
}
