//! The coordinator's side of a plan that runs on executors. Dropping it stops them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use nyala_admission::Grant;
use nyala_cluster::{Channel, Cluster, Ended, Executor, Message, Piece, Sender, place};
use nyala_exec::{Rank, decode_batch};
use nyala_physical::Division;
use nyala_storage::{Portion, StagedFiles, WriteOrder};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, block_in_place};

use super::messages::{Assignment, FromExecutor, Job, Report, Reports, ToExecutor};
use super::task::RESULT_WINDOW_BYTES;
use super::{Service, Shape};
use crate::error::Interruption;
use crate::planning::{Lowered, Planned};
use crate::session::Caller;
use crate::statement::StatementContext;
use crate::{Error, Query, Result};

type Event = (Rank, Result<(FromExecutor, Bytes), Ended>);

pub(crate) struct Dispatch {
    query: Arc<Query>,
    cluster: Arc<Cluster>,
    executors: Vec<Executor>,
    senders: Vec<Sender>,
    /// By rank: the bytes of rows that were taken since it last heard.
    uncredited_bytes: Vec<usize>,
    events: mpsc::UnboundedReceiver<Event>,
    reports: Reports,
    /// Of each executor that has finished.
    staged: Vec<StagedFiles>,
    has_started: bool,
    _listeners: JoinSet<()>,
}

impl Dispatch {
    /// Returns once all the executors are running the plan.
    pub async fn start(
        cx: &StatementContext,
        query: &Arc<Query>,
        (planned, lowered): (&Planned, &Lowered),
        (executors, shape, grant): (&[Executor], Shape, &Grant),
        write: Option<WriteOrder>,
    ) -> Result<Self> {
        let membership = cx.engine.membership.as_ref().expect("only a cluster has executors");
        let nodes = || executors.iter().map(|executor| &executor.node);
        let job = Job {
            task: rand::random(),
            query_id: query.id().to_string(),
            caller: Caller::of(&query.origin.functions),
            options: cx
                .options
                .changes()
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect(),
            executors: nodes().map(|node| (node.id.clone(), node.address.clone())).collect(),
            shape,
            frequent_values: lowered.frequent_values.clone(),
            fingerprint: lowered.plan.fingerprint(),
            pool: query
                .origin
                .placement
                .as_ref()
                .map(|place| place.pool.clone())
                .unwrap_or_default(),
            pool_bytes: grant.pool_bytes,
            claim_bytes: grant.claim_bytes,
            query_limit_bytes: query.pool.own_limit_bytes(),
            spill_ban: cx.scratch.ban().map(str::to_owned),
            expected_time: query.expected_time() / executors.len() as u32,
            write: write.zip(planned.target.as_ref().map(|table| table.outline_with(Vec::new()))),
        };
        let addresses: Vec<_> = nodes().map(|node| node.address.as_str()).collect();
        query.note_admission("Executor Group", &grant.group);
        query.note_admission("Executors", addresses.join(", "));
        let (payload, portions) = block_in_place(|| {
            (Message::encode(&(job, &planned.query)), divide(planned, lowered, &addresses))
        });

        let reports = Reports::new(vec![Report::default(); executors.len()].into());
        query.watch_executors(Arc::clone(&reports));
        let ((forward, events), mut listeners, mut senders) =
            (mpsc::unbounded_channel(), JoinSet::new(), Vec::new());
        for (rank, (executor, portions)) in executors.iter().zip(portions).enumerate() {
            let channel = executor.link.open();
            channel.sender().send(&Service::Task);
            channel.sender().send_with(&Assignment { rank, portions }, payload.clone());
            senders.push(channel.sender().clone());
            listeners.spawn(listen(
                rank,
                channel,
                forward.clone(),
                Arc::clone(&reports),
                Arc::clone(&cx.query),
            ));
        }
        let mut dispatch = Self {
            query: Arc::clone(query),
            cluster: Arc::clone(&membership.cluster),
            executors: executors.to_vec(),
            senders,
            uncredited_bytes: vec![0; executors.len()],
            events,
            reports,
            staged: Vec::new(),
            has_started: false,
            _listeners: listeners,
        };
        for _ready in executors {
            dispatch.next_message().await?;
        }
        dispatch.senders.iter().for_each(|sender| sender.send(&ToExecutor::Go));
        dispatch.has_started = true;
        query.note("Executors started");
        Ok(dispatch)
    }

