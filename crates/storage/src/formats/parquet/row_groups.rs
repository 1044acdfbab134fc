//! Encodes batches into row groups.
//!
//! Arrow's column writers do not write INT96. They are given twelve fixed bytes in its place, which
//! make the same pages, and each such chunk is then relabelled.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Type as Physical;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type as Node};

const ROW_GROUP_BYTES: usize = 64 << 20;
pub(super) const INT96_BYTES: i32 = 12;

pub(super) struct RowGroupWriter {
    pub file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    /// One for each leaf, while there are rows.
    chunks: Vec<ArrowColumnWriter>,
    rows: usize,
    max_rows: usize,
}

impl RowGroupWriter {
    pub fn new(
        root: Arc<Node>,
        schema: SchemaRef,
        mut properties: WriterPropertiesBuilder,
        max_rows: usize,
    ) -> Result<Self> {
        for leaf in SchemaDescriptor::new(Arc::clone(&root)).columns() {
            if leaf.physical_type() == Physical::INT96 {
                let (path, none) = (leaf.path().clone(), EnabledStatistics::None);
                properties = properties.set_column_statistics_enabled(path, none);
            }
        }
        let properties = Arc::new(properties.build());
        let stand_in =
            SerializedFileWriter::new(Vec::new(), without_int96(&root)?, Arc::clone(&properties))?;
        Ok(Self {
            file: SerializedFileWriter::new(Vec::new(), root, properties)?,
            factory: ArrowRowGroupWriterFactory::new(&stand_in, schema),
            chunks: Vec::new(),
            rows: 0,
            max_rows,
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            if self.rows == 0 {
                self.chunks =
                    self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
            }
            let rows = batch.slice(start, self.room().min(batch.num_rows() - start));
            let mut chunks = self.chunks.iter_mut();
            for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
                for (leaf, chunk) in compute_leaves(field, column)?.iter().zip(&mut chunks) {
                    chunk.write(leaf)?;
                }
            }
            start += rows.num_rows();
            self.rows += rows.num_rows();
            if self.room() == 0 {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// How many more rows fit in the row group, if they are like those so far.
    fn room(&self) -> usize {
        let bytes = self.pending_bytes();
        let row_bytes = bytes.checked_div(self.rows).unwrap_or(0).max(1);
        (ROW_GROUP_BYTES.saturating_sub(bytes) / row_bytes).min(self.max_rows - self.rows)
    }

    pub fn memory_bytes(&self) -> usize {
        self.chunks.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    /// About what the unwritten rows will take in the file.
    pub fn pending_bytes(&self) -> usize {
        self.chunks.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }

    pub fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let leaves = self.file.schema_descr().columns().to_vec();
        let mut row_group = self.file.next_row_group()?;
        for (chunk, leaf) in self.chunks.drain(..).zip(leaves) {
            let mut chunk = chunk.close()?;
            if leaf.physical_type() == Physical::INT96 {
                chunk.close_mut().metadata = relabelled(&chunk.close().metadata, leaf)?;
            }
            chunk.append_to_row_group(&mut row_group)?;
        }
        row_group.close().map(drop)
    }
}

fn without_int96(node: &Arc<Node>) -> Result<Arc<Node>> {
    Ok(Arc::new(match &**node {
        Node::GroupType { basic_info, fields } => Node::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(without_int96).collect::<Result<_>>()?,
        },
        Node::PrimitiveType { physical_type: Physical::INT96, basic_info, .. } => {
            Node::primitive_type_builder(node.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(INT96_BYTES)
                .with_repetition(basic_info.repetition())
                .build()?
        }
        Node::PrimitiveType { .. } => return Ok(Arc::clone(node)),
    }))
}

fn relabelled(chunk: &ColumnChunkMetaData, leaf: ColumnDescPtr) -> Result<ColumnChunkMetaData> {
    ColumnChunkMetaData::builder(leaf)
        .set_compression_codec(chunk.compression_codec())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_num_values(chunk.num_values())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .build()
}
