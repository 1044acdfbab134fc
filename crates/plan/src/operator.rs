//! The logical operators.

use std::sync::Arc;

use nyala_catalog::{Table, TableStatistics};
use nyala_expr::{Column, ColumnId, Expr, JoinKind, Unnest};
use nyala_functions::{Bucket, BucketScheme, Comparison, KEY_HASH, Signature, aggregate_udf};
use nyala_types::{Type, Value};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    Scan(Box<Scan>),
    /// Rows of expressions that read no column.
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Expr>>,
    },
    /// Reads a plan that is computed once: each column with its source there.
    Shared {
        index: usize,
        columns: Vec<(Column, ColumnId)>,
    },
    /// Keeps the rows for which every term is true.
    Filter(Vec<Expr>),
    /// Adds columns, computed from the input's. Nothing drops columns: unread ones cost nothing.
    Compute(Vec<(ColumnId, Expr)>),
    /// Repeats every row once for each variant, with that variant's values as added columns.
    Expand {
        columns: Vec<Column>,
        variants: Vec<Vec<Expr>>,
    },
    Unnest(Unnest),
    Join(Join),
    /// On the right of a subplan join, the left rows that it is run for: each column with its
    /// source there. The first is the row's id.
    Parent(Vec<(Column, ColumnId)>),
    /// With no keys there is always exactly one row.
    Aggregate {
        keys: Vec<Column>,
        calls: Vec<AggregateCall>,
    },
    Window(Window),
    Sort(Vec<SortKey>),
    Limit {
        offset: u64,
        count: Option<u64>,
    },
    /// UNION ALL. `sources[i][j]` is the column of input `i` that becomes `columns[j]`.
    Union {
        columns: Vec<Column>,
        sources: Vec<Vec<ColumnId>>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    /// It travels beside the plan, with only the partitions that the receiver reads.
    #[serde(skip)]
    pub table: Arc<Table>,
    pub alias: Option<String>,
    /// Each with its index among the table's columns.
    pub columns: Vec<(Column, usize)>,
    pub predicates: Vec<Expr>,
    /// The partitions left to read, once the table's files have been listed.
    pub partitions: Option<Vec<usize>>,
    /// If the predicates leave only some buckets, those, in order. Files of no known one are read too.
    pub buckets: Option<Vec<Bucket>>,
    /// Given where it could save an exchange.
    pub bucketing: Option<Bucketing>,
    /// If the predicates leave only some primary keys, their hashes.
    pub key_hashes: Option<Arc<[u64]>>,
    /// Of an HBase table, the first key of each region, unless the scan only gets rows by key.
    pub regions: Option<Arc<[Vec<u8>]>>,
    /// TABLESAMPLE: the percentage of those partitions' bytes to read, and the seed that picks them.
    pub sample: Option<(u8, i64)>,
    /// Of the rows that are read.
    pub statistics: Arc<TableStatistics>,
    /// Each filter's number, with the expression that it tests here.
    pub runtime_filters: Vec<(u32, Expr)>,
}

/// Says that every file of a scan holds one bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucketing {
    pub scheme: BucketScheme,
    /// Indexes among the table's columns.
    pub columns: Vec<usize>,
    /// Of each bucket.
    pub bytes: Vec<u64>,
}

impl Scan {
    /// By its index among the table's columns, if the scan mentions it.
    pub fn column_at(&self, index: usize) -> Option<&Column> {
        self.columns.iter().find(|(_, own)| *own == index).map(|(column, _)| column)
    }

    /// The hash under which its table indexes a row, if it has a primary key and the scan reads that.
    pub fn key_hash(&self) -> Option<Expr> {
        let key = self
            .table
            .indexed_columns()
            .into_iter()
            .map(|index| Some(self.column_at(index)?.expr()));
        let key = key.collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())?;
        Some(Expr::call(KEY_HASH, key, Type::BigInt))
    }
}

/// The right input may read the left one's columns until the optimizer has decorrelated it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    pub membership: Option<Membership>,
    /// STRAIGHT_JOIN: the sides stay as written.
    pub pinned: bool,
    /// The right side reads the left one's rows as [`Operator::Parent`], and runs again for each
    /// batch of them. Such a join is pinned, and passes its left rows on.
    pub is_subplan: bool,
    pub runtime_filters: Vec<FilterSource>,
    pub hint: Option<JoinHint>,
}

/// How the statement says that the two sides of a join are to meet in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinHint {
    /// Every executor gets the whole right side.
    Broadcast,
    Shuffle,
}

/// The equality of an IN subquery. Unlike a condition, it makes the mark NULL where it is NULL for
/// some right row and true for none, and an anti join then drops the left row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// Of the left side.
    pub operand: Expr,
    /// Of the right side, and of the same type.
    pub candidate: Expr,
}

impl Membership {
    pub fn equality(&self) -> Expr {
        Expr::compare(Comparison::Equal, self.operand.clone(), self.candidate.clone())
    }
}

