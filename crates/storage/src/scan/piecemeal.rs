//! Reads a row group that is too large for the query's memory a few pages at a time.

use std::ops::Range;

use datafusion_common::Result;
use datafusion_execution::memory_pool::MemoryReservation;
use parquet::file::metadata::RowGroupMetaData;

use super::Scan;
use super::file::{OpenFile, Source};
use super::range::{DECODER_BYTES, Decoder, Reading};
use crate::formats::parquet::{ChunkDecoder, Pieces};

/// The chunks that a scan has in hand should take one part in so many of the query's memory.
pub(super) const MEMORY_SHARE: usize = 4;
/// A piece is never less than a page, which is usually far more than this.
const MIN_PIECE_BYTES: usize = 4 << 10;

/// A flat column whose chunk is fetched as its rows are reached.
pub(super) struct Piecemeal {
    pub decoder: ChunkDecoder,
    pub pieces: Pieces,
    pub memory: MemoryReservation,
}

impl Scan {
    /// So many partitions can hold their decoders in half of the budget.
    pub fn most_readers(&self, budget_bytes: usize) -> usize {
        let chunks = self.spec.chunk_bytes.iter();
        let each: usize = chunks.map(|&bytes| DECODER_BYTES.min(bytes as usize)).sum();
        (budget_bytes / 2 / each.max(1)).max(1)
    }
}

/// The length of a piece. `None` if all the chunks that are read fit in `allowance` whole.
pub(super) fn piece_bytes(
    file: &OpenFile,
    row_group: &RowGroupMetaData,
    allowance: usize,
) -> Option<usize> {
    let leaves = || file.sources.iter().flat_map(Source::leaves);
    let sizes = leaves().map(|column| row_group.column(column.leaf).compressed_size());
    let total = usize::try_from(sizes.fold(0, i64::saturating_add)).ok()?;
    // A window may straddle two pieces. Round lengths recur, and so are found in the data cache.
    (total > allowance)
        .then(|| 1 << (allowance / leaves().count() / 2).max(MIN_PIECE_BYTES).ilog2())
}

/// Fetches, for those of `slots` that are read so, the pages that hold the rows of `window`.
pub(super) async fn fetch_window(
    reading: &Reading,
    (file, row_group): (&OpenFile, &RowGroupMetaData),
    (decoders, slots): (&mut [Option<Decoder>], &[usize]),
    window: Range<usize>,
) -> Result<()> {
    loop {
        let (mut short, mut ranges, mut held_bytes) = (Vec::new(), Vec::new(), 0);
        for (slot, decoder) in decoders.iter_mut().enumerate() {
            let Some(Decoder::Piecemeal(own)) = decoder else { continue };
            let next = own.pieces.next(window.end).filter(|_| slots.contains(&slot));
            let coming = next.as_ref().map_or(0, |range| (range.end - range.start) as usize);
            own.memory.try_resize(own.decoder.held_bytes() + coming)?;
            held_bytes += own.memory.size();
            if let Some(range) = next {
                short.push((slot, own));
                ranges.push(range);
            }
        }
        reading.metrics.peak_memory.set_max(reading.memory.size() + held_bytes);
        if short.is_empty() {
            return Ok(());
        }
        for ((slot, own), fetched) in
            short.into_iter().zip(reading.read(file.index, &ranges).await?)
        {
            let origin = reading.scan.origin(file.index, slot, &reading.query.functions);
            let column = &file.sources[slot].leaves()[0];
            let chunk = row_group.column(column.leaf);
            let piece = own.pieces.cut(chunk, fetched);
            let appended = own.decoder.append((chunk, column), piece, window.start, origin);
            appended.map_err(|problem| origin.error(problem))?;
        }
        tokio::task::coop::consume_budget().await;
    }
}
