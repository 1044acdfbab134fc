//! Where a table or partition has its files, and in what format.
//!
//! As in Hive, ROW FORMAT is a way to write serde properties. The delimiters follow from those.

use nyala_catalog::{FileFormat, HiveClasses, Layout, Properties, Table, TableName, TextFormat};
use nyala_syntax::ast::{Ident, Position};
use nyala_syntax::statement::{FormatName, PropertyChange, RowFormat, Text};

use super::lookup::{error_at, unknown};
use super::properties;
use crate::statement::StatementContext;
use crate::{Error, Result};

const FIELD_DELIMITER: &str = "field.delim";
const ESCAPE: &str = "escape.delim";
const LINE_DELIMITER: &str = "line.delim";
/// An older name for the field delimiter, which Impala writes but does not read.
const OLD_FIELD_DELIMITER: &str = "serialization.format";

pub(super) fn set_format(layout: &mut Layout, name: &FormatName) -> Result<()> {
    let format = match name {
        FormatName::Keyword(word) => format_of_keyword(word)?,
        FormatName::Classes { input, output } => format_of_classes(input, output)?,
        FormatName::Handler(Text { value, at }) => {
            return Err(error_at(*at, format!("Storage handler '{value}' is not supported here")));
        }
    };
    adopt(layout, format)
}

/// The SerDe chooses among the formats that share the layout's input format.
pub(super) fn set_serde(layout: &mut Layout, class: &Text) -> Result<()> {
    let input = layout.format.hive_classes().map_or("", |classes| classes.input);
    let format = FileFormat::from_hive_classes(&class.value, input, TextFormat::default());
    if format.hive_classes().is_some_and(|own| is_same_class(own.serde, &class.value)) {
        return adopt(layout, format);
    }
    let (name, keyword) = (&class.value, layout.format.keyword());
    Err(error_at(class.at, format!("SerDe '{name}' is not supported with STORED AS {keyword}")))
}

/// The SerDe of a format that STORED AS alone does not give.
pub(super) fn unusual_serde(format: &FileFormat) -> Option<&'static str> {
    let classes = format.hive_classes()?;
    matches!(format, FileFormat::Csv | FileFormat::RcBinary).then_some(classes.serde)
}

/// Those that STORED AS names. Of two with the same input format, the usual one is first.
fn named_formats() -> [FileFormat; 7] {
    use FileFormat::{Avro, Json, Orc, Parquet, RcText, Sequence};
    let text = TextFormat::default;
    [FileFormat::default(), Parquet, Orc, Avro, Json, Sequence(text()), RcText(text())]
}

fn format_of_keyword(word: &Ident) -> Result<FileFormat> {
    let given = word.name.to_uppercase();
    let keyword = if given == "PARQUETFILE" { "PARQUET" } else { given.as_str() };
    named_formats().into_iter().find(|format| format.keyword() == keyword).ok_or_else(|| {
        let known = named_formats().map(|format| format.keyword());
        let message = format!("File format {given} is not supported: use {}", known.join(", "));
        unknown(word, message, known)
    })
}

fn format_of_classes(input: &Text, output: &Text) -> Result<FileFormat> {
    let fits = |own: HiveClasses| {
        is_same_class(own.input, &input.value) && is_same_class(own.output, &output.value)
    };
    let found = named_formats().into_iter().find(|format| format.hive_classes().is_some_and(fits));
    found.ok_or_else(|| {
        let pair = format!("INPUTFORMAT '{}' with OUTPUTFORMAT '{}'", input.value, output.value);
        error_at(input.at, format!("{pair} is not supported"))
    })
}

/// Classes have moved between packages, and Hive wraps some of Hadoop's under its own name.
fn is_same_class(one: &str, other: &str) -> bool {
    let [one, other] = [one, other]
        .map(|class| class.rsplit('.').next().unwrap_or(class).trim_start_matches("Hive"));
    one == other
}

