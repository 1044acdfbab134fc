//! What differs within PL/SQL: variables, and Oracle's ways with `||`, dates and arithmetic.

use nyala_expr::{ColumnId, Expr, Op};
use nyala_syntax::ast::{self, BinaryOperator, Ident, Position};
use nyala_types::{Field, Type, Value};

use crate::expr::{Clause, Found};
use crate::scope::dotted;
use crate::{Binder, Error, Result};

const MAX_PRECISION: u8 = 38;
/// The digits after the point that a quotient has, if there is room for them.
const QUOTIENT_SCALE: u8 = 19;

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

    /// `to_char` and `to_date`, whose formats are those of CAST.
    pub(crate) fn conversion(&self, name: &str, mut args: Vec<Expr>, at: Position) -> Result<Expr> {
        let function = match (name, args.len()) {
            ("to_char", 1) => return self.as_text(args.remove(0), at),
            ("to_char", 2) if args[0].ty.is_numeric() => {
                return Err(Error::at(at, "to_char() with a format for a number is not supported"));
            }
            ("to_char", 2) => "cast_as_string_format",
            ("to_date", 2) => "cast_as_date_format",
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
        use BinaryOperator::{Add, Divide, Multiply, Subtract};
        let is_time = matches!(left.ty, Type::Date | Type::Timestamp);
        let is_exact = self.names.dialect == Dialect::Procedural
            && [left, right].iter().all(|operand| operand.ty.exact_digits().is_some());
        let may_wrap = is_exact && [left, right].iter().any(|operand| operand.ty == Type::BigInt);
        let (name, left) = match operator {
            Add if is_time && right.ty.is_integer() => ("days_add", left.clone()),
            Subtract if is_time && right.ty.is_integer() => ("days_sub", left.clone()),
            Subtract if left.ty == Type::Date && right.ty == Type::Date => {
                ("datediff", left.clone())
            }
            Add if may_wrap => ("add", as_decimal(left, 0)),
            Subtract if may_wrap => ("subtract", as_decimal(left, 0)),
            Multiply if may_wrap => ("multiply", as_decimal(left, 0)),
            Divide if is_exact => ("divide", as_decimal(left, QUOTIENT_SCALE)),
            _ => return None,
        };
        Some(self.function(name, vec![left, right.clone()], at))
    }

    /// For a call that has no overload: its arguments with whole decimals as BIGINTs, if it has any.
    pub(crate) fn with_integers(&self, args: &[Expr]) -> Option<Vec<Expr>> {
        let has_any = self.is_in_block() && args.iter().any(is_whole_decimal);
        has_any.then(|| args.iter().map(|arg| self.as_integer(arg.clone())).collect())
    }

    pub(crate) fn as_integer(&self, value: Expr) -> Expr {
        if self.is_in_block() && is_whole_decimal(&value) {
            value.cast(&Type::BigInt)
        } else {
            value
        }
    }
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
