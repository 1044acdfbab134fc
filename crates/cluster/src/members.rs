//! The cluster as one node sees it.
//!
//! Heartbeats say which nodes there are. Whether an executor can be used is up to a coordinator's own
//! link to it, so queries go on while the state store is down.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nyala_state::StateStore;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::handshake::{WRONG_SECRET, incompatibility};
use crate::heartbeat::{Heartbeat, Row};
use crate::network::Network;
use crate::{Channel, Error, Link, Node, Phase, Result, Secret};

const BEATS_PER_TIMEOUT: u32 = 5;
/// An executor that a query has lost is left alone for so many timeouts.
const AVOIDED_TIMEOUTS: u32 = 2;
/// A coordinator that could not use the lease leaves it to others for so many timeouts.
const TIMEOUTS_ASIDE: u32 = 2;
/// A node that joins tries its secret on so many others.
const WITNESSES: usize = 3;

#[derive(Clone, Debug)]
pub struct Settings {
    pub secret: Secret,
    pub tls: Option<crate::Tls>,
    /// The silence after which a node is taken to be gone, and the term of the lease.
    pub node_timeout: Duration,
}

/// The right to admit the cluster's queries.
#[derive(Clone, Debug)]
pub struct Lease {
    pub holder: String,
    /// Grows whenever the holder changes.
    pub token: i64,
    pub(crate) until: Instant,
}

/// Where a node stands with this one. The texts are reasons.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Active,
    Draining,
    Avoided(String),
    Unreachable(String),
    Refused(String),
    Stopped,
    Lost,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub node: Arc<Node>,
    pub standing: Standing,
    /// Since its last heartbeat, when they were last read.
    pub silence: Duration,
}

/// One that can be given work.
#[derive(Clone)]
pub struct Executor {
    pub node: Arc<Node>,
    pub link: Arc<Link>,
}

struct Known {
    node: Arc<Node>,
    silence: Duration,
    is_live: bool,
    contact: Contact,
    is_dialing: bool,
    avoided: Option<(Instant, String)>,
}

enum Contact {
    None,
    Linked(Arc<Link>),
    Failed(Standing),
}

impl Known {
    fn link(&self) -> Option<&Arc<Link>> {
        match &self.contact {
            Contact::Linked(link) if link.loss().is_none() => Some(link),
            _ => None,
        }
    }

    fn standing(&self, own: &Node) -> Standing {
        let avoided = self.avoided.as_ref().filter(|(until, _)| Instant::now() < *until);
        match (&self.contact, avoided) {
            _ if self.node.phase == Phase::Stopped => Standing::Stopped,
            _ if !self.is_live && self.link().is_none() => Standing::Lost,
            _ if self.node.version != own.version => {
                Standing::Refused(incompatibility(&self.node.version, &own.version))
            }
            _ if self.node.phase == Phase::Draining => Standing::Draining,
            (Contact::Failed(standing), _) => standing.clone(),
            (Contact::Linked(link), _) if let Some(reason) = link.loss() => {
                Standing::Unreachable(reason)
            }
            (Contact::None, _) => Standing::Unreachable("connecting".to_owned()),
            (_, Some((_, reason))) => Standing::Avoided(reason.clone()),
            (_, None) => Standing::Active,
        }
    }
}

pub struct Cluster {
    own: Node,
    phase: Mutex<Phase>,
    node_timeout: Duration,
    state: StateStore,
    network: Arc<Network>,
    heartbeat: tokio::sync::Mutex<Option<Heartbeat>>,
    /// By id. Only a coordinator keeps them.
    known: Mutex<HashMap<String, Known>>,
    lease: Mutex<Option<Lease>>,
    stood_aside: Mutex<Option<Instant>>,
    last_outage: Mutex<Option<Instant>>,
    stop: CancellationToken,
}

impl Cluster {
    /// Also gives the channels that other nodes open. Links and heartbeats run on the caller's
    /// runtime until [`Self::leave`].
    pub async fn join(
        own: Node,
        listener: TcpListener,
        state: StateStore,
        settings: Settings,
    ) -> Result<(Arc<Self>, mpsc::UnboundedReceiver<Channel>)> {
        let stop = CancellationToken::new();
        let on_failure = stop.clone().drop_guard();
        let node_timeout = settings.node_timeout;
        let (network, channels) = Network::start(own.clone(), listener, settings, stop.clone());
        let (phase, (heartbeat, known, lease, stood_aside, last_outage)) =
            (Mutex::new(own.phase), Default::default());
        let cluster = Arc::new(Self {
            own,
            phase,
            node_timeout,
            state,
            network,
            heartbeat,
            known,
            lease,
            stood_aside,
            last_outage,
            stop,
        });
        cluster.try_the_secret().await?;
        cluster.beat().await?;
        tokio::spawn(
            on_failure.disarm().run_until_cancelled_owned(Arc::clone(&cluster).keep_beating()),
        );
        Ok((cluster, channels))
    }

