//! `a LEFT JOIN b ON a.k = b.k WHERE b.k IS NULL` asks for the rows without a match: an anti join,
//! which holds only the keys of `b`, and whose size is easier to estimate.

use std::collections::HashMap;

use nyala_expr::{Expr, JoinKind, Op};
use nyala_plan::{Columns, Operator, Plan};

use crate::implication::rejects_nulls;

/// `terms` filter the join's rows. Gives whether it has changed the join, and taken one of them.
pub(crate) fn outer_to_anti(plan: &mut Plan, terms: &mut Vec<Expr>, names: &mut Columns) -> bool {
    let Operator::Join(join) = &mut plan.operator else { return false };
    let (optional, kind) = match join.kind {
        JoinKind::LeftOuter if !join.is_subplan => (1, JoinKind::LeftAnti),
        JoinKind::RightOuter => (0, JoinKind::RightAnti),
        _ => return false,
    };
    let columns = plan.inputs[optional].columns();
    let means_no_match = |term: &Expr| {
        let tested = term.args.first().and_then(Expr::as_column).filter(|_| term.op == Op::IsNull);
        tested.is_some_and(|tested| {
            columns.iter().any(|column| column.id == tested)
                && join.conditions.iter().any(|term| rejects_nulls(term, &|id| id == tested))
        })
    };
    let Some(index) = terms.iter().position(means_no_match) else { return false };
    terms.remove(index);
    join.kind = kind;
    // Above the join the side's columns are now constants, so below it they need other ids.
    let renamed: HashMap<_, _> =
        columns.iter().map(|column| (column.id, names.copy(column).id)).collect();
    plan.operator.rename(&renamed);
    plan.inputs[optional].rename(&renamed);
    let nulls = columns.into_iter().map(|column| (column.id, Expr::null(column.ty)));
    *plan = std::mem::take(plan).compute(nulls.collect());
    true
}
