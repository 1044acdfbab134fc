//! ROWS and RANGE frames.

use nyala_expr::Expr;
use nyala_plan::Frame;
use nyala_syntax::ast::{self, ExprKind, FrameBound, FrameUnits, IntervalUnit, Literal, Position};
use nyala_types::{Type, Value};

use crate::query::OrderExpr;
use crate::{Binder, Error, Result};

const DAY_MICROS: i64 = 86_400_000_000;
/// No two timestamps are further apart, and a timestamp moved this far still fits 64 bits.
const MAX_DISTANCE_MICROS: i64 = 10_000 * 366 * DAY_MICROS;

impl Binder<'_> {
    /// RANGE with an offset widens the sort key, so that the key plus the offset cannot overflow.
    pub(super) fn frame(
        &mut self,
        frame: &ast::Frame,
        order_by: &mut [OrderExpr],
        at: Position,
    ) -> Result<Frame> {
        let peers = frame.units == FrameUnits::Range;
        let written = distances(frame);
        let distances = match order_by {
            _ if !peers || written.is_empty() => (written.iter())
                .map(|rows| Ok(Value::Int(self.row_count(rows, "An offset of ROWS")? as i64)))
                .collect::<Result<_>>()?,
            [key] => self.range_distances(&mut key.expr, &written, at)?,
            _ => return Err(Error::at(at, "RANGE with an offset needs exactly one ORDER BY item")),
        };

        let mut distances = distances.into_iter();
        let [start, end] = [&frame.start, &frame.end].map(|bound| match bound {
            FrameBound::UnboundedPreceding | FrameBound::UnboundedFollowing => None,
            FrameBound::CurrentRow => Some(Frame::CURRENT_ROW),
            FrameBound::Preceding(_) => distances.next().map(|distance| offset(distance, -1)),
            FrameBound::Following(_) => distances.next().map(|distance| offset(distance, 1)),
        });
        let is_reversed = |(start, end): (&Value, &Value)| {
            start.compare(end).unwrap_or_else(|| sign(start).cmp(&sign(end))).is_gt()
        };
        if frame.start == FrameBound::UnboundedFollowing
            || frame.end == FrameBound::UnboundedPreceding
            || start.as_ref().zip(end.as_ref()).is_some_and(is_reversed)
        {
            return Err(Error::at(at, "The window frame ends before it starts"));
        }
        let is_whole = start.is_none() && end.is_none();
        Ok(Frame { peers: peers && !is_whole, start, end })
    }

    fn range_distances(
        &mut self,
        key: &mut Expr,
        written: &[&ast::Expr],
        at: Position,
    ) -> Result<Vec<Value>> {
        if matches!(key.ty, Type::Date | Type::Timestamp) {
            let distances = written.iter().map(|distance| self.time_distance(distance, &key.ty));
            let distances = distances.collect::<Result<_>>()?;
            *key = key.clone().cast(&Type::Timestamp);
            return Ok(distances);
        }
        if !key.ty.is_numeric() {
            let message = format!("RANGE with an offset needs a number or a time, not {}", key.ty);
            return Err(Error::at(at, message));
        }
        let numbers = written.iter().map(|number| self.constant_expr(number, "An offset of RANGE"));
        let numbers = numbers.collect::<Result<Vec<_>>>()?;
        let scales = numbers.iter().chain([&*key]).map(|number| number.ty.exact_digits());
        let ty = match scales.map(|digits| Some(digits?.1)).collect::<Option<Vec<_>>>() {
            Some(scales) => {
                Type::Decimal { precision: 38, scale: scales.into_iter().fold(0, u8::max) }
            }
            None => Type::Double,
        };
        *key = key.clone().cast(&ty);
        let distance = |(number, written): (Expr, &&ast::Expr)| {
            let is_number = number.ty.is_numeric();
            match is_number.then(|| self.evaluate(&number.cast(&ty), written.at)).transpose()? {
                Some(Value::Decimal(digits @ 0..)) => Ok(Value::Decimal(digits)),
                Some(Value::Float(value @ 0.0..=f64::MAX)) => Ok(Value::Float(value)),
                _ => Err(Error::at(
                    written.at,
                    format!("An offset of RANGE must be a non-negative number: {written}"),
                )),
            }
        };
        numbers.into_iter().zip(written).map(distance).collect()
    }

    /// In microseconds. From a DATE, a plain number counts days.
    fn time_distance(&mut self, written: &ast::Expr, key: &Type) -> Result<Value> {
        let (amount, unit) = match &written.kind {
            ExprKind::Interval { amount, unit } => (&**amount, Some(*unit)),
            _ => (written, (*key == Type::Date).then_some(IntervalUnit::Day)),
        };
        let unit_micros = match unit {
            Some(IntervalUnit::Week) => 7 * DAY_MICROS,
            Some(IntervalUnit::Day) => DAY_MICROS,
            Some(IntervalUnit::Hour) => 3_600_000_000,
            Some(IntervalUnit::Minute) => 60_000_000,
            Some(IntervalUnit::Second) => 1_000_000,
            Some(IntervalUnit::Millisecond) => 1_000,
            Some(IntervalUnit::Microsecond) => 1,
            _ => {
                let message = format!(
                    "An offset of RANGE from a {key} must be an INTERVAL of a fixed length, \
                     from MICROSECOND to WEEK: {written}"
                );
                return Err(Error::at(written.at, message));
            }
        };
        // Standard SQL quotes the amount.
        let count = match &amount.kind {
            ExprKind::Literal(Literal::String(text))
                if let Ok(count) = String::from_utf8_lossy(text).trim().parse::<u32>() =>
            {
                i64::from(count)
            }
            _ => self.row_count(amount, "An offset of RANGE")? as i64,
        };
        Ok(Value::Int(count.saturating_mul(unit_micros).min(MAX_DISTANCE_MICROS)))
    }
}

/// The `n` of each `n PRECEDING` and `n FOLLOWING`.
pub(super) fn distances(frame: &ast::Frame) -> Vec<&ast::Expr> {
    let bounds = [&frame.start, &frame.end].into_iter().filter_map(|bound| match bound {
        FrameBound::Preceding(distance) | FrameBound::Following(distance) => Some(&**distance),
        _ => None,
    });
    bounds.collect()
}

/// `direction` is 1 or -1. A distance of zero is the current row, whatever its type.
pub(super) fn offset(distance: Value, direction: i8) -> Value {
    match distance {
        Value::Int(count) => Value::Int(count * i64::from(direction)),
        Value::Decimal(digits) if digits != 0 => Value::Decimal(digits * i128::from(direction)),
        Value::Float(value) if value != 0.0 => Value::Float(value * f64::from(direction)),
        _ => Frame::CURRENT_ROW,
    }
}

fn sign(offset: &Value) -> i8 {
    match offset {
        Value::Int(count) => count.signum() as i8,
        Value::Decimal(digits) => digits.signum() as i8,
        Value::Float(value) => value.signum() as i8,
        _ => 0,
    }
}
