//! What follows from a predicate being true.

use nyala_expr::{ColumnId, Expr, Op, evaluate_constant};
use nyala_functions::{Comparison, Context};
use nyala_plan::ColumnSet;
use nyala_types::Value;

/// Functions whose result is NULL if any argument is, whatever the others are.
const STRICT_FUNCTIONS: [&str; 14] = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "int_divide",
    "mod",
    "concat",
    "datediff",
    "greatest",
    "least",
    "like",
    "ilike",
    "regexp",
    "iregexp",
];

pub(crate) fn reads_only(expr: &Expr, columns: &ColumnSet) -> bool {
    !expr.any(&|node| node.as_column().is_some_and(|id| !columns.contains(&id)))
}

pub(crate) fn reads_any(expr: &Expr, columns: &ColumnSet) -> bool {
    expr.any(&|node| node.as_column().is_some_and(|id| columns.contains(&id)))
}

/// A weaker predicate over `columns` alone: `(a = 1 AND b = 2) OR a = 3` gives `a = 1 OR a = 3`.
pub(crate) fn implied_for(predicate: &Expr, columns: &ColumnSet) -> Option<Expr> {
    let implied = predicate.args.iter().map(|term| implied_for(term, columns));
    match predicate.op {
        Op::And => {
            let terms: Vec<_> = implied.flatten().collect();
            (!terms.is_empty()).then(|| Expr::and(terms))
        }
        Op::Or => implied.collect::<Option<_>>().map(Expr::or),
        // A term that can fail may be guarded by one of those that are left out.
        _ => (reads_only(predicate, columns) && !predicate.is_volatile() && !predicate.can_fail())
            .then(|| predicate.clone()),
    }
}

/// Whether the predicate cannot be true when all the columns that `is_null` picks are NULL.
pub(crate) fn rejects_nulls(predicate: &Expr, is_null: &impl Fn(ColumnId) -> bool) -> bool {
    match (&predicate.op, &predicate.args[..]) {
        (Op::And, terms) => terms.iter().any(|term| rejects_nulls(term, is_null)),
        (Op::Or, terms) => terms.iter().all(|term| rejects_nulls(term, is_null)),
        (Op::Not, [test]) if test.op == Op::IsNull => is_null_with(&test.args[0], is_null),
        _ => is_null_with(predicate, is_null),
    }
}

/// Whether the expression is NULL when all the columns that `is_null` picks are.
pub(crate) fn is_null_with(expr: &Expr, is_null: &impl Fn(ColumnId) -> bool) -> bool {
    let null = |arg| is_null_with(arg, is_null);
    match &expr.op {
        Op::Column(id) => is_null(*id),
        Op::Literal(value) => value.is_null(),
        Op::IsNull | Op::Compare(Comparison::Distinct | Comparison::NotDistinct) => false,
        Op::RowId | Op::User(_) | Op::Hold | Op::Held => false,
        Op::Cast | Op::Field(_) | Op::DropParts | Op::Not | Op::Compare(_) => {
            expr.args.iter().any(null)
        }
        Op::Call(name) if STRICT_FUNCTIONS.contains(&&**name) => expr.args.iter().any(null),
        Op::Call(_) => gives_null(expr, is_null),
        Op::In => null(&expr.args[0]),
        Op::And | Op::Or | Op::Coalesce => expr.args.iter().all(null),
        Op::Case => expr.args.chunks(2).filter_map(<[Expr]>::last).all(null),
    }
}

/// Tries a function whose every argument is a literal or NULL.
fn gives_null(call: &Expr, is_null: &impl Fn(ColumnId) -> bool) -> bool {
    let known = |arg: &Expr| match arg.op {
        Op::Literal(_) => Some(arg.clone()),
        _ => is_null_with(arg, is_null).then(|| Expr::null(arg.ty.clone())),
    };
    let Some(args) = call.args.iter().map(known).collect::<Option<Vec<_>>>() else { return false };
    if !args.iter().any(|arg| arg.as_literal().is_some_and(Value::is_null)) {
        return false;
    }
    let trial = Expr::new(call.op.clone(), args, call.ty.clone());
    !trial.is_volatile()
        && !trial.ty.is_nested()
        && evaluate_constant(&trial, &Context::default()).is_ok_and(|value| value.is_null())
}

/// The two columns of `a = b`, where equal values are the same value.
pub(crate) fn equated_columns(term: &Expr) -> Option<(ColumnId, ColumnId)> {
    match (&term.op, &term.args[..]) {
        (Op::Compare(Comparison::Equal), [a, b]) if a.ty == b.ty && !a.ty.is_floating_point() => {
            a.as_column().zip(b.as_column())
        }
        _ => None,
    }
}
