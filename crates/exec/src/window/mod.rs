//! Ranks, and aggregates from the start of a partition, computed a batch at a time. Rows wait,
//! on disk if need be, only for the end of their own frame.

mod frame_end;
mod share;
mod whole_partitions;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use datafusion_common::{Result, internal_datafusion_err};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_expr::EquivalenceProperties;
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, SpillMetrics};
use datafusion_physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, PlanProperties, SendableRecordBatchStream,
};
use futures::{StreamExt, TryStreamExt, stream};
use nyala_expr::{Column, ColumnId, Evaluator, Expr, schema_of};
use nyala_functions::{
    Running, Signature, gather, running_aggregate, running_analytic, set_positions,
};
use serde::{Deserialize, Serialize};

pub use self::frame_end::FrameEnd;
use self::frame_end::RunningEnd;
pub use self::share::Share;
pub use self::whole_partitions::WholePartitionsExec;
use crate::QueryContext;
use crate::aggregate::never_null;
use crate::changes::Changes;
use crate::operator::{
    display_by_name, exactly, new_batch, operator_basics, output_stream, partition_count, unordered,
};
use crate::retention::{batch_bytes, try_hold};
use crate::spill::{Piece, Spiller};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowSpec {
    pub input_columns: Vec<Column>,
    /// Each stream is sorted by these, and then by `order_by`. Equal keys have the same bits.
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Expr>,
    /// They are output after the input's columns. Those that reach beyond their row come last, and
    /// all reach equally far.
    pub calls: Vec<(Column, Analytic)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Analytic {
    RowNumber,
    Rank,
    DenseRank,
    /// From two BIGINT columns of the input: the row's place, and the rows of its partition.
    Share {
        share: Share,
        place: ColumnId,
        rows: ColumnId,
    },
    /// A function that has a [`running_aggregate`] or a [`running_analytic`].
    Aggregate {
        function: Signature,
        args: Vec<Expr>,
        reach: Reach,
    },
    FrameEnd {
        end: FrameEnd,
        args: Vec<Expr>,
        reach: Reach,
    },
}

impl Analytic {
    pub fn reach(&self) -> Reach {
        match self {
            Self::Aggregate { reach, .. } | Self::FrameEnd { reach, .. } => *reach,
            Self::RowNumber | Self::Rank | Self::DenseRank | Self::Share { .. } => Reach::Row,
        }
    }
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
        let (time, spills) =
            (metrics.elapsed_compute().clone(), SpillMetrics::new(&self.metrics, partition));
        let mut window = Window::new(&self.spec, self.schema(), &task, spills)?;
        let has_rows = |batch: &RecordBatch| std::future::ready(batch.num_rows() > 0);
        let inputs = self.input.execute(partition, task)?.try_filter(has_rows).map_ok(Some);
        let outputs = inputs.chain(stream::iter([Ok(None)])).map(move |batch| {
            let _timer = time.timer();
            match batch? {
                Some(batch) => window.advance(&batch).map(stream::iter),
                None => window.finish().map(stream::iter),
            }
        });
        let outputs = outputs.try_flatten().try_filter(has_rows).boxed();
        Ok(make_cooperative(output_stream(self.schema(), metrics, outputs)))
    }
}

display_by_name!(WindowExec);

enum Function {
    /// Which rank, with the last row's number and its rank.
    Ranking(Analytic, [i64; 2]),
    /// With the positions of its two columns.
    Share(Share, [usize; 2]),
    Aggregate(Aggregate),
}

struct Aggregate {
    running: Box<dyn Running>,
    args: Vec<Evaluator>,
}

impl Aggregate {
    fn advance(
        &mut self,
        batch: &RecordBatch,
        restarts: &BooleanBuffer,
        cuts: Option<&[u32]>,
    ) -> Result<ArrayRef> {
        let args = self.args.iter().map(|arg| arg.evaluate(batch)?.into_array(batch.num_rows()));
        let mut args = args.collect::<Result<Vec<_>, _>>()?;
        args.extend(args.is_empty().then(|| never_null(batch.num_rows())));
        self.running.advance(&args, restarts, cuts)
    }
}

