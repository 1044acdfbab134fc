//! The bounds and NULL counts of a chunk's pages, which a file may keep beside its footer.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::data_type::AsBytes;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
    RowGroupMetaData,
};
use parquet::file::page_index::column_index::{ColumnIndexMetaData, PrimitiveColumnIndex};
use parquet::schema::types::{SchemaDescriptor, Type as Node};

use super::guarded;
use crate::formats::Problem;

pub(crate) struct IndexedPage {
    pub rows: Range<usize>,
    pub null_count: Option<u64>,
    /// Encoded as a chunk's statistics are.
    pub bounds: Option<[Vec<u8>; 2]>,
}

/// Where the column index and the offset index lie in the file, if the chunk has both.
pub(crate) fn page_index_ranges(
    chunk: &ColumnChunkMetaData,
    file_bytes: u64,
) -> Option<[Range<u64>; 2]> {
    Some([
        range_in_file(chunk.column_index_offset()?, chunk.column_index_length()?, file_bytes)?,
        range_in_file(chunk.offset_index_offset()?, chunk.offset_index_length()?, file_bytes)?,
    ])
}

pub(super) fn range_in_file(offset: i64, length: i32, file_bytes: u64) -> Option<Range<u64>> {
    let start = u64::try_from(offset).ok()?;
    let end = start + u64::try_from(length).ok()?;
    (start < end && end <= file_bytes).then_some(start..end)
}

/// `indexes` are the bytes of [`page_index_ranges`]. `None` if they are unreadable, or do not
/// describe `rows` rows: the pages themselves may still be sound.
pub(crate) fn indexed_pages(
    chunk: &ColumnChunkMetaData,
    indexes: &[Bytes],
    rows: usize,
) -> Option<Vec<IndexedPage>> {
    let footer = guarded(|| decode(chunk, indexes)).ok()?;
    let statistics = footer.column_index()?.first()?.first()?;
    let locations = footer.offset_index()?.first()?.first()?.page_locations();
    let starts = locations.iter().map(|page| usize::try_from(page.first_row_index).ok());
    let edges: Vec<usize> = starts.chain([Some(rows)]).collect::<Option<_>>()?;
    let is_sound = !matches!(statistics, ColumnIndexMetaData::NONE)
        && statistics.num_pages() == locations.len() as u64
        && statistics.null_counts().is_none_or(|counts| counts.len() == locations.len())
        && edges[0] == 0
        && edges.is_sorted();
    let page = |(page, edges): (usize, &[usize])| IndexedPage {
        rows: edges[0]..edges[1],
        null_count: statistics.null_count(page).and_then(|count| count.try_into().ok()),
        bounds: bounds(statistics, page),
    };
    is_sound.then(|| edges.windows(2).enumerate().map(page).collect())
}

/// The `parquet` crate reads only the indexes of a whole file, so it is shown a file of one chunk.
fn decode(chunk: &ColumnChunkMetaData, indexes: &[Bytes]) -> Result<ParquetMetaData, Problem> {
    let leaf = vec![chunk.column_descr().self_type_ptr()];
    let root = Node::group_type_builder("").with_fields(leaf).build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
    let chunk = ColumnChunkMetaData::builder(schema.column(0))
        .set_column_index_offset(Some(0))
        .set_column_index_length(Some(indexes[0].len() as i32))
        .set_offset_index_offset(Some(indexes[0].len() as i64))
        .set_offset_index_length(Some(indexes[1].len() as i32))
        .build()?;
    let group = RowGroupMetaData::builder(schema.clone()).add_column_metadata(chunk).build()?;
    let file = FileMetaData::new(1, 0, None, None, schema, None);
    let mut reader =
        ParquetMetaDataReader::new_with_metadata(ParquetMetaData::new(file, vec![group]))
            .with_page_index_policy(PageIndexPolicy::Required);
    // It expects a footer after them.
    reader.read_page_indexes(&Bytes::from([&indexes[0][..], &indexes[1], &[0]].concat()))?;
    Ok(reader.finish()?)
}

fn bounds(statistics: &ColumnIndexMetaData, page: usize) -> Option<[Vec<u8>; 2]> {
    fn of<T: AsBytes>(index: &PrimitiveColumnIndex<T>, page: usize) -> Option<[Vec<u8>; 2]> {
        Some([index.min_value(page)?, index.max_value(page)?].map(|bound| bound.as_bytes().into()))
    }
    match statistics {
        ColumnIndexMetaData::BOOLEAN(index) => of(index, page),
        ColumnIndexMetaData::INT32(index) => of(index, page),
        ColumnIndexMetaData::INT64(index) => of(index, page),
        ColumnIndexMetaData::FLOAT(index) => of(index, page),
        ColumnIndexMetaData::DOUBLE(index) => of(index, page),
        ColumnIndexMetaData::BYTE_ARRAY(index)
        | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => {
            Some([index.min_value(page)?.into(), index.max_value(page)?.into()])
        }
        ColumnIndexMetaData::NONE | ColumnIndexMetaData::INT96(_) => None,
    }
}
