//! Checks the evaluator against a plain one that takes a row at a time.

use std::cmp::Ordering;

use arrow::array::RecordBatch;
use nyala_functions::Comparison;
use nyala_types::Type;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Column, Op, schema_of};

const COLUMN_TYPES: [Type; 4] = [Type::BigInt, Type::BigInt, Type::String, Type::Boolean];

/// `factorial` is the part that can fail: 21! does not fit a BIGINT.
const MAX_FACTORIAL: i64 = 20;

/// The value for one row, or `None` for an error. Lazy wherever SQL allows.
fn reference(expr: &Expr, row: &[Value]) -> Option<Value> {
    let value = |index: usize| reference(&expr.args[index], row);
    let values = || expr.args.iter().map(|arg| reference(arg, row));
    Some(match &expr.op {
        Op::Field(_) | Op::DropParts | Op::RowId | Op::User(_) | Op::Hold | Op::Held => {
            unreachable!("not generated")
        }
        Op::Column(id) => row[id.0 as usize].clone(),
        Op::Literal(value) => value.clone(),
        Op::Cast => value(0)?.as_int().map_or(Value::Null, |n| Value::string(n.to_string())),
        Op::Call(_) => match value(0)?.as_int() {
            Some(n) => Value::Int((n <= MAX_FACTORIAL).then(|| (1..=n).product())?),
            None => Value::Null,
        },
        Op::Compare(_) => test_order(&value(0)?, &value(1)?, Ordering::Less),
        Op::And => connect(values(), false)?,
        Op::Or => connect(values(), true)?,
        Op::Not => match value(0)? {
            Value::Boolean(value) => Value::Boolean(!value),
            null => null,
        },
        Op::IsNull => Value::Boolean(value(0)?.is_null()),
        Op::In => {
            let values = values().collect::<Option<Vec<_>>>()?;
            connect(
                values[1..].iter().map(|item| Some(test_order(&values[0], item, Ordering::Equal))),
                true,
            )?
        }
        Op::Case => {
            let mut index = 0;
            while index + 1 < expr.args.len() && value(index)? != Value::Boolean(true) {
                index += 2;
            }
            value((index + 1).min(expr.args.len() - 1))?
        }
        Op::Coalesce => {
            values().find(|value| *value != Some(Value::Null)).unwrap_or(Some(Value::Null))?
        }
    })
}

fn test_order(a: &Value, b: &Value, wanted: Ordering) -> Value {
    if a.is_null() || b.is_null() {
        Value::Null
    } else {
        Value::Boolean(a.compare(b) == Some(wanted))
    }
}

fn connect(terms: impl Iterator<Item = Option<Value>>, decisive: bool) -> Option<Value> {
    let mut result = Value::Boolean(!decisive);
    for term in terms {
        match term? {
            Value::Null => result = Value::Null,
            term if term == Value::Boolean(decisive) => return Some(term),
            _ => {}
        }
    }
    Some(result)
}

fn values(ty: &Type) -> BoxedStrategy<Value> {
    let known = match ty {
        Type::BigInt => {
            prop_oneof![20 => -2..25_i64, 1 => any::<i64>()].prop_map(Value::Int).boxed()
        }
        Type::String => (0..20_usize).prop_map(|length| Value::string("1".repeat(length))).boxed(),
        _ => any::<bool>().prop_map(Value::Boolean).boxed(),
    };
    prop_oneof![5 => known, 1 => Just(Value::Null)].boxed()
}

/// Expressions of type BIGINT, STRING and BOOLEAN, in that order.
fn expressions(depth: usize) -> [BoxedStrategy<Expr>; 3] {
    let types = [Type::BigInt, Type::String, Type::Boolean];
    let literals = |ty: &Type| {
        let ty = ty.clone();
        values(&ty).prop_map(move |value| Expr::literal(value, ty.clone())).boxed()
    };
    let leaves = types.each_ref().map(|ty| {
        let columns: Vec<_> =
            columns().iter().filter(|column| column.ty == *ty).map(Column::expr).collect();
        prop_oneof![2 => proptest::sample::select(columns), 1 => literals(ty)].boxed()
    });
    if depth == 0 {
        return leaves;
    }
    let below = expressions(depth - 1);
    let node = |op: Op, kind: usize, count: std::ops::Range<usize>, ty: Type| {
        vec(below[kind].clone(), count)
            .prop_map(move |args| Expr::new(op.clone(), args, ty.clone()))
            .boxed()
    };
    let mut options = [0, 1, 2].map(|kind| {
        let branches = vec((below[2].clone(), below[kind].clone()), 1..4);
        let case =
            (branches, below[kind].clone()).prop_map(|(branches, last)| Expr::case(branches, last));
        vec![
            leaves[kind].clone(),
            case.boxed(),
            node(Op::Coalesce, kind, 1..4, types[kind].clone()),
        ]
    });
    options[0].push(node(Op::Call("factorial".into()), 0, 1..2, Type::BigInt));
    options[1].push(node(Op::Cast, 0, 1..2, Type::String));
    options[2].extend([Op::And, Op::Or].map(|op| node(op, 2, 2..5, Type::Boolean)));
    options[2]
        .extend([node(Op::Not, 2, 1..2, Type::Boolean), node(Op::IsNull, 0, 1..2, Type::Boolean)]);
    for kind in [0, 1] {
        let items = (vec(below[kind].clone(), 1..3), vec(literals(&types[kind]), 1..15));
        let list = items.prop_map(|(a, b)| Expr::new(Op::In, [a, b].concat(), Type::Boolean));
        options[2]
            .extend([list.boxed(), node(Op::Compare(Comparison::Less), kind, 2..3, Type::Boolean)]);
    }
    options.map(|options| proptest::strategy::Union::new(options).boxed())
}

