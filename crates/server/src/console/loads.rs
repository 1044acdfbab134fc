//! The page of the load jobs, and the route that takes events.

use askama::Template;
use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use nyala_catalog::TableName;
use nyala_engine::{Error, LoadRow};
use serde::Serialize;

use super::visit::Visit;

#[derive(Serialize, Template)]
#[template(path = "loads.html")]
struct Loads {
    jobs: Vec<LoadRow>,
}

pub(super) async fn page(visit: Visit) -> Response {
    let jobs = visit.access.load_jobs().await;
    visit.show("Loads", jobs.map(|jobs| Loads { jobs }).map_err(Into::into))
}

pub(super) async fn post(
    visit: Visit,
    Path((database, table)): Path<(String, String)>,
    headers: HeaderMap,
    lines: Bytes,
) -> Response {
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return (StatusCode::UNSUPPORTED_MEDIA_TYPE, "Send the events without a Content-Encoding")
            .into_response();
    }
    let name = TableName { database: database.to_lowercase(), table: table.to_lowercase() };
    match visit.engine.session_of(visit.identity).load_lines(name, lines).await {
        Ok(report) if report.loaded == 0 && !report.rejected.is_empty() => {
            (StatusCode::UNPROCESSABLE_ENTITY, Json(report)).into_response()
        }
        Ok(report) => Json(report).into_response(),
        Err(error) => {
            let status = match error {
                Error::Authorization(_) => StatusCode::FORBIDDEN,
                Error::Analysis(_) => StatusCode::BAD_REQUEST,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (status, error.to_string()).into_response()
        }
    }
}
