//! The expression tree that the binder makes and the optimizer rewrites.

use std::sync::Arc;

use nyala_functions::{Argument, BucketScheme, Comparison, UserFunction};
use nyala_types::{Type, Value};
use serde::{Deserialize, Serialize};

/// Identifies a column throughout one query, wherever rewrites move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

/// A column that some operator produces.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub ty: Type,
}

/// A typed expression in which every cast is explicit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Column(ColumnId),
    Literal(Value),
    /// To the expression's own type. A nested value can only lose parts.
    Cast,
    /// A scalar function or arithmetic operator, by its name in the registry.
    Call(Arc<str>),
    /// A call of a function that a user has brought.
    User(Arc<UserFunction>),
    /// Of two arguments of one type, or of two decimals that no one type holds.
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    /// The first argument is looked for among the others; all have one type.
    In,
    /// Pairs of condition and result, then the ELSE result. Each is evaluated only for the rows
    /// that reach it, so a branch that is not taken raises no error.
    Case,
    /// The first argument that is not NULL, evaluated as lazily as CASE.
    Coalesce,
    /// A field of a struct, by name.
    Field(Arc<str>),
    /// A nested value in a form of its type that lacks the parts that nothing reads.
    DropParts,
    /// A BIGINT that is different in every row.
    RowId,
    /// The second argument, in which each [`Op::Held`] is the first, computed once for each row.
    Hold,
    /// The value of the nearest [`Op::Hold`] above.
    Held,
}

impl Column {
    pub fn expr(&self) -> Expr {
        Expr::column(self.id, self.ty.clone())
    }
}

impl Expr {
    pub fn new(op: Op, args: Vec<Expr>, ty: Type) -> Self {
        Self { op, args, ty }
    }

    pub fn column(id: ColumnId, ty: Type) -> Self {
        Self::new(Op::Column(id), Vec::new(), ty)
    }

    pub fn literal(value: Value, ty: Type) -> Self {
        Self::new(Op::Literal(value), Vec::new(), ty)
    }

    pub fn null(ty: Type) -> Self {
        Self::literal(Value::Null, ty)
    }

    pub fn boolean(value: bool) -> Self {
        Self::literal(Value::Boolean(value), Type::Boolean)
    }

    pub fn bigint(value: i64) -> Self {
        Self::literal(Value::Int(value), Type::BigInt)
    }

    pub fn call(name: &str, args: Vec<Expr>, ty: Type) -> Self {
        Self::new(Op::Call(name.into()), args, ty)
    }

    /// Which of `count` buckets holds a row with these keys, whose types the scheme supports.
    pub fn bucket_number(scheme: BucketScheme, count: u32, keys: Vec<Expr>) -> Self {
        let name = Self::literal(Value::string(scheme.name()), Type::String);
        let count = Self::literal(Value::Int(count.into()), Type::Int);
        Self::call(BucketScheme::FUNCTION, [vec![name, count], keys].concat(), Type::Int)
    }

    pub fn compare(comparison: Comparison, left: Expr, right: Expr) -> Self {
        Self::new(Op::Compare(comparison), vec![left, right], Type::Boolean)
    }

    /// TRUE if there are no terms.
    pub fn and(terms: Vec<Expr>) -> Self {
        Self::connect(Op::And, terms, true)
    }

    /// FALSE if there are no terms.
    pub fn or(terms: Vec<Expr>) -> Self {
        Self::connect(Op::Or, terms, false)
    }

    fn connect(op: Op, terms: Vec<Expr>, when_empty: bool) -> Self {
        let mut flat = Vec::with_capacity(terms.len());
        for term in terms {
            if term.op == op { flat.extend(term.args) } else { flat.push(term) }
        }
        match flat.len() {
            0 | 1 => flat.pop().unwrap_or_else(|| Self::boolean(when_empty)),
            _ => Self::new(op, flat, Type::Boolean),
        }
    }

    pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Self {
        let ty = otherwise.ty.clone();
        let args = branches.into_iter().flat_map(<[Expr; 2]>::from).chain([otherwise]);
        Self::new(Op::Case, args.collect(), ty)
    }

