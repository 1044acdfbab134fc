//! A table and its files at one moment between writes.
//!
//! A listing takes no lock and writes nothing. It counts only if no write was being published when
//! it began, and none was committed before it ended.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use nyala_catalog::{FileFormat, Partition, Table, TableKind, TableName, Versioned};
use nyala_functions::Bucket;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::deletes::with_deletes;
use crate::files::Files;
use crate::location::ancestors;
use crate::pins::Pin;
use crate::stores::Version;
use crate::write::Journal;
use crate::{Error, Part, Result, Storage};

/// After this many listings spoiled by writers, a reader queues among them, so it cannot starve.
const UNLOCKED_ATTEMPTS: usize = 2;

/// A write that is undone puts files back, so a file may move while it is being looked for.
const SEARCHES_FOR_A_FILE: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    pub url: String,
    pub bytes: u64,
    pub modified_micros: i64,
    /// What else its store has to tell it from a later file of that name: an inode or an ETag.
    pub tag: String,
    /// An index into the table's partitions.
    pub partition: Option<usize>,
    /// What a scan reads of it.
    pub part: Part,
    /// Known only after [`Storage::find_buckets`].
    pub bucket: Option<Bucket>,
    /// In a primary-key table, the file that lists those of its rows that no longer count.
    pub deletes: Option<Box<DataFile>>,
}

impl DataFile {
    pub(crate) fn new(url: String, bytes: u64, modified_micros: i64, tag: String) -> Self {
        Self {
            url,
            bytes,
            modified_micros,
            tag,
            partition: None,
            part: Part::WHOLE,
            bucket: None,
            deletes: None,
        }
    }
}

/// Its files stay readable through it for as long as it lives, even if a write replaces them.
#[derive(Debug)]
pub struct Snapshot {
    pub table: Arc<Table>,
    pub files: Vec<DataFile>,
    store: Files,
    journal: Journal,
    pin: Arc<Pin>,
    /// Where replaced files were last known to be, by their listed URLs.
    moved: Mutex<HashMap<String, String>>,
}

impl Storage {
    /// The current table, with the files of the partitions whose indexes `keep` picks. It may be
    /// asked more than once, and is not asked about an unpartitioned table.
    pub async fn snapshot(
        &self,
        table: &TableName,
        keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
    ) -> Result<Arc<Snapshot>> {
        match self.snapshot_by_journal(table, keep).await {
            Err(error) if error.is_outage() => {
                self.snapshot_without_journal(table, keep).await?.ok_or(error)
            }
            outcome => outcome,
        }
    }

    async fn snapshot_by_journal(
        &self,
        table: &TableName,
        keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
    ) -> Result<Arc<Snapshot>> {
        for _ in 0..UNLOCKED_ATTEMPTS {
            let before = self.journal.table_state(table).await?;
            if before.is_publishing {
                break;
            }
            let snapshot = self.list_at(before.generation, table, keep).await;
            if self.journal.table_state(table).await? == before {
                return snapshot;
            }
        }
        let _lock = self.lock_settled(table).await?;
        let generation = self.journal.table_state(table).await?.generation;
        self.list_at(generation, table, keep).await
    }

    async fn list_at(
        &self,
        generation: i64,
        name: &TableName,
        keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
    ) -> Result<Arc<Snapshot>> {
        let pin = self.pins.pin(&name.to_string(), generation);
        let (mut table, mut files) = self.list_as_known(generation, name, keep).await?;
        // Another program may have just given an empty folder's partition a new one.
        if self.catalog.is_hive() && self.has_moved(&table, keep, &files).await {
            (table, files) = self.list_as_known(generation, name, keep).await?;
        }
        Ok(self.snapshot_of(table, files, pin))
    }

    async fn list_as_known(
        &self,
        generation: i64,
        name: &TableName,
        keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
    ) -> Result<(Arc<Table>, Vec<DataFile>)> {
        let found = self.catalog.table_to_read(name, keep).await?;
        let Versioned { revision, table } =
            found.ok_or_else(|| nyala_catalog::Error::NoSuchTable(name.clone()))?;
        let folders = folders_to_read(&table, keep)?;
        let files = self.files.list_lately((&revision.id, &table), folders, generation).await?;
        let files = with_deletes(&table, files);
        Ok((table, files))
    }

