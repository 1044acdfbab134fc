//! Under a LIMIT, gives a window only its first rows, so that a top-N replaces a sort of them all.
//!
//! That needs functions whose result for a row depends on no later row, and a LIMIT that takes any
//! rows, or the first in the window's own order.

use nyala_plan::{Operator, Plan, SortKey, Window, WindowCall};
use nyala_types::Value;

pub(crate) fn limit_windows(plan: &mut Plan) {
    plan.walk_up_mut(&mut |plan| {
        let Operator::Limit { offset, count: Some(count) } = plan.operator else { return };
        let mut below = &mut plan.inputs[0];
        let mut wanted_order = Vec::new();
        if let Operator::Sort(keys) = &below.operator {
            wanted_order = keys.clone();
            below = &mut below.inputs[0];
        }
        while matches!(below.operator, Operator::Compute(_)) {
            below = &mut below.inputs[0];
        }
        let Operator::Window(window) = &below.operator else { return };
        let order = row_order(window);
        if !order.is_empty()
            && order.starts_with(&wanted_order)
            && window.calls.iter().all(looks_only_back)
        {
            let first_rows =
                Operator::Limit { offset: 0, count: Some(count.saturating_add(offset)) };
            below.inputs[0] = below.take_input().under(Operator::Sort(order)).under(first_rows);
        }
    });
}

fn row_order(window: &Window) -> Vec<SortKey> {
    let partitions = window.partition_by.iter().cloned().map(SortKey::ascending);
    partitions.chain(window.order_by.iter().cloned()).collect()
}

fn looks_only_back(call: &WindowCall) -> bool {
    !call.frame.peers && ends_by_its_peers(call)
}

/// Whether a row's result depends on no row that sorts after it.
pub(crate) fn ends_by_its_peers(call: &WindowCall) -> bool {
    // These have the frame of `row_number`, but look beyond it.
    !matches!(&*call.function.name, "lead" | "ntile" | "percent_rank" | "cume_dist")
        && matches!(call.frame.end, Some(Value::Int(..=0)))
}
