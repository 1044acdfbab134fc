//! `sum` and `avg`, which read each width of number as it is stored.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use super::Aggregate;
use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use datafusion_common::Result;
use nyala_types::Type;

use super::fold::{Fold, Target};
use crate::{Argument, Error, Number, Signature};

/// The least scale of an average of decimals.
const MIN_AVERAGE_SCALE: u8 = 6;

/// A wide total that has overflowed. No decimal has this value, and adding to it keeps it.
const OVERFLOWED: i128 = i128::MIN;

pub fn type_sum(signature: &mut Signature, _: &[Argument]) -> crate::Result<()> {
    if let Type::Decimal { scale, .. } = signature.parameters[0] {
        signature.returns = Type::Decimal { precision: Type::MAX_PRECISION, scale };
    }
    Ok(())
}

pub fn type_average(signature: &mut Signature, args: &[Argument]) -> crate::Result<()> {
    if args[0].ty.is_string() || args[0].ty == Type::Date {
        let ty = &args[0].ty;
        let message = format!("AVG requires a numeric or timestamp parameter, not {ty}");
        return Err(Error::Analysis(message));
    }
    if let Type::Decimal { precision, scale } = signature.parameters[0] {
        let (whole, scale) = (precision - scale, scale.max(MIN_AVERAGE_SCALE));
        let precision = (whole + scale).min(Type::MAX_PRECISION);
        signature.returns = Type::Decimal { precision, scale };
    }
    Ok(())
}

pub fn sum(signature: &Signature) -> Aggregate {
    match signature.parameters[0].to_arrow() {
        DataType::Int8 => Adding::<i8, i64, bool>::aggregate(signature, plain_sums),
        DataType::Int16 => Adding::<i16, i64, bool>::aggregate(signature, plain_sums),
        DataType::Int32 => Adding::<i32, i64, bool>::aggregate(signature, plain_sums),
        DataType::Int64 => Adding::<i64, i64, bool>::aggregate(signature, plain_sums),
        DataType::Decimal64(..) => Adding::<i64, i128, bool>::aggregate(signature, decimal_sums),
        DataType::Decimal128(..) => Adding::<i128, i128, bool>::aggregate(signature, decimal_sums),
        _ => Adding::<f64, f64, bool>::aggregate(signature, plain_sums),
    }
}

pub fn average(signature: &Signature) -> Aggregate {
    match signature.parameters[0].to_arrow() {
        DataType::Int8 => Adding::<i8, i128, i64>::aggregate(signature, float_averages),
        DataType::Int16 => Adding::<i16, i128, i64>::aggregate(signature, float_averages),
        DataType::Int32 => Adding::<i32, i128, i64>::aggregate(signature, float_averages),
        DataType::Int64 => Adding::<i64, i128, i64>::aggregate(signature, float_averages),
        DataType::Decimal64(..) | DataType::Timestamp(..) => {
            Adding::<i64, i128, i64>::aggregate(signature, exact_averages)
        }
        DataType::Decimal128(..) => Adding::<i128, i128, i64>::aggregate(signature, exact_averages),
        _ => Adding::<f64, f64, i64>::aggregate(signature, float_averages),
    }
}

/// Of exact numbers, as the state of their `sum` or `avg` has it.
pub fn unchecked_sum(signature: &Signature) -> Aggregate {
    match signature.parameters[0].to_arrow() {
        DataType::Decimal128(..) => Adding::<i128, i128, bool>::aggregate(signature, plain_sums),
        _ => Adding::<i64, i128, bool>::aggregate(signature, plain_sums),
    }
}

pub fn merged_average(signature: &Signature) -> Aggregate {
    let (signature, has_exact_totals) = (signature.clone(), signature.parameters[0].is_decimal());
    if !has_exact_totals {
        return Adding::<f64, f64, i64> { signature, finish: float_averages, value: PhantomData }
            .into_merging();
    }
    let finish = if signature.returns.is_decimal() { exact_averages } else { float_averages };
    Adding::<i128, i128, i64> { signature, finish, value: PhantomData }.into_merging()
}

