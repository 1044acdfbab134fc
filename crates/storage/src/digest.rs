//! Digests of all that decides which rows some files give, for whatever is kept of those rows.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nyala_catalog::{CACHE_INDEX_PROPERTY, CACHE_PROPERTY, Table};
use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::location::is_local;
use crate::{DataFile, Snapshot};

/// Properties that start so change no row. Any other is taken to.
const BOOKKEEPING: [&str; 11] = [
    CACHE_PROPERTY,
    "COLUMN_STATS_ACCURATE",
    "STATS_GENERATED",
    "impala.",
    "last_modified_",
    "numFiles",
    "numRows",
    "rawDataSize",
    "spark.sql.statistics.",
    "totalSize",
    "transient_lastDdlTime",
];
/// A file system stamps two writes alike if they are this close, or the second where it has only seconds.
const CLOCK_TICKS: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(2)];

/// The same in every process of one release, and not to be forged.
pub fn digest_of(value: &impl Serialize) -> u128 {
    let bytes = postcard::to_stdvec(&(env!("CARGO_PKG_VERSION"), value)).expect("it is plain data");
    u128::from_le_bytes(*Sha256::digest(bytes).first_chunk().expect("a digest has 32 bytes"))
}

fn definition_of(table: &Table) -> impl Serialize {
    let columns = Vec::from_iter(table.columns.iter().map(|column| (&column.name, &column.ty)));
    let matters = |(key, _): &(&String, _)| !BOOKKEEPING.iter().any(|start| key.starts_with(start));
    let properties = Vec::from_iter(table.properties.iter().filter(matters));
    (&table.name, columns, table.partition_key_count, properties, &table.layout.serde_properties)
}

impl Snapshot {
    /// Changes whenever the rows of these files could.
    pub fn digest_of_rows<'a>(&self, files: impl IntoIterator<Item = &'a DataFile>) -> u128 {
        let of_file = |file: &'a DataFile| {
            let values = file.partition.map(|at| &self.table.partitions[at].values);
            (self.contents_of(file), values, file.deletes.as_deref().map(version_of))
        };
        digest_of(&(definition_of(&self.table), Vec::from_iter(files.into_iter().map(of_file))))
    }

    /// Gives each file a digest of its columns, as the column cache has them.
    pub(crate) fn column_digests(&self) -> ColumnDigests {
        let indexes = self.table.properties.get(CACHE_INDEX_PROPERTY);
        ColumnDigests(digest_of(&(definition_of(&self.table), indexes)))
    }

    fn contents_of(&self, file: &DataFile) -> impl Serialize {
        let layout = self.layout_of(file);
        (version_of(file), &layout.format, &layout.serde_properties)
    }

    /// Waits until a change to any of its files would give that file another version.
    pub async fn settle(&self) {
        let wait = self.files.iter().map(DataFile::time_to_settle).max().unwrap_or_default();
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

fn version_of(file: &DataFile) -> impl Serialize {
    (&file.url, file.bytes, file.modified_micros, &file.tag)
}

#[derive(Clone, Copy)]
pub(crate) struct ColumnDigests(u128);

impl ColumnDigests {
    pub fn of(self, snapshot: &Snapshot, file: &DataFile) -> u128 {
        digest_of(&(self.0, snapshot.contents_of(file)))
    }
}

impl DataFile {
    /// Until then it could be written over in place, and keep its version. Remote stores tag each write.
    pub(crate) fn time_to_settle(&self) -> Duration {
        let tick = CLOCK_TICKS[usize::from(self.modified_micros % 1_000_000 == 0)];
        let modified = UNIX_EPOCH + Duration::from_micros(self.modified_micros.max(0) as u64);
        let left = (modified + tick).duration_since(SystemTime::now()).ok();
        left.filter(|left| *left <= 2 * tick && is_local(&self.url)).unwrap_or_default()
    }
}
