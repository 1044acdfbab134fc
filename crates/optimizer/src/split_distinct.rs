//! Computes DISTINCT aggregates in two steps: group by the arguments too, then aggregate the groups.
//! No group then holds a set of values, so both steps run in parallel and can spill.
//!
//! With several different arguments, each row is first repeated once for each, with the others NULL.

use nyala_expr::{Column, ColumnId, Expr, Op};
use nyala_functions::{Comparison, Signature};
use nyala_plan::{AggregateCall, Columns, Operator, Plan, QueryPlan, fill_missing_groups};
use nyala_types::{Type, Value};

pub(crate) fn split_distinct(query: &mut QueryPlan) {
    for plan in query.shared.iter_mut().chain([&mut query.root]) {
        plan.walk_up_mut(&mut |plan| {
            if let Operator::Aggregate { keys, calls } = &mut plan.operator
                && calls.iter().any(|call| call.distinct)
            {
                let (keys, calls) = (std::mem::take(keys), std::mem::take(calls));
                *plan = split(plan.take_input(), keys, calls, &mut query.columns);
            }
        });
    }
}

/// The arguments of some DISTINCT calls, and the grouping columns that hold them.
struct Branch {
    args: Vec<Expr>,
    columns: Vec<Column>,
}

fn split(input: Plan, keys: Vec<Column>, calls: Vec<AggregateCall>, names: &mut Columns) -> Plan {
    let (mut distinct, mut plain): (Vec<_>, Vec<_>) = calls.into_iter().partition(|c| c.distinct);
    let mut branches: Vec<Branch> = Vec::new();
    for call in &mut distinct {
        call.distinct = false;
        // A literal, such as a separator, stays one.
        let args: Vec<_> =
            call.args.iter().filter(|arg| arg.as_literal().is_none()).cloned().collect();
        let args = if args.is_empty() { call.args[..1].to_vec() } else { args };
        let index = branches.iter().position(|branch| branch.args == args).unwrap_or_else(|| {
            let columns =
                args.iter().map(|arg| names.add(names.short_name(arg), arg.ty.clone())).collect();
            branches.push(Branch { args, columns });
            branches.len() - 1
        });
        let Branch { args, columns } = &branches[index];
        for arg in &mut call.args {
            if let Some(position) = args.iter().position(|held| held == arg) {
                *arg = columns[position].expr();
            }
        }
        if call.args.len() > call.function.parameters.len() {
            count_complete_rows(call);
        }
    }

    let mut fine_keys = keys.clone();
    fine_keys.extend(branches.iter().flat_map(|branch| branch.columns.iter().cloned()));
    let can_recombine = plain.iter().all(|call| recombiner(call).is_some());
    let mut is_plain_row = None;
    let input = if let ([branch], true) = (&branches[..], can_recombine) {
        let ids = branch.columns.iter().map(|column| column.id);
        input.compute(ids.zip(branch.args.iter().cloned()).collect())
    } else {
        let (expanded, number) = expand(input, &branches, !plain.is_empty(), names);
        let last = branch_number(branches.len());
        is_plain_row = Some(Expr::compare(Comparison::Equal, number.expr(), last));
        fine_keys.push(number);
        expanded
    };

    let mut totals = Vec::with_capacity(plain.len());
    for call in &mut plain {
        let output = call.output;
        call.output = names.copy(&call.column()).id;
        totals.push(match &is_plain_row {
            None => reaggregate(output, recombiner(call).unwrap_or_default(), call.column().expr()),
            Some(is_plain_row) => {
                let (value, null) = (call.column().expr(), Expr::null(call.column().ty));
                reaggregate(
                    output,
                    "any_value",
                    Expr::case(vec![(is_plain_row.clone(), value)], null),
                )
            }
        });
    }
    // With no input there is no group to take a count of 0 from.
    let mut counts: Vec<_> = plain
        .iter()
        .zip(&totals)
        .map(|(call, total)| AggregateCall { output: total.output, ..call.clone() })
        .collect();
    let filled = fill_missing_groups(&mut counts, names);
    totals.iter_mut().zip(&counts).for_each(|(total, count)| total.output = count.output);
    distinct.extend(totals);
    input.aggregate(fine_keys, plain).aggregate(keys, distinct).compute(filled)
}

/// Repeats each row for every branch, and once more for the calls without DISTINCT.
fn expand(
    input: Plan,
    branches: &[Branch],
    has_plain: bool,
    names: &mut Columns,
) -> (Plan, Column) {
    let number = names.add("branch", Type::Int);
    let variant = |index: usize| {
        let values = branches.iter().enumerate().flat_map(|(position, branch)| {
            let value = move |arg: &Expr| {
                if position == index { arg.clone() } else { Expr::null(arg.ty.clone()) }
            };
            branch.args.iter().map(value)
        });
        values.chain([branch_number(index)]).collect()
    };
    let variants = (0..branches.len() + usize::from(has_plain)).map(variant).collect();
    let columns =
        branches.iter().flat_map(|branch| &branch.columns).chain([&number]).cloned().collect();
    (input.under(Operator::Expand { columns, variants }), number)
}

fn branch_number(index: usize) -> Expr {
    Expr::literal(Value::Int(index as i64), Type::Int)
}

/// `count(DISTINCT a, b)` counts the pairs in which neither is NULL.
fn count_complete_rows(call: &mut AggregateCall) {
    let any_null = Expr::or(call.args.drain(1..).map(Expr::null_test).collect());
    let first = call.args.remove(0);
    let ty = first.ty.clone();
    call.args.push(Expr::new(Op::Case, vec![any_null, Expr::null(ty.clone()), first], ty));
}

/// The function that combines this call's results over parts of a group.
fn recombiner(call: &AggregateCall) -> Option<&'static str> {
    match &*call.function.name {
        "count" | "sum" => Some("sum"),
        "min" => Some("min"),
        "max" => Some("max"),
        _ => None,
    }
}

fn reaggregate(output: ColumnId, name: &str, arg: Expr) -> AggregateCall {
    let function = Signature::new(name, vec![arg.ty.clone()], arg.ty.clone());
    AggregateCall { output, function, args: vec![arg], distinct: false }
}
