//! Moves every predicate as far down as it can go. On the way, predicates turn outer joins into
//! inner ones and subqueries into semi and anti joins, and carry over through join keys.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use nyala_expr::{Column, ColumnId, Expr, JoinKind, Op};

use nyala_plan::{ColumnSet, Columns, Join, Operator, Plan, QueryPlan, substituted};

use crate::implication::{implied_for, reads_any, reads_only, rejects_nulls};
use crate::infer_predicates::carried_over;
use crate::outer_to_anti::outer_to_anti;
use crate::outer_to_inner::narrowed_kind;
use crate::simplify::Simplifier;

/// A predicate that has grown to this many nodes takes in no more computed columns.
const MAX_GROWN_SIZE: usize = 500;

pub(crate) fn push_filters(query: &mut QueryPlan, simplifier: &Simplifier<'_>) {
    let pusher = Pusher { simplifier, names: &RefCell::new(&mut query.columns) };
    // For each shared plan, what each of its readers requires.
    let mut required = vec![Vec::new(); query.shared.len()];
    query.root = pusher.push(std::mem::take(&mut query.root), Demands::default());
    note_readers(&query.root, &[], &mut required);
    for (index, plan) in query.shared.iter_mut().enumerate().rev() {
        let by_any_reader = Expr::or(std::mem::take(&mut required[index]));
        let terms = simplifier.conjuncts(by_any_reader);
        *plan = pusher.push(std::mem::take(plan), Demands { terms, ..Demands::default() });
        note_readers(plan, &[], &mut required);
    }
}

fn note_readers(plan: &Plan, filter_above: &[Expr], required: &mut [Vec<Expr>]) {
    match &plan.operator {
        Operator::Shared { index, columns } => {
            let sources = columns
                .iter()
                .map(|(c, source)| (c.id, Expr::column(*source, c.ty.clone())))
                .collect();
            let terms = filter_above.iter().filter(|term| !term.is_volatile() && !term.can_fail());
            required[*index]
                .push(Expr::and(terms.map(|term| substituted(term, &sources)).collect()));
        }
        Operator::Filter(terms) => note_readers(&plan.inputs[0], terms, required),
        _ => plan.inputs.iter().for_each(|input| note_readers(input, &[], required)),
    }
}

/// What the operators above ask of a plan's rows.
#[derive(Default)]
struct Demands {
    /// Must be applied. None is volatile.
    terms: Vec<Expr>,
    /// Rows in which one of these is NULL will be dropped anyway.
    not_null: ColumnSet,
}

struct Pusher<'a, 'n> {
    simplifier: &'a Simplifier<'a>,
    names: &'a RefCell<&'n mut Columns>,
}

impl Pusher<'_, '_> {
    fn push(&self, mut plan: Plan, mut demands: Demands) -> Plan {
        let stuck = match &mut plan.operator {
            Operator::Scan(scan) => {
                let terms = std::mem::take(&mut scan.predicates).into_iter().chain(demands.terms);
                scan.predicates = without_repeats(terms.collect());
                return plan;
            }
            Operator::Values { .. } | Operator::Shared { .. } | Operator::Parent(_) => {
                return plan.filter(without_repeats(demands.terms));
            }
            Operator::Join(_) => return self.push_into_join(plan, demands),
            Operator::Filter(terms) => {
                let (volatile, mut movable): (Vec<_>, Vec<_>) =
                    terms.drain(..).partition(Expr::is_volatile);
                movable.append(&mut demands.terms);
                return self
                    .push(plan.take_input(), Demands { terms: movable, ..demands })
                    .filter(volatile);
            }
            Operator::Union { columns, sources } => {
                for (input, sources) in plan.inputs.iter_mut().zip(sources) {
                    let definitions = (columns.iter().zip(sources))
                        .map(|(column, source)| {
                            (column.id, Expr::column(*source, column.ty.clone()))
                        })
                        .collect();
                    let terms =
                        demands.terms.iter().map(|term| substituted(term, &definitions)).collect();
                    *input =
                        self.push(std::mem::take(input), Demands { terms, ..Demands::default() });
                }
                return plan;
            }
            Operator::Compute(columns) => self.pass_compute(columns, &mut demands),
            operator @ (Operator::Expand { .. } | Operator::Unnest(_)) => {
                let added = operator.defined_columns().iter().map(|column| column.id).collect();
                demands.terms.extract_if(.., |term| reads_any(term, &added)).collect()
            }
            Operator::Aggregate { keys, .. } if !keys.is_empty() => {
                self.pass_groups(keys, &mut demands)
            }
            Operator::Window(window) => self.pass_groups(&window.partition_by, &mut demands),
            Operator::Sort(_) => Vec::new(),
            Operator::Aggregate { .. } | Operator::Limit { .. } => {
                std::mem::take(&mut demands).terms
            }
        };
        plan.inputs[0] = self.push(plan.take_input(), demands);
        plan.filter(without_repeats(stuck))
    }

