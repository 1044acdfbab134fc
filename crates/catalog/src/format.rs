//! The formats of data files, and their names in SQL and in Hive.

use serde::{Deserialize, Serialize};

const TEXT_INPUT: &str = "org.apache.hadoop.mapred.TextInputFormat";
const TEXT_OUTPUT: &str = "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat";
const TEXT_SERDE: &str = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe";
const RC_INPUT: &str = "org.apache.hadoop.hive.ql.io.RCFileInputFormat";
const RC_OUTPUT: &str = "org.apache.hadoop.hive.ql.io.RCFileOutputFormat";

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum FileFormat {
    Text(TextFormat),
    Parquet,
    Orc,
    Avro,
    /// An object on each line.
    Json,
    /// Text with quotes. Its characters are serde properties.
    Csv,
    /// A SequenceFile whose values are lines of text.
    Sequence(TextFormat),
    /// An RCFile whose cells are text.
    RcText(TextFormat),
    RcBinary,
    /// Of a table that has no files, as its rows are in HBase.
    HBase,
    /// Of a table that is only listed. The reason follows "it".
    Unsupported(String),
}

impl Default for FileFormat {
    fn default() -> Self {
        Self::Text(TextFormat::default())
    }
}

/// Hive's delimited text. The null marker and header lines are table properties.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct TextFormat {
    pub field_delimiter: u8,
    pub line_delimiter: u8,
    pub escape: Option<u8>,
}

impl Default for TextFormat {
    fn default() -> Self {
        Self { field_delimiter: 1, line_delimiter: b'\n', escape: None }
    }
}

/// The Java classes by which Hive knows a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HiveClasses<'a> {
    pub serde: &'a str,
    pub input: &'a str,
    pub output: &'a str,
}

impl FileFormat {
    /// As SHOW TABLE STATS gives it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Text(_) | Self::Csv => "TEXT",
            Self::Parquet => "PARQUET",
            Self::Orc => "ORC",
            Self::Avro => "AVRO",
            Self::Json => "JSON",
            Self::Sequence(_) => "SEQUENCE_FILE",
            Self::RcText(_) | Self::RcBinary => "RC_FILE",
            Self::HBase => "HBASE",
            Self::Unsupported(_) => "UNSUPPORTED",
        }
    }

    /// What follows STORED AS.
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Text(_) | Self::Csv => "TEXTFILE",
            Self::Json => "JSONFILE",
            Self::Sequence(_) => "SEQUENCEFILE",
            Self::RcText(_) | Self::RcBinary => "RCFILE",
            other => other.name(),
        }
    }

    pub fn delimiters_mut(&mut self) -> Option<&mut TextFormat> {
        match self {
            Self::Text(text) | Self::Sequence(text) | Self::RcText(text) => Some(text),
            _ => None,
        }
    }

    pub fn hive_classes(&self) -> Option<HiveClasses<'static>> {
        let (serde, input, output) = match self {
            Self::Text(_) => (TEXT_SERDE, TEXT_INPUT, TEXT_OUTPUT),
            Self::Csv => ("org.apache.hadoop.hive.serde2.OpenCSVSerde", TEXT_INPUT, TEXT_OUTPUT),
            Self::Json => ("org.apache.hadoop.hive.serde2.JsonSerDe", TEXT_INPUT, TEXT_OUTPUT),
            Self::Parquet => (
                "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
                "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
                "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
            ),
            Self::Orc => (
                "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
                "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
                "org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat",
            ),
            Self::Avro => (
                "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
                "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
                "org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat",
            ),
            Self::Sequence(_) => (
                TEXT_SERDE,
                "org.apache.hadoop.mapred.SequenceFileInputFormat",
                "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat",
            ),
            Self::RcText(_) => {
                ("org.apache.hadoop.hive.serde2.columnar.ColumnarSerDe", RC_INPUT, RC_OUTPUT)
            }
            Self::RcBinary => (
                "org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe",
                RC_INPUT,
                RC_OUTPUT,
            ),
            Self::HBase => (
                "org.apache.hadoop.hive.hbase.HBaseSerDe",
                "org.apache.hadoop.hive.hbase.HiveHBaseTableInputFormat",
                "org.apache.hadoop.hive.hbase.HiveHBaseTableOutputFormat",
            ),
            Self::Unsupported(_) => return None,
        };
        Some(HiveClasses { serde, input, output })
    }

    /// Classes are told by their last names, since several have moved between packages.
    pub fn from_hive_classes(serde: &str, input: &str, text: TextFormat) -> Self {
        let [serde_name, input_name] =
            [serde, input].map(|class| class.rsplit('.').next().unwrap_or(class));
        match (serde_name, input_name) {
            ("LazySimpleSerDe" | "MetadataTypedColumnsetSerDe", "TextInputFormat") => {
                Self::Text(text)
            }
            ("LazySimpleSerDe", "SequenceFileInputFormat") => Self::Sequence(text),
            ("OpenCSVSerde", "TextInputFormat") => Self::Csv,
            ("JsonSerDe", "TextInputFormat") => Self::Json,
            ("ColumnarSerDe", "RCFileInputFormat") => Self::RcText(text),
            ("LazyBinaryColumnarSerDe", "RCFileInputFormat") => Self::RcBinary,
            (_, "MapredParquetInputFormat" | "DeprecatedParquetInputFormat") => Self::Parquet,
            (_, "OrcInputFormat") => Self::Orc,
            (_, "AvroContainerInputFormat") => Self::Avro,
            _ => Self::Unsupported(format!("has the SerDe {serde} and the input format {input}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FileFormat::*;
    use super::*;

    #[test]
    fn each_format_is_told_by_its_own_classes() {
        let text = TextFormat::default;
        let with_text = [Text, Sequence, RcText].map(|format| format(text()));
        for format in with_text.into_iter().chain([Parquet, Orc, Avro, Json, Csv, RcBinary]) {
            let HiveClasses { serde, input, .. } = format.hive_classes().unwrap();
            assert_eq!(FileFormat::from_hive_classes(serde, input, text()), format);
        }
        let unknown = FileFormat::from_hive_classes("a.RegexSerDe", TEXT_INPUT, text());
        assert!(matches!(unknown, Unsupported(reason) if reason.contains("a.RegexSerDe")));
    }
}
