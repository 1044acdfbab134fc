//! What all sessions of a process share: the catalog, storage, memory and the query runtime.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use datafusion_execution::runtime_env::RuntimeEnv;
use futures::FutureExt;
use futures::future::BoxFuture;
use nyala_access::PolicyStore;
use nyala_catalog::{
    Catalog, FunctionStore, HiveConfig, HiveMetastore, HiveSecurity, LoadJobs, StateMetastore,
    Table, TableName,
};
use nyala_hbase::HBase;
use nyala_history::History;
use nyala_options::QueryOptions;
use nyala_state::StateStore;
use nyala_storage::{Storage, normalize_location};
use parking_lot::Mutex;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use crate::admission::Admission;
use crate::cluster::{Membership, Totals, pool_executors};
use crate::compute_stats::upkeep::Upkeep;
use crate::cpu::{Share, Threads};
use crate::functions::UserCode;
use crate::memory::{Budget, machine_memory_bytes};
use crate::monitor::system_tables;
use crate::registry::Registry;
use crate::result_cache::ResultCache;
use crate::scratch::Scratch;
use crate::views::KnownViews;
use crate::{
    Access, Administrators, AdmissionOrder, AutoStats, ClusterConfig, ColumnCacheConfig, Error,
    Handler, Identity, JavaConfig, LoadRow, PoolFiles, PoolReport, Query, QueryId, Result, Role,
    Session, caches,
};

#[derive(Clone, Debug)]
pub struct Config {
    /// Holds spilled rows, and by default the state store and the warehouse.
    pub data_dir: PathBuf,
    pub state_url: Option<String>,
    /// The folder or URL under which new databases are made.
    pub warehouse_dir: Option<String>,
    /// Each `HOST:PORT` of a Hive Metastore. With none, definitions are in the state store.
    pub hive_metastore: Vec<String>,
    /// Its Kerberos principal. By default, `hive-site.xml` says whether it has one.
    pub hive_metastore_principal: Option<String>,
    /// Refuses every statement that would change a definition or a table's files.
    pub is_read_only: bool,
    /// In bytes, for all queries together. By default, 80% of the machine or cgroup.
    pub mem_limit: Option<u64>,
    /// Where spilled rows go, in place of the data folder.
    pub scratch_dirs: Vec<PathBuf>,
    pub data_cache: DataCacheConfig,
    pub column_cache: ColumnCacheConfig,
    pub java: JavaConfig,
    /// Of PL/SQL and of models.
    pub handlers: Vec<Arc<dyn Handler>>,
    pub default_options: QueryOptions,
    pub pool_files: PoolFiles,
    pub admission_order: AdmissionOrder,
    /// With them, privileges are enforced. Without, everyone may do everything.
    pub administrators: Option<Administrators>,
    pub audit_retention_days: u16,
    pub auto_stats: AutoStats,
}

/// Where what is read from HDFS and S3 is kept.
#[derive(Clone, Debug, Default)]
pub struct DataCacheConfig {
    /// By default, the first scratch folder.
    pub folder: Option<PathBuf>,
    /// By default, a tenth of the space that is free there.
    pub bytes: Option<u64>,
}

impl Config {
    pub const AUDIT_RETENTION_DAYS: u16 = 90;

    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            state_url: None,
            warehouse_dir: None,
            hive_metastore: Vec::new(),
            hive_metastore_principal: None,
            is_read_only: false,
            mem_limit: None,
            scratch_dirs: Vec::new(),
            data_cache: DataCacheConfig::default(),
            column_cache: ColumnCacheConfig::default(),
            java: JavaConfig::default(),
            handlers: Vec::new(),
            default_options: QueryOptions::default(),
            pool_files: PoolFiles::default(),
            admission_order: AdmissionOrder::default(),
            administrators: None,
            audit_retention_days: Self::AUDIT_RETENTION_DAYS,
            auto_stats: AutoStats::default(),
        }
    }
}

