//! The pages of one column of one row group, in order.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::CompressionCodec;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::snappy;
use crate::formats::Problem;

pub(super) const MISCOUNTED: &str = "its pages do not hold as many rows as the footer claims";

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

pub(super) struct Pages {
    reader: SerializedPageReader<Bytes>,
    /// The reader is then told that nothing is compressed.
    is_snappy: bool,
}

impl Pages {
    /// `bytes` were read from the start of `chunk`.
    pub fn new(chunk: &ColumnChunkMetaData, bytes: Bytes) -> Result<Self, Problem> {
        let is_snappy = chunk.compression_codec() == CompressionCodec::SNAPPY;
        let codec =
            if is_snappy { CompressionCodec::UNCOMPRESSED } else { chunk.compression_codec() };
        let at_zero = ColumnChunkMetaData::builder(chunk.column_descr_ptr())
            .set_compression_codec(codec)
            .set_total_compressed_size(bytes.len() as i64)
            .build()?;
        Ok(Self {
            reader: SerializedPageReader::new(Arc::new(bytes), &at_zero, 0, None)?,
            is_snappy,
        })
    }

    pub fn peek(&mut self) -> Result<Option<PageMetadata>, Problem> {
        Ok(self.reader.peek_next_page()?)
    }

    pub fn skip(&mut self) -> Result<(), Problem> {
        Ok(self.reader.skip_next_page()?)
    }

    pub fn read(&mut self) -> Result<Page, Problem> {
        let mut page = self.reader.get_next_page()?.ok_or(MISCOUNTED)?;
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
