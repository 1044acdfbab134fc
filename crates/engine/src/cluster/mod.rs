//! An engine as one node of a cluster.
//!
//! A coordinator picks a `team` for each plan, and its `dispatch` sends the plan to each executor of
//! that team, where it runs as a `task`. `status` is what operators see.

mod dispatch;
mod messages;
mod post;
mod status;
mod task;
mod team;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use nyala_cluster::{Channel, Cluster, Node, Phase, Secret, Settings, Standing};
use nyala_exec::Rank;
use nyala_state::StateStore;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

pub(crate) use self::dispatch::Dispatch;
use self::messages::TaskId;
pub(crate) use self::messages::{Reports, Service};
pub(crate) use self::post::peers_of_none;
pub(crate) use self::status::Totals;
pub use self::status::{Backend, Metric};
pub(crate) use self::team::{Shape, Team, pool_executors};
use crate::admission::{self, Applicant};
use crate::{Engine, Error, Result};

/// Counts the changes, within a release, to what nodes say or to how they lower a plan.
const PROTOCOL: u32 = 2;
/// How often a coordinator takes in what the others have changed and learned.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(2);
/// Between two tables that it checks, which bounds its load on the state store.
const FOLLOW_PAUSE: Duration = Duration::from_millis(20);
/// Allows for clocks that differ, and for lessons that were written late.
const LESSON_OVERLAP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Coordinator,
    Executor,
    #[default]
    Both,
}

#[derive(Debug)]
pub struct ClusterConfig {
    pub role: Role,
    pub executor_group: String,
    /// The group takes no queries while it has fewer executors.
    pub min_group_size: usize,
    /// Of the internal port.
    pub listener: TcpListener,
    /// Where the other nodes reach that port, as `HOST:PORT`.
    pub address: String,
    pub secret: Secret,
    pub tls: Option<nyala_cluster::Tls>,
    /// The silence after which a node is taken to be gone.
    pub node_timeout: Duration,
}

pub(crate) struct Membership {
    pub cluster: Arc<Cluster>,
    /// Where each task here gets the channels that its peers open.
    doors: Mutex<HashMap<TaskId, mpsc::UnboundedSender<(Rank, Channel)>>>,
    tasks: TaskTracker,
    tasks_started: AtomicU64,
    pub retries: AtomicU64,
}

impl Membership {
    /// Also gives the channels that other nodes open, for [`Engine::take_part`].
    pub async fn join(
        config: ClusterConfig,
        state: StateStore,
        (memory_bytes, cores): (u64, usize),
    ) -> Result<(Self, mpsc::UnboundedReceiver<Channel>)> {
        let own = Node {
            id: format!("{:032x}", rand::random::<u128>()),
            address: config.address,
            version: format!("{}/{PROTOCOL}", env!("CARGO_PKG_VERSION")),
            is_coordinator: config.role != Role::Executor,
            is_executor: config.role != Role::Coordinator,
            group: config.executor_group,
            min_group_size: config.min_group_size,
            memory_bytes,
            cores,
            phase: Phase::Active,
        };
        let settings =
            Settings { secret: config.secret, tls: config.tls, node_timeout: config.node_timeout };
        let joined = Cluster::join(own, config.listener, state, settings).await;
        let (cluster, channels) = joined
            .map_err(|error| Error::Execution(format!("Could not join the cluster: {error}")))?;
        let (doors, tasks, tasks_started, retries) = Default::default();
        Ok((Self { cluster, doors, tasks, tasks_started, retries }, channels))
    }
}

impl Engine {
    /// Starts all that a node does unasked, until it leaves the cluster.
    pub(crate) fn take_part(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        channels: mpsc::UnboundedReceiver<Channel>,
    ) {
        let (applicants, applying) = mpsc::unbounded_channel();
        let stop = || cluster.stopping().clone();
        tokio::spawn(stop().run_until_cancelled_owned(accept(
            Arc::downgrade(self),
            channels,
            applicants,
        )));
        if cluster.own().is_coordinator {
            let (admission, cluster) = (|| Arc::clone(&self.admission), || Arc::clone(cluster));
            tokio::spawn(stop().run_until_cancelled_owned(admission::control(
                admission(),
                cluster(),
                applying,
            )));
            tokio::spawn(
                stop().run_until_cancelled_owned(admission::follow(admission(), cluster())),
            );
            self.threads.foreground.spawn(stop().run_until_cancelled_owned(self.follow_others()));
        }
    }

    fn follow_others(&self) -> impl Future<Output = ()> + use<> {
        let (catalog, history, state) =
            (Arc::clone(&self.catalog), Arc::clone(&self.history), self.state.clone());
        let tables = async move {
            loop {
                if let Err(error) =
                    catalog.follow_changes(|| tokio::time::sleep(FOLLOW_PAUSE)).await
                {
                    tracing::debug!(%error, "could not follow the catalog's changes");
                }
                tokio::time::sleep(FOLLOW_INTERVAL).await;
            }
        };
        let lessons = async move {
            loop {
                tokio::time::sleep(FOLLOW_INTERVAL).await;
                if !state.is_down() {
                    Arc::clone(&history).load_recent(FOLLOW_INTERVAL + LESSON_OVERLAP).await;
                }
            }
        };
        async move { tokio::join!(tables, lessons).0 }
    }

    /// Takes no more work, and waits for what it has. A node that is alone has nobody to leave the
    /// work to, and returns at once.
    pub async fn drain(&self) {
        let Some(Membership { cluster, tasks, .. }) = &self.membership else { return };
        let has_company = cluster.members().iter().any(|member| {
            member.node.id != cluster.own().id
                && !matches!(member.standing, Standing::Stopped | Standing::Lost)
        });
        if cluster.own().is_coordinator && !has_company {
            return;
        }
        let queries = self.registry.lock().close();
        cluster.begin_draining().await;
        tracing::info!(tasks = tasks.len(), "draining");
        tasks.close();
        tasks.wait().await;
        for query in &queries {
            if query.delivered().now_or_never().is_none() {
                tracing::info!(query = %query.id(), "waiting for a query to end and be fetched");
                query.delivered().await;
            }
        }
        if cluster.own().is_coordinator {
            // For clients to ask for the end of their rows, and close.
            tokio::time::sleep(cluster.beat_interval()).await;
        }
    }

    /// False once it has begun to drain.
    pub fn takes_work(&self) -> bool {
        self.membership
            .as_ref()
            .is_none_or(|membership| membership.cluster.phase() == Phase::Active)
    }

    pub fn is_coordinator(&self) -> bool {
        self.membership.as_ref().is_none_or(|membership| membership.cluster.own().is_coordinator)
    }
}

async fn accept(
    engine: Weak<Engine>,
    mut channels: mpsc::UnboundedReceiver<Channel>,
    applicants: mpsc::UnboundedSender<Applicant>,
) {
    while let (Some(mut channel), Some(engine)) = (channels.recv().await, engine.upgrade()) {
        let applicants = applicants.clone();
        tokio::spawn(async move {
            let (Ok((service, _)), Some(membership)) = (channel.next().await, &engine.membership)
            else {
                return;
            };
            match service {
                Service::Task => task::start(&engine, membership, channel),
                Service::Peer { task, from } => {
                    membership.doors.lock().get(&task).map(|door| door.send((from, channel)));
                }
                Service::Inquiry(inquiry) => engine.answer_coordinator(inquiry, channel).await,
                Service::Admission { coordinator, token } => {
                    applicants.send(Applicant { coordinator, token, channel }).ok();
                }
            }
        });
    }
}