pub struct Engine {
    pub(crate) state: StateStore,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) functions: FunctionStore,
    pub(crate) code: UserCode,
    pub(crate) handlers: Vec<Arc<dyn Handler>>,
    pub(crate) hbase: Arc<HBase>,
    pub(crate) is_read_only: bool,
    pub(crate) default_options: QueryOptions,
    pub(crate) memory: Arc<Budget>,
    pub(crate) results: Arc<ResultCache>,
    pub(crate) views: KnownViews,
    pub(crate) admission: Arc<Admission>,
    /// `None` outside a cluster.
    pub(crate) membership: Option<Membership>,
    pub(crate) history: Arc<History>,
    pub(crate) administrators: Option<Administrators>,
    pub(crate) policies: PolicyStore,
    pub(crate) audit_retention_days: u16,
    pub(crate) upkeep: Upkeep,
    pub(crate) load_jobs: LoadJobs,
    /// As they were last listed, for the metrics.
    pub(crate) known_loads: Mutex<Vec<LoadRow>>,
    pub(crate) sessions: Mutex<HashMap<QueryId, Weak<Session>>>,
    pub(crate) counts: Mutex<BTreeMap<String, Totals>>,
    /// Each query runs in a copy of this with a memory pool and scratch files of its own.
    pub(crate) environment: RuntimeEnv,
    pub(crate) registry: Mutex<Registry>,
    /// And the tasks that it runs for other nodes.
    pub(crate) statements: TaskTracker,
    pub(crate) threads: Threads,
    pub(crate) scratch: Scratch,
}

struct Stores {
    scratch: Scratch,
    state: StateStore,
    catalog: Arc<Catalog>,
    storage: Arc<Storage>,
    history: Arc<History>,
}

impl Engine {
    /// An engine that runs all its queries itself.
    pub async fn open(config: Config) -> Result<Arc<Self>> {
        Self::start(config, None).await
    }

    /// One node of the cluster that shares its state store. Its links run on the caller's runtime.
    pub async fn join(config: Config, cluster: ClusterConfig) -> Result<Arc<Self>> {
        Self::start(config, Some(cluster)).await
    }

    async fn start(config: Config, cluster: Option<ClusterConfig>) -> Result<Arc<Self>> {
        let role = cluster.as_ref().map_or(Role::Both, |cluster| cluster.role);
        let threads = Threads::start()?;
        // Connections belong to the runtime that opens them, so that must be the engine's own.
        let opened = threads.foreground.spawn(Self::open_stores(config.clone(), role));
        let Stores { scratch, state, catalog, storage, history } = opened.await??;

        let mem_limit = match config.mem_limit {
            Some(bytes) => bytes,
            // The other fifth is for what no pool counts.
            None => machine_memory_bytes()? / 5 * 4,
        };
        let memory = Arc::new(Budget::for_process(mem_limit));
        let results =
            caches::open(&storage.column_cache, (config.column_cache, &config.data_dir), &memory)?;
        let admission = Admission::open(
            config.pool_files,
            config.admission_order,
            Arc::clone(&memory),
            threads.max_short_time(),
            cluster.is_some(),
        )?;
        let (membership, channels) = match cluster {
            Some(cluster) => {
                Some(Membership::join(cluster, state.clone(), (mem_limit, threads.cores())).await?)
            }
            None => None,
        }
        .unzip();
        let (java, folder) = (&config.java, &scratch.folders()[0]);
        let engine = Arc::new(Self {
            functions: FunctionStore::new(state.clone(), Arc::clone(&catalog)),
            code: UserCode::new(java, folder),
            hbase: Arc::new(HBase::new(java.settings(&java.hbase_class_path, folder))),
            handlers: config.handlers,
            administrators: config.administrators,
            policies: PolicyStore::new(state.clone()),
            audit_retention_days: config.audit_retention_days,
            upkeep: Upkeep::new(config.auto_stats, state.clone()),
            load_jobs: LoadJobs(state.clone()),
            known_loads: Mutex::default(),
            sessions: Mutex::default(),
            counts: Mutex::default(),
            state,
            membership,
            catalog,
            storage,
            is_read_only: config.is_read_only,
            default_options: config.default_options,
            memory,
            results,
            views: KnownViews::default(),
            admission: Arc::new(admission),
            environment: RuntimeEnv::default(),
            registry: Mutex::default(),
            statements: TaskTracker::new(),
            threads,
            history,
            scratch,
        });
        if let Some((membership, channels)) = engine.membership.as_ref().zip(channels) {
            engine.take_part(&membership.cluster, channels);
        }
        Ok(engine)
    }

