//! Arithmetic and casts, where the bounds of their operands show that a word holds every result.

use std::ops::RangeInclusive;

use nyala_expr::Expr;
use nyala_types::Type;

use super::{Term, Translator};
use crate::program::{Operation, Ref, Step};

const WORD: RangeInclusive<i128> = i64::MIN as i128..=i64::MAX as i128;
/// Up to these a decimal's digits and its power of ten are exact as doubles.
const EXACT_IN_DOUBLE: RangeInclusive<i128> =
    -(1 << f64::MANTISSA_DIGITS)..=1 << f64::MANTISSA_DIGITS;
const MAX_EXACT_SCALE: u8 = 18;

fn encloses(outer: &RangeInclusive<i128>, inner: &RangeInclusive<i128>) -> bool {
    outer.contains(inner.start()) && outer.contains(inner.end())
}

fn limits_of(ty: &Type) -> RangeInclusive<i128> {
    match *ty {
        Type::Decimal { precision, .. } => {
            let most = 10_i128.pow(precision.into()) - 1;
            -most..=most
        }
        _ => {
            let half = 1 << (8 * ty.width_bytes() - 1);
            -half..=half - 1
        }
    }
}

fn fitting(term: Term, ty: &Type) -> Option<Term> {
    let bounds = term.bounds.as_ref()?;
    (encloses(&WORD, bounds) && encloses(&limits_of(ty), bounds)).then_some(term)
}

fn scale_of(ty: &Type) -> Option<u8> {
    ty.exact_digits().map(|(_, scale)| scale)
}

impl<'a> Translator<'a> {
    pub(super) fn arithmetic(
        &mut self,
        name: &str,
        args: [&'a Expr; 2],
        ty: &Type,
    ) -> Option<Term> {
        let operation = match name {
            "add" => Operation::Add,
            "subtract" => Operation::Subtract,
            "multiply" => Operation::Multiply,
            "divide" if *ty == Type::Double => Operation::Divide,
            _ => return None,
        };
        if *ty == Type::Double {
            let (a, b) = (self.cast(args[0], ty)?, self.cast(args[1], ty)?);
            let value = self.binary(operation, a.value, b.value);
            return Some(Term { value, is_valid: self.both(a.is_valid, b.is_valid), bounds: None });
        }
        let (scale, scales) = (scale_of(ty)?, [scale_of(&args[0].ty)?, scale_of(&args[1].ty)?]);
        let (a, b) = match operation {
            Operation::Multiply if scales[0] + scales[1] != scale => return None,
            Operation::Multiply => (self.term(args[0])?, self.term(args[1])?),
            _ => (self.at_scale(args[0], scale)?, self.at_scale(args[1], scale)?),
        };
        let result = self.exact(operation, &a, &b)?;
        match fitting(result.clone(), ty) {
            // BIGINT wraps around, as the loop does.
            None if *ty == Type::BigInt => Some(Term { bounds: Some(WORD), ..result }),
            fitting => fitting,
        }
    }

    /// The bounds of the result may be beyond a word.
    fn exact(&mut self, operation: Operation, a: &Term, b: &Term) -> Option<Term> {
        let (left, right) = (a.bounds.as_ref()?, b.bounds.as_ref()?);
        let apply = |a: i128, b: i128| match operation {
            Operation::Add => a + b,
            Operation::Subtract => a - b,
            _ => a * b,
        };
        let corners = [*left.start(), *left.end()]
            .map(|a| [apply(a, *right.start()), apply(a, *right.end())]);
        let corners = corners.as_flattened();
        Some(Term {
            value: self.binary(operation, a.value, b.value),
            is_valid: self.both(a.is_valid, b.is_valid),
            bounds: Some(*corners.iter().min()?..=*corners.iter().max()?),
        })
    }

    /// An exact number with so many digits after its point, which must be no fewer than it has.
    pub(super) fn at_scale(&mut self, expr: &'a Expr, scale: u8) -> Option<Term> {
        let (term, places) = (self.term(expr)?, scale.checked_sub(scale_of(&expr.ty)?)?);
        if places == 0 {
            return Some(term);
        }
        let factor = 10_i64.checked_pow(places.into())?;
        let bounds = Some(factor.into()..=factor.into());
        let factor = Term { value: self.step(Step::Integer(factor)), is_valid: None, bounds };
        fitting(self.exact(Operation::Multiply, &term, &factor)?, &Type::BigInt)
    }

    pub(super) fn cast(&mut self, expr: &'a Expr, to: &Type) -> Option<Term> {
        match &expr.ty {
            from if *to == Type::Double && from.is_floating_point() => self.term(expr),
            from if *to == Type::Double => {
                let (scale, term) = (scale_of(from)?, self.term(expr)?);
                let value = self.double_from(&term, scale, from.is_integer())?;
                Some(Term { value, bounds: None, ..term })
            }
            Type::Boolean if to.is_integer() => self.term(expr),
            _ => fitting(self.at_scale(expr, scale_of(to)?)?, to),
        }
    }

    fn double_from(&mut self, term: &Term, scale: u8, is_integer: bool) -> Option<Ref> {
        let digits = self.step(Step::FloatOf(term.value));
        if is_integer {
            return Some(digits);
        }
        (encloses(&EXACT_IN_DOUBLE, term.bounds.as_ref()?) && scale <= MAX_EXACT_SCALE).then(|| {
            let bits = self.step(Step::Integer((10_i64.pow(scale.into()) as f64).to_bits() as i64));
            let divisor = self.step(Step::FloatOfBits { bits, is_single: false });
            self.binary(Operation::Divide, digits, divisor)
        })
    }
}
