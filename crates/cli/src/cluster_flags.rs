//! The flags that make a server one node of a cluster. Doc comments here are the text of `--help`.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clap::Args;
use nyala_engine::{ClusterConfig, ClusterTls, Config, DEFAULT_GROUP, Role, Secret};
use nyala_server::{ServerConfig, listen_for_nodes};

use crate::error::{Error, Result};

/// Whoever overhears a handshake can try guesses at leisure.
const MIN_SECRET_BYTES: usize = 16;

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster (the nodes that share a --state-url)")]
pub struct ClusterFlags {
    /// coordinator (takes queries), executor (runs them) or both
    #[arg(long, env = "NYALA_ROLE", default_value = "both", value_parser = role)]
    role: Role,
    /// This executor's group, and the fewest executors with which it takes queries [default: default]
    #[arg(long, env = "NYALA_EXECUTOR_GROUP", value_name = "NAME[:MIN]", value_parser = group)]
    executor_group: Option<(String, usize)>,
    /// A file with the secret that all nodes share. Required beyond loopback, and with authentication
    #[arg(long, env = "NYALA_CLUSTER_SECRET_FILE", value_name = "FILE", value_parser = secret)]
    cluster_secret_file: Option<Secret>,
    /// The name or address by which other nodes reach this one [default: --bind, or the machine's name]
    #[arg(long, env = "NYALA_HOSTNAME", value_name = "HOST", value_parser = host)]
    hostname: Option<String>,
    /// The silence after which a node is taken to be gone. The same on all nodes
    #[arg(long, env = "NYALA_NODE_TIMEOUT_MS", value_name = "MS", default_value_t = 5000, value_parser = clap::value_parser!(u64).range(500..=600_000))]
    node_timeout_ms: u64,
    /// How long a node waits for its queries after SIGTERM
    #[arg(long, env = "NYALA_SHUTDOWN_DEADLINE_S", value_name = "SECONDS", default_value_t = 3600)]
    shutdown_deadline_s: u32,
}

impl ClusterFlags {
    pub fn shutdown_deadline(&self) -> Duration {
        Duration::from_secs(self.shutdown_deadline_s.into())
    }

    pub fn has_clients(&self) -> bool {
        self.role != Role::Executor
    }

    /// `--hostname`, unless that is an address.
    pub fn host_name(&self) -> Option<&str> {
        self.hostname.as_deref().filter(|host| host.parse::<IpAddr>().is_err())
    }

    /// Takes the internal port. `None` for a server that works alone.
    pub fn config(
        self,
        engine: &Config,
        server: ServerConfig,
        tls: Option<ClusterTls>,
    ) -> Result<Option<ClusterConfig>> {
        let is_asked_for = self.role != Role::Both
            || self.executor_group.is_some()
            || self.cluster_secret_file.is_some();
        // Whoever can reach the internal port is taken for a node, and is not asked who they are.
        let is_exposed = (!server.bind.is_loopback() || engine.administrators.is_some())
            && self.cluster_secret_file.is_none();
        let refuse = |reason: &str| Err(Error::Flags(reason.to_owned()));
        match (is_asked_for, engine.state_url.is_some(), is_exposed) {
            (true, false, _) => {
                return refuse(
                    "A cluster is the nodes that share a state store: give each the same --state-url",
                );
            }
            (true, _, true) => {
                return refuse(
                    "A node that listens beyond loopback, or has authentication, needs --cluster-secret-file",
                );
            }
            (false, false, _) => return Ok(None),
            (false, _, true) => {
                tracing::warn!(
                    "working alone: beyond loopback or with authentication, a cluster needs --cluster-secret-file"
                );
                return Ok(None);
            }
            (_, true, false) => {}
        }
        // The default is in the node's own data folder, where other machines would find no rows.
        if !server.bind.is_loopback()
            && self.role != Role::Executor
            && engine.warehouse_dir.is_none()
            && engine.hive_metastore.is_empty()
        {
            return refuse(
                "A coordinator that listens beyond loopback needs --warehouse-dir: a folder that all nodes share",
            );
        }
        let listener = listen_for_nodes(server)?;
        let bound =
            listener.local_addr().map_err(Error::while_trying_to("listen for other nodes"))?;
        let host = match self.hostname {
            None if server.bind.is_unspecified() => {
                sysinfo::System::host_name().map_err(|error| {
                    Error::Flags(format!(
                        "Could not learn this machine's name ({error}); give --hostname"
                    ))
                })?
            }
            hostname => hostname.unwrap_or(server.bind.to_string()),
        };
        let address = match host.parse() {
            Ok(ip) => SocketAddr::new(ip, bound.port()).to_string(),
            Err(_) => format!("{host}:{}", bound.port()),
        };
        let (executor_group, min_group_size) =
            self.executor_group.unwrap_or((DEFAULT_GROUP.to_owned(), 1));
        Ok(Some(ClusterConfig {
            role: self.role,
            executor_group,
            min_group_size,
            listener,
            address,
            tls,
            secret: self.cluster_secret_file.unwrap_or_default(),
            node_timeout: Duration::from_millis(self.node_timeout_ms),
        }))
    }
}

fn role(text: &str) -> Result<Role, &'static str> {
    match text {
        "coordinator" => Ok(Role::Coordinator),
        "executor" => Ok(Role::Executor),
        "both" => Ok(Role::Both),
        _ => Err("expected coordinator, executor or both"),
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    (is_name(text) || text.parse::<IpAddr>().is_ok())
        .then(|| text.to_owned())
        .ok_or("expected a host's name or address, without a port")
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

fn group(text: &str) -> Result<(String, usize), &'static str> {
    let (name, size) = text.split_once(':').unwrap_or((text, "1"));
    let size = size.parse().ok().filter(|size| *size > 0 && is_name(name));
    Ok((
        name.to_owned(),
        size.ok_or(
            "expected one name of letters, digits, '.', '_' and '-', and perhaps ':' and a size",
        )?,
    ))
}

/// Editors end a file with a line break or not, and some begin it with a byte order mark.
fn secret(path: &str) -> Result<Secret, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii() {
        secret if secret.len() >= MIN_SECRET_BYTES => Ok(Secret::new(secret)),
        _ => Err(format!("the secret must have at least {MIN_SECRET_BYTES} bytes")),
    }
}
