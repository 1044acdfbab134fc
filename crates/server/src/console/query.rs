//! One query: its page, its profile, and its cancellation.

use askama::Template;
use axum::response::{IntoResponse, Response};
use nyala_engine::{QueryDetails, QueryId};
use nyala_history::{QueryRecord, StatementRow};
use serde::Serialize;

use super::format::{Figure, Text, percent};
use super::plan_picture::Picture;
use super::visit::{Problem, Visit};

#[derive(Serialize, Template)]
#[template(path = "query.html")]
struct QueryPage {
    query: StatementRow,
    /// `None` once the history keeps only the query's row.
    details: Option<QueryRecord>,
    #[serde(skip)]
    picture: Option<Picture>,
    #[serde(skip)]
    phases: Vec<Phase>,
}

/// The time up to an event.
struct Phase {
    event: String,
    at_micros: u64,
    micros: u64,
    start_percent: f64,
    width_percent: f64,
}

fn phases_of(record: &QueryRecord) -> Vec<Phase> {
    let mut before = 0;
    let phase = |(event, at): &(String, u64)| {
        let start = std::mem::replace(&mut before, *at);
        let micros = at.saturating_sub(start);
        let [start_percent, width_percent] =
            [start, micros].map(|it| percent(it, record.elapsed_micros));
        Phase {
            event: event.clone(),
            at_micros: *at,
            micros,
            start_percent,
            width_percent: width_percent.max(0.3),
        }
    };
    record.timeline.iter().map(phase).collect()
}

fn id_in(visit: &Visit) -> Result<QueryId, Problem> {
    visit
        .parsed("query_id", str::parse)?
        .ok_or(Problem::BadRequest("Invalid query_id: there is none".to_owned()))
}

fn not_found(id: QueryId) -> Problem {
    Problem::NotFound(format!("Query id {id} not found"))
}

async fn details(visit: &Visit) -> Result<QueryDetails, Problem> {
    let id = id_in(visit)?;
    visit.access.query_details(id).await?.ok_or_else(|| not_found(id))
}

pub(super) async fn page(visit: Visit) -> Response {
    let page = details(&visit).await.map(|QueryDetails { row, record }| {
        let details = record.map(|(record, _)| record);
        let picture = details.as_ref().and_then(Picture::of);
        QueryPage {
            query: row,
            picture,
            phases: details.as_ref().map(phases_of).unwrap_or_default(),
            details,
        }
    });
    visit.show("Queries", page)
}

pub(super) async fn profile(visit: Visit) -> Response {
    let profile = details(&visit).await.and_then(|QueryDetails { row, record }| {
        let gone =
            || Problem::NotFound(format!("The profile of query {} is no longer kept", row.id));
        record.map(|(_, profile)| profile).ok_or_else(gone)
    });
    profile.map_or_else(|problem| visit.refuse(problem), IntoResponse::into_response)
}

/// As in Impala, a query that has already ended is no failure of the request.
pub(super) async fn cancel(visit: Visit) -> Response {
    let outcome = async {
        let id = id_in(&visit)?;
        if !visit.access.cancel(id).await? {
            return Ok(format!("Query id {id} is not running"));
        }
        visit.engine.audit(&visit.identity, &format!("KILL QUERY {id}"), None);
        Ok("Query cancellation successful".to_owned())
    };
    outcome.await.map_or_else(|problem| visit.refuse(problem), IntoResponse::into_response)
}
