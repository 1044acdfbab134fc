//! Inputs and query contexts for the operators' tests.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use datafusion_common::Result;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, SendableRecordBatchStream,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use nyala_expr::{Column, ColumnId, schema_of};
use nyala_functions::Context;
use nyala_types::{Type, Value};

use crate::operator::{new_batch, unordered};
use crate::{QueryContext, QueryScratch};

pub type Row = Vec<Value>;

pub fn bigint_columns(ids: impl IntoIterator<Item = u32>) -> Vec<Column> {
    ids.into_iter().map(|id| Column { id: ColumnId(id), ty: Type::BigInt }).collect()
}

pub fn batch<const N: usize>(columns: &[Column], rows: &[[i64; N]]) -> RecordBatch {
    let rows: Vec<Row> = rows.iter().map(|row| row.map(Value::Int).to_vec()).collect();
    batch_of_values(columns, &rows)
}

pub fn batch_of_values(columns: &[Column], rows: &[Row]) -> RecordBatch {
    let arrays = columns.iter().enumerate();
    let arrays = arrays.map(|(index, column)| column.ty.array_of(rows.iter().map(|r| &r[index])));
    new_batch(&schema_of(columns), arrays.collect(), rows.len()).unwrap()
}

pub fn rows_of(batch: &RecordBatch) -> impl Iterator<Item = Row> {
    let row = |row| batch.columns().iter().map(|column| Value::from_array(column, row)).collect();
    (0..batch.num_rows()).map(row)
}

/// Reads a stream of integers that are not NULL to its end.
pub async fn integers(stream: SendableRecordBatchStream) -> Vec<Vec<i64>> {
    let batches: Vec<_> = stream.try_collect().await.unwrap();
    let rows = batches.iter().flat_map(rows_of);
    rows.map(|row| row.iter().map(|value| value.as_int().unwrap()).collect()).collect()
}

pub struct Query {
    pub pool: Arc<dyn MemoryPool>,
    pub task: Arc<TaskContext>,
}

impl Query {
    pub fn new(batch_size: usize) -> Self {
        Self::with_memory(batch_size, 1 << 30)
    }

    pub fn with_memory(batch_size: usize, limit_bytes: usize) -> Self {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(limit_bytes));
        let query = Arc::new(QueryContext::new(Context::default()));
        Self { task: query.task_context(Arc::clone(&pool), batch_size), pool }
    }

    pub fn without_spilling(self) -> Self {
        let scratch = Arc::new(QueryScratch::new([std::env::temp_dir()].into(), 0));
        let config = self.task.session_config().clone().with_extension(scratch);
        let task =
            QueryContext::of(&self.task).unwrap().task_context_in(self.task.runtime_env(), config);
        Self { task, ..self }
    }

    pub fn start(&self, plan: &dyn ExecutionPlan, partition: usize) -> SendableRecordBatchStream {
        plan.execute(partition, Arc::clone(&self.task)).unwrap()
    }
}

type Produce = dyn Fn(usize, &TaskContext) -> BoxStream<'static, Result<RecordBatch>> + Send + Sync;

/// A leaf whose partitions give whatever the test says.
pub struct Source {
    produce: Box<Produce>,
    executions: AtomicUsize,
    properties: Arc<PlanProperties>,
}

impl Source {
    pub fn new(
        columns: &[Column],
        partitions: usize,
        produce: impl Fn(usize, &TaskContext) -> BoxStream<'static, Result<RecordBatch>>
        + Send
        + Sync
        + 'static,
    ) -> Arc<Self> {
        let properties = unordered(schema_of(columns), partitions);
        Arc::new(Self { produce: Box::new(produce), executions: AtomicUsize::new(0), properties })
    }

    pub fn of_batches(columns: &[Column], partitions: Vec<Vec<RecordBatch>>) -> Arc<Self> {
        Self::new(columns, partitions.len(), move |partition, _| {
            stream::iter(partitions[partition].clone()).map(Ok).boxed()
        })
    }

    /// One BIGINT column, with a batch for each number.
    pub fn numbers(id: u32, partitions: &[&[i64]]) -> Arc<Self> {
        let columns = bigint_columns([id]);
        let batches = |numbers: &&[i64]| numbers.iter().map(|&n| batch(&columns, &[[n]])).collect();
        Self::of_batches(&columns, partitions.iter().map(batches).collect())
    }

    /// How many times a partition has been started.
    pub fn executions(&self) -> usize {
        self.executions.load(Relaxed)
    }
}

impl ExecutionPlan for Source {
    fn name(&self) -> &str {
        "Source"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.executions.fetch_add(1, Relaxed);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), (self.produce)(partition, &task))))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Source {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