/// A running total of `Value`s.
trait Sum<Value>: Number {
    const STORED_AS: DataType;
    fn plus(self, value: Value) -> Self;
}

macro_rules! wrapping_sums {
    ($($total:ty as $stored:expr),*) => {$(
        wrapping_sums!($total, $stored; i8, i16, i32, i64);
    )*};
    ($total:ty, $stored:expr; $($value:ty),*) => {$(
        impl Sum<$value> for $total {
            const STORED_AS: DataType = $stored;

            #[inline]
            fn plus(self, value: $value) -> Self {
                self.wrapping_add(Self::from(value))
            }
        }
    )*};
}

// BIGINT sums wrap, as Impala's do. 128 bits hold the sum of more 64-bit values than can be read.
wrapping_sums!(i64 as DataType::Int64, i128 as DataType::Decimal128(38, 0));

impl Sum<i128> for i128 {
    const STORED_AS: DataType = DataType::Decimal128(38, 0);

    #[inline]
    fn plus(self, value: i128) -> Self {
        match self.checked_add(value) {
            Some(sum) if self != OVERFLOWED && value != OVERFLOWED => sum,
            _ => OVERFLOWED,
        }
    }
}

impl Sum<f64> for f64 {
    const STORED_AS: DataType = DataType::Float64;

    #[inline]
    fn plus(self, value: f64) -> Self {
        self + value
    }
}

/// How many rows were added: `avg` needs the number, `sum` only whether there were any.
trait Tally: Copy + Default + Debug + Send + Sync + Into<i64> + 'static {
    const IS_NUMBER: bool;
    fn of(rows: i64) -> Self;
    fn plus(self, other: Self) -> Self;
}

impl Tally for bool {
    const IS_NUMBER: bool = false;

    fn of(rows: i64) -> Self {
        rows != 0
    }

    fn plus(self, other: Self) -> Self {
        self | other
    }
}

impl Tally for i64 {
    const IS_NUMBER: bool = true;

    fn of(rows: i64) -> Self {
        rows
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }
}

/// Packed, since padding would nearly double the memory of a group.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed)]
struct Total<S: Copy, T: Copy> {
    sum: S,
    rows: T,
}

type Finish<S, T> = fn(&[Total<S, T>], &Signature) -> Result<ArrayRef>;

#[derive(Clone, Debug)]
struct Adding<Value, S: Copy, T: Copy> {
    signature: Signature,
    finish: Finish<S, T>,
    value: PhantomData<Value>,
}

impl<Value: Number, S: Sum<Value> + Sum<S>, T: Tally> Adding<Value, S, T> {
    fn aggregate(signature: &Signature, finish: Finish<S, T>) -> Aggregate {
        Self { signature: signature.clone(), finish, value: PhantomData }.into_aggregate()
    }
}

impl<Value: Number, S: Sum<Value> + Sum<S>, T: Tally> Fold for Adding<Value, S, T> {
    type State = Total<S, T>;

    fn update(&self, target: Target<Self::State>, arguments: &[ArrayRef]) -> Result<()> {
        let values = Value::values(&arguments[0]);
        target.add(self, values.iter(), arguments[0].nulls(), |total, value| {
            *total = Total { sum: { total.sum }.plus(*value), rows: { total.rows }.plus(T::of(1)) };
        });
        Ok(())
    }

    fn combine(&self, total: &mut Self::State, later: &Self::State) {
        let sum = <S as Sum<S>>::plus(total.sum, later.sum);
        *total = Total { sum, rows: { total.rows }.plus(later.rows) };
    }

