//! Medians, percentiles, histograms and box plots, exact or from a bounded number of bins.

mod summaries;
mod tally;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::Float64Type;
use datafusion_common::Result;
use nyala_types::{Field, Type, Value};

use self::summaries::{Numbers, rank_of};
use self::tally::{Bin, Rank, Tally};
use super::{Aggregate, Fold, Target};
use crate::{Argument, Builtin, Error, Signature};

const APPROXIMATE_BINS: usize = 4096;
const MAX_HISTOGRAM_BINS: i64 = 10_000;

const OF_SHARE: &str = "(DOUBLE, DOUBLE) -> DOUBLE";
const OF_SHARES: &str = "(DOUBLE, DOUBLE...) -> ARRAY";
const OF_BOX: &str = "(DOUBLE) -> STRUCT";
const OF_BINS: &str = "(DOUBLE, BIGINT) -> ARRAY";

pub(crate) const BUILTINS: &[Builtin] = &[
    Builtin::aggregate(&["median"], "(DOUBLE) -> DOUBLE", "The middle value, or the mean of two.", |it| of_numbers(it, percentile)),
    Builtin::aggregate(
        &["percentile_cont", "percentile"],
        "(DOUBLE, DOUBLE) -> DOUBLE; (DOUBLE, DOUBLE, BOOLEAN) -> DOUBLE",
        "The value at a share from 0 to 1, between two if need be; with TRUE, from the greatest down. \
         Also `percentile_cont(share) WITHIN GROUP (ORDER BY x [DESC])`.",
        |it| of_numbers(it, percentile),
    )
    .typed(take_shares),
    Builtin::aggregate(
        &["percentile_disc"],
        "(ANY, DOUBLE) -> ANY; (ANY, DOUBLE, BOOLEAN) -> ANY",
        "Like `percentile_cont`, but the first number, date or timestamp that reaches the share.",
        |it| Summarizing::<i128> { signature: it.clone(), summarize: discrete }.into_aggregate(),
    )
    .typed(|signature, args| match &args[0].ty {
        ty if ty.is_numeric() || matches!(ty, Type::Date | Type::Timestamp) => take_shares(signature, args),
        ty => Err(Error::Analysis(format!("percentile_disc() takes numbers, dates and timestamps, not {ty}"))),
    }),
    Builtin::aggregate(&["percentiles"], OF_SHARES, "An array with `percentile_cont` of each share.", |it| of_numbers(it, percentiles)).typed(type_percentiles),
    Builtin::aggregate(
        &["box_plot"],
        OF_BOX,
        "A struct of `minimum`, `lower_whisker`, `q1`, `median`, `q3`, `upper_whisker`, `maximum` and the \
         number of `outliers`. A whisker is the last value within 1.5 times `q3 - q1` of the box.",
        |it| of_numbers(it, box_plot),
    )
    .typed(type_box_plot),
    Builtin::aggregate(
        &["histogram_bins"],
        OF_BINS,
        "An array of up to 10,000 equal bins from the least finite value to the greatest, each a struct \
         of `low`, `high` and `count`. Only the last includes its `high`.",
        |it| of_numbers(it, histogram),
    )
    .typed(type_histogram),
    Builtin::aggregate(&["approx_median"], "(DOUBLE) -> DOUBLE", "`median` in bounded memory.", |it| of_numbers(it, percentile)),
    Builtin::aggregate(&["approx_percentile", "percentile_approx"], OF_SHARE, "`percentile_cont` in bounded memory.", |it| of_numbers(it, percentile)).typed(take_shares),
    Builtin::aggregate(&["approx_percentiles"], OF_SHARES, "`percentiles` in bounded memory.", |it| of_numbers(it, percentiles)).typed(type_percentiles),
    Builtin::aggregate(&["approx_box_plot"], OF_BOX, "`box_plot` in bounded memory.", |it| of_numbers(it, box_plot)).typed(type_box_plot),
    Builtin::aggregate(&["approx_histogram_bins"], OF_BINS, "`histogram_bins` in bounded memory.", |it| of_numbers(it, histogram)).typed(type_histogram),
];

