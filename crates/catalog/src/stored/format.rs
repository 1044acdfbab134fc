//! How a file format is stored.

use serde::{Deserialize, Serialize};

use crate::{FileFormat, TextFormat};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredFormat {
    Text(StoredDelimiters),
    Parquet,
    Orc,
    Avro,
    Json,
    Csv,
    Sequence(StoredDelimiters),
    RcText(StoredDelimiters),
    RcBinary,
    #[serde(rename = "hbase")]
    HBase,
    Unsupported(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredDelimiters {
    field_delimiter: u8,
    line_delimiter: u8,
    escape: Option<u8>,
}

impl From<FileFormat> for StoredFormat {
    fn from(format: FileFormat) -> Self {
        let stored = |TextFormat { field_delimiter, line_delimiter, escape }| StoredDelimiters {
            field_delimiter,
            line_delimiter,
            escape,
        };
        match format {
            FileFormat::Text(text) => Self::Text(stored(text)),
            FileFormat::Parquet => Self::Parquet,
            FileFormat::Orc => Self::Orc,
            FileFormat::Avro => Self::Avro,
            FileFormat::Json => Self::Json,
            FileFormat::Csv => Self::Csv,
            FileFormat::Sequence(text) => Self::Sequence(stored(text)),
            FileFormat::RcText(text) => Self::RcText(stored(text)),
            FileFormat::RcBinary => Self::RcBinary,
            FileFormat::HBase => Self::HBase,
            FileFormat::Unsupported(reason) => Self::Unsupported(reason),
        }
    }
}

impl From<StoredFormat> for FileFormat {
    fn from(format: StoredFormat) -> Self {
        let text = |StoredDelimiters { field_delimiter, line_delimiter, escape }| TextFormat {
            field_delimiter,
            line_delimiter,
            escape,
        };
        match format {
            StoredFormat::Text(stored) => Self::Text(text(stored)),
            StoredFormat::Parquet => Self::Parquet,
            StoredFormat::Orc => Self::Orc,
            StoredFormat::Avro => Self::Avro,
            StoredFormat::Json => Self::Json,
            StoredFormat::Csv => Self::Csv,
            StoredFormat::Sequence(stored) => Self::Sequence(text(stored)),
            StoredFormat::RcText(stored) => Self::RcText(text(stored)),
            StoredFormat::RcBinary => Self::RcBinary,
            StoredFormat::HBase => Self::HBase,
            StoredFormat::Unsupported(reason) => Self::Unsupported(reason),
        }
    }
}
