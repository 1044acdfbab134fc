//! A scan whose partitions each give one range of a key, in order.
//!
//! Every row group that states that order is a run of a merge, and is opened when its keys are due.
//! All other rows are sorted, and make one more run.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use datafusion_common::{Result, internal_datafusion_err};
use datafusion_execution::TaskContext;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion_physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics,
};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{BoxStream, iter, once};
use futures::{StreamExt, TryStreamExt};
use nyala_exec::{Merger, QueryContext, Run, physical_expr, sort_stream};
use nyala_expr::{Column, ColumnId, Expr};
use nyala_functions::Comparison;
use nyala_types::Value;

use super::Scan;
use super::file::{OpenFile, Source};
use super::metrics::ScanMetrics;
use super::sieve::Sieve;
use super::worker::Worker;
use crate::Snapshot;
use crate::formats::parquet::stated_order;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Ascending, with NULLs last.
#[derive(Clone, Debug)]
pub struct ScanOrder {
    /// Of the output, and of exact types.
    pub keys: Vec<ColumnId>,
    /// One more than the partitions. Each has the first keys from its own up to the next; `None` is no bound.
    pub bounds: Vec<Option<Value>>,
    /// Whether the table's partition keys come before all the `keys`, so that its partitions follow one another.
    pub is_by_partition: bool,
}

impl ScanOrder {
    /// Of each run. Its dictionaries leave the cache while the others take their turns.
    pub const BATCHES_AT_ONCE: usize = 8;
}

/// One partition.
struct Merging {
    scan: Arc<Scan>,
    key_slots: Vec<usize>,
    keys: Vec<Column>,
    sieve: Sieve,
    metrics: ScanMetrics,
    task: Arc<TaskContext>,
}

pub(super) fn merged_rows(
    scan: Arc<Scan>,
    (partition, partitions): (usize, usize),
    metrics: &ExecutionPlanMetricsSet,
    task: Arc<TaskContext>,
) -> Result<Batches> {
    let order = scan
        .spec
        .order
        .as_ref()
        .ok_or_else(|| internal_datafusion_err!("the scan has no order"))?;
    let key_slots = scan.spec.slots_of(&order.keys)?;
    let (keys, mut spec) = (scan.spec.columns_at(&key_slots), scan.spec.clone());
    spec.predicates.extend(within(
        &keys[0],
        &order.bounds[partition],
        &order.bounds[partition + 1],
    ));
    let sieve = Sieve::new(&spec, &QueryContext::of(&task)?.functions)?;
    let sorting = (
        SpillMetrics::new(metrics, partition),
        MetricBuilder::new(metrics).counter("ranges_sorted", partition),
    );
    let metrics = ScanMetrics::without_peak(metrics, partition);
    let all = Vec::from_iter(0..scan.snapshot.files.len());
    let sections =
        if order.is_by_partition { by_partition(&scan.snapshot, all) } else { vec![all] };
    let merging = Arc::new(Merging { scan, key_slots, keys, sieve, metrics, task });
    let merge = move |files| Arc::clone(&merging).start(files, partitions, sorting.clone());
    Ok(iter(sections).then(merge).try_flatten().boxed())
}

fn ascending(a: &Value, b: &Value) -> Ordering {
    a.compare(b).unwrap_or(a.is_null().cmp(&b.is_null()))
}

