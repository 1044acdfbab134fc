//! Estimates how many rows each operator gives, from row counts, distinct counts and ranges.
//!
//! Operators are estimated from the leaves up. A column travels along one path, so one record for
//! each will do: it describes the column as of the last operator that it passed.

mod distribution;
mod join;
mod selectivity;

use std::collections::HashMap;
use std::sync::Arc;

use nyala_catalog::Distribution;
use nyala_expr::{Column, ColumnId, Expr, Op};
use nyala_plan::{Operator, Plan, Scan};
use nyala_types::{Type, Value};

pub(crate) use join::JoinEstimate;

/// The assumed length of a string that nobody has measured.
const DEFAULT_STRING_BYTES: f64 = 20.0;
/// The assumed length of an array or map.
const DEFAULT_ELEMENTS: f64 = 10.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ColumnEstimate {
    pub distinct: f64,
    /// The distinct values before any filter: the pool that the remaining ones were drawn from.
    pub domain: f64,
    null_share: f64,
    range: Option<(f64, f64)>,
    /// Before any filter.
    whole_range: Option<(f64, f64)>,
    bytes: f64,
    source: Source,
}

/// The table that a column comes from. Its columns together have no more combinations than it
/// has rows, however many each has alone.
#[derive(Clone, Copy, Debug)]
struct Source {
    id: u32,
    all_rows: f64,
    remaining_rows: f64,
}

#[derive(Default)]
pub(crate) struct Estimator {
    columns: HashMap<ColumnId, ColumnEstimate>,
    /// Of the columns that have been neither filtered nor grouped since their scans.
    distributions: HashMap<ColumnId, (Column, Arc<Distribution>)>,
    /// The rows of each shared plan estimated so far.
    pub shared_rows: Vec<f64>,
    source_count: u32,
}

impl ColumnEstimate {
    fn unknown(ty: &Type, source: Source) -> Self {
        let is_bytes = ty.is_string() || *ty == Type::Binary;
        let distinct = source.all_rows.min(if *ty == Type::Boolean { 2.0 } else { f64::MAX });
        let bytes = ty.width_bytes() as f64 + if is_bytes { DEFAULT_STRING_BYTES } else { 0.0 };
        Self {
            distinct,
            domain: distinct,
            null_share: 0.0,
            range: None,
            whole_range: None,
            bytes,
            source,
        }
    }

    /// How many of its values before any filter lie in the other's range; 1 if that is not known.
    /// A fact table may hold only some of a dimension's keys in that range, but a filter of the
    /// dimension picks from all.
    fn domain_within(&self, other: &Self) -> f64 {
        let Some(((low, high), (other_low, other_high))) = self.whole_range.zip(other.whole_range)
        else {
            return 1.0;
        };
        let overlap = high.min(other_high) - low.max(other_low);
        if high > low { self.domain * (overlap / (high - low)).max(0.0) } else { 1.0 }
    }

    /// The same column once only `rows` rows are left.
    pub fn within(mut self, rows: f64) -> Self {
        self.distinct = self.distinct.min(rows).max(1.0);
        self.source.remaining_rows = self.source.remaining_rows.min(rows);
        self
    }
}

