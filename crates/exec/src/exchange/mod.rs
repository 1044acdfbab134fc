//! Moves rows between the executors of a query.
//!
//! Every executor runs the same plan, so each has both ends of every exchange. The sending end runs
//! the operators below it once any receiver asks for rows; its `router` divides them, and its
//! `outbox` sends them as the receivers' `inbox`es make room. `peers` ties a query's exchanges to
//! the network.

mod inbox;
mod outbox;
mod peers;
mod router;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::MemoryConsumer;
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics,
};
use datafusion_physical_plan::{ExecutionPlan, PlanProperties, SendableRecordBatchStream};
use futures::stream::{iter, try_unfold};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use self::inbox::Inbox;
use self::outbox::Outbox;
pub(crate) use self::peers::Mail;
pub use self::peers::{Note, Peers, Post, Rank};
use self::router::Router;
pub use self::router::{HotKeys, Routing};
use crate::HashJoinExec;
use crate::encoding::decode_batch;
use crate::operator::{
    PEAK_MEMORY, display_by_name, exactly, operator_basics, output_stream, partition_count, slices,
    unordered,
};
use crate::shared_work::in_parallel;
use crate::spill::{Piece, Spiller};

/// What one end of an exchange tells another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Signal {
    /// The receiver waits for rows.
    Open,
    /// It has taken so many bytes of them.
    Credit(usize),
    /// It wants no more.
    Close,
    Rows,
    End,
}

/// Rows on their way.
#[derive(Clone)]
enum Parcel {
    Plain(Piece),
    Encoded(Bytes),
}

impl Parcel {
    /// Even a batch without columns counts for something.
    const MIN_BYTES: usize = 256;

    fn size_bytes(&self) -> usize {
        Self::MIN_BYTES.max(match self {
            Self::Plain(piece) => piece.size_bytes(),
            Self::Encoded(bytes) => bytes.len(),
        })
    }

    fn into_batch(self) -> Result<RecordBatch> {
        match self {
            Self::Plain(piece) => piece.load(),
            Self::Encoded(bytes) => decode_batch(bytes),
        }
    }
}

/// One executor's two ends of an exchange.
struct Exchange {
    number: usize,
    mail: Arc<Mail>,
    input: Arc<dyn ExecutionPlan>,
    routing: Routing,
    outbox: Outbox,
    inbox: Inbox,
    metrics: ExecutionPlanMetricsSet,
}

impl Exchange {
    fn tell(&self, rank: Rank, signal: Signal) -> Result<()> {
        if rank == self.mail.rank {
            return self.hear(rank, signal, Bytes::new());
        }
        self.post(rank, signal, Bytes::new());
        Ok(())
    }

    fn post(&self, rank: Rank, signal: Signal, payload: Bytes) {
        self.mail.post.send(rank, Note::Exchange(self.number, signal), payload);
    }

    fn hear(&self, from: Rank, signal: Signal, payload: Bytes) -> Result<()> {
        match signal {
            Signal::Open => self.outbox.open(from),
            Signal::Credit(bytes) => self.outbox.credit(self, from, bytes)?,
            Signal::Close => self.outbox.close(from),
            Signal::Rows => self.inbox.put(from, Parcel::Encoded(payload)),
            Signal::End => self.inbox.end(from),
        }
        Ok(())
    }

    fn close_inbox(&self) {
        if self.inbox.close() {
            let others = (0..self.mail.count).filter(|rank| *rank != self.mail.rank);
            others.for_each(|rank| self.post(rank, Signal::Close, Bytes::new()));
            self.outbox.close(self.mail.rank);
        }
    }

    /// Runs the input for as long as anybody wants its rows.
    async fn serve(self: Arc<Self>, task: Arc<TaskContext>) -> Result<()> {
        let send = async {
            self.outbox.until_wanted().await;
            let pump = |partition| Arc::clone(&self).pump(partition, Arc::clone(&task)).boxed();
            in_parallel(
                self.routing.streams_sent(partition_count(&self.input)).map(pump).collect(),
            )
            .await?;
            self.outbox.finish(&self)
        };
        tokio::select! {
            biased;
            () = self.outbox.until_unwanted() => abandon(&self.input),
            outcome = send => outcome,
        }
    }

