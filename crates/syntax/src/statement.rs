//! The syntax tree of statements. A `Vec<Ident>` that names a table is the parts of a dotted name.

use std::ops::Bound;

use nyala_types::Type;

pub use crate::access::*;
pub use crate::alteration::*;
use crate::ast::{Expr, Hint, Ident, Insert, Position, Query, TableSample, Update};
pub use crate::function::*;
pub use crate::model::*;
pub use crate::procedural::RoutineStatement;

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Query(Box<Query>),
    Insert(Box<Insert>),
    /// HiveQL's `FROM source INSERT … SELECT … INSERT … SELECT …`, with FROM copied into each.
    MultiInsert(Vec<Insert>),
    Update(Box<Update>),
    /// OPTIMIZE TABLE.
    Optimize(Vec<Ident>),
    LoadJob(LoadJobStatement),
    MaterializedView(ViewStatement),
    Function(FunctionStatement),
    Routine(RoutineStatement),
    Model(ModelStatement),
    /// Holds a query, a statement that changes rows, or a CREATE TABLE with a query.
    Explain(Box<Statement>),
    Use(Ident),
    Set(Set),
    ComputeStats(ComputeStats),
    CreateDatabase(CreateDatabase),
    DropDatabase {
        name: Ident,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(Box<CreateTable>),
    DropTable {
        table: Vec<Ident>,
        if_exists: bool,
        purge: bool,
    },
    CreateView(Box<CreateView>),
    DropView {
        view: Vec<Ident>,
        if_exists: bool,
    },
    AlterTable {
        table: Vec<Ident>,
        change: TableChange,
    },
    AlterView {
        view: Vec<Ident>,
        change: ViewChange,
    },
    AlterDatabase {
        name: Ident,
        change: DatabaseChange,
    },
    /// `IS NULL` gives no text.
    CommentOn {
        subject: CommentSubject,
        text: Option<String>,
    },
    Load(Load),
    Truncate {
        table: Vec<Ident>,
        if_exists: bool,
    },
    /// DROP INCREMENTAL STATS has a partition; DROP STATS has none.
    DropStats {
        table: Vec<Ident>,
        partition: Option<PartitionFilter>,
    },
    Refresh {
        table: Vec<Ident>,
        partitions: Vec<PartitionSpec>,
    },
    /// Of a database.
    RefreshFunctions(Ident),
    InvalidateMetadata(Option<Vec<Ident>>),
    Show(Show),
    DescribeDatabase {
        name: Ident,
        detailed: bool,
    },
    /// The path may go on from a table into its columns. FORMATTED and EXTENDED are `detailed`.
    Describe {
        path: Vec<Ident>,
        detailed: bool,
    },
    Access(AccessStatement),
    /// KILL QUERY, with its id.
    Kill(Text),
}

