//! Numbers the groups of a loop by the codes of the columns that its keys read.

use std::sync::Arc;

use arrow::array::ArrayRef;
use nyala_expr::Column;

use crate::program::{Operation, Ref};
use crate::translate::Translator;
use crate::{Coded, Codes, Meaning};

/// Of all groups. More would miss the CPU's caches, and one long loop overlaps fewer misses than several short ones.
pub(crate) const MAX_WORDS: usize = (3 << 20) / size_of::<i64>();
/// Ranges whose keys need more than this many times their own places between them have too few in common.
const MAX_WIDENING: usize = 2;

/// The first is the fastest digit of a group's number.
pub(crate) struct Axes {
    axes: Vec<Axis>,
    pub group_count: usize,
}

/// Each code within the bounds has a digit, and NULL comes after them.
struct Axis {
    column: Column,
    /// It has no rows.
    values: Coded,
    span: usize,
    has_null: bool,
}

/// The axes that enclose the latest ranges of a thread.
#[derive(Default)]
pub(crate) struct Hull {
    axes: Option<Arc<Axes>>,
    /// Those that have left the sieve since it began, or since groups were last made for it.
    pub rows: usize,
}

impl Axes {
    /// `None` if they would have too many groups.
    pub fn of<'a>(columns: impl Iterator<Item = &'a (Column, &'a Coded)>) -> Option<Self> {
        let axis = |(column, coded): &(Column, &Coded)| {
            let values =
                Coded { codes: Codes::U8(Vec::new().into()), nulls: None, ..(*coded).clone() };
            Axis::new(column, values, coded.nulls.is_some())
        };
        Self::new(columns.map(axis).collect::<Option<_>>()?)
    }

    fn new(axes: Vec<Axis>) -> Option<Self> {
        let times =
            |count: usize, axis: &Axis| Some(count * axis.digits()).filter(|it| *it <= MAX_WORDS);
        Some(Self { group_count: axes.iter().try_fold(1, times)?, axes })
    }

    fn joined(&self, other: &Self) -> Option<Self> {
        Self::new(
            self.axes.iter().zip(&other.axes).map(|(a, b)| a.joined(b)).collect::<Option<_>>()?,
        )
    }

    /// The number of a row's group, if there are several. They must enclose the translator's columns.
    pub fn group(&self, out: &mut Translator) -> Option<Option<Ref>> {
        let (mut group, mut weight) = (None, 1);
        for axis in self.axes.iter().filter(|axis| axis.digits() > 1) {
            let own = out.column(axis.column.id)?.1;
            let first = match numbers_of(own).zip(numbers_of(&axis.values)) {
                Some((own, all)) => (own.least.abs_diff(all.least) / all.unit) as usize,
                None => 0,
            };
            let digit = out.digit_among(axis.column.id, first, axis.span)?;
            let part = out.with_parameter(Operation::Multiply, digit, weight as i64);
            group = Some(group.map_or(part, |sum| out.binary(Operation::Add, sum, part)));
            weight *= axis.digits();
        }
        Some(group)
    }

    /// Each column with its values in these groups.
    pub fn values(&self, groups: &[usize]) -> Vec<(Column, ArrayRef)> {
        let mut weight = 1;
        let values = |axis: &Axis| {
            let digits = axis.digits();
            let code = |group: &usize| axis.values.bounds.clone().nth(group / weight % digits);
            let codes = Vec::from_iter(groups.iter().map(code));
            weight *= digits;
            (axis.column.clone(), axis.values.values_of(&codes))
        };
        self.axes.iter().map(values).collect()
    }
}

impl Axis {
    fn new(column: &Column, values: Coded, has_null: bool) -> Option<Self> {
        Some(Self { column: column.clone(), span: values.span(MAX_WORDS)?, values, has_null })
    }

    fn digits(&self) -> usize {
        self.span + usize::from(self.has_null)
    }

    /// `None` unless a constant turns the codes of each into its digits.
    fn joined(&self, other: &Self) -> Option<Self> {
        let values = match (&self.values.meaning, &other.values.meaning) {
            (Meaning::Dictionary(a), Meaning::Dictionary(b)) => {
                (self.values.bounds == other.values.bounds && a == b)
                    .then(|| self.values.clone())?
            }
            _ => {
                let (a, b) = (numbers_of(&self.values)?, numbers_of(&other.values)?);
                let (base, unit) = (a.least.min(b.least), a.unit);
                (b.unit == unit && a.least.abs_diff(b.least).is_multiple_of(unit)).then(|| {
                    Coded {
                        meaning: Meaning::Numbers { base, unit },
                        bounds: 0..=a.greatest.max(b.greatest).abs_diff(base) / unit,
                        ..self.values.clone()
                    }
                })?
            }
        };
        Self::new(&self.column, values, self.has_null || other.has_null)
    }
}

impl Hull {
    /// Widens it to enclose a range, or begins anew with that. Its axes stay the same object unless they change.
    pub fn enclose(&mut self, range: &Arc<Axes>) -> Arc<Axes> {
        let joined = self.axes.as_ref().and_then(|axes| axes.joined(range));
        let axes = match self.axes.take().zip(joined) {
            Some((axes, joined)) if joined.group_count == axes.group_count => axes,
            Some((_, joined)) if joined.group_count <= range.group_count * MAX_WIDENING => {
                Arc::new(joined)
            }
            _ => {
                self.rows = 0;
                Arc::clone(range)
            }
        };
        Arc::clone(self.axes.insert(axes))
    }
}

struct Numbers {
    least: i64,
    greatest: i64,
    unit: u64,
}

fn numbers_of(coded: &Coded) -> Option<Numbers> {
    let Meaning::Numbers { base, unit } = coded.meaning else { return None };
    let value = |code: &u64| base.wrapping_add(code.wrapping_mul(unit) as i64);
    Some(Numbers { least: value(coded.bounds.start()), greatest: value(coded.bounds.end()), unit })
}
