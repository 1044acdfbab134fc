//! When a join starts and stops its inputs, what it holds, and how it fails.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion_common::exec_err;
use datafusion_physical_plan::ExecutionPlan;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use nyala_expr::{Column, ColumnId, Expr, JoinKind};
use nyala_types::{Type, Value};
use tokio::runtime::Handle;
use tokio::task::yield_now;

use crate::fixtures::{Query, Source, batch, batch_of_values, bigint_columns, integers};
use crate::{HashJoinExec, JoinKey, JoinSpec, QueryContext, RuntimeFilterId};

const FILTER: RuntimeFilterId = RuntimeFilterId(4);

/// Joins probe column 0 with build column 1, and outputs whichever of them the kind has.
fn spec(kind: JoinKind) -> JoinSpec {
    let (probe_columns, build_columns) = (bigint_columns([0]), bigint_columns([1]));
    let (probe, build) = (probe_columns[0].expr(), build_columns[0].expr());
    let sides = [kind.outputs_left(), kind.outputs_right()];
    JoinSpec {
        kind,
        keys: vec![JoinKey { probe, build, nulls_equal: false, is_for_lookup: false }],
        condition: None,
        null_aware: false,
        probe_columns,
        build_columns,
        output: bigint_columns((0..2).filter(|&side| sides[side as usize])),
        runtime_filters: vec![(FILTER, 0)],
        lends_strings: false,
    }
}

/// One partition that gives the numbers as one batch.
fn one_batch(id: u32, numbers: impl IntoIterator<Item = i64>) -> Arc<Source> {
    let (columns, rows) = (bigint_columns([id]), Vec::from_iter(numbers.into_iter().map(|n| [n])));
    Source::of_batches(&columns, vec![vec![batch(&columns, &rows)]])
}

fn endless(id: u32, partitions: usize) -> Arc<Source> {
    let columns = bigint_columns([id]);
    let row = batch(&columns, &[[1]]);
    Source::new(&columns, partitions, move |_, _| stream::repeat(row.clone()).map(Ok).boxed())
}

async fn tasks_left_after_settling() -> usize {
    for _ in 0..10 {
        yield_now().await;
    }
    Handle::current().metrics().num_alive_tasks()
}

#[tokio::test]
async fn filters_are_published_before_the_probe_side_starts_and_freed_after() {
    let probe = Source::new(&bigint_columns([0]), 1, |_, task| {
        let filter = QueryContext::of(task).unwrap().runtime_filters.get(FILTER).unwrap();
        assert_eq!(filter.bounds(), Some((Value::Int(3), Value::Int(8))));
        stream::empty().boxed()
    });
    let build = Source::numbers(1, &[&[8], &[5, 3]]);
    let join = HashJoinExec::new(probe.clone(), build, spec(JoinKind::Inner)).unwrap();
    let query = Query::new(8);
    assert!(integers(query.start(&join, 0)).await.is_empty());
    assert_eq!(probe.executions(), 1);
    assert!(QueryContext::of(&query.task).unwrap().runtime_filters.get(FILTER).is_none());
}

#[tokio::test]
async fn an_empty_build_side_leaves_the_probe_side_unstarted() {
    let probe = Source::numbers(0, &[&[1]]);
    let join = HashJoinExec::new(probe.clone(), one_batch(1, []), spec(JoinKind::Inner)).unwrap();
    assert!(integers(Query::new(8).start(&join, 0)).await.is_empty());
    assert_eq!(probe.executions(), 0);
}

#[tokio::test]
async fn probe_columns_are_not_copied_when_every_row_matches_once() {
    let input = batch(&bigint_columns([0]), &[[2], [1], [2]]);
    for kind in [JoinKind::Inner, JoinKind::LeftOuter, JoinKind::LeftSemi] {
        let probe = Source::of_batches(&bigint_columns([0]), vec![vec![input.clone()]]);
        let join = HashJoinExec::new(probe, one_batch(1, 0..5), spec(kind)).unwrap();
        let output = Query::new(4).start(&join, 0).next().await.unwrap().unwrap();
        assert!(Arc::ptr_eq(output.column(0), input.column(0)), "{kind:?}");
    }
}

