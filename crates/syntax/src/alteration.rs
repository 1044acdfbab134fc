//! The syntax tree of ALTER and COMMENT ON.

use crate::ast::{Expr, Ident};
use crate::statement::{
    ColumnDefinition, FormatName, PartitionFilter, PartitionSpec, RangeSpec, RowFormat, SortBy,
    Text, ViewDefinition,
};

#[derive(Clone, Debug, PartialEq)]
pub enum TableChange {
    Columns(ColumnChange),
    AddPartitions {
        partitions: Vec<NewPartition>,
        if_not_exists: bool,
        format: Option<FormatName>,
    },
    DropPartitions {
        filter: PartitionFilter,
        if_exists: bool,
        purge: bool,
    },
    AddRange {
        range: Box<RangeSpec>,
        if_not_exists: bool,
    },
    DropRange {
        range: Box<RangeSpec>,
        if_exists: bool,
        purge: bool,
    },
    RecoverPartitions,
    ArchivePartitions,
    Rename(Vec<Ident>),
    SetOwner(Owner),
    SortBy(SortBy),
    SetColumnStats {
        column: Ident,
        values: Vec<(Text, Text)>,
    },
    /// Of some partitions, or else of the table.
    Set {
        partitions: Option<PartitionFilter>,
        setting: Setting,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnChange {
    Add {
        columns: Vec<ColumnDefinition>,
        if_not_exists: bool,
    },
    Replace(Vec<ColumnDefinition>),
    Change {
        old: Ident,
        new: ColumnDefinition,
    },
    Comment {
        column: Ident,
        text: Option<String>,
    },
    /// SET DEFAULT, or with no value DROP DEFAULT.
    Default {
        column: Ident,
        value: Option<Box<Expr>>,
    },
    /// SET ENCODING, COMPRESSION or BLOCK_SIZE.
    StorageAdvice(Ident),
    Drop(Ident),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewPartition {
    pub spec: PartitionSpec,
    pub location: Option<Text>,
    pub caching: Option<Caching>,
}

/// What a table and each of its partitions have for themselves.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Location(Text),
    FileFormat(FormatName),
    Serde { class: Text, properties: Vec<(Text, Text)> },
    RowFormat(RowFormat),
    SerdeProperties(PropertyChange),
    Properties(PropertyChange),
    Caching(Caching),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Caching {
    /// CACHED IN, with the columns of WITH INDEX.
    In {
        pool: String,
        indexed: Vec<Ident>,
    },
    Uncached,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PropertyChange {
    Set(Vec<(Text, Text)>),
    Unset { keys: Vec<Text>, if_exists: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ViewChange {
    Define(Box<ViewDefinition>),
    Rename(Vec<Ident>),
    SetOwner(Owner),
    Properties(PropertyChange),
}

#[derive(Clone, Debug, PartialEq)]
pub enum DatabaseChange {
    SetOwner(Owner),
    Properties(PropertyChange),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    /// In the case in which it was written.
    pub name: String,
    pub is_role: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CommentSubject {
    Database(Ident),
    Table(Vec<Ident>),
    View(Vec<Ident>),
    /// Of a table or a view.
    Column {
        table: Vec<Ident>,
        column: Ident,
    },
}
