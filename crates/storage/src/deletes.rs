//! The rows of a primary-key table's file that have been deleted or replaced.
//!
//! Their positions are a Roaring bitmap, in its portable form, in a file `DATA_FILE.ID.deletes` beside
//! the data file. A write that deletes more replaces that file. It is not hidden, so that a program
//! that knows nothing of it fails on it, rather than read rows that are gone.

use std::collections::HashMap;
use std::sync::Arc;

use nyala_catalog::Table;
use roaring::RoaringBitmap;

use crate::formats::parquet::KeyIndex;
use crate::metadata::version_of;
use crate::{DataFile, Error, FormatError, Result, Snapshot, Storage};

pub(crate) const EXTENSION: &str = "deletes";

/// The data file and the id, if it is a file of deletes.
fn split(name: &str) -> Option<(&str, &str)> {
    name.strip_suffix(EXTENSION)?.strip_suffix('.')?.rsplit_once('.')
}

/// The part of a file's name that the write which made it chose.
pub(crate) fn own_name(name: &str) -> &str {
    split(name).map_or(name, |(_, id)| id)
}

/// The data files of a listing, each with its deletes.
pub(crate) fn with_deletes(table: &Table, mut files: Vec<DataFile>) -> Vec<DataFile> {
    if !table.is_keyed() {
        return files;
    }
    let owner_of = |url: &str| Some(split(url)?.0.to_owned());
    let deletes = files.extract_if(.., |file| owner_of(&file.url).is_some());
    let mut deletes: HashMap<_, _> = deletes
        .filter_map(|file| Some((owner_of(&file.url)?, DataFile { partition: None, ..file })))
        .collect();
    files.iter_mut().for_each(|file| file.deletes = deletes.remove(&file.url).map(Box::new));
    files
}

impl Storage {
    pub(crate) async fn deleted_rows(
        &self,
        snapshot: &Snapshot,
        file: &DataFile,
    ) -> Result<Option<Arc<RoaringBitmap>>> {
        let Some(deletes) = &file.deletes else { return Ok(None) };
        let version = version_of(deletes);
        if let Some(known) = self.metadata.deletes.get(&version) {
            return Ok(Some(known));
        }
        let whole = 0..deletes.bytes;
        let bytes = snapshot.read(deletes, &[whole]).await?.remove(0);
        let corrupt = |error| FormatError::file(&deletes.url, format!("it is corrupt ({error})"));
        let rows = Arc::new(RoaringBitmap::deserialize_from(&bytes[..]).map_err(corrupt)?);
        self.metadata.deletes.insert(
            version,
            Arc::clone(&rows),
            bytes.len() + size_of::<DataFile>(),
        );
        Ok(Some(rows))
    }

    /// The rows that the file holds, and how many of them are deleted.
    pub async fn row_counts(&self, snapshot: &Snapshot, file: &DataFile) -> Result<(u64, u64)> {
        let footer = self.footer(snapshot, file).await?;
        let foreign =
            || Error::NoKeyIndex { table: snapshot.table.name.clone(), url: file.url.clone() };
        let rows = KeyIndex::of(snapshot, file, &footer).ok_or_else(foreign)?.row_count();
        Ok((rows, self.deleted_rows(snapshot, file).await?.map_or(0, |deleted| deleted.len())))
    }
}
