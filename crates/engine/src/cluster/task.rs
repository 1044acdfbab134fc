//! An executor's part in one plan. It lasts as long as the coordinator keeps its channel.

use std::collections::HashMap;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion_common_runtime::SpawnedTask;
use datafusion_physical_plan::coop::make_cooperative;
use datafusion_physical_plan::execute_stream_partitioned;
use futures::future::{try_join, try_join_all};
use futures::stream::{self, FuturesUnordered, SelectAll};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use nyala_cluster::{Channel, Ended, Link, Message, Phase, Sender};
use nyala_exec::{Peers, Rank, encode_batch};
use nyala_options::QueryOptions;
use nyala_physical::PhysicalPlan;
use nyala_plan::QueryPlan;
use nyala_storage::{Portion, StagedFiles, WriteOptions, WriteOrder};
use tokio::sync::{mpsc, watch};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Membership;
use super::messages::{Assignment, FromExecutor, Job, Report, TaskId, ToExecutor};
use super::post::peers_over;
use crate::cpu::Share;
use crate::memory::QueryPool;
use crate::planning::{self, ScanId};
use crate::statement::StatementContext;
use crate::summary::{self, WatchedNode};
use crate::{Engine, Error, Result};

/// What may be on its way to the coordinator, or wait there.
pub(super) const RESULT_WINDOW_BYTES: usize = 1 << 20;
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// Why a task ends before it is asked to.
enum Stop {
    Failed(Error),
    LostPeer(Rank, String),
    Abandoned,
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

fn abandoned(_: Ended) -> Stop {
    Stop::Abandoned
}

pub(super) fn start(engine: &Arc<Engine>, membership: &Membership, mut channel: Channel) {
    // Taken first, so that a drain either refuses the task or waits for it.
    let tracked = membership.tasks.token();
    if membership.cluster.phase() != Phase::Active {
        return channel.sender().send(&FromExecutor::Draining);
    }
    membership.tasks_started.fetch_add(1, Relaxed);
    let (owner, cpu) = (Arc::clone(engine), engine.cpu_share());
    let life = async move {
        let outcome =
            AssertUnwindSafe(cpu.enclose(run(&owner, &mut channel, &cpu))).catch_unwind().await;
        match outcome.unwrap_or_else(|panic| Err(Error::from_panic(panic.as_ref()).into())) {
            Ok(()) | Err(Stop::Abandoned) => {}
            Err(Stop::Failed(error)) => channel.sender().send(&FromExecutor::Failed(error)),
            Err(Stop::LostPeer(rank, reason)) => {
                channel.sender().send(&FromExecutor::LostPeer(rank, reason))
            }
        }
        // A drain must not end the link before the coordinator has heard the last of the task.
        while channel.receive().await.is_ok() {}
        drop(tracked);
    };
    engine.statements.spawn_on(life, &engine.threads.foreground);
}

async fn run(engine: &Arc<Engine>, channel: &mut Channel, cpu: &Arc<Share>) -> Result<(), Stop> {
    let message = channel.receive().await.map_err(abandoned)?;
    let decoded = block_in_place(|| Ok((message.body()?, Message::decode(&message.payload)?)));
    let (assignment, (job, query)): (Assignment, (Job, QueryPlan)) =
        decoded.map_err(|error: Ended| Error::Internal(error.to_string()))?;
    let span = tracing::error_span!("task", query = job.query_id, rank = assignment.rank);
    cpu.expect(job.expected_time);
    let life = async {
        tracing::debug!("started");
        let task = Task::prepare(engine, assignment, &job, query, (cpu, channel.ended())).await?;
        let outcome = task.run(channel, job.task, job.write.map(|(order, _)| order)).await;
        let report = task.report();
        let last = if outcome.is_ok() {
            FromExecutor::Last(report)
        } else {
            FromExecutor::Progress(report)
        };
        channel.sender().send(&last);
        outcome
    };
    life.instrument(span).await
}

struct Task {
    cx: StatementContext,
    rank: Rank,
    memory: Arc<QueryPool>,
    cpu: Arc<Share>,
    /// By rank, with none to this executor itself.
    links: Vec<Option<Arc<Link>>>,
    peers: Option<Peers>,
    plan: PhysicalPlan,
    steps: Vec<WatchedNode>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.cx.query.functions.stopped.cancel();
        self.memory.set_claim(None);
    }
}

