//! Finds out from a table's footers whether its files can be merged, and where to divide their keys.

use futures::{StreamExt, stream};
use nyala_catalog::{FileFormat, FileOrder};
use nyala_functions::Context;
use nyala_options::ReadOptions;
use nyala_types::Value;

use super::CONCURRENT_READS;
use crate::formats::Origin;
use crate::formats::parquet::{FileColumn, StatedOrder, stated_order};
use crate::{Snapshot, Storage};

/// Every footer is read, here and by each executor.
const MAX_FILES: usize = 10_000;
const QUANTILES: usize = 255;
/// The keys of a run are taken to be spread evenly, and stand as so many points.
const POINTS_PER_RUN: usize = 32;
/// Of a string, so many bytes after those that all have in common say where it lies.
const PLACING_BYTES: usize = 8;

struct Run {
    least: Value,
    greatest: Value,
    rows: u64,
}

impl Storage {
    /// `columns` are indexes among the table's. It keeps as many of them as most sorted rows are sorted by.
    pub async fn order_of(
        &self,
        snapshot: &Snapshot,
        mut columns: Vec<usize>,
        options: ReadOptions,
        context: &Context,
    ) -> Option<FileOrder> {
        let files = Vec::from_iter(
            snapshot.files.iter().filter(|file| *snapshot.format_of(file) == FileFormat::Parquet),
        );
        let table = snapshot.table.as_stored();
        let options = options.for_table(table.matches_columns_by_name());
        let runs_of = async |index: usize| {
            let (url, footer) =
                (&files[index].url, self.footer(snapshot, files[index]).await.ok()?);
            let find = |&at: &usize| {
                FileColumn::find(
                    &footer,
                    at,
                    Origin { url, column: &table.columns[at], context, options },
                )
                .ok()?
            };
            let keys = Vec::from_iter(columns.iter().map_while(find));
            let runs = footer.row_groups().iter().filter_map(|group| {
                let StatedOrder { key_count, least, greatest } =
                    stated_order(group, &Vec::from_iter(&keys), context)?;
                Some((key_count, Run { least, greatest, rows: group.num_rows() as u64 }))
            });
            Some(Vec::from_iter(runs))
        };
        let count = if files.len() > MAX_FILES { 0 } else { files.len() };
        let found: Vec<_> =
            stream::iter(0..count).map(&runs_of).buffered(CONCURRENT_READS).collect().await;
        let mut runs = Vec::from_iter(found.into_iter().flatten().flatten());
        let rows_with = |keys| -> u64 {
            runs.iter().filter(|(count, _)| *count >= keys).map(|(_, run)| run.rows).sum()
        };
        columns.truncate((1..=columns.len()).rfind(|&keys| rows_with(keys) * 2 >= rows_with(1))?);
        runs.retain(|(key_count, _)| *key_count >= columns.len());
        let runs = Vec::from_iter(runs.into_iter().map(|(_, run)| run));
        let largest = runs.iter().map(|run| run.rows).max()?;
        let row_count = runs.iter().map(|run| run.rows).sum();
        (row_count > 0).then(|| FileOrder {
            columns,
            row_count,
            run_count: runs.len() as u64,
            depth: most_at_once(&runs, |_| 1),
            // A small one also has its dictionaries and its batch.
            largest_runs_held: most_at_once(&runs, |run| largest.min(2 * run.rows))
                .div_ceil(largest),
            quantiles: quantiles(&runs, row_count),
        })
    }
}

/// The greatest weight of the runs that one key lies in.
fn most_at_once(runs: &[Run], weight: impl Fn(&Run) -> u64) -> u64 {
    let starts = runs.iter().map(|run| (&run.least, weight(run).cast_signed()));
    let mut changes = Vec::from_iter(
        starts.chain(runs.iter().map(|run| (&run.greatest, -weight(run).cast_signed()))),
    );
    // It is stable, so a run that starts on the key that another ends on is held along with it.
    changes.sort_by(|(a, _), (b, _)| a.compare(b).unwrap_or(std::cmp::Ordering::Equal));
    let held = changes.iter().scan(0, |held, (_, change)| {
        *held += change;
        Some(*held)
    });
    held.max().unwrap_or(0).unsigned_abs()
}

fn quantiles(runs: &[Run], row_count: u64) -> Vec<Value> {
    let mut strings =
        runs.iter().flat_map(|run| [&run.least, &run.greatest]).filter_map(Value::as_bytes);
    let first = strings.next().unwrap_or_default();
    let common = strings.fold(first, |common, other| {
        &common[..common.iter().zip(other).take_while(|(a, b)| a == b).count()]
    });
    let mut points = Vec::new();
    for Run { least, greatest, rows } in runs {
        let (low, high) = (place_of(least, common), place_of(greatest, common));
        let step = high.abs_diff(low) as f64 / POINTS_PER_RUN as f64;
        let at =
            |point| low.saturating_add_unsigned((step * (point as f64 + 0.5)) as u128).min(high);
        points.extend((0..POINTS_PER_RUN).map(|point| (at(point), *rows)));
    }
    points.sort_unstable();
    let (mut quantiles, mut weight) = (Vec::new(), 0);
    for (place, rows) in points {
        weight += u128::from(rows);
        let reached =
            weight * (QUANTILES as u128 + 1) / (u128::from(row_count) * POINTS_PER_RUN as u128);
        quantiles.resize_with((reached as usize).min(QUANTILES), || {
            value_at(place, common, &runs[0].least)
        });
    }
    quantiles
}

/// A number that ascends with the value.
fn place_of(value: &Value, common: &[u8]) -> i128 {
    match value {
        Value::Int(number) | Value::Timestamp(number) => (*number).into(),
        Value::Date(days) => (*days).into(),
        Value::Decimal(digits) => *digits,
        Value::Boolean(truth) => (*truth).into(),
        _ => {
            let byte = |at| {
                value
                    .as_bytes()
                    .and_then(|bytes| bytes.get(common.len() + at))
                    .copied()
                    .unwrap_or(0)
            };
            u64::from_be_bytes(std::array::from_fn::<_, PLACING_BYTES, _>(byte)).into()
        }
    }
}

fn value_at(place: i128, common: &[u8], like: &Value) -> Value {
    match like {
        Value::Int(_) => Value::Int(place as i64),
        Value::Timestamp(_) => Value::Timestamp(place as i64),
        Value::Date(_) => Value::Date(place as i32),
        Value::Decimal(_) => Value::Decimal(place),
        Value::Boolean(_) => Value::Boolean(place > 0),
        _ => Value::string([common, &(place as u64).to_be_bytes()].concat()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_depth_and_the_middle_follow_the_bounds_and_the_rows() {
        let run = |least, greatest, rows| Run {
            least: Value::Int(least),
            greatest: Value::Int(greatest),
            rows,
        };
        let runs = [run(0, 999, 300), run(1000, 1999, 50), run(1999, 9000, 50)];
        assert_eq!((most_at_once(&runs, |_| 1), most_at_once(&runs, |run| run.rows)), (2, 300));
        assert!((650..690).contains(&quantiles(&runs, 400)[QUANTILES / 2].as_int().unwrap()));

        let users =
            [Run { least: Value::string("user-a"), greatest: Value::string("user-z"), rows: 9 }];
        assert!(quantiles(&users, 9)[QUANTILES / 2].as_bytes().unwrap().starts_with(b"user-m"));
    }
}
