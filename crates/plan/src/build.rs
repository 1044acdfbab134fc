//! Builders that put one operator on top of a plan, or nothing where it would do nothing.

use std::collections::HashMap;

use nyala_expr::{Column, ColumnId, Expr, JoinKind, Op};
use nyala_functions::Signature;
use nyala_types::Type;

use crate::{AggregateCall, Columns, Frame, Join, Operator, Plan, SortKey, Window, WindowCall};

impl Plan {
    pub fn new(operator: Operator, inputs: Vec<Plan>) -> Self {
        Self { operator, inputs, estimated_rows: 0.0 }
    }

    pub fn values(columns: Vec<Column>, rows: Vec<Vec<Expr>>) -> Self {
        Self::new(Operator::Values { columns, rows }, Vec::new())
    }

    pub fn empty(columns: Vec<Column>) -> Self {
        Self::values(columns, Vec::new())
    }

    pub fn one_row() -> Self {
        Self::values(Vec::new(), vec![Vec::new()])
    }

    pub fn under(self, operator: Operator) -> Self {
        Self::new(operator, vec![self])
    }

    pub fn filter(self, terms: Vec<Expr>) -> Self {
        if terms.is_empty() { self } else { self.under(Operator::Filter(terms)) }
    }

    pub fn compute(self, columns: Vec<(ColumnId, Expr)>) -> Self {
        if columns.is_empty() { self } else { self.under(Operator::Compute(columns)) }
    }

    pub fn join(self, kind: JoinKind, right: Plan, conditions: Vec<Expr>) -> Self {
        Self::new(Operator::Join(Join::new(kind, conditions)), vec![self, right])
    }

    pub fn aggregate(self, mut keys: Vec<Column>, calls: Vec<AggregateCall>) -> Self {
        let mut seen = crate::ColumnSet::new();
        keys.retain(|key| seen.insert(key.id));
        self.under(Operator::Aggregate { keys, calls })
    }

    pub fn distinct(self, keys: Vec<Column>) -> Self {
        self.aggregate(keys, Vec::new())
    }

    /// Reads shared plan number `index`: each column with its source there.
    pub fn shared(index: usize, columns: Vec<(Column, ColumnId)>) -> Self {
        Self::new(Operator::Shared { index, columns }, Vec::new())
    }

    /// Adds a copy to the `shared` plans, and gives a reader of it with the same columns as this.
    pub fn share(&self, shared: &mut Vec<Plan>, columns: &mut Columns) -> Self {
        let (definition, renamed) = self.duplicate(columns);
        shared.push(definition);
        let read = self.columns().into_iter().map(|column| (renamed[&column.id], column));
        let reader =
            Self::shared(shared.len() - 1, read.map(|(source, column)| (column, source)).collect());
        Self { estimated_rows: self.estimated_rows, ..reader }
    }

    /// Adds a column that counts the rows of each partition from 1.
    pub fn number_rows(
        self,
        partition_by: Vec<Column>,
        order_by: Vec<SortKey>,
        columns: &mut Columns,
    ) -> (Self, Column) {
        self.add_number("row_number", Type::BigInt, partition_by, order_by, columns)
    }

    /// Adds a column that is the same for two rows exactly if their keys are, and NULL if all those are.
    pub fn number_keys(self, keys: Vec<Column>, columns: &mut Columns) -> (Self, Column) {
        self.add_number(Window::KEY_NUMBER, Type::Int, keys, Vec::new(), columns)
    }

    fn add_number(
        self,
        name: &str,
        ty: Type,
        partition_by: Vec<Column>,
        order_by: Vec<SortKey>,
        columns: &mut Columns,
    ) -> (Self, Column) {
        let number = columns.add(format!("{name}()"), ty.clone());
        let function = Signature::new(name, Vec::new(), ty);
        let call = WindowCall {
            output: number.id,
            function,
            args: Vec::new(),
            ignore_nulls: false,
            frame: Frame::ROWS_SO_FAR,
        };
        (
            self.under(Operator::Window(Window {
                partition_by,
                order_by,
                calls: vec![call],
                rank_limit: None,
            })),
            number,
        )
    }
}

impl Join {
    pub fn new(kind: JoinKind, conditions: Vec<Expr>) -> Self {
        Self {
            kind,
            conditions,
            membership: None,
            pinned: false,
            is_subplan: false,
            runtime_filters: Vec::new(),
            hint: None,
        }
    }
}

/// For an aggregate under an outer join that stands in for its missing groups: moves the calls
/// whose result over no rows is not NULL to new columns, and gives the computation of the old ones.
pub fn fill_missing_groups(
    calls: &mut [AggregateCall],
    columns: &mut Columns,
) -> Vec<(ColumnId, Expr)> {
    let counters = calls.iter_mut().filter(|call| !call.empty_value().is_null());
    counters
        .map(|call| {
            let (visible, raw) = (call.output, columns.copy(&call.column()));
            call.output = raw.id;
            let args = vec![raw.expr(), Expr::literal(call.empty_value(), raw.ty.clone())];
            (visible, Expr::new(Op::Coalesce, args, raw.ty))
        })
        .collect()
}

/// A copy of `expr` that reads the given expressions in place of their columns.
pub fn substituted(expr: &Expr, definitions: &HashMap<ColumnId, Expr>) -> Expr {
    let mut copy = expr.clone();
    copy.replace(&mut |node| definitions.get(&node.as_column()?).cloned());
    copy
}
