//! Expressions: names, operators and predicates.

use nyala_expr::{ColumnId, Expr, Op};
use nyala_functions::{Comparison, coercion};
use nyala_plan::AggregateCall;
use nyala_syntax::ast::{
    self, BinaryOperator, ExprKind, Ident, IsTest, LikeOperator, Literal, Position, UnaryOperator,
};
use nyala_types::{Type, Value};

use crate::analytic::Analytic;
use crate::conditional::truth_test;
use crate::grouping::GroupingCall;
use crate::scope::ambiguous;
use crate::select::Item;
use crate::subquery::Subqueries;
use crate::{Binder, Error, Result};

/// Where an expression stands, and so what it may contain.
#[derive(Clone, Copy)]
pub(crate) struct Clause {
    pub name: &'static str,
    pub aggregates: bool,
    pub analytics: bool,
    pub subqueries: bool,
}

impl Clause {
    pub fn plain(name: &'static str) -> Self {
        Self { name, aggregates: false, analytics: false, subqueries: false }
    }

    pub fn unrestricted(name: &'static str) -> Self {
        Self { name, aggregates: true, analytics: true, subqueries: true }
    }

    pub fn with_subqueries(self) -> Self {
        Self { subqueries: true, ..self }
    }

    pub fn require(self, allowed: bool, what: &str, at: Position) -> Result<()> {
        let refusal = || Error::at(at, format!("{what} are not allowed in {}", self.name));
        allowed.then_some(()).ok_or_else(refusal)
    }
}

/// The parts of a block's expressions that need operators of their own. Each is replaced by a
/// column where it was written.
#[derive(Default)]
pub(crate) struct Found {
    pub aggregates: Vec<AggregateCall>,
    pub groupings: Vec<GroupingCall>,
    pub analytics: Vec<Analytic>,
    pub subqueries: Subqueries,
}

impl Found {
    pub fn has_aggregates(&self) -> bool {
        !self.aggregates.is_empty() || !self.groupings.is_empty()
    }

    fn is_aggregate(&self, id: ColumnId) -> bool {
        self.aggregates.iter().any(|call| call.output == id)
            || self.groupings.iter().any(|call| call.output.id == id)
    }
}

pub(crate) struct ExprBinder<'b, 'a> {
    pub binder: &'b mut Binder<'a>,
    pub clause: Clause,
    pub found: &'b mut Found,
    /// The select list, in the clauses that may refer to it.
    items: &'b [Item],
}

impl<'a> Binder<'a> {
    pub(crate) fn exprs<'b>(
        &'b mut self,
        clause: Clause,
        found: &'b mut Found,
    ) -> ExprBinder<'b, 'a> {
        ExprBinder { binder: self, clause, found, items: &[] }
    }

    pub(crate) fn constant_expr(&mut self, expr: &ast::Expr, clause: &'static str) -> Result<Expr> {
        let bound = self.exprs(Clause::plain(clause), &mut Found::default()).bind(expr)?;
        if !bound.columns().is_empty() {
            return Err(Error::at(
                expr.at,
                format!("{clause} must be a constant expression: {expr}"),
            ));
        }
        Ok(bound)
    }
}