    fn save(&self, totals: &[Self::State]) -> Vec<ArrayRef> {
        let mut columns = vec![sums_as(totals, &<S as Sum<S>>::STORED_AS)];
        if T::IS_NUMBER {
            let rows = totals.iter().map(|total| { total.rows }.into());
            columns.push(Arc::new(Int64Array::from_iter_values(rows)));
        }
        columns
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<Self::State> {
        let sums = S::values(&columns[0]);
        let mut totals: Vec<_> = if T::IS_NUMBER {
            let rows = i64::values(&columns[1]);
            sums.iter().zip(&rows).map(|(&sum, &rows)| Total { sum, rows: T::of(rows) }).collect()
        } else {
            sums.iter().map(|&sum| Total { sum, rows: T::of(1) }).collect()
        };
        if let Some(nulls) = columns[0].nulls() {
            (!nulls.inner()).set_indices().for_each(|row| totals[row] = Total::default());
        }
        totals
    }

    fn finish(&self, totals: &[Self::State]) -> Result<ArrayRef> {
        (self.finish)(totals, &self.signature)
    }
}

fn null_if_empty<S: Copy, T: Tally>(totals: &[Total<S, T>]) -> Option<NullBuffer> {
    let valid = BooleanBuffer::collect_bool(totals.len(), |row| { totals[row].rows }.into() != 0);
    Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
}

fn sums_as<S: Number, T: Tally>(totals: &[Total<S, T>], ty: &DataType) -> ArrayRef {
    S::array(totals.iter().map(|total| total.sum).collect(), null_if_empty(totals), ty)
}

fn plain_sums<S: Number>(totals: &[Total<S, bool>], signature: &Signature) -> Result<ArrayRef> {
    Ok(sums_as(totals, &signature.returns.to_arrow()))
}

fn fits_decimal(digits: i128) -> bool {
    digits.unsigned_abs() < 10u128.pow(Type::MAX_PRECISION as u32)
}

fn decimal_sums(totals: &[Total<i128, bool>], signature: &Signature) -> Result<ArrayRef> {
    if !totals.iter().all(|total| fits_decimal(total.sum)) {
        return Err(overflow("Sum", signature));
    }
    plain_sums(totals, signature)
}

fn float_averages<S>(totals: &[Total<S, i64>], _: &Signature) -> Result<ArrayRef>
where
    S: num_traits::AsPrimitive<f64>,
{
    let averages = totals.iter().map(|total| { total.sum }.as_() / total.rows as f64);
    Ok(Arc::new(Float64Array::new(averages.collect(), null_if_empty(totals))))
}

/// Of decimals or timestamps, rounded half away from zero unless the function truncates.
fn exact_averages(totals: &[Total<i128, i64>], signature: &Signature) -> Result<ArrayRef> {
    let scale = |ty: &Type| ty.exact_digits().map_or(0, |(_, scale)| u32::from(scale));
    let factor = 10i128.pow(scale(&signature.returns) - scale(&signature.parameters[0]));
    let rounding = i128::from(&*signature.name != super::TRUNCATED_AVERAGE);
    let average = |&Total { sum, rows }: &Total<i128, i64>| {
        let rows = i128::from(rows.max(1));
        // The remainder is scaled apart, so that only a result too large can overflow.
        let fraction = (sum % rows * factor * 2 + rounding * sum.signum() * rows) / (rows * 2);
        let average = (sum / rows).checked_mul(factor)?.checked_add(fraction)?;
        (sum != OVERFLOWED && fits_decimal(average)).then_some(average)
    };
    let averages: Option<Vec<_>> = totals.iter().map(average).collect();
    let averages = averages.ok_or_else(|| overflow("Avg", signature))?;
    Ok(i128::array(averages.into(), null_if_empty(totals), &signature.returns.to_arrow()))
}

fn overflow(what: &str, signature: &Signature) -> datafusion_common::DataFusionError {
    let ty = &signature.returns;
    Error::Evaluation(format!("UDF ERROR: {what} computation overflowed {ty}")).into()
}
