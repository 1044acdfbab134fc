//! The aggregations that a loop can compute: the totals that each call keeps, and the states that they become.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion_expr::EmitTo;
use nyala_expr::Expr;
use nyala_functions::{Number, Signature, grouped_accumulator};

use crate::program::{Fold, Program, Ref};
use crate::translate::Translator;

/// Larger ones take long to compile, and gain little for want of registers.
const MAX_NODES: usize = 400;

#[derive(Clone, Debug)]
pub struct Aggregation {
    pub(crate) keys: Vec<Expr>,
    pub(crate) calls: Vec<Call>,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    kind: Kind,
    argument: Option<Expr>,
    /// The first has the total, and the second, if there is one, the count.
    state_types: Vec<DataType>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Count,
    Sum,
    Least,
    Greatest,
}

impl Aggregation {
    /// `None` if no loop could compute it.
    pub fn new(keys: Vec<Expr>, calls: Vec<(&Signature, Vec<Expr>)>) -> Option<Self> {
        let call = |(function, mut args): (&Signature, Vec<Expr>)| {
            let kind = match &*function.name {
                "count" => Kind::Count,
                "sum" | "avg" | nyala_functions::PARTIAL_SUM => Kind::Sum,
                "min" if !function.returns.is_string() => Kind::Least,
                "max" if !function.returns.is_string() => Kind::Greatest,
                _ => return None,
            };
            let states = grouped_accumulator(function).ok()?.0.state(EmitTo::All).ok()?;
            let state_types = states.iter().map(|state| state.data_type().clone()).collect();
            (args.len() <= 1).then(|| Call { kind, argument: args.pop(), state_types })
        };
        let aggregation = Self { keys, calls: calls.into_iter().map(call).collect::<Option<_>>()? };
        let has_output = aggregation.keys.len() + aggregation.calls.len() > 0;
        (has_output && Self::is_worth_compiling(aggregation.exprs())).then_some(aggregation)
    }

    pub fn is_worth_compiling<'a>(mut exprs: impl Iterator<Item = &'a Expr>) -> bool {
        let add = |nodes, expr: &Expr| Some(nodes + expr.size()).filter(|_| !expr.is_volatile());
        exprs.try_fold(0, add).is_some_and(|nodes| nodes <= MAX_NODES)
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.keys.iter().chain(self.calls.iter().filter_map(|call| call.argument.as_ref()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Totals {
    /// The places of a call's total, and of its count of values.
    places: [usize; 2],
    /// If the total is of a column's codes, the base and unit that make it one of its values.
    frame: Option<(i64, u64)>,
}

/// The rows whose totals lie in the same words.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    OneRange {
        rows: usize,
    },
    /// A code may mean another value in each, so the totals are of values.
    ManyRanges,
}

impl Reach {
    pub fn max_rows(self) -> usize {
        match self {
            Self::OneRange { rows } => rows,
            // The sums of values of up to 35 bits then fit a word.
            Self::ManyRanges => 1 << 28,
        }
    }
}

impl Call {
    pub fn totals<'a>(
        &'a self,
        out: &mut Translator<'a>,
        passes: Option<Ref>,
        reach: Reach,
    ) -> Option<Totals> {
        let counted = |count| Some(Totals { places: [count; 2], frame: None });
        let Some(argument) = &self.argument else { return counted(out.count(passes)) };
        if self.kind == Kind::Count
            && let Some(is_valid) = argument.as_column().and_then(|id| out.validity(id))
        {
            let counts = out.both(passes, is_valid);
            return counted(out.count(counts));
        }
        let column = argument.as_column().filter(|_| reach != Reach::ManyRanges);
        let (term, frame) = match column.and_then(|id| out.narrow_codes(id)) {
            Some((codes, frame)) => (codes, Some(frame)),
            None => (out.term(argument)?, None),
        };
        let counts = out.both(passes, term.is_valid);
        let count = out.count(counts);
        let fold = match (self.kind, term.bounds) {
            (Kind::Count, _) => return counted(count),
            (Kind::Least, None) => Fold::FloatLeast,
            (Kind::Least, Some(_)) => Fold::Least,
            (Kind::Greatest, None) => Fold::FloatGreatest,
            (Kind::Greatest, Some(_)) => Fold::Greatest,
            (Kind::Sum, None) => Fold::FloatSum,
            (Kind::Sum, Some(bounds)) => {
                let most = bounds.start().abs().max(bounds.end().abs()) * reach.max_rows() as i128;
                let wraps = self.state_types[0] == DataType::Int64;
                if wraps || most <= i64::MAX.into() { Fold::Sum } else { Fold::WideSum }
            }
        };
        Some(Totals { places: [out.total(fold, term.value, counts), count], frame })
    }

    pub fn states(
        &self,
        program: &Program,
        Totals { places: [total, count], frame }: Totals,
        groups: &[&[i64]],
    ) -> Vec<ArrayRef> {
        let word = |at: usize| groups.iter().map(move |group| group[at]);
        let counts = || word(program.offset_of(count));
        let nulls =
            (self.kind != Kind::Count).then(|| NullBuffer::from_iter(counts().map(|it| it > 0)));
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let (at, ty) = (program.offset_of(total), &self.state_types[0]);
        let totals = match program.totals[total].0 {
            fold if let Some((base, unit)) = frame => {
                let value = |(codes, count): (i64, i64)| {
                    let bases = if fold == Fold::Sum { count } else { 1 };
                    let codes = if count > 0 { codes } else { 0 };
                    i128::from(base) * i128::from(bases) + i128::from(unit) * i128::from(codes)
                };
                let values = word(at).zip(counts()).map(value);
                match fold == Fold::Sum && *ty != DataType::Int64 {
                    true => i128::array(values.collect(), nulls, ty),
                    false => i64::array(values.map(|it| it as i64).collect(), nulls, ty),
                }
            }
            Fold::WideSum => {
                let wide =
                    |(low, high): (i64, i64)| i128::from(high) << 64 | i128::from(low as u64);
                i128::array(word(at).zip(word(at + 1)).map(wide).collect(), nulls, ty)
            }
            fold if fold.is_float() => {
                f64::array(word(at).map(|bits| f64::from_bits(bits as u64)).collect(), nulls, ty)
            }
            _ if *ty == DataType::Boolean => {
                Arc::new(BooleanArray::new(word(at).map(|truth| truth == 1).collect(), nulls))
            }
            _ => i64::array(word(at).collect(), nulls, ty),
        };
        let counts = self.state_types.get(1).map(|ty| i64::array(counts().collect(), None, ty));
        [totals].into_iter().chain(counts).collect()
    }
}
