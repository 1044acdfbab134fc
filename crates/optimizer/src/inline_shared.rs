//! Writes a WITH clause out where it is used, unless computing it once is likely to be cheaper.
//! Written out, it takes each reader's filters down to its scans and holds no rows in memory.

use std::collections::HashMap;

use nyala_expr::{Column, ColumnId, Expr};
use nyala_plan::{Operator, Plan, QueryPlan};

use crate::estimate::Estimator;
use crate::join_order::order_joins;

/// Keeps a chain of clauses that each read the one before twice from doubling at every step.
const MAX_COPIED_OPERATORS: usize = 32;
/// Later passes recurse over plans, so a long chain of clauses is cut into pieces.
const MAX_INLINED_DEPTH: usize = 1000;

pub(crate) fn inline_shared(query: &mut QueryPlan) {
    inline_where(query, |plan, uses| uses == 1 || is_cheap(plan));
}

pub(crate) fn inline_single_uses(query: &mut QueryPlan) {
    inline_where(query, |_, uses| uses == 1);
}

/// Once there are statistics: joins that give more rows than they read cost less to repeat than to
/// hold, and each copy can then be narrowed by its reader's runtime filters.
pub(crate) fn inline_expanding_joins(query: &mut QueryPlan) {
    let expands = |plan: &Plan| {
        let (mut plan, mut rows_read) = (plan.clone(), 0.0);
        order_joins(&mut plan, &mut Estimator::default());
        plan.walk(&mut |plan| {
            rows_read += if plan.inputs.is_empty() { plan.estimated_rows } else { 0.0 }
        });
        plan.estimated_rows > rows_read
    };
    let is_other =
        |plan: &Plan| matches!(plan.operator, Operator::Shared { .. }) || holds_rows(plan);
    inline_where(query, |plan, _| is_small(plan) && !plan.any(&is_other) && expands(plan));
}

/// `is_inlined` is given each shared plan with the number of its readers.
fn inline_where(query: &mut QueryPlan, is_inlined: impl Fn(&Plan, usize) -> bool) {
    let mut uses = vec![0; query.shared.len()];
    for plan in query.plans_mut() {
        plan.walk(&mut |plan| {
            if let Operator::Shared { index, .. } = plan.operator {
                uses[index] += 1;
            }
        });
    }

    let mut definitions: Vec<Option<Plan>> = Vec::with_capacity(uses.len());
    for plan in query.shared.iter_mut().chain([&mut query.root]) {
        plan.walk_up_mut(&mut |reader| {
            let Operator::Shared { index, columns } = &reader.operator else { return };
            let Some(definition) = &mut definitions[*index] else { return };
            let (copy, renamed) = match uses[*index] {
                1 => (std::mem::take(definition), HashMap::new()),
                _ => definition.duplicate(&mut query.columns),
            };
            *reader = in_place_of_reader(copy, &renamed, columns);
        });
        if let Some(&uses) = uses.get(definitions.len()) {
            let is_inlined = is_inlined(plan, uses) && plan.depth() <= MAX_INLINED_DEPTH;
            definitions.push(is_inlined.then(|| std::mem::take(plan)));
        }
    }
}

/// `copy` is a shared plan whose columns have been `renamed`, and `columns` are those of a reader.
pub(crate) fn in_place_of_reader(
    mut copy: Plan,
    renamed: &HashMap<ColumnId, ColumnId>,
    columns: &[(Column, ColumnId)],
) -> Plan {
    // The reader's ids replace the definition's, except where two stand for one column.
    let mut adopted: HashMap<ColumnId, ColumnId> = HashMap::new();
    let mut repeats = Vec::new();
    for (column, source) in columns {
        let first = *adopted.entry(*renamed.get(source).unwrap_or(source)).or_insert(column.id);
        if first != column.id {
            repeats.push((column.id, Expr::column(first, column.ty.clone())));
        }
    }
    copy.rename(&adopted);
    Plan { estimated_rows: copy.estimated_rows, ..copy.compute(repeats) }
}

/// Whether the plan does little more than read rows.
fn is_cheap(plan: &Plan) -> bool {
    is_small(plan)
        && !plan.any(&|plan| matches!(plan.operator, Operator::Join(_)) || holds_rows(plan))
}

/// Whether it is small enough to copy, and every copy would give the same rows.
fn is_small(plan: &Plan) -> bool {
    let mut operators = 0;
    plan.walk(&mut |_| operators += 1);
    let is_volatile = |plan: &Plan| plan.operator.exprs().iter().any(|expr| expr.is_volatile());
    operators <= MAX_COPIED_OPERATORS && !plan.any(&is_volatile)
}

fn holds_rows(plan: &Plan) -> bool {
    matches!(
        plan.operator,
        Operator::Aggregate { .. } | Operator::Window(_) | Operator::Limit { .. }
    )
}
