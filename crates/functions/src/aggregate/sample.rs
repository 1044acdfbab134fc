//! `appx_median`, `histogram` and `sample`, which describe a uniform sample of a group. For a small
//! group that is all of its rows.

use std::sync::Arc;

use super::Aggregate;
use arrow::array::{ArrayRef, AsArray, BinaryViewArray, new_null_array};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion_common::Result;
use nyala_types::{Type, Value, text};
use rand::Rng;

use super::fold::{Fold, Target};
use crate::Signature;
use crate::float_text::write_general;

const SAMPLE_ROWS: usize = 20_000;
const HISTOGRAM_BUCKETS: usize = 100;
/// Impala lists a string by its start, and a floating-point number to this many digits.
const LISTED_BYTES: usize = 10;
const LISTED_DIGITS: u32 = 6;

/// What is told of a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Summary {
    Median,
    /// The greatest value of each bucket.
    Histogram,
    Everything,
}

pub fn sampling(summary: Summary, signature: &Signature) -> Aggregate {
    const IS_SORTABLE: &str = "every scalar type has a sortable form";
    let ty = signature.parameters[0].clone();
    let converter = RowConverter::new(vec![SortField::new(ty.to_arrow())]).expect(IS_SORTABLE);
    let null = Arc::new(
        converter.convert_columns(&[new_null_array(&ty.to_arrow(), 1)]).expect(IS_SORTABLE),
    );
    Sampling { summary, ty, converter: Arc::new(converter), null }.into_aggregate()
}

/// Each row draws a random ticket, and the lowest tickets are the sample, so samples merge evenly.
#[derive(Clone, Debug, Default)]
struct Sample {
    count: usize,
    /// For each row: its ticket, the length of its value, and the value in Arrow's row format,
    /// whose bytes sort as the values do.
    entries: Vec<u8>,
}

impl Sample {
    fn push(&mut self, ticket: u64, value: &[u8]) {
        self.entries.extend(ticket.to_le_bytes());
        self.entries.extend((value.len() as u32).to_le_bytes());
        self.entries.extend_from_slice(value);
        self.count += 1;
        if self.count == 2 * SAMPLE_ROWS {
            let mut kept = Self::default();
            self.winners().into_iter().for_each(|(ticket, value)| kept.push(ticket, value));
            *self = kept;
        }
    }

    fn winners(&self) -> Vec<(u64, &[u8])> {
        let mut entries: Vec<_> = entries_in(&self.entries).collect();
        if entries.len() > SAMPLE_ROWS {
            entries.select_nth_unstable(SAMPLE_ROWS);
            entries.truncate(SAMPLE_ROWS);
        }
        entries
    }

    fn median(&self) -> Option<&[u8]> {
        let mut entries = self.winners();
        let middle = entries.len() / 2;
        (self.count > 0).then(|| entries.select_nth_unstable_by_key(middle, |entry| entry.1).1.1)
    }

    fn listed(&self, summary: Summary) -> Vec<&[u8]> {
        let mut values: Vec<_> = self.winners().into_iter().map(|(_, value)| value).collect();
        if summary == Summary::Everything {
            return values;
        }
        values.sort_unstable();
        let buckets = values.chunks((values.len() / HISTOGRAM_BUCKETS).max(1));
        buckets.take(HISTOGRAM_BUCKETS).filter_map(|bucket| bucket.last().copied()).collect()
    }
}

fn entries_in(mut bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let (ticket, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let value;
        (value, bytes) = rest.split_at(u32::from_le_bytes(*length) as usize);
        Some((u64::from_le_bytes(*ticket), value))
    })
}

#[derive(Clone, Debug)]
struct Sampling {
    summary: Summary,
    ty: Type,
    converter: Arc<RowConverter>,
    null: Arc<Rows>,
}

impl Sampling {
    fn list(&self, sample: &Sample) -> Result<Vec<u8>> {
        let parser = self.converter.parser();
        let rows = sample.listed(self.summary).into_iter().map(|row| parser.parse(row));
        let values = self.converter.convert_rows(rows)?.remove(0);
        let mut out = Vec::new();
        for row in 0..values.len() {
            out.extend_from_slice(if row == 0 { b"" } else { b", " });
            match Value::from_array(&values, row) {
                Value::Boolean(value) => out.push(b'0' + u8::from(value)),
                Value::Float(value) => write_general(&mut out, value, LISTED_DIGITS),
                Value::Decimal(digits) => text::write_decimal(&mut out, digits, 0),
                Value::Bytes(bytes) => out.extend(bytes.iter().take(LISTED_BYTES)),
                value => text::write_value(&mut out, &value, &self.ty),
            }
        }
        Ok(out)
    }
}

impl Fold for Sampling {
    type State = Sample;
    const SLIDES: bool = false;

    fn update(&self, target: Target<Sample>, arguments: &[ArrayRef]) -> Result<()> {
        let rows = self.converter.convert_columns(arguments)?;
        let mut random = rand::rng();
        target.add(self, rows.iter(), arguments[0].nulls(), |sample, row| {
            sample.push(random.random(), row.data());
        });
        Ok(())
    }

    fn combine(&self, sample: &mut Sample, later: &Sample) {
        entries_in(&later.entries).for_each(|(ticket, value)| sample.push(ticket, value));
    }

    fn save(&self, samples: &[Sample]) -> Vec<ArrayRef> {
        let entries = samples.iter().map(|sample| &sample.entries);
        vec![Arc::new(BinaryViewArray::from_iter_values(entries))]
    }

    fn load(&self, columns: &[ArrayRef]) -> Vec<Sample> {
        let sample = |bytes| Sample { count: entries_in(bytes).count(), entries: bytes.to_vec() };
        columns[0].as_binary_view().bytes_iter().map(sample).collect()
    }

    fn finish(&self, samples: &[Sample]) -> Result<ArrayRef> {
        if self.summary != Summary::Median {
            let lists = samples.iter().map(|sample| self.list(sample));
            let lists = lists.collect::<Result<Vec<_>>>()?;
            return Ok(Arc::new(BinaryViewArray::from_iter_values(lists)));
        }
        let parser = self.converter.parser();
        let medians = samples.iter().map(Sample::median);
        let rows = medians.map(|median| median.map_or(self.null.row(0), |row| parser.parse(row)));
        Ok(self.converter.convert_rows(rows)?.remove(0))
    }

    fn heap_bytes(sample: &Sample) -> usize {
        sample.entries.capacity()
    }
}
