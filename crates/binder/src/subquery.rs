//! Subqueries in expressions. Each leaves a column in its place, and waits to be joined to the
//! rows of the clause that first reads that column.

use nyala_expr::{ColumnId, Expr, JoinKind};
use nyala_functions::Comparison;
use nyala_plan::{ColumnSet, Join, Membership, Operator, Plan};
use nyala_syntax::ast::{self, Position};
use nyala_types::{Type, Value};

use crate::expr::{ExprBinder, compare};
use crate::query::Ordered;
use crate::{Error, Relation, Result};

pub(crate) struct Subquery {
    result: ColumnId,
    kind: JoinKind,
    pub plan: Plan,
    pub membership: Option<Membership>,
    /// If it is in the body of a SQL function, the columns that the arguments read.
    pub argument_columns: Vec<ColumnId>,
    pub at: Position,
}

/// Those not yet joined, in the order met: one may read the results of those before it.
#[derive(Default)]
pub(crate) struct Subqueries(pub Vec<Subquery>);

impl Subquery {
    fn new(result: ColumnId, kind: JoinKind, plan: Plan, at: Position) -> Self {
        Self { result, kind, plan, membership: None, argument_columns: Vec::new(), at }
    }

    fn join_to(self, left: Plan) -> Plan {
        let join = Join { membership: self.membership, ..Join::new(self.kind, Vec::new()) };
        Plan::new(Operator::Join(join), vec![left, self.plan])
    }

    fn operand_columns(&self) -> Vec<ColumnId> {
        let of_test = self.membership.iter().flat_map(|test| test.operand.columns());
        of_test.chain(self.argument_columns.iter().copied()).collect()
    }
}

impl Subqueries {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The columns that `readers` read, directly or as what is handed to a subquery.
    pub fn columns_behind<'a>(&self, readers: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
        let mut read: ColumnSet = readers.into_iter().flat_map(Expr::columns).collect();
        for subquery in self.0.iter().rev() {
            if read.contains(&subquery.result) {
                read.extend(subquery.operand_columns());
            }
        }
        read
    }

    /// Joins to `plan` the subqueries whose results `readers` need.
    pub fn join_for<'a>(
        &mut self,
        plan: Plan,
        readers: impl IntoIterator<Item = &'a Expr>,
    ) -> Plan {
        if self.is_empty() {
            return plan;
        }
        let needed = self.columns_behind(readers);
        let due = self.0.extract_if(.., |subquery| needed.contains(&subquery.result));
        due.fold(plan, |plan, subquery| subquery.join_to(plan))
    }

    /// Filters `plan`, running subqueries only for the rows that pass the terms without any.
    pub fn filter(&mut self, plan: Plan, terms: Vec<Expr>) -> Plan {
        let results: ColumnSet = self.0.iter().map(|subquery| subquery.result).collect();
        let (later, plain): (Vec<_>, Vec<_>) = terms
            .into_iter()
            .partition(|term| term.columns().iter().any(|id| results.contains(id)));
        self.join_for(plan.filter(plain), &later).filter(later)
    }

    /// Joins each subquery to the side that it reads, or gives `None` if one reads both.
    pub fn join_to_sides(self, mut left: Plan, mut right: Plan) -> Option<(Plan, Plan)> {
        for subquery in self.0 {
            let mut read = subquery.plan.outer_columns();
            read.extend(subquery.operand_columns());
            if read.is_disjoint(&right.column_set()) {
                left = subquery.join_to(left);
            } else if read.is_disjoint(&left.column_set()) {
                right = subquery.join_to(right);
            } else {
                return None;
            }
        }
        Some((left, right))
    }
}

impl ExprBinder<'_, '_> {
    pub(crate) fn scalar_subquery(&mut self, query: &ast::Query, at: Position) -> Result<Expr> {
        let (plan, value) = self.single_column_subquery(query, at)?;
        let result = value.columns()[0];
        self.found.subqueries.0.push(Subquery::new(result, JoinKind::LeftSingle, plan, at));
        Ok(value)
    }

    pub(crate) fn exists(&mut self, query: &ast::Query, at: Position) -> Result<Expr> {
        let plan = self.subquery(query, at)?.plan;
        Ok(self.mark("EXISTS (...)", plan, None, at))
    }

    pub(crate) fn in_subquery(
        &mut self,
        operand: Expr,
        query: &ast::Query,
        at: Position,
    ) -> Result<Expr> {
        let (plan, value) = self.single_column_subquery(query, at)?;
        let mut sides = compare(Comparison::Equal, operand, value, at)?.args;
        if sides[0].ty != sides[1].ty {
            sides = sides.into_iter().map(|side| self.digits(side, at)).collect::<Result<_>>()?;
        }
        let membership = Membership { candidate: sides.remove(1), operand: sides.remove(0) };
        Ok(self.mark("IN (...)", plan, Some(membership), at))
    }

    /// A decimal as text that does not depend on its scale. It is the key for two decimals that no
    /// one type holds, where any cast would overflow or round.
    fn digits(&self, decimal: Expr, at: Position) -> Result<Expr> {
        let has_point = matches!(decimal.ty, Type::Decimal { scale: 1.., .. });
        let endings = if has_point { &["0", "."][..] } else { &[] };
        endings.iter().try_fold(decimal.cast(&Type::String), |text, ending| {
            let ending = Expr::literal(Value::string(ending), Type::String);
            self.binder.function("rtrim", vec![text, ending], at)
        })
    }

    fn mark(
        &mut self,
        name: &str,
        plan: Plan,
        membership: Option<Membership>,
        at: Position,
    ) -> Expr {
        let mark = self.binder.columns.add(name, Type::Boolean);
        let kind = JoinKind::LeftMark(mark.id);
        self.found
            .subqueries
            .0
            .push(Subquery { membership, ..Subquery::new(mark.id, kind, plan, at) });
        mark.expr()
    }

    fn single_column_subquery(&mut self, query: &ast::Query, at: Position) -> Result<(Plan, Expr)> {
        let Relation { plan, output } = self.subquery(query, at)?;
        match &output[..] {
            [(_, column)] => Ok((plan, column.expr())),
            _ => Err(Error::at(
                at,
                format!("Subquery must return a single column, but returns {}", output.len()),
            )),
        }
    }

    fn subquery(&mut self, query: &ast::Query, at: Position) -> Result<Relation> {
        self.clause.require(self.clause.subqueries, "Subqueries", at)?;
        self.binder.query(query, Ordered::No)
    }
}
