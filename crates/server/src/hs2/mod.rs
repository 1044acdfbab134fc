//! HiveServer2, with the calls that Impala adds to it.
//!
//! Sessions and operations belong to the server, not to a connection: a handle works from any
//! connection that presents its secret, and has the login that it was made with.

mod cursor;
mod error;
mod handles;
mod http;
mod messages;
mod metadata;
mod operation;
mod profile;
mod row_set;
mod schema;
mod service;
mod socket;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use self::metadata::Pattern;
use self::service::Service;
use crate::auth::Gate;
use crate::port::Port;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

pub async fn serve(
    gate: Arc<Gate>,
    (binary, http): (Port, Port),
    console_url: String,
    disconnected_seconds: u32,
) {
    let service = Arc::new(Service::new(gate, console_url));
    let expire = async {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            service.handles.lock().expire(Instant::now(), disconnected_seconds);
        }
    };
    let shared = Arc::clone(&service);
    let binary =
        binary.serve(move |stream, address| socket::converse(Arc::clone(&shared), stream, address));
    tokio::select! {
        _ = futures::future::join(binary, http::serve(Arc::clone(&service), http)) => {}
        () = expire => {}
    }
    service.handles.lock().close_all();
}