fn adopt(layout: &mut Layout, mut format: FileFormat) -> Result<()> {
    if let Some(delimiters) = format.delimiters_mut() {
        *delimiters = text_format(&layout.serde_properties)?;
    }
    layout.format = format;
    Ok(())
}

pub(super) fn change_serde(
    layout: &mut Layout,
    change: &PropertyChange,
    table: &TableName,
) -> Result<()> {
    properties::change_plain(&mut layout.serde_properties, change, &format!("table {table}"))?;
    let format = text_format(&layout.serde_properties)?;
    if let Some(text) = layout.format.delimiters_mut() {
        *text = format;
    }
    Ok(())
}

pub(super) fn as_serde_properties(format: RowFormat) -> Vec<(Text, Text)> {
    let text = |value| Text { value, at: Position::default() };
    let pair = |(key, byte): (&str, Option<u8>)| {
        Some((text(key.to_owned()), text(RowFormat::delimiter_text(byte?))))
    };
    let delimiters = [
        (FIELD_DELIMITER, format.field_delimiter),
        (OLD_FIELD_DELIMITER, format.field_delimiter),
        (ESCAPE, format.escape),
        (LINE_DELIMITER, format.line_delimiter),
    ];
    delimiters.into_iter().filter_map(pair).collect()
}

/// The delimiters that are given.
pub(super) fn row_format(serde_properties: &Properties) -> Result<RowFormat> {
    let delimiter = |key| {
        let invalid = || format!("{key} must be one character, or a number from -128 to 127");
        let parse = |text: &String| {
            RowFormat::parse_delimiter(text).ok_or_else(|| Error::analysis(invalid()))
        };
        serde_properties.get(key).map(parse).transpose()
    };
    Ok(RowFormat {
        field_delimiter: delimiter(FIELD_DELIMITER)?,
        escape: delimiter(ESCAPE)?,
        line_delimiter: delimiter(LINE_DELIMITER)?,
    })
}

fn text_format(serde_properties: &Properties) -> Result<TextFormat> {
    let (given, default) = (row_format(serde_properties)?, TextFormat::default());
    let field_delimiter = given.field_delimiter.unwrap_or(default.field_delimiter);
    let line_delimiter = given.line_delimiter.unwrap_or(default.line_delimiter);
    if field_delimiter == line_delimiter {
        return Err(Error::analysis(format!(
            "Field delimiter and line delimiter have same value: byte {line_delimiter}"
        )));
    }
    Ok(TextFormat { field_delimiter, line_delimiter, escape: given.escape })
}

pub(crate) fn url_of(cx: &StatementContext, location: &Text) -> Result<String> {
    let url = match cx.engine.catalog.is_hive() {
        true => nyala_storage::normalize_hadoop_location(&location.value),
        false => nyala_storage::normalize_location(&location.value),
    };
    url.map_err(|error| error_at(location.at, error))
}

/// The URL of a folder for `table` or one of its partitions.
pub(super) async fn location_for(
    cx: &StatementContext,
    table: &Table,
    location: &Text,
) -> Result<String> {
    let url = url_of(cx, location)?;
    if cx.engine.storage.is_file(&url).await {
        let message =
            format!("Location '{url}' is a file. A table reads all the files of a folder");
        return Err(error_at(location.at, message));
    }
    if table.owns_files() {
        check_ownable(cx, &[&url], location.at).await?;
    }
    Ok(url)
}

/// The folders of a table that owns its files are deleted with it, so none may hold a database.
pub(super) async fn check_ownable(
    cx: &StatementContext,
    urls: &[&str],
    at: Position,
) -> Result<()> {
    let Some((url, what)) = cx.engine.storage.protected_in(urls).await? else { return Ok(()) };
    let message = format!(
        "Location '{url}' holds {what}, which dropping a managed table would delete. Use another folder"
    );
    Err(error_at(at, message))
}