    /// Rewrites terms to read a computation's inputs, and gives back those that cannot.
    fn pass_compute(&self, columns: &[(ColumnId, Expr)], demands: &mut Demands) -> Vec<Expr> {
        if demands.terms.is_empty() {
            return Vec::new();
        }
        let definitions: HashMap<_, _> = columns.iter().cloned().collect();
        let mut stuck = Vec::new();
        for term in std::mem::take(&mut demands.terms) {
            let (mut size, mut growth, mut is_volatile) = (0, 0, false);
            term.walk(&mut |node| {
                size += 1;
                if let Some(definition) = node.as_column().and_then(|id| definitions.get(&id)) {
                    definition.args.iter().for_each(|arg| arg.walk(&mut |_| growth += 1));
                    is_volatile |= definition.is_volatile();
                }
            });
            if is_volatile || (growth > 0 && size + growth > MAX_GROWN_SIZE) {
                stuck.push(term);
            } else {
                demands.terms.extend(self.simplifier.conjuncts(substituted(&term, &definitions)));
            }
        }
        stuck
    }

    /// Lets through what keeps or drops whole groups, and gives back the rest.
    fn pass_groups(&self, keys: &[Column], demands: &mut Demands) -> Vec<Expr> {
        // 0 and -0 are one group, which a predicate can tell apart.
        let exact = keys.iter().filter(|key| !key.ty.is_floating_point());
        let keys = &exact.map(|key| key.id).collect::<ColumnSet>();
        demands.not_null.retain(|id| keys.contains(id));
        let stuck: Vec<_> = demands.terms.extract_if(.., |term| !reads_only(term, keys)).collect();
        demands.terms.extend(self.implied(&stuck, keys));
        stuck
    }

    fn push_into_join(&self, mut plan: Plan, mut demands: Demands) -> Plan {
        let Operator::Join(join) = &mut plan.operator else { return plan };
        let sides = [plan.inputs[0].column_set(), plan.inputs[1].column_set()];
        let known_mark = resolve_mark(join, &mut demands.terms);
        join.kind = narrowed_kind(join.kind, &sides, &demands.terms, &demands.not_null);
        if outer_to_anti(&mut plan, &mut demands.terms, &mut self.names.borrow_mut()) {
            return self.push(plan, demands);
        }
        let Operator::Join(join) = &mut plan.operator else { return plan };

        // A filter above may move to a side whose rows reach it as they are, and a join condition
        // to a side whose unmatched rows are dropped.
        let kind = join.kind;
        let passes_through = [kind.passes_left(), kind.passes_right()];
        let drops_unmatched = [!kind.keeps_unmatched_left(), !kind.keeps_unmatched_right()];
        let mut below = [Demands::default(), Demands::default()];
        let mut above = demands.terms;
        if kind == JoinKind::Inner {
            join.conditions.append(&mut above);
        }
        for (terms, may_move) in
            [(&mut join.conditions, drops_unmatched), (&mut above, passes_through)]
        {
            for side in (0..2).filter(|side| may_move[*side]) {
                let moves = |term: &mut Expr| reads_only(term, &sides[side]) && !term.is_volatile();
                below[side].terms.extend(terms.extract_if(.., moves));
            }
            for side in (0..2).filter(|side| may_move[*side]) {
                below[side].terms.extend(self.implied(terms, &sides[side]));
                let columns = terms
                    .iter()
                    .flat_map(|term| term.columns().into_iter().map(move |id| (term, id)));
                let rejected =
                    columns.filter(|(term, id)| rejects_nulls(term, &|other| other == *id));
                below[side].not_null.extend(rejected.map(|(_, id)| id));
            }
        }
        for side in 0..2 {
            if passes_through[side] {
                below[side].not_null.extend(&demands.not_null);
            }
            below[side].not_null.retain(|id| sides[side].contains(id));
            if drops_unmatched[side] {
                let carried = carried_over(&below[1 - side].terms, &join.conditions, &sides[side]);
                below[side].terms.extend(carried);
            }
        }

        join.conditions = without_repeats(std::mem::take(&mut join.conditions));
        for (input, demands) in plan.inputs.iter_mut().zip(below) {
            *input = self.push(std::mem::take(input), demands);
        }
        plan.compute(known_mark.into_iter().collect()).filter(above)
    }

    /// What the ORs among `terms` imply for `columns` alone.
    fn implied(&self, terms: &[Expr], columns: &ColumnSet) -> Vec<Expr> {
        let ors = terms.iter().filter(|term| term.op == Op::Or);
        ors.filter_map(|or| implied_for(or, columns))
            .flat_map(|term| self.simplifier.conjuncts(term))
            .collect()
    }
}

/// Makes a mark join a semi or anti join if its mark is filtered on, and gives the mark's value.
fn resolve_mark(join: &mut Join, terms: &mut Vec<Expr>) -> Option<(ColumnId, Expr)> {
    let JoinKind::LeftMark(mark) = join.kind else { return None };
    let required_value = |term: &Expr| match (&term.op, &term.args[..]) {
        (Op::Not, [operand]) => (operand.as_column() == Some(mark)).then_some(false),
        _ => (term.as_column() == Some(mark)).then_some(true),
    };
    let (index, value) =
        terms.iter().enumerate().find_map(|(i, term)| Some((i, required_value(term)?)))?;
    terms.remove(index);
    if value {
        join.conditions.extend(join.membership.take().map(|test| test.equality()));
    }
    join.kind = if value { JoinKind::LeftSemi } else { JoinKind::LeftAnti };
    Some((mark, Expr::boolean(value)))
}

fn without_repeats(mut terms: Vec<Expr>) -> Vec<Expr> {
    let mut seen = HashSet::new();
    terms.retain(|term| seen.insert(term.clone()) || term.is_volatile());
    terms
}
