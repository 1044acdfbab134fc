//! File formats, scans and writes.
//!
//! Tables are folders of files that other programs read and write too, so every query lists them
//! afresh, into a [`Snapshot`]. `docs/storage.md` describes the layout and the write protocol.

mod cache;
mod error;
mod files;
mod folders;
mod formats;
mod location;
mod metadata;
mod pins;
mod resident;
mod sample;
mod scan;
mod snapshot;
mod statistics;
mod write;

use std::sync::Arc;

use nyala_catalog::Catalog;
use nyala_state::{Lock, StateStore};

pub use error::{Error, Result};
pub use folders::DiscoveredPartitions;
pub use formats::FormatError;
pub use location::{is_within, normalize_location};
pub use scan::{ScanExec, ScanSpec};
pub use snapshot::{DataFile, Snapshot};
pub use write::{LoadOutcome, PreparedWrite, WriteMode, WriteOptions, WriteOutcome, WriteTarget};

use crate::files::Files;
use crate::metadata::MetadataCache;
use crate::pins::Pins;
use crate::write::{Disk, Faults, Journal};

#[derive(Debug)]
pub struct Storage {
    catalog: Arc<Catalog>,
    files: Files,
    disk: Disk,
    journal: Journal,
    metadata: MetadataCache,
    pins: Pins,
    process_id: String,
    /// Tells other processes that this one's queries may still be reading.
    _alive: Lock,
}

impl Storage {
    /// Finishes or clears away the writes of dead processes, now and for as long as it is open.
    pub async fn open(state: StateStore, catalog: Arc<Catalog>) -> Result<Arc<Self>> {
        let storage = Self::new(state, catalog, Faults::default()).await?;
        storage.sweep().await?;
        tokio::spawn(Self::keep_sweeping(Arc::downgrade(&storage)));
        Ok(storage)
    }

    async fn new(state: StateStore, catalog: Arc<Catalog>, faults: Faults) -> Result<Arc<Self>> {
        let journal = Journal::new(state, faults.clone());
        let (process_id, alive) = journal.join().await?;
        Ok(Arc::new(Self {
            catalog,
            files: Files::default(),
            disk: Disk::new(faults),
            journal,
            metadata: MetadataCache::default(),
            pins: Pins::default(),
            process_id,
            _alive: alive,
        }))
    }
}
