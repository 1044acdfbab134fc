//! What a scan needs of a format other than Parquet.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use nyala_catalog::{FileFormat, Layout, Table};
use nyala_functions::Context;
use nyala_options::ReadOptions;
use nyala_types::{Type, Value};

use super::{Decoded, FormatError, Origin, Problem, Window};
use crate::{DataFile, Result, Storage};

/// One file's bytes, and the memory for reading them.
#[async_trait]
pub(crate) trait Input: Sync {
    fn file(&self) -> &DataFile;

    /// In one request.
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;

    async fn read_one(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read(&[range]).await?.remove(0))
    }

    /// Says what the reader is about to hold in all. Fails if the query cannot have that much.
    fn hold(&self, bytes: usize) -> Result<()>;
}

/// What a scan will read of a file.
pub(crate) struct Wanted<'a> {
    pub storage: &'a Storage,
    pub table: &'a Table,
    /// The file's partition's.
    pub layout: &'a Layout,
    /// Each data column's position in the table, and its type, which may be pruned.
    pub columns: Vec<(usize, &'a Type)>,
    pub context: &'a Context,
    pub options: ReadOptions,
}

impl Wanted<'_> {
    /// How many of the table's columns there are up to the last that is wanted.
    pub fn leading_columns(&self) -> usize {
        self.columns.iter().map(|(position, _)| position + 1).max().unwrap_or(0)
    }

    /// As in Hive, a partition's serde properties come before all those of its table.
    pub fn property(&self, name: &str) -> Option<&str> {
        let own = self.layout.serde_properties.get(name).map(String::as_str);
        own.filter(|_| self.table.partition_key_count > 0).or(self.table.property(name))
    }
}

/// What a file says of one column in one range.
pub(crate) struct Summary {
    /// They enclose every value that will be read, but NULL and NaN.
    pub bounds: Option<(Value, Value)>,
    pub has_nulls: bool,
    pub has_values: bool,
}

/// A file whose header or footer has been read.
pub(crate) trait RangedFile: Send + Sync {
    /// Ranges are read apart, by any thread or node, and have each row once.
    fn range_count(&self) -> usize;

    /// Of the whole file, if it says.
    fn row_count(&self) -> Option<u64> {
        None
    }

    fn summary(&self, _range: usize, _position: usize) -> Option<Summary> {
        None
    }

    /// The bytes that the range's reader will ask for first, if they are worth fetching ahead.
    fn first_read(&self, _file: &DataFile, _range: usize) -> Option<Range<u64>> {
        None
    }

    fn reader(self: Arc<Self>, range: usize) -> Box<dyn WindowReader>;
}

/// Reads one range, a window of rows at a time.
#[async_trait]
pub(crate) trait WindowReader: Send {
    /// Gives the length of the next window, which is zero only at the end.
    async fn advance(&mut self, input: &dyn Input, max_rows: usize) -> Result<usize>;

    /// The selected rows of a wanted column. It is asked at most once for each window, or not at all.
    fn read(&mut self, position: usize, window: Window, origin: Origin)
    -> Result<Decoded, Problem>;

    /// Reports the window's flaws, before its rows are used. Placing them may take more of the file.
    async fn report(&mut self, _input: &dyn Input, _context: &Context) -> Result<()> {
        Ok(())
    }
}

pub(crate) async fn open(input: &dyn Input, wanted: Wanted<'_>) -> Result<Arc<dyn RangedFile>> {
    let refuse = |problem| Err(FormatError::file(&input.file().url, problem).into());
    match &wanted.layout.format {
        FileFormat::Text(_) | FileFormat::Csv | FileFormat::Json => {
            super::text::open(input.file(), &wanted)
        }
        FileFormat::Sequence(format) => super::hadoop::open_sequence(input, &wanted, format).await,
        FileFormat::RcText(format) => super::hadoop::open_rc(input, &wanted, Some(format)).await,
        FileFormat::RcBinary => super::hadoop::open_rc(input, &wanted, None).await,
        FileFormat::Orc => super::orc::open(input, wanted).await,
        FileFormat::Avro => super::avro::open(input, wanted).await,
        FileFormat::HBase => refuse("its rows are in HBase".to_owned()),
        FileFormat::Unsupported(reason) => refuse(format!("its partition {reason}")),
        FileFormat::Parquet => refuse("Parquet is not read in windows".to_owned()),
    }
}
