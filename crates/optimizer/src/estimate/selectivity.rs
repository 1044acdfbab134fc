//! The share of rows that a predicate keeps. Columns are taken to be independent, and uniform
//! unless their distribution is known.

use std::collections::BTreeMap;

use nyala_expr::{Column, ColumnId, Expr, Op};
use nyala_functions::Comparison;
use nyala_types::Value;

use super::distribution::{is_cheap, share_passing};
use super::{Estimator, position};

/// For `<` and its like, where the values are unknown.
const INEQUALITY_SHARE: f64 = 1.0 / 3.0;
/// For a pattern, or any other test that says nothing about itself.
const OPAQUE_SHARE: f64 = 0.1;

const MAX_TRIED_TERMS: usize = 64;

/// Bounds that terms put on columns whose range is known.
type Bounds = BTreeMap<ColumnId, (f64, f64)>;

impl Estimator {
    /// The rows that pass `terms`. Narrows the estimates of `columns` to match.
    pub(super) fn filter(&mut self, terms: &[Expr], rows: f64, columns: &[Column]) -> f64 {
        let share = self.share_of_all(terms, rows);
        let mut kept_values: BTreeMap<ColumnId, Vec<Expr>> = BTreeMap::new();
        for term in terms {
            if let [id] = term.columns()[..] {
                kept_values.entry(id).or_default().push(term.clone());
            }
        }
        // A test of one column removes whole values of it, which a random sample would not.
        let distinct_limits: Vec<_> = (kept_values.iter())
            .map(|(id, terms)| {
                (*id, self.columns[id].distinct * self.share_if_uniform(terms, rows))
            })
            .collect();
        let bounds = self.bounds(terms).0;
        self.sample(columns, rows, share);
        for (id, limit) in distinct_limits {
            self.distributions.remove(&id);
            self.columns.entry(id).and_modify(|estimate| {
                estimate.distinct = estimate.distinct.min(limit).max(1.0);
                estimate.range = bounds.get(&id).copied().or(estimate.range);
                estimate.null_share = 0.0;
            });
        }
        rows * share
    }

    pub(crate) fn share_of_all(&self, terms: &[Expr], rows: f64) -> f64 {
        let (mut by_column, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for term in terms {
            match term.columns()[..] {
                _ if terms.len() > MAX_TRIED_TERMS => others.push(term.clone()),
                [id] if self.distributions.contains_key(&id) && is_cheap(term) => {
                    by_column.entry(id).or_default().push(term.clone());
                }
                _ => others.push(term.clone()),
            }
        }
        let measured = by_column.into_iter().map(|(id, terms)| {
            let ((column, distribution), null_share) =
                (&self.distributions[&id], self.columns[&id].null_share);
            let if_uniform = self.share_if_uniform(&terms, rows);
            let of_values = (if_uniform / (1.0 - null_share).max(f64::EPSILON)).min(1.0);
            share_passing(&Expr::and(terms), column, distribution, null_share, of_values)
                .unwrap_or(if_uniform)
        });
        measured.product::<f64>() * self.share_if_uniform(&others, rows)
    }

    fn share_if_uniform(&self, terms: &[Expr], rows: f64) -> f64 {
        let (bounds, others) = self.bounds(terms);
        let within_bounds = bounds.iter().map(|(id, (low, high))| {
            let column = &self.columns[id];
            let (min, max) = column.range.unwrap_or((*low, *high));
            let step = (max - min).max(f64::EPSILON) / column.distinct;
            ((high - low).max(0.0) + step) / (max - min + step) * (1.0 - column.null_share)
        });
        within_bounds.chain(others.iter().map(|term| self.share_of(term, rows))).product()
    }

    /// Two ends of one range are not independent, so they are gathered first.
    fn bounds<'a>(&self, terms: &'a [Expr]) -> (Bounds, Vec<&'a Expr>) {
        let (mut bounds, mut others) = (Bounds::new(), Vec::new());
        for term in terms {
            if let (Op::Compare(comparison), [operand, limit]) = (&term.op, &term.args[..])
                && let Some(id) = operand.as_column()
                && let Some(range) = self.columns[&id].range
                && let Some(limit) = limit.as_literal().and_then(|value| position(value, &limit.ty))
                && let Some(is_upper) = is_upper_bound(*comparison)
            {
                let (low, high) = bounds.entry(id).or_insert(range);
                if is_upper {
                    *high = high.min(limit).max(*low)
                } else {
                    *low = low.max(limit).min(*high)
                }
            } else {
                others.push(term);
            }
        }
        (bounds, others)
    }

    fn share_of(&self, term: &Expr, rows: f64) -> f64 {
        let equal_share = |values: f64| {
            let operand = self.of(&term.args[0], rows);
            let distinct = term.args[1..]
                .iter()
                .take(1)
                .map(|e| self.of(e, rows).distinct)
                .fold(operand.distinct, f64::max);
            // A computed value may have far fewer values than its columns, as `year(day)` does.
            let floor = if term.args.iter().any(|arg| matches!(arg.op, Op::Call(_) | Op::User(_))) {
                0.01
            } else {
                0.0
            };
            (values * (1.0 / distinct).max(floor)).min(1.0) * (1.0 - operand.null_share)
        };
        let share = match &term.op {
            Op::Literal(value) => f64::from(*value == Value::Boolean(true)),
            Op::And => self.share_of_all(&term.args, rows),
            Op::Or => {
                let share = match term.args.len() {
                    ..=MAX_TRIED_TERMS => Self::share_of_all,
                    _ => Self::share_if_uniform,
                };
                let branches =
                    term.args.iter().map(|branch| share(self, std::slice::from_ref(branch), rows));
                1.0 - branches.map(|share| 1.0 - share).product::<f64>()
            }
            Op::Not => 1.0 - self.share_of(&term.args[0], rows),
            Op::IsNull => self.of(&term.args[0], rows).null_share.max(0.01),
            Op::In => equal_share(term.args.len() as f64 - 1.0),
            Op::Compare(Comparison::Equal | Comparison::NotDistinct) => equal_share(1.0),
            Op::Compare(Comparison::NotEqual | Comparison::Distinct) => {
                (1.0 - equal_share(1.0)).max(0.5)
            }
            Op::Compare(_) => INEQUALITY_SHARE,
            Op::Column(_) => 0.5,
            Op::Cast
            | Op::Call(_)
            | Op::User(_)
            | Op::Case
            | Op::Coalesce
            | Op::Field(_)
            | Op::DropParts
            | Op::Hold
            | Op::Held
            | Op::RowId => OPAQUE_SHARE,
        };
        share.clamp(0.0, 1.0)
    }
}

fn is_upper_bound(comparison: Comparison) -> Option<bool> {
    match comparison {
        Comparison::Less | Comparison::LessOrEqual => Some(true),
        Comparison::Greater | Comparison::GreaterOrEqual => Some(false),
        _ => None,
    }
}