impl Estimator {
    /// Estimates one operator, whose inputs have been estimated.
    pub fn estimate(&mut self, plan: &mut Plan) {
        let input_rows = plan.inputs.first().map_or(0.0, |input| input.estimated_rows);
        let rows = match &plan.operator {
            Operator::Scan(scan) => {
                let rows = self.scan(scan);
                self.filter(&scan.predicates, rows, &plan.columns())
            }
            Operator::Values { columns, rows } => self.new_source(columns, rows.len() as f64),
            Operator::Shared { index, columns } => self.read_shared(*index, columns),
            Operator::Filter(terms) => self.filter(terms, input_rows, &plan.columns()),
            Operator::Compute(columns) => {
                for (id, expr) in columns {
                    self.columns.insert(*id, self.of(expr, input_rows));
                }
                input_rows
            }
            Operator::Expand { columns, variants } => {
                for (index, column) in columns.iter().enumerate() {
                    let values =
                        variants.iter().map(|variant| self.of(&variant[index], input_rows));
                    let mut merged = merge(values);
                    merged.distinct += 1.0;
                    merged.source.remaining_rows *= variants.len() as f64;
                    self.columns.insert(column.id, merged);
                }
                input_rows * variants.len() as f64
            }
            Operator::Unnest(_) => {
                self.new_source(&plan.operator.defined_columns(), input_rows * DEFAULT_ELEMENTS)
            }
            Operator::Parent(columns) => {
                for (column, source) in columns {
                    self.columns.insert(column.id, self.columns[source]);
                }
                self.columns[&columns[0].1].distinct
            }
            Operator::Join(_) => self.join(plan),
            Operator::Aggregate { keys, .. } => {
                keys.iter().for_each(|key| drop(self.distributions.remove(&key.id)));
                self.new_source(&plan.operator.defined_columns(), self.groups(keys, input_rows))
            }
            Operator::Window(_) => self.new_source(&plan.operator.defined_columns(), input_rows),
            Operator::Sort(_) => input_rows,
            Operator::Limit { offset, count } => {
                (input_rows - *offset as f64).min(count.map_or(f64::MAX, |count| count as f64))
            }
            Operator::Union { columns, sources } => {
                let rows = plan.inputs.iter().map(|input| input.estimated_rows).sum();
                let source = self.source(rows);
                for (index, column) in columns.iter().enumerate() {
                    let merged = merge(sources.iter().map(|ids| self.columns[&ids[index]]));
                    self.columns.insert(column.id, ColumnEstimate { source, ..merged });
                }
                rows
            }
        };
        plan.estimated_rows = if plan.is_empty() { 0.0 } else { rows.clamp(1.0, 1e30) };
    }

    /// Estimates all the operators of a plan, from its leaves up.
    pub fn estimate_all(&mut self, plan: &mut Plan) {
        plan.walk_up_mut(&mut |plan| self.estimate(plan));
    }

    pub fn groups(&self, keys: &[Column], rows: f64) -> f64 {
        let keys = keys.iter().map(|key| self.of(&key.expr(), rows));
        combinations(keys, |key| (key.distinct, key.source.remaining_rows)).min(rows).max(1.0)
    }

    /// An expression over `rows` rows has no more values than its columns have combinations.
    pub fn of(&self, expr: &Expr, rows: f64) -> ColumnEstimate {
        let rows = rows.max(1.0);
        match &expr.op {
            Op::Column(id) => return self.columns[id].within(rows),
            Op::Cast if expr.ty.is_numeric() && expr.args[0].ty.is_numeric() => {
                return self.of(&expr.args[0], rows);
            }
            _ => {}
        }
        let inputs: Vec<_> =
            expr.columns().iter().map(|id| self.columns[id].within(rows)).collect();
        let no_table = Source { id: 0, all_rows: f64::MAX, remaining_rows: f64::MAX };
        let unknown =
            ColumnEstimate::unknown(&expr.ty, inputs.first().map_or(no_table, |i| i.source));
        let product = |of: fn(&ColumnEstimate) -> f64| {
            inputs.iter().map(of).product::<f64>().min(unknown.domain)
        };
        let distinct = if expr.is_volatile() { rows } else { product(|input| input.distinct) };
        ColumnEstimate { distinct, domain: product(|input| input.domain), ..unknown }.within(rows)
    }

    /// Of the columns that `expr` reads, where those are known.
    pub fn bytes_read(&self, expr: &Expr) -> f64 {
        let bytes =
            |id| self.columns.get(id).map_or(DEFAULT_STRING_BYTES * 4.0, |column| column.bytes);
        expr.columns().iter().map(bytes).sum()
    }

    pub fn row_bytes(&self, plan: &Plan) -> f64 {
        plan.columns().iter().map(|column| self.columns[&column.id].bytes).sum()
    }

