//! The statements that change a table's files. Each takes the table's lock, checks that the table
//! is still the one it had in mind, and works out an intent to be published.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;
use std::sync::Arc;

use itertools::Itertools;
use nyala_catalog::{KEY_PROPERTY, Partition, Table, TableKind, TableName, Versioned};
use tracing::Instrument;

use super::intent::{Action, Intent, Move};
use super::journal::{Holder, random_id, while_locked};
use super::publish::{Naming, Publication};
use super::staging::Staging;
use super::{Disposal, PreparedWrite, WriteMode, WriteOutcome, destination, guard};
use crate::location::{ancestors, base_name, is_local, is_within, parent};
use crate::stores::failed;
use crate::{DataFile, Error, Result, Storage};

impl Storage {
    /// Publishes the write. It is durable once this returns. Once begun, it runs to its end even if
    /// the future is dropped.
    pub async fn commit(self: &Arc<Self>, write: PreparedWrite) -> Result<WriteOutcome> {
        Ok(self.commit_together(vec![write]).await?.remove(0))
    }

    /// Publishes all the writes or none.
    pub async fn commit_together(
        self: &Arc<Self>,
        writes: Vec<PreparedWrite>,
    ) -> Result<Vec<WriteOutcome>> {
        let storage = Arc::clone(self);
        uninterrupted(async move { storage.commit_prepared(&writes).await }).await
    }

    /// Makes the table's folder, and adds the table to the catalog.
    pub async fn create_table(&self, table: Table) -> Result<()> {
        let _lock = self.lock_settled(&table.name).await?;
        self.undo_abandoned_renames().await?;
        if table.has_files() {
            self.create_folder(&table.layout.location).await?;
        }
        Ok(self.catalog.create_table(table).await?)
    }

    /// Changes a definition between writes, since an intent holds only for the table that it was
    /// made for. `change` may be applied more than once.
    pub async fn alter_table<T, E: From<Error> + From<nyala_catalog::Error>>(
        &self,
        name: &TableName,
        change: impl FnMut(&mut Table) -> Result<T, E>,
    ) -> Result<T, E> {
        let _lock = self.lock_settled(name).await?;
        while_locked([name], self.catalog.update_table(name, change)).await
    }

    /// Empties the table and forgets its statistics, in one step. Its partitions stay.
    pub async fn truncate(self: &Arc<Self>, table: &TableName) -> Result<()> {
        let (storage, name) = (Arc::clone(self), table.clone());
        uninterrupted(async move { storage.truncate_named(&name).await }).await
    }

    /// Drops a table or view, and with a table that owns them its folders. A crash cannot leave the files
    /// behind, to turn up in the next table of that name.
    pub async fn drop_table(self: &Arc<Self>, table: &TableName) -> Result<()> {
        self.drop_table_to(table, Disposal::Trash).await
    }

    pub async fn drop_table_to(self: &Arc<Self>, table: &TableName, to: Disposal) -> Result<()> {
        let (storage, name) = (Arc::clone(self), table.clone());
        uninterrupted(async move { storage.drop_named(&name, to).await }).await
    }

    async fn commit_prepared(&self, writes: &[PreparedWrite]) -> Result<Vec<WriteOutcome>> {
        refuse_clashes(writes)?;
        let names = writes.iter().map(|write| &write.table.name).collect();
        let _locks = self.lock_all_settled(names).await?;
        let (mut publications, mut outcomes) = (Vec::new(), Vec::new());
        for write in writes {
            let mut outcome = write.outcome();
            publications.push(self.plan_publication(write, &mut outcome).await?);
            outcomes.push(outcome);
        }
        self.publish(&publications).await?;
        Ok(outcomes)
    }

    /// Once all that was committed to the table has taken effect. `None` if there is no such mark.
    pub async fn settled_mark(&self, table: &TableName, name: &str) -> Result<Option<String>> {
        let _lock = self.lock_settled(table).await?;
        self.journal.mark(name).await
    }

