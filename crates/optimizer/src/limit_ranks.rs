//! Under `rank() OVER (...) <= n`, lets a window drop most other rows before it sorts them.

use nyala_expr::{ColumnId, Expr, Op};
use nyala_functions::Comparison;
use nyala_plan::{Operator, Plan, RankLimit};

use crate::limit_windows::ends_by_its_peers;

/// Each partition keeps this many values in order.
const MAX_RANK: i64 = 1000;

pub(crate) fn limit_ranks(plan: &mut Plan) {
    plan.walk_up_mut(&mut |plan| {
        let Operator::Filter(terms) = &plan.operator else { return };
        let Operator::Window(window) = &mut plan.inputs[0].operator else { return };
        if window.order_by.is_empty() || !window.calls.iter().all(ends_by_its_peers) {
            return;
        }
        let limits = terms.iter().filter_map(upper_bound).filter_map(|(column, bound)| {
            let call = window.calls.iter().find(|call| call.output == column)?;
            let is_dense = match &*call.function.name {
                "row_number" | "rank" => false,
                "dense_rank" => true,
                _ => return None,
            };
            (bound <= MAX_RANK).then_some(RankLimit { rank: bound.max(1) as usize, is_dense })
        });
        window.rank_limit = limits.min_by_key(|limit| limit.rank);
    });
}

fn upper_bound(term: &Expr) -> Option<(ColumnId, i64)> {
    let (Op::Compare(comparison), [column, bound]) = (&term.op, &term.args[..]) else {
        return None;
    };
    let bound = bound.as_literal()?.as_int()?;
    match comparison {
        Comparison::Equal | Comparison::LessOrEqual => Some((column.as_column()?, bound)),
        Comparison::Less => Some((column.as_column()?, bound.saturating_sub(1))),
        _ => None,
    }
}
