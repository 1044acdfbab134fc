//! CASE, and the functions that are other spellings of it.

use nyala_expr::{Expr, Op};
use nyala_functions::Comparison;
use nyala_syntax::ast::{self, Position};
use nyala_types::{Type, Value};

use crate::expr::{ExprBinder, as_condition, cast_to_common, compare};
use crate::{Error, Result};

pub(crate) const NAMES: [&str; 17] = [
    "coalesce",
    "decode",
    "if",
    "ifnull",
    "isfalse",
    "isnotfalse",
    "isnottrue",
    "isnull",
    "istrue",
    "nonnullvalue",
    "nullif",
    "nullifzero",
    "nullvalue",
    "nvl",
    "nvl2",
    "typeof",
    "zeroifnull",
];

/// `condition IS TRUE`.
pub(crate) fn truth_test(condition: Expr) -> Expr {
    Expr::new(Op::Coalesce, vec![condition, Expr::boolean(false)], Type::Boolean)
}

/// An operand such as `rand()`, which must have one value however often it is compared.
pub(crate) struct Held(Option<Expr>);

impl Held {
    /// Leaves something in its place that may be copied.
    pub fn take(operand: &mut Expr) -> Self {
        let stand_in = Expr::new(Op::Held, Vec::new(), operand.ty.clone());
        Self(operand.is_volatile().then(|| std::mem::replace(operand, stand_in)))
    }

    pub fn around(self, body: Expr) -> Expr {
        let (Some(value), ty) = (self.0, body.ty.clone()) else { return body };
        Expr::new(Op::Hold, vec![value, body], ty)
    }
}

impl ExprBinder<'_, '_> {
    pub(crate) fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[(ast::Expr, ast::Expr)],
        otherwise: Option<&ast::Expr>,
        at: Position,
    ) -> Result<Expr> {
        let mut operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let held = operand.as_mut().map_or(Held(None), Held::take);
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for (when, then) in branches {
            conditions.push(match &operand {
                Some(operand) => {
                    let operand = self.binder.copy(operand, at)?;
                    compare(Comparison::Equal, operand, self.bind(when)?, when.at)?
                }
                None => self.bind_condition(when)?,
            });
            results.push(self.bind(then)?);
        }
        results.extend(otherwise.map(|otherwise| self.bind(otherwise)).transpose()?);
        choose(conditions, results, at).map(|choice| held.around(choice))
    }

    pub(crate) fn conditional(
        &mut self,
        name: &str,
        written: &[ast::Expr],
        at: Position,
    ) -> Result<Expr> {
        let mut args = self.bind_all(written)?;
        let zero = Expr::literal(Value::Int(0), Type::TinyInt);
        let first_condition = |args: &mut Vec<Expr>| as_condition(args.remove(0), &written[0]);
        let is_number = |arg: &Expr| arg.ty.is_numeric() || arg.ty == Type::Null;
        match (name, args.len()) {
            ("coalesce", 1..) | ("ifnull" | "isnull" | "nvl", 2) => coalesce(args, at),
            ("zeroifnull", 1) if is_number(&args[0]) => {
                let zero = if args[0].ty == Type::Null { zero } else { zero.cast(&args[0].ty) };
                coalesce(vec![args.remove(0), zero], at)
            }
            ("if", 3) => choose(vec![first_condition(&mut args)?], as_overloaded(args), at),
            ("nvl2", 3) => {
                choose(vec![args.remove(0).null_test().negated()], as_overloaded(args), at)
            }
            ("nullif", 2) => self.null_if(args.swap_remove(0), args.remove(0), at),
            ("nullifzero", 1) if is_number(&args[0]) => self.null_if(args.remove(0), zero, at),
            ("decode", 3..) => self.decode(args, at),
            ("istrue", 1) => Ok(truth_test(first_condition(&mut args)?)),
            ("isfalse", 1) => Ok(truth_test(first_condition(&mut args)?.negated())),
            ("isnottrue", 1) => Ok(truth_test(first_condition(&mut args)?).negated()),
            ("isnotfalse", 1) => Ok(truth_test(first_condition(&mut args)?.negated()).negated()),
            ("nullvalue", 1) => Ok(args.remove(0).null_test()),
            ("nonnullvalue", 1) => Ok(args.remove(0).null_test().negated()),
            ("typeof", 1) => {
                let ty = if args[0].ty == Type::Null { &Type::Boolean } else { &args[0].ty };
                Ok(Expr::literal(Value::string(ty.to_string()), Type::String))
            }
            _ => {
                let types: Vec<_> = args.iter().map(|arg| arg.ty.to_string()).collect();
                let message =
                    format!("No matching function with signature: {name}({})", types.join(", "));
                Err(Error::at(at, message))
            }
        }
    }

    fn null_if(&mut self, value: Expr, unwanted: Expr, at: Position) -> Result<Expr> {
        let mut value = if value.ty == Type::Null { value.cast(&unwanted.ty) } else { value };
        let held = Held::take(&mut value);
        let differs = compare(Comparison::Distinct, self.binder.copy(&value, at)?, unwanted, at)?;
        choose(vec![differs], as_overloaded(vec![value]), at).map(|choice| held.around(choice))
    }

    /// Like a CASE with an operand, except that NULL matches NULL.
    fn decode(&mut self, mut args: Vec<Expr>, at: Position) -> Result<Expr> {
        let mut operand = args.remove(0);
        let held = Held::take(&mut operand);
        let otherwise = if args.len() % 2 == 1 { args.pop() } else { None };
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        let mut pairs = args.into_iter();
        while let (Some(key), Some(result)) = (pairs.next(), pairs.next()) {
            let operand = self.binder.copy(&operand, at)?;
            conditions.push(compare(Comparison::NotDistinct, operand, key, at)?);
            results.push(result);
        }
        results.extend(otherwise);
        choose(conditions, results, at).map(|choice| held.around(choice))
    }
}

/// Unlike CASE, Impala's conditional functions choose among overloads. None gives CHAR or VARCHAR,
/// and one that keeps every value is preferred, which for INT and FLOAT is that of DOUBLE.
fn as_overloaded(results: Vec<Expr>) -> Vec<Expr> {
    let has_long_integer = results.iter().any(|value| matches!(value.ty, Type::Int | Type::BigInt));
    let widened = |value: Expr| match value.ty {
        Type::Char(_) | Type::Varchar(_) => value.cast(&Type::String),
        Type::Float if has_long_integer => value.cast(&Type::Double),
        _ => value,
    };
    results.into_iter().map(widened).collect()
}

/// Results that are all NULL count as BOOLEAN.
fn cast_results(mut results: Vec<Expr>, at: Position) -> Result<(Vec<Expr>, Type)> {
    if results.iter().all(|result| result.ty == Type::Null) {
        results.fill(Expr::null(Type::Boolean));
    }
    cast_to_common(results, at)
}

fn coalesce(args: Vec<Expr>, at: Position) -> Result<Expr> {
    let (args, ty) = cast_results(as_overloaded(args), at)?;
    Ok(Expr::new(Op::Coalesce, args, ty))
}

/// `results` has one entry for each condition, and one more if there is an ELSE.
fn choose(conditions: Vec<Expr>, results: Vec<Expr>, at: Position) -> Result<Expr> {
    let (mut results, ty) = cast_results(results, at)?;
    let otherwise = results.drain(conditions.len()..).next().unwrap_or(Expr::null(ty));
    Ok(Expr::case(conditions.into_iter().zip(results).collect(), otherwise))
}