#[tokio::test]
async fn output_batches_are_neither_huge_nor_tiny() {
    let sizes = async |probe, build| {
        let join = HashJoinExec::new(probe, build, spec(JoinKind::Inner)).unwrap();
        let sizes = Query::new(100).start(&join, 0).map_ok(|batch| batch.num_rows());
        sizes.try_collect::<Vec<_>>().await.unwrap()
    };
    assert_eq!(sizes(one_batch(0, [7, 7]), one_batch(1, [7; 150])).await, [100, 100, 100]);
    assert_eq!(sizes(Source::numbers(0, &[&[7; 130]]), one_batch(1, [7])).await, [100, 30]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_table_built_by_several_tasks_loses_no_row() {
    // Steps for a direct index, for tags that are whole keys, and for stored codes.
    for step in [1, 1000, 1 << 30] {
        let rows = Vec::from_iter((0..8000).map(|n| [n * step]));
        let all = vec![vec![batch(&bigint_columns([1]), &rows)]; 4];
        let build = Source::of_batches(&bigint_columns([1]), all);
        let probe = one_batch(0, rows.concat());
        let join = HashJoinExec::new(probe, build, spec(JoinKind::Inner)).unwrap();
        let mut actual = integers(Query::new(64).start(&join, 0)).await;
        actual.sort();
        assert!(actual.into_iter().eq(rows.iter().flat_map(|&[key]| [[key, key]; 4])));
    }
}

#[tokio::test]
async fn output_holds_only_its_own_strings_and_unread_columns_are_not_kept() {
    let mut spec = spec(JoinKind::Inner);
    spec.build_columns.push(Column { id: ColumnId(2), ty: Type::String });
    let text = |n| Value::string(format!("{n:01000}"));
    let batches =
        (0..200).map(|n| batch_of_values(&spec.build_columns, &[vec![Value::Int(n), text(n)]]));
    let build = Source::of_batches(&spec.build_columns, vec![batches.collect()]);

    let join = HashJoinExec::new(one_batch(0, [9]), build.clone(), spec.clone()).unwrap();
    assert_eq!(integers(Query::with_memory(1, 20_000).start(&join, 0)).await, [[9, 9]]);

    spec.output = spec.build_columns[1..].to_vec();
    let join = HashJoinExec::new(one_batch(0, [9]), build, spec).unwrap();
    let output: RecordBatch = Query::new(1).start(&join, 0).next().await.unwrap().unwrap();
    assert_eq!(Value::from_array(output.column(0), 0), text(9));
    let buffers = output.column(0).as_binary_view().data_buffers();
    assert_eq!(buffers.iter().map(|buffer| buffer.len()).collect::<Vec<_>>(), [1000]);
    assert!(join.metrics().unwrap().sum_by_name("peak_memory").unwrap().as_usize() > 200_000);
}

#[tokio::test]
async fn a_failed_build_fails_every_partition_and_frees_its_memory() {
    let columns = bigint_columns([1]);
    let failing = Source::new(&columns, 2, |partition, _| match partition {
        0 => stream::pending().boxed(),
        _ => stream::iter([exec_err!("bad file")]).boxed(),
    });
    let panicking = Source::new(&columns, 1, |_, _| stream::poll_fn(|_| panic!("a bug")).boxed());
    for (build, cause) in
        [(failing, "bad file"), (panicking, "a bug"), (endless(1, 2), "Resources exhausted")]
    {
        let probe = Source::numbers(0, &[&[1], &[2]]);
        let join = HashJoinExec::new(probe, build, spec(JoinKind::FullOuter)).unwrap();
        let query = Query::with_memory(8, 4000).without_spilling();
        for partition in 0..2 {
            let error = query.start(&join, partition).next().await.unwrap().unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert_eq!((tasks_left_after_settling().await, query.pool.reserved()), (0, 0));
    }
}

#[tokio::test]
async fn dropping_the_streams_stops_the_build() {
    let probe = Source::numbers(0, &[&[1], &[2]]);
    let join = HashJoinExec::new(probe, endless(1, 2), spec(JoinKind::Inner)).unwrap();
    let query = Query::new(8);
    let mut streams = [query.start(&join, 0), query.start(&join, 1)];
    assert!(streams[0].next().now_or_never().is_none());
    assert_eq!(tasks_left_after_settling().await, 3);
    drop(streams);
    assert_eq!((tasks_left_after_settling().await, query.pool.reserved()), (0, 0));
}

#[tokio::test]
async fn ending_the_query_stops_a_build_that_a_partition_never_came_for() {
    let probe = || Source::numbers(0, &[&[1], &[2]]);
    let inner = HashJoinExec::new(probe(), endless(1, 1), spec(JoinKind::RightSemi)).unwrap();
    let join = HashJoinExec::new(probe(), Arc::new(inner), spec(JoinKind::Inner)).unwrap();
    let query = Query::new(8);
    assert!(query.start(&join, 0).next().now_or_never().is_none());
    assert!(tasks_left_after_settling().await > 0);
    drop(query.task);
    assert_eq!((tasks_left_after_settling().await, query.pool.reserved()), (0, 0));
}

#[tokio::test]
async fn a_probe_that_finds_nothing_still_yields() {
    for kind in [JoinKind::Inner, JoinKind::LeftSemi, JoinKind::RightAnti] {
        let spec = JoinSpec { condition: Some(Expr::boolean(false)), ..spec(kind) };
        let join = HashJoinExec::new(endless(0, 1), one_batch(1, [1; 5000]), spec).unwrap();
        let mut stream = Query::new(8).start(&join, 0);
        for _ in 0..10 {
            assert!(stream.next().now_or_never().is_none());
            yield_now().await;
        }
        let probed = join.metrics().unwrap().sum_by_name("probe_rows").unwrap().as_usize();
        assert!((1..5).contains(&probed), "it yields within a row's candidates too: {probed}");
    }
}

#[tokio::test]
async fn a_partition_dropped_early_causes_no_false_unmatched_rows() {
    let (probe, build) = (Source::numbers(0, &[&[1], &[2]]), one_batch(1, [1, 2]));
    let join = HashJoinExec::new(probe, build, spec(JoinKind::RightOuter)).unwrap();
    let query = Query::new(8);
    assert!(query.start(&join, 0).next().now_or_never().is_none());
    assert_eq!(integers(query.start(&join, 1)).await, [[2, 2]]);
    assert_eq!(query.pool.reserved(), 0);
}

#[test]
fn a_spec_that_makes_no_sense_is_refused() {
    let inner = spec(JoinKind::Inner);
    let mismatched = JoinKey { build: Expr::boolean(true), ..inner.keys[0].clone() };
    for spec in [
        JoinSpec { null_aware: true, ..inner.clone() },
        JoinSpec { kind: JoinKind::LeftSemi, ..inner.clone() },
        JoinSpec { output: bigint_columns([5]), ..inner.clone() },
        JoinSpec { keys: Vec::new(), ..inner.clone() },
        JoinSpec { keys: vec![mismatched], ..inner.clone() },
    ] {
        assert!(HashJoinExec::new(one_batch(0, []), one_batch(1, []), spec).is_err());
    }
}
