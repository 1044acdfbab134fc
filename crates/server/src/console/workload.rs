//! The pages about the cluster as a whole: its workload, pools, nodes, sessions, tables and views.

use std::collections::BTreeSet;
use std::time::Duration;

use askama::Template;
use axum::response::Response;
use nyala_catalog::{DEFAULT_DATABASE, TableName};
use nyala_engine::{Backend, PoolReport, SessionRow, Suggestion, TableOverview, ViewRow};
use nyala_history::{Loads, Workload};
use serde::Serialize;

use super::format::{Figure, Text};
use super::load_chart::Chart;
use super::visit::{Problem, Visit};

const PERIODS: [(&str, u64); 5] =
    [("5m", 300), ("1h", 3600), ("6h", 21_600), ("24h", 86_400), ("7d", 604_800)];
/// Each is looked up, which in a Hive Metastore also lists its partitions.
const PAGE_TABLES: usize = 50;

fn period_in(visit: &Visit, default: &'static str) -> Result<(&'static str, Duration), Problem> {
    let name = visit.parameter("period").unwrap_or(default);
    let found = PERIODS.iter().find(|(known, _)| *known == name);
    let unknown = || {
        Problem::BadRequest(format!(
            "Invalid period: expected {}",
            PERIODS.map(|it| it.0).join(", ")
        ))
    };
    found.map(|(name, seconds)| (*name, Duration::from_secs(*seconds))).ok_or_else(unknown)
}

#[derive(Serialize, Template)]
#[template(path = "workload.html")]
struct Totals {
    #[serde(flatten)]
    workload: Workload,
    #[serde(skip)]
    period: &'static str,
}

pub(super) async fn totals(visit: Visit) -> Response {
    let page = async {
        let (period, length) = period_in(&visit, "24h")?;
        Ok(Totals { workload: visit.access.workload(length).await?, period })
    };
    visit.show("Workload", page.await)
}

#[derive(Serialize, Template)]
#[template(path = "pools.html")]
struct Pools {
    resource_pools: Vec<PoolReport>,
    /// `None` while the history cannot be read, which is when the rest matters most.
    load: Option<Loads>,
    #[serde(skip)]
    period: &'static str,
}

impl Pools {
    /// Also those that have had queries, but have neither any now nor a configuration.
    fn all(&self) -> Vec<(&str, Option<&PoolReport>, Option<Chart>)> {
        let past = self.load.iter().flat_map(|load| load.by_pool.keys());
        let names =
            BTreeSet::from_iter(self.resource_pools.iter().map(|pool| &pool.name).chain(past));
        let chart = |name| {
            self.load.as_ref().and_then(|it| Some(Chart::of(it.by_pool.get(name)?, &it.period)))
        };
        let report = |name| self.resource_pools.iter().find(|pool| pool.name == name);
        names.into_iter().map(|name| (name.as_str(), report(name.as_str()), chart(name))).collect()
    }
}

pub(super) async fn pools(visit: Visit) -> Response {
    let visit = visit.preferring_json();
    let page = async {
        let (period, length) = period_in(&visit, "1h")?;
        // Programs poll this page for the queues, which takes no reading of the history.
        let wants_load = visit.is_from_browser || visit.parameter("period").is_some();
        let load = if wants_load { visit.access.pool_loads(length).await.ok() } else { None };
        Ok(Pools { resource_pools: visit.access.pools().await, load, period })
    };
    visit.show("Pools", page.await)
}

#[derive(Serialize, Template)]
#[template(path = "nodes.html")]
struct Nodes {
    backends: Vec<Backend>,
}

pub(super) async fn nodes(visit: Visit) -> Response {
    let backends = visit.engine.backends();
    visit.preferring_json().show("Nodes", Ok(Nodes { backends }))
}

#[derive(Serialize, Template)]
#[template(path = "sessions.html")]
struct Sessions {
    sessions: Vec<SessionRow>,
    silent_coordinators: Vec<String>,
}

pub(super) async fn sessions(visit: Visit) -> Response {
    let activity = visit.access.activity().await;
    visit.show(
        "Sessions",
        Ok(Sessions { sessions: activity.sessions, silent_coordinators: activity.silent }),
    )
}

#[derive(Serialize, Template)]
#[template(path = "tables.html")]
struct Tables {
    databases: Vec<String>,
    database: String,
    tables: Vec<TableOverview>,
    /// For the parameter `after`, if there are more.
    next: Option<String>,
}

pub(super) async fn tables(visit: Visit) -> Response {
    let page = async {
        let (access, database) =
            (&visit.access, visit.parameter("database").unwrap_or(DEFAULT_DATABASE));
        let mut names = access.table_names(database).await?;
        names.retain(|name| Some(name.as_str()) > visit.parameter("after"));
        let next = (names.len() > PAGE_TABLES).then(|| names[PAGE_TABLES - 1].clone());
        let mut tables = Vec::new();
        for table in names.into_iter().take(PAGE_TABLES) {
            tables.extend(
                access.table_overview(&TableName { database: database.to_owned(), table }).await?,
            );
        }
        Ok(Tables {
            databases: access.database_names().await?,
            database: database.to_owned(),
            tables,
            next,
        })
    };
    visit.show("Tables", page.await)
}

#[derive(Serialize, Template)]
#[template(path = "views.html")]
struct Views {
    views: Vec<ViewRow>,
    suggestions: Vec<Suggestion>,
    #[serde(skip)]
    period: &'static str,
}

pub(super) async fn views(visit: Visit) -> Response {
    let page = async {
        let (period, length) = period_in(&visit, "24h")?;
        let views = visit.access.materialized_views().await?;
        Ok(Views { views, suggestions: visit.access.view_suggestions(length).await?, period })
    };
    visit.show("Views", page.await)
}
