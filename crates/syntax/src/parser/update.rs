//! UPDATE and DELETE.

use super::from::listed;
use super::{Parser, Result};
use crate::ast::{Expr, Ident, JoinedTable, TableRef, TableSource, Update};
use crate::statement::Statement;

impl Parser<'_> {
    pub(super) fn update(&mut self) -> Result<Statement> {
        let target = self.path()?;
        let alias = if self.sees("SET") { None } else { self.alias()? };
        self.expect("SET")?;
        let assignments = self.comma_list(|parser| {
            let mut path = parser.path()?;
            parser.expect("=")?;
            Ok((path.remove(path.len() - 1), parser.expr()?))
        })?;
        self.changed_rows(target, alias, assignments)
    }

    pub(super) fn delete(&mut self) -> Result<Statement> {
        self.eat("FROM");
        let (target, alias) = (self.path()?, self.alias()?);
        self.changed_rows(target, alias, Vec::new())
    }

    /// With a FROM clause, the `target` names one of its tables.
    fn changed_rows(
        &mut self,
        target: Vec<Ident>,
        alias: Option<Ident>,
        assignments: Vec<(Ident, Expr)>,
    ) -> Result<Statement> {
        let (at, mut qualifier) =
            (target[0].at, alias.clone().map_or(target.clone(), |alias| vec![alias]));
        let from = match alias.is_none() && self.eat("FROM") {
            true => self.joined_tables()?,
            false => vec![listed(TableRef::new(TableSource::Path(target), alias), at)],
        };
        let is_named = |path: &[Ident]| {
            path.iter().rev().zip(qualifier.iter().rev()).all(|(a, b)| a.name == b.name)
        };
        let stored = from.iter().filter_map(|JoinedTable { table, .. }| match &table.source {
            TableSource::Path(path) => {
                Some((path, table.alias.as_ref().map_or(&path[..], std::slice::from_ref)))
            }
            _ => None,
        });
        let mut found = Vec::from_iter(stored.clone().filter(|(_, name)| is_named(name)));
        if found.is_empty() {
            found.extend(stored.filter(|(path, _)| is_named(path)));
        }
        let [(table, name)] = found[..] else {
            return Err(self.error_at(
                at,
                "this must name exactly one table of the FROM clause, or its alias",
            ));
        };
        let table = table.clone();
        qualifier = name.to_vec();
        let filter = self.clause(&["WHERE"], Self::expr)?;
        Ok(Statement::Update(Box::new(Update { table, qualifier, assignments, from, filter })))
    }
}
