//! Drops rows that cannot be among the first few of their partition, before they are sorted.
//!
//! A row goes as soon as enough better ones have passed, so no row is held. Rows are judged by one
//! word of their first sort key, and all that tie in it pass.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Decimal128Type;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::{StreamExt, TryStreamExt};
use nyala_expr::{Column, Evaluator};
use serde::{Deserialize, Serialize};

use crate::QueryContext;
use crate::groups::Groups;
use crate::key_words::words;
use crate::operator::{
    display_by_name, exactly, operator_basics, output_stream, partition_count, unordered,
};
use crate::retention::compact_batch;
use crate::sort::{float_order, string_start};

/// With more partitions than this, and few rows in each, judging costs more than it saves.
const MAX_SPARSE_PARTITIONS: usize = 1 << 18;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankLimitSpec {
    pub input_columns: Vec<Column>,
    pub partition_by: Vec<Column>,
    pub key: Column,
    pub descending: bool,
    pub nulls_first: bool,
    /// The greatest rank that is wanted, at least 1.
    pub limit: usize,
    /// Rows that tie count as one.
    pub is_dense: bool,
}

#[derive(Debug)]
pub struct RankLimitExec {
    input: Arc<dyn ExecutionPlan>,
    spec: RankLimitSpec,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RankLimitExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, spec: RankLimitSpec) -> Self {
        let properties = unordered(input.schema(), partition_count(&input));
        Self { input, spec, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl ExecutionPlan for RankLimitExec {
    operator_basics!(RankLimitExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, self.spec.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let time = metrics.elapsed_compute().clone();
        let mut leaders = Some(Leaders::new(self.spec.clone(), &task)?);
        let batches = self.input.execute(partition, task)?.map(move |batch| {
            let (batch, _timer) = (batch?, time.timer());
            let Some(judge) = &mut leaders else { return compact_batch(batch) };
            let passed = BooleanArray::from(judge.judge(&batch)?);
            leaders.take_if(|leaders| !leaders.is_worth_keeping());
            compact_batch(filter_record_batch(&batch, &passed)?)
        });
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok(output_stream(self.schema(), metrics, batches.boxed()))
    }
}

display_by_name!(RankLimitExec);

struct Leaders {
    spec: RankLimitSpec,
    /// The partition's keys, then the sort key.
    keys: Vec<Evaluator>,
    partitions: Groups,
    /// By partition: the least words so far, in order, and the greatest word that can still pass.
    best: Vec<Vec<i64>>,
    worst_passing: Vec<i64>,
    word_count: usize,
    rows_seen: usize,
    memory: MemoryReservation,
}

impl Leaders {
    fn new(spec: RankLimitSpec, task: &TaskContext) -> Result<Self> {
        let query = QueryContext::of(task)?;
        let ids: Vec<_> = spec.input_columns.iter().map(|column| column.id).collect();
        let keys = spec.partition_by.iter().chain([&spec.key]);
        let keys = keys.map(|key| Evaluator::new(&key.expr(), &ids, &query.functions));
        let consumer = MemoryConsumer::new("top-N of each partition").with_can_spill(true);
        Ok(Self {
            keys: keys.collect::<Result<_, _>>()?,
            partitions: Groups::new(spec.partition_by.iter().map(|key| key.ty.to_arrow()), 1 << 18),
            spec,
            best: Vec::new(),
            worst_passing: Vec::new(),
            word_count: 0,
            rows_seen: 0,
            memory: consumer.register(task.memory_pool()),
        })
    }

    fn judge(&mut self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (rows, RankLimitSpec { limit, is_dense, .. }) = (batch.num_rows(), &self.spec);
        let keys = self.keys.iter().map(|key| key.evaluate(batch)?.into_array(rows));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let (key, partition_keys) = keys.split_last().expect("there is a sort key");
        let words = sort_words(key, self.spec.descending, self.spec.nulls_first);
        let mut partitions = Vec::new();
        self.partitions.find_or_add(partition_keys, rows, &mut partitions);
        self.best.resize(self.partitions.count(), Vec::new());
        self.worst_passing.resize(self.partitions.count(), i64::MAX);
        for (&partition, &word) in partitions.iter().zip(&words) {
            if word < self.worst_passing[partition] {
                let best = &mut self.best[partition];
                let place = best.partition_point(|&better| better <= word);
                if !is_dense || best[..place].last() != Some(&word) {
                    self.word_count += usize::from(best.len() < *limit);
                    best.truncate(limit - 1);
                    best.insert(place, word);
                    self.worst_passing[partition] =
                        best.get(limit - 1).map_or(i64::MAX, |&last| last);
                }
            }
        }
        self.rows_seen += rows;
        Ok(BooleanBuffer::collect_bool(rows, |row| {
            words[row] <= self.worst_passing[partitions[row]]
        }))
    }

    fn is_worth_keeping(&self) -> bool {
        let is_sparse =
            self.best.len() > MAX_SPARSE_PARTITIONS && self.word_count * 2 > self.rows_seen;
        let bytes = self.partitions.size_bytes() + self.best.len() * 64 + self.word_count * 16;
        !is_sparse && self.memory.try_resize(bytes).is_ok()
    }
}

/// A row with a lesser word sorts earlier. Rows with the same word may sort in any order.
fn sort_words(key: &ArrayRef, descending: bool, nulls_first: bool) -> Vec<i64> {
    let mut sorted: Vec<i64> = if let Some(strings) = key.as_binary_view_opt() {
        strings.bytes_iter().map(string_start).collect()
    } else if let Some(decimals) = key.as_primitive_opt::<Decimal128Type>() {
        decimals.values().iter().map(|&digits| wide_word(digits)).collect()
    } else if key.data_type().is_floating() {
        words(key).iter().map(|&bits| float_order(bits)).collect()
    } else {
        words(key).to_vec()
    };
    if descending {
        sorted.iter_mut().for_each(|word| *word = !*word);
    }
    if let Some(nulls) = key.nulls() {
        let null_word = if nulls_first { i64::MIN } else { i64::MAX };
        (!nulls.inner()).set_indices().for_each(|row| sorted[row] = null_word);
    }
    sorted
}

/// Its length in bits, then its first 56: a floating-point number that is quick to make.
fn wide_word(digits: i128) -> i64 {
    let magnitude = digits.unsigned_abs();
    let dropped = (128 - magnitude.leading_zeros()).saturating_sub(56);
    (i64::from(dropped) << 56 | (magnitude >> dropped) as i64) * digits.signum() as i64
}
