//! Parquet.
//!
//! The `parquet` crate parses footers and page headers, decompresses all but Snappy, and writes.
//! The values are decoded here, because a scan needs what its Arrow reader does not offer: single rows
//! picked out of a page, dictionary keys left as keys, Impala's types in one step, and strings that
//! are not UTF-8.

mod bloom;
mod chunk;
mod conversion;
mod dictionary_sample;
mod footer;
mod hybrid;
mod key_index;
mod nested;
mod page;
mod page_index;
mod pages;
mod pieces;
mod plain;
mod row_groups;
mod schema;
mod snappy;
mod sorting;
mod transcode;
mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use bloom::{bloom_excludes, bloom_range};
pub(crate) use chunk::ChunkDecoder;
pub(crate) use conversion::FileColumn;
pub(crate) use dictionary_sample::{DictionarySample, dictionary_range};
pub(crate) use footer::{Footer, first_rows_of, read_footer};
pub use key_index::MAX_INDEXED_ROWS;
pub(crate) use key_index::{IndexEntry, KeyIndex};
pub(crate) use nested::{LeafDecoder, NestedColumn};
pub(crate) use page_index::{indexed_pages, page_index_ranges};
pub(crate) use pages::chunk_range;
pub(crate) use pieces::Pieces;
pub(crate) use schema::table_columns;
pub(crate) use sorting::{StatedOrder, stated_order};
pub(crate) use writer::ParquetWriter;

use super::Problem;

/// Runs code that calls a library that panics on some corrupt input.
pub(super) fn guarded<T>(read: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err("the file is corrupt".into()))
}
