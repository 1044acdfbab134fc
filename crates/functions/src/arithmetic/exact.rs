//! Arithmetic on decimals.
//!
//! A sum or product that cannot overflow, judging by the operands' types or else by the largest
//! values in the batch, is a plain loop with no check. Other rows are computed one at a time in 128
//! bits, and in 256 if those do not suffice.

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, i256};
use num_traits::{
    CheckedAdd, CheckedMul, CheckedSub, Signed, WrappingAdd, WrappingMul, WrappingSub, checked_pow,
};
use nyala_types::{Type, Value};

use super::Operator;
use crate::decimal::{self, Rules, digits_of, divide_rounding, power_of_ten};
use crate::mapping::zip_dense;
use crate::{Argument, Call, Error, Kernel, Number, Result, Vector, nulls_of};

/// An operation on digits: the operands are multiplied by powers of ten before it, and its result
/// is divided by one.
#[derive(Clone, Copy)]
struct Formula<T> {
    operator: Operator,
    left: T,
    right: T,
    divisor: T,
    rounds: bool,
}

pub(super) fn kernel(operator: Operator, call: &Call) -> Result<Kernel> {
    let precision = digits_of(call.returns).0;
    let rules = Rules::of(call.context);
    let short = Formula::<i128>::new(operator, call.args, call.returns, rules.rounds());
    let long = Formula::<i256>::new(operator, call.args, call.returns, rules.rounds());
    let by_row = call.map::<(i128, i128), _>(move |(a, b)| {
        if b == 0 && matches!(operator, Operator::Divide | Operator::Modulo) {
            return rules.refuse(Error::Evaluation("Cannot divide decimal by zero".into()));
        }
        let digits = short.and_then(|formula| formula.apply(a, b));
        rules.fit(digits.or_else(|| long?.apply(a.into(), b.into())?.to_i128()), precision)
    })?;
    let Some(formula) = short.filter(Formula::is_plain) else { return Ok(by_row) };
    let limits = type_limits(call.args);
    let always_fits = formula.fits(limits, precision);
    let ty = call.returns.to_arrow();
    Ok(Box::new(move |args, rows| {
        let batch_limits = || [0, 1].map(|side| batch_limit(&args[side]).min(limits[side]));
        if always_fits || formula.fits(batch_limits(), precision) {
            Ok(formula.apply_unchecked(args, rows, &ty))
        } else {
            by_row(args, rows)
        }
    }))
}

pub(super) fn can_fail(operator: Operator, args: &[Argument], returns: &Type) -> bool {
    let mut limits = type_limits(args);
    let formula = Formula::<i128>::new(operator, args, returns, true).filter(|formula| {
        limits[1] = match (operator, &args[1].constant) {
            (Operator::Divide, Some(Value::Decimal(divisor))) if *divisor != 0 => *divisor,
            _ => return formula.is_plain(),
        };
        true
    });
    formula.is_none_or(|formula| !formula.fits(limits, digits_of(returns).0))
}

/// The greatest magnitude that each operand's type allows.
fn type_limits(args: &[Argument]) -> [i128; 2] {
    [0, 1].map(|side| power_of_ten(digits_of(&args[side].ty).0) - 1)
}

/// No value has a greater magnitude than this, which is at most twice the greatest.
fn batch_limit(operand: &Vector) -> i128 {
    let bits = if is_wide(operand) {
        i128::values(operand.array()).iter().fold(0, |bits, value| bits | (value ^ (value >> 127)))
    } else {
        i64::values(operand.array())
            .iter()
            .fold(0, |bits, value| bits | (value ^ (value >> 63)))
            .into()
    };
    bits.saturating_add(1)
}

fn is_wide(operand: &Vector) -> bool {
    matches!(operand.array().data_type(), DataType::Decimal128(..))
}