    async fn pump(self: Arc<Self>, partition: usize, task: Arc<TaskContext>) -> Result<()> {
        let mut input = make_cooperative(self.input.execute(partition, Arc::clone(&task))?);
        let mut router = Router::new(&self.routing, &self.mail, &task);
        let spills = SpillMetrics::new(&self.metrics, partition);
        let mut spiller = Spiller::new(task.runtime_env(), spills);
        let metric = || MetricBuilder::new(&self.metrics);
        let (time, rows) =
            (metric().elapsed_compute(partition), metric().counter("rows_offered", partition));
        loop {
            let batch = input.try_next().await?;
            let (timer, is_over) = (time.timer(), batch.is_none());
            rows.add(batch.as_ref().map_or(0, RecordBatch::num_rows));
            for (rank, parcel) in router.route(batch)? {
                self.outbox.send(&self, rank, parcel, &mut spiller, &task)?;
            }
            timer.done();
            if is_over {
                return Ok(());
            }
            self.outbox.until_there_is_room().await;
        }
    }

    async fn receive(&self, lane: usize) -> Result<Option<Parcel>> {
        if self.inbox.open() {
            (0..self.mail.count).try_for_each(|rank| self.tell(rank, Signal::Open))?;
        }
        let Some((from, parcel, credit)) = self.inbox.take(lane).await else { return Ok(None) };
        credit.map(|bytes| self.tell(from, Signal::Credit(bytes))).transpose()?;
        Ok(Some(parcel))
    }
}

/// Tells the other executors that this one will not run `plan`, so that none waits for it.
pub(crate) fn abandon(plan: &Arc<dyn ExecutionPlan>) -> Result<()> {
    if let Some(receiver) = plan.downcast_ref::<ExchangeExec>() {
        receiver.exchange.close_inbox();
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        join.give_up_filters()?;
    }
    plan.children().into_iter().try_for_each(abandon)
}

/// The receiving end. It is a leaf, since [`Peers::serve`] runs its input.
pub struct ExchangeExec {
    exchange: Arc<Exchange>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ExchangeExec {
    /// Any of the `partitions` may give any row. With a routing that keeps the order, there is instead one for
    /// each executor. All executors must make their exchanges in the same order.
    pub fn new(
        peers: &Peers,
        input: Arc<dyn ExecutionPlan>,
        routing: Routing,
        partitions: usize,
    ) -> Self {
        let (mail, metrics) = (Arc::clone(&peers.mail), ExecutionPlanMetricsSet::new());
        let is_ordered = routing.keeps_senders_apart();
        let partitions = if is_ordered { mail.count } else { partitions };
        let properties = unordered(input.schema(), partitions);
        let memory = || MemoryConsumer::new("exchange").register(&mail.memory);
        let metric = || MetricBuilder::new(&metrics);
        let exchange = peers.add(|number| Exchange {
            number,
            outbox: Outbox::new(
                &mail,
                routing.receivers(mail.count),
                memory(),
                metric().global_counter("bytes_sent"),
            ),
            inbox: Inbox::new(&mail, is_ordered, partitions, memory()),
            mail: Arc::clone(&mail),
            input,
            routing,
            metrics: metrics.clone(),
        });
        Self { exchange, properties, metrics }
    }
}

/// The last to be dropped closes the inbox.
struct Reader(Arc<Exchange>);

impl Drop for Reader {
    fn drop(&mut self) {
        if self.0.inbox.leave() {
            self.0.close_inbox();
        }
    }
}

impl ExecutionPlan for ExchangeExec {
    operator_basics!(ExchangeExec);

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
        let batch_rows = task.session_config().batch_size();
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let lane = if self.exchange.routing.keeps_senders_apart() { partition } else { 0 };
        let peak = MetricBuilder::new(&self.metrics).gauge(PEAK_MEMORY, partition);
        let state = (Reader(Arc::clone(&self.exchange)), baseline.elapsed_compute().clone(), peak);
        let batches = try_unfold(state, move |(reader, time, peak)| async move {
            let Some(parcel) = reader.0.receive(lane).await? else { return Ok(None) };
            if partition == 0 {
                peak.set_max(reader.0.inbox.size_bytes() + parcel.size_bytes());
            }
            let timer = time.timer();
            let batch = parcel.into_batch()?;
            timer.done();
            Result::<_>::Ok(Some((iter(slices(&batch, batch_rows).map(Ok)), (reader, time, peak))))
        });
        Ok(make_cooperative(output_stream(self.schema(), baseline, batches.try_flatten().boxed())))
    }
}

impl fmt::Debug for ExchangeExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

display_by_name!(ExchangeExec);
