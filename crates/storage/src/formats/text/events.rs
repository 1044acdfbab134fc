//! Makes a table's rows of JSON events. Unlike a file's line, an event with a bad value gives no row,
//! but a reason.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::zip::zip;
use chrono::DateTime;
use itertools::Itertools;
use nyala_catalog::{Column, Keyed, Table};
use nyala_functions::Context;
use nyala_options::ReadOptions;
use nyala_types::{Field, Type, Value, arrow_schema, text};

use super::json::{Json, cell, each_member, folded};
use crate::Result;
use crate::formats::Origin;
use crate::formats::cells::{self, Cell, Parsed};
use crate::location::check_listable;

/// Only the values of a stretch that has a bad one are parsed one by one.
const STRETCH: usize = 64;
/// Of one name in a path, on most file systems.
const MAX_FOLDER_NAME_BYTES: usize = 255;

pub struct Events {
    /// With the table's declared columns.
    pub rows: RecordBatch,
    /// Why each of the other events gives no row, by its place among them all.
    pub rejected: BTreeMap<usize, String>,
}

/// Keys name the columns, in any case. A column that an event lacks takes its default.
pub fn decode_events(table: &Table, events: &[&[u8]], context: &Context) -> Result<Events> {
    let (columns, keyed) = (table.declared_columns(), table.keyed().unwrap_or_default());
    let mut rejected = BTreeMap::new();
    let mut arrays = Vec::new();
    for (column, texts) in columns.iter().zip(members_of(columns, events, &mut rejected)) {
        let mut reject = |row, problem: String| {
            _ = rejected.entry(row).or_insert_with(|| format!("Column {}: {problem}", column.name))
        };
        let options = ReadOptions { is_strict: true, ..ReadOptions::default() };
        let array = values_of(
            &texts,
            Origin { url: "events", column, context, options },
            &keyed,
            &mut reject,
        )?;
        check_placing(table, column, (&array, keyed.is_required(column)), &mut reject);
        arrays.push(array);
    }
    let fields =
        Vec::from_iter(columns.iter().map(|column| Field::new(&column.name, column.ty.clone())));
    let is_kept =
        BooleanArray::from_iter((0..events.len()).map(|row| !rejected.contains_key(&row)));
    let rows =
        filter_record_batch(&RecordBatch::try_new(arrow_schema(&fields), arrays)?, &is_kept)?;
    Ok(Events { rows, rejected })
}

/// For each column, its JSON text in each event that has it.
fn members_of<'a>(
    columns: &[Column],
    events: &[&'a [u8]],
    rejected: &mut BTreeMap<usize, String>,
) -> Vec<Vec<Option<&'a str>>> {
    let places: foldhash::HashMap<_, _> =
        columns.iter().map(|column| column.name.as_str()).zip(0..).collect();
    let mut texts = vec![vec![None; events.len()]; columns.len()];
    for (row, event) in events.iter().enumerate() {
        let mut is_known = false;
        let parsed = str::from_utf8(event)
            .map_err(|_| "It is not valid UTF-8".to_owned())
            .and_then(|object| {
                let note = |key, value| {
                    if let Some(&place) = folded(key).and_then(|key| places.get(&*key)) {
                        (texts[place as usize][row], is_known) = (Some(value), true);
                    }
                };
                let invalid = |error: serde_json::Error| {
                    format!("It is not one JSON object (see its byte {})", error.column().max(1))
                };
                each_member(object.trim_start_matches('\u{feff}'), note).map_err(invalid)
            });
        let unknown = (!is_known).then(|| "None of its keys names a column".to_owned());
        rejected.extend(parsed.err().or(unknown).map(|reason| (row, reason)));
    }
    texts
}

