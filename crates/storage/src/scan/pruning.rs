//! Decides from the extents of a range's columns what a predicate could give for its rows.
//!
//! Everything here errs towards "could be": a wrong "cannot" would lose rows.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use nyala_expr::{ColumnId, Expr, Op, evaluate_constant};
use nyala_functions::{Comparison, Context};
use nyala_types::{Type, Value};

use crate::formats::parquet::FileColumn;

/// What the values of an expression could be.
#[derive(Clone, Debug)]
pub(super) struct Extent {
    /// They enclose every value but NULL and NaN, and need not occur themselves.
    pub bounds: Option<(Value, Value)>,
    pub has_nulls: bool,
    pub has_values: bool,
}

impl Extent {
    pub const UNKNOWN: Self = Self { bounds: None, has_nulls: true, has_values: true };

    pub fn of_value(value: Value) -> Self {
        let has_nulls = value.is_null();
        let bounds = value.compare(&value).map(|_| (value.clone(), value));
        Self { bounds, has_nulls, has_values: !has_nulls }
    }

    /// Of some rows of a file's column, from their statistics.
    pub fn of_stored(
        column: &FileColumn,
        bounds: Option<(Value, Value)>,
        null_count: Option<u64>,
        rows: u64,
    ) -> Self {
        let may_become_null = bounds.is_none() && column.has_limited_range();
        Self {
            has_nulls: null_count != Some(0) || may_become_null,
            has_values: null_count != Some(rows) || bounds.is_some(),
            bounds,
        }
    }

    /// Whether one of these values could stand in this order to one of the other's.
    pub fn could_be(&self, order: Ordering, other: &Self) -> bool {
        let (Some((min, max)), Some((other_min, other_max))) = (&self.bounds, &other.bounds) else {
            return self.has_values && other.has_values;
        };
        let (lowest, highest) = (min.compare(other_max), max.compare(other_min));
        lowest.is_none_or(|lowest| lowest <= order)
            && highest.is_none_or(|highest| order <= highest)
    }
}

/// The results that a predicate could give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outcomes {
    pub true_: bool,
    pub false_: bool,
    pub null: bool,
}

impl Outcomes {
    const ANY: Self = Self { true_: true, false_: true, null: true };
    const FALSE: Self = Self { true_: false, false_: true, null: false };
    pub const TRUE: Self = Self { true_: true, false_: false, null: false };

    fn not(self) -> Self {
        Self { true_: self.false_, false_: self.true_, null: self.null }
    }

    fn or(self, other: Self) -> Self {
        Self {
            true_: self.true_ || other.true_,
            false_: self.false_ && other.false_,
            null: self.null || other.null,
        }
    }
}

pub(super) struct Pruner<'a> {
    pub columns: &'a [(ColumnId, Extent)],
    pub context: &'a Context,
}

