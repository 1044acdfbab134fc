use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::Int64Array;
use arrow::compute::{SortColumn, SortOptions, concat_batches, lexsort};
use datafusion_execution::config::SessionConfig;
use nyala_types::{Type, Value};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

fn batch_of(columns: Vec<ArrayRef>) -> RecordBatch {
    let named = columns.into_iter().enumerate().map(|(at, column)| (at.to_string(), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

fn sorted(batch: &RecordBatch) -> RecordBatch {
    let options = Some(SortOptions::new(false, false));
    let keys = batch.columns().iter().map(|values| SortColumn { values: values.clone(), options });
    batch_of(lexsort(&Vec::from_iter(keys), None).unwrap())
}

fn run_of(batch: &RecordBatch, batch_rows: usize, states_least: bool) -> Run {
    let least = (states_least && batch.num_rows() > 0).then(|| batch.column(0).slice(0, 1));
    Run { least, batches: iter(slices(batch, batch_rows).map(Ok)).boxed() }
}

async fn merged(runs: Vec<Run>, schema: SchemaRef) -> Result<RecordBatch> {
    let task =
        TaskContext::default().with_session_config(SessionConfig::new().with_batch_size(100));
    let layout = (schema.clone(), Vec::from_iter(0..schema.fields().len()));
    let stream = Merger::stream(runs, layout, "t".into(), (&task, Time::new()));
    Ok(concat_batches(&schema, &stream.try_collect::<Vec<_>>().await?)?)
}

fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    batch_of(vec![Arc::new(Int64Array::from_iter_values(values))])
}

#[tokio::test]
async fn the_rows_are_those_of_a_sort() {
    let random = &mut StdRng::seed_from_u64(9);
    let types = [Type::Int, Type::BigInt, Type::String, Type::Decimal { precision: 38, scale: 0 }];
    for _ in 0..200 {
        let types =
            Vec::from_iter((0..random.random_range(1..4)).map(|_| types.choose(random).unwrap()));
        let (spread, null_share) =
            (*[2, 50, i64::MAX].choose(random).unwrap(), *[0.0, 0.1].choose(random).unwrap());
        let mut inputs = Vec::new();
        for _ in 0..random.random_range(1..7) {
            let rows = random.random_range(0..200);
            let column = |ty: &&Type| {
                let value = |_| match (random.random_range(-spread..spread), ty) {
                    _ if random.random_bool(null_share) => Value::Null,
                    (number, Type::Int) => Value::Int(number % 1000),
                    (number, Type::BigInt) => Value::Int(number),
                    (number, Type::String) => Value::string(format!("the same start {number}")),
                    (number, _) => Value::Decimal(i128::from(number) * 7),
                };
                ty.array_of(&Vec::from_iter((0..rows).map(value)))
            };
            inputs.push(sorted(&batch_of(types.iter().map(column).collect())));
        }
        let runs =
            inputs.iter().map(|input| run_of(input, random.random_range(1..150), random.random()));
        let schema = inputs[0].schema();
        let expected = sorted(&concat_batches(&schema, &inputs).unwrap());
        assert_eq!(merged(runs.collect(), schema).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_run_starts_only_when_its_keys_come() {
    let started = Arc::new(AtomicUsize::new(0));
    let runs = (0..100).map(|number| {
        let Run { least, batches } = run_of(&numbers(number * 10..number * 10 + 10), 10, true);
        let started = Arc::clone(&started);
        Run { least, batches: batches.inspect(move |_| _ = started.fetch_add(1, Relaxed)).boxed() }
    });
    let (layout, task) = ((numbers([]).schema(), vec![0]), TaskContext::default());
    let mut stream = Merger::stream(runs.collect(), layout, "t".into(), (&task, Time::new()));
    assert_eq!(stream.next().await.unwrap().unwrap(), numbers(0..10));
    assert_eq!(started.load(Relaxed), 1);
}

#[tokio::test]
async fn a_run_that_is_out_of_order_gives_the_right_rows_or_an_error() {
    let (rows, schema) = (numbers([1, 5, 2, 3]), numbers([]).schema());
    assert_eq!(
        merged(vec![run_of(&rows, 4, true)], schema.clone()).await.unwrap(),
        numbers([1, 2, 3, 5])
    );
    let error = merged(vec![run_of(&rows, 2, true)], schema).await.unwrap_err();
    assert!(error.to_string().contains("A file of t is not in the order that it states"));
}
