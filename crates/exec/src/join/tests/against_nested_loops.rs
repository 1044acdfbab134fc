//! Compares random joins of every kind with the definition of a join.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_common::Result;
use datafusion_physical_plan::ExecutionPlan;
use futures::{FutureExt, TryStreamExt};
use nyala_expr::{Column, ColumnId, Expr, JoinKind};
use nyala_functions::Comparison;
use nyala_types::{Type, Value};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::fixtures::{Query, Row, Source, batch_of_values, rows_of};
use crate::shared_work::in_parallel;
use crate::{HashJoinExec, JoinKey, JoinSpec, QueryContext, RuntimeFilterId};

const MARK: ColumnId = ColumnId(99);

/// Each kind, and whether it is null-aware.
const KINDS: [(JoinKind, bool); 13] = [
    (JoinKind::Inner, false),
    (JoinKind::LeftOuter, false),
    (JoinKind::RightOuter, false),
    (JoinKind::FullOuter, false),
    (JoinKind::LeftSemi, false),
    (JoinKind::LeftAnti, false),
    (JoinKind::LeftAnti, true),
    (JoinKind::RightSemi, false),
    (JoinKind::RightAnti, false),
    (JoinKind::LeftMark(MARK), false),
    (JoinKind::LeftMark(MARK), true),
    (JoinKind::RightMark(MARK), false),
    (JoinKind::LeftSingle, false),
];

/// A type, and its `n`th value.
type Domain = (Type, fn(i64) -> Value);

/// Between them, these reach every form of table.
const DOMAINS: [Domain; 11] = [
    (Type::TinyInt, |n| Value::Int(n - 3)),
    (Type::Int, |n| Value::Int(n * 1_000_003)),
    (Type::BigInt, |n| Value::Int(n << 40)),
    (Type::BigInt, |n| Value::Int(if n % 2 == 0 { i64::MIN + n } else { i64::MAX - n + 1 })),
    (Type::Boolean, |n| Value::Boolean(n % 2 == 0)),
    (Type::Date, |n| Value::Date(n as i32)),
    (Type::Decimal { precision: 9, scale: 2 }, |n| Value::Decimal(n.into())),
    (Type::Decimal { precision: 38, scale: 0 }, |n| Value::Decimal(i128::from(n) << 63)),
    (Type::Float, float),
    (Type::Double, float),
    (Type::String, text),
];

fn float(n: i64) -> Value {
    Value::Float(*[0.0, -0.0, f64::NAN].get(n as usize).unwrap_or(&(n as f64)))
}

fn text(n: i64) -> Value {
    Value::string(if n % 2 == 0 { "\0".repeat(n as usize / 2) } else { format!("{n:020}") })
}

/// Each side has its keys, then an integer for the condition, then a string.
struct Case {
    spec: JoinSpec,
    probe: Vec<Row>,
    build: Vec<Row>,
}

