//! Finds the pins that no longer hold. No node is told when a table changes, so each looks for itself.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nyala_catalog::{Table, TableName};

use super::folder::Stored;
use super::ledger::Entry;
use super::{ColumnCache, Key};
use crate::{Error, Snapshot, Storage};

const REST_FACTOR: u32 = 20;

impl ColumnCache {
    pub fn forget_table(&self, table: &TableName) {
        self.forget(table, |_, _| true);
    }

    /// `goes` is given a digest of a file, and whether the segment is pinned.
    fn forget(&self, table: &TableName, goes: impl Fn(u128, bool) -> bool) {
        fn chosen<V>(
            table: &TableName,
            goes: &impl Fn(u128, bool) -> bool,
        ) -> impl Fn(&Key, &Entry<V>) -> bool {
            move |key, entry| *entry.table == *table && goes(key.file, entry.rank.is_pinned)
        }
        let (_segments, files) = self.change(|state| {
            let files = state.disk.remove_if(chosen(table, &goes));
            state.forget_deleted_files(&files);
            (state.memory.remove_if(chosen(table, &goes)), files)
        });
        files.iter().for_each(Stored::delete);
    }

    /// What it holds of each of the snapshot's files, in its best tier.
    pub fn bytes_of_files(&self, snapshot: &Snapshot) -> Vec<u64> {
        let mut by_file = HashMap::<u128, u64>::new();
        let state = self.state.lock();
        let on_disk = state.disk.entries().filter(|(key, _)| state.memory.get(key).is_none());
        let sizes = on_disk.map(|(key, entry)| (key, entry.bytes));
        for (key, bytes) in
            state.memory.entries().map(|(key, entry)| (key, entry.bytes)).chain(sizes)
        {
            *by_file.entry(key.file).or_default() += bytes;
        }
        drop(state);
        let digests = snapshot.column_digests();
        let bytes_of = |file| by_file.get(&digests.of(snapshot, file)).copied().unwrap_or(0);
        snapshot.files.iter().map(bytes_of).collect()
    }

    /// The tables that have pinned segments, unless they were last asked for within `pause`.
    fn tables_to_review(&self, pause: Duration) -> BTreeSet<Arc<TableName>> {
        let mut state = self.state.lock();
        if state.reviewed.is_some_and(|at| Instant::now() < at + pause) {
            return BTreeSet::new();
        }
        state.reviewed = Some(Instant::now());
        let in_memory = state.memory.entries().map(|(_, entry)| (&entry.table, entry.rank));
        let on_disk = state.disk.entries().map(|(_, entry)| (&entry.table, entry.rank));
        let pinned = in_memory.chain(on_disk).filter(|(_, rank)| rank.is_pinned);
        pinned.map(|(table, _)| Arc::clone(table)).collect()
    }
}

impl Storage {
    /// Unless that was last done within the `pause`. A slow review puts the next off for longer.
    pub async fn review_pins(&self, pause: Duration) {
        let started = Instant::now();
        for table in self.column_cache.tables_to_review(pause) {
            self.review_pins_of(&table).await;
            self.column_cache.state.lock().reviewed =
                Some(started + started.elapsed() * REST_FACTOR);
        }
    }

    /// Drops the pinned segments of files that the table no longer has, or no longer pins.
    pub async fn review_pins_of(&self, table: &TableName) {
        match self.pinned_files(table).await {
            Ok(snapshot) => {
                let digests = snapshot.column_digests();
                let pinned: HashSet<_> =
                    snapshot.files.iter().map(|file| digests.of(&snapshot, file)).collect();
                self.column_cache
                    .forget(table, |file, is_pinned| is_pinned && !pinned.contains(&file));
            }
            Err(Error::View(_) | Error::Catalog(nyala_catalog::Error::NoSuchTable(_))) => {
                self.column_cache.forget_table(table)
            }
            Err(error) => tracing::debug!(%table, %error, "could not review a table's pins"),
        }
    }

    async fn pinned_files(&self, table: &TableName) -> crate::Result<Arc<Snapshot>> {
        let pinned = |table: &Table| {
            (0..table.partitions.len()).filter(|at| table.pinned_in(Some(*at)).is_some()).collect()
        };
        let snapshot = self.snapshot(table, &pinned).await?;
        let files =
            snapshot.files.iter().filter(|file| snapshot.table.pinned_in(file.partition).is_some());
        Ok(snapshot.with_files(files.cloned().collect()))
    }
}