    fn scan(&mut self, scan: &Scan) -> f64 {
        let rows = (scan.statistics.row_count as f64).max(1.0);
        let source = self.source(rows);
        for (column, index) in &scan.columns {
            let mut estimate = ColumnEstimate::unknown(&column.ty, source);
            if let Some(known) = scan.statistics.columns.get(&scan.table.column_at(*index).name) {
                let position = |value: &Option<Value>| position(value.as_ref()?, &column.ty);
                estimate.range = position(&known.min).zip(position(&known.max));
                estimate.whole_range = estimate.range;
                estimate.null_share =
                    known.null_count.map_or(0.0, |nulls| (nulls as f64 / rows).min(1.0));
                estimate.distinct =
                    known.distinct_count.map_or(estimate.distinct, |n| (n as f64).clamp(1.0, rows));
                estimate.domain = estimate.distinct;
                let distribution = known.distribution.clone();
                self.distributions
                    .extend(distribution.map(|known| (column.id, (column.clone(), known))));
                if let Some(bytes) = known.average_bytes.filter(|_| column.ty.is_string()) {
                    estimate.bytes = column.ty.width_bytes() as f64 + bytes;
                }
            }
            self.columns.insert(column.id, estimate);
        }
        rows
    }

    /// Each reader gets tables of its own, as a second scan would.
    fn read_shared(&mut self, index: usize, columns: &[(Column, ColumnId)]) -> f64 {
        let mut renumbered = HashMap::new();
        for (column, source) in columns {
            let mut estimate = self.columns[source];
            let id = renumbered.entry(estimate.source.id).or_insert_with(|| self.source(0.0).id);
            estimate.source.id = *id;
            self.columns.insert(column.id, estimate);
        }
        self.shared_rows[index]
    }

    fn new_source(&mut self, columns: &[Column], rows: f64) -> f64 {
        let source = self.source(rows.max(1.0));
        self.columns.extend(columns.iter().map(|c| (c.id, ColumnEstimate::unknown(&c.ty, source))));
        rows
    }

    fn source(&mut self, rows: f64) -> Source {
        self.source_count += 1;
        Source { id: self.source_count, all_rows: rows, remaining_rows: rows }
    }

    /// Thins out `columns` as if a random `share` of `rows` rows were kept.
    fn sample(&mut self, columns: &[Column], rows: f64, share: f64) {
        let survivors =
            |count: f64| count * (1.0 - (1.0 - share.min(1.0)).powf((rows / count).max(1.0)));
        for column in columns {
            self.columns.entry(column.id).and_modify(|estimate| {
                *estimate = estimate.within(rows);
                estimate.distinct = survivors(estimate.distinct).max(1.0);
                estimate.source.remaining_rows = survivors(estimate.source.remaining_rows).max(1.0);
            });
        }
    }
}

/// One column that takes its values from several, which are assumed to overlap.
fn merge(parts: impl Iterator<Item = ColumnEstimate>) -> ColumnEstimate {
    let widest = |a: ColumnEstimate, b: ColumnEstimate| {
        let hull = |(a, b): ((f64, f64), (f64, f64))| (a.0.min(b.0), a.1.max(b.1));
        let (range, whole_range) =
            (a.range.zip(b.range).map(hull), a.whole_range.zip(b.whole_range).map(hull));
        let larger = if a.distinct >= b.distinct { a } else { b };
        ColumnEstimate { domain: a.domain.max(b.domain), range, whole_range, ..larger }
    };
    parts.reduce(widest).expect("a union or expansion has at least one part")
}

/// The combinations of some columns' values. `count` gives a column's values and its table's rows.
fn combinations(
    columns: impl Iterator<Item = ColumnEstimate>,
    count: impl Fn(&ColumnEstimate) -> (f64, f64),
) -> f64 {
    let mut by_source: Vec<(u32, f64)> = Vec::new();
    for column in columns {
        let (values, rows) = count(&column);
        match by_source.iter_mut().find(|(id, _)| *id == column.source.id) {
            Some((_, product)) => *product = (*product * values).min(rows.max(*product)),
            None => by_source.push((column.source.id, values)),
        }
    }
    by_source.iter().map(|(_, product)| product).product()
}

/// A value's place on the number line, if its type has one.
fn position(value: &Value, ty: &Type) -> Option<f64> {
    match value {
        Value::Int(value) | Value::Timestamp(value) => Some(*value as f64),
        Value::Date(days) => Some(f64::from(*days)),
        Value::Float(value) => value.is_finite().then_some(*value),
        Value::Decimal(digits) => Some(*digits as f64 / 10_f64.powi(ty.exact_digits()?.1.into())),
        Value::Null | Value::Boolean(_) | Value::Bytes(_) | Value::Nested(_) => None,
    }
}
