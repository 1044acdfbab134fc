//! Works out, at its commit, which rows a write to a primary-key table deletes.
//!
//! It runs under the table's lock, on the files as they are then, so no two rows that count ever have
//! one key. A key includes what chooses the partition, so each folder is settled by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nyala_catalog::{Table, TableName};
use nyala_state::Lock;
use roaring::RoaringBitmap;

use super::intent::{Intent, Move};
use super::same_keys::{Candidate, Keeps, Rows};
use super::{Compacted, Disk, PreparedWrite, WriteMode, WriteOutcome};
use crate::deletes::{EXTENSION, with_deletes};
use crate::location::{base_name, parent};
use crate::{DataFile, Error, Result, Snapshot, Storage};

/// A file that the folder has, or is about to have.
struct Member {
    file: DataFile,
    standing: Standing,
    deleted: Arc<RoaringBitmap>,
    /// By this write.
    also_deleted: RoaringBitmap,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Old,
    New,
    /// By this compaction.
    Rewritten,
    /// The same, but it has lost its last row since it was read.
    Gone,
}

impl Member {
    fn new(file: DataFile, standing: Standing, deleted: Arc<RoaringBitmap>) -> Self {
        Self { file, standing, deleted, also_deleted: RoaringBitmap::new() }
    }

    fn is_new(&self) -> bool {
        self.standing == Standing::New
    }

    fn is_changed(&self) -> bool {
        self.standing == Standing::Rewritten || !self.also_deleted.is_empty()
    }
}

impl Storage {
    /// Whoever has it sees no other write change the table's rows, so it can read them and commit
    /// without a conflict. Every such commit is made with it, but none relies on it to be right.
    pub async fn lock_writers(&self, table: &TableName) -> Result<Lock> {
        self.journal.lock_writers(table).await
    }

    /// Of every table that has been written to, by its dotted name.
    pub async fn generations(&self) -> Result<Vec<(String, i64)>> {
        self.journal.generations().await
    }

    pub(super) async fn plan_deletes(
        &self,
        write: &PreparedWrite,
        table: &Arc<Table>,
        intent: &mut Intent,
        outcome: &mut WriteOutcome,
    ) -> Result<()> {
        let conflict = || Error::Conflict(table.name.clone());
        let generation = self.journal.table_state(&table.name).await?.generation;
        let mut read = BTreeSet::from_iter(write.removed.0.keys());
        let pin = self.pins.pin(&table.name.to_string(), generation);
        let snapshot = match &write.mode {
            WriteMode::Upsert { read_generation: Some(read) } if *read != generation => {
                return Err(conflict());
            }
            // It can also read those of its files that have gone.
            WriteMode::Compact(Compacted(inputs)) => {
                read.extend(inputs.files.iter().map(|file| &file.url));
                Arc::clone(inputs)
            }
            _ => self.snapshot_of(Arc::clone(table), Vec::new(), pin),
        };
        // Each with the name of its partition, and its new files.
        let mut folders: BTreeMap<&str, (&str, &[String])> = BTreeMap::new();
        folders.extend(read.iter().filter_map(|url| Some((parent(url)?, Default::default()))));
        let staged = write.partitions.iter().filter(|(_, staged)| !staged.files.is_empty());
        folders.extend(
            staged.map(|(name, it)| (&*it.partition.layout.location, (&**name, &*it.files))),
        );

        let first_added = intent.added.len();
        let mut emptied = BTreeSet::new();
        for (folder, (partition, staged)) in folders {
            let mut members = self.members(&snapshot, write, folder, staged).await?;
            members.iter().for_each(|member| _ = read.remove(&member.file.url));
            let has_all_gone = !snapshot.files.is_empty()
                && !members.iter().any(|it| it.standing == Standing::Rewritten);
            // Its partition may have been dropped, and must not come back.
            if has_all_gone {
                return Err(conflict());
            }
            self.find_deleted(&snapshot, write, &mut members).await?;
            if !matches!(write.mode, WriteMode::Upsert { .. } | WriteMode::Compact(_)) {
                let skipped: u64 =
                    members.iter().filter(|it| it.is_new()).map(|it| it.also_deleted.len()).sum();
                outcome.skipped_rows += skipped;
                outcome
                    .rows_by_partition
                    .entry(partition.to_owned())
                    .and_modify(|rows| *rows -= skipped);
            }
            for member in members.iter().filter(|it| it.is_changed()) {
                let is_gone =
                    self.record_deletes(&snapshot, write, (folder, member), intent).await?;
                emptied.extend((is_gone && member.is_new()).then(|| member.file.url.clone()));
            }
        }
        if !read.is_empty() {
            return Err(conflict());
        }
        if write.mode == WriteMode::Replace {
            outcome.rows_by_partition =
                [(String::new(), write.removed.0.values().map(RoaringBitmap::len).sum())].into();
        }
        let mut written =
            Vec::from_iter(intent.added[first_added..].iter().map(|it| it.hidden.clone()));
        intent.added.retain(|it| !emptied.contains(&it.hidden));
        written.extend(write.staging.folders().await);
        self.disk.sync_local(written, Disk::sync).await
    }

