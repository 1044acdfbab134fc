//! The syntax tree of queries and expressions.
//!
//! AND, OR, IN lists, FROM lists and set operations are flat, so the depth of a tree is bounded by
//! the parser's nesting limit however long the statement is. Parentheses leave no node.

use nyala_types::Type;

/// Where something starts in the statement. Both numbers count from 1; columns count characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// A name, in lower case and without its quotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ident {
    pub name: String,
    pub at: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub with: Vec<WithClause>,
    pub body: QueryBody,
    /// HiveQL's DISTRIBUTE BY, which changes no result.
    pub distribute_by: Vec<Expr>,
    /// Also HiveQL's SORT BY and CLUSTER BY, which a total order satisfies.
    pub order_by: Vec<OrderItem>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WithClause {
    pub name: Ident,
    pub columns: Vec<Ident>,
    pub query: Query,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueryBody {
    Select(Box<Select>),
    /// Rows. Aliases in the first one name the columns.
    Values(Vec<Vec<AliasedExpr>>),
    /// A query in parentheses, with its own WITH, ORDER BY or LIMIT.
    Nested(Box<Query>),
    /// Applied from left to right.
    SetOperation {
        first: Box<QueryBody>,
        rest: Vec<SetOperand>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct SetOperand {
    pub operator: SetOperator,
    /// ALL was written, so duplicates stay.
    pub all: bool,
    pub body: QueryBody,
    pub at: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Select {
    pub distinct: bool,
    /// Join the tables in the order written.
    pub straight_join: bool,
    /// Those after SELECT other than STRAIGHT_JOIN.
    pub hints: Vec<Hint>,
    pub items: Vec<SelectItem>,
    /// Each entry joins everything before it; the first is a [`JoinOperator::Comma`].
    pub from: Vec<JoinedTable>,
    pub filter_hints: Vec<Hint>,
    pub filter: Option<Expr>,
    /// The grouping sets are the cross product of these elements' sets.
    pub group_by: Vec<GroupingElement>,
    pub having: Option<Expr>,
    pub at: Position,
}

/// Advice to the planner, written `/* +name(args) */`, `-- +name(args)` or `[name(args)]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hint {
    /// One word, in lower case.
    pub name: String,
    /// Words and numbers.
    pub args: Vec<String>,
}

impl Hint {
    /// It may stand before any item of a select list, and holds for them all.
    pub const MATERIALIZE: &str = "materialize_expr";
}

#[derive(Clone, Debug, PartialEq)]
pub enum SelectItem {
    Expr(AliasedExpr),
    /// `*`, or `qualifier.*`.
    Star {
        qualifier: Vec<Ident>,
        at: Position,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct AliasedExpr {
    pub expr: Expr,
    pub alias: Option<Ident>,
}

/// The inner lists of ROLLUP and CUBE are parenthesized groups, which come and go together.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupingElement {
    Expr(Expr),
    Rollup(Vec<Vec<Expr>>),
    Cube(Vec<Vec<Expr>>),
    Sets(Vec<Vec<Expr>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct JoinedTable {
    pub operator: JoinOperator,
    pub hints: Vec<Hint>,
    pub table: TableRef,
    pub constraint: JoinConstraint,
    pub at: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinOperator {
    Comma,
    Cross,
    Inner,
    LeftOuter,
    RightOuter,
    FullOuter,
    LeftSemi,
    RightSemi,
    LeftAnti,
    RightAnti,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JoinConstraint {
    None,
    On(Expr),
    Using(Vec<Ident>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRef {
    pub source: TableSource,
    pub alias: Option<Ident>,
    /// New names for the columns, as in `t (a, b)`.
    pub columns: Vec<Ident>,
    pub sample: Option<TableSample>,
    pub hints: Vec<Hint>,
}

impl TableRef {
    pub fn new(source: TableSource, alias: Option<Ident>) -> Self {
        Self { source, alias, columns: Vec::new(), sample: None, hints: Vec::new() }
    }
}

/// `TABLESAMPLE SYSTEM(percent) [REPEATABLE(seed)]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableSample {
    /// At most 100.
    pub percent: u8,
    pub seed: Option<i64>,
    pub at: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableSource {
    /// The parts of a dotted name.
    Path(Vec<Ident>),
    Subquery(Box<Query>),
    /// Joins in parentheses.
    Joins(Vec<JoinedTable>),
    Pivot(Box<Pivot>),
    Unpivot(Box<Unpivot>),
    /// `UNNEST(a, b)`, with an alias for each array or for none.
    Unnest {
        arrays: Vec<Vec<Ident>>,
        aliases: Vec<Ident>,
    },
    Call(Box<TableCall>),
    /// HiveQL's `LATERAL VIEW [OUTER] call`.
    LateralView(Box<TableCall>),
}

/// A call of a table function.
#[derive(Clone, Debug, PartialEq)]
pub struct TableCall {
    /// A row for which it gives no rows is kept.
    pub outer: bool,
    pub function: Vec<Ident>,
    pub args: Vec<Expr>,
}

/// `source PIVOT (aggregates FOR header IN (values))`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pivot {
    pub source: TableRef,
    pub aggregates: Vec<AliasedExpr>,
    pub header: Ident,
    pub values: Vec<AliasedExpr>,
}

/// `source UNPIVOT (data FOR header IN (columns))`.
#[derive(Clone, Debug, PartialEq)]
pub struct Unpivot {
    pub source: TableRef,
    pub data: Ident,
    pub header: Ident,
    /// Each with the value that stands for it in the header column.
    pub columns: Vec<(Ident, Expr)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    pub at: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Literal(Literal),
    /// The parts of a dotted name.
    Path(Vec<Ident>),
    /// A field of something that is no name, as in `a[0].b`.
    Field {
        parent: Box<Expr>,
        name: Ident,
    },
    Subscript {
        collection: Box<Expr>,
        index: Box<Expr>,
    },
    And(Vec<Expr>),
    Or(Vec<Expr>),
    /// `||` is OR between booleans and concatenation between strings, so it is kept apart.
    DoublePipe(Vec<Expr>),
    Not(Box<Expr>),
    Unary {
        operator: UnaryOperator,
        operand: Box<Expr>,
    },
    Binary {
        operator: BinaryOperator,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    Is {
        operand: Box<Expr>,
        test: IsTest,
        negated: bool,
    },
    Between {
        operand: Box<Expr>,
        low: Box<Expr>,
        high: Box<Expr>,
        negated: bool,
    },
    InList {
        operand: Box<Expr>,
        list: Vec<Expr>,
        negated: bool,
    },
    InSubquery {
        operand: Box<Expr>,
        query: Box<Query>,
        negated: bool,
    },
    Exists(Box<Query>),
    Subquery(Box<Query>),
    Like {
        operator: LikeOperator,
        operand: Box<Expr>,
        pattern: Box<Expr>,
        negated: bool,
    },
    Case {
        operand: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    Cast {
        operand: Box<Expr>,
        ty: Type,
        format: Option<Vec<u8>>,
    },
    /// Only meaningful beside `+` or `-`, or as an argument of a date function.
    Interval {
        amount: Box<Expr>,
        unit: IntervalUnit,
    },
    /// Special spellings arrive as plain calls: `EXTRACT(year FROM d)` as `extract(d, 'year')`.
    Call(Box<Call>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Boolean(bool),
    /// As written, such as `1.50` or `1e3`, with a leading minus folded in.
    Number(String),
    /// With escapes resolved, except that `\%` and `\_` keep their backslash for LIKE.
    String(Vec<u8>),
    Date(String),
    Timestamp(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOperator {
    Minus,
    Plus,
    BitNot,
    Factorial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOperator {
    Add,
    Subtract,
    Multiply,
    Divide,
    IntDivide,
    Modulo,
    BitAnd,
    BitOr,
    BitXor,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    DistinctFrom,
    /// Also written `<=>`.
    NotDistinctFrom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsTest {
    Null,
    True,
    False,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LikeOperator {
    Like,
    ILike,
    /// Also written RLIKE.
    Regexp,
    IRegexp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalUnit {
    Year,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The parts of a dotted name.
    pub name: Vec<Ident>,
    pub args: Vec<Expr>,
    /// The argument is `*`.
    pub star: bool,
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub over: Option<Over>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Over {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderItem>,
    pub frame: Option<Frame>,
}

/// With one bound written, `end` is the current row.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameUnits {
    Rows,
    Range,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FrameBound {
    UnboundedPreceding,
    Preceding(Box<Expr>),
    CurrentRow,
    Following(Box<Expr>),
    UnboundedFollowing,
}

/// INSERT INTO or INSERT OVERWRITE. A leading WITH belongs to `query`.
#[derive(Clone, Debug, PartialEq)]
pub struct Insert {
    pub table: Vec<Ident>,
    pub overwrite: bool,
    pub is_upsert: bool,
    pub hints: Vec<Hint>,
    /// The column list, if one was written.
    pub columns: Option<Vec<Ident>>,
    /// The PARTITION clause: a value makes the key static.
    pub partition: Vec<(Ident, Option<Expr>)>,
    pub query: Query,
}

/// UPDATE, or with no assignments DELETE.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub table: Vec<Ident>,
    /// What stands for that table in `from`: its alias, or else its name.
    pub qualifier: Vec<Ident>,
    pub assignments: Vec<(Ident, Expr)>,
    pub from: Vec<JoinedTable>,
    pub filter: Option<Expr>,
}
