//! Files of lines: Hive's delimited text, quoted CSV and JSON.

mod csv;
mod delimited;
mod dialect;
mod events;
mod grid;
mod json;
mod number;
mod reader;
mod split;
mod stream;
mod values;
mod writer;

use std::sync::Arc;

pub(crate) use delimited::Delimited;
pub(crate) use dialect::Dialect;
pub use events::{Events, decode_events};
use nyala_catalog::{FileFormat, TextFormat};
pub(crate) use reader::LineParser;
pub(crate) use split::SPLIT_BYTES;
pub(crate) use stream::TextStream;
pub(crate) use values::{Texts, parse_texts};
pub(crate) use writer::TextWriter;

use self::csv::Csv;
use self::json::JsonLines;
use self::reader::LineFile;
use super::reader::{RangedFile, Wanted};
use super::{FormatError, Problem};
use crate::{DataFile, Result};

pub(super) fn open(file: &DataFile, wanted: &Wanted) -> Result<Arc<dyn RangedFile>> {
    Ok(open_lines(file, wanted).map_err(|problem| FormatError::file(&file.url, problem))?)
}

fn open_lines(file: &DataFile, wanted: &Wanted) -> Result<Arc<dyn RangedFile>, Problem> {
    if let FileFormat::Text(format) = &wanted.layout.format {
        let dialect = Dialect::new(format, wanted.table)?;
        let parser = Delimited::new(&dialect, wanted.leading_columns());
        return LineFile::open(file, dialect, parser);
    }
    let dialect = Dialect::new(&TextFormat::default(), wanted.table)?;
    match wanted.layout.format {
        FileFormat::Csv => LineFile::open(file, dialect, Csv::new(wanted)?),
        _ => LineFile::open(file, dialect, JsonLines::new(wanted)?),
    }
}
