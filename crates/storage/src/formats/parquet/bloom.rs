//! The Bloom filter that a file may keep of a chunk's values.

use std::ops::Range;

use nyala_types::{Type, Value};
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::ColumnChunkMetaData;

use super::page_index::range_in_file;
use super::plain::Layout;
use super::{FileColumn, guarded};

/// Where the filter lies in the file, if the footer gives its place and its length.
pub(crate) fn bloom_range(chunk: &ColumnChunkMetaData, file_bytes: u64) -> Option<Range<u64>> {
    range_in_file(chunk.bloom_filter_offset()?, chunk.bloom_filter_length()?, file_bytes)
}

impl FileColumn {
    /// The bytes that the file would hold for each value, if no other bytes are read as one of them.
    pub fn stored_forms(&self, values: &[Value]) -> Option<Vec<Vec<u8>>> {
        let keeps_number = match self.target {
            Type::Decimal { .. } => self.holds_stored_digits(),
            ref ty => ty.is_integer() || *ty == Type::Date,
        };
        let stored = |value: &Value| {
            let number = match value {
                Value::Int(number) => i128::from(*number),
                Value::Date(days) => i128::from(*days),
                Value::Decimal(digits) => *digits,
                _ => {
                    let is_plain = matches!(self.target, Type::String | Type::Binary);
                    return value.as_bytes().filter(|_| is_plain).map(Vec::from);
                }
            };
            match self.layout {
                Layout::Int32 if keeps_number => {
                    Some(i32::try_from(number).ok()?.to_le_bytes().into())
                }
                Layout::Int64 if keeps_number => {
                    Some(i64::try_from(number).ok()?.to_le_bytes().into())
                }
                _ => None,
            }
        };
        values.iter().map(stored).collect()
    }
}

/// Whether the filter in `bytes` proves that the chunk has none of these stored forms.
pub(crate) fn bloom_excludes(bytes: &[u8], forms: &[Vec<u8>]) -> bool {
    let excludes = || {
        let filter = Sbbf::from_bytes(bytes)?;
        Ok(filter.num_blocks() > 0 && !forms.iter().any(|form| filter.check(form)))
    };
    guarded(excludes).unwrap_or(false)
}
