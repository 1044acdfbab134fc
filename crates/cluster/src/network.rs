//! Accepts links on the internal port, and keeps one to each node that this one has needed.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::socket::{self, Socket};
use crate::{Channel, Error, Link, Node, Result, Secret, Settings, Tls, handshake};

/// Further connections wait in the backlog, so that strangers cannot use up the descriptors.
const MAX_HANDSHAKES: usize = 256;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Link>>>>;

pub(crate) struct Network {
    own: Node,
    secret: Secret,
    tls: Option<Tls>,
    max_silence: Duration,
    accepted: mpsc::UnboundedSender<Channel>,
    /// By node id.
    links: Mutex<HashMap<String, Slot>>,
    /// Links run here, whoever asks for them, so that no query can delay a ping.
    runtime: Handle,
    stop: CancellationToken,
}

impl Network {
    /// Also gives the channels that other nodes open.
    pub fn start(
        own: Node,
        listener: TcpListener,
        Settings { secret, tls, node_timeout: max_silence }: Settings,
        stop: CancellationToken,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Channel>) {
        let ((accepted, channels), runtime) = (mpsc::unbounded_channel(), Handle::current());
        let links = Mutex::default();
        let network =
            Arc::new(Self { own, secret, tls, max_silence, accepted, links, runtime, stop });
        tokio::spawn(
            network.stop.clone().run_until_cancelled_owned(Arc::clone(&network).listen(listener)),
        );
        (network, channels)
    }

    async fn listen(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(permit) = Arc::clone(&handshakes).acquire_owned().await {
            let Ok((stream, from)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                continue;
            };
            let network = Arc::clone(&self);
            tokio::spawn(async move {
                let greeting = async {
                    let mut socket = socket::accept(stream, network.tls.as_ref()).await?;
                    let greeted =
                        handshake::accept(&mut socket, &network.own, &network.secret).await?;
                    Ok(greeted.map(|()| socket))
                };
                match network.in_time(greeting).await {
                    Ok(Ok(socket)) => drop(network.start_link(socket)),
                    Ok(Err(reason)) => tracing::warn!(%from, ?reason, "refused a node"),
                    Err(error) => {
                        tracing::debug!(%from, %error, "a connection did not come from a node")
                    }
                }
                drop(permit);
            });
        }
    }

    /// The link that there is, or else a new one.
    pub async fn link(self: &Arc<Self>, id: &str, address: &str) -> Result<Arc<Link>> {
        let slot = Arc::clone(self.links.lock().entry(id.to_owned()).or_default());
        let mut slot = slot.lock().await;
        if let Some(link) = slot.as_ref().filter(|link| link.loss().is_none()) {
            return Ok(Arc::clone(link));
        }
        self.forget_lost_links();
        let (network, id, to) = (Arc::clone(self), id.to_owned(), address.to_owned());
        let dialed =
            self.runtime.spawn(async move { network.in_time(network.dial(&id, &to)).await });
        let address = address.to_owned();
        match dialed.await.map_err(io::Error::from).flatten() {
            Ok(Ok(link)) => Ok(Arc::clone(slot.insert(link))),
            Ok(Err(reason)) => Err(Error::Refused { address, reason }),
            Err(cause) => Err(Error::Unreachable { address, cause }),
        }
    }

    async fn dial(&self, id: &str, address: &str) -> io::Result<Result<Arc<Link>, String>> {
        let mut socket = socket::connect(address, self.tls.as_ref()).await?;
        let greeted = handshake::dial(&mut socket, &self.own, id, &self.secret).await?;
        Ok(greeted.map(|()| self.start_link(socket)))
    }

    fn start_link(&self, socket: Socket) -> Arc<Link> {
        Link::start(socket, self.max_silence, self.accepted.clone(), self.stop.clone())
    }

    fn forget_lost_links(&self) {
        let is_alive = |link: &Arc<Link>| link.loss().is_none();
        self.links.lock().retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot.try_lock().is_ok_and(|slot| slot.as_ref().is_some_and(is_alive))
        });
    }

    async fn in_time<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        timeout(self.max_silence, work).await?
    }
}