impl Function {
    fn compute(
        &mut self,
        batch: &RecordBatch,
        new_partition: &BooleanBuffer,
        new_peers: &BooleanBuffer,
    ) -> Result<ArrayRef> {
        let (kind, [number, rank]) = match self {
            Self::Aggregate(aggregate) => return aggregate.advance(batch, new_partition, None),
            Self::Share(share, columns) => return Ok(share.of(columns.map(|at| batch.column(at)))),
            Self::Ranking(kind, last) => (kind, last),
        };
        let ranks = new_partition.iter().zip(new_peers).map(|(is_first, is_new)| {
            (*number, *rank) = if is_first { (1, 0) } else { (*number + 1, *rank) };
            *rank = match kind {
                Analytic::DenseRank => *rank + i64::from(is_new || *number == 1),
                Analytic::Rank if !is_new && *number > 1 => *rank,
                _ => *number,
            };
            *rank
        });
        Ok(Arc::new(Int64Array::from_iter_values(ranks)))
    }
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

struct Window {
    partitions: Changes,
    peers: Changes,
    /// Those that a row's own place decides.
    at_once: Vec<Function>,
    /// Those that wait for the end of a row's peers or partition.
    later: Vec<Aggregate>,
    later_reach: Reach,
    /// The rows of the frame that has not ended, with the results that are known of them.
    waiting: Vec<Piece>,
    input_schema: SchemaRef,
    waiting_schema: SchemaRef,
    schema: SchemaRef,
    memory: MemoryReservation,
    spiller: Spiller,
    task: Arc<TaskContext>,
}

impl Window {
    fn new(
        spec: &WindowSpec,
        schema: SchemaRef,
        task: &Arc<TaskContext>,
        spills: SpillMetrics,
    ) -> Result<Self> {
        let query = QueryContext::of(task)?;
        let ids: Vec<_> = spec.input_columns.iter().map(|column| column.id).collect();
        let compile = |exprs: &[Expr]| -> Result<Vec<_>, _> {
            exprs.iter().map(|expr| Evaluator::new(expr, &ids, &query.functions)).collect()
        };
        let (mut at_once, mut later, mut later_reach) = (Vec::new(), Vec::new(), Reach::Row);
        for (_, call) in &spec.calls {
            let (running, args, reach): (Box<dyn Running>, _, _) = match call {
                Analytic::Share { share, place, rows } => {
                    let position = |id| ids.iter().position(|known| known == id).expect("an input");
                    at_once.push(Function::Share(*share, [place, rows].map(position)));
                    continue;
                }
                Analytic::RowNumber | Analytic::Rank | Analytic::DenseRank => {
                    at_once.push(Function::Ranking(call.clone(), [0, 0]));
                    continue;
                }
                Analytic::Aggregate { function, args, reach } => {
                    let running = running_aggregate(function, *reach == Reach::Partition);
                    let running =
                        running.or_else(|| running_analytic(function)).ok_or_else(|| {
                            internal_datafusion_err!("{} cannot run on", function.name)
                        })?;
                    (running, args, reach)
                }
                Analytic::FrameEnd { end, args, reach } => {
                    (Box::new(RunningEnd { end: *end, carried: None }), args, reach)
                }
            };
            let aggregate = Aggregate { running, args: compile(args)? };
            if *reach == Reach::Row {
                at_once.push(Function::Aggregate(aggregate));
            } else {
                later.push(aggregate);
                later_reach = *reach;
            }
        }
        let consumer = MemoryConsumer::new("analytic function").with_can_spill(true);
        Ok(Self {
            partitions: Changes::new(compile(&spec.partition_by)?),
            peers: Changes::new(compile(&spec.order_by)?),
            waiting_schema: Arc::new(
                schema.project(&Vec::from_iter(0..ids.len() + at_once.len()))?,
            ),
            at_once,
            later,
            later_reach,
            waiting: Vec::new(),
            input_schema: schema_of(&spec.input_columns),
            schema,
            memory: consumer.register(task.memory_pool()),
            spiller: Spiller::new(task.runtime_env(), spills),
            task: Arc::clone(task),
        })
    }

    /// Gives the rows whose frames have ended.
    fn advance(&mut self, batch: &RecordBatch) -> Result<Batches> {
        let count = batch.num_rows();
        let new_partition = self.partitions.of(batch)?;
        let new_peers = &self.peers.of(batch)? | &new_partition;
        let mut columns = batch.columns().to_vec();
        for function in &mut self.at_once {
            columns.push(function.compute(batch, &new_partition, &new_peers)?);
        }
        let extended = new_batch(&self.waiting_schema, columns, count)?;
        let new_frame = match self.later_reach {
            Reach::Row => return Ok(Box::new(std::iter::once(Ok(extended)))),
            Reach::Peers => &new_peers,
            Reach::Partition => &new_partition,
        };
        let cuts = set_positions(new_frame);
        let results =
            self.later.iter_mut().map(|later| later.advance(batch, &new_partition, Some(&cuts)));
        let results = results.collect::<Result<Vec<_>>>()?;
        let Some(ended) = cuts.last().map(|&last| last as usize) else {
            return self.wait(extended).map(|()| Box::new(std::iter::empty()) as Batches);
        };
        let frames = new_frame.iter().take(ended).scan(0, |frame, is_new| {
            *frame += u32::from(is_new);
            Some(*frame)
        });
        let head = with_results(&self.schema, extended.slice(0, ended), &results, frames.collect());
        let waited = self.release(results);
        self.wait(extended.slice(ended, count - ended))?;
        Ok(Box::new(waited.chain([head])))
    }

    fn finish(&mut self) -> Result<Batches> {
        let (no_rows, no_restarts) =
            (RecordBatch::new_empty(Arc::clone(&self.input_schema)), BooleanBuffer::new_unset(0));
        let results =
            self.later.iter_mut().map(|later| later.advance(&no_rows, &no_restarts, Some(&[0])));
        let results = results.collect::<Result<_>>()?;
        Ok(self.release(results))
    }

    fn wait(&mut self, rows: RecordBatch) -> Result<()> {
        let bytes = self.memory.size() + batch_bytes(&rows)?;
        // One batch is in memory anyway.
        let is_held = self.waiting.is_empty() || try_hold(&self.memory, bytes, 4, &self.task);
        self.waiting.push(if is_held { Piece::Held(rows) } else { self.spiller.spill(&rows)? });
        Ok(())
    }

    /// The waiting rows, whose results are the first of `results`.
    fn release(&mut self, results: Vec<ArrayRef>) -> Batches {
        let (schema, memory) = (Arc::clone(&self.schema), self.memory.take());
        Box::new(std::mem::take(&mut self.waiting).into_iter().map(move |piece| {
            let _held_until_the_end = &memory;
            with_results(&schema, piece.load()?, &results, vec![0; piece.rows()])
        }))
    }
}

fn with_results(
    schema: &SchemaRef,
    rows: RecordBatch,
    results: &[ArrayRef],
    frames: Vec<u32>,
) -> Result<RecordBatch> {
    let ((_, mut columns, count), frames) = (rows.into_parts(), UInt32Array::from(frames));
    for results in results {
        columns.push(gather(results, &frames)?);
    }
    new_batch(schema, columns, count)
}
