//! Which columns a plan defines, reads and gives.

use std::collections::{HashMap, HashSet};

use nyala_expr::{Column, ColumnId, Expr, JoinKind, Op};
use nyala_types::Type;
use serde::{Deserialize, Serialize};

use crate::{Operator, Plan};

pub type ColumnSet = HashSet<ColumnId>;

/// Hands out one query's column ids, and remembers a name for each, for plans and messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Columns {
    names: Vec<String>,
    /// Those whose expressions a scan is to compute, if one can.
    for_scans: ColumnSet,
}

impl Columns {
    pub fn add(&mut self, name: impl Into<String>, ty: Type) -> Column {
        self.names.push(name.into());
        Column { id: ColumnId(self.names.len() as u32 - 1), ty }
    }

    /// A new column with the name and type of another.
    pub fn copy(&mut self, column: &Column) -> Column {
        let copy = self.add(self.name(column.id).to_owned(), column.ty.clone());
        self.for_scans.extend(self.is_for_scan(column.id).then_some(copy.id));
        copy
    }

    /// Marks all that were added since there were `count`.
    pub fn leave_to_scans_since(&mut self, count: usize) {
        self.for_scans.extend((count..self.count()).map(|id| ColumnId(id as u32)));
    }

    pub fn is_for_scan(&self, id: ColumnId) -> bool {
        self.for_scans.contains(&id)
    }

    pub fn name(&self, id: ColumnId) -> &str {
        &self.names[id.0 as usize]
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn display(&self, expr: &Expr) -> String {
        expr.display(&|id| self.name(id).to_owned())
    }

    /// Names are built from names, and would double with each level of nesting if not cut.
    pub fn short_name(&self, expr: &Expr) -> String {
        const MAX_CHARS: usize = 80;
        self.display(expr).chars().take(MAX_CHARS).collect()
    }

    /// The column that holds `expr`, which is added to `computed` unless it is one already.
    pub fn hold(&mut self, expr: Expr, computed: &mut Vec<(ColumnId, Expr)>) -> Column {
        if let Some(id) = expr.as_column() {
            return Column { id, ty: expr.ty };
        }
        let column = self.add(self.short_name(&expr), expr.ty.clone());
        computed.push((column.id, expr));
        column
    }
}

impl Operator {
    /// The columns that come into being here.
    pub fn defined_columns(&self) -> Vec<Column> {
        match self {
            Self::Scan(scan) => scan.columns.iter().map(|(column, _)| column.clone()).collect(),
            Self::Shared { columns, .. } | Self::Parent(columns) => {
                columns.iter().map(|(c, _)| c.clone()).collect()
            }
            Self::Unnest(unnest) => unnest.columns().cloned().collect(),
            Self::Values { columns, .. }
            | Self::Expand { columns, .. }
            | Self::Union { columns, .. } => columns.clone(),
            Self::Compute(columns) => {
                columns.iter().map(|(id, expr)| Column { id: *id, ty: expr.ty.clone() }).collect()
            }
            Self::Join(join) => {
                join.kind.mark().map(|id| Column { id, ty: Type::Boolean }).into_iter().collect()
            }
            Self::Aggregate { calls, .. } => calls.iter().map(|call| call.column()).collect(),
            Self::Window(window) => window.calls.iter().map(|call| call.column()).collect(),
            Self::Filter(_) | Self::Sort(_) | Self::Limit { .. } => Vec::new(),
        }
    }

    /// The columns that this operator itself reads.
    pub fn read_columns(&self) -> ColumnSet {
        let mut ids: ColumnSet = match self {
            Self::Aggregate { keys, .. } => keys.iter().map(|key| key.id).collect(),
            Self::Window(window) => {
                let order = window.order_by.iter().map(|key| &key.column);
                window.partition_by.iter().chain(order).map(|column| column.id).collect()
            }
            Self::Sort(keys) => keys.iter().map(|key| key.column.id).collect(),
            Self::Union { sources, .. } => sources.iter().flatten().copied().collect(),
            Self::Parent(columns) => columns.iter().map(|(_, source)| *source).collect(),
            _ => ColumnSet::new(),
        };
        for expr in self.exprs() {
            expr.walk(&mut |node| ids.extend(node.as_column()));
        }
        ids
    }

