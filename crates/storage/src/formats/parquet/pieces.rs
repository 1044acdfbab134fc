//! Cuts a chunk that is too large to hold into pieces of whole pages, as it is fetched.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parquet::basic::CompressionCodec;
use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::guarded;
use super::pages::page_reader;

/// Fetched beyond the pages, so that the next header tells what to fetch next.
const HEADER_BYTES: usize = 1024;

pub(crate) struct Pieces {
    /// It starts with a page.
    rest: Range<u64>,
    /// Before that page.
    rows: usize,
    usual_bytes: usize,
    next_bytes: usize,
}

impl Pieces {
    /// Of a flat column. A piece is about `usual_bytes` long, or one page if that is longer.
    pub fn new(chunk: Range<u64>, usual_bytes: usize) -> Self {
        Self { rest: chunk, rows: 0, usual_bytes, next_bytes: usual_bytes }
    }

    /// What to fetch next, unless the pieces so far have all the rows before `end_row`.
    pub fn next(&self, end_row: usize) -> Option<Range<u64>> {
        let Range { start, end } = self.rest;
        (self.rows < end_row && start < end).then(|| start..end.min(start + self.next_bytes as u64))
    }

    /// Gives the whole pages among the bytes of [`Self::next`], which may be none.
    pub fn cut(&mut self, chunk: &ColumnChunkMetaData, fetched: Bytes) -> Bytes {
        let left = (self.rest.end - self.rest.start) as usize;
        if fetched.len() >= left {
            self.rest.start = self.rest.end;
            return fetched;
        }
        let headers = Arc::new(Headers { bytes: fetched.clone(), last_start: 0.into() });
        let (mut whole, mut page_bytes) = (0, None);
        // A header that is cut off looks like a corrupt one, which its decoder will report.
        _ = guarded(|| {
            let codec = CompressionCodec::UNCOMPRESSED;
            let mut reader = page_reader(chunk, codec, Arc::clone(&headers), left)?;
            let mut next = reader.peek_next_page();
            while let Some(page) = next? {
                reader.skip_next_page()?;
                next = reader.peek_next_page();
                let end = if let Ok(None) = next { left } else { headers.last_start.load(Relaxed) };
                page_bytes = Some(end - whole);
                if end > fetched.len() {
                    break;
                }
                (whole, self.rows) = (end, self.rows.saturating_add(page.num_levels.unwrap_or(0)));
            }
            Ok(())
        });
        self.rest.start += whole as u64;
        self.next_bytes = match page_bytes {
            Some(bytes) => bytes * (self.usual_bytes / bytes).max(1) + HEADER_BYTES,
            None => 2 * self.next_bytes,
        };
        fetched.slice(..whole)
    }
}

/// The `parquet` crate does not say where a page ends, but for asking for the next header there.
struct Headers {
    bytes: Bytes,
    last_start: AtomicUsize,
}

impl Length for Headers {
    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }
}

impl ChunkReader for Headers {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.last_start.store(start as usize, Relaxed);
        self.bytes.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.bytes.get_bytes(start, length)
    }
}
