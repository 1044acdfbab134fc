//! Keys of small ranges as the digits of one number, which is their place in an array.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Decimal128Type;
use nyala_functions::set_positions;
use nyala_simd::{prefetch, widest};

use crate::key_words::{is_integer_like, words};

/// A string of up to this length fits in a word beside that length.
const MAX_WORD_BYTES: u32 = 7;
const CACHED_SLOTS: usize = 1 << 17;

/// A column whose keys are each one word, different for different keys.
pub(super) struct SmallKey {
    /// A NULL has the word of some other row.
    words: ScalarBuffer<i64>,
    null_rows: Vec<u32>,
    /// `None` if all are NULL.
    range: Option<(i64, i64)>,
}

impl SmallKey {
    pub fn of(key: &ArrayRef) -> Option<Self> {
        let mut words = exact_words(key)?;
        let null_rows = key.nulls().map_or(Vec::new(), |nulls| set_positions(&!nulls.inner()));
        if null_rows.len() == key.len() {
            return Some(Self { words, null_rows, range: None });
        }
        if let Some(valid) = key.nulls().and_then(|nulls| nulls.valid_indices().next()) {
            let mut filled = words.to_vec();
            null_rows.iter().for_each(|&row| filled[row as usize] = words[valid]);
            words = filled.into();
        }
        let widen = |(low, high): (i64, i64), &word: &i64| (low.min(word), high.max(word));
        let range = widest!(words.iter().fold((i64::MAX, i64::MIN), widen));
        Some(Self { words, null_rows, range: Some(range) })
    }
}

fn exact_words(key: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    if let Some(strings) = key.as_binary_view_opt() {
        let views = &strings.views()[..];
        let word = |view: &u128| (view >> 32) as i64 | (*view as i64) << 56;
        let lengths = views.iter().fold(0, |lengths, view| lengths | *view as u32);
        return (lengths <= MAX_WORD_BYTES).then(|| views.iter().map(word).collect());
    }
    if let Some(decimals) = key.as_primitive_opt::<Decimal128Type>() {
        return decimals.values().iter().map(|&digits| i64::try_from(digits).ok()).collect();
    }
    is_integer_like(key.data_type()).then(|| words(key))
}

pub(super) struct Direct {
    digits: Vec<Digit>,
    /// A group's number plus one, or 0.
    slots: Vec<u32>,
}

/// The `span` words from `low` on are the digits below `span`, and NULL is the digit `span`.
#[derive(Clone, Copy)]
struct Digit {
    low: i64,
    span: u32,
    weight: u32,
}

impl Direct {
    /// `None` if it would take more than `max_slots`. A range that has grown is given room to grow
    /// as much again, where that fits.
    pub fn covering(known: &[SmallKey], coming: &[SmallKey], max_slots: usize) -> Option<Self> {
        let with_room = |has_room: bool| {
            let (mut digits, mut slots) = (Vec::new(), 1_usize);
            for (known, coming) in known.iter().zip(coming) {
                let (low, high) = match (known.range, coming.range) {
                    (Some(old), Some(new)) => {
                        let (low, high) = (old.0.min(new.0), old.1.max(new.1));
                        let room = high.checked_sub(low)? * i64::from(has_room);
                        let below = if low < old.0 { room / 2 } else { room / 16 };
                        let above = if high > old.1 { room } else { room / 16 };
                        (low.saturating_sub(below), high.saturating_add(above))
                    }
                    (old, new) => old.or(new).unwrap_or_default(),
                };
                let span = u32::try_from(high.abs_diff(low).checked_add(1)?).ok()?;
                digits.push(Digit { low, span, weight: slots as u32 });
                slots = slots.checked_mul(span as usize + 1).filter(|slots| *slots <= max_slots)?;
            }
            Some(Self { digits, slots: vec![0; slots] })
        };
        with_room(true).or_else(|| with_room(false))
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn covers(&self, keys: &[SmallKey]) -> bool {
        keys.iter().zip(&self.digits).all(|(key, digit)| {
            let is_within =
                |word: i64| word >= digit.low && word.abs_diff(digit.low) < digit.span.into();
            key.range.is_none_or(|(low, high)| is_within(low) && is_within(high))
        })
    }

    /// Gives the rows that start groups, which are numbered from `count`. The keys must be covered.
    pub fn find_or_add(
        &mut self,
        keys: &[SmallKey],
        count: usize,
        numbers: &mut [usize],
    ) -> Vec<u32> {
        let mut places = vec![0_u32; numbers.len()];
        for (key, &Digit { low, span, weight }) in keys.iter().zip(&self.digits) {
            let offset = |word: i64| (word.wrapping_sub(low) as u32).wrapping_mul(weight);
            widest!({
                for (place, &word) in places.iter_mut().zip(&key.words[..]) {
                    *place = place.wrapping_add(offset(word));
                }
            });
            for row in key.null_rows.iter().map(|&row| row as usize) {
                let others = places[row].wrapping_sub(offset(key.words[row]));
                places[row] = others + span * weight;
            }
        }
        if self.slots.len() > CACHED_SLOTS {
            places.iter().for_each(|&place| prefetch(&self.slots[place as usize]));
        }
        let (slots, mut new_rows) = (&mut self.slots[..], Vec::new());
        for ((number, place), row) in numbers.iter_mut().zip(places).zip(0..) {
            let slot = &mut slots[place as usize];
            if *slot == 0 {
                new_rows.push(row);
                *slot = (count + new_rows.len()) as u32;
            }
            *number = *slot as usize - 1;
        }
        new_rows
    }
}