    /// `None` once every executor has finished.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.staged.len() < self.executors.len() {
            match self.next_message().await? {
                (rank, FromExecutor::Rows, payload) => {
                    let owed = &mut self.uncredited_bytes[rank];
                    *owed += payload.len();
                    if *owed >= RESULT_WINDOW_BYTES / 4 {
                        self.senders[rank].send(&ToExecutor::More(std::mem::take(owed)));
                    }
                    return Ok(Some(decode_batch(payload)?));
                }
                (_, FromExecutor::Finished(files), _) => self.staged.push(files),
                _ => return Err(Error::Internal("an executor spoke out of turn".to_owned())),
            }
        }
        Ok(None)
    }

    /// Waits for the end, and gives the files that were written.
    pub async fn finish(mut self) -> Result<Vec<StagedFiles>> {
        while self.next_batch().await?.is_some() {}
        self.senders.iter().for_each(|sender| sender.send(&ToExecutor::Report));
        // Each listener ends with its executor's last word. One that fails now costs only figures.
        while self.events.recv().await.is_some() {}
        Ok(std::mem::take(&mut self.staged))
    }

    async fn next_message(&mut self) -> Result<(Rank, FromExecutor, Bytes)> {
        let ended = || Error::Internal("all executors have ended too early".to_owned());
        let (rank, event) = self.events.recv().await.ok_or_else(ended)?;
        match event {
            Ok((FromExecutor::Failed(error), _)) => {
                Err(error.on_executor(&self.executors[rank].node.address))
            }
            Ok((FromExecutor::LostPeer(peer, reason), _)) => {
                let witness = &self.executors[rank].node.address;
                Err(self.lose(peer, &format!("{reason}, as seen from {witness}")))
            }
            Ok((FromExecutor::Draining, _)) => {
                let node = &self.executors[rank].node;
                self.cluster.note_draining(&node.id);
                Err(Error::Interrupted(
                    Interruption::NotStarted,
                    format!("The executor {} is draining", node.address),
                ))
            }
            Ok((message, payload)) => Ok((rank, message, payload)),
            Err(ended) => Err(self.lose(rank, &ended.to_string())),
        }
    }

    fn lose(&self, rank: Rank, reason: &str) -> Error {
        let node = &self.executors[rank].node;
        self.cluster.avoid(&node.id, reason);
        let kind =
            if self.has_started { Interruption::ExecutorLost } else { Interruption::NotStarted };
        Error::Interrupted(kind, format!("Lost the executor {}: {reason}", node.address))
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        for report in self.reports.lock().iter() {
            self.query.cpu.add_elsewhere(report.cpu_time);
            self.query.pool.note_elsewhere(
                report.peak_bytes,
                report.limit_bytes,
                report.was_crowded_out,
            );
        }
    }
}

/// Takes in reports even while the dispatch waits for the client.
async fn listen(
    rank: Rank,
    mut channel: Channel,
    events: mpsc::UnboundedSender<Event>,
    reports: Reports,
    query: Arc<nyala_exec::QueryContext>,
) {
    let take_in = |report: Report| {
        report.warnings.iter().for_each(|warning| query.functions.warn(warning));
        reports.lock()[rank] = report;
    };
    loop {
        match channel.next().await {
            Ok((FromExecutor::Progress(report), _)) => take_in(report),
            Ok((FromExecutor::Last(report), _)) => return take_in(report),
            event => {
                let is_over = !event.as_ref().is_ok_and(|(message, _)| message.has_sequel());
                if events.send((rank, event)).is_err() || is_over {
                    return;
                }
            }
        }
    }
}

/// For each executor, its portion of each scan.
fn divide(planned: &Planned, lowered: &Lowered, addresses: &[&str]) -> Vec<Vec<Portion>> {
    let mut portions: Vec<_> = addresses.iter().map(|_| Vec::new()).collect();
    for scan in &planned.scans {
        let mut files = vec![Vec::new(); addresses.len()];
        match lowered.divisions.get(&scan.id) {
            Some(Division::Pieces) => {
                let all = scan.files.pieces(&scan.statistics);
                let pieces = all.iter().map(|file| {
                    Piece::new((&file.url, file.part), file.bytes / file.part.count as u64)
                });
                let owners = place(&Vec::from_iter(pieces), addresses);
                all.into_iter().zip(owners).for_each(|(file, owner)| files[owner].push(file));
            }
            Some(Division::Buckets) => {
                for file in &scan.files.files {
                    let bucket = file.bucket.expect("such a scan has only files of known buckets");
                    files[bucket.number as usize % addresses.len()].push(file.clone());
                }
            }
            Some(Division::Ranges) => files.fill(scan.files.files.clone()),
            Some(Division::AllOnFirst) | None => files[0].clone_from(&scan.files.files),
        }
        portions
            .iter_mut()
            .zip(files)
            .for_each(|(portions, files)| portions.push(scan.files.portion(files)));
    }
    portions
}
