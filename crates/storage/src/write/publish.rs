//! Carries out intents, forwards or backwards, for their owners or after them.
//!
//! Everything here runs under the table's lock.

use std::collections::BTreeSet;

use nyala_catalog::{Table, TableId, TableName};
use nyala_state::Lock;

use super::drop_partitions::remove_partitions;
use super::intent::{Action, Intent, Move};
use super::journal::{Holder, Phase, while_locked};
use super::relocate::set_location;
use super::rename::Renaming;
use super::staging::Staging;
use crate::{Error, Result, Storage};

/// A write that is ready to be committed.
pub(super) struct Publication<'a> {
    staging: &'a Staging,
    intent: Intent,
    naming: Naming,
}

/// A step that can be refused, and that only the write's owner can take.
pub(super) enum Naming {
    Keep,
    Create(Box<Table>),
    Rename(Renaming),
    /// As the intent says.
    Relocate,
}

impl<'a> Publication<'a> {
    pub fn new(staging: &'a Staging, intent: Intent, naming: Naming) -> Self {
        Self { staging, intent, naming }
    }
}

impl Storage {
    /// Takes the table's lock, and finishes what an earlier holder left undone.
    pub(crate) async fn lock_settled(&self, table: &TableName) -> Result<Lock> {
        let lock = self.journal.lock(Holder::Table, &table.to_string()).await?;
        let unfinished =
            |error| Error::Unfinished { table: table.clone(), source: Box::new(error) };
        self.settle(&table.to_string()).await.map_err(unfinished)?;
        Ok(lock)
    }

    /// Takes several locks, in the order that everyone does.
    pub(super) async fn lock_all_settled(&self, tables: BTreeSet<&TableName>) -> Result<Vec<Lock>> {
        let mut locks = Vec::new();
        for table in tables {
            locks.push(self.lock_settled(table).await?);
        }
        Ok(locks)
    }