impl<'b> ExprBinder<'b, '_> {
    pub fn with_items(self, items: &'b [Item]) -> Self {
        Self { items, ..self }
    }

    /// A whole GROUP BY or ORDER BY item, where an ordinal or an alias means a selected column.
    pub fn bind_item_or_expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        match &expr.kind {
            ExprKind::Literal(Literal::Number(text)) if let Ok(ordinal) = text.parse::<i64>() => {
                let index = usize::try_from(ordinal).ok().and_then(|n| n.checked_sub(1));
                let item = index.and_then(|index| self.items.get(index)).ok_or_else(|| {
                    let (clause, count) = (self.clause.name, self.items.len());
                    Error::at(
                        expr.at,
                        format!("{clause}: ordinal must be between 1 and {count}: {text}"),
                    )
                })?;
                self.use_item(item, expr.at)
            }
            ExprKind::Path(path) if let [name] = &path[..] => match self.find_item(name)? {
                // An alias that cannot stand here may hide a column that can.
                Some(item) => self.use_item(item, expr.at).or_else(|e| self.bind(expr).or(Err(e))),
                None => self.bind(expr),
            },
            _ => self.bind(expr),
        }
    }

    pub fn bind_condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let bound = self.bind(expr)?;
        as_condition(bound, expr)
    }

    pub fn bind_all(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.bind(expr)).collect()
    }

    pub fn bind(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let at = expr.at;
        let (bound, negated) = match &expr.kind {
            ExprKind::Literal(literal) => (self.binder.literal(literal, at), false),
            ExprKind::Path(path) => (self.column(path), false),
            ExprKind::Field { parent, name } => (self.field(parent, name), false),
            ExprKind::Subscript { collection, index } => {
                let args = vec![self.bind(collection)?, self.bind(index)?];
                (self.binder.function("subscript", args, at), false)
            }
            ExprKind::And(terms) => (self.conditions(terms).map(Expr::and), false),
            ExprKind::Or(terms) => (self.conditions(terms).map(Expr::or), false),
            ExprKind::DoublePipe(terms) => (self.double_pipe(terms, at), false),
            ExprKind::Not(operand) => (self.bind_condition(operand), true),
            ExprKind::Unary { operator, operand } => (self.unary(*operator, operand, at), false),
            ExprKind::Binary { operator, left, right } => {
                (self.binary(*operator, left, right, at), false)
            }
            ExprKind::Is { operand, test, negated } => (self.is(operand, *test), *negated),
            ExprKind::Between { operand, low, high, negated } => {
                (self.between(operand, low, high), *negated)
            }
            ExprKind::InList { operand, list, negated } => (self.in_list(operand, list), *negated),
            ExprKind::InSubquery { operand, query, negated } => {
                (self.bind(operand).and_then(|value| self.in_subquery(value, query, at)), *negated)
            }
            ExprKind::Exists(query) => (self.exists(query, at), false),
            ExprKind::Subquery(query) => (self.scalar_subquery(query, at), false),
            ExprKind::Like { operator, operand, pattern, negated } => {
                (self.like(*operator, operand, pattern), *negated)
            }
            ExprKind::Case { operand, branches, otherwise } => {
                (self.case(operand.as_deref(), branches, otherwise.as_deref(), at), false)
            }
            ExprKind::Cast { operand, ty, format } => {
                (self.cast(operand, ty, format.as_deref(), at), false)
            }
            ExprKind::Interval { .. } => {
                let message = "An INTERVAL can only be added to or subtracted from a date or time";
                return Err(Error::at(at, message));
            }
            ExprKind::Call(call) => (self.call(call, at), false),
        };
        if negated { bound.map(Expr::negated) } else { bound }
    }

    /// The block's own columns come first, then its aliases, then enclosing blocks' columns.
    fn column(&mut self, path: &[Ident]) -> Result<Expr> {
        for (level, scope) in self.binder.names.scopes.iter().rev().enumerate() {
            if let Some(value) = scope.find(path)? {
                return Ok(value);
            }
            if let (0, [name]) = (level, path)
                && self.binder.variable(path).is_none()
                && let Some(item) = self.find_item(name)?
            {
                return self.use_item(item, name.at);
            }
        }
        let outside = self.binder.parameter(path)?.or_else(|| self.binder.variable(path));
        outside.ok_or_else(|| self.binder.names.unresolved(path))
    }

    fn field(&mut self, written: &ast::Expr, name: &Ident) -> Result<Expr> {
        let parent = self.bind(written)?;
        let message = format!("'{written}', of type {}, has no field '{}'", parent.ty, name.name);
        parent.field(&name.name).ok_or_else(|| Error::at(name.at, message))
    }

    fn find_item(&self, name: &Ident) -> Result<Option<&'b Item>> {
        let mut named = self.items.iter().filter(|item| item.label == name.name);
        match named.next() {
            Some(first) if named.any(|other| other.expr != first.expr) => Err(ambiguous(name)),
            first => Ok(first),
        }
    }

    fn use_item(&mut self, item: &Item, at: Position) -> Result<Expr> {
        let (clause, found) = (self.clause, &*self.found);
        for id in found.subqueries.columns_behind([&item.expr]) {
            let is_analytic = found.analytics.iter().any(|analytic| analytic.output() == id);
            clause.require(clause.analytics || !is_analytic, "Analytic functions", at)?;
            clause.require(
                clause.aggregates || !found.is_aggregate(id),
                "Aggregate functions",
                at,
            )?;
        }
        self.binder.copy(&item.expr, at)
    }

    fn conditions(&mut self, terms: &[ast::Expr]) -> Result<Vec<Expr>> {
        terms.iter().map(|term| self.bind_condition(term)).collect()
    }

    fn double_pipe(&mut self, terms: &[ast::Expr], at: Position) -> Result<Expr> {
        let bound = self.bind_all(terms)?;
        if self.binder.is_in_block() {
            return self.binder.concatenation(bound, at);
        }
        if bound.iter().any(|term| term.ty.is_string()) {
            if let Some(other) = bound.iter().find(|term| !term.ty.is_string()) {
                let message = format!(
                    "The operands of || must be all strings or all BOOLEAN, but one is {}",
                    other.ty
                );
                return Err(Error::at(at, message));
            }
            return self.binder.function("concat", bound, at);
        }
        let conditions =
            bound.into_iter().zip(terms).map(|(bound, term)| as_condition(bound, term));
        conditions.collect::<Result<_>>().map(Expr::or)
    }

    fn unary(
        &mut self,
        operator: UnaryOperator,
        operand: &ast::Expr,
        at: Position,
    ) -> Result<Expr> {
        let operand = self.bind(operand)?;
        match operator {
            UnaryOperator::Plus if operand.ty.is_numeric() => Ok(operand),
            UnaryOperator::Plus => self.binder.function("positive", vec![operand], at),
            // Impala negates by multiplying, which widens the type: -(-128) fits.
            UnaryOperator::Minus => {
                let minus_one = Expr::literal(Value::Int(-1), Type::TinyInt);
                self.binder.function("multiply", vec![minus_one, operand], at)
            }
            UnaryOperator::BitNot if operand.ty == Type::Null => Ok(Expr::null(Type::Int)),
            UnaryOperator::BitNot => self.binder.function("bitnot", vec![operand], at),
            UnaryOperator::Factorial => self.binder.function("factorial", vec![operand], at),
        }
    }

    fn binary(
        &mut self,
        operator: BinaryOperator,
        left: &ast::Expr,
        right: &ast::Expr,
        at: Position,
    ) -> Result<Expr> {
        use BinaryOperator as B;
        match (operator, &left.kind, &right.kind) {
            (B::Add | B::Subtract, _, ExprKind::Interval { amount, unit }) => {
                return self.shift_time(left, amount, *unit, operator == B::Add, at);
            }
            (B::Add, ExprKind::Interval { amount, unit }, _) => {
                return self.shift_time(right, amount, *unit, true, at);
            }
            _ => {}
        }
        let (left, right) = (self.bind(left)?, self.bind(right)?);
        if self.binder.is_in_block()
            && let Some(result) = self.binder.block_operator(operator, [&left, &right], at)
        {
            return result;
        }
        let function = match operator {
            B::Equal => return compare(Comparison::Equal, left, right, at),
            B::NotEqual => return compare(Comparison::NotEqual, left, right, at),
            B::Less => return compare(Comparison::Less, left, right, at),
            B::LessOrEqual => return compare(Comparison::LessOrEqual, left, right, at),
            B::Greater => return compare(Comparison::Greater, left, right, at),
            B::GreaterOrEqual => return compare(Comparison::GreaterOrEqual, left, right, at),
            B::DistinctFrom => return compare(Comparison::Distinct, left, right, at),
            B::NotDistinctFrom => return compare(Comparison::NotDistinct, left, right, at),
            B::Add => "add",
            B::Subtract => "subtract",
            B::Multiply => "multiply",
            B::Divide => "divide",
            B::IntDivide => "int_divide",
            B::Modulo => "mod",
            B::BitAnd => "bitand",
            B::BitOr => "bitor",
            B::BitXor => "bitxor",
        };
        self.binder.operator(function, [left, right], at)
    }

    fn is(&mut self, operand: &ast::Expr, test: IsTest) -> Result<Expr> {
        Ok(match test {
            IsTest::Null => self.bind(operand)?.null_test(),
            IsTest::Unknown => self.bind_condition(operand)?.null_test(),
            IsTest::True => truth_test(self.bind_condition(operand)?),
            IsTest::False => truth_test(self.bind_condition(operand)?.negated()),
        })
    }

    fn between(&mut self, operand: &ast::Expr, low: &ast::Expr, high: &ast::Expr) -> Result<Expr> {
        let mut value = self.bind(operand)?;
        let held = crate::conditional::Held::take(&mut value);
        let copy = self.binder.copy(&value, operand.at)?;
        Ok(held.around(Expr::and(vec![
            compare(Comparison::GreaterOrEqual, value, self.bind(low)?, low.at)?,
            compare(Comparison::LessOrEqual, copy, self.bind(high)?, high.at)?,
        ])))
    }

    fn in_list(&mut self, operand: &ast::Expr, list: &[ast::Expr]) -> Result<Expr> {
        let mut args = vec![self.bind(operand)?];
        args.extend(self.bind_all(list)?);
        require_scalar(&args[0], "IN", operand.at)?;
        Ok(Expr::new(Op::In, cast_to_common(args, operand.at)?.0, Type::Boolean))
    }

    fn like(
        &mut self,
        operator: LikeOperator,
        operand: &ast::Expr,
        pattern: &ast::Expr,
    ) -> Result<Expr> {
        let function = match operator {
            LikeOperator::Like => "like",
            LikeOperator::ILike => "ilike",
            LikeOperator::Regexp => "regexp",
            LikeOperator::IRegexp => "iregexp",
        };
        let args = vec![self.bind(operand)?, self.bind(pattern)?];
        self.binder.function(function, args, operand.at)
    }

    fn cast(
        &mut self,
        operand: &ast::Expr,
        ty: &Type,
        format: Option<&[u8]>,
        at: Position,
    ) -> Result<Expr> {
        let value = self.bind(operand)?;
        if let Some(format) = format {
            return self.binder.cast_with_format(value, ty, format, at);
        }
        if !coercion::is_castable(&value.ty, ty) {
            let message = format!("Invalid type cast of {operand} from {} to {ty}", value.ty);
            return Err(Error::at(at, message));
        }
        // Under DECIMAL_V2=false a literal that is cast stays a decimal, even if it had that type.
        let keeps_cast = self.binder.context.decimal_v1 && ty.is_decimal();
        Ok(if keeps_cast { Expr::new(Op::Cast, vec![value], ty.clone()) } else { value.cast(ty) })
    }
}