    async fn plan_publication<'a>(
        &self,
        write: &'a PreparedWrite,
        outcome: &mut WriteOutcome,
    ) -> Result<Publication<'a>> {
        let name = &write.table.name;
        if let Some(mark) = &write.mark
            && self.journal.mark(&mark.name).await?.as_ref() != Some(&mark.old_value)
        {
            return Err(Error::Conflict(name.clone()));
        }
        let written: HashSet<_> =
            write.partitions.values().map(|it| &it.partition.values).collect();
        let current =
            self.catalog.table_to_change(name, &|it| written.contains(&it.values)).await?;
        let mut table = Arc::clone(&write.table);
        let (action, naming) = if write.mode == WriteMode::Create {
            if current.is_some() {
                return Err(nyala_catalog::Error::TableExists(name.clone()).into());
            }
            self.undo_abandoned_renames().await?;
            let mut table = Table::clone(&write.table);
            table.partitions.extend(write.new_partitions(&write.table).map(|(_, new)| new.clone()));
            (Action::Create, Naming::Create(Box::new(table)))
        } else {
            table = write.check_unchanged(current)?;
            let partitions = write.new_partitions(&table).map(|(name, _)| name.clone()).collect();
            (Action::Insert { partitions }, Naming::Keep)
        };

        let mut intent = Intent::new(name, &write.table_id, action);
        (intent.consumed, intent.mark) = (write.consumed.clone(), write.mark.clone());
        for staged in write.partitions.values() {
            intent.added.extend(staged.files.iter().map(|hidden| Move {
                visible: format!("{}/{}", staged.partition.layout.location, base_name(hidden)),
                hidden: hidden.clone(),
            }));
        }
        self.check_staged(&intent).await?;
        if let WriteMode::Overwrite { .. } = write.mode {
            let locations =
                write.partitions.values().map(|staged| &*staged.partition.layout.location);
            let locations: Vec<_> = locations.collect();
            intent.replaced = self.plan_hiding(&write.staging, &write.table, &locations).await?;
        }
        if table.is_keyed() {
            self.plan_deletes(write, &table, &mut intent, outcome).await?;
        }
        Ok(Publication::new(&write.staging, intent, naming))
    }

    /// Publishing would take a missing file for one that it has moved already.
    pub(super) async fn check_staged(&self, intent: &Intent) -> Result<()> {
        let mut staged = HashSet::new();
        for folder in BTreeSet::from_iter(intent.added.iter().filter_map(|it| parent(&it.hidden))) {
            staged.extend(self.files.children(folder).await?);
        }
        if let Some(lost) = intent.added.iter().find(|file| !staged.contains(&file.hidden)) {
            return Err(failed("find", &lost.hidden)(ErrorKind::NotFound.into()));
        }
        Ok(())
    }

    async fn truncate_named(&self, name: &TableName) -> Result<()> {
        let _lock = self.lock_settled(name).await?;
        let Versioned { revision, table } = self.existing_with(name, &|_| true).await?;
        refuse_view(&table)?;
        let locations: Vec<&str> = match table.partition_key_count {
            0 => vec![&table.layout.location],
            _ => table.partitions.iter().map(|partition| &*partition.layout.location).collect(),
        };
        let staging = Staging::begin(self, &table).await?;
        let mut intent = Intent::new(name, &revision.id, Action::Truncate);
        intent.replaced = self.plan_hiding(&staging, &table, &locations).await?;
        self.publish(&[Publication::new(&staging, intent, Naming::Keep)]).await
    }

    async fn drop_named(&self, name: &TableName, disposal: Disposal) -> Result<()> {
        let _lock = self.journal.lock(Holder::Table, &name.to_string()).await?;
        // Dropping the table is the way out of a write that cannot be finished.
        if let Err(error) = self.settle(&name.to_string()).await {
            tracing::warn!(%error, "dropping a table that has an unfinished write");
        }
        let Versioned { revision, table } = self.existing_with(name, &|_| true).await?;
        if !table.owns_files() {
            return Ok(self.catalog.drop_table(name).await?);
        }
        let partitions = table.partitions.iter().map(|partition| &partition.layout.location);
        let outside = partitions.filter(|location| !is_within(location, &table.layout.location));
        let folders: Vec<_> = outside.chain([&table.layout.location]).cloned().collect();
        self.refuse_deleting_protected(&Vec::from_iter(folders.iter().map(String::as_str))).await?;
        // Files that outlast their table would turn up in the next one of its name.
        let remote = folders.iter().filter(|url| !is_local(url));
        let by_store: HashMap<_, _> = remote.map(|url| (ancestors(url).last(), url)).collect();
        for folder in by_store.into_values() {
            self.files.find(folder).await?;
        }
        let mut intent = Intent::new(name, &revision.id, Action::Drop { folders });
        intent.uses_trash = disposal.uses_trash(&table);
        self.journal.commit(&[(random_id().as_str(), &intent)]).await?;
        let dropped = while_locked([name], self.catalog.drop_table(name)).await;
        let undecided = |error| Error::Undecided { table: name.clone(), source: Box::new(error) };
        self.settle(&name.to_string()).await.map_err(undecided)?;
        Ok(dropped?)
    }

    pub(crate) async fn existing(&self, name: &TableName) -> Result<Versioned> {
        self.existing_with(name, &|_| false).await
    }

    /// For a change to the files of the partitions that are picked.
    pub(crate) async fn existing_with(
        &self,
        name: &TableName,
        is_picked: &(dyn Fn(&Partition) -> bool + Sync),
    ) -> Result<Versioned> {
        let table = self.catalog.table_to_change(name, is_picked).await?;
        Ok(table.ok_or_else(|| nyala_catalog::Error::NoSuchTable(name.clone()))?)
    }

    /// Finds a hiding place for each file that the table has in these folders.
    pub(super) async fn plan_hiding(
        &self,
        staging: &Staging,
        table: &Table,
        locations: &[&str],
    ) -> Result<Vec<Move>> {
        self.refuse_deleting_protected(locations).await?;
        guard::refuse_deleting_other_partitions(table, locations)?;
        let folders = locations.iter().enumerate().map(|(index, &folder)| (Some(index), folder));
        let (mut moves, mut seen) = (Vec::new(), BTreeSet::new());
        for DataFile { url, partition, .. } in self.files.list(table, folders.collect()).await? {
            // Partitions may share a folder.
            if let Some(index) = partition
                && seen.insert(url.clone())
            {
                guard::refuse_deleting_through_link(locations[index], &url)?;
                let hidden = staging.new_file(locations[index], "replaced").await?;
                moves.push(Move { visible: url, hidden });
            }
        }
        Ok(moves)
    }
}

