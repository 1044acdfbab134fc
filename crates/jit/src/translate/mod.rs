//! Expressions as the steps of a program, for columns whose bounds are known.

mod logic;
mod numbers;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::DataType;
use nyala_expr::{Column, ColumnId, Evaluator, Expr, Op, schema_of};
use nyala_functions::{Context, Number};
use nyala_types::{Type, Value};

use crate::program::{Argument, Fold, Operation, Program, Ref, Step};
use crate::{Coded, Meaning};

/// A table of results, or an array of groups, takes time for each entry, which the rows must win back.
pub(crate) const MIN_ROWS_PER_ENTRY: usize = 8;
const MIN_ENTRIES: usize = 64;
const MAX_ENTRIES: usize = 1 << 16;

/// The most entries of a table, or groups, that serve one range.
pub(crate) fn max_entries(rows: usize) -> usize {
    (rows / MIN_ROWS_PER_ENTRY).clamp(MIN_ENTRIES, MAX_ENTRIES)
}

/// An expression's value in a row.
#[derive(Clone)]
pub(crate) struct Term {
    /// Under a NULL too, it is within the bounds.
    pub value: Ref,
    /// `None` if it is never NULL.
    pub is_valid: Option<Ref>,
    /// `None` for a float.
    pub bounds: Option<RangeInclusive<i128>>,
}

/// Computes expressions by the vectorized path, each with an evaluator that is made once.
pub(crate) struct Evaluators {
    context: Context,
    by_expr: HashMap<Expr, Evaluator>,
}

impl Evaluators {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), by_expr: HashMap::new() }
    }

    pub fn evaluate(
        &mut self,
        expr: &Expr,
        inputs: &[(Column, ArrayRef)],
        rows: usize,
    ) -> nyala_functions::Result<ArrayRef> {
        let layout = expr.columns();
        let read =
            layout.iter().filter_map(|id| inputs.iter().find(|(column, _)| column.id == *id));
        let (columns, arrays): (Vec<_>, Vec<_>) = read.cloned().unzip();
        let evaluator = match self.by_expr.entry(expr.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Evaluator::new(expr, &layout, &self.context)?),
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(schema_of(&columns), arrays, &options)?;
        evaluator.evaluate(&batch)?.into_array(rows)
    }
}

/// Its methods give `None` for what a loop cannot do, or cannot be shown to do without an error.
pub(crate) struct Translator<'a> {
    pub program: Program,
    pub arguments: Vec<Argument>,
    columns: &'a [(Column, &'a Coded)],
    rows: usize,
    evaluators: &'a mut Evaluators,
    terms: Vec<(&'a Expr, Term)>,
    codes: Vec<(ColumnId, (Ref, Option<Ref>))>,
}

