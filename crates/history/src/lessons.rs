//! How what was really used compares with what formulas expected, for each shape of plan.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

pub(crate) const MAX_LESSONS: usize = if cfg!(test) { 100 } else { 100_000 };
const MAX_SAMPLES: usize = 6;
/// Samples count alike if their distances from a size, as logarithms, are this close.
const SAME_DISTANCE: f64 = 0.1;

/// Names a shape, whatever its literals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Signature(pub i64);

/// A formula's figure, in the unit of the use that it is compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub fixed: f64,
    /// The part that grows with the input.
    pub variable: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sample {
    #[serde(flatten)]
    expected: Expected,
    used: f64,
}

impl Sample {
    fn distance(&self, to: Expected) -> f64 {
        (to.variable.max(1.0) / self.expected.variable.max(1.0)).ln().abs()
    }

    /// A use beyond the formula is put down to the part that grows.
    fn scaled(&self, to: Expected) -> f64 {
        let weight = ((self.used - self.expected.fixed) / self.expected.variable.max(1.0)).max(1.0);
        let size = |of: Expected| of.fixed + of.variable.max(1.0) * weight;
        self.used * size(to) / size(self.expected)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Lesson {
    pub signature: Signature,
    pub learned_micros: i64,
    /// The oldest first.
    pub samples: Vec<Sample>,
}

#[derive(Default)]
pub(crate) struct Lessons {
    known: HashMap<Signature, Lesson>,
    changed: BTreeSet<Signature>,
}

impl Lessons {
    /// The median of the samples that are nearest in size.
    pub fn predict(&self, signature: Signature, expected: Expected) -> Option<f64> {
        let samples = &self.known.get(&signature)?.samples;
        let least = samples.iter().map(|sample| sample.distance(expected)).reduce(f64::min)?;
        let nearest =
            samples.iter().filter(|sample| sample.distance(expected) <= least + SAME_DISTANCE);
        let mut scaled: Vec<_> = nearest.map(|sample| sample.scaled(expected)).collect();
        scaled.sort_by(f64::total_cmp);
        Some(scaled[(scaled.len() - 1) / 2].midpoint(scaled[scaled.len() / 2]))
    }

    pub fn learn(&mut self, signature: Signature, expected: Expected, used: f64, now_micros: i64) {
        // JSON has no infinity.
        if !(expected.fixed + expected.variable + used).is_finite() {
            return;
        }
        let new = || Lesson { signature, learned_micros: 0, samples: Vec::new() };
        let Lesson { learned_micros, samples, .. } =
            self.known.entry(signature).or_insert_with(new);
        if samples.len() >= MAX_SAMPLES {
            // One of a like size makes way, so that daily runs do not push out the monthly one.
            let is_alike = |sample: &Sample| sample.distance(expected) <= SAME_DISTANCE;
            samples.remove(samples.iter().position(is_alike).unwrap_or(0));
        }
        samples.push(Sample { expected, used });
        *learned_micros = now_micros;
        self.changed.insert(signature);
        self.forget_oldest();
    }

    fn forget_oldest(&mut self) {
        if self.known.len() > MAX_LESSONS {
            let mut times: Vec<_> = self.known.values().map(|known| known.learned_micros).collect();
            let (_, &mut oldest_tenth, _) = times.select_nth_unstable(MAX_LESSONS / 10);
            self.known.retain(|_, lesson| lesson.learned_micros > oldest_tenth);
        }
    }

    /// What was learned here more recently stays.
    pub fn restore(&mut self, stored: Vec<Lesson>) {
        for lesson in stored {
            let known = self.known.get(&lesson.signature);
            if known.is_none_or(|known| known.learned_micros < lesson.learned_micros) {
                self.known.insert(lesson.signature, lesson);
            }
        }
        self.forget_oldest();
    }

    /// In one order for every writer, so that their transactions cannot deadlock.
    pub fn take_changed(&mut self) -> Vec<Lesson> {
        std::mem::take(&mut self.changed)
            .into_iter()
            .filter_map(|signature| self.known.get(&signature).cloned())
            .collect()
    }
}
