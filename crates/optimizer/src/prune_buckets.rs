//! Chooses the buckets to read, by hashing the values that a scan's predicates look up.

use std::collections::BTreeSet;

use arrow::array::ArrayRef;
use nyala_catalog::Table;
use nyala_expr::{Column, Expr, Op};
use nyala_functions::{Bucket, BucketScheme, Comparison};
use nyala_plan::{ColumnSet, Operator, QueryPlan, Scan, Window};
use nyala_types::{Type, Value};

/// So many combinations of values would leave out hardly any bucket.
const MAX_LOOKED_UP_KEYS: usize = 10_000;

/// In every scheme, since that may differ from file to file. `None` if any bucket could match.
pub fn matching_buckets(scan: &Scan, table: &Table) -> Option<Vec<Bucket>> {
    let (indexes, count) = table.bucket_key()?;
    let columns = wanted_keys(scan, indexes)?;
    let keys = columns[0].0.len();
    let mut buckets = BTreeSet::new();
    for scheme in BucketScheme::ALL {
        if columns.iter().all(|(_, ty)| scheme.supports(ty)) {
            let hashes = scheme.hashes(columns.iter().map(|(array, ty)| (array, *ty)), keys);
            buckets.extend(hashes.into_iter().map(|hash| scheme.bucket(hash, count)));
        }
    }
    Some(Vec::from_iter(buckets))
}

/// Columns that hold every combination of values of these that the predicates allow, if those are few.
pub(crate) fn wanted_keys(scan: &Scan, indexes: Vec<usize>) -> Option<Vec<(ArrayRef, &Type)>> {
    let mut allowed = Vec::new();
    for index in indexes {
        let column = scan.column_at(index)?;
        let lists = scan.predicates.iter().filter_map(|term| looked_up(column, term));
        allowed.push((&column.ty, lists.min_by_key(Vec::len)?));
    }
    let keys = allowed.iter().try_fold(1, |keys: usize, (_, list)| keys.checked_mul(list.len()));
    let keys = keys.filter(|keys| *keys <= MAX_LOOKED_UP_KEYS)?;
    let mut stride = 1;
    let combinations = allowed.iter().map(|(ty, list)| {
        let array = ty.array_of((0..keys).map(|key| list[key / stride % list.len()]));
        stride *= list.len();
        (array, *ty)
    });
    Some(combinations.collect())
}

/// Values of the column, among which are all those for which `term` can be true.
fn looked_up<'a>(column: &Column, term: &'a Expr) -> Option<Vec<&'a Value>> {
    let is_column = |operand: &Expr| match (&operand.op, &operand.args[..]) {
        // These casts change no value.
        (Op::Cast, [inner]) if operand.ty == Type::String && inner.ty.is_string() => {
            inner.as_column() == Some(column.id)
        }
        _ => operand.as_column() == Some(column.id),
    };
    let each = term.args.iter().map(|part| looked_up(column, part));
    match (&term.op, &term.args[..]) {
        (
            Op::In | Op::Compare(Comparison::Equal | Comparison::NotDistinct),
            [operand, list @ ..],
        ) if is_column(operand) => {
            list.iter().map(|item| item.as_literal().filter(|_| item.ty == operand.ty)).collect()
        }
        (Op::IsNull, [operand]) if is_column(operand) => Some(vec![&Value::Null]),
        (Op::Or, _) => Some(each.collect::<Option<Vec<_>>>()?.concat()),
        (Op::And, _) => each.flatten().min_by_key(Vec::len),
        _ => None,
    }
}

/// The columns by whose values some operator brings rows together.
pub fn meeting_columns(query: &QueryPlan) -> ColumnSet {
    let mut columns = ColumnSet::new();
    for plan in query.shared.iter().chain([&query.root]) {
        plan.walk(&mut |plan| match &plan.operator {
            Operator::Join(_) => columns.extend(plan.operator.read_columns()),
            Operator::Aggregate { keys, .. } => columns.extend(keys.iter().map(|key| key.id)),
            Operator::Window(window) => {
                columns.extend(window.partition_by.iter().map(|key| key.id))
            }
            _ => {}
        });
    }
    columns
}

/// The keys of aggregations and windows, and the columns that reach them only under another id.
pub fn grouping_columns(query: &QueryPlan) -> ColumnSet {
    let mut keys = ColumnSet::new();
    for plan in query.shared.iter().chain([&query.root]) {
        plan.walk(&mut |plan| match &plan.operator {
            Operator::Aggregate { keys: own, .. }
            | Operator::Window(Window { partition_by: own, .. }) => {
                keys.extend(own.iter().map(|key| key.id));
            }
            Operator::Compute(columns) => {
                let copied = columns.iter().filter(|(id, _)| keys.contains(id));
                keys.extend(Vec::from_iter(copied.filter_map(|(_, expr)| expr.as_column())));
            }
            Operator::Union { columns, sources } => {
                let pairs = sources.iter().flat_map(|sources| columns.iter().zip(sources));
                keys.extend(Vec::from_iter(
                    pairs
                        .filter(|(column, _)| keys.contains(&column.id))
                        .map(|(_, source)| *source),
                ));
            }
            _ => {}
        });
    }
    keys
}
