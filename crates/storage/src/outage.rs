//! Lists a table while the state store is down, when no journal can say that a write is under way.
//!
//! The files themselves can: each that nyala wrote or replaced is named after its write.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use nyala_catalog::{Table, TableName};

use crate::deletes::{own_name, with_deletes};
use crate::location::{ancestors, base_name, is_within};
use crate::snapshot::folders_to_read;
use crate::write::is_hidden_folder;
use crate::{DataFile, Result, Snapshot, Storage};

const WRITE_ID_LENGTH: usize = 32;

impl Storage {
    /// By the table's last known definition. `None` if that might show half a write, or is outdated.
    pub(crate) async fn snapshot_without_journal(
        &self,
        name: &TableName,
        keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
    ) -> Result<Option<Arc<Snapshot>>> {
        let pin = self.pins.pin(&name.to_string(), 0);
        let Some(table) = self.catalog.table(name).await? else { return Ok(None) };
        if !table.has_files() {
            return Ok(Some(self.snapshot_of(table, Vec::new(), pin)));
        }
        let files = self.list_files(&table, keep).await?;
        let is_sound = !self.shows_half_a_write(&table).await?
            && !self.lacks_a_folder(&table, keep, &files).await?
            && self.list_files(&table, keep).await? == files;
        Ok(is_sound.then(|| self.snapshot_of(Arc::clone(&table), with_deletes(&table, files), pin)))
    }

    /// A rename or a drop takes folders away, which must not be mistaken for their being empty.
    async fn lacks_a_folder(
        &self,
        table: &Table,
        keep: &(dyn Fn(&Table) -> Vec<usize> + Sync),
        files: &[DataFile],
    ) -> Result<bool> {
        let with_files: HashSet<_> = files.iter().map(|file| file.partition).collect();
        let mut empty_by_parent = HashMap::<_, Vec<_>>::new();
        for (partition, folder) in folders_to_read(table, keep)? {
            if let Some((parent, _)) = folder.rsplit_once('/')
                && !with_files.contains(&partition)
            {
                empty_by_parent.entry(parent).or_default().push(folder);
            }
        }
        for (parent, empty) in empty_by_parent {
            let present: HashSet<_> = self.files.subfolders(parent).await?.into_iter().collect();
            if !empty.into_iter().all(|folder| present.contains(folder)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether some write has had an effect on the known partitions, and also has new files that are
    /// still hidden or are in other partitions.
    async fn shows_half_a_write(&self, table: &Table) -> Result<bool> {
        let root = table.layout.location.as_str();
        let mut known: HashSet<_> =
            table.partitions.iter().map(|p| p.layout.location.as_str()).collect();
        known.extend((table.partition_key_count == 0).then_some(root));
        let outside = known.iter().filter(|folder| **folder != root && !is_within(folder, root));
        let (mut seen, mut unseen) = (HashSet::new(), HashSet::new());
        for folder in Vec::from_iter(outside.copied().chain([root])) {
            for url in self.files.all_below(folder).await? {
                let Some((id, _)) = own_name(base_name(&url)).split_once('_') else { continue };
                let has_effect = match ancestors(&url).any(is_hidden_folder) {
                    true => url.ends_with(".replaced"),
                    false => ancestors(&url).any(|folder| known.contains(folder)),
                };
                if id.len() == WRITE_ID_LENGTH {
                    if has_effect { &mut seen } else { &mut unseen }.insert(id.to_owned());
                }
            }
        }
        Ok(!seen.is_disjoint(&unseen))
    }
}