impl Case {
    fn random(rng: &mut StdRng, kind: JoinKind, null_aware: bool) -> Self {
        let key_count = rng.random_range(usize::from(null_aware)..4);
        let mut domains: Vec<_> =
            (0..key_count).map(|_| DOMAINS.choose(rng).unwrap().clone()).collect();
        domains.extend([DOMAINS[0].clone(), (Type::String, text)]);
        let [probe_columns, build_columns] = [0, 10].map(|first_id| {
            let column =
                |(id, (ty, _)): (u32, &Domain)| Column { id: ColumnId(id), ty: ty.clone() };
            (first_id..).zip(&domains).map(column).collect::<Vec<_>>()
        });
        let distinct = *[2, 5, 100].choose(rng).unwrap();
        let [probe, build] = [(); 2].map(|()| {
            let null_share = *[0.0, 0.05, 0.4].choose(rng).unwrap();
            let count = *[0, 1, 3, 12, 12, 70, 70].choose(rng).unwrap();
            let mut value = |(_, nth): &Domain| {
                if rng.random_bool(null_share) {
                    Value::Null
                } else {
                    nth(rng.random_range(0..distinct))
                }
            };
            (0..count).map(|_| domains.iter().map(&mut value).collect()).collect()
        });
        let keys = (0..key_count).map(|key| JoinKey {
            is_for_lookup: false,
            probe: probe_columns[key].expr(),
            build: build_columns[key].expr(),
            nulls_equal: rng.random_bool(0.3) && !(null_aware && key + 1 == key_count),
        });
        let keys = keys.collect();
        let condition = rng.random_bool(0.5).then(|| {
            let [left, right] = [&probe_columns, &build_columns].map(|side| side[key_count].expr());
            Expr::compare(Comparison::Less, left, right)
        });
        let mut output = Vec::new();
        output.extend(build_columns.iter().filter(|_| kind.outputs_right()).cloned());
        output.extend(probe_columns.iter().filter(|_| kind.outputs_left()).cloned());
        let kept_share = *[0.0, 0.5, 1.0, 1.0, 1.0].choose(rng).unwrap();
        output.retain(|_| rng.random_bool(kept_share));
        output.extend(kind.mark().map(|id| Column { id, ty: Type::Boolean }));
        let runtime_filters =
            (0..key_count).map(|key| (RuntimeFilterId(key as u32), key)).collect();
        let spec = JoinSpec {
            kind,
            keys,
            condition,
            null_aware,
            probe_columns,
            build_columns,
            output,
            runtime_filters,
            lends_strings: false,
        };
        Self { spec, probe, build }
    }

    /// Whether two rows match; `None` if only the comparison of an IN is unknown.
    fn matches(&self, probe: &Row, build: &Row) -> Option<bool> {
        let count = self.spec.keys.len();
        let equal = |key: usize| match (probe[key].is_null(), build[key].is_null()) {
            (false, false) => Some(probe[key].compare(&build[key]).is_some_and(|o| o.is_eq())),
            (left, right) => self.spec.keys[key].nulls_equal.then_some(left == right),
        };
        let passes = self.spec.condition.is_none()
            || probe[count].compare(&build[count]).is_some_and(|order| order.is_lt());
        let plain = count - usize::from(self.spec.null_aware);
        match passes && (0..plain).all(|key| equal(key) == Some(true)) {
            true if self.spec.null_aware => equal(plain),
            outcome => Some(outcome),
        }
    }

    /// `None` if the join must fail.
    fn expected(&self) -> Option<Vec<Row>> {
        use JoinKind::*;
        let (kind, mut rows) = (self.spec.kind, Vec::new());
        let mut emit = |probe: Option<&Row>, build: Option<&Row>, mark: Option<bool>| {
            let value = |column: &Column| match column.id {
                MARK => mark.map(Value::Boolean),
                ColumnId(id @ 0..10) => probe.map(|row| row[id as usize].clone()),
                ColumnId(id) => build.map(|row| row[id as usize - 10].clone()),
            };
            rows.push(self.spec.output.iter().map(|c| value(c).unwrap_or(Value::Null)).collect());
        };
        for probe in &self.probe {
            let partners: Vec<_> =
                self.build.iter().filter(|b| self.matches(probe, b) == Some(true)).collect();
            let unknown = self.build.iter().any(|build| self.matches(probe, build).is_none());
            let found = if partners.is_empty() { (!unknown).then_some(false) } else { Some(true) };
            match (kind, found) {
                (LeftSingle, _) if partners.len() > 1 => return None,
                (Inner | LeftOuter | RightOuter | FullOuter | LeftSingle, Some(true)) => {
                    partners.into_iter().for_each(|build| emit(Some(probe), Some(build), None));
                }
                (LeftOuter | FullOuter | LeftSingle | LeftAnti, Some(false))
                | (LeftSemi, Some(true))
                | (LeftMark(_), _) => emit(Some(probe), None, found),
                _ => {}
            }
        }
        for build in &self.build {
            let found = self.probe.iter().any(|probe| self.matches(probe, build) == Some(true));
            if let (RightOuter | FullOuter | RightAnti, false)
            | (RightSemi, true)
            | (RightMark(_), _) = (kind, found)
            {
                emit(None, Some(build), Some(found));
            }
        }
        Some(rows)
    }