fn columns() -> Vec<Column> {
    (0..).zip(COLUMN_TYPES).map(|(id, ty)| Column { id: ColumnId(id), ty }).collect()
}

fn batch_of(rows: &[Vec<Value>]) -> RecordBatch {
    let arrays = COLUMN_TYPES
        .iter()
        .enumerate()
        .map(|(index, ty)| ty.array_of(rows.iter().map(|row| &row[index])));
    RecordBatch::try_new(schema_of(&columns()), arrays.collect()).unwrap()
}

fn evaluator(expr: &Expr) -> Evaluator {
    Evaluator::new(expr, &[0, 1, 2, 3].map(ColumnId), &Context::default()).unwrap()
}

fn results(evaluator: &Evaluator, batch: &RecordBatch) -> Result<Vec<Value>> {
    let array = evaluator.evaluate(batch)?.into_array(batch.num_rows())?;
    Ok((0..array.len()).map(|row| Value::from_array(&array, row)).collect())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn batches_agree_with_single_rows(
        expr in proptest::strategy::Union::new(expressions(3)),
        rows in vec(COLUMN_TYPES.each_ref().map(values).to_vec(), 1..100),
    ) {
        let evaluator = evaluator(&expr);
        let (good, bad): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| reference(&expr, row).is_some());
        let expected: Vec<_> = good.iter().filter_map(|row| reference(&expr, row)).collect();
        // A slice, so that bitmaps do not start at a byte.
        let padded = [vec![vec![Value::Null; 4]; 3], good].concat();
        let batch = batch_of(&padded).slice(3, expected.len());
        prop_assert_eq!(&results(&evaluator, &batch).unwrap(), &expected);
        if expr.ty == Type::Boolean {
            let selected = expected.iter().map(|value| *value == Value::Boolean(true));
            prop_assert_eq!(evaluator.select(&batch).unwrap(), selected.collect::<BooleanBuffer>());
        }
        // A filter inside may stop at a NULL, and so skip an error.
        if !bad.is_empty() && !expr.any(&|node| matches!(node.op, Op::And | Op::Or)) {
            prop_assert!(evaluator.evaluate(&batch_of(&bad)).is_err());
        }
    }
}

fn numbers(values: [i64; 3]) -> RecordBatch {
    batch_of(&values.map(|value| vec![Value::Int(value), Value::Null, Value::Null, Value::Null]))
}

#[test]
fn very_long_lists_are_answered() {
    let column = || columns()[0].expr();
    let equals = |value: i64| Expr::compare(Comparison::Equal, column(), Expr::bigint(value * 7));
    let chain = Expr::or((0..20_000).map(equals).collect());
    let items = (0..100_000).map(|value| Expr::bigint(value * 7));
    let list = Expr::new(Op::In, [column()].into_iter().chain(items).collect(), Type::Boolean);
    for expr in [chain, list] {
        let selected = evaluator(&expr).select(&numbers([0, 8, 139_993])).unwrap();
        assert_eq!(selected, vec![true, false, true].into());
    }
}

#[test]
fn a_set_of_floats_has_one_zero_and_no_nan() {
    let holds = |sought: f64| {
        let values = [sought, f64::NAN, -0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        let args = values.map(|value| Expr::literal(Value::Float(value), Type::Double));
        evaluate_constant(&Expr::new(Op::In, args.into(), Type::Boolean), &Context::default())
            .unwrap()
    };
    assert_eq!([0.0, f64::NAN, 6.0].map(holds), [true, false, true].map(Value::Boolean));
}

#[test]
fn a_volatile_call_is_computed_for_every_row() {
    let random = evaluator(&Expr::call("rand", vec![Expr::bigint(1)], Type::Double));
    let values = results(&random, &numbers([0; 3])).unwrap();
    assert!(values[0] != values[1] && values[1] != values[2], "{values:?}");
}