    pub fn negated(self) -> Self {
        Self::new(Op::Not, vec![self], Type::Boolean)
    }

    pub fn null_test(self) -> Self {
        Self::new(Op::IsNull, vec![self], Type::Boolean)
    }

    pub fn cast(self, ty: &Type) -> Self {
        match self.op {
            _ if self.ty == *ty => self,
            Op::Literal(Value::Null) => Self::null(ty.clone()),
            _ => Self::new(Op::Cast, vec![self], ty.clone()),
        }
    }

    /// `None` unless this is a struct with such a field.
    pub fn field(self, name: &str) -> Option<Self> {
        let Type::Struct(fields) = &self.ty else { return None };
        let ty = fields.iter().find(|field| field.name == name)?.ty.clone();
        Some(Self::new(Op::Field(name.into()), vec![self], ty))
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        match self.op {
            Op::Column(id) => Some(id),
            _ => None,
        }
    }

    /// Without a cast to a wider integer, or from VARCHAR to STRING. Those change no value.
    pub fn without_widening(&self) -> &Self {
        let widens = |from: &Type, to: &Type| match (from, to) {
            (Type::Varchar(_), Type::String) => true,
            _ => from.is_integer() && to.is_integer() && from.width_bytes() <= to.width_bytes(),
        };
        match (&self.op, &self.args[..]) {
            (Op::Cast, [inner]) if widens(&inner.ty, &self.ty) => inner,
            _ => self,
        }
    }

    pub fn is_call_of(&self, function: &str) -> bool {
        matches!(&self.op, Op::Call(name) if &**name == function)
    }

    pub fn as_literal(&self) -> Option<&Value> {
        match &self.op {
            Op::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// The terms that must all hold for this to hold.
    pub fn into_conjuncts(self) -> Vec<Expr> {
        match self.op {
            Op::And => self.args,
            Op::Literal(Value::Boolean(true)) => Vec::new(),
            _ => vec![self],
        }
    }

    /// Calls `visit` on this node and all below it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.args.iter().for_each(|arg| arg.walk(visit));
    }

    pub fn any(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    /// The number of its nodes.
    pub fn size(&self) -> usize {
        1 + self.args.iter().map(Self::size).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        1 + self.args.iter().map(Self::depth).max().unwrap_or(0)
    }

    /// The columns read, each once, in id order.
    pub fn columns(&self) -> Vec<ColumnId> {
        let mut ids = Vec::new();
        self.walk(&mut |node| ids.extend(node.as_column()));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Replaces the outermost nodes for which `replacement` gives something.
    pub fn replace(&mut self, replacement: &mut impl FnMut(&Expr) -> Option<Expr>) {
        match replacement(self) {
            Some(new) => *self = new,
            None => self.args.iter_mut().for_each(|arg| arg.replace(replacement)),
        }
    }

    /// Whether some row could make it raise an error or a warning.
    pub fn can_fail(&self) -> bool {
        self.any(&|node| match &node.op {
            Op::Cast => nyala_functions::cast_can_fail(&node.args[0].ty, &node.ty),
            Op::Call(name) => {
                let describe = |arg: &Expr| Argument {
                    ty: arg.ty.clone(),
                    constant: arg.as_literal().cloned(),
                };
                let args: Vec<_> = node.args.iter().map(describe).collect();
                nyala_functions::can_fail(name, &args, &node.ty)
            }
            Op::User(_) => true,
            _ => false,
        })
    }

    /// Whether two evaluations on the same row may differ, as with `rand()`.
    pub fn is_volatile(&self) -> bool {
        self.any(&|node| node.op.is_volatile())
    }
}

impl Op {
    pub fn is_volatile(&self) -> bool {
        match self {
            Self::Call(name) => nyala_functions::is_volatile(name),
            Self::User(function) => function.declaration.is_volatile,
            other => matches!(other, Self::RowId | Self::Held),
        }
    }
}
