//! What a primary-key table asks of the rows that are written to it. As in Kudu, a row that cannot be
//! taken is skipped with a warning. Each relation here has every column of the table.

use std::sync::Arc;

use nyala_catalog::Table;
use nyala_expr::{Column, Expr, JoinKind, Op};
use nyala_functions::{Comparison, WARN_UNLESS};
use nyala_plan::{Plan, SortKey};
use nyala_syntax::ast::Position;
use nyala_types::{Type, Value};

use crate::{Binder, Error, Relation, Result};

pub(crate) fn require_keyed(table: &Table, statement: &str, at: Position) -> Result<()> {
    let message = format!(
        "{statement} takes a table with an enforced PRIMARY KEY, and {} is none",
        table.name
    );
    if table.is_keyed() { Ok(()) } else { Err(Error::at(at, message)) }
}

pub(crate) fn require_unique_key(table: &Table, at: Position) -> Result<()> {
    require_keyed(table, "UPSERT", at)?;
    match table.keyed().is_some_and(|keyed| keyed.is_unique) {
        true => Ok(()),
        false => Err(Error::at(
            at,
            format!("UPSERT takes a unique key, and that of {} is NON UNIQUE", table.name),
        )),
    }
}

/// An UPSERT may leave out any column but those of the key, since its rows may be there already.
pub(crate) fn require_values(
    table: &Table,
    unmentioned: &[usize],
    is_upsert: bool,
    at: Position,
) -> Result<()> {
    let keyed = table.keyed().unwrap_or_default();
    let lacking =
        unmentioned.iter().map(|&index| &table.columns[index]).find(|column| match is_upsert {
            true => keyed.key.contains(&column.name),
            false => keyed.is_required(column) && keyed.default_of(column).is_null(),
        });
    let why = if is_upsert {
        "is part of the primary key"
    } else {
        "is not nullable and has no default value"
    };
    lacking.map_or(Ok(()), |column| {
        Err(Error::at(at, format!("Missing values for a column that {why}: {}", column.name)))
    })
}

fn key_of(table: &Table) -> Vec<usize> {
    let index = |name: &String| table.columns.iter().position(|column| column.name == *name);
    table.keyed().unwrap_or_default().key.iter().filter_map(index).collect()
}

impl Binder<'_> {
    /// Where a row's key is in the table, takes the `kept` columns from the row that has it.
    pub(crate) fn keep_old_values(
        &mut self,
        rows: Relation,
        table: &Arc<Table>,
        kept: &[usize],
        at: Position,
    ) -> Result<Relation> {
        let (new, old) =
            (rows.columns(), self.read_all_columns(Arc::clone(table), Some("old".to_owned()), at)?);
        let (key, old_columns) = (key_of(table), old.columns());
        let same_key = key.iter().map(|&index| {
            Expr::compare(Comparison::Equal, new[index].expr(), old_columns[index].expr())
        });
        let (mut output, mut computed) = (rows.output, Vec::new());
        for &index in kept {
            let is_new = old_columns[key[0]].expr().null_test();
            let value = Expr::case(vec![(is_new, new[index].expr())], old_columns[index].expr());
            output[index].1 = self.columns.hold(value, &mut computed);
        }
        // The join does not keep the order of the rows.
        let (plan, arrival) = self.with_arrival(rows.plan);
        let joined = plan.join(JoinKind::LeftOuter, old.plan, same_key.collect());
        let (plan, is_last) = self.first_of_each(
            joined,
            key.iter().map(|&index| new[index].clone()).collect(),
            Some((arrival, true)),
        );
        Ok(Relation { plan: plan.filter(vec![is_last]).compute(computed), output })
    }

    pub(crate) fn skip_incomplete(
        &mut self,
        rows: Relation,
        table: &Table,
        at: Position,
    ) -> Result<Relation> {
        let keyed = table.keyed().unwrap_or_default();
        let required = table
            .columns
            .iter()
            .zip(rows.columns())
            .filter(|(column, _)| keyed.is_required(column));
        let checks = required.map(|(column, value)| {
            let warning = format!(
                "Row with null value violates nullability constraint on table '{}': column {}",
                table.name, column.name
            );
            self.warn_unless(value.expr().null_test().negated(), &warning, at)
        });
        Ok(Relation { plan: rows.plan.filter(checks.collect::<Result<_>>()?), output: rows.output })
    }

    /// The commit keeps the first or last row of a key by its place in the files. That is the order of
    /// their arrival only if they are sorted by nothing but the key. If not, the choice is made here.
    pub(crate) fn skip_repeated_keys(
        &mut self,
        rows: Relation,
        table: &Table,
        keeps_last: bool,
        at: Position,
    ) -> Result<Relation> {
        let keyed = table.keyed().unwrap_or_default();
        if !keyed.is_unique || table.sort_columns.iter().all(|name| keyed.key.contains(name)) {
            return Ok(rows);
        }
        let key = key_of(table).into_iter().map(|index| rows.output[index].1.clone()).collect();
        let (plan, arrival) = self.with_arrival(rows.plan);
        let (plan, mut is_kept) = self.first_of_each(plan, key, Some((arrival, keeps_last)));
        if !keeps_last {
            let warning = format!(
                "Key already present in table '{}': some rows repeat a key of the statement, and were not inserted",
                table.name
            );
            is_kept = self.warn_unless(is_kept, &warning, at)?;
        }
        Ok(Relation { plan: plan.filter(vec![is_kept]), output: rows.output })
    }

    fn with_arrival(&mut self, plan: Plan) -> (Plan, Column) {
        let arrival = self.columns.add("arrival", Type::BigInt);
        (plan.compute(vec![(arrival.id, Expr::new(Op::RowId, Vec::new(), Type::BigInt))]), arrival)
    }

    /// Also gives a condition that one row of each key meets: the first by a column, which may descend.
    pub(crate) fn first_of_each(
        &mut self,
        plan: Plan,
        key: Vec<Column>,
        by: Option<(Column, bool)>,
    ) -> (Plan, Expr) {
        let order =
            by.map(|(column, descending)| SortKey { column, descending, nulls_first: false });
        let (plan, number) = plan.number_rows(key, Vec::from_iter(order), &mut self.columns);
        (plan, Expr::compare(Comparison::Equal, number.expr(), Expr::bigint(1)))
    }

    fn warn_unless(&self, condition: Expr, warning: &str, at: Position) -> Result<Expr> {
        self.function(
            WARN_UNLESS,
            vec![condition, Expr::literal(Value::string(warning), Type::String)],
            at,
        )
    }
}