/// Lets a task's peers in, until it is dropped.
struct Door<'a>(&'a Membership, TaskId);

impl Drop for Door<'_> {
    fn drop(&mut self) {
        self.0.doors.lock().remove(&self.1);
    }
}

fn membership_of(engine: &Engine) -> &Membership {
    engine.membership.as_ref().expect("only a node of a cluster gets tasks")
}

impl Task {
    async fn prepare(
        engine: &Arc<Engine>,
        Assignment { rank, portions }: Assignment,
        job: &Job,
        query: QueryPlan,
        (cpu, stopped): (&Arc<Share>, CancellationToken),
    ) -> Result<Self, Stop> {
        let mut options = QueryOptions::default();
        job.options.iter().try_for_each(|(name, value)| options.set(name, value))?;
        let mut functions = job.caller.context(&options);
        (functions.executor_rank, functions.stopped) = (rank, stopped);
        let of_pool = job.pool_bytes.map(|bytes| engine.admission.budget_of(&job.pool, bytes));
        let budgets = of_pool.into_iter().chain([Arc::clone(&engine.memory)]);
        let memory = Arc::new(QueryPool::new(budgets, Some(job.query_limit_bytes)));
        let cx = StatementContext::with(
            crate::Access::of_server(engine, Arc::default()),
            options,
            functions,
            &memory,
        )?;
        job.spill_ban.iter().for_each(|reason| cx.scratch.forbid(reason.clone()));

        let cluster = &membership_of(engine).cluster;
        let links = job.executors.iter().enumerate().map(|(peer, (id, address))| async move {
            if peer == rank {
                return Ok(None);
            }
            let link = cluster.link_to(id, address).await;
            link.map(Some).map_err(|error| Stop::LostPeer(peer, error.to_string()))
        });
        let links = try_join_all(links).await?;
        let peers = peers_over(&links, (job.task, rank), job.shape, &cx.options, &cx.task)?;
        let plan = block_in_place(|| lower(&cx, job, query, portions, peers.as_ref()))?;
        memory.set_claim(Some(job.claim_bytes));
        let (steps, cpu) = (summary::flatten(&plan.root), Arc::clone(cpu));
        Ok(Self { cx, rank, memory, cpu, links, peers, plan, steps })
    }