fn take_shares(signature: &mut Signature, args: &[Argument]) -> crate::Result<()> {
    let share = |(arg, ty): (&Argument, &Type)| match (arg.constant.as_ref()?, &arg.ty) {
        (flag @ Value::Boolean(_), _) if *ty == Type::Boolean => Some(flag.clone()),
        (Value::Int(whole @ 0..=1), _) => Some(Value::Float(*whole as f64)),
        (Value::Float(share), _) => Some(Value::Float(*share)),
        (Value::Decimal(digits), Type::Decimal { scale, .. }) => {
            Some(Value::Float(crate::decimal::to_double(*scale)(*digits)))
        }
        _ => None,
    };
    let is_share =
        |value: &Value| !matches!(value, Value::Float(share) if !(0.0..=1.0).contains(share));
    let shares =
        args.iter().zip(&signature.parameters).skip(1).map(|arg| share(arg).filter(is_share));
    let refusal = || {
        Error::Analysis(format!("A share in {}() must be a literal from 0 to 1", signature.name))
    };
    signature.constants = shares.collect::<Option<_>>().ok_or_else(refusal)?;
    Ok(())
}

fn type_percentiles(signature: &mut Signature, args: &[Argument]) -> crate::Result<()> {
    signature.returns = Type::Array(Type::Double.into());
    take_shares(signature, args)
}

fn struct_of(numbers: &[&str], count: &str) -> Type {
    let numbers = numbers.iter().map(|name| Field::new(*name, Type::Double));
    Type::Struct(numbers.chain([Field::new(count, Type::BigInt)]).collect())
}

fn type_box_plot(signature: &mut Signature, _: &[Argument]) -> crate::Result<()> {
    signature.returns = struct_of(
        &["minimum", "lower_whisker", "q1", "median", "q3", "upper_whisker", "maximum"],
        "outliers",
    );
    Ok(())
}

fn type_histogram(signature: &mut Signature, args: &[Argument]) -> crate::Result<()> {
    let Some(count @ Value::Int(1..=MAX_HISTOGRAM_BINS)) = &args[1].constant else {
        return Err(Error::Analysis(format!(
            "The bins of {}() must be a constant from 1 to {MAX_HISTOGRAM_BINS}",
            signature.name
        )));
    };
    signature.constants = vec![count.clone()];
    signature.returns = Type::Array(struct_of(&["low", "high"], "count").into());
    Ok(())
}

/// With whether it counts from the greatest value.
fn share_of(signature: &Signature) -> (f64, bool) {
    let share =
        if let Some(Value::Float(share)) = signature.constants.first() { *share } else { 0.5 };
    (share, signature.constants.get(1) == Some(&Value::Boolean(true)))
}

fn percentile(signature: &Signature, bins: &[Bin<i64>]) -> Value {
    let (share, descends) = share_of(signature);
    Value::Float(Numbers(bins).percentile(if descends { 1.0 - share } else { share }))
}

fn percentiles(signature: &Signature, bins: &[Bin<i64>]) -> Value {
    let at_share = |share: &Value| {
        if let Value::Float(share) = share {
            Value::Float(Numbers(bins).percentile(*share))
        } else {
            Value::Null
        }
    };
    Value::Nested(signature.constants.iter().map(at_share).collect())
}

fn counted(numbers: &[f64], count: u64) -> Value {
    Value::Nested(
        numbers
            .iter()
            .copied()
            .map(Value::Float)
            .chain([Value::Int(count.cast_signed())])
            .collect(),
    )
}

fn box_plot(_: &Signature, bins: &[Bin<i64>]) -> Value {
    let (marks, outliers) = Numbers(bins).box_plot();
    counted(&marks, outliers)
}

