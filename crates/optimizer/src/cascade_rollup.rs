//! Computes each grouping set of a ROLLUP or CUBE from the groups of a finer one, so that only the
//! finest reads the input. The binder repeats every input row for every set.

use std::collections::BTreeSet;
use std::convert::Infallible;

use nyala_expr::{Column, Expr};
use nyala_functions::{Signature, TwoSteps, two_steps};
use nyala_plan::{AggregateCall, Columns, Operator, Plan, QueryPlan};

use crate::implication::reads_any;

/// Each set becomes an operator with all the calls, so a query gets only so many of those.
const MAX_SETS_AND_CALLS: usize = 1000;
const SET_WEIGHT: usize = 8;

pub(crate) fn cascade_rollups(query: &mut QueryPlan) {
    let mut room = MAX_SETS_AND_CALLS;
    let Ok(()) = query.rewrite_sharing(|plan, shared, names| {
        plan.walk_up_mut(&mut |plan| {
            if let Some(rollup) = Rollup::of(plan, room) {
                room -= rollup.sets.len() * (rollup.calls.len() + SET_WEIGHT);
                *plan = rollup.cascade(plan.inputs[0].take_input(), shared, names);
            }
        });
        Ok::<_, Infallible>(())
    });
}

struct Rollup {
    /// The keys, then the results.
    output: Vec<Column>,
    /// For each set, the values of the output's keys, and the input's columns among them. The finer
    /// sets come first.
    sets: Vec<(Vec<Expr>, BTreeSet<u32>)>,
    calls: Vec<(AggregateCall, TwoSteps)>,
}

/// The groups of one set.
struct Level {
    plan: Plan,
    /// For each call.
    results: Vec<Column>,
    parts: Vec<Vec<Column>>,
    /// Each column of the input that is a key here, with its form here.
    keys: Vec<(u32, Column)>,
}

impl Rollup {
    fn of(plan: &Plan, room: usize) -> Option<Self> {
        let Operator::Aggregate { keys, calls } = &plan.operator else { return None };
        let Operator::Expand { columns, variants } = &plan.inputs[0].operator else { return None };
        let expanded = columns.iter().map(|column| column.id).collect();
        let is_plain = |call: &AggregateCall| {
            !call.distinct
                && !call.args.iter().any(|arg| reads_any(arg, &expanded) || arg.is_volatile())
        };
        let is_simple = |value: &Expr| value.as_column().is_some() || value.as_literal().is_some();
        if keys != columns
            || variants.len() * (calls.len() + SET_WEIGHT) > room
            || !variants.iter().flatten().all(is_simple)
            || !calls.iter().all(is_plain)
            || !plan.outer_columns().is_empty()
        {
            return None;
        }
        let grouped_by =
            |values: &[Expr]| values.iter().filter_map(Expr::as_column).map(|id| id.0).collect();
        let mut sets: Vec<(_, BTreeSet<_>)> =
            variants.iter().map(|v| (v.clone(), grouped_by(v))).collect();
        sets.sort_by_key(|(_, columns)| std::cmp::Reverse(columns.len()));
        let calls = calls.iter().map(|call| Some((call.clone(), two_steps(&call.function)?)));
        let has_finest = sets.iter().all(|(_, columns)| columns.is_subset(&sets[0].1));
        Some(Self { output: plan.columns(), sets, calls: calls.collect::<Option<_>>()? })
            .filter(|_| has_finest)
    }

