//! Queries: WITH, set operations, SELECT and VALUES.
//!
//! Two rules are Impala's rather than the standard's. UNION, INTERSECT and EXCEPT have one
//! precedence. ORDER BY and LIMIT belong to the operand before them, unless it is in parentheses
//! or is the last and has no FROM clause.

use super::hints::STRAIGHT_JOIN;
use super::{Parser, Result};
use crate::ast::{
    AliasedExpr, Expr, ExprKind, GroupingElement, Hint, Ident, Literal, OrderItem, Query,
    QueryBody, Select, SelectItem, SetOperand, SetOperator, WithClause,
};
use crate::lexer::TokenKind;

impl Query {
    /// The body, with no other clause.
    pub fn of(body: QueryBody) -> Self {
        Self {
            with: Vec::new(),
            body,
            distribute_by: Vec::new(),
            order_by: Vec::new(),
            limit: None,
            offset: None,
        }
    }

    pub(crate) fn is_ordered_or_limited(&self) -> bool {
        !self.order_by.is_empty()
            || !self.distribute_by.is_empty()
            || self.limit.is_some()
            || self.offset.is_some()
    }

    fn into_body(self) -> QueryBody {
        match self.with.is_empty() && !self.is_ordered_or_limited() {
            true => self.body,
            false => QueryBody::Nested(Box::new(self)),
        }
    }
}