    /// The old files first, and then the new ones in the order of their rows.
    async fn members(
        &self,
        snapshot: &Snapshot,
        write: &PreparedWrite,
        folder: &str,
        staged: &[String],
    ) -> Result<Vec<Member>> {
        let mut files = match write.mode {
            WriteMode::Overwrite { .. } => Vec::new(),
            _ => with_deletes(
                &snapshot.table,
                self.files.list(&snapshot.table, vec![(None, folder)]).await?,
            ),
        };
        let mut members = Vec::new();
        for file in &snapshot.files {
            if parent(&file.url) == Some(folder) && !files.iter().any(|it| it.url == file.url) {
                let rows = self.row_counts(snapshot, file).await?.0 as u32;
                let mut all = RoaringBitmap::new();
                all.insert_range(0..rows);
                members.push(Member::new(file.clone(), Standing::Gone, all.into()));
            }
        }
        let old_count = files.len();
        for url in staged {
            files.push(self.files.describe(url).await?);
        }
        for (at, file) in files.into_iter().enumerate() {
            let deleted = self.deleted_rows(snapshot, &file).await?.unwrap_or_default();
            let standing = match snapshot.files.iter().any(|input| input.url == file.url) {
                true => Standing::Rewritten,
                false if at < old_count => Standing::Old,
                false => Standing::New,
            };
            members.push(Member::new(file, standing, deleted));
        }
        Ok(members)
    }

    async fn find_deleted(
        &self,
        snapshot: &Snapshot,
        write: &PreparedWrite,
        members: &mut [Member],
    ) -> Result<()> {
        let conflict = || Err(Error::Conflict(snapshot.table.name.clone()));
        let is_unique = snapshot.table.keyed().is_some_and(|keyed| keyed.is_unique);
        let mut candidates = Vec::new();
        for member in members.iter_mut() {
            let (rows, is_probing) = match &write.mode {
                WriteMode::Replace => {
                    member.also_deleted =
                        write.removed.0.get(&member.file.url).cloned().unwrap_or_default();
                    if !member.also_deleted.is_disjoint(&member.deleted) {
                        return conflict();
                    }
                    continue;
                }
                // Rows that were deleted while it ran are in its files, and are found there by their keys.
                WriteMode::Compact(_) if !member.is_new() => {
                    let mut since = RoaringBitmap::new();
                    if let Some(input) = snapshot.files.iter().find(|it| it.url == member.file.url)
                    {
                        since = &*member.deleted
                            - &*self.deleted_rows(snapshot, input).await?.unwrap_or_default();
                    }
                    if !is_unique && !since.is_empty() {
                        return conflict();
                    }
                    (Rows::Only(since), true)
                }
                WriteMode::Compact(_) => (Rows::AllBut(Arc::default()), false),
                _ => (Rows::AllBut(Arc::clone(&member.deleted)), member.is_new()),
            };
            candidates.push(Candidate { file: member.file.clone(), rows, is_probing });
        }
        if is_unique {
            let keeps = if matches!(write.mode, WriteMode::Upsert { .. }) {
                Keeps::Last
            } else {
                Keeps::First
            };
            let losers = self.rows_of_taken_keys(snapshot, &candidates, keeps).await?;
            members.iter_mut().zip(losers).for_each(|(member, rows)| member.also_deleted = rows);
        }
        Ok(())
    }

    /// True if the file has no rows left.
    async fn record_deletes(
        &self,
        snapshot: &Snapshot,
        write: &PreparedWrite,
        (folder, member): (&str, &Member),
        intent: &mut Intent,
    ) -> Result<bool> {
        let (file, mut deleted) = (&member.file, &*member.deleted | &member.also_deleted);
        let is_gone = member.standing == Standing::Rewritten
            || deleted.len() >= self.row_counts(snapshot, file).await?.0;
        let outdated = file
            .deletes
            .as_deref()
            .into_iter()
            .chain((is_gone && !member.is_new()).then_some(file));
        for DataFile { url, .. } in outdated {
            intent.replaced.push(Move {
                visible: url.clone(),
                hidden: write.staging.new_file(folder, "replaced").await?,
            });
        }
        if !is_gone {
            let hidden = write
                .staging
                .new_file_after(&format!("{}.", base_name(&file.url)), folder, EXTENSION)
                .await?;
            let mut bytes = Vec::new();
            deleted.optimize();
            deleted.serialize_into(&mut bytes).expect("a vector accepts every write");
            let mut stored = self.files.stores.at(&hidden)?.create_file(&hidden).await?;
            stored.write(bytes.into()).await?;
            stored.close().await?;
            intent.added.push(Move { visible: format!("{folder}/{}", base_name(&hidden)), hidden });
        }
        Ok(is_gone)
    }
}
