//! Queries as SQL, on one line.

use std::fmt::{self, Display, Formatter};

use super::{clause, commas, dotted, separated, word_if};
use crate::ast::{
    AliasedExpr, GroupingElement, Hint, JoinConstraint, JoinOperator, JoinedTable, OrderItem,
    Query, QueryBody, Select, SelectItem, SetOperator, TableRef, TableSource, WithClause,
};

impl Display for Query {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        clause(f, "WITH ", &self.with, " ")?;
        write_body(f, &self.body, self.is_ordered_or_limited())?;
        clause(f, " DISTRIBUTE BY ", &self.distribute_by, "")?;
        let order_by = if self.distribute_by.is_empty() { " ORDER BY " } else { " SORT BY " };
        clause(f, order_by, &self.order_by, "")?;
        clause(f, " LIMIT ", self.limit.as_slice(), "")?;
        clause(f, " OFFSET ", self.offset.as_slice(), "")
    }
}

impl Display for WithClause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)?;
        clause(f, " (", &self.columns, ")")?;
        write!(f, " AS ({})", self.query)
    }
}

/// With `enclose_last`, the last operand of a set operation cannot take the ORDER BY that follows.
fn write_body(f: &mut Formatter<'_>, body: &QueryBody, enclose_last: bool) -> fmt::Result {
    match body {
        QueryBody::Select(select) => select.fmt(f),
        QueryBody::Values(rows) => write!(f, "VALUES {}", lists(rows)),
        QueryBody::Nested(query) => write!(f, "({query})"),
        QueryBody::SetOperation { first, rest } => {
            write_operand(f, first, false)?;
            for (index, operand) in rest.iter().enumerate() {
                let operator = match operand.operator {
                    SetOperator::Union => "UNION",
                    SetOperator::Intersect => "INTERSECT",
                    SetOperator::Except => "EXCEPT",
                };
                write!(f, " {operator} {}", word_if(operand.all, "ALL "))?;
                write_operand(f, &operand.body, enclose_last && index + 1 == rest.len())?;
            }
            Ok(())
        }
    }
}

fn write_operand(f: &mut Formatter<'_>, body: &QueryBody, enclose: bool) -> fmt::Result {
    let enclose = match body {
        QueryBody::SetOperation { .. } => true,
        QueryBody::Nested(_) => false,
        QueryBody::Select(_) | QueryBody::Values(_) => enclose,
    };
    f.write_str(word_if(enclose, "("))?;
    write_body(f, body, false)?;
    f.write_str(word_if(enclose, ")"))
}

/// `(a, b), (c)`.
fn lists<T: Display>(lists: &[Vec<T>]) -> impl Display {
    separated(lists.iter().map(|list| fmt::from_fn(move |f| write!(f, "({})", commas(list)))), ", ")
}

impl Display for Select {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let distinct = word_if(self.distinct, "DISTINCT ");
        let hint = word_if(self.straight_join, "STRAIGHT_JOIN ");
        write!(f, "SELECT {distinct}{hint}")?;
        clause(f, "/* +", &self.hints, " */ ")?;
        commas(&self.items).fmt(f)?;
        if !self.from.is_empty() {
            write!(f, " FROM {}", joins(&self.from))?;
        }
        if let Some(filter) = &self.filter {
            f.write_str(" WHERE ")?;
            clause(f, "/* +", &self.filter_hints, " */ ")?;
            filter.fmt(f)?;
        }
        clause(f, " GROUP BY ", &self.group_by, "")?;
        clause(f, " HAVING ", self.having.as_slice(), "")
    }
}

impl Display for Hint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        clause(f, "(", &self.args, ")")
    }
}

impl Display for SelectItem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expr(expr) => expr.fmt(f),
            Self::Star { qualifier, .. } => {
                write!(f, "{}{}*", dotted(qualifier), word_if(!qualifier.is_empty(), "."))
            }
        }
    }
}

impl Display for AliasedExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.expr.fmt(f)?;
        clause(f, " ", self.alias.as_slice(), "")
    }
}

