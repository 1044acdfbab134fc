//! Databases, tables, partitions, statistics and functions.
//!
//! [`Catalog`] caches what a [`Metastore`] keeps. Neither touches a table's files.

mod automatic;
mod caching;
mod catalog;
mod error;
mod format;
mod function;
mod function_store;
mod hbase;
mod hive;
mod keyed;
mod load_jobs;
mod metastore;
mod partition;
mod ranges;
mod state_metastore;
mod statistics;
mod stored;
mod table;
mod virtual_columns;

pub use automatic::{AutomaticStatistics, Findings, Standing};
pub use caching::{CACHE_INDEX_PROPERTY, CACHE_PROPERTY, Tier};
pub use catalog::{Catalog, DEFAULT_DATABASE};
pub use error::{Error, Result};
pub use format::{FileFormat, HiveClasses, TextFormat};
pub use function::{Function, FunctionBody, FunctionName};
pub use function_store::FunctionStore;
pub use hbase::{
    HANDLER_PROPERTY, HBASE_HANDLER, HBASE_TABLE_PROPERTY, HBaseColumn, HBaseMapping, HBaseSource,
};
pub use hive::{HiveConfig, HiveMetastore, HiveSecurity, parse_hive_addresses};
pub use keyed::{ColumnRules, KEY_PROPERTY, Keyed};
pub use load_jobs::{
    KafkaSource, LoadDefinition, LoadJob, LoadJobs, LoadPosition, LoadStatus, SaslLogin,
};
pub use metastore::{
    Demand, Metastore, Revision, StatisticsByPartition, TableChange, TableId, Versioned,
};
pub use partition::{NULL_PARTITION, parse_partition_folder};
pub use ranges::{RANGE_PROPERTY, ValueRange};
pub use state_metastore::StateMetastore;
pub use statistics::*;
pub use table::*;
pub use virtual_columns::VIRTUAL_COLUMNS;

#[cfg(test)]
mod tests;