impl<T> Formula<T>
where
    T: Signed + Ord + Copy + From<i64> + CheckedAdd + CheckedSub + CheckedMul,
{
    /// `None` if a power of ten is too large for `T`.
    fn new(operator: Operator, args: &[Argument], returns: &Type, rounds: bool) -> Option<Self> {
        let [s1, s2, scale] = [&args[0].ty, &args[1].ty, returns].map(|ty| digits_of(ty).1);
        let [left, right, divisor] = match operator {
            Operator::Add | Operator::Subtract | Operator::Modulo => {
                let common = s1.max(s2).max(scale);
                [common - s1, common - s2, common - scale]
            }
            Operator::Multiply => {
                [scale.saturating_sub(s1 + s2), 0, (s1 + s2).saturating_sub(scale)]
            }
            Operator::Divide => [(scale + s2).saturating_sub(s1), s1.saturating_sub(scale + s2), 0],
        }
        .map(|exponent| checked_pow(T::from(10), exponent.into()));
        Some(Self { operator, left: left?, right: right?, divisor: divisor?, rounds })
    }

    /// `None` if some step overflows `T`.
    #[inline]
    fn apply(&self, a: T, b: T) -> Option<T> {
        let scaled = |value: T, factor: T| {
            if factor.is_one() { Some(value) } else { value.checked_mul(&factor) }
        };
        let divide = |a: T, b: T| if self.rounds { divide_rounding(a, b) } else { a / b };
        let (a, b) = (scaled(a, self.left)?, scaled(b, self.right)?);
        let exact = match self.operator {
            Operator::Add => a.checked_add(&b)?,
            Operator::Subtract => a.checked_sub(&b)?,
            Operator::Multiply => a.checked_mul(&b)?,
            Operator::Divide => divide(a, b),
            Operator::Modulo => a % b,
        };
        Some(if self.divisor.is_one() { exact } else { divide(exact, self.divisor) })
    }
}

impl Formula<i128> {
    /// Whether it needs no division.
    fn is_plain(&self) -> bool {
        match self.operator {
            Operator::Add | Operator::Subtract => self.divisor == 1,
            Operator::Multiply => self.divisor == 1 && self.left == 1,
            Operator::Divide | Operator::Modulo => false,
        }
    }

    /// Whether a plain formula, or a division by `b`, gives at most `precision` digits for all operands within `limits`.
    fn fits(&self, [a, b]: [i128; 2], precision: u8) -> bool {
        let worst = self.apply(a, if self.operator == Operator::Subtract { -b } else { b });
        worst.is_some_and(|digits| decimal::fits(digits, precision))
    }

    /// Wraps around, as anything may lie under a NULL.
    fn apply_unchecked(&self, args: &[Vector], rows: usize, ty: &DataType) -> ArrayRef {
        let nulls = nulls_of(args, rows);
        let is_product = self.operator == Operator::Multiply;
        if matches!(ty, DataType::Decimal64(..)) {
            let values = if is_product {
                product::<i64, i64, _>(&args[0], &args[1], rows)
            } else {
                self.sum(args, [self.left as i64, self.right as i64], rows)
            };
            return i64::array(values, nulls, ty);
        }
        let values = match (is_wide(&args[0]), is_wide(&args[1])) {
            _ if !is_product => self.sum(args, [self.left, self.right], rows),
            (false, false) => product::<i64, i64, _>(&args[0], &args[1], rows),
            (true, false) => product::<i128, i64, _>(&args[0], &args[1], rows),
            (false, true) => product::<i128, i64, _>(&args[1], &args[0], rows),
            (true, true) => product::<i128, i128, _>(&args[0], &args[1], rows),
        };
        i128::array(values, nulls, ty)
    }

    fn sum<N>(&self, args: &[Vector], factors: [N; 2], rows: usize) -> ScalarBuffer<N>
    where
        N: Number + From<i8> + WrappingAdd + WrappingSub + WrappingMul,
    {
        let [left, right] =
            [0, 1].map(|side| match (N::values(args[side].array()), factors[side]) {
                (values, factor) if factor == N::from(1) => values,
                (values, factor) => {
                    values.iter().map(|value| value.wrapping_mul(&factor)).collect()
                }
            });
        if self.operator == Operator::Add {
            zip_dense(&left, &right, rows, |a, b| a.wrapping_add(&b))
        } else {
            zip_dense(&left, &right, rows, |a, b| a.wrapping_sub(&b))
        }
    }
}

