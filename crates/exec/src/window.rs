//! Ranks, and aggregates from the start of a partition, computed a batch at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::SchemaRef;
use datafusion_common::{Result, internal_datafusion_err};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_expr::EquivalenceProperties;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion_physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, PlanProperties, SendableRecordBatchStream,
};
use futures::{StreamExt, TryStreamExt, stream};
use nyala_expr::{Column, Evaluator, Expr, schema_of};
use nyala_functions::{Running, Signature, gather, running_aggregate, set_positions};
use serde::{Deserialize, Serialize};

use crate::QueryContext;
use crate::aggregate::never_null;
use crate::operator::{
    display_by_name, exactly, new_batch, operator_basics, output_stream, partition_count, slices,
    unordered,
};
use crate::retention::batch_bytes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowSpec {
    pub input_columns: Vec<Column>,
    /// Each stream is sorted by these, and then by `order_by`. Equal keys have the same bits.
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Expr>,
    /// They are output after the input's columns.
    pub calls: Vec<(Column, Analytic)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Analytic {
    RowNumber,
    Rank,
    DenseRank,
    /// A function that has a [`running_aggregate`].
    Aggregate {
        function: Signature,
        args: Vec<Expr>,
        reach: Reach,
    },
}

/// Where the frame of a row ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    Row,
    Peers,
    Partition,
}