    async fn run(
        &self,
        channel: &mut Channel,
        id: TaskId,
        write: Option<WriteOrder>,
    ) -> Result<(), Stop> {
        let (membership, (door, visitors)) =
            (membership_of(&self.cx.engine), mpsc::unbounded_channel());
        membership.doors.lock().insert(id, door);
        let _door = Door(membership, id);
        let coordinator = channel.sender().clone();
        coordinator.send(&FromExecutor::Ready);
        channel.receive().await.map_err(abandoned)?;

        let untaken_bytes = watch::Sender::new(0_usize);
        let produce = async {
            let producing = self.produce(coordinator.clone(), untaken_bytes.clone(), write)?;
            coordinator.send(&FromExecutor::Finished(SpawnedTask::spawn(producing).await??));
            Ok(())
        };
        let serve_peers = async {
            let Some(peers) = &self.peers else { return Ok(()) };
            let send = peers.serve(&self.cx.task).map_err(Stop::from);
            tokio::try_join!(send, hear(peers, visitors), self.watch_links()).map(drop)
        };
        let keep_reporting = async {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                coordinator.send(&FromExecutor::Progress(self.report()));
            }
        };
        let obey = async {
            while let (ToExecutor::More(bytes), _) =
                channel.next::<ToExecutor>().await.map_err(abandoned)?
            {
                untaken_bytes.send_modify(|untaken| *untaken -= bytes);
            }
            Ok(())
        };
        tokio::select! {
            outcome = obey => outcome,
            Err(stop) = try_join(produce, serve_peers) => Err(stop),
            never = keep_reporting => never,
        }
    }

    /// Runs the top of the plan, into files or to the coordinator.
    fn produce(
        &self,
        coordinator: Sender,
        untaken_bytes: watch::Sender<usize>,
        write: Option<WriteOrder>,
    ) -> Result<impl Future<Output = Result<StagedFiles>> + use<>> {
        let Self { cx, rank, .. } = self;
        let streams =
            execute_stream_partitioned(Arc::clone(&self.plan.exec), Arc::clone(&cx.task))?;
        let streams: Vec<_> = streams.into_iter().map(make_cooperative).collect();
        let (storage, memory) = (Arc::clone(&cx.engine.storage), Arc::clone(cx.task.memory_pool()));
        let (options, rank) = (WriteOptions::from(&cx.options), *rank);
        Ok(async move {
            if let Some(order) = write {
                return Ok(storage.stage_part((order, rank), options, streams, memory).await?);
            }
            let (mut batches, mut room) =
                (stream::iter(streams).flatten(), untaken_bytes.subscribe());
            while let Some(batch) = batches.try_next().await? {
                let encoded = encode_batch(&batch)?;
                untaken_bytes.send_modify(|untaken| *untaken += encoded.len());
                coordinator.send_with(&FromExecutor::Rows, encoded);
                room.wait_for(|untaken| *untaken < RESULT_WINDOW_BYTES).await.ok();
            }
            Ok(StagedFiles::default())
        })
    }

    /// Notes may have gone missing on a link that is lost.
    async fn watch_links(&self) -> Result<(), Stop> {
        let links =
            self.links.iter().enumerate().filter_map(|(rank, link)| Some((rank, link.as_ref()?)));
        let mut losses: FuturesUnordered<_> = links
            .map(|(rank, link)| link.lost().map(move |reason| Stop::LostPeer(rank, reason)))
            .collect();
        losses.next().await.map_or(Ok(()), Err)
    }

    fn report(&self) -> Report {
        Report {
            steps: self.steps.iter().map(WatchedNode::figures).collect(),
            scan_ranges: self.cx.query.progress.get(),
            warnings: self.cx.query.functions.warnings(),
            peak_bytes: self.memory.peak_bytes(),
            limit_bytes: Some(self.memory.limit_bytes()),
            was_crowded_out: self.memory.was_crowded_out(),
            cpu_time: self.cpu.used(),
        }
    }
}

fn lower(
    cx: &StatementContext,
    job: &Job,
    mut query: QueryPlan,
    portions: Vec<Portion>,
    peers: Option<&Peers>,
) -> Result<PhysicalPlan> {
    cx.link_plan(&query)?;
    let mut files = HashMap::new();
    for (scan, portion) in query.scans_mut().into_iter().zip(portions) {
        let snapshot = cx.engine.storage.open_portion(portion);
        scan.table = Arc::clone(&snapshot.table);
        files.insert(ScanId::of(scan), snapshot);
    }
    let inputs = planning::Inputs {
        files: &|scan, _| Arc::clone(&files[&ScanId::of(scan)]),
        frequent_values: &|_, column| job.frequent_values.get(&column).cloned().unwrap_or_default(),
        team: Some((job.shape, peers)),
        query_signature: 0,
    };
    let plan = planning::lower(cx, &query, job.write.as_ref().map(|(_, table)| table), inputs)?;
    match plan.fingerprint() == job.fingerprint {
        true => Ok(plan),
        false => Err(Error::Execution(
            "An executor made another plan than its coordinator. Do all nodes run the same build?"
                .to_owned(),
        )),
    }
}

/// Passes the peers' notes to the operators. The coordinator deals with a peer that has failed.
async fn hear(
    peers: &Peers,
    mut visitors: mpsc::UnboundedReceiver<(Rank, Channel)>,
) -> Result<(), Stop> {
    let mut notes = SelectAll::new();
    loop {
        tokio::select! {
            Some((from, channel)) = visitors.recv() => {
                let of_one = stream::unfold(channel, move |mut channel| async move {
                    Some(((from, channel.receive().await.ok()?), channel))
                });
                notes.push(of_one.boxed());
            }
            Some((from, message)) = notes.next() => {
                let note = message.body().map_err(|error| Stop::LostPeer(from, error.to_string()))?;
                peers.receive(from, note, message.payload)?;
            }
            else => return pending().await,
        }
    }
}