fn product<A, B, N>(left: &Vector, right: &Vector, rows: usize) -> ScalarBuffer<N>
where
    A: Number + Into<N>,
    B: Number + Into<N>,
    N: Number + WrappingMul,
{
    let (left, right) = (A::values(left.array()), B::values(right.array()));
    zip_dense(&left, &right, rows, |a, b| a.into().wrapping_mul(&b.into()))
}

#[cfg(test)]
mod tests {
    use arrow::buffer::NullBuffer;
    use nyala_types::Value;
    use proptest::prelude::*;

    use super::*;
    use crate::Context;
    use crate::arithmetic::typing::decimal_result;
    use crate::testing::{Typed, call, decimal, seeded};

    /// The result's digits, from the exact fraction in 256 bits. `None` is an error.
    fn reference(
        operator: Operator,
        [(a, s1), (b, s2)]: [(i128, u8); 2],
        result: (u8, u8),
    ) -> Option<i128> {
        let ten = |exponent: u8| i256::from_i128(10).checked_pow(exponent.into());
        let (a, b, common) = (i256::from_i128(a), i256::from_i128(b), s1.max(s2));
        let (x, y) = (a * ten(common - s1)?, b * ten(common - s2)?);
        let (numerator, denominator) = match operator {
            Operator::Add => (x + y, ten(common - result.1)?),
            Operator::Subtract => (x - y, ten(common - result.1)?),
            Operator::Multiply => (a * b, ten(s1 + s2 - result.1)?),
            Operator::Divide => (a.checked_mul(ten(result.1 + s2 - s1)?)?, b),
            Operator::Modulo => (x.checked_rem(y)?, i256::ONE),
        };
        let half = denominator.abs() / i256::from_i128(2);
        let magnitude = numerator.abs().checked_add(half)?.checked_div(denominator.abs())?;
        (magnitude < ten(result.0)?)
            .then(|| (magnitude * numerator.signum() * denominator.signum()).as_i128())
    }

    fn operand() -> impl Strategy<Value = (i128, u8, u8)> {
        (any::<i128>(), 1..=38_u8, 0..=38_u8, 0..=60_u8).prop_map(
            |(bits, precision, scale, used)| {
                (bits % power_of_ten(used.min(precision)), precision, scale % (precision + 1))
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

        #[test]
        fn every_path_gives_the_exact_result((a, p1, s1) in operand(), (b, p2, s2) in operand()) {
            use Operator::*;
            let args: [Typed; 2] =
                [(Value::Decimal(a), decimal(p1, s1)), (Value::Decimal(b), decimal(p2, s2))];
            let names = ["add", "subtract", "multiply", "divide", "mod"];
            for (name, operator) in names.into_iter().zip([Add, Subtract, Multiply, Divide, Modulo]) {
                let ty = decimal_result(operator, (p1, s1), (p2, s2));
                let expected = reference(operator, [(a, s1), (b, s2)], digits_of(&ty));
                let expected = expected.map(|digits| (Value::Decimal(digits), ty));
                prop_assert_eq!(call(name, &args).ok(), expected, "{}", name);
            }
        }
    }

    #[test]
    fn what_lies_under_a_null_raises_no_error() {
        let ty = decimal(38, 0);
        let nulls = NullBuffer::from(vec![false, false, true]);
        let column = i128::array(vec![i128::MIN, 0, 3].into(), Some(nulls), &ty.to_arrow());
        let args = [(); 2].map(|()| Argument { ty: ty.clone(), constant: None });
        for (name, last) in [("add", 6), ("multiply", 9), ("divide", 1), ("mod", 0)] {
            let kernel = crate::kernel(name, &args, &ty, &Context::default()).unwrap();
            let result = kernel(&[(); 2].map(|()| Vector::Column(column.clone())), 3).unwrap();
            let values = [0, 1, 2].map(|row| Value::from_array(&result, row));
            assert_eq!(values, [Value::Null, Value::Null, Value::Decimal(last)], "{name}");
        }
    }
}