impl Statement {
    /// As the history and the audit name it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Query(_) => "SELECT",
            Self::Insert(insert) if insert.is_upsert => "UPSERT",
            Self::Insert(_) | Self::MultiInsert(_) => "INSERT",
            Self::Update(update) if update.assignments.is_empty() => "DELETE",
            Self::Update(_) => "UPDATE",
            Self::Optimize(_) => "OPTIMIZE",
            Self::LoadJob(LoadJobStatement::Create(_)) => "CREATE LOAD JOB",
            Self::LoadJob(LoadJobStatement::Drop { .. }) => "DROP LOAD JOB",
            Self::LoadJob(LoadJobStatement::Pause(_)) => "PAUSE LOAD JOB",
            Self::LoadJob(LoadJobStatement::Resume(_)) => "RESUME LOAD JOB",
            Self::MaterializedView(ViewStatement::Create(_)) => "CREATE MATERIALIZED VIEW",
            Self::MaterializedView(ViewStatement::Refresh(_)) => "REFRESH MATERIALIZED VIEW",
            Self::MaterializedView(ViewStatement::Drop { .. }) => "DROP MATERIALIZED VIEW",
            Self::MaterializedView(ViewStatement::Show { .. }) => "SHOW",
            Self::Function(FunctionStatement::Create(_)) => "CREATE FUNCTION",
            Self::Function(FunctionStatement::Drop { kind, .. }) => match kind {
                CallableKind::Function => "DROP FUNCTION",
                CallableKind::Procedure => "DROP PROCEDURE",
                CallableKind::Model => "DROP MODEL",
            },
            Self::Function(FunctionStatement::ShowCreate(..)) => "SHOW",
            Self::Routine(RoutineStatement::Create { routine, .. }) => match routine.returns {
                Some(_) => "CREATE FUNCTION",
                None => "CREATE PROCEDURE",
            },
            Self::Routine(RoutineStatement::Run(_) | RoutineStatement::Call(_)) => "CALL",
            Self::Model(ModelStatement::Create(_)) => "CREATE MODEL",
            Self::Model(ModelStatement::Describe(_)) => "DESCRIBE",
            Self::Model(ModelStatement::Evaluate { .. }) => "EVALUATE MODEL",
            Self::Explain(_) | Self::Routine(RoutineStatement::Explain(_)) => "EXPLAIN",
            Self::Use(_) => "USE",
            Self::Set(_) => "SET",
            Self::ComputeStats(_) => "COMPUTE STATS",
            Self::CreateDatabase(_) => "CREATE DATABASE",
            Self::DropDatabase { .. } => "DROP DATABASE",
            Self::CreateTable(_) => "CREATE TABLE",
            Self::DropTable { .. } => "DROP TABLE",
            Self::CreateView(_) => "CREATE VIEW",
            Self::DropView { .. } => "DROP VIEW",
            Self::AlterTable { .. } => "ALTER TABLE",
            Self::AlterView { .. } => "ALTER VIEW",
            Self::AlterDatabase { .. } => "ALTER DATABASE",
            Self::CommentOn { .. } => "COMMENT",
            Self::Load(_) => "LOAD DATA",
            Self::Truncate { .. } => "TRUNCATE",
            Self::DropStats { .. } => "DROP STATS",
            Self::Refresh { .. } | Self::RefreshFunctions(_) => "REFRESH",
            Self::InvalidateMetadata(_) => "INVALIDATE METADATA",
            Self::DescribeDatabase { .. } | Self::Describe { .. } => "DESCRIBE",
            Self::Access(AccessStatement::CreateRole(_)) => "CREATE ROLE",
            Self::Access(AccessStatement::DropRole(_)) => "DROP ROLE",
            Self::Access(AccessStatement::Grant(_) | AccessStatement::GrantRole { .. }) => "GRANT",
            Self::Access(AccessStatement::Revoke(_) | AccessStatement::RevokeRole { .. }) => {
                "REVOKE"
            }
            Self::Show(_) | Self::Access(_) | Self::LoadJob(LoadJobStatement::Show) => "SHOW",
            Self::Kill(_) => "KILL QUERY",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Set {
    /// `SET`, or `SET ALL`.
    List { all: bool },
    /// The value is without its quotes. An empty one asks for the default.
    Assign { name: Ident, value: String },
    /// `UNSET name`.
    Reset(Ident),
    /// `UNSET ALL`.
    ResetAll,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ComputeStats {
    pub table: Vec<Ident>,
    pub incremental: bool,
    /// The column list, if one was written.
    pub columns: Option<Vec<Ident>>,
    pub partition: Option<PartitionFilter>,
    pub sample: Option<TableSample>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    pub source: Text,
    pub overwrite: bool,
    pub table: Vec<Ident>,
    pub partition: Option<PartitionSpec>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LoadJobStatement {
    Create(Box<CreateLoadJob>),
    Drop { name: Ident, if_exists: bool },
    Pause(Ident),
    Resume(Ident),
    Show,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateLoadJob {
    pub name: Ident,
    pub if_not_exists: bool,
    pub table: Vec<Ident>,
    /// Those of FROM KAFKA.
    pub settings: Vec<(Text, Text)>,
    pub rejects: Option<Vec<Ident>>,
}

/// A string literal that is not data, such as a location.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text {
    pub value: String,
    pub at: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateDatabase {
    pub name: Ident,
    pub if_not_exists: bool,
    pub comment: Option<String>,
    pub location: Option<Text>,
    pub managed_location: Option<Text>,
    pub properties: Vec<(Text, Text)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CreateTable {
    pub name: Vec<Ident>,
    pub external: bool,
    pub if_not_exists: bool,
    pub source: ColumnSource,
    /// The keys that PARTITIONED BY declares. Those of a query are in [`ColumnSource::Query`].
    pub partition_keys: Vec<ColumnDefinition>,
    pub ranges: Option<RangePartitions>,
    /// The columns of Kudu's PARTITION BY HASH, if it was written.
    pub hashed: Option<Vec<Ident>>,
    pub constraints: Vec<Constraint>,
    /// The columns of CLUSTERED BY, and the number of buckets.
    pub buckets: Option<(Vec<Ident>, u64)>,
    pub sort_by: Option<SortBy>,
    pub comment: Option<String>,
    pub row_format: Option<RowFormat>,
    /// The class of ROW FORMAT SERDE.
    pub serde: Option<Text>,
    pub stored_as: Option<FormatName>,
    pub location: Option<Text>,
    pub caching: Option<Caching>,
    pub serde_properties: Vec<(Text, Text)>,
    pub properties: Vec<(Text, Text)>,
}

/// PARTITION BY RANGE.
#[derive(Clone, Debug, PartialEq)]
pub struct RangePartitions {
    pub column: Ident,
    pub ranges: Vec<RangeSpec>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RangeSpec {
    pub lower: Bound<Expr>,
    pub upper: Bound<Expr>,
    pub at: Position,
}

impl CreateTable {
    /// The query of CREATE TABLE AS SELECT.
    pub fn query(&self) -> Option<&Query> {
        match &self.source {
            ColumnSource::Query { query, .. } => Some(query),
            _ => None,
        }
    }
}

/// Where a new table gets its columns.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnSource {
    List(Vec<ColumnDefinition>),
    LikeTable(Vec<Ident>),
    /// The location of a file.
    LikeParquet(Text),
    LikeOrc(Text),
    /// The partition keys are the query's last columns.
    Query {
        query: Box<Query>,
        partition_keys: Vec<Ident>,
        hints: Vec<Hint>,
    },
}

impl Default for ColumnSource {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub columns: Vec<Ident>,
    /// The table and columns that a foreign key refers to. A primary key has none.
    pub references: Option<(Vec<Ident>, Vec<Ident>)>,
    /// ENABLE or VALIDATE was written.
    pub enforced: bool,
    /// DISABLE, NOVALIDATE, RELY or NORELY was written.
    pub is_only_declared: bool,
    /// False after NON UNIQUE.
    pub is_unique: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortBy {
    pub columns: Vec<Ident>,
    pub z_order: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    pub name: Ident,
    pub ty: Type,
    pub comment: Option<String>,
    pub options: ColumnOptions,
}

/// What only a column of a primary-key table can have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnOptions {
    /// NOT NULL, or NULL.
    pub is_required: Option<bool>,
    pub default: Option<Box<Expr>>,
    /// Kudu's ENCODING, COMPRESSION or BLOCK_SIZE was written.
    pub has_storage_advice: bool,
}

/// What follows STORED AS or SET FILEFORMAT.
#[derive(Clone, Debug, PartialEq)]
pub enum FormatName {
    Keyword(Ident),
    /// The class of Hive's STORED BY.
    Handler(Text),
    /// Hive's INPUTFORMAT and OUTPUTFORMAT.
    Classes {
        input: Text,
        output: Text,
    },
}

/// ROW FORMAT DELIMITED.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowFormat {
    pub field_delimiter: Option<u8>,
    pub escape: Option<u8>,
    pub line_delimiter: Option<u8>,
}

impl RowFormat {
    /// Reads a byte written as a signed number or else as one Latin-1 character, as Hive does.
    pub fn parse_delimiter(text: &str) -> Option<u8> {
        let character = || u8::try_from(text.parse::<char>().ok()?).ok();
        text.parse().ok().map(i8::cast_unsigned).or_else(character)
    }

    /// What [`Self::parse_delimiter`] reads as this byte.
    pub fn delimiter_text(byte: u8) -> String {
        match byte.is_ascii() && !byte.is_ascii_digit() {
            true => char::from(byte).to_string(),
            false => byte.cast_signed().to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateView {
    pub name: Vec<Ident>,
    pub if_not_exists: bool,
    pub comment: Option<String>,
    pub properties: Vec<(Text, Text)>,
    pub definition: ViewDefinition,
}

/// About materialized views.
#[derive(Clone, Debug, PartialEq)]
pub enum ViewStatement {
    Create(Box<CreateView>),
    Refresh(Vec<Ident>),
    Drop { view: Vec<Ident>, if_exists: bool },
    Show { database: Option<Ident> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ViewDefinition {
    /// Names for the query's columns, each with its comment.
    pub columns: Vec<(Ident, Option<String>)>,
    pub query: Query,
    /// The query as it was written.
    pub sql: String,
}

/// `PARTITION (key = value, ...)`, which names one partition.
pub type PartitionSpec = Vec<(Ident, Expr)>;

/// `PARTITION (condition, ...)`, which picks the partitions that meet all the conditions.
pub type PartitionFilter = Vec<Expr>;

/// In a pattern, `*` stands for any text and `|` separates alternatives.
#[derive(Clone, Debug, PartialEq)]
pub enum Show {
    Databases {
        pattern: Option<String>,
    },
    Tables {
        database: Option<Ident>,
        pattern: Option<String>,
    },
    Views {
        database: Option<Ident>,
        pattern: Option<String>,
    },
    Functions {
        kind: FunctionKind,
        database: Option<Ident>,
        pattern: Option<String>,
    },
    Partitions {
        table: Vec<Ident>,
        condition: Option<Expr>,
    },
    Files {
        table: Vec<Ident>,
        partition: Option<PartitionFilter>,
    },
    Ranges(Vec<Ident>),
    TableStats(Vec<Ident>),
    ColumnStats(Vec<Ident>),
    /// Of a table or a view, whichever word was written.
    Create {
        table: Vec<Ident>,
        with_statistics: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Scalar,
    Aggregate,
    Analytic,
    Procedure,
    Model,
}
