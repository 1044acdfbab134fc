//! One data page: its keys or values and, for a column that is not nested, its NULLs.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use bytes::{Buf, Bytes};
use nyala_simd::widest;
use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::conversion::FileColumn;
use super::hybrid::Hybrid;
use super::plain::{Picks, Plain};
use super::transcode::to_plain;
use crate::formats::{Decoded, Origin, Problem};

const TRUNCATED: &str = "a page is shorter than its header claims";

pub(super) struct DataPage {
    /// `None` if no row is NULL.
    presence: Option<Presence>,
    values: Values,
}

pub(super) enum Values {
    Keys(Hybrid),
    Plain(Plain),
}

impl DataPage {
    pub fn new(page: Page, column: &FileColumn) -> Result<Self, Problem> {
        let (rows, encoding) = (page.num_values() as usize, page.encoding());
        let Sections { definition, values, .. } = Sections::of(page, &column.descriptor)?;
        let bits = definition.map(|levels| Hybrid::new(levels, 1)?.read_bits(rows)).transpose()?;
        let presence = bits.map(|bits| widest!(Presence::new(bits)));
        let present = presence.as_ref().map_or(rows, |presence| presence.locate(rows).0 as usize);
        let values = Values::new(values, encoding, present, column)?;
        Ok(Self { presence: presence.filter(|_| present < rows), values })
    }

    /// `rows` are counted from the start of the page, and follow those read before.
    pub fn read(
        &mut self,
        rows: Picks,
        column: &FileColumn,
        dictionary: Option<&ArrayRef>,
        origin: Origin,
    ) -> Result<Decoded, Problem> {
        let (picks, nulls) = match &self.presence {
            Some(presence) => widest!(presence.values_of(rows)),
            None => (rows, None),
        };
        self.values.read(picks, nulls, column, dictionary, origin)
    }
}

impl Values {
    pub fn new(
        mut data: Bytes,
        encoding: Encoding,
        count: usize,
        column: &FileColumn,
    ) -> Result<Self, Problem> {
        Ok(match encoding {
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                let bit_width = if data.is_empty() { 0 } else { data.split_to(1)[0] };
                Self::Keys(Hybrid::new(data, bit_width)?)
            }
            Encoding::PLAIN => Self::Plain(Plain::new(data)),
            _ => Self::Plain(Plain::new(to_plain(&column.descriptor, encoding, data, count)?)),
        })
    }

    /// The picked values, in the places that `nulls` leaves for them.
    pub fn read(
        &mut self,
        picks: Picks,
        nulls: Option<NullBuffer>,
        column: &FileColumn,
        dictionary: Option<&ArrayRef>,
        origin: Origin,
    ) -> Result<Decoded, Problem> {
        match self {
            Self::Keys(hybrid) => {
                let dictionary = dictionary.ok_or("a page refers to a missing dictionary")?.clone();
                let keys = match picks {
                    Picks::Range(range) => hybrid.read(range)?,
                    Picks::Positions(positions) => hybrid.read_at(&positions)?,
                };
                let highest = widest!(keys.iter().fold(0, |highest, &key| key.max(highest)));
                if !keys.is_empty() && highest as usize >= dictionary.len() {
                    return Err("a page refers to a value beyond its dictionary".into());
                }
                Ok(Decoded::Keyed { dictionary, keys: spread(keys, nulls) })
            }
            Self::Plain(plain) => {
                let values = column.read(plain, &picks, origin)?;
                if nulls.is_none() {
                    return Ok(Decoded::Plain(values));
                }
                let indices = spread((0..picks.len() as u32).collect(), nulls);
                Ok(Decoded::Plain(take(&values, &indices, None)?))
            }
        }
    }
}

/// The parts of a data page. A column has no levels of a kind that could only be 0.
pub(super) struct Sections {
    pub repetition: Option<Bytes>,
    pub definition: Option<Bytes>,
    pub values: Bytes,
}