/// Two folders may have the same values.
fn by_partition(snapshot: &Snapshot, mut files: Vec<usize>) -> Vec<Vec<usize>> {
    let values_of = |file: usize| {
        snapshot.files[file].partition.iter().flat_map(|&at| &snapshot.table.partitions[at].values)
    };
    let compare = |a: &usize, b: &usize| {
        let mut orders = values_of(*a).zip(values_of(*b)).map(|(a, b)| ascending(a, b));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    files.sort_by(compare);
    files.chunk_by(|a, b| compare(a, b).is_eq()).map(<[_]>::to_vec).collect()
}

/// NULL belongs to the range that has no end.
fn within(key: &Column, start: &Option<Value>, end: &Option<Value>) -> Vec<Expr> {
    let compare = |comparison, bound: &Value| {
        Expr::compare(comparison, key.expr(), Expr::literal(bound.clone(), key.ty.clone()))
    };
    let from = start.as_ref().map(|start| compare(Comparison::GreaterOrEqual, start));
    match end {
        Some(end) => from.into_iter().chain([compare(Comparison::Less, end)]).collect(),
        None => from.map(|from| Expr::or(vec![from, key.expr().null_test()])).into_iter().collect(),
    }
}

impl Merging {
    async fn start(
        self: Arc<Self>,
        files: Vec<usize>,
        partitions: usize,
        (spills, ranges_sorted): (SpillMetrics, Count),
    ) -> Result<Batches> {
        let (scan, query) = (&self.scan, QueryContext::of(&self.task)?);
        let (mut surveyor, mut runs, mut unsorted) = (self.worker()?, Vec::new(), Vec::new());
        for index in files {
            for (file, range) in surveyor.survey(index).await? {
                match self.least_key(&file, range, &query) {
                    Some(least) => {
                        let least = Some(self.keys[0].ty.array_of([&least]));
                        let earliest = self.least_second_key(&file, range, &query);
                        runs.push((
                            earliest,
                            Run { least, batches: self.rows_of(vec![(file, range)]) },
                        ));
                    }
                    None => unsorted.push((file, range)),
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        // The merge has least to do if a user's rows are in the order of their runs.
        runs.sort_by(|(a, _), (b, _)| ascending(a, b));
        let mut runs = Vec::from_iter(runs.into_iter().map(|(_, run)| run));
        let time = self.metrics.baseline.elapsed_compute().clone();
        let sort_key = |key: &Column| {
            let column = physical_expr(&key.expr(), &scan.spec.output, &query.functions)?;
            Ok(PhysicalSortExpr::new(column, SortOptions::new(false, false)))
        };
        if !unsorted.is_empty()
            && let Some(ordering) =
                LexOrdering::new(self.keys.iter().map(sort_key).collect::<Result<Vec<_>>>()?)
        {
            ranges_sorted.add(unsorted.len());
            let rows = Box::pin(RecordBatchStreamAdapter::new(
                scan.schema.clone(),
                self.rows_of(unsorted),
            ));
            let batches = sort_stream(
                rows,
                (ordering, 0),
                partitions,
                (time.clone(), spills),
                Arc::clone(&self.task),
            );
            runs.push(Run { least: None, batches });
        }
        let positions = self
            .key_slots
            .iter()
            .filter_map(|slot| scan.output_slots.iter().position(|it| it == slot));
        let layout = (scan.schema.clone(), positions.collect());
        Ok(Merger::stream(runs, layout, scan.snapshot.table.name.to_string(), (&self.task, time)))
    }

    fn worker(&self) -> Result<Worker> {
        Worker::new(Arc::clone(&self.scan), self.sieve.clone(), self.metrics.clone(), &self.task)
    }

    /// Nothing is held for them until they are asked for.
    fn rows_of(self: &Arc<Self>, ranges: Vec<(Arc<OpenFile>, usize)>) -> Batches {
        let merging = Arc::clone(self);
        once(async move { merging.worker().map(|it| it.reading_only(ranges).into_stream()) })
            .try_flatten()
            .boxed()
    }

    /// NULL if it is not known.
    fn least_second_key(&self, file: &OpenFile, range: usize, query: &QueryContext) -> Value {
        let bounds = || {
            file.sources[*self.key_slots.get(1)?]
                .leaves()
                .first()?
                .bounds(file.row_group(range)?, &query.functions)
        };
        bounds().map_or(Value::Null, |(least, _)| least)
    }

    /// `None` unless the range is a run.
    fn least_key(&self, file: &OpenFile, range: usize, query: &QueryContext) -> Option<Value> {
        let keys = self.key_slots.iter().map(|&slot| match &file.sources[slot] {
            Source::Parquet(column) => Some(column),
            _ => None,
        });
        let keys = keys.collect::<Option<Vec<_>>>()?;
        let stated = stated_order(file.row_group(range)?, &keys, &query.functions)?;
        (stated.key_count == keys.len()).then_some(stated.least)
    }
}