    /// Commits writes of this process together and carries them out. If one cannot be carried out
    /// all are undone.
    pub(super) async fn publish(&self, writes: &[Publication<'_>]) -> Result<()> {
        let tables: Vec<_> = writes.iter().map(|write| write.intent.table_name()).collect();
        while_locked(tables, self.carry_out_or_undo(writes)).await
    }

    async fn carry_out_or_undo(&self, writes: &[Publication<'_>]) -> Result<()> {
        let undecided = |error| Error::Undecided {
            table: writes[0].intent.table_name(),
            source: Box::new(error),
        };
        writes.iter().for_each(|write| write.staging.leave_to_journal());
        if let Err(error) = self.carry_out(writes).await {
            return Err(match self.abort(writes).await {
                Ok(true) => error,
                Ok(false) | Err(_) => undecided(error),
            });
        }
        // A change to the catalog may take effect although it fails, so from here the way is forwards.
        for write in writes {
            self.finish(&write.staging.id, &write.intent).await.map_err(undecided)?;
        }
        Ok(())
    }

    async fn carry_out(&self, writes: &[Publication<'_>]) -> Result<()> {
        let intents: Vec<_> =
            writes.iter().map(|write| (write.staging.id.as_str(), &write.intent)).collect();
        self.journal.commit(&intents).await?;
        for write in writes {
            self.move_forwards(&write.intent).await?;
        }
        for Publication { intent, naming, .. } in writes {
            match naming {
                // Hive may refuse a partition for good, so it is asked while there is a way back.
                Naming::Keep
                    if self.catalog.is_hive()
                        && matches!(
                            intent.action,
                            Action::Insert { .. } | Action::DropPartitions { .. }
                        ) =>
                {
                    self.update_catalog(intent).await?;
                }
                Naming::Keep => {}
                Naming::Relocate => self.update_catalog(intent).await?,
                Naming::Create(table) => {
                    let id = TableId(intent.table_id.clone());
                    self.catalog.create_table_with_id(&id, Table::clone(table)).await?;
                }
                Naming::Rename(renaming) => {
                    let rename = |table: &mut Table| {
                        renaming.apply(table);
                        Ok::<_, Error>(())
                    };
                    self.catalog.update_table(&intent.table_name(), rename).await?;
                }
            }
        }
        Ok(())
    }

    /// False if it is too late, as its naming has happened in spite of the error.
    async fn abort(&self, writes: &[Publication<'_>]) -> Result<bool> {
        for Publication { intent, naming, .. } in writes {
            // Whoever has the lock now may be finishing the write.
            self.journal.confirm(Holder::Table, &intent.table_name().to_string()).await?;
            if !matches!(naming, Naming::Keep) && self.goes_forwards(intent).await? {
                return Ok(false);
            }
        }
        let ids: Vec<_> = writes.iter().map(|write| write.staging.id.as_str()).collect();
        self.journal.mark_undoing(&ids).await?;
        for write in writes {
            self.undo(&write.staging.id, &write.intent).await?;
        }
        Ok(true)
    }

    /// Finishes the table's committed writes, whose owners would hold the lock if they still could.
    pub(super) async fn settle(&self, table: &str) -> Result<()> {
        while_locked([table], self.finish_or_undo_abandoned(table)).await
    }

    async fn finish_or_undo_abandoned(&self, table: &str) -> Result<()> {
        for entry in self.journal.entries().await? {
            if entry.table != table || !matches!(entry.phase, Phase::Committed | Phase::Undoing) {
                continue;
            }
            let intent = self.journal.intent(&entry.id).await?;
            if let Action::Drop { folders } = &intent.action {
                // Hive and Spark take no lock, and may have made a new table in the same folder.
                let is_reused = self.catalog.is_hive()
                    && self.catalog.versioned_table(&intent.table_name()).await?.is_some();
                if !is_reused && self.goes_forwards(&intent).await? {
                    self.remove_dropped(folders, intent.uses_trash).await;
                }
                self.journal.forget(&entry.id).await?;
            } else if entry.phase == Phase::Committed && self.goes_forwards(&intent).await? {
                tracing::info!(table, write = entry.id, "finishing an interrupted write");
                // A table is renamed after its moves, and its old folder may since have a new use.
                if !matches!(intent.action, Action::Rename { .. }) {
                    self.move_forwards(&intent).await?;
                }
                self.finish(&entry.id, &intent).await?;
            } else {
                tracing::info!(table, write = entry.id, "undoing an interrupted write");
                self.undo(&entry.id, &intent).await?;
            }
        }
        Ok(())
    }

    /// Whether the catalog is as it must be for a committed intent to be finished.
    async fn goes_forwards(&self, intent: &Intent) -> Result<bool> {
        if let Action::Relocate { folder, .. } = &intent.action {
            // The metastore may have changed it without an answer, so what is cached does not count.
            let table = self.catalog.table_to_change(&intent.table_name(), &|_| true).await?;
            let is_there =
                |table: &Table| table.partitions.iter().any(|it| it.layout.location == *folder);
            return Ok(table.is_some_and(|found| is_there(&found.table)));
        }
        let table = self.catalog.versioned_table(&intent.table_name()).await?;
        let has_name = table.is_some_and(|table| table.revision.id.0 == intent.table_id);
        Ok(has_name != matches!(intent.action, Action::Drop { .. } | Action::Rename { .. }))
    }

    /// A folder that resists is given up on: trying for ever could remove files put there later.
    async fn remove_dropped(&self, folders: &[String], uses_trash: bool) {
        for folder in folders {
            let removal = async {
                match uses_trash {
                    true => self.files.stores.at(folder)?.trash_folder(folder).await.map(drop),
                    false => self.remove_folder(folder).await,
                }
            };
            if let Err(error) = removal.await {
                tracing::warn!(%error, "the files of a dropped table remain");
            }
        }
        self.forget_listings();
    }

    async fn undo(&self, id: &str, intent: &Intent) -> Result<()> {
        self.move_backwards(intent).await?;
        self.discard_write(id).await
    }

    /// What follows the moves.
    async fn finish(&self, id: &str, intent: &Intent) -> Result<()> {
        self.update_catalog(intent).await?;
        self.remove_sources(&intent.consumed).await?;
        match &intent.action {
            Action::Rename { old_folder, .. } => self.remove_folder_if_empty(old_folder).await?,
            Action::Relocate { .. } => self.hide_replaced(intent).await?,
            _ => {}
        }
        // Other tables may read these folders. A load job would leave no listing time to be used.
        if intent.mark.is_none() {
            self.forget_listings();
        }
        self.close(id, intent).await
    }

    async fn update_catalog(&self, intent: &Intent) -> Result<()> {
        let name = intent.table_name();
        if let Action::Insert { .. } | Action::Truncate = intent.action {
            let files =
                Vec::from_iter(intent.added.iter().chain(&intent.replaced).map(|it| &*it.visible));
            self.catalog.note_changed_files(&name, &files).await?;
        }
        match &intent.action {
            Action::Insert { partitions } if !partitions.is_empty() => {
                self.catalog.update_table(&name, |table| add_partitions(table, partitions)).await
            }
            Action::DropPartitions { partitions } => {
                self.catalog.update_table(&name, |table| remove_partitions(table, partitions)).await
            }
            Action::Relocate { partition, folder } => {
                self.catalog
                    .update_table(&name, |table| set_location(table, partition, folder))
                    .await
            }
            // A Hive Metastore takes a new table's partitions in a second step.
            Action::Create if self.catalog.is_hive() => {
                self.catalog
                    .update_table(&name, |table| add_partitions_of(table, &intent.added))
                    .await
            }
            Action::Truncate => self.catalog.update_table(&name, forget_statistics).await,
            Action::Insert { .. }
            | Action::Create
            | Action::Drop { .. }
            | Action::Rename { .. } => Ok(()),
        }
    }

    async fn close(&self, id: &str, intent: &Intent) -> Result<()> {
        self.journal.mark_published(id, intent).await?;
        // The write is complete. What is not cleared away now will be by a later sweep.
        if let Err(error) = self.sweep_write(id).await {
            tracing::warn!(%error, "could not clear up after a write");
        }
        Ok(())
    }
}

fn add_partitions(table: &mut Table, names: &[String]) -> Result<()> {
    let mut missing = Vec::new();
    for name in names {
        let values = table.parse_partition_name(name)?;
        if table.partition(&values).is_none() {
            missing.push(table.new_partition(values));
        }
    }
    table.partitions.extend(missing);
    Ok(())
}

fn add_partitions_of(table: &mut Table, files: &[Move]) -> Result<()> {
    let root = format!("{}/", table.layout.location);
    let names = files.iter().filter_map(|file| file.visible.strip_prefix(&root)?.rsplit_once('/'));
    let names: BTreeSet<_> = names.map(|(name, _)| name.to_owned()).collect();
    add_partitions(table, &Vec::from_iter(names))
}

fn forget_statistics(table: &mut Table) -> Result<()> {
    table.forget_statistics();
    Ok(())
}
