//! A WITH clause that is computed once, and read several times. What memory cannot hold waits on disk.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_common::{Result, internal_err};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, Gauge, MetricBuilder, SpillMetrics,
};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::operator::{
    PEAK_MEMORY, display_by_name, exactly, new_batch, operator_basics, output_stream,
    partition_count, unordered,
};
use crate::retention::{batch_bytes, compact_batch, free_bytes};
use crate::scratch::may_spill;
use crate::shared_work::{SharedWork, in_parallel};
use crate::spill::{Piece, Spiller};

/// The rows of a plan, which is run when the first of its readers is polled.
#[derive(Debug)]
pub struct SharedResult {
    input: Arc<dyn ExecutionPlan>,
    rows: Arc<SharedWork<Materialized>>,
}

impl SharedResult {
    pub fn new(input: Arc<dyn ExecutionPlan>) -> Arc<Self> {
        Arc::new(Self { input, rows: SharedWork::new(0) })
    }
}

struct Materialized {
    batches: Vec<Piece>,
    _reservation: Arc<MemoryReservation>,
}

async fn materialize(
    input: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    peak_memory: Gauge,
    spills: SpillMetrics,
) -> Result<Materialized> {
    let consumer = MemoryConsumer::new("WITH clause").with_can_spill(true);
    let reservation = Arc::new(consumer.register(task.memory_pool()));
    // Once it is held nothing can make it spill, so it leaves most of the budget to its readers.
    let max_bytes = if may_spill(&task) { free_bytes(&task) / 4 } else { usize::MAX };
    let mut jobs = Vec::new();
    for partition in 0..partition_count(&input) {
        let (reservation, peak_memory) = (Arc::clone(&reservation), peak_memory.clone());
        let batches = make_cooperative(input.execute(partition, Arc::clone(&task))?);
        let mut spiller = Spiller::new(task.runtime_env(), spills.clone());
        let kept = batches.map(move |batch| {
            let batch = compact_batch(batch?)?;
            let bytes = size_of::<Piece>() + batch_bytes(&batch)?;
            if reservation.size() + bytes > max_bytes || reservation.try_grow(bytes).is_err() {
                return spiller.spill(&batch);
            }
            peak_memory.set_max(reservation.size());
            Ok(Piece::Held(batch))
        });
        jobs.push(kept.try_collect::<Vec<_>>().boxed());
    }
    let batches = in_parallel(jobs).await?.into_iter().flatten().collect();
    Ok(Materialized { batches, _reservation: reservation })
}

/// One reader of a [`SharedResult`]. It is a leaf, since the plan that it reads is not its own.
#[derive(Debug)]
pub struct SharedExec {
    shared: Arc<SharedResult>,
    projection: Vec<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SharedExec {
    /// Column `i` of `schema` is column `projection[i]` of the shared plan.
    pub fn new(
        shared: Arc<SharedResult>,
        projection: Vec<usize>,
        schema: SchemaRef,
        partitions: usize,
    ) -> Result<Self> {
        if shared.input.schema().project(&projection)?.fields().len() != schema.fields().len() {
            return internal_err!("a projection must give every column of the output");
        }
        shared.rows.expect_more(partitions);
        let properties = unordered(schema, partitions);
        Ok(Self { shared, projection, properties, metrics: ExecutionPlanMetricsSet::new() })
    }
}

impl ExecutionPlan for SharedExec {
    operator_basics!(SharedExec);

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [] = exactly(children)?;
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let claim = self.shared.rows.claim();
        let input = Arc::clone(&self.shared.input);
        let (schema, projection) = (self.schema(), self.projection.clone());
        let partitions = self.properties.partitioning.partition_count();
        let peak_memory = MetricBuilder::new(&self.metrics).gauge(PEAK_MEMORY, partition);
        let spills = SpillMetrics::new(&self.metrics, partition);
        let start = async move {
            let rows = claim
                .result(&task, |task| materialize(input, task, peak_memory, spills).boxed())
                .await?;
            let indices = (partition..rows.batches.len()).step_by(partitions);
            Result::<_>::Ok(stream::iter(indices).map(move |index| {
                let _held_until_the_end = &claim;
                let batch = rows.batches[index].load()?;
                let columns = projection.iter().map(|&column| Arc::clone(batch.column(column)));
                new_batch(&schema, columns.collect(), batch.num_rows())
            }))
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = stream::once(start).try_flatten().boxed();
        Ok(make_cooperative(output_stream(self.schema(), metrics, batches)))
    }
}

display_by_name!(SharedExec);

#[cfg(test)]
mod tests {
    use nyala_expr::schema_of;

    use super::*;
    use crate::fixtures::{Query, Source, bigint_columns, integers};

    fn reader(shared: &Arc<SharedResult>, width: u32, partitions: usize) -> SharedExec {
        let schema = schema_of(&bigint_columns(10..10 + width));
        SharedExec::new(Arc::clone(shared), vec![0; width as usize], schema, partitions).unwrap()
    }

    #[tokio::test]
    async fn every_reader_sees_all_rows_of_one_execution() {
        let source = Source::numbers(0, &[&[1, 2], &[3]]);
        let shared = SharedResult::new(source.clone());
        let (wide, empty, query) = (reader(&shared, 2, 2), reader(&shared, 0, 1), Query::new(8));
        assert_eq!(integers(query.start(&wide, 0)).await, [[1, 1], [3, 3]]);
        assert_eq!(integers(query.start(&wide, 1)).await, [[2, 2]]);
        assert!(query.pool.reserved() > 0);
        assert_eq!(integers(query.start(&empty, 0)).await.len(), 3);
        assert_eq!((source.executions(), query.pool.reserved()), (2, 0));
    }

    #[tokio::test]
    async fn a_reader_that_gives_up_does_not_harm_the_next() {
        let shared = SharedResult::new(Source::numbers(0, &[&[1, 2]]));
        let (first, second, query) = (reader(&shared, 1, 1), reader(&shared, 1, 1), Query::new(8));
        assert!(query.start(&first, 0).next().now_or_never().is_none());
        assert_eq!(integers(query.start(&second, 0)).await, [[1], [2]]);
    }

    #[tokio::test]
    async fn rows_that_do_not_fit_wait_on_disk() {
        let shared = SharedResult::new(Source::numbers(0, &[&[1; 100]]));
        let query = Query::with_memory(8, 500);
        for reader in [reader(&shared, 1, 1), reader(&shared, 1, 1)] {
            assert_eq!(integers(query.start(&reader, 0)).await, [[1]; 100]);
        }
    }
}
