//! Reduces the rows of one range to the states of an aggregation.
//!
//! Rows are grouped by the codes of the columns that the keys read, which index an array. The keys
//! themselves are computed afterwards, for the groups that have rows, so two may come out the same.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_expr::EmitTo;
use nyala_expr::{Column, Expr};
use nyala_functions::{Context, Number, Signature, grouped_accumulator};

use crate::compiler::Compiled;
use crate::program::{Argument, Fold, Operation, Program, Ref};
use crate::translate::{Evaluators, Translator};
use crate::{Coded, Compiler, Timing};

/// Larger ones take long to compile, and gain little for want of registers.
const MAX_NODES: usize = 400;

#[derive(Clone, Debug)]
pub struct Aggregation {
    keys: Vec<Expr>,
    calls: Vec<Call>,
}

#[derive(Clone, Debug)]
struct Call {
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

/// Starts the foldings of one thread.
pub struct Folder {
    aggregation: Arc<Aggregation>,
    evaluators: Evaluators,
    timing: Timing,
}

/// One range's groups so far.
pub struct Folding {
    program: Program,
    arguments: Vec<Argument>,
    kernel: Compiled,
    /// The first is the fastest digit of a group's number. Each with its number of digits.
    key_columns: Vec<(Column, Coded, usize)>,
    /// The place of the total that counts a group's rows.
    row_count: usize,
    /// For each call.
    totals: Vec<Totals>,
    group_count: usize,
    /// Empty until there is a row.
    groups: Vec<i64>,
}

#[derive(Clone, Copy)]
struct Totals {
    /// The places of a call's total, and of its count of values.
    places: [usize; 2],
    /// If the total is of a column's codes, the base and unit that make it one of its values.
    frame: Option<(i64, u64)>,
}

impl Folder {
    pub fn new(aggregation: Arc<Aggregation>, context: &Context, timing: Timing) -> Self {
        Self { aggregation, evaluators: Evaluators::new(context), timing }
    }

    /// For those of so many `rows` that meet the `conditions`. `None` if no loop suits these columns.
    pub fn start(
        &mut self,
        compiler: &Compiler,
        (columns, rows): (&[(Column, &Coded)], usize),
        conditions: &[Expr],
    ) -> Option<Folding> {
        let mut out = Translator::new(columns, rows, &mut self.evaluators);
        let (mut key_columns, mut group_count) = (Vec::new(), 1_usize);
        let read: Vec<_> = self.aggregation.keys.iter().flat_map(Expr::columns).collect();
        for (column, coded) in columns.iter().filter(|(column, _)| read.contains(&column.id)) {
            let (digit, digits) = out.digit(column.id)?;
            if digits > 1 {
                let part = out.with_parameter(Operation::Multiply, digit, group_count as i64);
                let sum = out.program.group.map(|sum| out.binary(Operation::Add, sum, part));
                out.program.group = sum.or(Some(part));
            }
            group_count = Some(group_count * digits).filter(|count| *count <= out.max_entries())?;
            key_columns.push((column.clone(), Coded::clone(coded), digits));
        }
        let mut passes = None;
        for condition in conditions {
            let term = out.term(condition)?;
            let holds = out.is(&term, true);
            passes = out.both(passes, Some(holds));
        }
        let row_count = out.count(passes);
        let totals = self.aggregation.calls.iter().map(|call| call.totals(&mut out, passes, rows));
        let totals = totals.collect::<Option<_>>()?;
        let Translator { program, arguments, .. } = out;
        let kernel = compiler.kernel(&program, &self.timing)?;
        let groups = Vec::new();
        Some(Folding {
            program,
            arguments,
            kernel,
            key_columns,
            row_count,
            totals,
            group_count,
            groups,
        })
    }

    /// The keys and states of the groups that have rows, and the number of those rows.
    pub fn finish(&mut self, folding: Folding) -> Result<Option<(Vec<ArrayRef>, usize)>> {
        let words = folding.program.words_per_group();
        let at = folding.program.offset_of(folding.row_count);
        let all = folding.groups.chunks(words).take(folding.group_count).enumerate();
        let (numbers, groups): (Vec<_>, Vec<_>) = all.filter(|(_, group)| group[at] > 0).unzip();
        if groups.is_empty() {
            return Ok(None);
        }
        let (mut values, mut weight) = (Vec::new(), 1);
        for (column, coded, digits) in &folding.key_columns {
            let code = |number: &usize| coded.bounds.clone().nth(number / weight % digits);
            values
                .push((column.clone(), coded.values_of(&Vec::from_iter(numbers.iter().map(code)))));
            weight *= digits;
        }
        let mut arrays = Vec::new();
        for key in &self.aggregation.keys {
            arrays.push(self.evaluators.evaluate(key, &values, groups.len())?);
        }
        for (call, totals) in self.aggregation.calls.iter().zip(&folding.totals) {
            arrays.extend(call.states(&folding.program, *totals, &groups));
        }
        Ok(Some((arrays, groups.iter().map(|group| group[at] as usize).sum())))
    }
}

impl Folding {
    /// What one call of [`Self::add`] should take, so that it ends soon.
    pub const MAX_ROWS: usize = 1 << 16;

    /// Whether its loop has been compiled.
    pub fn is_ready(&self) -> bool {
        self.kernel.get().is_some_and(Option::is_some)
    }

    pub fn size_bytes(&self) -> usize {
        let tables = self.arguments.iter().map(|argument| match argument {
            Argument::Table(entries) => entries.len(),
            _ => 0,
        });
        let groups = self.group_count.next_power_of_two() * self.program.words_per_group();
        (groups + tables.sum::<usize>()) * size_of::<i64>()
    }

    /// Takes some rows, or those `selected` among them. It must be ready.
    pub fn add(&mut self, rows: Range<usize>, selected: Option<&[u32]>) {
        let kernel = self.kernel.get().and_then(Option::as_ref).expect("the loop is compiled");
        if self.groups.is_empty() {
            let start = |(fold, _): &(Fold, Ref)| vec![fold.identity(); fold.words()];
            let group = Vec::from_iter(self.program.totals.iter().flat_map(start));
            self.groups = group.repeat(self.group_count.next_power_of_two());
        }
        kernel.run(&self.arguments, (rows, selected), &mut self.groups);
    }
}

impl Call {
    fn totals<'a>(
        &'a self,
        out: &mut Translator<'a>,
        passes: Option<Ref>,
        rows: usize,
    ) -> Option<Totals> {
        let counted = |count| Some(Totals { places: [count; 2], frame: None });
        let Some(argument) = &self.argument else { return counted(out.count(passes)) };
        if self.kind == Kind::Count
            && let Some(is_valid) = argument.as_column().and_then(|id| out.validity(id))
        {
            let counts = out.both(passes, is_valid);
            return counted(out.count(counts));
        }
        let (term, frame) = match argument.as_column().and_then(|id| out.narrow_codes(id)) {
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
                let most = bounds.start().abs().max(bounds.end().abs()) * rows as i128;
                let wraps = self.state_types[0] == DataType::Int64;
                if wraps || most <= i64::MAX.into() { Fold::Sum } else { Fold::WideSum }
            }
        };
        Some(Totals { places: [out.total(fold, term.value, counts), count], frame })
    }

    fn states(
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