    /// Fails if the nodes that answer all have another secret.
    async fn try_the_secret(&self) -> Result<()> {
        let rows = Heartbeat::connect(&self.state).await?.nodes().await?;
        // This node itself answers at the address of the one that it replaces.
        let is_witness = |Row { node, silence }: &&Row| {
            *silence < self.node_timeout
                && node.phase != Phase::Stopped
                && node.address != self.own.address
        };
        let mut refusal = None;
        for Row { node, .. } in rows.iter().filter(is_witness).take(WITNESSES) {
            match timeout(self.beat_interval(), self.link(node)).await {
                Ok(Err(Error::Refused { address, reason })) if reason == WRONG_SECRET => {
                    refusal = Some(Error::Refused { address, reason });
                }
                Ok(Ok(_) | Err(Error::Refused { .. })) => return Ok(()),
                _ => {}
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    pub fn own(&self) -> &Node {
        &self.own
    }

    pub fn node_timeout(&self) -> Duration {
        self.node_timeout
    }

    pub fn beat_interval(&self) -> Duration {
        self.node_timeout / BEATS_PER_TIMEOUT
    }

    /// Cancelled when this node leaves.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stop
    }

    pub async fn link(&self, node: &Node) -> Result<Arc<Link>> {
        self.link_to(&node.id, &node.address).await
    }

    pub async fn link_to(&self, id: &str, address: &str) -> Result<Arc<Link>> {
        self.network.link(id, address).await
    }

    /// By address.
    pub fn members(&self) -> Vec<Member> {
        let member = |known: &Known| Member {
            node: Arc::clone(&known.node),
            standing: known.standing(&self.own),
            silence: known.silence,
        };
        let mut members: Vec<_> = self.known.lock().values().map(member).collect();
        members.sort_by(|a, b| (&a.node.address, a.silence).cmp(&(&b.node.address, b.silence)));
        members
    }

    /// By group, for every group that has had an executor lately. Avoided executors are left out,
    /// unless their group has no other. So is this node while it drains, for its last queries.
    pub fn executors(&self) -> HashMap<String, Vec<Executor>> {
        let (known, mut groups) = (self.known.lock(), HashMap::<_, [Vec<_>; 3]>::new());
        for known in known.values().filter(|known| known.node.is_executor) {
            let [active, avoided, own] = groups.entry(known.node.group.clone()).or_default();
            let executor = known
                .link()
                .map(|link| Executor { node: Arc::clone(&known.node), link: Arc::clone(link) });
            match known.standing(&self.own) {
                Standing::Active => active.extend(executor),
                Standing::Avoided(_) => avoided.extend(executor),
                Standing::Draining if known.node.id == self.own.id => own.extend(executor),
                _ => {}
            }
        }
        let best = |(group, choices): (_, [Vec<_>; 3])| {
            (group, choices.into_iter().find(|choice| !choice.is_empty()).unwrap_or_default())
        };
        groups.into_iter().map(best).collect()
    }

    /// Those of this version that may be running queries, this one included.
    pub fn coordinators(&self) -> Vec<Arc<Node>> {
        let known = self.known.lock();
        let live = known.values().filter(|known| known.is_live).map(|known| &known.node);
        live.filter(|node| node.is_coordinator && node.version == self.own.version)
            .cloned()
            .collect()
    }

    /// `None` if nobody holds it, as far as this node can be sure.
    pub fn lease(&self) -> Option<Lease> {
        self.lease.lock().clone().filter(|lease| Instant::now() < lease.until)
    }

    pub fn holds_lease(&self) -> bool {
        self.lease().is_some_and(|lease| lease.holder == self.own.id)
    }

    /// Lets another coordinator have the lease.
    pub fn stand_aside(&self) {
        *self.stood_aside.lock() = Some(Instant::now());
    }

    pub fn is_store_down(&self) -> bool {
        self.state.is_down()
    }

    pub fn avoid(&self, id: &str, reason: &str) {
        if let Some(known) = self.known.lock().get_mut(id) {
            tracing::warn!(node = known.node.address, ?reason, "avoiding an executor");
            known.avoided =
                Some((Instant::now() + self.node_timeout * AVOIDED_TIMEOUTS, reason.to_owned()));
        }
    }

    /// For an executor that has said so before its heartbeat has.
    pub fn note_draining(&self, id: &str) {
        if let Some(known) = self.known.lock().get_mut(id) {
            Arc::make_mut(&mut known.node).phase = Phase::Draining;
        }
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    pub async fn begin_draining(self: &Arc<Self>) {
        *self.phase.lock() = Phase::Draining;
        self.beat().await.ok();
    }

    /// Gives up the lease, and ends every link.
    pub async fn leave(self: &Arc<Self>) {
        *self.phase.lock() = Phase::Stopped;
        self.beat().await.ok();
        self.stop.cancel();
    }

    async fn keep_beating(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.beat_interval()).await;
            let was_down =
                self.last_outage.lock().is_some() && self.heartbeat.lock().await.is_none();
            match self.beat().await {
                Err(error) if !was_down => tracing::warn!(%error, "lost the state store"),
                Ok(()) if was_down => tracing::info!("the state store is back"),
                _ => {}
            }
        }
    }

    async fn beat(self: &Arc<Self>) -> sqlx::Result<()> {
        let mut slot = self.heartbeat.lock().await;
        let beat = async {
            // A connection that a restart has ended says nothing of the store as it is now.
            if let Some(mut heartbeat) = slot.take()
                && self.beat_on(&mut heartbeat).await.is_ok()
            {
                return Ok(heartbeat);
            }
            let mut heartbeat = Heartbeat::connect(&self.state).await?;
            self.beat_on(&mut heartbeat).await.map(|()| heartbeat)
        };
        let outcome = timeout(self.node_timeout, beat)
            .await
            .map_err(|late| io::Error::from(late).into())
            .flatten();
        self.state.set_down(outcome.as_ref().is_err_and(nyala_state::is_outage));
        if outcome.is_err() {
            *self.last_outage.lock() = Some(Instant::now());
        }
        self.dial_the_live();
        outcome.map(|heartbeat| *slot = Some(heartbeat))
    }

    async fn beat_on(&self, heartbeat: &mut Heartbeat) -> sqlx::Result<()> {
        let phase = self.phase();
        heartbeat.beat(&Node { phase, ..self.own.clone() }).await?;
        if !self.own.is_coordinator {
            return Ok(());
        }
        let time_aside = self.node_timeout * TIMEOUTS_ASIDE;
        let is_aside = self.stood_aside.lock().is_some_and(|at| at.elapsed() < time_aside);
        let term =
            if phase == Phase::Stopped || is_aside { Duration::ZERO } else { self.node_timeout };
        let lease = heartbeat.contend(&self.own, term).await?;
        let rows = heartbeat.nodes().await?;
        if lease.holder == self.own.id {
            heartbeat.forget_the_long_gone(&rows).await?;
        }
        self.take_in(rows);
        *self.lease.lock() = Some(lease);
        Ok(())
    }

    fn take_in(&self, rows: Vec<Row>) {
        // After an outage, the others get time to be heard again.
        let is_lenient = self.last_outage.lock().is_some_and(|at| at.elapsed() < self.node_timeout);
        let mut known = self.known.lock();
        let mut earlier = std::mem::take(&mut *known);
        for Row { mut node, silence } in rows {
            let (was_live, contact, is_dialing, avoided) = match earlier.remove(&node.id) {
                Some(old) => {
                    node.phase = node.phase.max(old.node.phase);
                    (old.is_live, old.contact, old.is_dialing, old.avoided)
                }
                None => (false, Contact::None, false, None),
            };
            let is_live = node.phase != Phase::Stopped
                && (silence < self.node_timeout || (was_live && is_lenient));
            if is_live != was_live {
                tracing::info!(
                    node = node.address,
                    "a node has {}",
                    if is_live { "joined" } else { "left" }
                );
            }
            let node = Arc::new(node);
            known.insert(
                node.id.clone(),
                Known { node, silence, is_live, contact, is_dialing, avoided },
            );
        }
    }

    fn dial_the_live(self: &Arc<Self>) {
        for known in self.known.lock().values_mut() {
            let is_wanted = known.is_live && known.node.version == self.own.version;
            if is_wanted
                && known.link().is_none()
                && !std::mem::replace(&mut known.is_dialing, true)
            {
                let (cluster, node) = (Arc::clone(self), Arc::clone(&known.node));
                tokio::spawn(async move {
                    let contact = match cluster.link(&node).await {
                        Ok(link) => Contact::Linked(link),
                        Err(Error::Refused { reason, .. }) => {
                            Contact::Failed(Standing::Refused(reason))
                        }
                        Err(error) => Contact::Failed(Standing::Unreachable(error.to_string())),
                    };
                    if let Some(known) = cluster.known.lock().get_mut(&node.id) {
                        (known.contact, known.is_dialing) = (contact, false);
                    }
                });
            }
        }
    }
}