impl<'a> Translator<'a> {
    pub fn new(
        columns: &'a [(Column, &'a Coded)],
        rows: usize,
        evaluators: &'a mut Evaluators,
    ) -> Self {
        let (program, arguments, terms, codes) = Default::default();
        Self { program, arguments, columns, rows, evaluators, terms, codes }
    }

    pub fn step(&mut self, step: Step) -> Ref {
        place_of(&mut self.program.steps, step)
    }

    pub fn binary(&mut self, operation: Operation, a: Ref, b: Ref) -> Ref {
        self.step(Step::Binary(operation, a, b))
    }

    /// With a number that may be another in the next range, unless it changes nothing.
    pub fn with_parameter(&mut self, operation: Operation, value: Ref, number: i64) -> Ref {
        if number == i64::from(operation == Operation::Multiply) {
            return value;
        }
        let argument = self.argument(Argument::Number(number));
        let parameter = self.step(Step::Parameter { argument });
        self.binary(operation, value, parameter)
    }

    /// Of truths, each of which is `None` if it always holds.
    pub fn both(&mut self, a: Option<Ref>, b: Option<Ref>) -> Option<Ref> {
        match (a, b) {
            (Some(a), Some(b)) if a != b => Some(self.binary(Operation::And, a, b)),
            _ => a.or(b),
        }
    }

    /// A total of the value in the rows where `counts` holds. Gives its place.
    pub fn total(&mut self, fold: Fold, value: Ref, counts: Option<Ref>) -> usize {
        let value = counts.map_or(value, |test| {
            let mut otherwise = self.step(Step::Integer(fold.identity()));
            if fold.is_float() {
                otherwise = self.step(Step::FloatOfBits { bits: otherwise, is_single: false });
            }
            self.step(Step::Choose { test, then: value, otherwise })
        });
        place_of(&mut self.program.totals, (fold, value))
    }

    /// The number of such rows.
    pub fn count(&mut self, counts: Option<Ref>) -> usize {
        let each = counts.unwrap_or_else(|| self.step(Step::Integer(1)));
        self.total(Fold::Sum, each, None)
    }

    /// The row's place among `span` places, of which the column's least code has the `first`. NULL comes after them.
    pub fn digit_among(&mut self, id: ColumnId, first: usize, span: usize) -> Option<Ref> {
        let least = *self.column(id)?.1.bounds.start() as i64;
        let (code, is_valid) = self.code(id)?;
        let digit =
            self.with_parameter(Operation::Subtract, code, least.wrapping_sub(first as i64));
        let Some(is_valid) = is_valid else { return Some(digit) };
        // A NULL has the least code.
        let is_null = self.not(is_valid);
        let shift = self.with_parameter(Operation::Multiply, is_null, (span - first) as i64);
        Some(self.binary(Operation::Add, digit, shift))
    }

    /// Whether the row has a value in a column of any type, as a [`Term`] has it.
    pub fn validity(&mut self, id: ColumnId) -> Option<Option<Ref>> {
        match &self.column(id)?.1.meaning {
            Meaning::Dictionary(constant) if constant.null_count() > 0 => {
                Some(Some(self.step(Step::Integer(0))))
            }
            _ => Some(self.code(id)?.1),
        }
    }

    /// A column of numbers as its codes, with their base and unit, if the sum of them all fits a word.
    pub fn narrow_codes(&mut self, id: ColumnId) -> Option<(Term, (i64, u64))> {
        let coded = self.column(id)?.1;
        let Meaning::Numbers { base, unit } = coded.meaning else { return None };
        i64::try_from(coded.bounds.end().checked_mul(self.rows as u64)?).ok()?;
        let (value, is_valid) = self.code(id)?;
        let bounds = Some(i128::from(*coded.bounds.start())..=i128::from(*coded.bounds.end()));
        Some((Term { value, is_valid, bounds }, (base, unit)))
    }

    pub fn term(&mut self, expr: &'a Expr) -> Option<Term> {
        if let Some((_, known)) = self.terms.iter().find(|(known, _)| *known == expr) {
            return Some(known.clone());
        }
        let term = self.computed(expr).or_else(|| self.looked_up(expr))?;
        self.terms.push((expr, term.clone()));
        Some(term)
    }

    fn computed(&mut self, expr: &'a Expr) -> Option<Term> {
        match (&expr.op, &expr.args[..]) {
            (Op::Column(id), _) => self.read(*id),
            (Op::Literal(value), _) => self.literal(value, &expr.ty),
            (Op::Cast, [inner]) => self.cast(inner, &expr.ty),
            (Op::Call(name), [left, right]) => self.arithmetic(name, [left, right], &expr.ty),
            (Op::Compare(comparison), [left, right]) => self.compare(*comparison, [left, right]),
            (Op::In, [needle, list @ ..]) => self.membership(needle, list),
            (Op::And | Op::Or, terms) => self.connective(expr.op == Op::Or, terms),
            (Op::Not, [inner]) => self.negation(inner),
            (Op::IsNull, [inner]) => self.null_test(inner),
            (Op::Case, args) => self.case(args),
            (Op::Coalesce, args) => self.coalesce(args),
            _ => None,
        }
    }

    fn argument(&mut self, argument: Argument) -> usize {
        self.arguments.push(argument);
        self.arguments.len() - 1
    }

    pub fn column(&self, id: ColumnId) -> Option<&'a (Column, &'a Coded)> {
        self.columns.iter().find(|(column, _)| column.id == id)
    }

    /// With whether the row has a value.
    fn code(&mut self, id: ColumnId) -> Option<(Ref, Option<Ref>)> {
        if let Some((_, known)) = self.codes.iter().find(|(known, _)| *known == id) {
            return Some(*known);
        }
        let coded = self.column(id)?.1;
        let code = if coded.bounds == (0..=0) {
            Step::Integer(0)
        } else {
            let argument = self.argument(Argument::Codes(coded.codes.buffer().clone()));
            Step::Code { argument, width: coded.codes.width() }
        };
        let is_valid = coded.nulls.clone().map(|nulls| {
            let argument = self.argument(Argument::Validity(nulls));
            self.step(Step::IsValid { argument })
        });
        let read = (self.step(code), is_valid);
        self.codes.push((id, read));
        Some(read)
    }

    fn read(&mut self, id: ColumnId) -> Option<Term> {
        let (coded, (code, is_valid)) = (self.column(id)?.1, self.code(id)?);
        match coded.meaning {
            Meaning::Dictionary(_) => None,
            Meaning::Floats => {
                let is_single = coded.ty == DataType::Float32;
                let value = self.step(Step::FloatOfBits { bits: code, is_single });
                Some(Term { value, is_valid, bounds: None })
            }
            Meaning::Numbers { base, unit } => {
                let scaled = self.with_parameter(Operation::Multiply, code, unit as i64);
                let value = self.with_parameter(Operation::Add, scaled, base);
                let of = |code: &u64| i128::from(base) + i128::from(unit) * i128::from(*code);
                let bounds = of(coded.bounds.start())..=of(coded.bounds.end());
                Some(Term { value, is_valid, bounds: Some(bounds) })
            }
        }
    }

    fn literal(&mut self, value: &Value, ty: &Type) -> Option<Term> {
        let word = match *value {
            Value::Null => 0,
            Value::Boolean(truth) => truth.into(),
            Value::Int(number) | Value::Timestamp(number) => number,
            Value::Date(days) => days.into(),
            Value::Decimal(digits) => digits.try_into().ok()?,
            Value::Float(number) => number.to_bits() as i64,
            Value::Bytes(_) | Value::Nested(_) => return None,
        };
        let is_valid = value.is_null().then(|| self.step(Step::Integer(0)));
        let bits = self.step(Step::Integer(word));
        self.of_words(bits, &[word], is_valid, ty)
    }

    /// For a step that gives one of these words.
    fn of_words(
        &mut self,
        bits: Ref,
        words: &[i64],
        is_valid: Option<Ref>,
        ty: &Type,
    ) -> Option<Term> {
        if ty.is_floating_point() {
            let value = self.step(Step::FloatOfBits { bits, is_single: false });
            return Some(Term { value, is_valid, bounds: None });
        }
        let bounds = i128::from(*words.iter().min()?)..=i128::from(*words.iter().max()?);
        is_exact(ty).then_some(Term { value: bits, is_valid, bounds: Some(bounds) })
    }

    /// Any function of one column with few codes is computed ahead, for each of them.
    fn looked_up(&mut self, expr: &Expr) -> Option<Term> {
        let [id] = expr.columns()[..] else { return None };
        if !(is_exact(&expr.ty) || expr.ty.is_floating_point()) || expr.can_fail() {
            return None;
        }
        let (column, coded) = self.column(id)?;
        let span = coded.span(max_entries(self.rows))?;
        let (index, entries) =
            (self.digit_among(id, 0, span)?, span + usize::from(coded.nulls.is_some()));
        let inputs = [(column.clone(), coded.all_values(coded.nulls.is_some()))];
        let results = self.evaluators.evaluate(expr, &inputs, entries).ok()?;
        let mut words = words_of(&results)?;
        let is_valid = results.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
            (!nulls.inner()).set_indices().for_each(|entry| words[entry] = 0);
            self.look_up(nulls.iter().map(i64::from).collect(), index)
        });
        let bits = self.look_up(words.clone(), index);
        self.of_words(bits, &words, is_valid, &expr.ty)
    }

    fn look_up(&mut self, mut table: Vec<i64>, index: Ref) -> Ref {
        table.resize(table.len().next_power_of_two(), 0);
        let argument = self.argument(Argument::Table(table));
        self.step(Step::LookUp { argument, index })
    }
}

fn place_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// Whether its values are integers to a loop.
fn is_exact(ty: &Type) -> bool {
    ty.exact_digits().is_some() || matches!(ty, Type::Boolean | Type::Date | Type::Timestamp)
}

fn words_of(array: &ArrayRef) -> Option<Vec<i64>> {
    match array.data_type() {
        DataType::Boolean => Some(array.as_boolean().values().iter().map(i64::from).collect()),
        ty if ty.is_floating() => {
            Some(f64::values(array).iter().map(|value| value.to_bits() as i64).collect())
        }
        _ => i128::values(array).iter().map(|&value| value.try_into().ok()).collect(),
    }
}
