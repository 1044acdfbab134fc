//! What SHOW LOAD JOBS, the console and the metrics say of each job.

use nyala_catalog::LoadJob;
use nyala_history::now_micros;
use serde::Serialize;

use crate::access::{Need, object_of};
use crate::{Access, Metric, Result};

/// A job that runs reports more often than this, however long its interval.
const MAX_SILENCE_MICROS: i64 = 60_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct LoadRow {
    pub name: String,
    pub table: String,
    pub rejects_table: String,
    pub topic: String,
    /// `RUNNING`, `PAUSED`, `FAILING`, or `WAITING` for a coordinator to run it.
    pub state: &'static str,
    pub loaded: u64,
    pub rejected: u64,
    /// The events that the topic had at the last look, and that are not yet loaded.
    pub lag: u64,
    pub coordinator: String,
    pub error: String,
}

impl LoadRow {
    pub(super) fn of(
        LoadJob { name, definition, is_paused, position, status, .. }: &LoadJob,
    ) -> Self {
        let behind = |(partition, end): (&i32, &i64)| {
            (end - position.offsets.get(partition).unwrap_or(&0)).max(0).unsigned_abs()
        };
        Self {
            name: name.clone(),
            table: definition.table.to_string(),
            rejects_table: definition.rejects.to_string(),
            topic: definition.source.topic.clone(),
            state: match status.error {
                _ if *is_paused => "PAUSED",
                _ if now_micros() - status.reported_micros > MAX_SILENCE_MICROS => "WAITING",
                Some(_) => "FAILING",
                None => "RUNNING",
            },
            loaded: position.loaded,
            rejected: position.rejected,
            lag: status.end_offsets.iter().map(behind).sum(),
            coordinator: status.coordinator.clone(),
            error: status.error.clone().unwrap_or_default(),
        }
    }

    pub(crate) fn metrics(jobs: &[Self]) -> [Metric; 4] {
        let metric = |name, help, value: fn(&Self) -> u64| {
            let samples =
                jobs.iter().map(|job| (vec![("job", job.name.clone())], value(job) as f64));
            Metric { name, help, samples: samples.collect() }
        };
        [
            metric("nyala_load_lag_events", "In the job's topic, and not yet loaded", |job| {
                job.lag
            }),
            metric("nyala_load_events_total", "That the job has loaded", |job| job.loaded),
            metric(
                "nyala_load_rejected_events_total",
                "That it has put in its rejects table",
                |job| job.rejected,
            ),
            metric("nyala_load_running", "1 unless it is paused, failing or waiting", |job| {
                (job.state == "RUNNING").into()
            }),
        ]
    }
}

impl Access {
    /// Those of the tables whose definitions the user may see.
    pub async fn load_jobs(&self) -> Result<Vec<LoadRow>> {
        let mut rows = Vec::new();
        for job in self.engine.load_jobs.all().await? {
            if self.allows(Need::Metadata, &object_of(&job.definition.table)).await? {
                rows.push(LoadRow::of(&job));
            }
        }
        Ok(rows)
    }
}
