//! A compiled routine or block. Its code is flat, so that a copy of a machine can go on from anywhere.

use std::ops::Range;
use std::sync::Arc;

use nyala_engine::BoundTerm;
use nyala_syntax::Statement;
use nyala_syntax::ast::{self, Ident};
use nyala_syntax::procedural::Mode;
use nyala_types::Type;
use parking_lot::Mutex;

use crate::datum::Declared;
use crate::exception::Identity;

/// Among the variables of one frame.
pub(crate) type SlotId = usize;
/// Of an instruction.
pub(crate) type Address = usize;

#[derive(Default)]
pub(crate) struct Program {
    /// As an error names it. Empty for the program of a CALL.
    pub title: String,
    /// That of its unqualified names.
    pub database: Arc<str>,
    pub parameters: Vec<Parameter>,
    /// Of a function.
    pub result: Option<SlotId>,
    /// It ends with [`Op::Return`].
    pub code: Vec<Instruction>,
    /// Inner ones come first.
    pub handlers: Vec<Handler>,
    pub slot_count: usize,
}

pub(crate) struct Parameter {
    pub name: String,
    pub mode: Mode,
    pub slot: SlotId,
    pub has_default: bool,
}

pub(crate) struct Handler {
    pub guards: Range<Address>,
    /// None for OTHERS.
    pub catches: Vec<Identity>,
    pub code: Range<Address>,
    /// Holds the exception meanwhile.
    pub slot: SlotId,
}

pub(crate) struct Instruction {
    pub op: Op,
    pub line: u32,
}

pub(crate) enum Op {
    Declare {
        slot: SlotId,
        shape: Shape,
        is_required: bool,
        initial: Option<Arc<Term>>,
    },
    Assign {
        target: Target,
        value: Arc<Term>,
    },
    /// Goes on if the condition is TRUE. Its whole IF or loop is over at `end`.
    Branch {
        condition: Arc<Term>,
        otherwise: Address,
        end: Address,
    },
    Jump(Address),
    SkipHandlers(Address),
    /// Gives `index` the value of `next` and moves that on, unless it has passed `last`.
    Count {
        index: SlotId,
        next: SlotId,
        last: SlotId,
        step: i64,
        end: Address,
    },
    /// The same for the rows of a cursor.
    NextRow {
        cursor: SlotId,
        record: SlotId,
        end: Address,
    },
    Open {
        cursor: SlotId,
        query: Arc<Sql>,
        is_for_loop: bool,
    },
    Fetch {
        cursor: SlotId,
        into: Vec<Target>,
    },
    Close {
        cursor: SlotId,
        must_be_open: bool,
    },
    Sql {
        sql: Arc<Sql>,
        into: Vec<Target>,
    },
    Execute {
        text: Arc<Term>,
        into: Vec<Target>,
        using: Vec<Arc<Term>>,
    },
    Call(Call),
    Write {
        text: Arc<Term>,
        ends_line: bool,
    },
    Raise {
        identity: Identity,
        message: String,
    },
    RaiseAgain(SlotId),
    RaiseApplicationError {
        code: Arc<Term>,
        message: Arc<Term>,
    },
    Return,
}

/// Where a variable gets its type.
pub(crate) enum Shape {
    Declared(Declared),
    Like(Target),
    Column { table: Vec<Ident>, column: Ident },
    Table(Vec<Ident>),
    Query(Arc<Sql>),
}

#[derive(Clone)]
pub(crate) struct Target {
    pub slot: SlotId,
    pub field: Option<String>,
    /// As it was written.
    pub name: String,
}

#[derive(Clone)]
pub(crate) enum Reference {
    Variable(Target),
    /// Of a cursor, or else of the last statement.
    Attribute(Option<SlotId>, Attribute),
    ErrorCode,
    ErrorMessage,
}

#[derive(Clone, Copy)]
pub(crate) enum Attribute {
    Found,
    NotFound,
    IsOpen,
    RowCount,
}

/// By the names under which they are written.
pub(crate) type Mentions = Vec<(String, Reference)>;

/// For one generation of its run, and one set of types that its variables have had.
type Binding = (usize, Vec<Type>, Arc<BoundTerm>);

pub(crate) struct Term {
    pub expr: ast::Expr,
    pub mentions: Mentions,
    pub bound: Mutex<Vec<Binding>>,
}

pub(crate) struct Sql {
    pub statement: Arc<Statement>,
    pub text: Arc<str>,
    pub mentions: Mentions,
}

pub(crate) struct Call {
    pub name: Vec<Ident>,
    pub args: Vec<Argument>,
    /// It is a CALL statement, whose client gets the OUT parameters.
    pub gives_results: bool,
}

pub(crate) struct Argument {
    pub name: Option<String>,
    pub value: Arc<Term>,
    /// If it is a variable that may be changed.
    pub target: Option<Target>,
}

impl Term {
    /// If that is all it is.
    pub fn as_reference(&self) -> Option<&Reference> {
        let is_name = matches!(self.expr.kind, ast::ExprKind::Path(_));
        self.mentions.first().filter(|_| is_name).map(|(_, reference)| reference)
    }
}

impl Sql {
    /// For SELECT INTO, two rows are as many as any more.
    pub fn new(mut statement: Statement, text: &str, mentions: Mentions, has_into: bool) -> Self {
        if let (Statement::Query(query), true) = (&mut statement, has_into) {
            let kind = ast::ExprKind::Literal(ast::Literal::Number("2".to_owned()));
            query.limit.get_or_insert(ast::Expr { kind, at: ast::Position::default() });
        }
        Self { statement: Arc::new(statement), text: text.into(), mentions }
    }
}
