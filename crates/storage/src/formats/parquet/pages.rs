//! The pages of one column of one row group, in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::CompressionCodec;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use super::snappy;
use crate::formats::Problem;

pub(super) const MISCOUNTED: &str = "its pages do not hold as many rows as the footer claims";
pub(super) const MISPLACED_DICTIONARY: &str = "a dictionary is out of place";

/// Where the chunk lies in its file.
pub(crate) fn chunk_range(
    chunk: &ColumnChunkMetaData,
    file_bytes: u64,
) -> Result<Range<u64>, Problem> {
    // Writers have put 0 in either offset for a page that is absent.
    let offsets = chunk.dictionary_page_offset().into_iter().chain([chunk.data_page_offset()]);
    let start = offsets.filter(|&offset| offset > 0).min().unwrap_or(0) as u64;
    match u64::try_from(chunk.compressed_size()) {
        Ok(length) if start > 0 && start + length <= file_bytes => Ok(start..start + length),
        _ => Err("the footer places its data outside the file".into()),
    }
}

/// Of `length` bytes of the chunk, which start with a page.
pub(super) fn page_reader<R: ChunkReader>(
    chunk: &ColumnChunkMetaData,
    codec: CompressionCodec,
    bytes: Arc<R>,
    length: usize,
) -> Result<SerializedPageReader<R>, Problem> {
    let at_zero = ColumnChunkMetaData::builder(chunk.column_descr_ptr())
        .set_compression_codec(codec)
        .set_total_compressed_size(length as i64)
        .build()?;
    Ok(SerializedPageReader::new(bytes, &at_zero, 0, None)?)
}

pub(super) struct Pages {
    /// Each with its length.
    pieces: VecDeque<(SerializedPageReader<Bytes>, usize)>,
    /// Asked twice, a reader does not show an empty page at its end again.
    peeked: Option<PageMetadata>,
    /// The readers are then told that nothing is compressed.
    is_snappy: bool,
}

impl Pages {
    /// `bytes` were read from the start of `chunk`.
    pub fn new(chunk: &ColumnChunkMetaData, bytes: Bytes) -> Result<Self, Problem> {
        let is_snappy = chunk.compression_codec() == CompressionCodec::SNAPPY;
        let mut pages = Self { pieces: VecDeque::new(), peeked: None, is_snappy };
        pages.append(chunk, bytes).map(|()| pages)
    }

    /// Those before it must have ended with a page.
    pub fn append(&mut self, chunk: &ColumnChunkMetaData, piece: Bytes) -> Result<(), Problem> {
        let codec =
            if self.is_snappy { CompressionCodec::UNCOMPRESSED } else { chunk.compression_codec() };
        let length = piece.len();
        if length > 0 {
            self.pieces.push_back((page_reader(chunk, codec, Arc::new(piece), length)?, length));
        }
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        self.pieces.iter().map(|(_, length)| length).sum()
    }

    pub fn peek(&mut self) -> Result<Option<PageMetadata>, Problem> {
        while self.peeked.is_none()
            && let Some((reader, _)) = self.pieces.front_mut()
        {
            self.peeked = reader.peek_next_page()?;
            if self.peeked.is_none() {
                self.pieces.pop_front();
            }
        }
        Ok(self.peeked.clone())
    }

    /// The reader of the next page, which the caller must pass.
    fn take_reader(&mut self) -> Result<&mut SerializedPageReader<Bytes>, Problem> {
        self.peek()?;
        self.peeked = None;
        Ok(&mut self.pieces.front_mut().ok_or(MISCOUNTED)?.0)
    }

    pub fn skip(&mut self) -> Result<(), Problem> {
        Ok(self.take_reader()?.skip_next_page()?)
    }

    pub fn read(&mut self) -> Result<Page, Problem> {
        let mut page = self.take_reader()?.get_next_page()?.ok_or(MISCOUNTED)?;
        // The levels of a page of version 2 are never compressed.
        let (bytes, level_bytes) = match &mut page {
            _ if !self.is_snappy => return Ok(page),
            Page::DataPageV2 { is_compressed: false, .. } => return Ok(page),
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
            }
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        };
        if level_bytes < bytes.len() {
            let values = snappy::decompress(&bytes.slice(level_bytes..))?;
            *bytes = match level_bytes {
                0 => values,
                _ => [&bytes[..level_bytes], &values].concat().into(),
            };
        }
        Ok(page)
    }
}
