//! Operators that look at one row at a time.

use std::sync::Arc;

use datafusion_common::Result;

use datafusion_physical_plan::projection::ProjectionExec;
use itertools::Itertools;
use nyala_exec::{ExpandExec, FilterExec};
use nyala_expr::{Column, ColumnId, Expr, schema_of};
use nyala_plan::{ColumnSet, Plan};

use crate::{Lowering, Step};

impl Lowering<'_> {
    pub(crate) fn filter(
        &mut self,
        plan: &Plan,
        terms: &[Expr],
        needed: &ColumnSet,
    ) -> Result<Step> {
        let input = self.input(plan, needed)?;
        self.filter_step(input, terms, needed)
    }

    pub(crate) fn filter_step(
        &mut self,
        mut input: Step,
        terms: &[Expr],
        needed: &ColumnSet,
    ) -> Result<Step> {
        let predicate = self.expr(&Expr::and(terms.to_vec()), &input)?;
        let kept = input.columns.iter().positions(|column| needed.contains(&column.id)).collect();
        let exec = FilterExec::new(Arc::clone(&input.exec), predicate, kept)?;
        input.columns.retain(|column| needed.contains(&column.id));
        let mut step = self.step_over("SELECT", exec, input);
        step.node.lines.extend(self.line("predicates", terms));
        Ok(step)
    }

    /// As in Impala, computing columns is no step of its own.
    pub(crate) fn compute(
        &mut self,
        plan: &Plan,
        computed: &[(ColumnId, Expr)],
        needed: &ColumnSet,
    ) -> Result<Step> {
        let mut input = self.input(plan, needed)?;
        for (id, expr) in computed {
            expr.as_column().inspect(|source| input.node.site.equate(*id, *source));
        }
        let columns: Vec<_> = passed_on(&input, needed).chain(computed.iter().cloned()).collect();
        self.project(input, columns)
    }

    pub(crate) fn expand(
        &mut self,
        plan: &Plan,
        added: &[Column],
        variants: &[Vec<Expr>],
        needed: &ColumnSet,
    ) -> Result<Step> {
        let input = self.input(plan, needed)?;
        let passed: Vec<_> = passed_on(&input, needed).collect();
        let projection = |variant: &Vec<Expr>| -> Result<Vec<_>> {
            passed
                .iter()
                .map(|(_, expr)| expr)
                .chain(variant)
                .map(|expr| self.expr(expr, &input))
                .collect()
        };
        let projections = variants.iter().map(projection).try_collect()?;
        let passed = passed.into_iter().map(|(id, expr)| Column { id, ty: expr.ty });
        let columns: Vec<_> = passed.chain(added.iter().cloned()).collect();
        let exec = ExpandExec::new(input.exec, projections, schema_of(&columns))?;
        let mut step = self.step("EXPAND", exec, columns, vec![input.node]);
        step.node.detail = format!("{} variants", variants.len());
        Ok(step)
    }

    /// Drops the columns that are not needed.
    pub(crate) fn narrow(&self, step: Step, needed: &ColumnSet) -> Result<Step> {
        let columns: Vec<_> = passed_on(&step, needed).collect();
        self.project(step, columns)
    }

    /// Gives exactly these columns.
    pub(crate) fn project(
        &self,
        input: Step,
        columns: impl IntoIterator<Item = (ColumnId, Expr)>,
    ) -> Result<Step> {
        let (columns, exprs): (Vec<_>, Vec<_>) = columns
            .into_iter()
            .map(|(id, expr)| (Column { id, ty: expr.ty.clone() }, expr))
            .unzip();
        let is_unchanged = |(column, expr): (&Column, &Expr)| expr.as_column() == Some(column.id);
        if columns == input.columns && columns.iter().zip(&exprs).all(is_unchanged) {
            return Ok(input);
        }
        let schema = schema_of(&columns);
        let named = exprs.iter().zip(schema.fields());
        let named: Vec<_> = named
            .map(|(expr, field)| self.expr(expr, &input).map(|e| (e, field.name().clone())))
            .try_collect()?;
        let exec = ProjectionExec::try_new(named, Arc::clone(&input.exec))?;
        Ok(Step { columns, ..input.then(exec) })
    }
}

fn passed_on<'a>(input: &'a Step, needed: &'a ColumnSet) -> impl Iterator<Item = (ColumnId, Expr)> {
    input
        .columns
        .iter()
        .filter(|column| needed.contains(&column.id))
        .map(|column| (column.id, column.expr()))
}
