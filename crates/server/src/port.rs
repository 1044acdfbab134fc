//! A listening socket: a task for each connection, after its TLS handshake.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request};
use futures::TryFutureExt;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub(crate) const HTTP_1: &[u8] = b"http/1.1";
pub(crate) const HTTP_2: &[u8] = b"h2";
/// For a handshake or a first request, so that strangers cannot keep connections open.
pub(crate) const MAX_GREETING_TIME: Duration = Duration::from_secs(30);
/// Accepting fails at once, again and again, while the process is out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(crate) type Socket = Box<dyn Stream>;
pub(crate) type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// Marks the response to a client that has logged in. Any other ends its connection.
#[derive(Clone)]
pub(crate) struct KeepOpen;

pub(crate) struct Port {
    /// `None` if the port is not served.
    listener: Option<TcpListener>,
    tls: Option<TlsAcceptor>,
    stop: CancellationToken,
}

impl Port {
    /// `protocol` is its name in a TLS handshake, if it has one.
    pub fn new(
        listener: Option<TcpListener>,
        tls: Option<&rustls::ServerConfig>,
        protocol: &[u8],
        stop: CancellationToken,
    ) -> Self {
        let tls = tls.cloned().map(|mut config| {
            config.alpn_protocols.extend((!protocol.is_empty()).then(|| protocol.to_vec()));
            TlsAcceptor::from(Arc::new(config))
        });
        Self { listener, tls, stop }
    }

    /// Returns when the server stops, with every connection closed.
    pub async fn serve<F: Future<Output = Outcome> + Send>(
        self,
        converse: impl Fn(Socket, IpAddr) -> F + Clone + Send + 'static,
    ) {
        let Some(listener) = self.listener else { return };
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = self.stop.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        let (tls, converse) = (self.tls.clone(), converse.clone());
                        connections.spawn(async move {
                            let outcome = match secure(stream, tls).await {
                                Ok(socket) => converse(socket, peer.ip().to_canonical()).await,
                                Err(error) => Err(format!("its TLS handshake failed: {error}").into()),
                            };
                            if let Err(error) = outcome {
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
    }

    /// Each request has its connection's address, and its `T`, among its extensions.
    pub async fn serve_http<T: Default + Send + Sync + 'static>(self, routes: Router) {
        self.serve(move |socket, address| {
            let (routes, own) = (TowerToHyperService::new(routes.clone()), Arc::new(T::default()));
            async move {
                let has_spoken = AtomicBool::new(false);
                let answer = service_fn(|mut request: Request<Incoming>| {
                    has_spoken.store(true, Relaxed);
                    request.extensions_mut().insert(address);
                    request.extensions_mut().insert(Arc::clone(&own));
                    routes.call(request).map_ok(|mut response| {
                        if response.extensions().get::<KeepOpen>().is_none() {
                            response
                                .headers_mut()
                                .insert(CONNECTION, HeaderValue::from_static("close"));
                        }
                        response
                    })
                });
                let served = hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(socket), answer);
                unless_silent(served, &has_spoken).await
            }
        })
        .await;
    }
}

/// Clients hang up whenever they like, so only a message that is not HTTP is worth a line in the log.
pub(crate) async fn unless_silent(
    served: impl Future<Output = hyper::Result<()>>,
    has_spoken: &AtomicBool,
) -> Outcome {
    let mut served = std::pin::pin!(served);
    let outcome = match tokio::time::timeout(MAX_GREETING_TIME, &mut served).await {
        Ok(outcome) => outcome,
        Err(_) if has_spoken.load(Relaxed) => served.await,
        Err(_) => Ok(()),
    };
    outcome.or_else(|error| if error.is_parse() { Err(error.into()) } else { Ok(()) })
}

async fn secure(stream: TcpStream, tls: Option<TlsAcceptor>) -> std::io::Result<Socket> {
    stream.set_nodelay(true)?;
    Ok(match tls {
        Some(tls) => Box::new(tokio::time::timeout(MAX_GREETING_TIME, tls.accept(stream)).await??),
        None => Box::new(stream),
    })
}
