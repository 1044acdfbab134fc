//! Renames a table. One that owns its files, and has them in its usual folder, takes them along:
//! left behind, they would turn up in the next table of the old name.
//!
//! The folder's entries move, not the folder. So the hidden folders of other writes stay where the
//! journal has them, and running queries find the files as they find replaced ones.

use std::sync::Arc;

use nyala_catalog::{Table, TableName, Versioned};

use super::commit::uninterrupted;
use super::intent::{Action, Intent, Move};
use super::publish::{Naming, Publication};
use super::staging::{Staging, is_hidden_folder};
use crate::location::{Place, base_name, is_within};
use crate::{Error, Result, Storage};

pub(super) struct Renaming {
    name: TableName,
    old_folder: String,
    new_folder: String,
}

impl Renaming {
    pub fn apply(&self, table: &mut Table) {
        table.name.clone_from(&self.name);
        let partitions = table.partitions.iter_mut().map(|partition| &mut partition.layout);
        for layout in partitions.chain([&mut table.layout]) {
            if is_within(&layout.location, &self.old_folder) {
                layout.location.replace_range(..self.old_folder.len(), &self.new_folder);
            }
        }
    }
}

impl Storage {
    /// Renames a table or view, within its database or into another.
    pub async fn rename_table(self: &Arc<Self>, old: &TableName, new: &TableName) -> Result<()> {
        let (storage, old, new) = (Arc::clone(self), old.clone(), new.clone());
        uninterrupted(async move {
            storage.rename_named(&old, &new).await?;
            // Compaction finds its tables by their generations.
            if let Err(error) = storage.journal.announce(&new).await {
                tracing::warn!(%error, "a renamed table will not be compacted before its next write");
            }
            Ok(())
        })
        .await
    }

    /// A rename whose owner died may have left files in the folder of the name that it was to take.
    /// It is in the journal under its old name, so the lock on the new one does not settle it.
    pub(super) async fn undo_abandoned_renames(&self) -> Result<()> {
        self.sweep().await
    }

    async fn rename_named(&self, old: &TableName, new: &TableName) -> Result<()> {
        let _locks = self.lock_all_settled([old, new].into()).await?;
        self.undo_abandoned_renames().await?;
        let Versioned { revision, table } = self.existing(old).await?;
        if self.catalog.table(new).await?.is_some() {
            return Err(nyala_catalog::Error::TableExists(new.clone()).into());
        }
        let (old_folder, new_folder) =
            (self.usual_folder(old).await?, self.usual_folder(new).await?);
        let stays = table.layout.location != old_folder
            || old_folder == new_folder
            || Place::of(&old_folder).ok() != Place::of(&new_folder).ok();
        if !table.owns_files() || stays {
            let rename = |table: &mut Table| {
                table.name.clone_from(new);
                Ok(())
            };
            return self.catalog.update_table(old, rename).await;
        }
        if is_within(&new_folder, &old_folder) || self.is_in_use(&new_folder).await? {
            return Err(Error::FolderInUse { table: new.clone(), folder: new_folder });
        }

        let action =
            Action::Rename { old_folder: old_folder.clone(), new_folder: new_folder.clone() };
        let mut intent = Intent::new(old, &revision.id, action);
        for visible in self.contents(&old_folder).await? {
            let hidden = format!("{new_folder}/{}", base_name(&visible));
            intent.replaced.push(Move { visible, hidden });
        }
        let staging = Staging::begin(self, &table).await?;
        let renaming = Renaming { name: new.clone(), old_folder, new_folder: new_folder.clone() };
        self.publish(&[Publication::new(&staging, intent, Naming::Rename(renaming))]).await?;
        // No move has made the folder of a table without files. A missing one is empty too.
        if let Err(error) = self.create_folder(&new_folder).await {
            tracing::warn!(%error, "a renamed table has no folder");
        }
        Ok(())
    }

    async fn usual_folder(&self, name: &TableName) -> Result<String> {
        let missing = || nyala_catalog::Error::NoSuchDatabase(name.database.clone());
        let database = self.catalog.database(&name.database).await?.ok_or_else(missing)?;
        Ok(database.table_location(&name.table))
    }

    async fn is_in_use(&self, folder: &str) -> Result<bool> {
        match Place::of(folder)? {
            // Hadoop's marks of folders outlast a drop.
            Place::S3(_) => self.files.holds_bytes(folder, |url| !is_hidden_folder(url)).await,
            _ => Ok(!self.contents(folder).await?.is_empty()),
        }
    }

    /// The files and folders directly in `folder`, but for the hidden folders of writes.
    async fn contents(&self, folder: &str) -> Result<Vec<String>> {
        let mut urls = self.files.children(folder).await?;
        urls.retain(|url| !is_hidden_folder(url));
        Ok(urls)
    }
}
