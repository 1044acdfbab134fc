//! The rows that wait for a client: in memory, and on disk if the client leaves them there.

use std::collections::VecDeque;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion_physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use nyala_exec::{Piece, Spiller};
use tokio::time::timeout;

use crate::Query;
use crate::statement::StatementContext;

/// A query waits for its client once this many rows or bytes are unfetched.
const MAX_HELD_ROWS: usize = 32_768;
const MAX_HELD_BYTES: usize = 32 << 20;
/// How long a query waits for its client in all, before it spools.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Buffer {
    pieces: VecDeque<Piece>,
    /// Of all the pieces, as they are in memory.
    rows: usize,
    bytes: usize,
}

impl Buffer {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.rows < MAX_HELD_ROWS && self.bytes < MAX_HELD_BYTES
    }

    pub fn push(&mut self, piece: Piece) {
        self.rows += piece.rows();
        self.bytes += piece.size_bytes();
        self.pieces.push_back(piece);
    }

    pub fn pop(&mut self) -> Option<Piece> {
        let piece = self.pieces.pop_front()?;
        self.rows -= piece.rows();
        self.bytes -= piece.size_bytes();
        Some(piece)
    }
}

pub(crate) struct ResultSender<'a> {
    query: &'a Query,
    /// `None` once nothing more may be spooled.
    spiller: Option<Spiller>,
    spoolable_bytes: u64,
    patience: Duration,
}

impl<'a> ResultSender<'a> {
    pub fn new(cx: &StatementContext, query: &'a Query) -> Self {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        Self {
            query,
            spiller: (cx.options.spool_query_results)
                .then(|| Spiller::new(cx.task.runtime_env(), metrics)),
            spoolable_bytes: cx.options.max_spilled_result_spooling_mem.unwrap_or(u64::MAX),
            patience: PATIENCE,
        }
    }

    pub async fn send(&mut self, batch: RecordBatch) {
        let (started, room) =
            (std::time::Instant::now(), self.query.wait_for_buffer(Buffer::has_room));
        let has_room = self.spiller.is_none() || timeout(self.patience, room).await.is_ok();
        self.patience = self.patience.saturating_sub(started.elapsed());
        match if has_room { None } else { self.spool(&batch) } {
            Some(piece) => self.query.push(piece),
            None => self.query.send(batch).await,
        }
    }

    /// A full disk or SCRATCH_LIMIT only ends the spooling, since the client can still be waited for.
    fn spool(&mut self, batch: &RecordBatch) -> Option<Piece> {
        let spilled = self.spiller.as_mut()?.spill(batch);
        let piece = spilled.inspect_err(|error| tracing::debug!(%error, "stopped spooling")).ok();
        let bytes = piece.as_ref().map_or(u64::MAX, |piece| piece.size_bytes() as u64);
        self.spoolable_bytes = self.spoolable_bytes.saturating_sub(bytes);
        if self.spoolable_bytes == 0 {
            self.spiller = None;
        }
        piece
    }
}
