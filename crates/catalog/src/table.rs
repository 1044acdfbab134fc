//! What the catalog knows about databases and tables. Names are in lower case.

use std::collections::BTreeMap;
use std::fmt;

use nyala_types::{Type, Value};
use serde::{Deserialize, Serialize};

use crate::{ComputedStatistics, FileFormat};

pub type Properties = BTreeMap<String, String>;

/// The property with which an external table's files go when it is dropped.
pub const PURGE_PROPERTY: &str = "external.table.purge";
/// The property of a view that was defined under EXPAND_COMPLEX_TYPES.
pub const EXPANDS_NESTED_PROPERTY: &str = "nyala.expand_complex_types";
/// With it, Hive answers queries such as `count(*)` from the statistics of a table or partition.
pub(crate) const ACCURACY_PROPERTY: &str = "COLUMN_STATS_ACCURATE";
/// Which of Hive's hashes a table's buckets have. Without it, they have the first.
pub const BUCKETING_VERSION_PROPERTY: &str = "bucketing_version";
/// In place of the folder of a table whose rows the engine makes up, such as `sys.queries`.
pub const SYSTEM_LOCATION: &str = "(system)";
/// Spark's limit. More buckets than this are not relied on.
const MAX_BUCKETS: u32 = 100_000;
/// The text that means NULL in a text file.
pub const NULL_MARKER_PROPERTY: &str = "serialization.null.format";
/// What follows USING in a table of Spark's.
pub const SPARK_PROVIDER_PROPERTY: &str = "spark.sql.sources.provider";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Database {
    pub name: String,
    pub comment: Option<String>,
    /// The URL of the folder under which its managed tables are made.
    pub location: String,
    /// Where Hive would put transactional tables. It is only shown.
    pub managed_location: Option<String>,
    pub owner: Owner,
    pub properties: Properties,
}

impl Database {
    /// Where a table goes unless it names a location.
    pub fn table_location(&self, table: &str) -> String {
        format!("{}/{table}", self.location)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub name: String,
    pub is_role: bool,
}

impl Owner {
    pub fn user(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_role: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// One version of a table or view. It never changes; a change makes a new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub kind: TableKind,
    /// The columns stored in the files, then the partition keys.
    pub columns: Vec<Column>,
    pub partition_key_count: usize,
    pub sort_columns: Vec<String>,
    pub buckets: Option<Buckets>,
    /// Like the foreign keys, it is only declared. A key that is enforced is in [`Self::keyed`].
    pub primary_key: Vec<String>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The format and folder of an unpartitioned table's files, and of new partitions.
    pub layout: Layout,
    /// Empty unless the table has partition keys.
    pub partitions: Vec<Partition>,
    pub statistics: ComputedStatistics,
    pub comment: Option<String>,
    pub owner: Owner,
    pub created_unix_seconds: i64,
    pub properties: Properties,
}

impl Table {
    pub fn data_columns(&self) -> &[Column] {
        &self.columns[..self.columns.len() - self.partition_key_count]
    }

    pub fn partition_keys(&self) -> &[Column] {
        &self.columns[self.columns.len() - self.partition_key_count..]
    }

    /// The indexes of the columns of CLUSTERED BY, and the number of buckets.
    pub fn bucket_key(&self) -> Option<(Vec<usize>, u32)> {
        let buckets = self.buckets.as_ref().filter(|it| (1..=MAX_BUCKETS).contains(&it.count))?;
        let index = |name: &String| self.data_columns().iter().position(|it| it.name == *name);
        let indexes: Vec<_> = buckets.columns.iter().map(index).collect::<Option<_>>()?;
        (!indexes.is_empty()).then_some((indexes, buckets.count))
    }

    /// The indexes of the columns whose values chose the range or the bucket of each row.
    pub fn placing_columns(&self) -> Vec<usize> {
        let of_buckets = self.bucket_key().into_iter().flat_map(|(indexes, _)| indexes);
        of_buckets.chain(self.range_column()).collect()
    }

    /// A table property, or else the serde property of that name.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).or(self.layout.serde_properties.get(name)).map(String::as_str)
    }

    pub fn is_enabled(&self, property: &str) -> bool {
        self.properties.get(property).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn is_system(&self) -> bool {
        self.layout.location == SYSTEM_LOCATION
    }

    /// Unlike a system table, or one in HBase.
    pub fn has_files(&self) -> bool {
        !self.is_system() && !self.is_hbase()
    }

    pub fn unsupported_reason(&self) -> Option<&str> {
        match &self.layout.format {
            FileFormat::Unsupported(reason) => Some(reason),
            _ => None,
        }
    }

    /// Whether the order of the columns in its files cannot be relied on. Spark never relies on it.
    pub fn matches_columns_by_name(&self) -> bool {
        match self.property("parquet.column.index.access") {
            _ if self.properties.contains_key(SPARK_PROVIDER_PROPERTY) || self.is_keyed() => true,
            Some(by_position) => by_position.eq_ignore_ascii_case("false"),
            // Spark notes this version on others' tables too.
            None => {
                self.property("spark.sql.create.version").is_some_and(|it| it != "2.2 or prior")
            }
        }
    }

    /// Whether its files go when it is dropped.
    pub fn owns_files(&self) -> bool {
        match self.kind {
            _ if self.is_hbase() => false,
            TableKind::Managed => true,
            TableKind::External => self.is_enabled(PURGE_PROPERTY),
            TableKind::View { .. } => false,
        }
    }

    /// What reading or writing these partitions takes, without a copy of the others.
    pub fn outline_with(&self, partitions: Vec<Partition>) -> Self {
        Self {
            name: self.name.clone(),
            kind: self.kind.clone(),
            columns: self.columns.clone(),
            partition_key_count: self.partition_key_count,
            sort_columns: self.sort_columns.clone(),
            buckets: self.buckets.clone(),
            layout: self.layout.clone(),
            properties: self.properties.clone(),
            partitions,
            ..Self::default()
        }
    }

    pub fn forget_statistics(&mut self) {
        self.statistics = ComputedStatistics::default();
        self.partitions.iter_mut().for_each(Partition::forget_statistics);
    }
}

/// CLUSTERED BY: a hash of some columns chooses the file of each row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buckets {
    pub columns: Vec<String>,
    pub count: u32,
    /// Declared by another program, which may also rely on the order of rows or the names of files.
    pub is_foreign: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum TableKind {
    #[default]
    Managed,
    External,
    /// Unqualified table names in `sql` belong to `database`, which was current at its creation.
    View {
        sql: String,
        database: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The URL of a folder; empty for a view.
    pub location: String,
    pub format: FileFormat,
    /// As they were given. The delimiters among them are kept even while the format is not text.
    pub serde_properties: Properties,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// One for each partition key.
    pub values: Vec<Value>,
    pub layout: Layout,
    pub row_count: Option<u64>,
    /// Whether the metastore holds [`crate::PartitionStatistics`] for it.
    pub has_incremental_statistics: bool,
    pub properties: Properties,
}

impl Partition {
    pub fn forget_statistics(&mut self) {
        self.row_count = None;
        self.has_incremental_statistics = false;
    }
}