fn histogram(signature: &Signature, bins: &[Bin<i64>]) -> Value {
    let bars = Numbers(bins).histogram(signature.constants[0].as_int().unwrap_or(1) as usize);
    Value::Nested(bars.into_iter().map(|(edges, count)| counted(&edges, count)).collect())
}

fn discrete(signature: &Signature, bins: &[Bin<i128>]) -> Value {
    let ((share, descends), count) = (share_of(signature), bins[bins.len() - 1].end);
    // A product such as 0.28 * 25 is a little above the whole number that is meant.
    let place =
        ((share * count as f64 * (1.0 - 2.0 * f64::EPSILON)).ceil() as u64).clamp(1, count) - 1;
    let place = if descends { count - 1 - place } else { place };
    let rank = bins[bins.partition_point(|bin| bin.end <= place)].low;
    match &signature.returns {
        Type::Date => Value::Date(rank as i32),
        Type::Timestamp => Value::Timestamp(rank as i64),
        Type::Decimal { .. } => Value::Decimal(rank),
        ty if ty.is_floating_point() => Value::Float(summaries::number_of(rank as i64)),
        _ => Value::Int(rank as i64),
    }
}

/// It is given at least one bin.
type Summarize<R> = fn(&Signature, &[Bin<R>]) -> Value;

#[derive(Clone, Debug)]
struct Summarizing<R> {
    signature: Signature,
    summarize: Summarize<R>,
}

fn of_numbers(signature: &Signature, summarize: Summarize<i64>) -> Aggregate {
    Summarizing { signature: signature.clone(), summarize }.into_aggregate()
}

impl<R> Summarizing<R> {
    fn max_bins(&self) -> usize {
        if self.signature.name.contains("approx") { APPROXIMATE_BINS } else { usize::MAX }
    }
}

/// `None` for a NULL or a NaN.
fn rank_at(column: &dyn Array, row: usize) -> Option<i128> {
    match Value::from_array(column, row) {
        Value::Int(value) | Value::Timestamp(value) => Some(value.into()),
        Value::Date(days) => Some(days.into()),
        Value::Decimal(digits) => Some(digits),
        Value::Float(number) => rank_of(number).map(i128::from),
        _ => None,
    }
}

impl<R: Rank> Fold for Summarizing<R> {
    type State = Tally<R>;
    const SLIDES: bool = false;

    fn update(&self, target: Target<Tally<R>>, arguments: &[ArrayRef]) -> Result<()> {
        let (column, max_bins) = (&arguments[0], self.max_bins());
        let add = |tally: &mut Tally<R>, rank: Option<R>| {
            rank.into_iter().for_each(|rank| tally.add(rank, 1, max_bins))
        };
        match column.as_primitive_opt::<Float64Type>() {
            Some(numbers) => target.add(
                self,
                numbers.values().iter().map(|it| R::from(rank_of(*it)?)),
                column.nulls(),
                add,
            ),
            None => target.add(
                self,
                (0..column.len()).map(|row| R::from(rank_at(column, row)?)),
                None,
                add,
            ),
        }
        Ok(())
    }

    fn combine(&self, tally: &mut Tally<R>, later: &Tally<R>) {
        tally.merge(later, self.max_bins());
    }

    fn save(&self, tallies: &[Tally<R>]) -> Vec<ArrayRef> {
        vec![Arc::new(BinaryViewArray::from_iter_values(tallies.iter().map(Tally::save)))]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<Tally<R>> {
        columns[0].as_binary_view().bytes_iter().map(Tally::load).collect()
    }

    fn finish(&self, tallies: &[Tally<R>]) -> Result<ArrayRef> {
        let summary = |tally: &Tally<R>| match &tally.bins(self.max_bins())[..] {
            [] => Value::Null,
            bins => (self.summarize)(&self.signature, bins),
        };
        Ok(self.signature.returns.array_of(&Vec::from_iter(tallies.iter().map(summary))))
    }

    /// Finishing takes a copy, and its bins.
    fn heap_bytes(tally: &Tally<R>) -> usize {
        3 * tally.heap_bytes()
    }
}
