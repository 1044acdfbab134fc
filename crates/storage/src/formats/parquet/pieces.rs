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
/// A header that cannot be read from so many bytes is taken to be corrupt.
const MAX_HEADER_BYTES: usize = 1 << 20;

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
        match page_bytes {
            Some(bytes) => {
                self.next_bytes = bytes * (self.usual_bytes / bytes).max(1) + HEADER_BYTES;
            }
            None if fetched.len() < MAX_HEADER_BYTES => self.next_bytes *= 2,
            None => {
                self.rest.start = self.rest.end;
                return fetched;
            }
        }
        self.rest.start += whole as u64;
        // A slice keeps all of its buffer, of which only the piece is counted.
        match fetched.len() - whole > whole / 8 {
            true => Bytes::copy_from_slice(&fetched[..whole]),
            false => fetched.slice(..whole),
        }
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

#[cfg(test)]
mod tests {
    use parquet::basic::Encoding;
    use parquet::column::page::{CompressedPage, Page, PageWriter};
    use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
    use parquet::schema::parser::parse_message_type;
    use parquet::schema::types::SchemaDescriptor;

    use super::super::pages::Pages;
    use super::*;

    fn chunk() -> ColumnChunkMetaData {
        let schema = parse_message_type("message m { required int32 a; }").unwrap();
        let column = SchemaDescriptor::new(Arc::new(schema)).column(0);
        ColumnChunkMetaData::builder(column).build().unwrap()
    }

    fn pages_of(row_counts: &[usize]) -> Bytes {
        let mut sink = TrackedWrite::new(Vec::new());
        for &rows in row_counts {
            let page = Page::DataPage {
                buf: vec![7; 4 * rows].into(),
                num_values: rows as u32,
                encoding: Encoding::PLAIN,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            let page = CompressedPage::new(page, 4 * rows);
            SerializedPageWriter::new(&mut sink).write_page(page).unwrap();
        }
        sink.into_inner().unwrap().into()
    }

    fn in_pieces(bytes: &Bytes, usual_bytes: usize) -> Pages {
        let chunk = chunk();
        let mut pieces = Pieces::new(0..bytes.len() as u64, usual_bytes);
        let mut pages = Pages::new(&chunk, Bytes::new()).unwrap();
        while let Some(range) = pieces.next(usize::MAX) {
            let fetched = bytes.slice(range.start as usize..range.end as usize);
            pages.append(&chunk, pieces.cut(&chunk, fetched)).unwrap();
        }
        pages
    }

    #[test]
    fn no_page_is_lost_where_a_piece_ends_with_an_empty_one() {
        let bytes = pages_of(&[0, 100, 0, 2000, 0, 0, 3000, 1, 0, 4000, 0]);
        for usual_bytes in [8, 100, 500, 4096, 9000, 20_000, 100_000] {
            let (mut pages, mut row_counts) = (in_pieces(&bytes, usual_bytes), Vec::new());
            while let Some(header) = pages.peek().unwrap() {
                match header.num_levels {
                    Some(0) => pages.skip().unwrap(),
                    _ => row_counts.push(pages.read().unwrap().num_values()),
                }
            }
            assert_eq!(row_counts, [100, 2000, 3000, 1, 4000], "in pieces of {usual_bytes}");
        }
    }

    #[test]
    fn a_corrupt_header_is_reported_without_fetching_the_rest() {
        let mut pages = in_pieces(&vec![0xff; 4 * MAX_HEADER_BYTES].into(), 4096);
        assert_eq!(pages.held_bytes(), MAX_HEADER_BYTES);
        assert!(pages.peek().is_err());
    }
}
