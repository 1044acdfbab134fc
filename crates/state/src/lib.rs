//! The state store and its migrations.
//!
//! The store is a SQLite file or a PostgreSQL database, shared by every process of a cluster. This
//! crate opens it, keeps its schema current and offers named locks. The crates that own the rows
//! write their own queries, in SQL that both databases accept, with `$1` for parameters.

mod advisory;
mod lock;
mod migrations;
mod moving;
mod outage;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyConnection, AnyPool, ConnectOptions, Executor, Transaction};
use tokio::sync::watch;

use advisory::AdvisoryLocks;
use lock::Lines;
pub use lock::{Lock, requiring_locks};
pub use outage::is_outage;

const MAX_CONNECTIONS: u32 = 8;
/// A large cluster would otherwise keep more of them open than a server allows.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

/// With these, a committed transaction survives a power cut, and readers never wait for writers.
const SQLITE_SETTINGS: &str =
    "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";

/// A power cut may take the last moments of the history, but does not damage it.
const SQLITE_HISTORY_SETTINGS: &str =
    "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL";

/// With these two, the server frees the locks of a node that is frozen or has vanished.
const POSTGRES_POOL_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '20s'";
const POSTGRES_SESSION_SETTINGS: &str =
    "SET idle_session_timeout = '20s'; SET synchronous_commit = off";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL is left out, as it may hold a password.
    #[error("the state store's URL must be sqlite://FILE or postgres://USER@HOST/DATABASE")]
    UnknownUrl,
    #[error(
        "the state store was written by a newer release of nyala (it has migration {0}, which this \
         release does not know); upgrade nyala to open it"
    )]
    NewerRelease(i64),
    #[error("could not migrate the state store: {0}")]
    Migration(sqlx::migrate::MigrateError),
    #[error("could not use \"{}\" for the state store: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("the connection to the state store was lost, and with it the lock on {0}")]
    LockLost(String),
    #[error("the state store failed: {0}")]
    Database(#[from] sqlx::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

fn file_error(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::File { path: path.to_owned(), source }
}

/// A handle to the store; clones share its connections.
#[derive(Clone, Debug)]
pub struct StateStore {
    pool: AnyPool,
    backend: Backend,
    lines: Lines,
    is_down: watch::Sender<bool>,
}

#[derive(Clone, Debug)]
enum Backend {
    Sqlite { lock_folder: Arc<Path> },
    Postgres(AdvisoryLocks),
}

impl StateStore {
    /// Opens `sqlite://FILE` or `postgres://…` and migrates it. FILE is a plain path, with no
    /// escapes; it and its folders are made if they are missing.
    pub async fn open(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let store = match url.split_once("://") {
            Some(("sqlite", file)) if !file.is_empty() => Self::sqlite(Path::new(file))?,
            Some(("postgres" | "postgresql", _)) => {
                let options = pool_options(POSTGRES_POOL_SETTINGS).idle_timeout(MAX_IDLE_TIME);
                let pool = options.connect_lazy(url)?;
                Self::new(pool.clone(), Backend::Postgres(AdvisoryLocks::start(pool)))
            }
            _ => return Err(Error::UnknownUrl),
        };
        // Also covers SQLite's first switch to WAL, which fails rather than waits when it is busy.
        let _migrating = store.lock("migrations").await?;
        migrations::run(&store, migrations::STATE).await?;
        Ok(store)
    }

    /// Where the history's tables are. Under SQLite, which has one writer at a time, that is a file
    /// of their own: `state.history.db` beside `state.db`.
    pub async fn for_history(&self) -> Result<Self> {
        let pool = match &self.backend {
            Backend::Sqlite { lock_folder } => {
                let file = lock_folder.with_extension("").with_extension("history.db");
                sqlite_pool(&file, SQLITE_HISTORY_SETTINGS)?
            }
            Backend::Postgres(_) => self.pool.clone(),
        };
        let store = Self { pool, ..self.clone() };
        let _migrating = store.lock("migrations").await?;
        migrations::run(&store, migrations::HISTORY).await?;
        Ok(store)
    }

    fn sqlite(file: &Path) -> Result<Self> {
        // Processes that reach one file through different links must agree on its locks.
        let file = file.canonicalize().or(std::path::absolute(file)).map_err(file_error(file))?;
        let lock_folder = file.with_added_extension("locks");
        std::fs::create_dir_all(&lock_folder).map_err(file_error(&lock_folder))?;
        let pool = sqlite_pool(&file, SQLITE_SETTINGS)?;
        Ok(Self::new(pool, Backend::Sqlite { lock_folder: lock_folder.into() }))
    }

    fn new(pool: AnyPool, backend: Backend) -> Self {
        Self { pool, backend, lines: Lines::default(), is_down: watch::Sender::default() }
    }

    /// A connection that nothing else can hold up, for what need not survive a power cut.
    pub async fn connect(&self) -> sqlx::Result<AnyConnection> {
        let settings = match self.backend {
            Backend::Sqlite { .. } => SQLITE_HISTORY_SETTINGS,
            Backend::Postgres(_) => POSTGRES_SESSION_SETTINGS,
        };
        connect(&self.pool, settings).await
    }

    /// SQL for the database's clock, in milliseconds since 1970.
    pub fn now_millis_sql(&self) -> &'static str {
        match self.backend {
            Backend::Sqlite { .. } => "CAST((julianday('now') - 2440587.5) * 86400000 AS BIGINT)",
            Backend::Postgres(_) => "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        }
    }

    /// The operator for a LIKE that ignores the case of ASCII letters.
    pub fn ilike_sql(&self) -> &'static str {
        match self.backend {
            Backend::Sqlite { .. } => "LIKE",
            Backend::Postgres(_) => "ILIKE",
        }
    }

    /// The folder that holds a SQLite store's files.
    pub fn folder(&self) -> Option<&Path> {
        match &self.backend {
            Backend::Sqlite { lock_folder } => lock_folder.parent(),
            Backend::Postgres(_) => None,
        }
    }

    /// Moves SQLite's log into its file, which the last process to stop thus leaves complete.
    pub async fn checkpoint(&self) -> sqlx::Result<()> {
        if let Backend::Sqlite { .. } = self.backend {
            self.pool.execute("PRAGMA wal_checkpoint(PASSIVE)").await?;
        }
        Ok(())
    }

    /// For single statements.
    pub fn pool(&self) -> &AnyPool {
        &self.pool
    }

    /// Begins a transaction that will write.
    pub async fn begin(&self) -> sqlx::Result<Transaction<'static, Any>> {
        match self.backend {
            // SQLite waits for other writers only if it learns at the start that it must.
            Backend::Sqlite { .. } => self.pool.begin_with("BEGIN IMMEDIATE").await,
            Backend::Postgres(_) => {
                let transaction = self.pool.begin().await?;
                self.confirm_required_locks().await?;
                Ok(transaction)
            }
        }
    }
}

async fn connect(like: &AnyPool, settings: &'static str) -> sqlx::Result<AnyConnection> {
    let mut connection = like.connect_options().connect().await?;
    connection.execute(settings).await?;
    Ok(connection)
}

fn sqlite_pool(file: &Path, settings: &'static str) -> sqlx::Result<AnyPool> {
    let escaped = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    pool_options(settings)
        .test_before_acquire(false)
        .connect_lazy(&format!("sqlite:{escaped}?mode=rwc"))
}

fn pool_options(settings: &'static str) -> AnyPoolOptions {
    AnyPoolOptions::new().max_connections(MAX_CONNECTIONS).after_connect(move |connection, _| {
        Box::pin(async move { connection.execute(settings).await.map(drop) })
    })
}

#[cfg(test)]
mod tests;