impl Pruner<'_> {
    pub fn outcomes(&self, predicate: &Expr) -> Outcomes {
        let each = predicate.args.iter().map(|arg| self.outcomes(arg));
        match (&predicate.op, &predicate.args[..]) {
            (Op::Or, _) => each.fold(Outcomes::FALSE, Outcomes::or),
            (Op::And, _) => each.map(Outcomes::not).fold(Outcomes::FALSE, Outcomes::or).not(),
            (Op::Not, [inner]) => self.outcomes(inner).not(),
            (Op::IsNull, [inner]) => {
                let extent = self.extent(inner);
                Outcomes { true_: extent.has_nulls, false_: extent.has_values, null: false }
            }
            (Op::Compare(comparison), [left, right]) if left.ty == right.ty => {
                compare(*comparison, &self.extent(left), &self.extent(right), &left.ty)
            }
            (Op::In, [needle, list @ ..]) => {
                let (extent, mut outcomes) = (self.extent(needle), Outcomes::FALSE);
                for item in list {
                    outcomes = outcomes.or(compare(
                        Comparison::Equal,
                        &extent,
                        &self.extent(item),
                        &needle.ty,
                    ));
                    if outcomes.true_ && extent.bounds.as_ref().is_none_or(|(min, max)| min != max)
                    {
                        return Outcomes::ANY;
                    }
                }
                outcomes
            }
            (Op::Call(name), [text, pattern]) if &**name == "like" => {
                match pattern.as_literal().and_then(Value::as_bytes) {
                    Some(pattern) => like(&self.extent(text), pattern),
                    None => Outcomes::ANY,
                }
            }
            _ => {
                let truth = Extent::of_value(Value::Boolean(true));
                compare(Comparison::Equal, &self.extent(predicate), &truth, &Type::Boolean)
            }
        }
    }

    pub fn extent(&self, expr: &Expr) -> Extent {
        match (&expr.op, &expr.args[..]) {
            (Op::Literal(value), _) => Extent::of_value(value.clone()),
            (Op::Column(id), _) => {
                let known = self.columns.iter().find(|(column, _)| column == id);
                known.map_or(Extent::UNKNOWN, |(_, extent)| extent.clone())
            }
            (Op::Cast, [inner]) if keeps_order(&inner.ty, &expr.ty) => {
                let extent = self.extent(inner);
                let cast = |value: &Value| {
                    let cast = Expr::literal(value.clone(), inner.ty.clone()).cast(&expr.ty);
                    evaluate_constant(&cast, self.context).ok().filter(|value| !value.is_null())
                };
                match extent.bounds.as_ref().and_then(|(min, max)| cast(min).zip(cast(max))) {
                    None if extent.has_values => Extent::UNKNOWN,
                    bounds => Extent { bounds, ..extent },
                }
            }
            _ => Extent::UNKNOWN,
        }
    }
}

/// Whether a value between two others that survive the cast is between them afterwards.
fn keeps_order(from: &Type, to: &Type) -> bool {
    match to {
        _ if to.is_integer() => from.is_integer() && from.width_bytes() <= to.width_bytes(),
        Type::Decimal { .. } => from.exact_digits().is_some(),
        Type::Float | Type::Double => from.exact_digits().is_some() || *from == Type::Float,
        Type::String => from.is_string(),
        Type::Timestamp => *from == Type::Date,
        Type::Date => *from == Type::Timestamp,
        _ => false,
    }
}

fn compare(comparison: Comparison, left: &Extent, right: &Extent, ty: &Type) -> Outcomes {
    let [less, equal, greater] = [Less, Equal, Greater].map(|order| left.could_be(order, right));
    // Statistics do not tell of NaN, which is in no order with anything.
    let unordered = ty.is_floating_point() && left.has_values && right.has_values;
    let null = left.has_nulls || right.has_nulls;
    let (true_, false_) = match comparison {
        Comparison::Equal => (equal, less || greater),
        Comparison::Less => (less, equal || greater),
        Comparison::LessOrEqual => (less || equal, greater),
        Comparison::Greater => (greater, less || equal),
        Comparison::GreaterOrEqual => (greater || equal, less),
        Comparison::NotEqual => return compare(Comparison::Equal, left, right, ty).not(),
        Comparison::Distinct => return compare(Comparison::NotDistinct, left, right, ty).not(),
        Comparison::NotDistinct => {
            let true_ = equal || unordered || (left.has_nulls && right.has_nulls);
            return Outcomes { true_, false_: less || greater || unordered || null, null: false };
        }
    };
    Outcomes { true_, false_: false_ || unordered, null }
}

/// A match starts with what the pattern has before its first wildcard or escape.
fn like(text: &Extent, pattern: &[u8]) -> Outcomes {
    let prefix = pattern.split(|byte| b"%_\\".contains(byte)).next().unwrap_or_default();
    let could_match = text.bounds.as_ref().is_none_or(|(min, max)| {
        min.as_bytes().is_none_or(|min| min <= prefix || min.starts_with(prefix))
            && max.as_bytes().is_none_or(|max| prefix <= max)
    });
    Outcomes {
        true_: text.has_values && could_match,
        false_: text.has_values,
        null: text.has_nulls,
    }
}
