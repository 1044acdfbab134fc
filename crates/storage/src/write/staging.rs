//! A write's hidden folders, which hold its new files before it is published and the files that it
//! replaced afterwards.
//!
//! There is one in the table's folder, and one in each partition that lies outside it, so that
//! publishing is a move within one store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use nyala_catalog::Table;
use nyala_state::Lock;
use tokio::sync::Mutex;

use super::journal::{Holder, Host, random_id};
use super::{Disk, Journal};
use crate::location::{base_name, check_listable, is_local, is_within, local_path};
use crate::stores::Stores;
use crate::{Result, Storage};

/// Hive, Spark and Impala all pass over a folder whose name begins with a dot.
const HIDDEN_PREFIX: &str = ".nyala-";
const FILES_PER_EXECUTOR: u64 = 1_000_000_000;

#[derive(Debug)]
pub(super) struct Staging {
    pub id: String,
    table: String,
    table_location: String,
    pub disk: Disk,
    pub stores: Stores,
    journal: Journal,
    /// By location.
    hosts: Mutex<BTreeMap<String, Host>>,
    file_count: AtomicU64,
    in_journals_care: AtomicBool,
    /// Keeps sweeps away. Only the write's owner has it.
    _alive: Option<Lock>,
}

impl Staging {
    pub async fn begin(storage: &Storage, table: &Table) -> Result<Arc<Self>> {
        let id = random_id();
        let alive = storage.journal.lock(Holder::Write, &id).await?;
        Ok(Arc::new(Self::new(storage, table, id, Some(alive))))
    }

    /// For one of several executors that add files to a write, whose owner has made the table's
    /// hidden folder and will clear up.
    pub fn join(storage: &Storage, table: &Table, id: String, executor: usize) -> Arc<Self> {
        let mut staging = Self::new(storage, table, id, None);
        let host = Host { location: staging.table_location.clone(), made_by_write: false };
        staging.hosts.get_mut().insert(host.location.clone(), host);
        *staging.file_count.get_mut() = (executor as u64 + 1) * FILES_PER_EXECUTOR;
        staging.leave_to_journal();
        Arc::new(staging)
    }

    fn new(storage: &Storage, table: &Table, id: String, alive: Option<Lock>) -> Self {
        Self {
            _alive: alive,
            id,
            table: table.name.to_string(),
            table_location: table.layout.location.clone(),
            disk: storage.disk.clone(),
            stores: storage.files.stores.clone(),
            journal: storage.journal.clone(),
            hosts: Mutex::default(),
            file_count: AtomicU64::new(0),
            in_journals_care: AtomicBool::new(false),
        }
    }

    /// The hidden folder for files bound for, or taken from, `location`. It is made if need be.
    pub async fn folder_for(&self, location: &str) -> Result<String> {
        check_listable(location)?;
        let inside = is_within(location, &self.table_location);
        let location = if inside { &self.table_location } else { location };
        let folder = hidden_folder(location, &self.id);
        let mut hosts = self.hosts.lock().await;
        if !hosts.contains_key(location) {
            let store = self.stores.at(location)?;
            let made_by_write = store.find(location).await?.is_none();
            let host = Host { location: location.to_owned(), made_by_write };
            self.journal.add_host(&self.id, &self.table, &host).await?;
            hosts.insert(location.to_owned(), host);
            match local_path(&folder) {
                // Not on another thread, where it could come after a cancelled write's clearing up.
                Ok(path) => self.disk.create_folder(path)?,
                Err(_) => store.create_folder(&folder).await?,
            }
        }
        Ok(folder)
    }

    /// A hidden URL for a file of the partition at `location`. No other file ever has its name.
    pub async fn new_file(&self, location: &str, extension: &str) -> Result<String> {
        self.new_file_after("", location, extension).await
    }

    /// The same, with a name that begins with `prefix`.
    pub async fn new_file_after(
        &self,
        prefix: &str,
        location: &str,
        extension: &str,
    ) -> Result<String> {
        let number = self.file_count.fetch_add(1, Ordering::Relaxed);
        let folder = self.folder_for(location).await?;
        Ok(format!("{folder}/{prefix}{}_{number:06}.{extension}", self.id))
    }

    pub async fn folders(&self) -> Vec<String> {
        self.hosts.lock().await.keys().map(|location| hidden_folder(location, &self.id)).collect()
    }

    /// From now on only the journal can say whether the folders may be discarded.
    pub fn leave_to_journal(&self) {
        self.in_journals_care.store(true, Ordering::Relaxed);
    }
}

impl Drop for Staging {
    /// The journal's entry is left for the next sweep, as are remote folders and whatever resists now.
    fn drop(&mut self) {
        if !*self.in_journals_care.get_mut() {
            for host in self.hosts.get_mut().values().filter(|host| is_local(&host.location)) {
                if let Err(error) = discard(&self.disk, host, &self.id) {
                    tracing::warn!(%error, "could not discard the files of an abandoned write");
                }
            }
        }
    }
}

pub(super) fn hidden_folder(location: &str, write_id: &str) -> String {
    format!("{location}/{HIDDEN_PREFIX}{write_id}")
}

pub(crate) fn is_hidden_folder(url: &str) -> bool {
    base_name(url).starts_with(HIDDEN_PREFIX)
}

/// Leaves the host as it was before the write.
fn discard(disk: &Disk, host: &Host, write_id: &str) -> Result<()> {
    disk.remove_folder(local_path(&hidden_folder(&host.location, write_id))?)?;
    if host.made_by_write {
        disk.remove_empty_folder(local_path(&host.location)?).ok();
    }
    Ok(())
}