    /// Gives new ids to columns, where they are defined and where they are read.
    pub fn rename(&mut self, renamed: &HashMap<ColumnId, ColumnId>) {
        let rename = |id: &mut ColumnId| *id = *renamed.get(id).unwrap_or(id);
        let rename_all =
            |columns: &mut [Column]| columns.iter_mut().for_each(|c| rename(&mut c.id));
        for expr in self.exprs_mut() {
            rename_in(expr, &rename);
        }
        match self {
            Self::Scan(scan) => scan.columns.iter_mut().for_each(|(c, _)| rename(&mut c.id)),
            Self::Shared { columns, .. } => columns.iter_mut().for_each(|(c, _)| rename(&mut c.id)),
            Self::Values { columns, .. } | Self::Expand { columns, .. } => rename_all(columns),
            Self::Unnest(unnest) => {
                let columns = unnest.sources.iter_mut().flat_map(|source| &mut source.columns);
                columns.for_each(|(column, _)| rename(&mut column.id));
            }
            Self::Parent(columns) => {
                columns.iter_mut().flat_map(|(c, source)| [&mut c.id, source]).for_each(rename);
            }
            Self::Compute(columns) => columns.iter_mut().for_each(|(id, _)| rename(id)),
            Self::Join(join) => {
                if let JoinKind::LeftMark(mark) | JoinKind::RightMark(mark) = &mut join.kind {
                    rename(mark);
                }
                for filter in &mut join.runtime_filters {
                    rename_in(&mut filter.probe, &rename);
                    rename_in(&mut filter.build, &rename);
                }
            }
            Self::Aggregate { keys, calls } => {
                rename_all(keys);
                calls.iter_mut().for_each(|call| rename(&mut call.output));
            }
            Self::Window(window) => {
                rename_all(&mut window.partition_by);
                window.order_by.iter_mut().for_each(|key| rename(&mut key.column.id));
                window.calls.iter_mut().for_each(|call| rename(&mut call.output));
            }
            Self::Sort(keys) => keys.iter_mut().for_each(|key| rename(&mut key.column.id)),
            Self::Union { columns, sources } => {
                rename_all(columns);
                sources.iter_mut().flatten().for_each(rename);
            }
            Self::Filter(_) | Self::Limit { .. } => {}
        }
    }
}

fn rename_in(expr: &mut Expr, rename: &impl Fn(&mut ColumnId)) {
    if let Op::Column(id) = &mut expr.op {
        rename(id);
    }
    expr.args.iter_mut().for_each(|arg| rename_in(arg, rename));
}

impl Plan {
    /// The columns that operators above this one can read.
    pub fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        self.collect_columns(&mut columns);
        columns
    }

    fn collect_columns(&self, columns: &mut Vec<Column>) {
        match &self.operator {
            Operator::Aggregate { keys, .. } => columns.extend_from_slice(keys),
            Operator::Union { .. } => {}
            Operator::Join(join) => {
                if join.kind.outputs_left() {
                    self.inputs[0].collect_columns(columns);
                }
                if join.kind.outputs_right() {
                    self.inputs[1].collect_columns(columns);
                }
            }
            _ => self.inputs.iter().for_each(|input| input.collect_columns(columns)),
        }
        columns.extend(self.operator.defined_columns());
    }

    pub fn column_set(&self) -> ColumnSet {
        self.columns().into_iter().map(|column| column.id).collect()
    }

    /// The columns of enclosing queries that this plan reads.
    pub fn outer_columns(&self) -> ColumnSet {
        let (mut read, mut defined) = (ColumnSet::new(), ColumnSet::new());
        self.walk(&mut |plan| {
            read.extend(plan.operator.read_columns());
            defined.extend(plan.operator.defined_columns().iter().map(|column| column.id));
        });
        &read - &defined
    }

    pub fn rename(&mut self, renamed: &HashMap<ColumnId, ColumnId>) {
        self.walk_up_mut(&mut |plan| plan.operator.rename(renamed));
    }

    /// A copy that can stand in the same query, and the new id of each column that it defines.
    pub fn duplicate(&self, columns: &mut Columns) -> (Plan, HashMap<ColumnId, ColumnId>) {
        let mut renamed = HashMap::new();
        self.walk(&mut |plan| {
            for column in plan.operator.defined_columns() {
                renamed.insert(column.id, columns.copy(&column).id);
            }
        });
        let mut copy = self.clone();
        copy.rename(&renamed);
        (copy, renamed)
    }
}
