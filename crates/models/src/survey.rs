//! The first pass: each column's range or values, and a sample of the rows.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{Float64Type, Int64Type};
use foldhash::HashMap;
use nyala_types::Value;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::columns::{Column, Key, Kind};
use crate::encoder::MAX_WIDTH;
use crate::pass::{Pass, Task};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Surveying {
    pub columns: Vec<Column>,
    pub seed: u64,
    pub sample_rows: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub rows: u64,
    pub columns: Vec<Seen>,
    /// The distinct rows with the least hashes, which no order of reading changes, and their counts.
    sample: BTreeMap<u64, (Vec<Value>, u64)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Seen {
    /// Of the finite values.
    pub range: Option<(f64, f64)>,
    /// By their hashes.
    pub keys: HashMap<u64, Key>,
}

impl Survey {
    /// So many distinct rows. Those that are frequent are repeated, to at most as many more.
    pub fn sample(&self, distinct_rows: usize) -> Vec<&[Value]> {
        let rows = || self.sample.values().take(distinct_rows);
        let total: u64 = rows().map(|(_, count)| count).sum();
        let share = (distinct_rows as f64 / total as f64).min(1.0);
        rows()
            .flat_map(|(row, count)| {
                std::iter::repeat_n(&row[..], (*count as f64 * share).ceil() as usize)
            })
            .collect()
    }
}

impl Seen {
    fn widen(&mut self, (low, high): (f64, f64)) {
        let (least, greatest) = self.range.unwrap_or((low, high));
        self.range = (low <= high).then_some((least.min(low), greatest.max(high))).or(self.range);
    }
}

fn mixed(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    (product as u64 ^ (product >> 64) as u64).wrapping_add(0x2545_f491_4f6c_dd1d)
}

/// The same for equal values.
fn words_of(column: &ArrayRef) -> Vec<u64> {
    let mut words = if let Some(numbers) = column.as_primitive_opt::<Float64Type>() {
        Vec::from_iter(
            numbers
                .values()
                .iter()
                .map(|it| if it.is_finite() { (it + 0.0).to_bits() } else { u64::MAX }),
        )
    } else if let Some(integers) = column.as_primitive_opt::<Int64Type>() {
        Vec::from_iter(integers.values().iter().map(|it| mixed(0, it.cast_unsigned())))
    } else {
        Vec::from_iter(
            column.as_binary_view().iter().map(|it| XxHash64::oneshot(0, it.unwrap_or_default())),
        )
    };
    for nulls in column.nulls().into_iter().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| words[row] = u64::MAX);
    }
    words
}

fn range_of(words: &[u64]) -> (f64, f64) {
    // The word of a missing value is a NaN, which passes neither test.
    words
        .iter()
        .map(|word| f64::from_bits(*word))
        .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), it| {
            (if it < low { it } else { low }, if it > high { it } else { high })
        })
}

impl Surveying {
    fn offer(
        &self,
        survey: &mut Survey,
        (hash, count): (u64, u64),
        row: impl FnOnce() -> Vec<Value>,
    ) {
        survey.sample.entry(hash).or_insert_with(|| (row(), 0)).1 += count;
        if survey.sample.len() > self.sample_rows {
            survey.sample.pop_last();
        }
    }

    fn check_counts(&self, survey: &Survey) -> Result<(), String> {
        match survey.columns.iter().position(|seen| seen.keys.len() > MAX_WIDTH) {
            Some(index) => Err(format!(
                "Column '{}' has more than {MAX_WIDTH} different values, each of which would be a \
                 category or a class. Leave it out, or group its values",
                self.columns[index].name
            )),
            None => Ok(()),
        }
    }
}

impl Pass for Surveying {
    type Totals = Survey;

    fn task(self) -> Task {
        Task::Survey(self)
    }

    fn add(&self, survey: &mut Survey, columns: &[ArrayRef]) -> Result<(), String> {
        let mut hashes = vec![mixed(0, self.seed); columns[0].len()];
        survey.rows += hashes.len() as u64;
        survey.columns.resize_with(columns.len(), Seen::default);
        for ((array, column), seen) in columns.iter().zip(&self.columns).zip(&mut survey.columns) {
            let words = words_of(array);
            hashes.iter_mut().zip(&words).for_each(|(hash, word)| *hash = mixed(*hash, *word));
            match column.kind {
                Kind::Number => seen.widen(range_of(&words)),
                _ => (0..words.len()).for_each(|row| {
                    _ = seen.keys.entry(words[row]).or_insert_with(|| Key::at(array, row))
                }),
            }
        }
        let limit = |survey: &Survey| {
            survey
                .sample
                .last_key_value()
                .filter(|_| survey.sample.len() == self.sample_rows)
                .map_or(u64::MAX, |it| *it.0)
        };
        let mut greatest = limit(survey);
        for (row, hash) in hashes.into_iter().enumerate() {
            if hash <= greatest {
                self.offer(survey, (hash, 1), || {
                    columns.iter().map(|column| Value::from_array(column, row)).collect()
                });
                greatest = limit(survey);
            }
        }
        self.check_counts(survey)
    }

    fn merge(&self, survey: &mut Survey, other: &Survey) {
        survey.rows += other.rows;
        survey.columns.resize_with(self.columns.len(), Seen::default);
        for (own, more) in survey.columns.iter_mut().zip(&other.columns) {
            more.range.into_iter().for_each(|range| own.widen(range));
            own.keys.extend(more.keys.clone());
        }
        other
            .sample
            .iter()
            .for_each(|(hash, (row, count))| self.offer(survey, (*hash, *count), || row.clone()));
    }

    fn bytes(survey: &Survey) -> usize {
        let keys = survey.columns.iter().flat_map(|seen| seen.keys.values()).map(Key::bytes);
        keys.sum::<usize>() + survey.sample.len() * survey.columns.len() * size_of::<Value>()
    }
}