    async fn actual(&self, rng: &mut StdRng, spill_count: &mut usize) -> Result<Vec<Row>> {
        let spec = serde_json::from_str(&serde_json::to_string(&self.spec).unwrap()).unwrap();
        let probe = scatter(rng, &self.spec.probe_columns, &self.probe);
        let build = scatter(rng, &self.spec.build_columns, &self.build);
        let partitions = probe.len();
        let build = Source::of_batches(&self.spec.build_columns, build);
        let join = HashJoinExec::new(filtered_source(&self.spec, probe), build, spec)?;
        let batch_size = *[1, 2, 7, 1024].choose(rng).unwrap();
        let query = Query::with_memory(batch_size, *[1 << 30, 1 << 30, 5000].choose(rng).unwrap());
        let run = |partition| query.start(&join, partition).try_collect::<Vec<_>>().boxed();
        let mut batches = Vec::new();
        if rng.random() {
            batches = in_parallel((0..partitions).map(run).collect()).await?.concat();
        } else {
            for partition in 0..partitions {
                batches.extend(run(partition).await?);
            }
        }
        assert!(batches.iter().all(|batch| (1..=batch_size).contains(&batch.num_rows())));
        assert_eq!(query.pool.reserved(), 0);
        *spill_count += usize::from(join.metrics().unwrap().spill_count() > Some(0));
        Ok(batches.iter().flat_map(rows_of).collect())
    }
}

/// Cuts rows into slices of one batch, some of them empty, and deals those out to partitions.
fn scatter(rng: &mut StdRng, columns: &[Column], rows: &[Row]) -> Vec<Vec<RecordBatch>> {
    let whole = batch_of_values(columns, rows);
    let mut partitions = vec![Vec::new(); rng.random_range(1..4)];
    let mut start = 0;
    while start < rows.len() {
        let length = rng.random_range(0..20).min(rows.len() - start);
        let partition = rng.random_range(0..partitions.len());
        partitions[partition].push(whole.slice(start, length));
        start += length;
    }
    partitions
}

/// A probe side that applies whichever runtime filters have been published, as a scan does.
fn filtered_source(spec: &JoinSpec, partitions: Vec<Vec<RecordBatch>>) -> Arc<Source> {
    let filters = spec.runtime_filters.clone();
    Source::new(&spec.probe_columns, partitions.len(), move |partition, task| {
        let query = QueryContext::of(task).unwrap();
        let mut batches = partitions[partition].clone();
        for &(id, key) in &filters {
            let Some(filter) = query.runtime_filters.get(id) else { continue };
            for batch in &mut batches {
                let passed = filter.select(batch.column(key)).into();
                *batch = arrow::compute::filter_record_batch(batch, &passed).unwrap();
            }
        }
        Box::pin(futures::stream::iter(batches.into_iter().map(Ok)))
    })
}

fn tally(rows: Vec<Row>) -> HashMap<Row, usize> {
    let mut counts = HashMap::new();
    rows.into_iter().for_each(|row| *counts.entry(row).or_default() += 1);
    counts
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn every_kind_gives_the_rows_of_its_definition() {
    let mut spill_count = 0;
    for seed in 0..120 {
        let mut rng = StdRng::seed_from_u64(seed);
        for (kind, null_aware) in KINDS {
            let case = Case::random(&mut rng, kind, null_aware);
            match (case.actual(&mut rng, &mut spill_count).await, case.expected()) {
                (Ok(actual), Some(expected)) => {
                    assert_eq!(tally(actual), tally(expected), "seed {seed}: {:?}", case.spec);
                }
                (Err(error), None) => assert!(error.to_string().contains("more than one row")),
                (actual, expected) => panic!("seed {seed}, {kind:?}: {actual:?}, not {expected:?}"),
            }
        }
    }
    assert!(spill_count > 100, "{spill_count}");
}
