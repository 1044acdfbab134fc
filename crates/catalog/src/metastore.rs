//! The seam between the catalog and whatever keeps its definitions.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    Database, Function, FunctionName, Partition, PartitionStatistics, Result, Table, TableName,
};

/// Tells a table from every other that has had, or will have, its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableId(pub String);

impl TableId {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }
}

/// Equal revisions mean equal tables, partitions included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub id: TableId,
    pub version: i64,
}

#[derive(Clone, Debug)]
pub struct Versioned {
    pub revision: Revision,
    pub table: Arc<Table>,
}

/// How sure a lookup must be. Only a metastore that others change too may give what is not current.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    /// Otherwise the definition and the list of partitions may be a few seconds old.
    pub is_current: bool,
    /// The indexes of the partitions whose locations and formats matter. The others' may be old.
    pub partitions: &'a (dyn Fn(&Table) -> Vec<usize> + Sync),
}

impl Demand<'_> {
    pub const RECENT: Demand<'static> = Demand { is_current: false, partitions: &|_| Vec::new() };
}

/// The next version of a table, with how its partitions differ from the last.
#[derive(Debug)]
pub struct TableChange<'a> {
    pub table: &'a Table,
    /// New or altered.
    pub written: Vec<&'a Partition>,
    /// Partition names.
    pub removed: Vec<String>,
}

/// By partition name.
pub type StatisticsByPartition = HashMap<String, PartitionStatistics>;

/// Each call is durable once it returns, and atomic but for the partitions of a Hive Metastore.
#[async_trait]
pub trait Metastore: Debug + Send + Sync {
    fn is_hive(&self) -> bool {
        false
    }

    async fn database_names(&self) -> Result<Vec<String>>;
    async fn database(&self, name: &str) -> Result<Option<Database>>;
    async fn create_database(&self, database: &Database) -> Result<()>;
    /// Changes nothing, and gives false, if the database is no longer `old`. Its name stays.
    async fn change_database(&self, old: &Database, new: &Database) -> Result<bool>;
    /// Fails unless the database is empty.
    async fn drop_database(&self, name: &str) -> Result<()>;

    async fn table_names(&self, database: &str) -> Result<Vec<String>>;
    /// Asked at every lookup, so it must be cheap.
    async fn revision(&self, name: &TableName, demand: Demand<'_>) -> Result<Option<Revision>>;
    /// At the revision that was last given, or a later one. Partitions are in order.
    async fn table(&self, name: &TableName) -> Result<Option<Versioned>>;
    /// Those of the tables that exist, without partitions. `None` if that is no cheaper than lookups.
    async fn outlines(&self, _database: &str, _names: &[String]) -> Result<Option<Vec<Table>>> {
        Ok(None)
    }
    /// Makes the next lookup here current.
    fn invalidate(&self, _name: &TableName) {}
    /// The same on every coordinator. `None` is all tables.
    async fn refresh(&self, _name: Option<&TableName>) -> Result<()> {
        Ok(())
    }
    async fn create_table(&self, id: &TableId, table: &Table) -> Result<()>;
    /// Changes nothing, and gives `None`, if the table is no longer at `base`.
    async fn change_table(
        &self,
        base: &Versioned,
        change: TableChange<'_>,
    ) -> Result<Option<Revision>>;
    async fn drop_table(&self, name: &TableName) -> Result<()>;

    /// These four are about the Java functions that it shares with Hive, if it is Hive's.
    async fn function_names(&self, _database: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    async fn function(&self, _name: &FunctionName) -> Result<Option<Function>> {
        Ok(None)
    }
    /// False if it was to be new, and its name is taken.
    async fn put_function(&self, _function: &Function, _replaces: bool) -> Result<bool> {
        Ok(false)
    }
    async fn drop_function(&self, _name: &FunctionName) -> Result<()> {
        Ok(())
    }

    async fn partition_statistics(&self, id: &TableId) -> Result<StatisticsByPartition>;
    /// They are kept until their partition is dropped, or is written without
    /// `has_incremental_statistics`. Those of a partition that does not exist are passed over.
    async fn save_partition_statistics(
        &self,
        id: &TableId,
        statistics: &StatisticsByPartition,
    ) -> Result<()>;
}