#[derive(Debug)]
pub struct WindowExec {
    input: Arc<dyn ExecutionPlan>,
    spec: WindowSpec,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WindowExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, spec: WindowSpec) -> Self {
        let added = spec.calls.iter().map(|(column, _)| column);
        let schema = schema_of(&Vec::from_iter(spec.input_columns.iter().chain(added).cloned()));
        // A sort above is then spared, if it asks for the same order.
        let order = input.output_ordering().cloned();
        let order = EquivalenceProperties::new_with_orderings(Arc::clone(&schema), order);
        let properties = PlanProperties::clone(&unordered(schema, partition_count(&input)));
        let properties = Arc::new(properties.with_eq_properties(order));
        Self { input, spec, properties, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl ExecutionPlan for WindowExec {
    operator_basics!(WindowExec);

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
        let (time, batch_rows) =
            (metrics.elapsed_compute().clone(), task.session_config().batch_size());
        let mut window = Window::new(&self.spec, self.schema(), &task)?;
        let inputs =
            self.input.execute(partition, task)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        let outputs = inputs.map(move |batch| {
            let _timer = time.timer();
            let complete = window.advance(batch?)?;
            let batches = complete.into_iter().flat_map(move |rows| slices(&rows, batch_rows));
            Result::<_>::Ok(stream::iter(batches.map(Ok)))
        });
        Ok(output_stream(self.schema(), metrics, outputs.try_flatten().boxed()))
    }
}

display_by_name!(WindowExec);

/// Finds the rows whose keys differ from those of the row before.
struct Changes {
    keys: Vec<Evaluator>,
    /// Of the last row seen.
    previous: Vec<ArrayRef>,
}

impl Changes {
    fn of(&mut self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let rows = batch.num_rows();
        let mut changes = BooleanBuffer::new_unset(rows);
        for (index, key) in self.keys.iter().enumerate() {
            let keys = key.evaluate(batch)?.into_array(rows)?;
            if self.previous.len() == index {
                self.previous.push(keys.slice(0, 1));
            }
            let previous = std::mem::replace(&mut self.previous[index], keys.slice(rows - 1, 1));
            let earlier = concat(&[&previous, &keys.slice(0, rows - 1)])?;
            changes = &changes | distinct(&keys, &earlier)?.values();
        }
        Ok(changes)
    }
}

/// Rows, and which of them start a partition or a set of peers.
struct Marked {
    batch: RecordBatch,
    new_partition: BooleanBuffer,
    new_peers: BooleanBuffer,
}

impl Marked {
    fn slice(&self, start: usize, rows: usize) -> Self {
        Self {
            batch: self.batch.slice(start, rows),
            new_partition: self.new_partition.slice(start, rows),
            new_peers: self.new_peers.slice(start, rows),
        }
    }

    fn join(mut parts: Vec<Self>) -> Result<Option<Self>> {
        if parts.len() < 2 {
            return Ok(parts.pop());
        }
        let bits = |of: fn(&Self) -> &BooleanBuffer| parts.iter().flat_map(of).collect();
        Ok(Some(Self {
            batch: concat_batches(
                parts[0].batch.schema_ref(),
                parts.iter().map(|part| &part.batch),
            )?,
            new_partition: bits(|part| &part.new_partition),
            new_peers: bits(|part| &part.new_peers),
        }))
    }

    /// The rows whose frames end later than that of the row before; `None` for all.
    fn new_frames(&self, reach: Reach) -> Option<&BooleanBuffer> {
        match reach {
            Reach::Row => None,
            Reach::Peers => Some(&self.new_peers),
            Reach::Partition => Some(&self.new_partition),
        }
    }
}

enum Function {
    /// Which rank, with the last row's number and its rank.
    Ranking(Analytic, [i64; 2]),
    Aggregate(Box<dyn Running>, Vec<Evaluator>, Reach),
}

impl Function {
    /// The last frame must end with the rows.
    fn compute(&mut self, rows: &Marked) -> Result<ArrayRef> {
        let count = rows.batch.num_rows();
        let (running, args, reach) = match self {
            Self::Aggregate(running, args, reach) => (running, args, *reach),
            Self::Ranking(kind, [number, rank]) => {
                let ranks =
                    rows.new_partition.iter().zip(&rows.new_peers).map(|(is_first, is_new)| {
                        (*number, *rank) = if is_first { (1, 0) } else { (*number + 1, *rank) };
                        *rank = match kind {
                            Analytic::DenseRank => *rank + i64::from(is_new || *number == 1),
                            Analytic::Rank if !is_new && *number > 1 => *rank,
                            _ => *number,
                        };
                        *rank
                    });
                return Ok(Arc::new(Int64Array::from_iter_values(ranks)));
            }
        };
        let args = args.iter().map(|arg| arg.evaluate(&rows.batch)?.into_array(count));
        let mut args = args.collect::<Result<Vec<_>, _>>()?;
        args.extend(args.is_empty().then(|| never_null(count)));
        let Some(new_frames) = rows.new_frames(reach) else {
            return running.advance(&args, &rows.new_partition, None);
        };
        let ends = new_frames.slice(1, count - 1);
        let mut last_rows = set_positions(&ends);
        last_rows.push(count as u32 - 1);
        let results = running.advance(&args, &rows.new_partition, Some(&last_rows))?;
        let frames = ends.iter().scan(0, |frame, is_end| {
            *frame += u32::from(is_end);
            Some(*frame)
        });
        Ok(gather(&results, &UInt32Array::from_iter_values([0].into_iter().chain(frames)))?)
    }
}

struct Window {
    partitions: Changes,
    peers: Changes,
    functions: Vec<Function>,
    /// The furthest of the functions'.
    reach: Reach,
    /// The rows whose frames may go on in the next batch.
    waiting: Vec<Marked>,
    schema: SchemaRef,
    memory: MemoryReservation,
}

impl Window {
    fn new(spec: &WindowSpec, schema: SchemaRef, task: &TaskContext) -> Result<Self> {
        let query = QueryContext::of(task)?;
        let ids: Vec<_> = spec.input_columns.iter().map(|column| column.id).collect();
        let compile = |exprs: &[Expr]| -> Result<Vec<_>, _> {
            exprs.iter().map(|expr| Evaluator::new(expr, &ids, &query.functions)).collect()
        };
        let (mut functions, mut furthest) = (Vec::new(), Reach::Row);
        for (_, call) in &spec.calls {
            functions.push(match call {
                Analytic::Aggregate { function, args, reach } => {
                    let cannot = || internal_datafusion_err!("{} cannot run on", function.name);
                    furthest = furthest.max(*reach);
                    Function::Aggregate(
                        running_aggregate(function).ok_or_else(cannot)?,
                        compile(args)?,
                        *reach,
                    )
                }
                ranking => Function::Ranking(ranking.clone(), [0, 0]),
            });
        }
        Ok(Self {
            partitions: Changes { keys: compile(&spec.partition_by)?, previous: Vec::new() },
            peers: Changes { keys: compile(&spec.order_by)?, previous: Vec::new() },
            functions,
            reach: furthest,
            waiting: Vec::new(),
            schema,
            memory: MemoryConsumer::new("analytic function").register(task.memory_pool()),
        })
    }

    /// Gives the rows whose frames are complete, given one more batch or the end of the input.
    fn advance(&mut self, batch: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
        let mut rest = None;
        if let Some(batch) = batch {
            let count = batch.num_rows();
            if count == 0 {
                return Ok(None);
            }
            let new_partition = self.partitions.of(&batch)?;
            let rows = Marked {
                new_peers: &self.peers.of(&batch)? | &new_partition,
                new_partition,
                batch,
            };
            let new_frames = rows.new_frames(self.reach);
            let Some(complete) = new_frames.map_or(Some(count), |new| new.set_indices().last())
            else {
                // They cannot be spilled, so they are counted but never refused.
                self.memory.grow(batch_bytes(&rows.batch)?);
                self.waiting.push(rows);
                return Ok(None);
            };
            self.waiting.extend((complete > 0).then(|| rows.slice(0, complete)));
            rest = (complete < count).then(|| rows.slice(complete, count - complete));
        }
        self.memory.free();
        let Some(rows) = Marked::join(std::mem::replace(&mut self.waiting, Vec::from_iter(rest)))?
        else {
            return Ok(None);
        };
        let mut columns = rows.batch.columns().to_vec();
        for function in &mut self.functions {
            columns.push(function.compute(&rows)?);
        }
        new_batch(&self.schema, columns, rows.batch.num_rows()).map(Some)
    }
}
