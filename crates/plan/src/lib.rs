//! Logical plans: what a query computes, between the binder and the operators that run it.
//!
//! Columns are known by [`ColumnId`], never by name or position. One operator defines each id,
//! and those above it pass it on, so a rewrite can move an expression without renaming anything.

mod build;
mod columns;
mod join_keys;
mod operator;

use std::sync::Arc;

use nyala_expr::{Column, ColumnId, Expr, Op};
use nyala_functions::UserFunction;
use nyala_types::Field;
use serde::{Deserialize, Serialize};

pub use build::{fill_missing_groups, substituted};
pub use columns::{ColumnSet, Columns};
pub use join_keys::{JoinKey, same_group, split_conditions};
pub use operator::*;

/// A whole query.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryPlan {
    pub root: Plan,
    /// The result's columns with their labels. One column may stand here twice.
    pub output: Vec<(String, Column)>,
    /// The plans that [`Operator::Shared`] reads, by index. Each reads only earlier ones.
    pub shared: Vec<Plan>,
    pub columns: Columns,
    /// Whether the statement says how to join, with STRAIGHT_JOIN or a hint.
    pub has_join_hints: bool,
}

impl QueryPlan {
    /// End the output of a write that takes rows away: each one's file, and its position there. No
    /// column can have these names, as they are not in lower case.
    pub const ORIGIN_LABELS: [&str; 2] = ["File", "Position"];

    pub fn fields(&self) -> Vec<Field> {
        self.output.iter().map(|(name, column)| Field::new(name, column.ty.clone())).collect()
    }

    pub fn output_ids(&self) -> impl Iterator<Item = ColumnId> {
        self.output.iter().map(|(_, column)| column.id)
    }

    /// The shared plans, then the root.
    pub fn plans_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Plan> {
        self.shared.iter_mut().chain([&mut self.root])
    }

    /// Lets `rewrite` change each plan and add shared ones, which then stand before that plan.
    pub fn rewrite_sharing<E>(
        &mut self,
        mut rewrite: impl FnMut(&mut Plan, &mut Vec<Plan>, &mut Columns) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut new_indexes = Vec::new();
        let root = std::mem::take(&mut self.root);
        for mut plan in std::mem::take(&mut self.shared).into_iter().chain([root]) {
            plan.walk_up_mut(&mut |plan| {
                if let Operator::Shared { index, .. } = &mut plan.operator {
                    *index = new_indexes[*index];
                }
            });
            rewrite(&mut plan, &mut self.shared, &mut self.columns)?;
            new_indexes.push(self.shared.len());
            self.shared.push(plan);
        }
        self.root = self.shared.pop().unwrap_or_default();
        Ok(())
    }

    /// Each time that it mentions one.
    pub fn user_functions(&self) -> Vec<&Arc<UserFunction>> {
        let mut functions = Vec::new();
        for plan in self.shared.iter().chain([&self.root]) {
            plan.walk(&mut |plan| {
                match &plan.operator {
                    Operator::Aggregate { calls, .. } => {
                        functions.extend(calls.iter().flat_map(|call| &call.function.user));
                    }
                    Operator::Window(window) => {
                        functions.extend(window.calls.iter().flat_map(|call| &call.function.user));
                    }
                    _ => {}
                }
                for expr in plan.operator.exprs() {
                    expr.walk(&mut |node| {
                        if let Op::User(function) = &node.op {
                            functions.push(function);
                        }
                    });
                }
            });
        }
        functions
    }

    pub fn scans_mut(&mut self) -> Vec<&mut Scan> {
        let mut scans = Vec::new();
        let mut pending: Vec<&mut Plan> = self.plans_mut().collect();
        while let Some(plan) = pending.pop() {
            if let Operator::Scan(scan) = &mut plan.operator {
                scans.push(scan.as_mut());
            }
            pending.extend(&mut plan.inputs);
        }
        scans
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub operator: Operator,
    pub inputs: Vec<Plan>,
    /// Filled in by the optimizer's last passes.
    pub estimated_rows: f64,
}

/// No rows and no columns; what `std::mem::take` leaves behind.
impl Default for Plan {
    fn default() -> Self {
        Self::empty(Vec::new())
    }
}

impl Plan {
    /// Calls `visit` on this node and all below it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Plan)) {
        visit(self);
        self.inputs.iter().for_each(|input| input.walk(visit));
    }

    /// Calls `visit` on all nodes below this one and then on it, children first.
    pub fn walk_up_mut(&mut self, visit: &mut impl FnMut(&mut Plan)) {
        self.inputs.iter_mut().for_each(|input| input.walk_up_mut(visit));
        visit(self);
    }

    pub fn any(&self, test: &impl Fn(&Plan) -> bool) -> bool {
        test(self) || self.inputs.iter().any(|input| input.any(test))
    }

    pub fn depth(&self) -> usize {
        1 + self.inputs.iter().map(Plan::depth).max().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.operator, Operator::Values { rows, .. } if rows.is_empty())
    }

    /// Whether this is a single row without columns.
    pub fn is_one_row(&self) -> bool {
        matches!(&self.operator, Operator::Values { columns, rows } if columns.is_empty() && rows.len() == 1)
    }

    /// Whether the column was set to a literal by the last computation.
    pub fn is_constant(&self, id: ColumnId) -> bool {
        let Operator::Compute(columns) = &self.operator else { return false };
        columns.iter().any(|(computed, expr)| *computed == id && expr.as_literal().is_some())
    }

    /// If this is a computation that the scan below it does itself, that scan.
    pub fn computing_scan(&self, names: &Columns) -> Option<&Scan> {
        match (&self.operator, &self.inputs.first()?.operator) {
            (Operator::Compute(columns), Operator::Scan(scan)) if scan.table.has_files() => {
                let is_for_scan =
                    |(id, expr): &(_, Expr)| names.is_for_scan(*id) && expr.as_column().is_none();
                columns.iter().all(is_for_scan).then_some(scan)
            }
            _ => None,
        }
    }

    /// The first input, leaving an empty plan in its place.
    pub fn take_input(&mut self) -> Plan {
        std::mem::take(&mut self.inputs[0])
    }
}
