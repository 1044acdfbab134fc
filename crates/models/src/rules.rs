//! Association rules, by Apriori: each pass over the baskets counts the sets that are one item longer.

use std::hash::Hash;

use arrow::array::{Array, ArrayRef, AsArray};
use foldhash::HashMap;
use itertools::Itertools;
use nyala_engine::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::columns::{Dictionary, Key};
use crate::pass::{Pass, Task};
use crate::source::Rows;

/// Of frequent sets, and of rules.
const MAX_FOUND: usize = 500_000;
/// In one stream of a pass. A single basket can make any number.
const MAX_CANDIDATES: usize = 10_000_000;
/// What the sets of one item extend.
const EMPTY_SET: u32 = u32::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rules {
    pub items: Dictionary,
    pub baskets: u64,
    /// The most confident first.
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub antecedent: Vec<u32>,
    pub consequent: u32,
    /// The baskets with the antecedent, with the consequent, and with both.
    pub counts: [u64; 3],
}

#[derive(Clone, Copy)]
pub(crate) struct Thresholds {
    pub support: f64,
    pub confidence: f64,
    pub max_length: usize,
}

/// A set as the place of a frequent one, and one greater item.
type Extension = (u32, u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CountingItems;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CountingSets {
    items: Dictionary,
    /// The places of the frequent sets so far.
    frequent: HashMap<Extension, u32>,
    /// Of the longest of those.
    length: usize,
}

impl Rule {
    pub fn confidence(&self) -> f64 {
        self.counts[2] as f64 / self.counts[0] as f64
    }
}

fn too_many(what: &str) -> Error {
    Error::Execution(format!(
        "There are more than {MAX_FOUND} {what}. Raise min_support, or lower max_length"
    ))
}

impl Rules {
    pub fn train(baskets: &impl Rows, least: Thresholds) -> Result<Self> {
        let (basket_count, of_items) = baskets.read(CountingItems)?;
        // A product such as 0.07 * 100 is a little above the whole number that is meant.
        let least_count =
            (least.support * basket_count as f64 * (1.0 - 2.0 * f64::EPSILON)).ceil() as u64;
        let items = Dictionary::new(
            of_items.iter().filter(|(_, count)| **count >= least_count).map(|(key, _)| key.clone()),
        );
        let mut newest = (0..)
            .zip(&items.keys)
            .map(|(item, key)| ((EMPTY_SET, item), of_items[key]))
            .collect_vec();
        let (mut counting, mut sets) = (
            CountingSets { items, frequent: HashMap::default(), length: 0 },
            Vec::<(Vec<u32>, u64)>::new(),
        );
        while !newest.is_empty() {
            if sets.len() + newest.len() > MAX_FOUND {
                return Err(too_many("frequent sets"));
            }
            for (extension @ (shorter, item), count) in newest.drain(..).sorted() {
                counting.frequent.insert(extension, sets.len() as u32);
                let shorter = sets.get(shorter as usize).map_or(&[][..], |(set, _)| set);
                sets.push(([shorter, &[item]].concat(), count));
            }
            counting.length += 1;
            if counting.length < least.max_length {
                newest.extend(
                    baskets
                        .read(counting.clone())?
                        .into_iter()
                        .filter(|(_, count)| *count >= least_count),
                );
            }
        }
        Ok(Self {
            rules: rules_of(&sets, least.confidence)?,
            items: counting.items,
            baskets: basket_count,
        })
    }

    /// Each item that a rule adds to the basket, with the confidence of the best such rule.
    pub fn suggestions<'a>(&'a self, basket: &'a [u32]) -> impl Iterator<Item = (u32, f64)> + 'a {
        let has = |item: &u32| basket.binary_search(item).is_ok();
        let applying = self
            .rules
            .iter()
            .filter(move |rule| !has(&rule.consequent) && rule.antecedent.iter().all(has));
        applying.unique_by(|rule| rule.consequent).map(|rule| (rule.consequent, rule.confidence()))
    }
}

fn rules_of(sets: &[(Vec<u32>, u64)], least_confidence: f64) -> Result<Vec<Rule>> {
    let counts: HashMap<&[u32], u64> = sets.iter().map(|(set, count)| (&set[..], *count)).collect();
    let rules = sets.iter().filter(|(set, _)| set.len() > 1).flat_map(|(set, both)| {
        set.iter().filter_map(|&consequent| {
            let antecedent = set.iter().copied().filter(|item| *item != consequent).collect_vec();
            let counts = [*counts.get(&antecedent[..])?, *counts.get(&[consequent][..])?, *both];
            Some(Rule { antecedent, consequent, counts })
                .filter(|rule| rule.confidence() >= least_confidence)
        })
    });
    let mut rules = rules.take(MAX_FOUND + 1).collect_vec();
    rules.sort_by(|a, b| b.confidence().total_cmp(&a.confidence()));
    if rules.len() > MAX_FOUND { Err(too_many("rules")) } else { Ok(rules) }
}

/// For each row, its known items in order, each once. A NULL has none.
pub(crate) fn baskets_in(column: &ArrayRef, items: &Dictionary) -> Vec<Vec<u32>> {
    let known = |basket: Option<ArrayRef>| {
        basket.iter().flat_map(|it| items.places(it)).flatten().sorted().dedup().collect()
    };
    column.as_list::<i32>().iter().map(known).collect()
}

fn merge_counts<K: Clone + Eq + Hash>(counts: &mut HashMap<K, u64>, other: &HashMap<K, u64>) {
    other.iter().for_each(|(key, count)| *counts.entry(key.clone()).or_default() += count);
}

impl Pass for CountingItems {
    /// With the number of baskets.
    type Totals = (u64, HashMap<Key, u64>);

    fn task(self) -> Task {
        Task::Items(self)
    }

    fn add(
        &self,
        (baskets, counts): &mut Self::Totals,
        columns: &[ArrayRef],
    ) -> Result<(), String> {
        for basket in columns[0].as_list::<i32>().iter().flatten() {
            let items =
                (0..basket.len()).map(|at| Key::at(&basket, at)).filter(|key| *key != Key::Null);
            items.sorted().dedup().for_each(|key| *counts.entry(key).or_default() += 1);
            *baskets += 1;
        }
        Ok(())
    }

    fn merge(&self, totals: &mut Self::Totals, other: &Self::Totals) {
        totals.0 += other.0;
        merge_counts(&mut totals.1, &other.1);
    }

    fn bytes((_, counts): &Self::Totals) -> usize {
        counts.capacity() * (size_of::<u64>() + counts.keys().next().map_or(0, Key::bytes))
    }
}

impl CountingSets {
    /// Counts the longer sets that begin with `set`, which has this length, and go on with some of the `items`.
    fn count(
        &self,
        (set, length): (u32, usize),
        items: &[u32],
        counts: &mut HashMap<Extension, u64>,
    ) {
        let frequent =
            items.iter().filter_map(|item| Some((*self.frequent.get(&(set, *item))?, *item)));
        let (longer_sets, items): (Vec<_>, Vec<_>) = frequent.unzip();
        for (index, longer) in longer_sets.into_iter().enumerate() {
            match &items[index + 1..] {
                _ if counts.len() > MAX_CANDIDATES => return,
                later if length + 1 == self.length => {
                    later.iter().for_each(|item| *counts.entry((longer, *item)).or_default() += 1)
                }
                later => self.count((longer, length + 1), later, counts),
            }
        }
    }
}

impl Pass for CountingSets {
    type Totals = HashMap<Extension, u64>;

    fn task(self) -> Task {
        Task::Sets(self)
    }

    fn add(&self, counts: &mut Self::Totals, columns: &[ArrayRef]) -> Result<(), String> {
        baskets_in(&columns[0], &self.items)
            .iter()
            .for_each(|basket| self.count((EMPTY_SET, 0), basket, counts));
        match counts.len() > MAX_CANDIDATES {
            true => Err(format!(
                "There are more than {MAX_CANDIDATES} sets to count. Raise min_support"
            )),
            false => Ok(()),
        }
    }

    fn merge(&self, counts: &mut Self::Totals, other: &Self::Totals) {
        merge_counts(counts, other);
    }

    fn bytes(counts: &Self::Totals) -> usize {
        counts.capacity() * size_of::<(Extension, u64)>()
    }
}