impl Parser<'_> {
    pub(crate) fn query(&mut self) -> Result<Query> {
        let with = self.with_clauses()?;
        Ok(under(with, self.query_after_with()?))
    }

    pub(super) fn subquery(&mut self) -> Result<Box<Query>> {
        self.nested(|parser| parser.parenthesized(Self::query)).map(Box::new)
    }

    pub(super) fn with_clauses(&mut self) -> Result<Vec<WithClause>> {
        let clauses = self.clause(&["WITH"], |parser| parser.comma_list(Self::with_clause))?;
        Ok(clauses.unwrap_or_default())
    }

    fn with_clause(&mut self) -> Result<WithClause> {
        if self.peek().is("RECURSIVE") && !self.ahead(1).is_any(&["AS", "("]) {
            return Err(self.error_at(self.peek().at, "WITH RECURSIVE is not supported"));
        }
        let is_string = self.peek().kind == TokenKind::String;
        let name = if is_string { self.take_as_name()? } else { self.name()? };
        let columns = self.column_names()?;
        self.expect("AS")?;
        Ok(WithClause { name, columns, query: *self.subquery()? })
    }

    /// An optional `(a, b)`.
    pub(super) fn column_names(&mut self) -> Result<Vec<Ident>> {
        if self.peek().is("(") { self.parenthesized_list(Self::name) } else { Ok(Vec::new()) }
    }

    pub(super) fn query_after_with(&mut self) -> Result<Query> {
        let starts_with_parenthesis = self.peek().is("(");
        let first = self.set_operand()?;
        let mut rest = Vec::new();
        loop {
            let at = self.peek().at;
            let Some(operator) = self.set_operator() else { break };
            let all = self.eat_choice(&[("ALL", true), ("DISTINCT", false)]).unwrap_or(false);
            let is_bare = self.peek().is("SELECT");
            let operand = self.set_operand()?;
            if is_bare
                && matches!(&operand.body, QueryBody::Select(select) if select.from.is_empty())
                && !self.peek().is_any(&["UNION", "INTERSECT", "EXCEPT", "MINUS"])
            {
                rest.push(SetOperand { operator, all, body: operand.body, at });
                let first = Box::new(first.into_body());
                return Ok(Query { body: QueryBody::SetOperation { first, rest }, ..operand });
            }
            rest.push(SetOperand { operator, all, body: operand.into_body(), at });
        }
        if !rest.is_empty() {
            let first = Box::new(first.into_body());
            return self.order_and_limit(QueryBody::SetOperation { first, rest });
        }
        let is_continued = ["ORDER", "LIMIT", "OFFSET", "FETCH"];
        if starts_with_parenthesis
            && (is_continued.into_iter().any(|word| self.sees(word)) || self.ahead(1).is("BY"))
        {
            return self.order_and_limit(first.into_body());
        }
        Ok(first)
    }

    fn set_operator(&mut self) -> Option<SetOperator> {
        if self.eat_quietly(&["MINUS"]) {
            return Some(SetOperator::Except);
        }
        self.eat_choice(&[
            ("UNION", SetOperator::Union),
            ("INTERSECT", SetOperator::Intersect),
            ("EXCEPT", SetOperator::Except),
        ])
    }

    fn set_operand(&mut self) -> Result<Query> {
        let body = if self.sees("SELECT") {
            QueryBody::Select(self.select()?)
        } else if self.eat("VALUES") {
            QueryBody::Values(self.values()?)
        } else {
            return Ok(*self.subquery()?);
        };
        self.order_and_limit(body)
    }

    fn order_and_limit(&mut self, body: QueryBody) -> Result<Query> {
        let (distribute_by, order_by) = match self.order_by()? {
            none if none.is_empty() => self.hive_ordering()?,
            order_by => (Vec::new(), order_by),
        };
        let mut limit = self.clause(&["LIMIT"], Self::expr)?;
        let offset = self.clause(&["OFFSET"], Self::expr)?;
        if offset.is_some() {
            self.eat_choice(&[("ROW", ()), ("ROWS", ())]);
        }
        if limit.is_none() && self.eat_quietly(&["FETCH"]) {
            limit = Some(self.fetch_count()?);
        }
        Ok(Query { with: Vec::new(), body, distribute_by, order_by, limit, offset })
    }

    /// `CLUSTER BY keys`, or `[DISTRIBUTE BY keys] [SORT BY items]`.
    fn hive_ordering(&mut self) -> Result<(Vec<Expr>, Vec<OrderItem>)> {
        if self.eat_quietly(&["CLUSTER", "BY"]) {
            let keys = self.comma_list(Self::expr)?;
            let item = |expr| OrderItem { expr, descending: false, nulls_first: None };
            return Ok((Vec::new(), keys.into_iter().map(item).collect()));
        }
        let (mut distribute_by, mut sort_by) = (Vec::new(), Vec::new());
        if self.eat_quietly(&["DISTRIBUTE", "BY"]) {
            distribute_by = self.comma_list(Self::expr)?;
        }
        if self.eat_quietly(&["SORT", "BY"]) {
            sort_by = self.comma_list(Self::order_item)?;
        }
        Ok((distribute_by, sort_by))
    }

    fn fetch_count(&mut self) -> Result<Expr> {
        self.expect_choice(&[("FIRST", ()), ("NEXT", ())])?;
        let count = match self.peek().is_any(&["ROW", "ROWS"]) {
            true => {
                Expr { kind: ExprKind::Literal(Literal::Number("1".into())), at: self.peek().at }
            }
            false => self.expr()?,
        };
        self.expect_choice(&[("ROW", ()), ("ROWS", ())])?;
        self.expect("ONLY")?;
        Ok(count)
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<OrderItem>> {
        let items = self.clause(&["ORDER", "BY"], |parser| parser.comma_list(Self::order_item))?;
        Ok(items.unwrap_or_default())
    }

    fn order_item(&mut self) -> Result<OrderItem> {
        let expr = self.expr()?;
        let descending = self.eat_choice(&[("ASC", false), ("DESC", true)]).unwrap_or(false);
        let nulls_first = self.clause(&["NULLS"], |parser| {
            parser.expect_choice(&[("FIRST", true), ("LAST", false)])
        })?;
        Ok(OrderItem { expr, descending, nulls_first })
    }

    fn values(&mut self) -> Result<Vec<Vec<AliasedExpr>>> {
        let row = |parser: &mut Self| parser.parenthesized_list(Self::aliased_expr);
        if self.sees_wrapped_rows() { self.parenthesized_list(row) } else { self.comma_list(row) }
    }

    /// Tells Impala's `VALUES ((1), (2))`, which is two rows, from the one row `((1) + 2, 3)`.
    fn sees_wrapped_rows(&self) -> bool {
        let Some(end) = self.after_list(self.cursor) else { return false };
        let mut separator = self.cursor;
        while let Some(next) = self.after_list(separator + 1) {
            if !self.token(next).is(",") {
                return next + 1 == end && !self.token(end).is(",");
            }
            separator = next;
        }
        false
    }

    fn select(&mut self) -> Result<Box<Select>> {
        let at = self.advance().at;
        let mut hints = self.select_hints()?;
        let distinct = self.eat_quietly(&["DISTINCT"]);
        if distinct || self.eat_quietly(&["ALL"]) {
            hints.extend(self.select_hints()?);
        }
        let straight_join = hints.extract_if(.., |hint| hint.name == STRAIGHT_JOIN).count() > 0;
        let mut items = vec![self.select_item()?];
        while self.eat(",") {
            hints.extend(
                self.commented_hints().into_iter().find(|hint| hint.name == Hint::MATERIALIZE),
            );
            items.push(self.select_item()?);
        }
        self.select_into()?;
        let mut from = self.clause(&["FROM"], Self::joined_tables)?.unwrap_or_default();
        self.drop_dual(&mut from);
        // A branch of a multi-table INSERT has these without a FROM.
        from.extend(self.lateral_views()?);
        let filter = self.clause(&["WHERE"], |parser| Ok((parser.hints()?, parser.expr()?)))?;
        let (filter_hints, filter) = filter.unzip();
        Ok(Box::new(Select {
            distinct,
            straight_join,
            hints,
            items,
            from,
            filter_hints: filter_hints.unwrap_or_default(),
            filter,
            group_by: self.clause(&["GROUP", "BY"], Self::group_by)?.unwrap_or_default(),
            having: self.clause(&["HAVING"], Self::expr)?,
            at,
        }))
    }

    /// Here STRAIGHT_JOIN may also be a bare keyword.
    fn select_hints(&mut self) -> Result<Vec<Hint>> {
        let mut hints = self.hints()?;
        if self.eat_quietly(&[STRAIGHT_JOIN]) {
            hints.push(Hint { name: STRAIGHT_JOIN.to_owned(), args: Vec::new() });
            hints.extend(self.hints()?);
        }
        Ok(hints)
    }

    fn select_item(&mut self) -> Result<SelectItem> {
        let at = self.peek().at;
        if self.eat("*") {
            return Ok(SelectItem::Star { qualifier: Vec::new(), at });
        }
        let mut last_part = 0;
        while self.ahead(last_part + 1).is(".") {
            last_part += 2;
        }
        if self.ahead(last_part).is("*") {
            let qualifier = self.path()?;
            self.expect(".")?;
            self.expect("*")?;
            return Ok(SelectItem::Star { qualifier, at });
        }
        self.aliased_expr().map(SelectItem::Expr)
    }

    pub(super) fn aliased_expr(&mut self) -> Result<AliasedExpr> {
        Ok(AliasedExpr { expr: self.expr()?, alias: self.alias()? })
    }

    fn group_by(&mut self) -> Result<Vec<GroupingElement>> {
        let elements = self.comma_list(Self::grouping_element)?;
        let at = self.peek().at;
        if !self.eat_quietly(&["WITH"]) {
            return Ok(elements);
        }
        let is_rollup = self.expect_choice(&[("ROLLUP", true), ("CUBE", false)])?;
        let groups = elements.into_iter().map(|element| match element {
            GroupingElement::Expr(expr) => Ok(vec![expr]),
            _ => Err(self.error_at(at, "WITH ROLLUP and WITH CUBE take only plain expressions")),
        });
        let groups = groups.collect::<Result<_>>()?;
        Ok(vec![match is_rollup {
            true => GroupingElement::Rollup(groups),
            false => GroupingElement::Cube(groups),
        }])
    }

    fn grouping_element(&mut self) -> Result<GroupingElement> {
        let before_list = self.ahead(1).is("(");
        Ok(if before_list && self.eat_quietly(&["ROLLUP"]) {
            GroupingElement::Rollup(self.parenthesized_list(Self::grouping_set)?)
        } else if before_list && self.eat_quietly(&["CUBE"]) {
            GroupingElement::Cube(self.parenthesized_list(Self::grouping_set)?)
        } else if self.eat_quietly(&["GROUPING", "SETS"]) {
            GroupingElement::Sets(self.parenthesized_list(Self::grouping_set)?)
        } else if self.eat_quietly(&["(", ")"]) {
            GroupingElement::Sets(vec![Vec::new()])
        } else {
            GroupingElement::Expr(self.expr()?)
        })
    }

    fn grouping_set(&mut self) -> Result<Vec<Expr>> {
        match self.after_list(self.cursor) {
            Some(after) if self.token(after).is_any(&[",", ")"]) => {
                self.possibly_empty_list(Self::expr)
            }
            _ => Ok(vec![self.expr()?]),
        }
    }
}

/// Puts `query` in the scope of `with`. Its own clauses may shadow those.
pub(super) fn under(with: Vec<WithClause>, query: Query) -> Query {
    if with.is_empty() {
        query
    } else if query.with.is_empty() {
        Query { with, ..query }
    } else {
        Query { with, ..Query::of(query.into_body()) }
    }
}
