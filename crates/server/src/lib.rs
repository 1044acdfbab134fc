//! HiveServer2, Flight SQL and the console, and the authentication that they share.
//!
//! This crate turns calls into uses of the engine's sessions. It does not know how a query runs.

mod auth;
mod console;
mod flight;
mod hs2;
mod metrics;
mod port;
mod running;
pub mod tls;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use nyala_engine::Engine;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use self::auth::Gate;
pub use self::auth::{Delegations, Ldap, PasswordFile, Proxies, Security, UserLookup};
use self::port::{HTTP_1, HTTP_2, Port};

const HS2_PORT: u16 = 21050;
const HS2_HTTP_PORT: u16 = 28000;
const FLIGHT_PORT: u16 = 32010;
const WEB_PORT: u16 = 25000;
const INTERNAL_PORT: u16 = 27000;
const LISTEN_BACKLOG: u32 = 1024;

#[derive(Clone, Copy, Debug)]
pub struct ServerConfig {
    pub bind: IpAddr,
    /// Added to every port.
    pub port_offset: i32,
    /// 0 is none. One that is not given is done without, with a warning, if it is taken.
    pub hs2_http_port: Option<u16>,
    pub flight_port: Option<u16>,
    /// Seconds that a session outlives its last connection. 0 is for ever.
    pub disconnected_session_timeout: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--port-offset {offset} moves port {port} outside 1 to 65535")]
    PortOutOfRange { port: u16, offset: i32 },
    #[error(
        "Could not listen for {purpose} on {address}: the port is already in use. \
         Stop the program that holds it, or move all ports with --port-offset."
    )]
    PortInUse { purpose: &'static str, address: SocketAddr },
    #[error("Could not listen for {purpose} on {address}: {cause}")]
    Listen { purpose: &'static str, address: SocketAddr, cause: io::Error },
    #[error("The web port failed: {0}")]
    Web(io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Server {
    engine: Arc<Engine>,
    config: ServerConfig,
    security: Security,
    web: TcpListener,
    /// An executor has no clients.
    hs2: Option<TcpListener>,
    hs2_http: Option<TcpListener>,
    flight: Option<TcpListener>,
}

impl Server {
    /// Takes the ports. Clients that connect from now on are answered once [`Self::run`] is called.
    pub async fn bind(
        engine: Arc<Engine>,
        config: ServerConfig,
        security: Security,
    ) -> Result<Self> {
        let is_coordinator = engine.is_coordinator();
        let optional = |purpose, given: Option<u16>, default| match given {
            _ if !is_coordinator => Ok(None),
            Some(0) => Ok(None),
            Some(port) => listen(purpose, port, config).map(Some),
            // Servers that share a machine may have offsets that were chosen for the other ports.
            None => Ok(listen(purpose, default, config)
                .inspect_err(|error| tracing::warn!("{error}"))
                .ok()),
        };
        Ok(Self {
            hs2: is_coordinator.then(|| listen("HiveServer2", HS2_PORT, config)).transpose()?,
            web: listen("HTTP", WEB_PORT, config)?,
            hs2_http: optional("HiveServer2 over HTTP", config.hs2_http_port, HS2_HTTP_PORT)?,
            flight: optional("Flight SQL", config.flight_port, FLIGHT_PORT)?,
            engine,
            config,
            security,
        })
    }

    /// Serves until `stop` is cancelled, then closes every connection, session and operation.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let Self { engine, config, security, web, hs2, hs2_http, flight } = self;
        let console_url = security.url_of(web.local_addr().map_err(Error::Web)?);
        let port = |listener: Option<TcpListener>, protocol: &[u8]| {
            Port::new(listener, security.tls.as_deref(), protocol, stop.clone())
        };
        let (web, hs2) = (port(Some(web), HTTP_1), port(hs2, b""));
        let (hs2_http, flight) = (port(hs2_http, HTTP_1), port(flight, HTTP_2));
        let gate = Arc::new(Gate::new(engine, security, config.bind));
        tokio::join!(
            console::serve(Arc::clone(&gate), web),
            flight::serve(Arc::clone(&gate), flight),
            hs2::serve(gate, (hs2, hs2_http), console_url, config.disconnected_session_timeout),
        );
        Ok(())
    }
}

/// The port between the nodes of a cluster, which an engine needs before it can join one.
pub fn listen_for_nodes(config: ServerConfig) -> Result<TcpListener> {
    listen("other nodes", INTERNAL_PORT, config)
}

fn listen(purpose: &'static str, port: u16, config: ServerConfig) -> Result<TcpListener> {
    let offset = config.port_offset;
    let Ok(moved @ 1..) = u16::try_from(i64::from(port) + i64::from(offset)) else {
        return Err(Error::PortOutOfRange { port, offset });
    };
    let address = SocketAddr::new(config.bind, moved);
    let listener = open_socket(address).map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => Error::PortInUse { purpose, address },
        _ => Error::Listen { purpose, address, cause },
    })?;
    tracing::info!(%address, "listening for {purpose}");
    Ok(listener)
}

fn open_socket(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit this; without it a client that vanished would keep its sessions forever.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}
