//! What differs within PL/SQL: variables, and Oracle's ways with `||`, dates and arithmetic.

use nyala_expr::{ColumnId, Expr, Op};
use nyala_functions::Comparison;
use nyala_functions::coercion::is_assignable;
use nyala_syntax::ast::{self, BinaryOperator, Ident, Position};
use nyala_types::{Field, Type, Value};

use crate::expr::{Clause, Found};
use crate::scope::dotted;
use crate::{Binder, Error, Result};

const MAX_PRECISION: u8 = 38;
/// The digits after the point that a quotient has, if there is room for them.
const QUOTIENT_SCALE: u8 = 19;
const DOUBLE_DIGITS: u8 = 15;
const NUMBER: Type = Type::Decimal { precision: MAX_PRECISION, scale: 10 };
/// They take a number for their text.
const TEXT_FUNCTIONS: [&str; 8] =
    ["instr", "length", "lpad", "ltrim", "replace", "rpad", "substr", "trim"];

/// It is bound as a literal would be, and no text is made of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// With its qualifier, if it was written with one.
    pub name: String,
    pub ty: Type,
    pub value: Value,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[default]
    Sql,
    /// A statement within a block.
    Embedded,
    /// An expression of a block itself, whose arithmetic fails rather than wraps around.
    Procedural,
}

