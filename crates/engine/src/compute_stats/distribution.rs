//! A column's frequent values and histogram, from a random sample of its rows.

use std::cmp::Ordering;

use itertools::Itertools;
use nyala_catalog::Distribution;
use nyala_types::Value;

const MAX_FREQUENT: usize = 32;
const MAX_QUANTILES: usize = 48;
/// Longer strings are not kept, since every query on the table loads its statistics.
pub(super) const MAX_STRING_BYTES: usize = 32;

/// `sample` has no NULLs. `None` if it tells nothing.
pub(super) fn distribution_of(mut sample: Vec<Value>) -> Option<Distribution> {
    sample.retain(|value| !matches!(value, Value::Float(number) if !number.is_finite()));
    sample.sort_by(|a, b| a.compare(b).unwrap_or(Ordering::Equal));
    let is_short =
        |value: &Value| value.as_bytes().is_none_or(|bytes| bytes.len() <= MAX_STRING_BYTES);
    let mut counts: Vec<(usize, &Value)> = sample.iter().dedup_with_count().collect();
    // Among many values, one is frequent if chance could hardly have drawn it so often.
    let mean = sample.len() as f64 / counts.len() as f64;
    let least = if counts.len() <= MAX_FREQUENT { 0.0 } else { mean + 5.0 * mean.sqrt() };
    counts.retain(|(count, value)| *count as f64 > least && is_short(value));
    counts.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    counts.truncate(MAX_FREQUENT);

    let is_frequent = |value: &&Value| counts.iter().any(|(_, frequent)| frequent == value);
    let rest: Vec<_> = sample.iter().filter(|value| !is_frequent(value)).collect();
    let count = if rest.iter().copied().all(is_short) { rest.len().min(MAX_QUANTILES) } else { 0 };
    let middle_of = |bucket: usize| rest[(bucket * 2 + 1) * rest.len() / (count * 2)].clone();
    let share =
        |&(count, value): &(usize, &Value)| (value.clone(), count as f32 / sample.len() as f32);
    let found = Distribution {
        frequent: counts.iter().map(share).collect(),
        quantiles: (0..count).map(middle_of).collect(),
    };
    (found != Distribution::default()).then_some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_values_stand_apart_from_the_histogram() {
        let sample = (0..960).chain([5000; 40]).map(Value::Int).collect();
        let Distribution { frequent, quantiles } = distribution_of(sample).unwrap();
        assert_eq!(frequent, [(Value::Int(5000), 0.04)]);
        assert_eq!(quantiles, Vec::from_iter((10..960).step_by(20).map(Value::Int)));
    }

    #[test]
    fn long_strings_and_infinities_are_not_kept() {
        assert_eq!(distribution_of(vec![Value::string("x".repeat(33))]), None);
        assert_eq!(
            distribution_of(vec![Value::Float(f64::NAN), Value::Float(f64::INFINITY)]),
            None
        );
    }
}
