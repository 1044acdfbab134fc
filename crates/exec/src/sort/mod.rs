//! Sorts each stream. Rows that fit in memory are put in `order` all at once; if they turn out not
//! to fit, DataFusion's sort takes them over, and spills.

mod order;

use std::sync::Arc;
use std::time::Duration;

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
use datafusion_physical_plan::sorts::sort::SortExec as SpillingSortExec;
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use nyala_functions::gather;

pub(crate) use self::order::{float_order, string_start};
use crate::operator::{
    display_by_name, exactly, new_batch, operator_basics, output_stream, partition_count, source_of,
};
use crate::retention::{batch_bytes, compact, compact_batch, try_hold};
use crate::shared_work::flatten;

/// For each row, beside the row itself: its packed keys, those of one column, and its place.
const ORDER_BYTES: usize = 32;
/// More rows are sorted on another thread, so that their query can be cancelled meanwhile.
const MAX_INLINE_ROWS: usize = 100_000;

#[derive(Debug)]
pub struct SortExec {
    input: Arc<dyn ExecutionPlan>,
    ordering: LexOrdering,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SortExec {
    /// The keys are of scalar types, and equal ones have the same bits.
    pub fn new(input: Arc<dyn ExecutionPlan>, ordering: LexOrdering) -> Self {
        let like = SpillingSortExec::new(ordering.clone(), Arc::clone(&input));
        let properties = Arc::clone(like.with_preserve_partitioning(true).properties());
        Self { input, ordering, properties, metrics: ExecutionPlanMetricsSet::new() }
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
        Ok(Arc::new(Self::new(input, self.ordering.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let sorter = Sorter {
            ordering: self.ordering.clone(),
            schema: self.schema(),
            batches: Vec::new(),
            memory: MemoryConsumer::new("sort").with_can_spill(true).register(task.memory_pool()),
            streams: partition_count(&self.input),
            time: metrics.elapsed_compute().clone(),
            spills: SpillMetrics::new(&self.metrics, partition),
            task: Arc::clone(&task),
        };
        let sorted = stream::once(sorter.sort(self.input.execute(partition, task)?)).try_flatten();
        Ok(make_cooperative(output_stream(self.schema(), metrics, sorted.boxed())))
    }
}

display_by_name!(SortExec);

struct Sorter {
    ordering: LexOrdering,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
    streams: usize,
    time: Time,
    spills: SpillMetrics,
    task: Arc<TaskContext>,
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

impl Sorter {
    async fn sort(mut self, mut input: SendableRecordBatchStream) -> Result<Batches> {
        let mut rows = 0;
        while let Some(batch) = input.try_next().await? {
            let batch = compact_batch(batch)?;
            // Joining the batches copies them.
            let bytes = batch_bytes(&batch)? * 2 + batch.num_rows() * ORDER_BYTES;
            rows += batch.num_rows();
            self.batches.push(batch);
            if rows > u32::MAX as usize
                || !try_hold(&self.memory, self.memory.size() + bytes, self.streams, &self.task)
            {
                return self.hand_over(input);
            }
        }
        match rows {
            0 => Ok(stream::empty().boxed()),
            1..=MAX_INLINE_ROWS => self.sort_held(rows),
            _ => flatten(SpawnedTask::spawn_blocking(move || self.sort_held(rows)).await),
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
        memory.resize(batch_bytes(&all)? + order.get_buffer_memory_size());
        timer.done();

        let batch_rows = task.session_config().batch_size();
        let batches = (0..rows).step_by(batch_rows).map(move |start| {
            let (_timer, _held_until_the_end) = (time.timer(), &memory);
            let rows = order.slice(start, batch_rows.min(rows - start));
            let columns = all.columns().iter().map(|column| gather(column, &rows).map(compact));
            new_batch(&schema, columns.collect::<Result<_, _>>()?, rows.len())
        });
        Ok(stream::iter(batches).boxed())
    }

    fn hand_over(self, rest: SendableRecordBatchStream) -> Result<Batches> {
        let Self { ordering, schema, batches, memory, time, spills, task, .. } = self;
        memory.resize(memory.size() / 2);
        let share_bytes = memory.size() / batches.len();
        let held = stream::iter(batches).map(move |batch| {
            memory.shrink(share_bytes);
            Ok(batch)
        });
        let sort = SpillingSortExec::new(ordering, source_of(&schema, held.chain(rest).boxed())?);
        let sorted = sort.execute(0, task)?;
        // By its first batch it has spilled all that it will.
        let report = stream::once(sorted.into_future()).flat_map(move |(first, rest)| {
            let metrics = sort.metrics().unwrap_or_default();
            time.add_duration(Duration::from_nanos(metrics.elapsed_compute().unwrap_or(0) as u64));
            spills.spill_file_count.add(metrics.spill_count().unwrap_or(0));
            spills.spilled_bytes.add(metrics.spilled_bytes().unwrap_or(0));
            spills.spilled_rows.add(metrics.spilled_rows().unwrap_or(0));
            stream::iter(first).chain(rest)
        });
        Ok(report.boxed())
    }
}