impl Binder<'_> {
    /// For a statement within a block. Any column hides a variable.
    pub fn within_block(mut self, variables: &[Variable]) -> Self {
        let literal =
            |it: &Variable| (it.name.clone(), Expr::literal(it.value.clone(), it.ty.clone()));
        self.names.variables = variables.iter().map(literal).collect();
        self.names.dialect = Dialect::Embedded;
        self
    }

    /// An expression of a block, and the columns that stand for its variables.
    pub fn bind_term(
        mut self,
        term: &ast::Expr,
        variables: &[Field],
    ) -> Result<(Expr, Vec<ColumnId>)> {
        let column =
            |it: &Field| (it.name.clone(), self.columns.add(&it.name, it.ty.clone()).expr());
        let variables = Vec::from_iter(variables.iter().map(column));
        let layout = variables.iter().filter_map(|(_, column)| column.as_column()).collect();
        (self.names.variables, self.names.dialect) = (variables, Dialect::Procedural);
        let clause = Clause::plain("PL/SQL outside a SQL statement");
        Ok((self.exprs(clause, &mut Found::default()).bind(term)?, layout))
    }

    pub(crate) fn variable(&self, path: &[Ident]) -> Option<Expr> {
        let name = dotted(path);
        self.names.variables.iter().find(|(own, _)| *own == name).map(|(_, value)| value.clone())
    }

    pub(crate) fn is_in_block(&self) -> bool {
        self.names.dialect != Dialect::Sql
    }

    /// Of values of any scalar type. A NULL adds nothing.
    pub(crate) fn concatenation(&self, values: Vec<Expr>, at: Position) -> Result<Expr> {
        let or_nothing = |value| {
            let texts = vec![self.as_text(value, at)?, string("")];
            Ok(Expr::new(Op::Coalesce, texts, Type::String))
        };
        self.function("concat", values.into_iter().map(or_nothing).collect::<Result<_>>()?, at)
    }

    fn as_text(&self, value: Expr, at: Position) -> Result<Expr> {
        match value.ty {
            Type::Decimal { scale: 1.., .. } => {
                let trim = |text, end| self.function("rtrim", vec![text, string(end)], at);
                trim(trim(value.cast(&Type::String), "0")?, ".")
            }
            Type::Boolean => {
                let branches =
                    vec![(value.clone(), string("TRUE")), (value.negated(), string("FALSE"))];
                Ok(Expr::case(branches, Expr::null(Type::String)))
            }
            ref nested if nested.is_nested() => {
                Err(Error::at(at, format!("A value of type {nested} cannot be made text")))
            }
            _ => Ok(value.cast(&Type::String)),
        }
    }

    /// Oracle's own functions. Their formats are those of CAST.
    pub(crate) fn conversion(&self, name: &str, mut args: Vec<Expr>, at: Position) -> Result<Expr> {
        let has_hours = |format: &Expr| {
            let format = format.as_literal().and_then(Value::as_bytes).unwrap_or_default();
            format.windows(2).any(|pair| pair.eq_ignore_ascii_case(b"HH"))
        };
        let function = match (name, &args[..]) {
            ("to_char", [_]) => return self.as_text(args.remove(0), at),
            ("to_char", [value, _]) if !value.ty.is_numeric() => "cast_as_string_format",
            ("to_date", [_, format]) if has_hours(format) => "cast_as_timestamp_format",
            ("to_date", [_, _]) => "cast_as_date_format",
            ("to_number", [value]) if value.ty.is_string() || value.ty.is_numeric() => {
                return Ok(args.remove(0).cast(&NUMBER));
            }
            ("trunc", [value]) if is_time(value) => return Ok(args.remove(0).cast(&Type::Date)),
            ("to_char" | "to_number", _) => {
                return Err(Error::at(
                    at,
                    format!("{name}() with a format for a number is not supported"),
                ));
            }
            _ => name,
        };
        self.function(function, args, at)
    }

    /// `None` where the operator means what it does in SQL.
    pub(crate) fn block_operator(
        &self,
        operator: BinaryOperator,
        [left, right]: [&Expr; 2],
        at: Position,
    ) -> Option<Result<Expr>> {
        let name = match operator {
            BinaryOperator::Add => "add",
            BinaryOperator::Subtract => "subtract",
            BinaryOperator::Multiply => "multiply",
            BinaryOperator::Divide => "divide",
            _ => return None,
        };
        if is_time(left) {
            return self.count_days(name, [left, right], at).transpose();
        }
        let operands = [left, right];
        let is_exact = operands.iter().all(|operand| operand.ty.exact_digits().is_some());
        let may_wrap =
            is_exact && name != "divide" && operands.iter().any(|it| it.ty == Type::BigInt);
        if self.names.dialect == Dialect::Procedural {
            return (may_wrap
                || is_exact && (name == "divide" || operands.iter().any(|it| it.ty.is_decimal())))
            .then(|| self.exactly(name, operands, at));
        }
        // In SQL, only a constant that would wrap around gets another type.
        let is_constant = |it: &&Expr| it.columns().is_empty() && !it.is_volatile();
        let exact = (may_wrap && operands.iter().all(is_constant))
            .then(|| self.exactly(name, operands, at))?;
        let fits = |exact: &Expr| self.evaluate(&exact.clone().cast(&Type::BigInt), at).is_ok();
        (!exact.as_ref().is_ok_and(|it| !is_whole_decimal(it) || fits(it))).then_some(exact)
    }

    fn count_days(
        &self,
        name: &str,
        [time, other]: [&Expr; 2],
        at: Position,
    ) -> Result<Option<Expr>> {
        let (call, day) = (
            |name, args| self.function(name, args, at),
            Expr::literal(Value::Float(86400.0), Type::Double),
        );
        let as_moment = |time: &Expr| time.clone().cast(&Type::Timestamp);
        let seconds = |time| call("unix_timestamp", vec![as_moment(time)]);
        let (count, is_forward) = (self.as_integer(other.clone()), name == "add");
        Ok(Some(match name {
            "add" | "subtract" if count.ty.is_integer() => {
                call(if is_forward { "days_add" } else { "days_sub" }, vec![time.clone(), count])?
            }
            "add" | "subtract" if count.ty.is_numeric() => {
                let seconds =
                    call("round", vec![call("multiply", vec![count.cast(&Type::Double), day])?])?;
                call(
                    if is_forward { "seconds_add" } else { "seconds_sub" },
                    vec![as_moment(time), seconds.cast(&Type::BigInt)],
                )?
            }
            "subtract" if time.ty == Type::Date && other.ty == Type::Date => {
                call("datediff", vec![time.clone(), count])?
            }
            "subtract" if is_time(other) => {
                call("divide", vec![call("subtract", vec![seconds(time)?, seconds(other)?])?, day])?
            }
            _ => return Ok(None),
        }))
    }

    /// In decimals, unless the long fractions of earlier quotients would leave them too few places.
    fn exactly(&self, name: &str, [left, right]: [&Expr; 2], at: Position) -> Result<Expr> {
        let widened = as_decimal(left, if name == "divide" { QUOTIENT_SCALE } else { 0 });
        let exact = self.function(name, vec![widened, right.clone()], at)?;
        let scale = |number: &Expr| number.ty.exact_digits().map_or(0, |(_, scale)| scale);
        if scale(&exact) >= DOUBLE_DIGITS || scale(left).max(scale(right)) < DOUBLE_DIGITS {
            return Ok(exact);
        }
        let [left, right] = [left, right].map(|it| it.clone().cast(&Type::Double));
        let is_zero = Expr::compare(
            Comparison::Equal,
            right.clone(),
            Expr::literal(Value::Float(0.0), Type::Double),
        );
        let rough = self.function(name, vec![left, right], at)?;
        // Only a decimal raises ZERO_DIVIDE.
        Ok(if name == "divide" {
            Expr::case(vec![(is_zero, exact.cast(&Type::Double))], rough)
        } else {
            rough
        })
    }

    /// For a call that has no overload: whole decimals as BIGINTs, or else a first number as text.
    pub(crate) fn converted_for(
        &self,
        name: &str,
        args: &[Expr],
        at: Position,
    ) -> Option<Vec<Expr>> {
        let first = args.first().filter(|_| self.is_in_block())?;
        if TEXT_FUNCTIONS.contains(&name) && first.ty.is_numeric() {
            return Some([&[self.as_text(first.clone(), at).ok()?], &args[1..]].concat());
        }
        args.iter()
            .any(is_whole_decimal)
            .then(|| args.iter().map(|arg| self.as_integer(arg.clone())).collect())
    }

    /// For a column of this type. A number is rounded, and fails if it is too large.
    pub(crate) fn fitted(&self, value: Expr, ty: &Type) -> Expr {
        match (&value.ty, ty) {
            _ if !self.is_in_block() || is_assignable(&value.ty, ty) => value,
            (from, _) if from.is_numeric() && ty.is_integer() => {
                value.cast(&Type::Decimal { precision: MAX_PRECISION, scale: 0 }).cast(ty)
            }
            (from, _) if from.is_numeric() && ty.is_numeric() => value.cast(ty),
            (Type::Timestamp, Type::Date) => value.cast(ty),
            _ => value,
        }
    }

    pub(crate) fn as_integer(&self, value: Expr) -> Expr {
        if self.is_in_block() && is_whole_decimal(&value) {
            value.cast(&Type::BigInt)
        } else {
            value
        }
    }
}

pub(crate) fn is_conversion(name: &str, call: &ast::Call) -> bool {
    matches!(name, "to_char" | "to_date" | "to_number" | "trunc")
        && call.over.is_none()
        && !call.distinct
}

fn is_time(value: &Expr) -> bool {
    matches!(value.ty, Type::Date | Type::Timestamp)
}

fn is_whole_decimal(value: &Expr) -> bool {
    matches!(value.ty, Type::Decimal { scale: 0, .. })
}

fn as_decimal(number: &Expr, wanted_scale: u8) -> Expr {
    let (precision, scale) = number.ty.exact_digits().unwrap_or((MAX_PRECISION, 0));
    let added = wanted_scale.saturating_sub(scale).min(MAX_PRECISION - precision);
    number.clone().cast(&Type::Decimal { precision: precision + added, scale: scale + added })
}

fn string(text: &str) -> Expr {
    Expr::literal(Value::string(text), Type::String)
}
