//! The memory and work that a plan is expected to take, from its estimated rows.

use nyala_expr::Column;
use nyala_plan::Operator;

use crate::{PhysicalPlan, Step};

/// A view and some text, or a short collection.
const VARIABLE_VALUE_BYTES: usize = 32;
/// A slot in a hash table, or a sort key and a position.
const INDEX_BYTES: f64 = 16.0;
/// The pages and batches that one stream of a scan has in hand.
const SCAN_STREAM_BYTES: f64 = (4 << 20) as f64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub bytes: u64,
    /// Out of all the steps together.
    pub rows: u64,
}

impl PhysicalPlan {
    pub fn demand(&self) -> Demand {
        let (mut bytes, mut rows, mut pending) = (0.0, 0.0, vec![&self.root]);
        while let Some(node) = pending.pop() {
            (bytes, rows) = (bytes + node.estimated_bytes, rows + node.estimated_rows);
            pending.extend(&node.children);
        }
        Demand { bytes: bytes as u64, rows: rows as u64 }
    }
}

pub(crate) fn row_bytes(columns: &[Column]) -> f64 {
    let width =
        |column: &Column| column.ty.to_arrow().primitive_width().unwrap_or(VARIABLE_VALUE_BYTES);
    columns.iter().map(width).sum::<usize>() as f64
}

pub(crate) fn held_bytes(operator: &Operator, step: &Step) -> f64 {
    let held = match operator {
        Operator::Scan(_) => return SCAN_STREAM_BYTES * step.streams() as f64,
        Operator::Join(_) => step.node.children.get(1),
        Operator::Aggregate { .. } | Operator::Sort(_) | Operator::Window(_) => Some(&step.node),
        // It may have no step of its own.
        _ => return step.node.estimated_bytes,
    };
    held.map_or(0.0, |node| node.estimated_rows * (node.estimated_row_bytes + INDEX_BYTES))
}
