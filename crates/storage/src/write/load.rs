//! LOAD DATA: a write whose files exist already.
//!
//! They are linked or copied into the hidden folder, and lose their old names only once the write
//! is published. So at every moment a file is at its source, in the table, or both.

use std::sync::Arc;

use nyala_catalog::{FileFormat, Layout, Table};
use nyala_types::Value;

use super::intent::SourceFile;
use super::staging::Staging;
use super::{
    Disk, PreparedWrite, StagedPartition, WriteMode, WriteOptions, WriteTarget, destination,
};
use crate::files::is_hidden;
use crate::location::{Place, base_name, is_within};
use crate::stores::Entry;
use crate::{DataFile, Error, Result, Storage};

const PARQUET_MAGIC: &[u8] = b"PAR1";

#[derive(Debug)]
pub struct LoadOutcome {
    pub loaded_files: usize,
    /// In the folder that received them.
    pub total_files: usize,
    /// The URLs of files that were loaded, but could not be removed from their source.
    pub left_behind: Vec<String>,
}

impl Storage {
    /// Moves the file at `source`, or those of that folder, into the partition with these canonical
    /// values, which is added if need be.
    pub async fn load(
        self: &Arc<Self>,
        table: Arc<Table>,
        values: Vec<Value>,
        source: &str,
        overwrite: bool,
    ) -> Result<LoadOutcome> {
        let static_keys = values.iter().cloned().map(Some).collect();
        let mode = if overwrite { WriteMode::Overwrite { static_keys } } else { WriteMode::Append };
        let target = WriteTarget { table, mode, options: WriteOptions::default() };
        let (table_id, table) = self.identify(&target).await?;
        if table.buckets.is_some() || table.range_column().is_some() {
            return Err(Error::RowsArePlaced(table.name.clone()));
        }
        if table.is_keyed() {
            return Err(Error::RowsAreKeyed(table.name.clone()));
        }
        let partition = destination(&table, &values);
        let location = partition.layout.location.clone();
        let sources = self.source_files(&table, source, &partition.layout).await?;

        let staging = Staging::begin(self, &table).await?;
        let mut files = Vec::new();
        for file in &sources {
            // The old name ends the new one, as its ending may tell how the file is compressed.
            // Hadoop allows no colon.
            let name = base_name(&file.url).replace(':', "_");
            let hidden = staging.new_file(&location, &name).await?;
            self.files.stores.copy(file, &hidden).await?;
            files.push(hidden);
        }
        self.disk.sync_local([&files[..], &staging.folders().await].concat(), Disk::sync).await?;

        let staged = StagedPartition { partition, rows: 0, files };
        let write = PreparedWrite {
            partitions: [(table.partition_name(&values), staged)].into(),
            consumed: sources.iter().map(SourceFile::from).collect(),
            table: Arc::clone(&table),
            table_id,
            mode: target.mode,
            staging,
            removed: Default::default(),
            mark: None,
        };
        self.commit(write).await?;

        let mut left_behind = Vec::new();
        for DataFile { url, .. } in &sources {
            left_behind.extend(self.is_file(url).await.then(|| url.clone()));
        }
        Ok(LoadOutcome {
            loaded_files: sources.len(),
            total_files: self.files.list(&table, vec![(None, &location)]).await?.len(),
            left_behind,
        })
    }

    async fn source_files(
        &self,
        table: &Table,
        source: &str,
        to: &Layout,
    ) -> Result<Vec<DataFile>> {
        let refuse = |problem: &str| {
            Err(Error::InvalidSource { url: source.to_owned(), problem: problem.to_owned() })
        };
        let found = self.files.find(source).await?;
        let files = if found.is_none() {
            return refuse("does not exist");
        } else if is_within(source, &to.location) {
            return refuse("is in the folder that it would be loaded into");
        } else if matches!(found, Some(Entry::Folder(_))) {
            if self.files.subfolders(source).await?.iter().any(|url| !is_hidden(base_name(url))) {
                return refuse("cannot contain non-hidden subdirectories");
            }
            self.files.list(table, vec![(None, source)]).await?
        } else {
            let file = self.files.describe(source).await?;
            if !file.is_data() {
                return refuse("points to a hidden, unfinished or empty file");
            }
            vec![file]
        };
        if files.is_empty() {
            return refuse("contains no visible files");
        }
        for file in &files {
            let start = 0..file.bytes.min(PARQUET_MAGIC.len() as u64);
            let start = self.files.read(&file.url, std::slice::from_ref(&start)).await?;
            if to.format == FileFormat::Parquet && start[0] != PARQUET_MAGIC {
                return refuse(&format!("is for a Parquet table, but {} is not Parquet", file.url));
            }
        }
        Ok(files)
    }

    /// A file that cannot be removed stays: the table has its rows whatever becomes of it.
    pub(super) async fn remove_sources(&self, sources: &[SourceFile]) -> Result<()> {
        for source in sources {
            let found = self.files.describe(&source.url).await;
            if found.is_ok_and(|found| SourceFile::from(&found) == *source) {
                let removed = self.files.stores.at(&source.url)?.remove_file(&source.url).await;
                if let Err(error) = removed {
                    tracing::warn!(%error, "a file that was loaded remains at its source");
                }
            }
        }
        Ok(())
    }
}

impl From<&DataFile> for SourceFile {
    fn from(file: &DataFile) -> Self {
        let etag = matches!(Place::of(&file.url), Ok(Place::S3(_))).then(|| file.tag.clone());
        let modified_micros = if etag.is_some() { 0 } else { file.modified_micros };
        Self { url: file.url.clone(), bytes: file.bytes, modified_micros, etag }
    }
}