impl Sections {
    pub fn of(page: Page, column: &ColumnDescriptor) -> Result<Self, Problem> {
        let (is_repeated, is_nullable) = (column.max_rep_level() > 0, column.max_def_level() > 0);
        let (repetition, definition, values) = match page {
            Page::DataPage { mut buf, rep_level_encoding, def_level_encoding, .. } => (
                is_repeated.then(|| take_levels(&mut buf, rep_level_encoding)).transpose()?,
                is_nullable.then(|| take_levels(&mut buf, def_level_encoding)).transpose()?,
                buf,
            ),
            Page::DataPageV2 { mut buf, rep_levels_byte_len, def_levels_byte_len, .. } => (
                is_repeated.then_some(take_bytes(&mut buf, rep_levels_byte_len)?),
                is_nullable.then_some(take_bytes(&mut buf, def_levels_byte_len)?),
                buf,
            ),
            Page::DictionaryPage { .. } => return Err(super::pages::MISPLACED_DICTIONARY.into()),
        };
        Ok(Self { repetition, definition, values })
    }
}

/// In a page of version 1, levels follow their length.
fn take_levels(data: &mut Bytes, encoding: Encoding) -> Result<Bytes, Problem> {
    if encoding != Encoding::RLE {
        return Err(format!("NULLs and lists encoded as {encoding} are not supported").into());
    }
    let length = take_bytes(data, 4)?.get_u32_le();
    take_bytes(data, length)
}

fn take_bytes(data: &mut Bytes, length: u32) -> Result<Bytes, Problem> {
    if length as usize > data.len() {
        return Err(TRUNCATED.into());
    }
    Ok(data.split_to(length as usize))
}

/// Which rows have a value. A page stores values for those rows only.
struct Presence {
    bits: BooleanBuffer,
    /// The bits 64 at a time, each word with the number of values before it.
    words: Vec<(u64, u32)>,
}

impl Presence {
    #[inline(always)]
    fn new(bits: BooleanBuffer) -> Self {
        let (mut words, mut before) = (Vec::with_capacity(bits.len() / 64 + 1), 0);
        for word in bits.bit_chunks().iter_padded() {
            words.push((word, before));
            before += word.count_ones();
        }
        Self { words, bits }
    }

    /// The position of the row's value, or of the next value; and whether the row has one.
    #[inline]
    fn locate(&self, row: usize) -> (u32, bool) {
        let (word, before) = self.words[row / 64];
        let bit = 1 << (row % 64);
        (before + (word & (bit - 1)).count_ones(), word & bit != 0)
    }

    /// The values that `rows` have, and which of the rows have none.
    #[inline(always)]
    fn values_of(&self, rows: Picks) -> (Picks, Option<NullBuffer>) {
        let (picks, valid) = match rows {
            Picks::Range(rows) => {
                let [start, end] = [rows.start, rows.end].map(|row| self.locate(row).0 as usize);
                (Picks::Range(start..end), self.bits.slice(rows.start, rows.len()))
            }
            Picks::Positions(mut positions) => {
                let mut kept = 0;
                let valid = BooleanBuffer::collect_bool(positions.len(), |index| {
                    let (position, present) = self.locate(positions[index] as usize);
                    positions[kept] = position;
                    kept += usize::from(present);
                    present
                });
                positions.truncate(kept);
                (Picks::Positions(positions), valid)
            }
        };
        let nulls = (picks.len() < valid.len()).then(|| NullBuffer::new(valid));
        (picks, nulls)
    }
}

/// Gives one of `dense` to each row that is not NULL. A NULL row gets another row's key, or 0.
fn spread(dense: Vec<u32>, nulls: Option<NullBuffer>) -> UInt32Array {
    let Some(nulls) = nulls else { return dense.into() };
    let keys = nyala_simd::spread(dense, nulls.inner().bit_chunks().iter_padded(), nulls.len());
    UInt32Array::new(keys.into(), Some(nulls))
}
