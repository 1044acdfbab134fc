//! A connection between nodes, with or without TLS.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// A node checks the certificate of each that it connects to. The secret proves the other way.
#[derive(Clone, Debug)]
pub struct Tls {
    pub server: Arc<rustls::ServerConfig>,
    pub client: Arc<rustls::ClientConfig>,
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(crate) type Socket = Box<dyn Stream>;

pub(crate) async fn accept(stream: TcpStream, tls: Option<&Tls>) -> io::Result<Socket> {
    stream.set_nodelay(true)?;
    Ok(match tls {
        Some(tls) => Box::new(TlsAcceptor::from(Arc::clone(&tls.server)).accept(stream).await?),
        None => Box::new(stream),
    })
}

pub(crate) async fn connect(address: &str, tls: Option<&Tls>) -> io::Result<Socket> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(stream)) };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(Arc::clone(&tls.client)).connect(name, stream).await?))
}
