//! The file formats: bytes to arrays, and arrays to bytes.
//!
//! Formats know nothing of predicates or of where files live. A scan hands them bytes and says which
//! rows of which column it wants.

mod avro;
mod binary;
mod cells;
mod clock;
mod codec;
mod hadoop;
pub(crate) mod orc;
pub(crate) mod parquet;
mod problem;
pub(crate) mod reader;
mod stored;
pub(crate) mod text;
mod window;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use nyala_catalog::{FileFormat, Table};
use nyala_functions::{Context, Vector, cast_kernel};
use nyala_types::Type;
pub use problem::FormatError;
pub(crate) use problem::{Flaw, FlawKind, Origin, Problem, warn_again};
pub(crate) use window::{Decoded, Window};

use self::parquet::ParquetWriter;
use self::text::TextWriter;
use crate::{Result, WriteOptions};

/// Encodes one data file, whose bytes the caller stores as they become ready.
pub(crate) enum FileWriter {
    Parquet(Box<ParquetWriter>),
    Text(TextWriter),
}

impl FileWriter {
    pub fn new(format: &FileFormat, table: &Arc<Table>, options: &WriteOptions) -> Result<Self> {
        if *format != FileFormat::Parquet
            && let Some(column) = table.data_columns().iter().find(|column| column.ty.is_nested())
        {
            let problem = format!("{} values need a table that is STORED AS PARQUET", column.ty);
            return Err(FormatError::unwritable(column, problem).into());
        }
        Ok(match format {
            FileFormat::Parquet => Self::Parquet(Box::new(ParquetWriter::new(table, options)?)),
            FileFormat::Text(format) => Self::Text(TextWriter::new(format, table)?),
            other => {
                let format = if *other == FileFormat::Csv { "quoted CSV" } else { other.keyword() };
                let problem = format!("{format} is only read. Use PARQUET or TEXTFILE");
                return Err(FormatError::Table { table: table.name.clone(), problem }.into());
            }
        })
    }

    /// `batch` holds the table's data columns.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Parquet(writer) => Ok(writer.write(batch)?),
            Self::Text(writer) => Ok(writer.write(batch)?),
        }
    }

    /// How many more rows it can take.
    pub fn room(&self) -> usize {
        match self {
            Self::Parquet(writer) => writer.room(),
            Self::Text(_) => usize::MAX,
        }
    }

    /// What it holds of rows whose bytes are not yet ready.
    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Parquet(writer) => writer.memory_bytes(),
            Self::Text(_) => 0,
        }
    }

    /// Makes the bytes of all its rows ready, if that is at least so many more.
    pub fn flush_if_holding(&mut self, bytes: usize) -> Result<()> {
        match self {
            Self::Parquet(writer) => {
                Ok(writer.flush_if_holding(bytes).map_err(FormatError::from)?)
            }
            Self::Text(_) => Ok(()),
        }
    }

    /// The bytes that are ready, and follow those taken before.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        match self {
            Self::Parquet(writer) => writer.take_bytes(),
            Self::Text(writer) => writer.take_bytes(),
        }
    }

    /// About how large the file would be if it were finished now.
    pub fn size_bytes(&self) -> u64 {
        match self {
            Self::Parquet(writer) => writer.size_bytes(),
            Self::Text(writer) => writer.size_bytes(),
        }
    }

    /// The rest of the file.
    pub fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Parquet(writer) => Ok(writer.finish().map_err(FormatError::from)?),
            Self::Text(writer) => Ok(writer.finish()),
        }
    }
}

/// Gives strings the type `ty`: CHAR is padded, VARCHAR is cut, and so on, exactly as by CAST.
fn cast_strings(strings: ArrayRef, ty: &Type, context: &Context) -> Result<ArrayRef, Problem> {
    if matches!(ty, Type::String | Type::Binary) {
        return Ok(strings);
    }
    let rows = strings.len();
    Ok(cast_kernel(&Type::String, ty, context)?(&[Vector::Column(strings)], rows)?)
}