fn values_of(
    texts: &[Option<&str>],
    origin: Origin,
    keyed: &Keyed,
    reject: &mut impl FnMut(usize, String),
) -> Result<ArrayRef> {
    let ty = &origin.column.ty;
    let in_utc = Vec::from_iter(
        texts.iter().map(|text| text.filter(|_| *ty == Type::Timestamp).and_then(in_utc)),
    );
    let cells: Vec<Cell> =
        texts.iter().zip(&in_utc).map(|(text, utc)| cell(utc.as_deref().or(*text)?)).collect();
    let parse = |cells: &[Cell]| {
        cells::column::<Json>(cells, ty, ty, origin).map_err(|problem| origin.error(problem))
    };
    let Parsed { mut array, bad } = parse(&cells)?;
    for (stretch, cells) in cells.chunks(STRETCH).enumerate().filter(|_| bad.is_some()) {
        if parse(cells)?.bad.is_some() {
            for (row, cell) in (stretch * STRETCH..).zip(cells) {
                parse(&[*cell])?.bad.into_iter().for_each(|bad| reject(row, bad.problem));
            }
        }
    }
    // Cut short, two keys could become one.
    if let Type::Varchar(length) | Type::Char(length) = *ty {
        let whole = cells::column::<Json>(&cells, &Type::String, &Type::String, origin);
        let whole = whole.map_err(|problem| origin.error(problem))?.array;
        let lengths = whole.as_binary_view().iter().map(|text| text.map_or(0, <[u8]>::len));
        for row in lengths.positions(|bytes| bytes > length as usize) {
            reject(row, format!("it is too long for {ty}"));
        }
    }
    let default = keyed.default_of(origin.column);
    if !default.is_null() {
        let is_missing = BooleanArray::from_iter(texts.iter().map(Option::is_none));
        array = zip(&is_missing, &Scalar::new(ty.array_of([&default])), &array)?;
    }
    Ok(array)
}

/// A time that has a zone, as the TIMESTAMP of that moment in UTC.
fn in_utc(json: &str) -> Option<String> {
    let moment = DateTime::parse_from_rfc3339(json.strip_prefix('"')?.strip_suffix('"')?).ok()?;
    Some(moment.naive_utc().to_string())
}

/// Rejects what would make a write skip the row, or fail.
fn check_placing(
    table: &Table,
    column: &Column,
    (array, is_required): (&ArrayRef, bool),
    reject: &mut impl FnMut(usize, String),
) {
    let is_folder = table.partition_keys().iter().any(|key| key.name == column.name);
    let is_ranged =
        table.range_column().is_some_and(|index| table.columns[index].name == column.name);
    for row in (0..array.len()).filter(|&row| is_required && array.is_null(row)) {
        reject(row, "it must have a value".to_owned());
    }
    if column.ty.is_nested() {
        for row in
            (0..array.len()).filter(|&row| has_null_key(&Value::from_array(array, row), &column.ty))
        {
            reject(row, "a key of a map is empty".to_owned());
        }
    }
    if !is_folder && !is_ranged {
        return;
    }
    let (ranges, mut verdicts) = (table.ranges(), HashMap::new());
    let is_before =
        |value: &Value, bound: &Value| value.compare(bound).is_none_or(|order| order.is_lt());
    for row in 0..array.len() {
        let value = Value::from_array(array, row);
        let problem = if is_ranged {
            let begun = ranges.partition_point(|(range, _)| {
                range.start.as_ref().is_none_or(|start| !is_before(&value, start))
            });
            let holds = begun > 0
                && ranges[begun - 1].0.end.as_ref().is_none_or(|end| is_before(&value, end));
            (!holds)
                .then(|| format!("no range partition holds {}", text::display(&value, &column.ty)))
        } else {
            verdicts
                .entry(value)
                .or_insert_with_key(|value| {
                    folder_problem(&table.layout.location, column, value, is_required)
                })
                .clone()
        };
        problem.into_iter().for_each(|problem| reject(row, problem));
    }
}

fn has_null_key(value: &Value, ty: &Type) -> bool {
    let mut parts = value.as_nested().unwrap_or_default().iter();
    match ty {
        Type::Array(item) => parts.any(|part| has_null_key(part, item)),
        Type::Map(_, item) => parts
            .filter_map(Value::as_nested)
            .any(|entry| entry[0].is_null() || has_null_key(&entry[1], item)),
        Type::Struct(members) => {
            parts.zip(members.iter()).any(|(part, member)| has_null_key(part, &member.ty))
        }
        _ => false,
    }
}

fn folder_problem(
    location: &str,
    key: &Column,
    value: &Value,
    is_required: bool,
) -> Option<String> {
    let table = Table { columns: vec![key.clone()], partition_key_count: 1, ..Table::default() };
    let values = std::slice::from_ref(value);
    let name = table.partition_name(values);
    match table.canonical_partition_values(values) {
        _ if name.len() > MAX_FOLDER_NAME_BYTES => {
            Some("it is too long to name a partition".to_owned())
        }
        _ if check_listable(&format!("{location}/{name}")).is_err() => {
            Some("S3 cannot list a partition of that name".to_owned())
        }
        Ok(canonical) => {
            (is_required && canonical[0].is_null()).then(|| "it must have a value".to_owned())
        }
        Err(_) => Some("it cannot name a partition".to_owned()),
    }
}
