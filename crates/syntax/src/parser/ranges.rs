//! Range partitions, as Impala writes them for Kudu: `PARTITION 10 <= VALUES < 20`.

use std::ops::Bound;

use super::{Parser, Result};
use crate::ast::{Expr, Ident};
use crate::display::Precedence;
use crate::statement::{RangePartitions, RangeSpec};

#[derive(Clone, Copy)]
struct Inequality {
    is_less: bool,
    is_strict: bool,
}

impl Parser<'_> {
    /// What follows PARTITION BY RANGE. With no columns, they are those of the table's `key`.
    pub(super) fn range_partitions(&mut self, key: Option<&[Ident]>) -> Result<RangePartitions> {
        let mut columns =
            match key.filter(|_| self.ahead(1).is("PARTITION") && !self.ahead(2).is(")")) {
                Some(key) => key.to_vec(),
                None => self.parenthesized_list(Self::name)?,
            };
        if let Some(second) = columns.get(1) {
            return Err(self.error_at(second.at, "ranges are of one column"));
        }
        let ranges =
            if self.sees("(") { self.parenthesized_list(Self::range)? } else { Vec::new() };
        Ok(RangePartitions { column: columns.remove(0), ranges })
    }

    pub(super) fn range(&mut self) -> Result<RangeSpec> {
        self.expect("PARTITION")?;
        let mut range =
            RangeSpec { lower: Bound::Unbounded, upper: Bound::Unbounded, at: self.peek().at };
        if self.eat_phrase(&["VALUE", "="])? {
            range.lower = Bound::Included(self.bound()?);
            return Ok(RangeSpec { upper: range.lower.clone(), ..range });
        }
        if self.eat("UNBOUNDED") {
            return Ok(range);
        }
        if !self.sees("VALUES") {
            let value = self.bound()?;
            let before = self.inequality().ok_or_else(|| self.unexpected())?;
            self.narrow(&mut range, Inequality { is_less: !before.is_less, ..before }, value)?;
        }
        self.expect("VALUES")?;
        match self.inequality() {
            Some(after) => {
                let value = self.bound()?;
                self.narrow(&mut range, after, value)?;
            }
            None if matches!(
                (&range.lower, &range.upper),
                (Bound::Unbounded, Bound::Unbounded)
            ) =>
            {
                return Err(self.unexpected());
            }
            None => {}
        }
        Ok(range)
    }

    pub(super) fn bound(&mut self) -> Result<Expr> {
        self.expr_above(Precedence::Comparison)
    }

    fn inequality(&mut self) -> Option<Inequality> {
        let is_less = self.eat_choice(&[("<", true), (">", false)])?;
        Some(Inequality { is_less, is_strict: !self.eat("=") })
    }

    /// To the values that stand in this relation to `value`.
    fn narrow(&self, range: &mut RangeSpec, relation: Inequality, value: Expr) -> Result<()> {
        let side = if relation.is_less { &mut range.upper } else { &mut range.lower };
        if !matches!(side, Bound::Unbounded) {
            return Err(self.error_at(value.at, "a range has one lower and one upper bound"));
        }
        *side = if relation.is_strict { Bound::Excluded(value) } else { Bound::Included(value) };
        Ok(())
    }
}