    fn cascade(self, input: Plan, shared: &mut Vec<Plan>, names: &mut Columns) -> Plan {
        let parent_of =
            |set: usize| (0..set).rfind(|&finer| self.sets[set].1.is_subset(&self.sets[finer].1));
        let mut input = Some(input);
        let (mut levels, mut branches, mut sources) = (Vec::<Level>::new(), Vec::new(), Vec::new());
        for (set, (values, _)) in self.sets.iter().enumerate() {
            let is_parent = (0..self.sets.len()).any(|other| parent_of(other) == Some(set));
            let mut level = match parent_of(set) {
                Some(finer) => self.coarser(levels[finer].copy(names), set, is_parent, names),
                None => self.finest(input.take().unwrap_or_default(), is_parent, names),
            };
            if is_parent {
                level.plan = level.plan.share(shared, names);
            }
            let Level { plan, results, keys, .. } = level.copy(names);
            let value_here = |value: &Expr| match value.as_column() {
                Some(id) => keys.iter().find(|(key, _)| *key == id.0).map(|(_, key)| key.expr()),
                None => None,
            };
            let mut computed = Vec::new();
            let values =
                values.iter().map(|value| value_here(value).unwrap_or_else(|| value.clone()));
            let mut source: Vec<_> =
                values.map(|value| names.hold(value, &mut computed).id).collect();
            source.extend(results.iter().map(|result| result.id));
            branches.push(plan.compute(computed));
            sources.push(source);
            levels.push(level);
        }
        Plan::new(Operator::Union { columns: self.output, sources }, branches)
    }

    fn finest(&self, input: Plan, is_parent: bool, names: &mut Columns) -> Level {
        let keys = input.columns().into_iter().filter(|key| self.sets[0].1.contains(&key.id.0));
        let keys = keys.map(|key| (key.id.0, key)).collect();
        let steps = self.calls.iter().map(|(call, steps)| {
            let parts = steps.parts.iter().map(|part| (part.clone(), call.args.clone()));
            ((call.function.clone(), call.args.clone()), parts.collect())
        });
        self.level(input, keys, steps.collect(), is_parent, names)
    }

    fn coarser(&self, finer: Level, set: usize, is_parent: bool, names: &mut Columns) -> Level {
        let keys = finer.keys.into_iter().filter(|(id, _)| self.sets[set].1.contains(id)).collect();
        let steps = self.calls.iter().zip(&finer.parts).map(|((_, steps), columns)| {
            let merged = |(part, column): (&Signature, &Column)| {
                (two_steps(part).expect("a part has two steps").whole, vec![column.expr()])
            };
            let parts = steps.parts.iter().zip(columns).map(merged);
            ((steps.whole.clone(), columns.iter().map(Column::expr).collect()), parts.collect())
        });
        self.level(finer.plan, keys, steps.collect(), is_parent, names)
    }

    /// `steps` has, for each call, how to compute its result and how to compute its parts.
    fn level(
        &self,
        input: Plan,
        keys: Vec<(u32, Column)>,
        steps: Vec<(Step, Vec<Step>)>,
        is_parent: bool,
        names: &mut Columns,
    ) -> Level {
        let (mut calls, mut results, mut all_parts) = (Vec::new(), Vec::new(), Vec::new());
        for ((original, _), (result, parts)) in self.calls.iter().zip(steps) {
            let mut add = |(function, args): Step| {
                let column =
                    names.add(names.name(original.output).to_owned(), function.returns.clone());
                calls.push(AggregateCall { output: column.id, function, args, distinct: false });
                column
            };
            let result = add(result);
            // A function of one part can go on from its own result.
            let has_own_parts = is_parent && parts.len() > 1;
            all_parts.push(if has_own_parts {
                parts.into_iter().map(add).collect()
            } else {
                vec![result.clone()]
            });
            results.push(result);
        }
        let plan = input.aggregate(keys.iter().map(|(_, key)| key.clone()).collect(), calls);
        Level { plan, results, parts: all_parts, keys }
    }
}

type Step = (Signature, Vec<Expr>);

impl Level {
    fn copy(&self, names: &mut Columns) -> Self {
        let (plan, renamed) = self.plan.duplicate(names);
        let rename = |column: &Column| Column { id: renamed[&column.id], ty: column.ty.clone() };
        Self {
            plan,
            results: self.results.iter().map(rename).collect(),
            parts: self.parts.iter().map(|parts| parts.iter().map(rename).collect()).collect(),
            keys: self.keys.iter().map(|(id, key)| (*id, rename(key))).collect(),
        }
    }
}