pub(crate) fn compare(
    comparison: Comparison,
    left: Expr,
    right: Expr,
    at: Position,
) -> Result<Expr> {
    match coercion::comparison_types(&left.ty, &right.ty) {
        Some((left_type, right_type)) if !left_type.is_nested() => {
            Ok(Expr::compare(comparison, left.cast(&left_type), right.cast(&right_type)))
        }
        _ => Err(Error::at(
            at,
            format!("operands of type {} and {} are not comparable", left.ty, right.ty),
        )),
    }
}

/// The one type that all of `types` convert to.
pub(crate) fn unify<'a>(types: impl IntoIterator<Item = &'a Type>, at: Position) -> Result<Type> {
    types.into_iter().try_fold(Type::Null, |common, ty| {
        coercion::common_type(&common, ty).ok_or_else(|| {
            Error::at(at, format!("Incompatible return types '{common}' and '{ty}'"))
        })
    })
}

pub(crate) fn cast_to_common(exprs: Vec<Expr>, at: Position) -> Result<(Vec<Expr>, Type)> {
    let ty = unify(exprs.iter().map(|expr| &expr.ty), at)?;
    Ok((exprs.into_iter().map(|expr| expr.cast(&ty)).collect(), ty))
}

pub(crate) fn require_scalar(expr: &Expr, clause: &str, at: Position) -> Result<()> {
    if expr.ty.is_nested() {
        return Err(Error::at(
            at,
            format!("{clause} cannot be used on a value of type {}", expr.ty),
        ));
    }
    Ok(())
}

pub(crate) fn as_condition(bound: Expr, written: &ast::Expr) -> Result<Expr> {
    match bound.ty {
        Type::Boolean | Type::Null => Ok(bound.cast(&Type::Boolean)),
        _ => Err(Error::at(
            written.at,
            format!("'{written}' must be of type BOOLEAN, but is of type {}", bound.ty),
        )),
    }
}
