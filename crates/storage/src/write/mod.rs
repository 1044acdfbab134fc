//! Writes: `prepare` stages files where nobody looks, and `commit` publishes them all or none.
//!
//! ```text
//! staging ──commit──► committed ──files moved, catalog changed──► published ──no readers──► gone
//!    │                    └──a move fails──► undoing ──files moved back──► gone
//!    └──dropped, or its process died──► gone
//! ```
//!
//! Invariants:
//! - A table's visible files change only under its lock, and only as an intent in the journal says.
//! - So whoever holds the lock and finds an unfinished intent knows that its owner is gone, and
//!   finishes it. Every step may be repeated.
//! - What an intent refers to is on disk before the intent is, and what it did before it is closed.

mod commit;
mod disk;
mod divided;
mod drop_partitions;
mod faults;
mod guard;
mod intent;
mod journal;
mod keyed;
mod load;
mod moves;
mod prepare;
mod publish;
mod relocate;
mod removed;
mod rename;
mod route;
mod same_keys;
mod spill;
mod staging;
mod sweep;

use std::collections::BTreeMap;
use std::sync::Arc;

use nyala_catalog::{Partition, Table, TableId};
use nyala_options::{CompressionCodec, TimestampType};
use nyala_types::Value;
use serde::{Deserialize, Serialize};

pub(crate) use disk::Disk;
pub(crate) use faults::Faults;
pub(crate) use journal::{Journal, random_id};
pub(crate) use staging::is_hidden_folder;

pub use self::divided::WriteOrder;
pub use self::load::LoadOutcome;

use self::intent::SourceFile;
use self::removed::Removed;
use self::staging::Staging;
use crate::Snapshot;

#[derive(Clone, Debug)]
pub struct WriteTarget {
    pub table: Arc<Table>,
    pub mode: WriteMode,
    pub options: WriteOptions,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WriteMode {
    /// Of the rows that have one primary key, the first stays.
    Append,
    /// Replaces the partitions that receive rows. If every key has a static value, which is so for
    /// an unpartitioned table, that partition is replaced even by no rows.
    Overwrite { static_keys: Vec<Option<Value>> },
    /// The table enters the catalog at commit.
    Create,
    /// Of the rows that have one primary key, the last stays. If they were made from the table's own,
    /// it must still have the generation that was read.
    Upsert { read_generation: Option<i64> },
    /// Each row ends with the URL of a file and a position there, whose row it replaces. With no other
    /// columns, it deletes that row. The row must not have changed since it was read.
    Replace,
    /// The rows are all that these files had, without those deleted.
    Compact(Compacted),
}

#[derive(Clone, Debug)]
pub struct Compacted(pub Arc<Snapshot>);

impl PartialEq for Compacted {
    fn eq(&self, other: &Self) -> bool {
        self.0.files == other.0.files
    }
}

/// A value in the state store that a write changes, wholly with its rows or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub name: String,
    /// With any other, the write is a conflict.
    pub old_value: String,
    pub new_value: String,
}

/// What becomes of the files that are dropped with a table or partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// Where their store has one.
    Trash,
    Purge,
}

impl Disposal {
    fn uses_trash(self, table: &Table) -> bool {
        self == Self::Trash && !table.is_enabled("auto.purge") && !table.is_enabled("skip.trash")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WriteOptions {
    pub codec: CompressionCodec,
    /// The size at which a new file is begun.
    pub file_bytes: u64,
    /// Parquet has INT96 timestamps and decimals of fixed length, the only forms that Hive 3 reads.
    pub is_for_hive: bool,
    /// For Parquet, in place of the form that `is_for_hive` chooses.
    pub timestamp_type: Option<TimestampType>,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            codec: CompressionCodec::Snappy,
            file_bytes: 256 << 20,
            is_for_hive: false,
            timestamp_type: None,
        }
    }
}

impl From<&nyala_options::QueryOptions> for WriteOptions {
    fn from(options: &nyala_options::QueryOptions) -> Self {
        let chosen = Some(options.parquet_file_size).filter(|&bytes| bytes > 0);
        let file_bytes = chosen.unwrap_or(Self::default().file_bytes);
        let (codec, timestamp_type) = (options.compression_codec, options.parquet_timestamp_type);
        Self { codec, file_bytes, timestamp_type, ..Self::default() }
    }
}

/// A write whose files are being made. Dropping it discards them.
#[derive(Debug)]
pub struct OpenWrite {
    table: Arc<Table>,
    table_id: TableId,
    mode: WriteMode,
    staging: Arc<Staging>,
}

/// Files that are safely on disk, and not yet in the table. Dropping it discards them.
#[derive(Debug)]
pub struct PreparedWrite {
    table: Arc<Table>,
    table_id: TableId,
    mode: WriteMode,
    staging: Arc<Staging>,
    /// By name. An unpartitioned table counts as one partition, whose name is empty.
    partitions: BTreeMap<String, StagedPartition>,
    consumed: Vec<SourceFile>,
    removed: Removed,
    pub mark: Option<Mark>,
}

/// What one process has written, durably.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StagedFiles {
    partitions: Vec<StagedPartition>,
    removed: Removed,
}

#[derive(Debug, Serialize, Deserialize)]
struct StagedPartition {
    partition: Partition,
    rows: u64,
    /// URLs in a hidden folder.
    files: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WriteOutcome {
    /// By partition name, which is empty for an unpartitioned table.
    pub rows_by_partition: BTreeMap<String, u64>,
    /// Those that were left out, as their primary keys were taken.
    pub skipped_rows: u64,
}

/// Where and how the rows with these canonical key values are stored, now or once they arrive.
fn destination(table: &Table, values: &[Value]) -> Partition {
    match table.partition(values) {
        Some(partition) => partition.clone(),
        None if values.is_empty() => {
            Partition { layout: table.layout.clone(), ..Partition::default() }
        }
        None => table.new_partition(values.to_vec()),
    }
}

#[cfg(test)]
mod tests;
