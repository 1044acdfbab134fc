//! HiveServer2 over HTTP: one call in each POST, to any path.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use nyala_wire::{Call, MAX_MESSAGE_BYTES};
use parking_lot::Mutex;

use super::handles::Client;
use super::service::Service;
use crate::auth::{Login, http::admit};
use crate::port::Port;

/// Whoever last used a connection, which keeps their sessions for as long as it is open.
type LastClient = Mutex<Option<Arc<Client>>>;

pub async fn serve(service: Arc<Service>, port: Port) {
    let routes = Router::new()
        .fallback(post(answer))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .layer(from_fn_with_state((Arc::clone(&service.gate), "hs2-http"), admit))
        .with_state(service);
    port.serve_http::<LastClient>(routes).await;
}

async fn answer(
    State(service): State<Arc<Service>>,
    Extension(login): Extension<Login>,
    Extension(last): Extension<Arc<LastClient>>,
    Query(mut parameters): Query<HashMap<String, String>>,
    message: Bytes,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let call =
        Call::parse(message).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    let acting_for = parameters.remove("doAs");
    let known = last.lock().take().filter(|it| it.login == login && it.acting_for == acting_for);
    let client =
        Arc::clone(last.lock().insert(known.unwrap_or_else(|| Client::new(login, acting_for))));
    Ok(([(header::CONTENT_TYPE, "application/x-thrift")], service.answer(&call, &client).await))
}
