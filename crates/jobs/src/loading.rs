//! Runs the load jobs. Every coordinator offers to run each, and the one that has its lease does.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use nyala_catalog::LoadJob;
use nyala_engine::{Engine, Loader};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::kafka::{Result, Topic};

const TICK: Duration = Duration::from_millis(500);
const MAX_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// How often the lag is told while it changes, and while it does not.
const REPORT_INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];

/// Runs until it is dropped. It returns at once on a node that runs no jobs.
pub async fn keep_loading(engine: &Arc<Engine>) {
    let Some(loader) = Loader::of(engine).map(Arc::new) else { return };
    let mut running: HashMap<String, (CancellationToken, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        if let Ok(mut jobs) = loader.jobs().await {
            jobs.retain(|job| !job.is_paused);
            running.retain(|_, (_, task)| !task.is_finished());
            let ended = running.iter().filter(|(id, _)| !jobs.iter().any(|job| job.id == **id));
            ended.for_each(|(_, (stop, _))| stop.cancel());
            for job in jobs {
                if !running.contains_key(&job.id)
                    && let Ok(Some(lease)) = loader.try_lease(&job).await
                {
                    let (id, stop) = (job.id.clone(), CancellationToken::new());
                    let end_offsets = job.status.end_offsets.clone();
                    let runner = Runner {
                        loader: Arc::clone(&loader),
                        job,
                        stop: stop.clone(),
                        end_offsets,
                        reported: None,
                        failures: 0,
                    };
                    let task = tokio::spawn(async move {
                        runner.run().await;
                        drop(lease);
                    });
                    running.insert(id, (stop, AbortOnDropHandle::new(task)));
                }
            }
        }
        sleep(TICK).await;
    }
}

struct Runner {
    loader: Arc<Loader>,
    job: LoadJob,
    /// It stops between batches, so that nothing lands after its lease is free.
    stop: CancellationToken,
    end_offsets: BTreeMap<i32, i64>,
    /// When all was last said to be well, and with which ends.
    reported: Option<(Instant, BTreeMap<i32, i64>)>,
    /// Since the last batch.
    failures: u32,
}

impl Runner {
    /// After a few failures it gives the job up, as it may have lost the lease, or another may do better.
    async fn run(mut self) {
        let mut pause = TICK;
        while pause < MAX_PAUSE_AFTER_FAILURE
            && let Err(error) = self.follow().await
        {
            tracing::warn!(job = self.job.name, %error, "could not load events");
            _ = self
                .loader
                .report(&self.job, self.end_offsets.clone(), Some(error.to_string()))
                .await;
            (self.reported, self.failures) = (None, self.failures + 1);
            pause = MAX_PAUSE_AFTER_FAILURE.min(TICK * (1 << self.failures));
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Ends without an error only when it is to stop.
    async fn follow(&mut self) -> Result<()> {
        let (stop, source) = (self.stop.clone(), self.job.definition.source.clone());
        let Some(mut position) = self.loader.position(&self.job).await? else { return Ok(()) };
        let connect = Topic::connect(source, self.loader.batch_events(&self.job).await?);
        let Some(mut topic) = stop.run_until_cancelled(connect).await.transpose()? else {
            return Ok(());
        };
        let interval = Duration::from_millis(self.job.definition.interval_millis);
        loop {
            let (next_start, mut offsets) = (Instant::now() + interval, position.offsets.clone());
            let read = topic.read(&mut offsets, &mut self.end_offsets);
            let Some(batch) = stop.run_until_cancelled(read).await.transpose()? else {
                return Ok(());
            };
            if offsets != position.offsets {
                position = self.loader.load(&self.job, (position, offsets), batch.events).await?;
            }
            self.failures = 0;
            self.report().await?;
            while !batch.is_full && Instant::now() < next_start && !stop.is_cancelled() {
                stop.run_until_cancelled(sleep_until(
                    next_start.min(Instant::now() + REPORT_INTERVALS[1]),
                ))
                .await;
                self.report().await?;
            }
        }
    }

    async fn report(&mut self) -> Result<()> {
        let is_due = |(at, ends): &(Instant, _)| {
            at.elapsed() >= REPORT_INTERVALS[usize::from(*ends == self.end_offsets)]
        };
        if self.reported.as_ref().is_none_or(is_due) {
            self.loader.report(&self.job, self.end_offsets.clone(), None).await?;
            self.reported = Some((Instant::now(), self.end_offsets.clone()));
        }
        Ok(())
    }
}