    async fn open_stores(config: Config, role: Role) -> Result<Stores> {
        let data_dir = open_data_dir(&config.data_dir).map_err(|error| {
            let folder = config.data_dir.display();
            Error::Execution(format!("Could not use the data folder '{folder}': {error}"))
        })?;
        let scratch = Scratch::open(&data_dir, &config.scratch_dirs)?;
        let in_data_dir = |name: &str| data_dir.join(name).to_string_lossy().into_owned();
        let default_state_url = format!("sqlite://{}", in_data_dir("state.db"));
        let state =
            StateStore::open(config.state_url.as_ref().unwrap_or(&default_state_url)).await?;
        if config.state_url.is_none() {
            state.settle_in(&normalize_location(&data_dir.to_string_lossy())?).await?;
        }
        let is_passive = role == Role::Executor || config.is_read_only;
        let given = config.warehouse_dir.as_deref().map(normalize_location).transpose()?;
        let catalog = if config.hive_metastore.is_empty() {
            let warehouse =
                given.map_or_else(|| normalize_location(&in_data_dir("warehouse")), Ok)?;
            let metastore = Box::new(StateMetastore::new(state.clone()));
            match is_passive {
                true => Catalog::without_default_database(metastore, &warehouse),
                false => Catalog::over(metastore, &warehouse).await?,
            }
        } else {
            let hive = HiveConfig::new(config.hive_metastore, hadoop_user(), config.is_read_only);
            let security = HiveSecurity::of_site(config.hive_metastore_principal);
            let hive = hive.with_security(security.map_err(Error::Execution)?);
            let metastore = Box::new(HiveMetastore::new(hive, state.clone()));
            Catalog::without_default_database(metastore, &given.unwrap_or_default())
        };
        let history = match role {
            Role::Executor => History::unloaded(&state).await?,
            _ => History::open(&state).await?,
        };
        let storage = match is_passive {
            true => Storage::for_executor(state.clone(), Arc::clone(&catalog)),
            false => Storage::open(state.clone(), Arc::clone(&catalog)).await?,
        };
        let folder = config.data_cache.folder.unwrap_or_else(|| scratch.folders()[0].clone());
        storage.cache_data_in(&folder, config.data_cache.bytes).map_err(|error| {
            Error::Execution(format!("Could not cache data in '{}': {error}", folder.display()))
        })?;
        Ok(Stores { scratch, state, catalog, storage, history })
    }

    pub fn session(self: &Arc<Self>, user: &str) -> Arc<Session> {
        self.session_of(Identity::local(user))
    }

    pub fn session_of(self: &Arc<Self>, identity: Identity) -> Arc<Session> {
        Session::open(Arc::clone(self), identity)
    }

