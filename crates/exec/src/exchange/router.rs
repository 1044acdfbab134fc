//! Decides which executor gets each row.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use datafusion_common::Result;
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_physical_expr::PhysicalExpr;
use nyala_functions::{Number, gather};

use super::{Mail, Parcel, Rank};
use crate::encoding::encode_batch;
use crate::key_words::{hash_codes, mix};
use crate::operator::new_batch;
use crate::retention::batch_bytes;
use crate::spill::Piece;

/// Each message wakes a thread at both ends, which costs as much as moving tens of kilobytes.
const PARCEL_BYTES: usize = 256 << 10;
const MAX_PARCEL_BATCHES: usize = 4;

#[derive(Clone, Debug)]
pub enum Routing {
    /// To the first executor.
    Gather,
    /// To the first executor, which reads each sender's one stream by itself.
    InOrder,
    Broadcast,
    /// Rows with equal keys to the same executor. The keys are scalar.
    Hash {
        keys: Vec<Arc<dyn PhysicalExpr>>,
        hot: HotKeys,
    },
    /// As `Hash`, for one stream of the input. A receiver reads each sender's rows by themselves, so
    /// they keep their order.
    HashInOrder {
        key: Arc<dyn PhysicalExpr>,
        stream: usize,
    },
    /// By the remainder of an INT that is never negative or NULL.
    Remainder(Arc<dyn PhysicalExpr>),
}

/// Values of a lone key that have too many rows for one executor.
#[derive(Clone, Debug)]
pub enum HotKeys {
    None,
    /// Their rows go to each executor in turn.
    Dealt(ArrayRef),
    /// Their rows go to all, so that they meet the dealt ones.
    Copied(ArrayRef),
}

impl Routing {
    pub(super) fn keeps_senders_apart(&self) -> bool {
        matches!(self, Self::InOrder | Self::HashInOrder { .. })
    }

    /// Of so many that the input has.
    pub(super) fn streams_sent(&self, streams: usize) -> std::ops::Range<usize> {
        match *self {
            Self::HashInOrder { stream, .. } => stream..stream + 1,
            _ => 0..streams,
        }
    }

    pub(super) fn receivers(&self, executors: usize) -> usize {
        if matches!(self, Self::Gather | Self::InOrder) { 1 } else { executors }
    }
}

pub(super) struct Router<'a> {
    routing: &'a Routing,
    mail: &'a Mail,
    batch_rows: usize,
    /// In order.
    hot_codes: Vec<u64>,
    next_dealt: Rank,
    /// Rows wait until each executor's part of them is worth sending.
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    memory: MemoryReservation,
}

impl<'a> Router<'a> {
    pub fn new(routing: &'a Routing, mail: &'a Mail, task: &TaskContext) -> Self {
        let mut hot_codes = match routing {
            Routing::Hash { hot: HotKeys::Dealt(keys) | HotKeys::Copied(keys), .. } => {
                hash_codes(std::slice::from_ref(keys), keys.len())
            }
            _ => Vec::new(),
        };
        hot_codes.sort_unstable();
        Self {
            routing,
            mail,
            batch_rows: task.session_config().batch_size(),
            hot_codes,
            next_dealt: mail.rank,
            waiting: Vec::new(),
            waiting_rows: 0,
            memory: MemoryConsumer::new("exchange").register(task.memory_pool()),
        }
    }