impl Join {
    /// The conditions, with the membership test as one more.
    pub fn all_conditions(&self) -> Vec<Expr> {
        self.conditions
            .iter()
            .cloned()
            .chain(self.membership.iter().map(Membership::equality))
            .collect()
    }
}

/// A join key whose values on the build side are worth telling the probe side's scans.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FilterSource {
    /// Set once some scan tests it.
    pub id: Option<u32>,
    pub probe: Expr,
    pub build: Expr,
    /// Of the probe side's keys, by estimate.
    pub passing_share: f64,
    /// The scan looks its keys up, so it must list them all.
    pub is_for_lookup: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub output: ColumnId,
    pub function: Signature,
    pub args: Vec<Expr>,
    pub distinct: bool,
}

impl AggregateCall {
    pub fn column(&self) -> Column {
        Column { id: self.output, ty: self.function.returns.clone() }
    }

    /// The result over no rows, as the function itself gives it.
    pub fn empty_value(&self) -> Value {
        let ty = self.function.returns.to_arrow();
        let result = (aggregate_udf(&self.function).ok())
            .and_then(|udf| udf.default_value(&ty).and_then(|value| value.to_array()).ok())
            .expect("a resolved aggregate has a result over no rows");
        Value::from_array(&result, 0)
    }
}

/// Analytic functions that share a partitioning and an order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub partition_by: Vec<Column>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
    /// Rows beyond it will be filtered out, and no other row's result depends on them.
    pub rank_limit: Option<RankLimit>,
}

impl Window {
    /// The function, alone in its window, that gives each partition a number. No query can call it.
    pub const KEY_NUMBER: &str = "key number";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankLimit {
    pub rank: usize,
    /// Rows that tie count as one.
    pub is_dense: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowCall {
    pub output: ColumnId,
    pub function: Signature,
    pub args: Vec<Expr>,
    pub ignore_nulls: bool,
    pub frame: Frame,
}

impl WindowCall {
    pub fn column(&self) -> Column {
        Column { id: self.output, ty: self.function.returns.clone() }
    }
}

/// The rows that an analytic function sees, as offsets from the current row: negative before it,
/// and `None` if unbounded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// RANGE: an offset of 0 takes in all the rows that sort equal to the current one. Any other is
    /// a distance from the one sort key: a DECIMAL or DOUBLE as the key is, or microseconds.
    pub peers: bool,
    pub start: Option<Value>,
    pub end: Option<Value>,
}

impl Frame {
    pub const CURRENT_ROW: Value = Value::Int(0);
    pub const WHOLE_PARTITION: Self = Self { peers: false, start: None, end: None };
    pub const ROWS_SO_FAR: Self = Self { peers: false, start: None, end: Some(Self::CURRENT_ROW) };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: Column,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(column: Column) -> Self {
        Self { column, descending: false, nulls_first: false }
    }
}

impl Operator {
    /// Every expression, whether it is evaluated here or handed to another operator.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Scan(scan) => {
                scan.predicates.iter().chain(scan.runtime_filters.iter().map(|(_, e)| e)).collect()
            }
            Self::Values { rows, .. } | Self::Expand { variants: rows, .. } => {
                rows.iter().flatten().collect()
            }
            Self::Filter(terms) => terms.iter().collect(),
            Self::Compute(columns) => columns.iter().map(|(_, expr)| expr).collect(),
            Self::Join(join) => {
                let membership = join.membership.iter().flat_map(|m| [&m.operand, &m.candidate]);
                join.conditions.iter().chain(membership).collect()
            }
            Self::Aggregate { calls, .. } => calls.iter().flat_map(|call| &call.args).collect(),
            Self::Window(window) => window.calls.iter().flat_map(|call| &call.args).collect(),
            Self::Unnest(unnest) => unnest.sources.iter().map(|s| &s.collection).collect(),
            Self::Parent(_)
            | Self::Shared { .. }
            | Self::Sort(_)
            | Self::Limit { .. }
            | Self::Union { .. } => vec![],
        }
    }

    /// The expressions that rewrites may change, which is before runtime filters are placed.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Scan(scan) => scan.predicates.iter_mut().collect(),
            Self::Values { rows, .. } | Self::Expand { variants: rows, .. } => {
                rows.iter_mut().flatten().collect()
            }
            Self::Filter(terms) => terms.iter_mut().collect(),
            Self::Compute(columns) => columns.iter_mut().map(|(_, expr)| expr).collect(),
            Self::Join(join) => {
                let membership =
                    join.membership.iter_mut().flat_map(|m| [&mut m.operand, &mut m.candidate]);
                join.conditions.iter_mut().chain(membership).collect()
            }
            Self::Aggregate { calls, .. } => calls.iter_mut().flat_map(|c| &mut c.args).collect(),
            Self::Window(window) => window.calls.iter_mut().flat_map(|c| &mut c.args).collect(),
            Self::Unnest(unnest) => unnest.sources.iter_mut().map(|s| &mut s.collection).collect(),
            Self::Parent(_)
            | Self::Shared { .. }
            | Self::Sort(_)
            | Self::Limit { .. }
            | Self::Union { .. } => vec![],
        }
    }
}
