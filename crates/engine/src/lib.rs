//! Sessions and a statement's life: parse, plan, run, record.
//!
//! The shell, the servers and the tests all enter through [`Session::execute`]. Nothing here
//! knows a wire format.

mod access;
mod admission;
mod caches;
mod cluster;
mod compaction;
mod compute_stats;
mod cpu;
mod definition;
mod engine;
mod error;
mod estimate;
mod execution;
mod functions;
mod handler;
mod loading;
mod memory;
mod monitor;
mod planning;
mod pool_files;
mod profile;
mod query;
mod query_id;
mod registry;
mod result_cache;
mod results;
mod retry;
mod rows;
mod scratch;
mod session;
mod statement;
mod summary;
mod units;
mod views;
mod write;

pub use access::{Access, Administrators, Identity, groups_in_operating_system};
pub use caches::ColumnCacheConfig;
pub use cluster::{Backend, ClusterConfig, Metric, Role};
pub use compaction::{Compactor, Survey};
pub use compute_stats::upkeep::{AutoStats, Outdated, StatisticsUpkeep, TableOverview};
pub use engine::{Config, DataCacheConfig, Engine};
pub use error::{Error, Interruption, Result};
pub use functions::JavaConfig;
pub use functions::statements::Creation;
pub use handler::{BoundTerm, Footprint, Handler, Host, Part, PinnedFiles, Place, Request, Timing};
pub use loading::{Event, LoadReport, LoadRow, Loader};
pub use memory::machine_memory_bytes;
pub use monitor::{Activity, QueryDetails, SessionRow};
pub use nyala_admission::{DEFAULT_GROUP, Order as AdmissionOrder, PoolReport};
pub use nyala_binder::{Variable, is_builtin};
pub use nyala_catalog::parse_hive_addresses;
pub use nyala_cluster::{Secret, Tls as ClusterTls};
pub use nyala_functions::version;
pub use pool_files::PoolFiles;
pub use query::{Query, QueryState};
pub use query_id::QueryId;
pub use session::Session;
pub use summary::{InstanceSummary, OperatorSummary};
pub use units::{format_bytes, format_count, format_duration};
pub use views::{Suggestion, ViewRefresher, ViewRow};
