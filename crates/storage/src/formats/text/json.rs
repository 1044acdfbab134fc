//! JSON lines: an object on each line, whose keys name the columns in any case.
//!
//! A value stays as its text until a query needs it, so numbers are parsed exactly.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use nyala_types::Type;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::reader::LineParser;
use super::values::{Texts, parse_texts};
use crate::formats::cells::{self, BadValue, Cell, Encoding, Parsed, quoted};
use crate::formats::reader::Wanted;
use crate::formats::{Flaw, Origin, Problem, Window};

#[derive(Clone)]
pub(crate) struct JsonLines {
    /// Each wanted column's position and type, by slot.
    columns: Arc<[(usize, Type)]>,
    slots_by_key: Arc<HashMap<String, usize>>,
    aborts_on_error: bool,
    text: Bytes,
    /// For each line of the window and each slot: the value's place in the text, empty for NULL.
    spans: Vec<Range<u32>>,
}

impl JsonLines {
    pub fn new(wanted: &Wanted) -> Result<Self, Problem> {
        let (mut columns, mut slots_by_key) = (Vec::new(), HashMap::default());
        for &(position, ty) in &wanted.columns {
            let name = &wanted.table.columns[position].name;
            // OpenX's SerDe, whose class has the same last name as Hive's, would read another key.
            if wanted.property(&format!("mapping.{name}")).is_some() {
                return Err(format!("the property mapping.{name} is not supported").into());
            }
            if slots_by_key.insert(name.to_lowercase(), columns.len()).is_some() {
                return Err(format!("column {name} is read twice").into());
            }
            columns.push((position, ty.clone()));
        }
        Ok(Self {
            columns: columns.into(),
            slots_by_key: Arc::new(slots_by_key),
            aborts_on_error: wanted.options.abort_on_error,
            text: Bytes::new(),
            spans: Vec::new(),
        })
    }

    /// Fills in the last row of spans.
    fn find_values(&mut self, line: Range<usize>) -> Result<(), String> {
        let first = self.spans.len() - self.columns.len();
        let object = str::from_utf8(&self.text[line]).map_err(|_| "is not valid UTF-8")?;
        let found = each_member(object, |key, value| {
            if let Some(&slot) = folded(key).and_then(|key| self.slots_by_key.get(&*key)) {
                let start = value.as_ptr().addr() - self.text.as_ptr().addr();
                let length = cell(value).map_or(0, <[u8]>::len);
                self.spans[first + slot] = start as u32..(start + length) as u32;
            }
        });
        if found.is_err() {
            self.spans[first..].fill(0..0);
        }
        found.map_err(|error| {
            format!("is not one JSON object (see its byte {})", error.column().max(1))
        })
    }
}

impl LineParser for JsonLines {
    const SKIPS_BLANK_LINES: bool = true;

    /// Read by lines, a whole array or an indented object would give only rows of NULL.
    fn check_start(text: &[u8]) -> Result<(), Problem> {
        match text.trim_ascii_start() {
            [b'[', ..] | [b'{', b'\r' | b'\n', ..] => {
                Err("it does not have one object on each line; `jq -c` can rewrite it".into())
            }
            _ => Ok(()),
        }
    }

    fn load(&mut self, text: Bytes) {
        self.text = text;
    }

    fn divide(&mut self, lines: impl Iterator<Item = Range<usize>>) -> (usize, Option<Flaw>) {
        self.spans.clear();
        let (mut count, mut flaw) = (0, None);
        for line in lines {
            self.spans.resize((count + 1) * self.columns.len(), 0..0);
            if let Err(fault) = self.find_values(line.clone()) {
                flaw.get_or_insert_with(|| Flaw {
                    row: count,
                    column: None,
                    problem: format!("{} {fault}", quoted(&self.text[line])),
                    substitute: "rows of NULL",
                    is_fatal: self.aborts_on_error,
                });
            }
            count += 1;
        }
        (count, flaw)
    }

    fn parse(&self, position: usize, window: Window, origin: Origin) -> Result<Parsed, Problem> {
        let slot = self.columns.iter().position(|(at, _)| *at == position);
        let slot = slot.ok_or("it was not asked for")?;
        let values = (0..window.selected_count()).map(|index| {
            let span = &self.spans[window.row(index) * self.columns.len() + slot];
            (!span.is_empty()).then(|| &self.text[span.start as usize..span.end as usize])
        });
        let wanted = &self.columns[slot].1;
        cells::column::<Json>(&values.collect::<Vec<_>>(), &origin.column.ty, wanted, origin)
    }

    fn held_bytes(&self) -> usize {
        self.spans.capacity() * size_of::<Range<u32>>()
    }
}

/// Cells hold JSON text.
pub(super) struct Json;

impl Encoding for Json {
    fn split<'a>(bytes: &'a [u8], ty: &Type, parts: &mut Vec<Cell<'a>>) -> Option<()> {
        let text = str::from_utf8(bytes).ok()?;
        match ty {
            Type::Struct(fields) => {
                let first = parts.len();
                parts.resize(first + fields.len(), None);
                each_member(text, |key, value| {
                    let place = |key: Cow<str>| fields.iter().position(|field| field.name == key);
                    if let Some(place) = folded(key).and_then(place) {
                        parts[first + place] = cell(value);
                    }
                })
                .ok()
            }
            Type::Map(..) => {
                each_member(text, |key, value| parts.extend([cell(key), cell(value)])).ok()
            }
            _ => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                parts.extend(items.into_iter().map(|item| cell(item.get())));
                Some(())
            }
        }
    }

    fn scalars(cells: &[Cell], ty: &Type, origin: Origin) -> Result<Parsed, Problem> {
        let mut undecodable = None;
        let texts = cells.iter().enumerate().map(|(index, cell)| {
            let bytes = (*cell)?;
            let text = unquoted(bytes);
            if text.is_none() {
                undecodable.get_or_insert_with(|| BadValue::invalid(index, bytes, ty));
            }
            text
        });
        let Parsed { array, bad } = parse_texts(&Unquoted(texts.collect()), ty, origin)?;
        Ok(Parsed { array, bad: bad.or(undecodable) })
    }
}

struct Unquoted<'a>(Vec<Option<Cow<'a, [u8]>>>);

impl Texts for Unquoted<'_> {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn text<'a>(&'a self, index: usize, _: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        self.0[index].as_deref()
    }
}

pub(super) fn cell(value: &str) -> Cell<'_> {
    (value != "null").then_some(value.as_bytes())
}

/// What a string says, or the text of any other value. `None` for half of a surrogate pair.
fn unquoted(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    Some(match value {
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => Cow::Borrowed(inside),
        [b'"', ..] => Cow::Owned(serde_json::from_slice::<String>(value).ok()?.into_bytes()),
        _ => Cow::Borrowed(value),
    })
}

/// A key in lower case, as the names of columns and fields are.
pub(super) fn folded(key: &str) -> Option<Cow<'_, str>> {
    if key.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase() && byte != b'\\') {
        return key.get(1..key.len() - 1).map(Cow::Borrowed);
    }
    Some(Cow::Owned(serde_json::from_str::<String>(key).ok()?.to_lowercase()))
}

/// Gives the JSON text of each key and value. The text must be one object.
pub(super) fn each_member<'a>(
    object: &'a str,
    visit: impl FnMut(&'a str, &'a str),
) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(Members(visit))?;
    parser.end()
}

struct Members<F>(F);

impl<'a, F: FnMut(&'a str, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            (self.0)(key.get(), value.get());
        }
        Ok(())
    }
}
