//! The web port.

use std::io;
use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use nyala_engine::Engine;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub async fn serve(
    engine: Arc<Engine>,
    listener: TcpListener,
    stop: &CancellationToken,
) -> io::Result<()> {
    let admission =
        move || std::future::ready(Json(json!({ "resource_pools": engine.resource_pools() })));
    let routes = Router::new().route("/healthz", get("OK")).route("/admission", get(admission));
    let server =
        axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned());
    // A client that never finishes its request must not hold up the stop.
    stop.run_until_cancelled(server.into_future()).await.unwrap_or(Ok(()))
}
