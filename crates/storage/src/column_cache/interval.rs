//! The values of one column that a predicate lets pass, where they can be read off its text.

use std::cmp::Ordering;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use nyala_expr::{Expr, Op};
use nyala_functions::Comparison;
use nyala_types::{Type, Value};

/// Of a type that has a total order. It has no NULL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Interval {
    pub start: Bound<Value>,
    pub end: Bound<Value>,
}

impl Interval {
    pub fn point(value: &Value) -> Self {
        Self { start: Included(value.clone()), end: Included(value.clone()) }
    }

    pub fn as_point(&self) -> Option<&Value> {
        match (&self.start, &self.end) {
            (Included(first), Included(last)) if first == last => Some(first),
            _ => None,
        }
    }

    /// Whether a value comes before it, given the value's order to any other.
    pub fn follows(&self, order_to: impl Fn(&Value) -> Ordering) -> bool {
        match &self.start {
            Included(start) => order_to(start).is_lt(),
            Excluded(start) => order_to(start).is_le(),
            Unbounded => false,
        }
    }

    /// The same for one that comes after it.
    pub fn precedes(&self, order_to: impl Fn(&Value) -> Ordering) -> bool {
        match &self.end {
            Included(end) => order_to(end).is_gt(),
            Excluded(end) => order_to(end).is_ge(),
            Unbounded => false,
        }
    }

    /// Those that hold exactly the values that pass.
    pub fn all_of(predicate: &Expr) -> Option<Vec<Self>> {
        let literal = |expr: &Expr, column: &Expr| {
            let value = expr.as_literal().filter(|value| !value.is_null())?;
            (is_column(column) && expr.ty == column.ty).then(|| value.clone())
        };
        match (&predicate.op, &predicate.args[..]) {
            (Op::Compare(comparison), [column, other]) => {
                let value = literal(other, column)?;
                let (start, end) = match comparison {
                    Comparison::Equal => (Included(value.clone()), Included(value)),
                    Comparison::Less => (Unbounded, Excluded(value)),
                    Comparison::LessOrEqual => (Unbounded, Included(value)),
                    Comparison::Greater => (Excluded(value), Unbounded),
                    Comparison::GreaterOrEqual => (Included(value), Unbounded),
                    _ => return None,
                };
                Some(vec![Self { start, end }])
            }
            (Op::In, [column, list @ ..]) => {
                list.iter().map(|item| Some(Self::point(&literal(item, column)?))).collect()
            }
            (Op::Not, [test]) if test.op == Op::IsNull && is_column(&test.args[0]) => {
                Some(vec![Self { start: Unbounded, end: Unbounded }])
            }
            (Op::Call(name), [column, pattern]) if &**name == "like" => {
                Some(vec![Self::of_prefix(
                    literal(pattern, column)?.as_bytes()?.strip_suffix(b"%")?,
                )?])
            }
            (Op::Or, terms) => {
                Some(terms.iter().map(Self::all_of).collect::<Option<Vec<_>>>()?.concat())
            }
            (Op::And, [first, others @ ..]) => {
                others.iter().try_fold(Self::all_of(first)?, |all, term| {
                    let more =
                        Self::all_of(term).filter(|more| more.len() == 1 || all.len() == 1)?;
                    Some(all.iter().flat_map(|a| more.iter().map(|b| a.and(b))).collect())
                })
            }
            _ => None,
        }
    }

    fn of_prefix(prefix: &[u8]) -> Option<Self> {
        if prefix.iter().any(|byte| b"%_\\".contains(byte)) {
            return None;
        }
        let end = prefix.iter().rposition(|byte| *byte < u8::MAX).map_or(Unbounded, |last| {
            Excluded(Value::string([&prefix[..last], &[prefix[last] + 1]].concat()))
        });
        Some(Self { start: Included(Value::string(prefix)), end })
    }

    fn and(&self, other: &Self) -> Self {
        let tighter = |a: &Bound<Value>, b: &Bound<Value>, inward: Ordering| match (a, b) {
            (Included(x) | Excluded(x), Included(y) | Excluded(y)) => match x.compare(y) {
                Some(Ordering::Equal) if matches!(a, Excluded(_)) => a.clone(),
                order => if order == Some(inward) { a } else { b }.clone(),
            },
            (Unbounded, bound) | (bound, Unbounded) => bound.clone(),
        };
        Self {
            start: tighter(&self.start, &other.start, Ordering::Greater),
            end: tighter(&self.end, &other.end, Ordering::Less),
        }
    }
}

/// Whether it has the very values of a column, and they have a total order.
fn is_column(expr: &Expr) -> bool {
    match (&expr.op, &expr.args[..]) {
        (Op::Column(_), _) => !expr.ty.is_floating_point(),
        (Op::Cast, [inner]) if inner.as_column().is_some() => match (&inner.ty, &expr.ty) {
            (Type::Varchar(_), Type::String) => true,
            (Type::Decimal { scale: from, .. }, Type::Decimal { scale: to, .. }) => {
                from == to && !expr.can_fail()
            }
            (from, to) => {
                from.is_integer() && to.is_integer() && from.width_bytes() <= to.width_bytes()
            }
        },
        _ => false,
    }
}
