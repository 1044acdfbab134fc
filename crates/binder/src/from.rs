//! The FROM clause: its tables, joined from left to right.

use nyala_expr::{Expr, JoinKind};
use nyala_functions::Comparison;
use nyala_plan::{Join, Operator, Plan};
use nyala_syntax::ast::{self, Ident, JoinConstraint, JoinOperator};

use crate::collection::{is_of_collections, is_relative_to};
use crate::expr::{Clause, Found, compare};
use crate::scope::Scope;
use crate::{Binder, Error, Result};

impl Binder<'_> {
    pub(crate) fn from(
        &mut self,
        from: &[ast::JoinedTable],
        pinned: bool,
    ) -> Result<(Plan, Scope)> {
        let Some((first, rest)) = from.split_first() else {
            return Ok((Plan::one_row(), Scope::default()));
        };
        if let Some(extra) = from.get(nyala_syntax::MAX_NESTING) {
            let message =
                format!("A FROM clause may have at most {} tables", nyala_syntax::MAX_NESTING);
            return Err(Error::at(extra.at, message));
        }
        let (mut plan, mut scope) =
            self.table_after(&mut Scope::default(), &first.table, pinned)?;
        for joined in rest {
            let right = self.table_after(&mut scope, &joined.table, pinned)?;
            (plan, scope) = self.join((plan, scope), right, joined, pinned)?;
        }
        Ok((plan, scope))
    }

    /// A table, which may name the collections of those `before` it.
    fn table_after(
        &mut self,
        before: &mut Scope,
        table: &ast::TableRef,
        pinned: bool,
    ) -> Result<(Plan, Scope)> {
        self.names.scopes.push(Scope { is_growing: true, ..std::mem::take(before) });
        let bound = self.table_ref(table, pinned);
        *before = Scope { is_growing: false, ..self.names.scopes.pop().unwrap_or_default() };
        bound
    }

    fn join(
        &mut self,
        (left, mut scope): (Plan, Scope),
        (right, right_scope): (Plan, Scope),
        joined: &ast::JoinedTable,
        pinned: bool,
    ) -> Result<(Plan, Scope)> {
        self.check_join_hints(joined)?;
        let kind = join_kind(joined.operator);
        if !kind.passes_left()
            && matches!(joined.table.source, ast::TableSource::Call(_))
            && !right.outer_columns().is_disjoint(&left.column_set())
        {
            let message = "In a RIGHT or FULL join, a table function cannot read the left side";
            return Err(Error::at(joined.at, message));
        }
        let mut conditions = match &joined.constraint {
            JoinConstraint::Using(names) => using(names, &scope, &right_scope)?,
            JoinConstraint::None if kind != JoinKind::Inner && !is_of_collections(&right) => {
                let message = "An outer, semi or anti join requires an ON or USING clause";
                return Err(Error::at(joined.at, message));
            }
            _ => Vec::new(),
        };
        let left_tables = scope.tables.len();
        scope.extend(right_scope, joined.at)?;

        let mut found = Found::default();
        if let JoinConstraint::On(on) = &joined.constraint {
            self.names.scopes.push(scope);
            let clause = Clause::plain("ON").with_subqueries();
            conditions = self.exprs(clause, &mut found).bind_condition(on)?.into_conjuncts();
            scope = self.names.scopes.pop().unwrap_or_default();
        }
        if !kind.outputs_right() {
            scope.tables.truncate(left_tables);
        } else if !kind.outputs_left() {
            scope.tables.drain(..left_tables);
        }

        let hint = crate::hints::join_hint(&joined.hints);
        let join = |conditions, left, right| {
            Plan::new(
                Operator::Join(Join { pinned, hint, ..Join::new(kind, conditions) }),
                vec![left, right],
            )
        };
        let plan = if found.subqueries.is_empty()
            && !kind.passes_left()
            && is_relative_to(&right, &left)
        {
            self.join_within_parent(left, right, &mut scope, |l, r| join(conditions, l, r))
        } else if found.subqueries.is_empty() {
            join(conditions, left, right)
        } else if kind == JoinKind::Inner {
            found.subqueries.filter(join(Vec::new(), left, right), conditions)
        } else if is_relative_to(&right, &left) && !kind.passes_left() {
            let message =
                "A RIGHT or FULL join with a row's collection cannot have a subquery in ON";
            return Err(Error::at(joined.at, message));
        } else {
            let (left, right) = found.subqueries.join_to_sides(left, right).ok_or_else(|| {
                let message = "A subquery in the ON clause of an outer, semi or anti join \
                               may refer to only one side of that join";
                Error::at(joined.at, message)
            })?;
            join(conditions, left, right)
        };
        Ok((plan, scope))
    }
}

fn using(names: &[Ident], left: &Scope, right: &Scope) -> Result<Vec<Expr>> {
    let equality = |name: &Ident| {
        let unknown = || Error::at(name.at, format!("Unknown column in USING: '{}'", name.name));
        // Of several tables on the left, the last that has the column is meant.
        let left_column = left.find_last(name)?.ok_or_else(unknown)?;
        let right_column = right.find(std::slice::from_ref(name))?.ok_or_else(unknown)?;
        compare(Comparison::Equal, left_column, right_column, name.at)
    };
    names.iter().map(equality).collect()
}

fn join_kind(operator: JoinOperator) -> JoinKind {
    match operator {
        JoinOperator::Comma | JoinOperator::Cross | JoinOperator::Inner => JoinKind::Inner,
        JoinOperator::LeftOuter => JoinKind::LeftOuter,
        JoinOperator::RightOuter => JoinKind::RightOuter,
        JoinOperator::FullOuter => JoinKind::FullOuter,
        JoinOperator::LeftSemi => JoinKind::LeftSemi,
        JoinOperator::RightSemi => JoinKind::RightSemi,
        JoinOperator::LeftAnti => JoinKind::LeftAnti,
        JoinOperator::RightAnti => JoinKind::RightAnti,
    }
}
