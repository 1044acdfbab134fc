//! Totals over the statements of a period.

use std::collections::BTreeMap;

use nyala_state::{Result, StateStore};
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{FromRow, Row};

use crate::sql::Sql;

/// A period with more is cut short, so that a page cannot keep the store busy.
const MAX_STATEMENTS: i64 = 200_000;
const MAX_GROUPS: i64 = 15;
pub const LOAD_STEPS: usize = 60;

#[derive(Clone, Debug, Serialize)]
pub struct Period {
    pub since_micros: i64,
    pub until_micros: i64,
    /// Only this user's statements count.
    pub user: Option<String>,
}

/// Of the statements that have a shape, a user or a cause of failure in common.
#[derive(Debug, Serialize)]
pub struct Totals {
    pub key: String,
    pub count: i64,
    pub failures: i64,
    pub cpu_micros: i64,
    pub elapsed_micros: i64,
    pub queued_micros: i64,
    pub peak_bytes: i64,
    pub last_micros: i64,
    /// Of any one of them.
    pub example_id: String,
    pub example: String,
}

#[derive(Debug, Serialize)]
pub struct Workload {
    pub period: Period,
    pub shapes: Vec<Totals>,
    pub users: Vec<Totals>,
    pub errors: Vec<Totals>,
}

/// The mean number of a pool's queries in each of [`LOAD_STEPS`] equal parts of a period.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Load {
    pub running: Vec<f64>,
    pub queued: Vec<f64>,
}

#[derive(Debug, Serialize)]
pub struct Loads {
    pub period: Period,
    pub by_pool: BTreeMap<String, Load>,
}

impl Period {
    fn select(&self, columns: &str) -> Sql {
        let mut sql = Sql::new(&format!("SELECT {columns} FROM history_statements"));
        sql.push(" WHERE started_micros >= ").bind(self.since_micros);
        if let Some(user) = &self.user {
            sql.push(" AND user_name = ").bind(user.clone());
        }
        sql
    }

    async fn bounded(mut self, state: &StateStore) -> Result<Self> {
        let mut sql = self.select("started_micros");
        sql.push(" ORDER BY started_micros DESC LIMIT 1 OFFSET ").bind(MAX_STATEMENTS);
        let oldest = sql.fetch(state, |row| row.try_get(0)).await?.pop();
        self.since_micros = oldest.unwrap_or(self.since_micros);
        Ok(self)
    }

    fn step_micros(&self) -> i64 {
        ((self.until_micros - self.since_micros) / LOAD_STEPS as i64).max(1)
    }
}

pub(crate) async fn workload(state: &StateStore, period: Period) -> Result<Workload> {
    let period = period.bounded(state).await?;
    let (shapes, users, errors) = tokio::try_join!(
        totals(state, &period, ("shape", "shape <> 0", "sum(cpu_micros)")),
        totals(state, &period, ("user_name", "TRUE", "sum(cpu_micros)")),
        totals(state, &period, ("cause", "cause <> ''", "count(*)")),
    )?;
    Ok(Workload { period, shapes, users, errors })
}

async fn totals(
    state: &StateStore,
    period: &Period,
    (key, condition, cost): (&str, &str, &str),
) -> Result<Vec<Totals>> {
    // The cast keeps SQLite from reading all rows in the order of the key's index.
    let mut sql = period.select(&format!(
        "CAST({key} AS TEXT), count(*), count(nullif(cause, '')), CAST(sum(cpu_micros) AS BIGINT),
         CAST(sum(elapsed_micros) AS BIGINT), CAST(sum(queued_micros) AS BIGINT), max(peak_bytes),
         max(started_micros), max(id)"
    ));
    sql.push(&format!(" AND {condition} GROUP BY 1 ORDER BY {cost} DESC, 1 LIMIT "))
        .bind(MAX_GROUPS);
    let read = |row: &AnyRow| {
        Ok(Totals {
            key: row.try_get(0)?,
            count: row.try_get(1)?,
            failures: row.try_get(2)?,
            cpu_micros: row.try_get(3)?,
            elapsed_micros: row.try_get(4)?,
            queued_micros: row.try_get(5)?,
            peak_bytes: row.try_get(6)?,
            last_micros: row.try_get(7)?,
            example_id: row.try_get(8)?,
            example: String::new(),
        })
    };
    let mut groups = sql.fetch(state, read).await?;
    for group in &mut groups {
        let mut sql = Sql::new("SELECT statement FROM history_statements WHERE id = ");
        sql.bind(group.example_id.clone());
        group.example = sql.fetch(state, |row| row.try_get(0)).await?.pop().unwrap_or_default();
    }
    Ok(groups)
}

/// The store adds up the statements that arrive, start and end in the same three steps.
pub(crate) async fn loads(state: &StateStore, period: Period) -> Result<Loads> {
    let period = period.bounded(state).await?;
    let (since, step) = (period.since_micros, period.step_micros());
    let moments = ["0", "queued_micros", "elapsed_micros"]
        .map(|after| format!("(started_micros + {after} - {since})"));
    let steps = moments.clone().map(|moment| format!("{moment} / {step}")).join(", ");
    let sums = moments.map(|moment| format!("CAST(sum({moment}) AS BIGINT)")).join(", ");
    let mut sql = period.select(&format!("pool || '', {steps}, count(*), {sums}"));
    sql.push(" AND pool <> '' GROUP BY 1, 2, 3, 4");
    let groups = sql
        .fetch(state, |row| <(String, i64, i64, i64, i64, i64, i64, i64)>::from_row(row))
        .await?;
    let mut loads = Loads { period, by_pool: BTreeMap::new() };
    for (pool, _, _, _, count, arrivals, starts, ends) in groups {
        loads.add(&pool, count, [arrivals, starts, ends].map(|sum| since + sum / count));
    }
    Ok(loads)
}

impl Loads {
    /// So many queries that arrived, started and ended at these times.
    pub fn add(&mut self, pool: &str, count: i64, [arrived, started, ended]: [i64; 3]) {
        let (since, step) = (self.period.since_micros, self.period.step_micros());
        let empty = || Load { running: vec![0.0; LOAD_STEPS], queued: vec![0.0; LOAD_STEPS] };
        let Load { running, queued } = self.by_pool.entry(pool.to_owned()).or_insert_with(empty);
        for (means, from, to) in [(queued, arrived, started), (running, started, ended)] {
            for (mean, step_start) in means.iter_mut().zip((0..).map(|index| since + index * step))
            {
                let overlap = to.min(step_start + step) - from.max(step_start);
                *mean += (overlap.max(0) * count) as f64 / step as f64;
            }
        }
    }
}