    /// Asks the metastore about the folders that had no files, if there are any, and it answers.
    async fn has_moved(
        &self,
        table: &Arc<Table>,
        keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
        files: &[DataFile],
    ) -> bool {
        let with_files: HashSet<_> = files.iter().map(|file| file.partition).collect();
        let mut folders = folders_to_read(table, keep).unwrap_or_default();
        folders.retain(|(partition, _)| !with_files.contains(partition));
        let empty: HashSet<_> = folders.into_iter().map(|(_, folder)| folder).collect();
        let is_empty = |partition: &Partition| empty.contains(&*partition.layout.location);
        !empty.is_empty()
            && (self.catalog.table_to_change(&table.name, &is_empty).await)
                .is_ok_and(|now| now.is_none_or(|now| !Arc::ptr_eq(&now.table, table)))
    }

    /// Makes the next snapshots see all that other programs have done until now.
    pub fn forget_listings(&self) {
        self.files.forget_listings();
    }

    pub(crate) fn snapshot_of(
        &self,
        table: Arc<Table>,
        files: Vec<DataFile>,
        pin: Pin,
    ) -> Arc<Snapshot> {
        let (store, journal, pin) = (self.files.clone(), self.journal.clone(), Arc::new(pin));
        Arc::new(Snapshot { table, files, store, journal, pin, moved: Mutex::default() })
    }

    pub(crate) async fn list_files(
        &self,
        table: &Table,
        keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
    ) -> Result<Vec<DataFile>> {
        self.files.list(table, folders_to_read(table, keep)?).await
    }
}

/// Each with its partition.
pub(crate) fn folders_to_read<'a>(
    table: &'a Table,
    keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
) -> Result<Vec<(Option<usize>, &'a str)>> {
    if matches!(table.kind, TableKind::View { .. }) {
        Err(Error::View(table.name.clone()))
    } else if let FileFormat::Unsupported(reason) = &table.layout.format {
        Err(Error::Unsupported { table: table.name.clone(), reason: reason.clone() })
    } else if table.is_hbase() {
        Ok(Vec::new())
    } else if table.partition_key_count == 0 {
        Ok(vec![(None, table.layout.location.as_str())])
    } else {
        let folder = |index: usize| (Some(index), &*table.partitions[index].layout.location);
        Ok(keep(table).into_iter().map(folder).collect())
    }
}

impl Snapshot {
    /// The same moment with only some partitions, whose indexes are given in order.
    pub fn narrowed(self: &Arc<Self>, partitions: &[usize]) -> Arc<Self> {
        let is_kept = |file: &&DataFile| {
            file.partition.is_none_or(|index| partitions.binary_search(&index).is_ok())
        };
        if self.files.iter().all(|file| is_kept(&file)) {
            return Arc::clone(self);
        }
        self.with_files(self.files.iter().filter(is_kept).cloned().collect())
    }

    /// Grows with each commit to the table.
    pub fn generation(&self) -> i64 {
        self.pin.generation()
    }

    /// The same moment with only these of its files.
    pub fn with_files(&self, files: Vec<DataFile>) -> Arc<Self> {
        Arc::new(Self {
            table: Arc::clone(&self.table),
            files,
            store: self.store.clone(),
            journal: self.journal.clone(),
            pin: Arc::clone(&self.pin),
            moved: Mutex::default(),
        })
    }

    /// A rename moves whole folders.
    fn last_known_place(&self, url: &str) -> Option<String> {
        let moved = self.moved.lock();
        ancestors(url).find_map(|old| Some(format!("{}{}", moved.get(old)?, &url[old.len()..])))
    }

    pub async fn read(&self, file: &DataFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let store = self.store.stores.at(&file.url)?;
        for _ in 0..SEARCHES_FOR_A_FILE {
            let listed = match self.format_of(file) {
                // Their footers are not where they were.
                FileFormat::Parquet | FileFormat::Orc => Version::Listed(file.clone()),
                _ => Version::AppendedTo(file.clone()),
            };
            let moved = self.last_known_place(&file.url);
            let moved = moved.iter().map(|url| (url, Version::Any));
            for (url, version) in Vec::from_iter(moved.chain([(&file.url, listed)])) {
                match store.read(url, version, ranges).await {
                    Err(error) if error.is_not_found() => {}
                    result => return result,
                }
            }
            let moves =
                self.journal.replaced_since(&self.table.name, self.pin.generation()).await?;
            *self.moved.lock() = moves;
        }
        self.store.forget_listings();
        Err(Error::FileVanished { table: self.table.name.clone(), url: file.url.clone() })
    }
}
