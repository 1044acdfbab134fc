use std::collections::HashMap;

use datafusion_physical_plan::collect;
use nyala_expr::ColumnId;
use nyala_types::{Type, Value};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::fixtures::{Query, Row, Source, batch_of_values, rows_of};

fn columns(key: Type) -> [Column; 2] {
    [Column { id: ColumnId(0), ty: key }, Column { id: ColumnId(1), ty: Type::BigInt }]
}

/// `count(*)` and `sum` of the second column, by the first.
fn totals(
    columns: &[Column; 2],
    streams: &[Vec<Row>],
    expected_groups: usize,
    takes_states: bool,
) -> Arc<AggregateExec> {
    let batches =
        |rows: &Vec<Row>| rows.chunks(50).map(|rows| batch_of_values(columns, rows)).collect();
    let call = |id, name: &str, args: Vec<Expr>| {
        let parameters = args.iter().map(|arg| arg.ty.clone()).collect();
        let function = Signature::new(name, parameters, Type::BigInt);
        (Column { id: ColumnId(id), ty: Type::BigInt }, function, args)
    };
    let spec = AggregateSpec {
        input_columns: columns.to_vec(),
        keys: vec![columns[0].clone()],
        calls: vec![call(2, "count", vec![]), call(3, "sum", vec![columns[1].expr()])],
        expected_rows: streams.iter().map(Vec::len).sum(),
        expected_groups,
        takes_states,
    };
    let spec: AggregateSpec = serde_json::from_str(&serde_json::to_string(&spec).unwrap()).unwrap();
    let mut input: Arc<dyn ExecutionPlan> =
        Source::of_batches(columns, streams.iter().map(batches).collect());
    if takes_states {
        input = Arc::new(PartialAggregateExec::new(input, spec.clone()));
    }
    Arc::new(AggregateExec::new(input, spec))
}

#[tokio::test(flavor = "multi_thread")]
async fn totals_are_right_for_any_order_of_keys_and_any_budget() {
    let random = &mut StdRng::seed_from_u64(13);
    let mut runs_that_spilled = 0;
    for run in 0..120 {
        let columns =
            columns([Type::BigInt, Type::BigInt, Type::String].choose(random).unwrap().clone());
        let group_count = *[1, 20, 300, 1_000_000].choose(random).unwrap();
        let sorted_share = *[0.0, 0.7, 1.0].choose(random).unwrap();
        let mut stream = |count: usize| {
            let mut keys: Vec<i64> =
                (0..count).map(|_| random.random_range(0..group_count)).collect();
            let is_sorted = random.random_bool(sorted_share);
            if is_sorted {
                keys.sort_unstable();
            }
            let key = |key: i64| match columns[0].ty {
                _ if key == 7 && !is_sorted => Value::Null,
                Type::String => Value::string(format!("a key that is long {key}")),
                _ => Value::Int(key),
            };
            keys.into_iter().map(|k| vec![key(k), Value::Int(random.random_range(0..99))]).collect()
        };
        let mut streams: Vec<Vec<Row>> = [1200, 0, 700, 30].into_iter().map(&mut stream).collect();
        streams.truncate(random.random_range(1..=4));
        let mut expected: HashMap<Value, [i64; 2]> = HashMap::new();
        for row in streams.iter().flatten() {
            let totals = expected.entry(row[0].clone()).or_default();
            *totals = [totals[0] + 1, totals[1] + row[1].as_int().unwrap()];
        }

        let query = Query::with_memory(50, *[1 << 30, 1 << 30, 40_000].choose(random).unwrap());
        let exec = totals(&columns, &streams, *[1, 300].choose(random).unwrap(), run % 2 == 0);
        let batches = collect(exec.clone(), Arc::clone(&query.task)).await.unwrap();
        for row in batches.iter().flat_map(rows_of) {
            assert_eq!(expected.remove(&row[0]).unwrap().map(Value::Int), row[1..]);
        }
        assert!(expected.is_empty());
        assert!(batches.iter().all(|batch| (1..=50).contains(&batch.num_rows())));
        runs_that_spilled += usize::from(exec.metrics().unwrap().spill_count() > Some(0));
    }
    assert!(runs_that_spilled > 10, "{runs_that_spilled}");
}

#[tokio::test]
async fn a_budget_too_small_for_one_group_is_an_error() {
    let rows: Vec<Row> = (0..200).map(|key| vec![Value::Int(key), Value::Int(1)]).collect();
    let query = Query::with_memory(50, 10);
    let failure =
        collect(totals(&columns(Type::BigInt), &[rows], 1, false), query.task).await.unwrap_err();
    assert!(failure.to_string().contains("aggregation"), "{failure}");
    assert_eq!(query.pool.reserved(), 0);
}