    /// What the user may see and do now, outside any statement.
    pub async fn access_of(self: &Arc<Self>, identity: Identity) -> Result<Access> {
        Access::of(self, &Arc::new(identity), Arc::default()).await
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Of the catalog, or else a system table.
    pub(crate) async fn find_table(&self, name: &TableName) -> Result<Option<Arc<Table>>> {
        match self.catalog.table(name).await {
            Err(error) if error.is_outage() => Ok(Some(system_tables::find(name).ok_or(error)?)),
            found => Ok(found?.or_else(|| system_tables::find(name))),
        }
    }

    /// A query that is running, or is among the last 200 to have ended.
    pub fn query(&self, id: QueryId) -> Option<Arc<Query>> {
        self.registry.lock().get(id)
    }

    /// Of a query that is running, or that the history still has.
    pub async fn profile(&self, id: QueryId) -> Result<Option<String>> {
        if let Some(query) = self.query(id) {
            return Ok(Some(query.profile()));
        }
        let history = Arc::clone(&self.history);
        let stored = async move { history.record_of(&id.to_string()).await };
        Ok(self.threads.foreground.spawn(stored).await??.map(|(_, profile)| profile))
    }

    /// With this node's own queries.
    pub fn resource_pools(&self) -> Vec<PoolReport> {
        match &self.membership {
            Some(membership) => {
                self.admission.report(pool_executors(&membership.cluster, &self.admission.pools()))
            }
            None => self.admission.report(|_| 1),
        }
    }

    /// With those of all coordinators, unless the admission controller cannot be asked.
    pub async fn resource_pools_of_cluster(&self) -> Vec<PoolReport> {
        self.admission.report_of_cluster().await.unwrap_or_else(|| self.resource_pools())
    }

    /// For all queries together.
    pub fn memory_limit_bytes(&self) -> u64 {
        self.memory.limit_bytes() as u64
    }

    /// What the operators of all queries hold now.
    pub fn memory_used_bytes(&self) -> u64 {
        self.memory.held_bytes() as u64
    }

    /// Refuses new statements, stops those that are running, and waits for commits to finish.
    pub async fn shutdown(&self) {
        self.registry.lock().shut_down();
        if let Some(membership) = &self.membership {
            membership.cluster.leave().await;
        }
        self.statements.close();
        self.statements.wait().await;
        self.scratch.close();
        self.storage.column_cache.close_folder();
        let (history, state) = (Arc::clone(&self.history), self.state.clone());
        let settle = async move { tokio::join!(history.flush(), state.checkpoint()) };
        self.threads.foreground.spawn(settle).await.ok();
    }

    pub(crate) fn cpu_share(&self) -> Arc<Share> {
        self.threads.share(&self.statements)
    }

    /// Runs `work` on the query runtime until it returns or panics, or `query` is stopped.
    pub(crate) fn launch(
        self: &Arc<Self>,
        query: Arc<Query>,
        work: BoxFuture<'static, Result<()>>,
    ) -> Result<()> {
        let engine = Arc::clone(self);
        // Held until the task is tracked, so that a shutdown either refuses it or waits for it.
        let mut admitted = self.registry.lock();
        admitted.add(Arc::clone(&query))?;
        let span = tracing::error_span!("query", id = %query.id());
        let life = async move {
            query.log_start();
            // A task of its own, since this one may be blocked in a user's loop.
            let timed = (query.options().exec_time_limit_s > 0).then(|| Arc::clone(&query));
            let timer = timed.map(|it| tokio::spawn(async move { it.enforce_time_limit().await }));
            let _timer = timer.map(AbortOnDropHandle::new);
            let work = query.stopped.run_until_cancelled(query.cpu.enclose(work));
            let outcome = AssertUnwindSafe(work).catch_unwind();
            let failure = match outcome.await {
                Ok(result) => result.and_then(Result::err),
                Err(panic) => Some(Error::from_panic(panic.as_ref())),
            };
            engine.registry.lock().mark_ended(query.id());
            query.end(failure, |failure| engine.audit_statement(&query, failure));
            let (row, record) = engine.report_of(&query);
            engine.history.record(&row, &record, &query.profile());
            engine.registry.lock().mark_recorded(query.id());
            engine.counts.lock().entry(row.state.clone()).or_default().add(&row);
        };
        self.statements.spawn_on(life.instrument(span), &self.threads.foreground);
        Ok(())
    }
}

/// As Hadoop's own clients choose it.
fn hadoop_user() -> String {
    let own = || uzers::get_current_username()?.into_string().ok();
    std::env::var("HADOOP_USER_NAME").ok().or_else(own).unwrap_or_else(|| "nyala".to_owned())
}

fn open_data_dir(path: &Path) -> std::io::Result<PathBuf> {
    std::fs::create_dir_all(path)?;
    path.canonicalize()
}

#[cfg(test)]
mod tests;
