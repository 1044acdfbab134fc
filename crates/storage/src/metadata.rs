//! What is remembered about data files, so that a query need not read their footers again.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use nyala_catalog::{Column, FileFormat, Layout, TableStatistics};
use nyala_types::Value;
use roaring::RoaringBitmap;

use crate::cache::Cache;
use crate::formats::orc::{self, Tail};
use crate::formats::parquet::{Footer, read_footer, table_columns};
use crate::formats::reader::Input;
use crate::{
    DataFile, FormatError, Result, Snapshot, Storage, normalize_hadoop_location, normalize_location,
};

const FOOTER_CACHE_BYTES: usize = 256 << 20;
const TAIL_CACHE_BYTES: usize = 128 << 20;
const DELETES_CACHE_BYTES: usize = 32 << 20;
const STATISTICS_CACHE_BYTES: usize = 16 << 20;

/// A file that is rewritten gets a new key: its URL, size, modification time and tag.
type FileVersion = (String, u64, i64, String);

#[derive(Debug)]
pub(crate) struct MetadataCache {
    footers: Cache<FileVersion, Footer>,
    tails: Cache<FileVersion, Tail>,
    pub deletes: Cache<FileVersion, RoaringBitmap>,
    /// By a hash of all that they were estimated from.
    pub statistics: Cache<u64, TableStatistics>,
    pub frequent_values: Cache<u64, Vec<(Value, f64)>>,
    /// Whether the rows of a file, or of all that one write made, are in the buckets that they claim.
    pub bucket_checks: Cache<u64, bool>,
}

impl Default for MetadataCache {
    fn default() -> Self {
        Self {
            footers: Cache::new(FOOTER_CACHE_BYTES),
            tails: Cache::new(TAIL_CACHE_BYTES),
            deletes: Cache::new(DELETES_CACHE_BYTES),
            statistics: Cache::new(STATISTICS_CACHE_BYTES),
            frequent_values: Cache::new(STATISTICS_CACHE_BYTES),
            bucket_checks: Cache::new(STATISTICS_CACHE_BYTES),
        }
    }
}

impl Storage {
    /// The columns of a table that holds the ORC or Parquet file at `url`.
    pub async fn file_columns(&self, url: &str, format: &FileFormat) -> Result<Vec<Column>> {
        let url = &normalize_location(url)?;
        let file = match self.files.describe(url).await {
            Err(_) if !self.files.children(url).await.unwrap_or_default().is_empty() => {
                let problem =
                    format!("LIKE {} takes one file, and this is a folder", format.name());
                return Err(crate::Error::InvalidLocation { location: url.clone(), problem });
            }
            file => file?,
        };
        if *format == FileFormat::Orc {
            return orc::table_columns(&LoneFile { storage: self, file }).await;
        }
        let read = |range| async move { Ok(self.files.read(url, &[range]).await?.remove(0)) };
        Ok(table_columns(&read_footer(url, file.bytes, read).await?, url)?)
    }

    /// What tells such a file from a later one of its name.
    pub async fn version_of(&self, url: &str) -> Result<DataFile> {
        self.files.describe(&normalize_hadoop_location(url)?).await
    }

    /// A file outside any table, such as a schema.
    pub async fn small_file(&self, url: &str, max_bytes: u64) -> Result<Vec<u8>> {
        let url = normalize_hadoop_location(url)?;
        let whole = 0..self.files.describe(&url).await?.bytes;
        if whole.end > max_bytes {
            let problem = format!("it is larger than {max_bytes} bytes");
            return Err(FormatError::file(&url, problem).into());
        }
        Ok(self.files.read(&url, &[whole]).await?.concat())
    }

    pub(crate) async fn footer(&self, snapshot: &Snapshot, file: &DataFile) -> Result<Arc<Footer>> {
        let version = version_of(file);
        if let Some(footer) = self.metadata.footers.get(&version) {
            return Ok(footer);
        }
        let read = |range| async move { Ok(snapshot.read(file, &[range]).await?.remove(0)) };
        let footer = Arc::new(read_footer(&file.url, file.bytes, read).await?);
        self.metadata.footers.insert(version, footer.clone(), footer.memory_size());
        Ok(footer)
    }

    pub(crate) async fn orc_tail(&self, input: &dyn Input) -> Result<Arc<Tail>> {
        let version = version_of(input.file());
        if let Some(tail) = self.metadata.tails.get(&version) {
            return Ok(tail);
        }
        let tail = Arc::new(Tail::read(input).await?);
        self.metadata.tails.insert(version, tail.clone(), tail.memory_bytes);
        Ok(tail)
    }
}

pub(crate) fn version_of(file: &DataFile) -> FileVersion {
    (file.url.clone(), file.bytes, file.modified_micros, file.tag.clone())
}

/// A file outside any table, which is read outside any query's memory.
struct LoneFile<'a> {
    storage: &'a Storage,
    file: DataFile,
}

#[async_trait]
impl Input for LoneFile<'_> {
    fn file(&self) -> &DataFile {
        &self.file
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.storage.files.read(&self.file.url, ranges).await
    }

    fn hold(&self, _: usize) -> Result<()> {
        Ok(())
    }
}

impl Snapshot {
    pub(crate) fn layout_of(&self, file: &DataFile) -> &Layout {
        let partition = file.partition.map(|partition| &self.table.partitions[partition].layout);
        partition.unwrap_or(&self.table.layout)
    }

    pub(crate) fn format_of(&self, file: &DataFile) -> &FileFormat {
        &self.layout_of(file).format
    }
}
