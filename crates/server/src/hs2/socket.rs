//! HiveServer2 on its binary port: a task for each connection, one call at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nyala_engine::Engine;
use nyala_wire::Connection;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::handles::Client;
use super::service::Service;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// Accepting fails at once, again and again, while the process is out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub async fn serve(
    engine: Arc<Engine>,
    listener: TcpListener,
    disconnected_seconds: u32,
    stop: &CancellationToken,
) {
    let service = Arc::new(Service::new(engine));
    let mut connections = JoinSet::new();
    let mut expiry = tokio::time::interval(EXPIRY_INTERVAL);
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            _ = expiry.tick() => service.handles.lock().expire(Instant::now(), disconnected_seconds),
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    let service = Arc::clone(&service);
                    connections.spawn(async move {
                        if let Err(error) = converse(&service, stream).await {
                            tracing::warn!(%peer, %error, "closed a connection");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
        }
    }
    drop(listener);
    connections.shutdown().await;
    service.handles.lock().close_all();
}

async fn converse(service: &Service, stream: TcpStream) -> nyala_wire::Result<()> {
    stream.set_nodelay(true)?;
    let mut connection = Connection::accept(stream).await?;
    let client = Client::new(connection.sasl_user().map(str::to_owned));
    while let Some(call) = connection.receive().await? {
        let reply = tokio::select! {
            biased;
            reply = service.answer(&call, &client) => reply,
            // Nobody is left to take the reply, or the handle in it.
            () = connection.closed() => break,
        };
        connection.send(&reply).await?;
    }
    Ok(())
}
