//! File formats, scans and writes.
//!
//! Tables are folders of files that other programs read and write too, so every query lists them,
//! into a [`Snapshot`]. `docs/storage.md` describes the layout and the write protocol.

mod archive;
mod buckets;
mod cache;
mod column_cache;
mod data_cache;
mod deletes;
mod digest;
mod error;
mod files;
mod folders;
mod formats;
mod frequent;
mod location;
mod metadata;
mod outage;
mod pins;
mod portion;
mod sample;
mod scan;
mod snapshot;
mod statistics;
mod stores;
mod write;

use std::sync::{Arc, OnceLock};

use nyala_catalog::Catalog;
use nyala_jit::Compiler;
use nyala_state::{Lock, StateStore};
use parking_lot::Mutex;

pub use archive::{ARCHIVE_LOCATION, ArchiveOutcome, ArchivePolicy};
pub use cache::Cache;
pub use column_cache::{CacheUsage, ColumnCache};
pub use digest::digest_of;
pub use error::{Error, Result};
pub use folders::DiscoveredPartitions;
pub use formats::FormatError;
pub use formats::parquet::MAX_INDEXED_ROWS;
pub use formats::text::{Events, decode_events};
pub use location::{is_within, normalize_hadoop_location, normalize_location};
pub use portion::{Part, Portion};
pub use scan::{KeyLookup, Reduction, ScanExec, ScanOrder, ScanSpec, prune_ranges};
pub use snapshot::{DataFile, Snapshot};
pub use write::{
    Compacted, Disposal, LoadOutcome, Mark, OpenWrite, PreparedWrite, StagedFiles, WriteMode,
    WriteOptions, WriteOrder, WriteOutcome, WriteTarget,
};

use crate::data_cache::DataCache;
use crate::files::Files;
use crate::metadata::MetadataCache;
use crate::pins::Pins;
use crate::stores::Stores;
use crate::write::{Disk, Faults, Journal, random_id};

#[derive(Debug)]
pub struct Storage {
    pub column_cache: Arc<ColumnCache>,
    compiler: Compiler,
    catalog: Arc<Catalog>,
    files: Files,
    disk: Disk,
    journal: Journal,
    metadata: MetadataCache,
    data_cache: OnceLock<DataCache>,
    pins: Pins,
    process_id: String,
    /// Tells other processes that this one's queries may still be reading.
    alive: Mutex<Option<Lock>>,
}

impl Storage {
    /// Finishes or clears away the writes of dead processes, now and for as long as it is open.
    /// It archives too.
    pub async fn open(state: StateStore, catalog: Arc<Catalog>) -> Result<Arc<Self>> {
        let storage = Self::new(state, catalog, Faults::default()).await?;
        storage.sweep().await?;
        tokio::spawn(Self::keep_sweeping(Arc::downgrade(&storage)));
        tokio::spawn(Self::keep_archiving(Arc::downgrade(&storage)));
        Ok(storage)
    }

    /// For a node that only reads and writes the files that coordinators give it.
    pub fn for_executor(state: StateStore, catalog: Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self::unenrolled(state, catalog, Faults::default()))
    }

    async fn new(state: StateStore, catalog: Arc<Catalog>, faults: Faults) -> Result<Arc<Self>> {
        let storage = Self::unenrolled(state, catalog, faults);
        storage.enrol().await?;
        Ok(Arc::new(storage))
    }

    fn unenrolled(state: StateStore, catalog: Arc<Catalog>, faults: Faults) -> Self {
        Self {
            column_cache: Arc::default(),
            compiler: Compiler::default(),
            catalog,
            files: Files::new(Stores::new(faults.clone())),
            journal: Journal::new(state, faults.clone()),
            disk: Disk::new(faults),
            metadata: MetadataCache::default(),
            data_cache: OnceLock::new(),
            pins: Pins::default(),
            process_id: random_id(),
            alive: Mutex::default(),
        }
    }

    async fn enrol(&self) -> Result<()> {
        let alive = self.journal.join(&self.process_id).await?;
        *self.alive.lock() = Some(alive);
        Ok(())
    }
}
