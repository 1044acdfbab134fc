//! The syntax tree of PL/SQL.

use nyala_types::Type;

use crate::Statement;
use crate::ast::{Expr, Ident, Position};

#[derive(Clone, Debug, PartialEq)]
pub enum RoutineStatement {
    Create {
        routine: Box<Routine>,
        or_replace: bool,
    },
    /// An anonymous block.
    Run(Box<Block>),
    /// CALL, whose OUT parameters are its result.
    Call(Box<ProcedureCall>),
    /// Holds one of those two.
    Explain(Box<RoutineStatement>),
}

/// A procedure, or with `returns` a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Routine {
    pub name: Vec<Ident>,
    pub parameters: Vec<(Variable, Mode)>,
    pub returns: Option<DeclaredType>,
    pub body: Block,
    /// The dotted names of the functions that its expressions call.
    pub called: Vec<Vec<Ident>>,
    /// The whole statement, as it was written.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    In,
    Out,
    InOut,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub declarations: Vec<Declaration>,
    pub steps: Vec<Step>,
    pub handlers: Vec<Handler>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Declaration {
    Variable(Variable),
    Cursor {
        name: Ident,
        parameters: Vec<Variable>,
        query: Embedded,
    },
    Exception(Ident),
    /// PRAGMA EXCEPTION_INIT.
    ErrorCode {
        exception: Ident,
        code: i32,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: Ident,
    pub ty: DeclaredType,
    pub is_constant: bool,
    /// NOT NULL.
    pub is_required: bool,
    pub initial: Option<Term>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeclaredType {
    Sql(Type),
    /// Any number, or a whole one of up to so many digits.
    Number {
        whole_digits: Option<u8>,
    },
    /// `name%TYPE`.
    Like(Vec<Ident>),
    /// `name%ROWTYPE`.
    RowOf(Vec<Ident>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Handler {
    /// None for OTHERS.
    pub exceptions: Vec<Ident>,
    pub steps: Vec<Step>,
}

/// An expression outside SQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub expr: Expr,
    /// Its dotted names. An attribute is one part, such as `sql%rowcount`.
    pub mentions: Vec<Vec<Ident>>,
}

/// A statement of SQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedded {
    pub statement: Box<Statement>,
    pub text: String,
    /// As for a [`Term`], though most will be columns. The nth placeholder is `:n`.
    pub mentions: Vec<Vec<Ident>>,
    /// The targets of SELECT INTO.
    pub into: Vec<Vec<Ident>>,
}

/// The text of an EXECUTE IMMEDIATE.
#[derive(Clone, Debug, PartialEq)]
pub struct Dynamic {
    pub embedded: Embedded,
    pub placeholders: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub kind: StepKind,
    pub at: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StepKind {
    /// NULL, and COMMIT.
    Nothing,
    Block(Block),
    Assign {
        target: Vec<Ident>,
        value: Term,
    },
    If {
        branches: Vec<(Term, Vec<Step>)>,
        otherwise: Vec<Step>,
    },
    Case {
        selector: Option<Term>,
        branches: Vec<(Term, Vec<Step>)>,
        otherwise: Option<Vec<Step>>,
    },
    Loop {
        label: Option<Ident>,
        kind: LoopKind,
        steps: Vec<Step>,
    },
    /// EXIT, or CONTINUE.
    Leave {
        continues: bool,
        label: Option<Ident>,
        condition: Option<Term>,
    },
    Return(Option<Term>),
    Raise(Option<Ident>),
    Call(ProcedureCall),
    Open(ProcedureCall),
    Fetch {
        cursor: Ident,
        into: Vec<Vec<Ident>>,
    },
    Close(Ident),
    Sql(Embedded),
    Execute {
        text: Term,
        into: Vec<Vec<Ident>>,
        using: Vec<Term>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum LoopKind {
    Endless,
    While(Term),
    Range { index: Ident, is_reversed: bool, low: Term, high: Term },
    Cursor { record: Ident, cursor: ProcedureCall },
    Query { record: Ident, query: Embedded },
}

/// Also the opening of a cursor.
#[derive(Clone, Debug, PartialEq)]
pub struct ProcedureCall {
    pub name: Vec<Ident>,
    /// Each perhaps with its parameter's name.
    pub args: Vec<(Option<Ident>, Term)>,
}