impl Display for GroupingElement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expr(expr) => expr.fmt(f),
            Self::Rollup(groups) => write!(f, "ROLLUP({})", lists(groups)),
            Self::Cube(groups) => write!(f, "CUBE({})", lists(groups)),
            Self::Sets(sets) => write!(f, "GROUPING SETS({})", lists(sets)),
        }
    }
}

fn joins(tables: &[JoinedTable]) -> impl Display {
    fmt::from_fn(move |f| {
        for (index, joined) in tables.iter().enumerate() {
            let operator = match joined.operator {
                _ if matches!(joined.table.source, TableSource::LateralView(_)) => " ",
                JoinOperator::Comma => word_if(index > 0, ", "),
                JoinOperator::Cross => " CROSS JOIN ",
                JoinOperator::Inner => " INNER JOIN ",
                JoinOperator::LeftOuter => " LEFT OUTER JOIN ",
                JoinOperator::RightOuter => " RIGHT OUTER JOIN ",
                JoinOperator::FullOuter => " FULL OUTER JOIN ",
                JoinOperator::LeftSemi => " LEFT SEMI JOIN ",
                JoinOperator::RightSemi => " RIGHT SEMI JOIN ",
                JoinOperator::LeftAnti => " LEFT ANTI JOIN ",
                JoinOperator::RightAnti => " RIGHT ANTI JOIN ",
            };
            f.write_str(operator)?;
            clause(f, "/* +", &joined.hints, " */ ")?;
            joined.table.fmt(f)?;
            match &joined.constraint {
                JoinConstraint::None => {}
                JoinConstraint::On(condition) => write!(f, " ON {condition}")?,
                JoinConstraint::Using(columns) => write!(f, " USING ({})", commas(columns))?,
            }
        }
        Ok(())
    })
}

impl Display for TableRef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.source {
            TableSource::Path(path) => dotted(path).fmt(f)?,
            TableSource::Subquery(query) => write!(f, "({query})")?,
            TableSource::Joins(tables) => write!(f, "({})", joins(tables))?,
            TableSource::Unnest { arrays, aliases } => {
                let arrays = separated(arrays.iter().map(|path| dotted(path)), ", ");
                write!(f, "UNNEST({arrays})")?;
                clause(f, " AS (", aliases, ")")?
            }
            TableSource::Call(call) => {
                write!(f, "{}({})", dotted(&call.function), commas(&call.args))?
            }
            TableSource::LateralView(call) => {
                let outer = word_if(call.outer, "OUTER ");
                write!(
                    f,
                    "LATERAL VIEW {outer}{}({})",
                    dotted(&call.function),
                    commas(&call.args)
                )?;
                clause(f, " ", self.alias.as_slice(), "")?;
                return clause(f, " AS ", &self.columns, "");
            }
            TableSource::Pivot(pivot) => {
                let (aggregates, values) = (commas(&pivot.aggregates), commas(&pivot.values));
                let (source, header) = (&pivot.source, &pivot.header);
                write!(f, "{source} PIVOT ({aggregates} FOR {header} IN ({values}))")?
            }
            TableSource::Unpivot(unpivot) => {
                let columns = (unpivot.columns.iter())
                    .map(|(name, value)| fmt::from_fn(move |f| write!(f, "{name} AS {value}")));
                let (source, data, header) = (&unpivot.source, &unpivot.data, &unpivot.header);
                let columns = separated(columns, ", ");
                write!(f, "{source} UNPIVOT ({data} FOR {header} IN ({columns}))")?
            }
        }
        clause(f, " ", self.alias.as_slice(), "")?;
        clause(f, " (", &self.columns, ")")?;
        if let Some(sample) = &self.sample {
            write!(f, " TABLESAMPLE SYSTEM({})", sample.percent)?;
            clause(f, " REPEATABLE(", sample.seed.as_slice(), ")")?;
        }
        clause(f, " /* +", &self.hints, " */")
    }
}

impl Display for OrderItem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let nulls = match self.nulls_first {
            None => "",
            Some(true) => " NULLS FIRST",
            Some(false) => " NULLS LAST",
        };
        write!(f, "{} {}{nulls}", self.expr, if self.descending { "DESC" } else { "ASC" })
    }
}