/// An overwrite would not see what another of the writes adds to its partition.
fn refuse_clashes(writes: &[PreparedWrite]) -> Result<()> {
    let keyed = writes.iter().map(|write| &write.table).filter(|table| table.is_keyed());
    if let Some(name) = keyed.map(|table| &table.name).duplicates().next() {
        return Err(Error::KeyedTwice(name.clone()));
    }
    let mut overwritten = HashMap::new();
    for write in writes {
        let overwrites = matches!(write.mode, WriteMode::Overwrite { .. });
        for staged in write.partitions.values() {
            let location = &staged.partition.layout.location;
            let (first, other_overwrites) =
                *overwritten.entry(location).or_insert((&write.staging.id, overwrites));
            if *first != write.staging.id && (overwrites || other_overwrites) {
                return Err(Error::WrittenTwice(location.clone()));
            }
        }
    }
    Ok(())
}

impl PreparedWrite {
    fn outcome(&self) -> WriteOutcome {
        let rows = self.partitions.iter().map(|(name, staged)| (name.clone(), staged.rows));
        WriteOutcome { rows_by_partition: rows.collect(), skipped_rows: 0 }
    }

    /// The table as it is now, if the staged files still fit it.
    fn check_unchanged(&self, current: Option<Versioned>) -> Result<Arc<Table>> {
        let name = &self.table.name;
        let current = current.filter(|current| current.revision.id == self.table_id);
        let current = current.ok_or_else(|| Error::TableDropped(name.clone()))?.table;
        let in_place = self.partitions.values().all(|staged| {
            destination(&current, &staged.partition.values).layout == staged.partition.layout
        });
        // A range that was dropped must not come back, as another may have taken its place.
        let has_lost_range =
            current.range_column().is_some() && self.new_partitions(&current).next().is_some();
        if !in_place || has_lost_range || !same_columns(&current, &self.table) {
            return Err(Error::TableAltered(name.clone()));
        }
        Ok(current)
    }

    fn new_partitions<'a>(
        &'a self,
        table: &'a Table,
    ) -> impl Iterator<Item = (&'a String, &'a Partition)> {
        let partitions = self.partitions.iter().map(|(name, staged)| (name, &staged.partition));
        partitions.filter(|(name, new)| !name.is_empty() && table.partition(&new.values).is_none())
    }
}

/// Whether rows meant for one table fit the other.
pub(super) fn same_columns(a: &Table, b: &Table) -> bool {
    a.partition_key_count == b.partition_key_count
        && a.bucket_key() == b.bucket_key()
        && a.buckets.is_some() == b.buckets.is_some()
        && a.range_column() == b.range_column()
        && a.properties.get(KEY_PROPERTY) == b.properties.get(KEY_PROPERTY)
        && a.columns.len() == b.columns.len()
        && a.columns.iter().zip(&b.columns).all(|(a, b)| a.name == b.name && a.ty == b.ty)
}

pub(super) fn refuse_view(table: &Table) -> Result<()> {
    match table.kind {
        TableKind::View { .. } => Err(Error::View(table.name.clone())),
        TableKind::Managed | TableKind::External => Ok(()),
    }
}

/// Dropping a future would free its lock while a thread was still moving files for it.
pub(super) async fn uninterrupted<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work.in_current_span()).await?
}
