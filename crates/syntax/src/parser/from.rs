//! The FROM clause.

use super::{Parser, Result};
use crate::ast::{
    JoinConstraint, JoinOperator, JoinedTable, Position, TableRef, TableSample, TableSource,
};

/// A table as it stands after a comma.
pub(super) fn listed(table: TableRef, at: Position) -> JoinedTable {
    let (operator, constraint) = (JoinOperator::Comma, JoinConstraint::None);
    JoinedTable { operator, hints: Vec::new(), table, constraint, at }
}

impl Parser<'_> {
    pub(super) fn joined_tables(&mut self) -> Result<Vec<JoinedTable>> {
        let mut tables = Vec::new();
        let mut at = self.peek().at;
        let mut next = Some(JoinOperator::Comma);
        while let Some(operator) = next {
            let hints = self.hints()?;
            let mut table = self.table_ref()?;
            table.hints = self.hints()?;
            let is_joined = !matches!(operator, JoinOperator::Comma | JoinOperator::Cross);
            if is_joined && self.ahead(1).is("VIEW") && self.peek().is("LATERAL") {
                // Before ON, the views belong to the right side of the join.
                let mut side = vec![listed(table, at)];
                side.extend(self.lateral_views()?);
                table = TableRef::new(TableSource::Joins(side), None);
            }
            let constraint = match operator {
                JoinOperator::Comma => JoinConstraint::None,
                _ => self.join_constraint()?,
            };
            tables.push(JoinedTable { operator, hints, table, constraint, at });
            tables.extend(self.lateral_views()?);
            at = self.peek().at;
            next = self.join_operator()?;
        }
        Ok(tables)
    }

    pub(super) fn lateral_views(&mut self) -> Result<Vec<JoinedTable>> {
        let (mut views, mut at) = (Vec::new(), self.peek().at);
        while self.eat_quietly(&["LATERAL", "VIEW"]) {
            views.push(listed(self.lateral_view()?, at));
            at = self.peek().at;
        }
        Ok(views)
    }

    fn join_operator(&mut self) -> Result<Option<JoinOperator>> {
        use JoinOperator::*;
        let operator = if self.eat(",") {
            return Ok(Some(Comma));
        } else if self.sees("JOIN") || self.eat_quietly(&["INNER"]) {
            Inner
        } else if self.eat_quietly(&["CROSS"]) {
            Cross
        } else if self.eat_quietly(&["LEFT"]) {
            self.eat_choice(&[("OUTER", LeftOuter), ("SEMI", LeftSemi), ("ANTI", LeftAnti)])
                .unwrap_or(LeftOuter)
        } else if self.eat_quietly(&["RIGHT"]) {
            self.eat_choice(&[("OUTER", RightOuter), ("SEMI", RightSemi), ("ANTI", RightAnti)])
                .unwrap_or(RightOuter)
        } else if self.eat_quietly(&["FULL"]) {
            self.eat("OUTER");
            FullOuter
        } else {
            return Ok(None);
        };
        self.expect("JOIN")?;
        Ok(Some(operator))
    }

    fn join_constraint(&mut self) -> Result<JoinConstraint> {
        Ok(if self.eat("ON") {
            JoinConstraint::On(self.expr()?)
        } else if self.eat("USING") {
            JoinConstraint::Using(self.parenthesized_list(Self::name)?)
        } else {
            JoinConstraint::None
        })
    }

    fn table_ref(&mut self) -> Result<TableRef> {
        if self.ahead(1).is("(") && self.eat_quietly(&["UNNEST"]) {
            return self.zipped_arrays();
        }
        let source = if self.sees_subquery() {
            TableSource::Subquery(self.subquery()?)
        } else if self.sees("(") {
            TableSource::Joins(self.nested(|parser| parser.parenthesized(Self::joined_tables))?)
        } else {
            let path = self.path()?;
            match self.peek().is("(") {
                true => TableSource::Call(self.table_call(path, false)?),
                false => TableSource::Path(path),
            }
        };
        let table = self.aliased_table(source)?;
        self.pivoted(table)
    }

    /// Takes the alias and the sample that may follow `source`.
    pub(super) fn aliased_table(&mut self, source: TableSource) -> Result<TableRef> {
        let mut table = TableRef::new(source, self.alias()?);
        if table.alias.is_some() {
            table.columns = self.column_names()?;
        }
        table.sample = self.table_sample()?;
        // Hive has the alias after the sample.
        if table.sample.is_some() && table.alias.is_none() {
            table.alias = self.alias()?;
        }
        Ok(table)
    }

    pub(super) fn table_sample(&mut self) -> Result<Option<TableSample>> {
        let at = self.peek().at;
        if !self.eat_quietly(&["TABLESAMPLE"]) {
            return Ok(None);
        }
        self.expect("SYSTEM")?;
        let percent = self.parenthesized(Self::whole_number)?;
        if percent > 100 {
            let message = format!("the percentage of a sample must be from 0 to 100: {percent}");
            return Err(self.error_at(at, message));
        }
        let is_repeatable = self.eat_quietly(&["REPEATABLE"]);
        let seed = is_repeatable.then(|| self.parenthesized(Self::whole_number)).transpose()?;
        Ok(Some(TableSample { percent: percent as u8, seed: seed.map(u64::cast_signed), at }))
    }
}
