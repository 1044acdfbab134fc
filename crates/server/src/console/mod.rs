//! The web port: the console's pages, their data as JSON, and `/healthz` and `/metrics`.
//!
//! Pages are made here, and templates escape all that they are given. The script only fetches a page
//! again, and the policy lets no other script run.

mod editor;
mod format;
mod load_chart;
mod loads;
mod plan_picture;
mod queries;
mod query;
mod visit;
mod workload;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};

use crate::auth::Gate;
use crate::auth::http::admit;
use crate::port::Port;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("../../assets/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("../../assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

pub(crate) async fn serve(gate: Arc<Gate>, port: Port) {
    let mut routes = Router::new().route("/healthz", get(health)).route("/metrics", get(metrics));
    if gate.engine.is_coordinator() {
        routes = routes
            .merge(pages().route_layer(from_fn_with_state((Arc::clone(&gate), "web"), admit)));
        for (path, kind, text) in ASSETS {
            routes = routes.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
        }
    }
    port.serve_http::<()>(routes.layer(map_response(harden)).with_state(gate)).await;
}

fn pages() -> Router<Arc<Gate>> {
    // Impala has a page for each, to which its clients link.
    let of_query = ["/query", "/query_plan", "/query_summary", "/query_profile"];
    of_query
        .into_iter()
        .fold(Router::new(), |routes, path| routes.route(path, get(query::page)))
        .route("/", get(Redirect::to("/queries")))
        .route("/queries", get(queries::statements))
        .route("/audit", get(queries::audit))
        .route("/query_profile_plain_text", get(query::profile))
        .route("/cancel_query", get(query::cancel).post(query::cancel))
        .route("/workload", get(workload::totals))
        .route("/admission", get(workload::pools))
        .route("/backends", get(workload::nodes))
        .route("/sessions", get(workload::sessions))
        .route("/tables", get(workload::tables))
        .route("/views", get(workload::views))
        .route("/loads", get(loads::page))
        .route("/load/{database}/{table}", post(loads::post))
        .route("/editor", get(editor::page).post(editor::run))
        .layer(DefaultBodyLimit::max(nyala_syntax::MAX_STATEMENT_BYTES))
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn health(State(gate): State<Arc<Gate>>) -> impl IntoResponse {
    if gate.engine.takes_work() {
        (StatusCode::OK, "OK")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "Draining")
    }
}

async fn metrics(State(gate): State<Arc<Gate>>) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, crate::metrics::CONTENT_TYPE)],
        crate::metrics::text(&gate.engine.metrics()),
    )
}