    /// What is ready to be sent, given one more batch or the end of the input.
    pub fn route(&mut self, batch: Option<RecordBatch>) -> Result<Vec<(Rank, Parcel)>> {
        let is_over = batch.is_none();
        let batch = batch.filter(|batch| batch.num_rows() > 0);
        match (self.routing, batch) {
            (Routing::Hash { .. } | Routing::HashInOrder { .. } | Routing::Remainder(_), batch) => {
                if let Some(batch) = batch {
                    self.waiting_rows += batch.num_rows();
                    self.memory.grow(batch_bytes(&batch)?);
                    self.waiting.push(batch);
                }
                let (rows, bytes) = (self.waiting_rows, self.memory.size());
                let [rows, bytes] = [rows, bytes].map(|all| all / self.mail.count);
                let parcel_bytes = PARCEL_BYTES.min(self.mail.window_bytes / 8);
                let is_enough = rows * 8 >= self.batch_rows * 3 && bytes >= parcel_bytes
                    || rows >= self.batch_rows * MAX_PARCEL_BATCHES
                    || bytes * 2 >= self.mail.window_bytes;
                if is_over || is_enough { self.scatter() } else { Ok(Vec::new()) }
            }
            (_, None) => Ok(Vec::new()),
            (Routing::Gather | Routing::InOrder, Some(batch)) => {
                Ok(vec![(0, self.parcel_for(0, batch)?)])
            }
            (Routing::Broadcast, Some(batch)) => {
                let encoded = Parcel::Encoded(encode_batch(&batch)?);
                let others = (0..self.mail.count).filter(|rank| *rank != self.mail.rank);
                let own = (self.mail.rank, Parcel::Plain(Piece::Held(batch)));
                Ok(others.map(|rank| (rank, encoded.clone())).chain([own]).collect())
            }
        }
    }

    fn parcel_for(&self, rank: Rank, batch: RecordBatch) -> Result<Parcel> {
        Ok(match rank == self.mail.rank {
            true => Parcel::Plain(Piece::Held(batch)),
            false => Parcel::Encoded(encode_batch(&batch)?),
        })
    }

    fn scatter(&mut self) -> Result<Vec<(Rank, Parcel)>> {
        self.waiting_rows = 0;
        self.memory.free();
        let batch = match &std::mem::take(&mut self.waiting)[..] {
            [] => return Ok(Vec::new()),
            [only] => only.clone(),
            all => concat_batches(all[0].schema_ref(), all)?,
        };
        let mut parcels = Vec::new();
        for (rank, picked) in self.rows_by_rank(&batch)?.into_iter().enumerate() {
            let picked = UInt32Array::from(picked);
            let columns = batch.columns().iter().map(|column| gather(column, &picked));
            let part =
                new_batch(batch.schema_ref(), columns.collect::<Result<_, _>>()?, picked.len())?;
            if part.num_rows() > 0 {
                parcels.push((rank, self.parcel_for(rank, part)?));
            }
        }
        Ok(parcels)
    }

    fn rows_by_rank(&mut self, batch: &RecordBatch) -> Result<Vec<Vec<u32>>> {
        let count = self.mail.count;
        let room = batch.num_rows() / count * 5 / 4;
        let mut rows: Vec<Vec<u32>> = (0..count).map(|_| Vec::with_capacity(room)).collect();
        let evaluate =
            |key: &Arc<dyn PhysicalExpr>| key.evaluate(batch)?.into_array(batch.num_rows());
        match self.routing {
            Routing::Hash { keys, hot } => {
                let keys = keys.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
                self.deal_by_code(&hash_codes(&keys, batch.num_rows()), hot, &mut rows);
            }
            Routing::HashInOrder { key, .. } => {
                let codes = hash_codes(&[evaluate(key)?], batch.num_rows());
                self.deal_by_code(&codes, &HotKeys::None, &mut rows);
            }
            Routing::Remainder(key) => {
                for (row, &number) in (0..).zip(&i32::values(&evaluate(key)?)) {
                    rows[number as usize % count].push(row);
                }
            }
            Routing::Gather | Routing::InOrder | Routing::Broadcast => {
                unreachable!("not scattered")
            }
        }
        Ok(rows)
    }

    fn deal_by_code(&mut self, codes: &[u64], hot: &HotKeys, rows: &mut [Vec<u32>]) {
        let count = rows.len();
        for (row, &code) in (0..).zip(codes) {
            if self.hot_codes.is_empty() || self.hot_codes.binary_search(&code).is_err() {
                rows[owner_of(code, count)].push(row);
            } else if matches!(hot, HotKeys::Copied(_)) {
                rows.iter_mut().for_each(|rows| rows.push(row));
            } else {
                self.next_dealt = (self.next_dealt + 1) % count;
                rows[self.next_dealt].push(row);
            }
        }
    }
}

/// Mixed twice, since the owner divides and indexes its rows by the bits of one mixing.
fn owner_of(code: u64, executors: usize) -> Rank {
    (((mix(mix(code)) >> 32) * executors as u64) >> 32) as usize
}
