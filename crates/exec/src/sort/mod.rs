//! Sorts each stream. As many rows as fit in memory are put in `order` at once. If more follow, they
//! go to disk as one of several `runs`. Rows that are in the order of the first keys already are
//! sorted in `segments`.

mod order;
mod runs;
mod segments;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_common_runtime::SpawnedTask;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_expr::LexOrdering;
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, SpillMetrics, Time,
};
use datafusion_physical_plan::sorts::sort;
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use nyala_functions::gather;

pub(crate) use self::order::{float_order, ordered_words, string_start};
use self::runs::Runs;
use self::segments::Segments;
use crate::operator::{
    display_by_name, exactly, new_batch, operator_basics, output_stream, partition_count,
};
use crate::retention::{batch_bytes, compact, compact_batch, try_hold};
use crate::shared_work::flatten;

/// For each row, beside the row itself: its packed keys, those of one column, and its place.
const ORDER_BYTES: usize = 32;
/// More rows are sorted on another thread, so that their query can be cancelled meanwhile.
const MAX_INLINE_ROWS: usize = 100_000;
const MAX_BATCH_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct SortExec {
    input: Arc<dyn ExecutionPlan>,
    ordering: LexOrdering,
    sorted_keys: usize,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SortExec {
    /// The keys are of scalar types, and equal ones have the same bits.
    pub fn new(input: Arc<dyn ExecutionPlan>, ordering: LexOrdering) -> Self {
        let like = sort::SortExec::new(ordering.clone(), Arc::clone(&input));
        let properties = Arc::clone(like.with_preserve_partitioning(true).properties());
        Self {
            input,
            ordering,
            sorted_keys: 0,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// For an input that is in the order of so many of the keys.
    pub fn after(self, sorted_keys: usize) -> Self {
        Self { sorted_keys, ..self }
    }
}

impl ExecutionPlan for SortExec {
    operator_basics!(SortExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = exactly(children)?;
        Ok(Arc::new(Self::new(input, self.ordering.clone()).after(self.sorted_keys)))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let measures =
            (metrics.elapsed_compute().clone(), SpillMetrics::new(&self.metrics, partition));
        let input = self.input.execute(partition, Arc::clone(&task))?;
        let order = (self.ordering.clone(), self.sorted_keys);
        let sorted = sort_stream(input, order, partition_count(&self.input), measures, task);
        Ok(make_cooperative(output_stream(self.schema(), metrics, sorted)))
    }
}

/// One of `streams` sorts that share the query's memory. The input is in the order of `sorted_keys`
/// of the keys already.
pub fn sort_stream(
    input: SendableRecordBatchStream,
    (ordering, sorted_keys): (LexOrdering, usize),
    streams: usize,
    (time, spills): (Time, SpillMetrics),
    task: Arc<TaskContext>,
) -> Batches {
    let memory = MemoryConsumer::new("sort").with_can_spill(true).register(task.memory_pool());
    let schema = input.schema();
    let segments = Segments::new(input, ordering[..sorted_keys].to_vec());
    let sorted = stream::try_unfold(segments, move |mut segments| {
        let sorter = Sorter {
            ordering: ordering.clone(),
            schema: Arc::clone(&schema),
            batches: Vec::new(),
            memory: memory.new_empty(),
            streams,
            time: time.clone(),
            task: Arc::clone(&task),
        };
        let runs = Runs::new(Arc::clone(&task), spills.clone(), time.clone());
        async move {
            if !segments.begin_next() {
                return Result::<_>::Ok(None);
            }
            Ok(Some((sorter.sort(&mut segments, runs).await?, segments)))
        }
    });
    sorted.try_flatten().boxed()
}

display_by_name!(SortExec);

struct Sorter {
    ordering: LexOrdering,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
    streams: usize,
    time: Time,
    task: Arc<TaskContext>,
}

/// Fewer if they are wide, since a merge holds batches of every stream and cannot spill.
fn batch_rows(task: &TaskContext, rows: usize, bytes: usize) -> usize {
    let row_bytes = bytes.div_ceil(rows.max(1)).max(1);
    (MAX_BATCH_BYTES / row_bytes).clamp(1, task.session_config().batch_size())
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

impl Sorter {
    async fn sort(mut self, input: &mut Segments, mut runs: Runs) -> Result<Batches> {
        let mut rows = 0;
        while let Some(batch) = input.next_batch().await? {
            let batch = compact_batch(batch)?;
            // Joining the batches copies them.
            let bytes = batch_bytes(&batch)? * 2 + batch.num_rows() * ORDER_BYTES;
            rows += batch.num_rows();
            self.batches.push(batch);
            if rows > i32::MAX as usize
                || !try_hold(&self.memory, self.memory.size() + bytes, self.streams, &self.task)
            {
                runs.add(self.take_sorted(std::mem::take(&mut rows)).await?).await?;
            }
        }
        let last = self.take_sorted(rows).await?;
        if runs.is_empty() {
            return Ok(last);
        }
        runs.add(last).await?;
        runs.merge(&self.schema, &self.ordering, self.memory, self.streams).await
    }

    async fn take_sorted(&mut self, rows: usize) -> Result<Batches> {
        let held = Self {
            ordering: self.ordering.clone(),
            schema: Arc::clone(&self.schema),
            batches: std::mem::take(&mut self.batches),
            memory: self.memory.take(),
            streams: self.streams,
            time: self.time.clone(),
            task: Arc::clone(&self.task),
        };
        match rows {
            0 => Ok(stream::empty().boxed()),
            1..=MAX_INLINE_ROWS => held.sort_held(rows),
            _ => flatten(SpawnedTask::spawn_blocking(move || held.sort_held(rows)).await),
        }
    }

    fn sort_held(self, rows: usize) -> Result<Batches> {
        let Self { ordering, schema, batches, memory, time, task, .. } = self;
        let timer = time.timer();
        let mut pieces = vec![Vec::new(); schema.fields().len()];
        for batch in batches {
            pieces
                .iter_mut()
                .zip(batch.into_parts().1)
                .for_each(|(pieces, piece)| pieces.push(piece));
        }
        let join = |pieces: Vec<ArrayRef>| {
            concat(&Vec::<&dyn Array>::from_iter(pieces.iter().map(AsRef::as_ref)))
        };
        let all =
            new_batch(&schema, pieces.into_iter().map(join).collect::<Result<_, _>>()?, rows)?;
        let keys = ordering.iter().map(|key| key.evaluate_to_sort_column(&all));
        let order = UInt32Array::from(order::sorted_rows(&keys.collect::<Result<Vec<_>>>()?, rows));
        let bytes = batch_bytes(&all)?;
        memory.resize(bytes + order.get_buffer_memory_size());
        timer.done();

        let batch_rows = batch_rows(&task, rows, bytes);
        let batches = (0..rows).step_by(batch_rows).map(move |start| {
            let (_timer, _held_until_the_end) = (time.timer(), &memory);
            let rows = order.slice(start, batch_rows.min(rows - start));
            let columns = all.columns().iter().map(|column| gather(column, &rows).map(compact));
            new_batch(&schema, columns.collect::<Result<_, _>>()?, rows.len())
        });
        Ok(stream::iter(batches).boxed())
    }
}
