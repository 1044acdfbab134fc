//! The nodes of a cluster in this process, over a SQLite file and loopback.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nyala_engine::{ClusterConfig, Config, Engine, Role, Secret};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

/// Long enough that a machine which is busy with other tests loses no node.
pub const PATIENT: Duration = Duration::from_secs(20);

pub struct Node {
    pub engine: Arc<Engine>,
    pub address: String,
    /// Of one thread, which all its links and heartbeats need.
    network: Option<Runtime>,
}

#[derive(Clone)]
pub struct Plan {
    pub role: Role,
    pub group: &'static str,
    pub node_timeout: Duration,
    /// In place of the address that it listens at.
    pub advertised: Option<String>,
    pub config: Config,
}

impl Plan {
    /// A coordinator that distributes everything.
    pub fn in_folder(folder: &Path) -> Self {
        let mut config = crate::warehouse::config_in(folder);
        config.state_url = Some(format!("sqlite://{}/data/state.db", folder.display()));
        config.default_options.exec_single_node_rows_threshold = 0;
        Self {
            role: Role::Coordinator,
            group: "default",
            node_timeout: PATIENT,
            advertised: None,
            config,
        }
    }

    pub fn executor(&self, group: &'static str) -> Node {
        Self { role: Role::Executor, group, ..self.clone() }.start()
    }

    pub fn start(&self) -> Node {
        let network = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = network.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = self.advertised.clone().unwrap_or(listener.local_addr().unwrap().to_string());
        let cluster = ClusterConfig {
            tls: None,
            role: self.role,
            executor_group: self.group.to_owned(),
            min_group_size: 1,
            listener,
            address: address.clone(),
            secret: Secret::new(b"the secret of a test"),
            node_timeout: self.node_timeout,
        };
        let engine = network.block_on(Engine::join(self.config.clone(), cluster)).unwrap();
        Node { engine, address, network: Some(network) }
    }
}

impl Node {
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.network.as_ref().unwrap().block_on(work)
    }

    /// Its connections close, and it says no goodbye.
    pub fn kill(&mut self) {
        self.network = None;
    }

    /// Its connections stay open and silent until the result is dropped.
    pub fn freeze(&self) -> impl Sized + use<> {
        let ((thaw, frozen), (started, start)) = (mpsc::channel::<()>(), mpsc::channel());
        self.network
            .as_ref()
            .unwrap()
            .spawn(async move { started.send(()).map(|()| frozen.recv()) });
        start.recv().unwrap();
        thaw
    }

    /// Added up over its labels.
    pub fn metric(&self, name: &str) -> f64 {
        let metric = self.engine.metrics().into_iter().find(|metric| metric.name == name).unwrap();
        metric.samples.iter().map(|(_, value)| value).sum()
    }

    pub fn state_of(&self, other: &Node) -> &'static str {
        let backend =
            self.engine.backends().into_iter().find(|backend| backend.address == other.address);
        backend.map_or("unknown", |backend| backend.state)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.network.as_ref().inspect(|network| network.block_on(self.engine.shutdown()));
    }
}
