//! Numbers and text as the pages show them.

use std::time::Duration;

use chrono::DateTime;
use nyala_engine::{format_bytes, format_count, format_duration};

pub(super) trait Figure {
    fn whole(&self) -> u64;

    fn in_bytes(&self) -> String {
        format_bytes(self.whole())
    }

    fn in_brief(&self) -> String {
        format_count(self.whole())
    }

    fn in_micros(&self) -> String {
        format_duration(Duration::from_micros(self.whole()))
    }

    fn in_millis(&self) -> String {
        format_duration(Duration::from_millis(self.whole()))
    }

    /// From microseconds since 1970.
    fn in_utc(&self) -> String {
        let time = DateTime::from_timestamp_micros(self.whole() as i64).unwrap_or_default();
        time.format("%Y-%m-%d %H:%M:%S").to_string()
    }
}

macro_rules! figures {
    ($($ty:ty),*) => {$(
        impl Figure for $ty {
            fn whole(&self) -> u64 {
                (*self).try_into().unwrap_or(0)
            }
        }
    )*};
}

figures!(i64, u64, u128);

pub(super) trait Text {
    /// On one line, and with at most so many characters.
    fn cut(&self, count: usize) -> String;

    /// Such as `small files`.
    fn in_words(&self) -> String;
}

impl Text for str {
    fn cut(&self, count: usize) -> String {
        let mut characters = self
            .split_whitespace()
            .flat_map(|word| std::iter::once(' ').chain(word.chars()))
            .skip(1);
        let mut line: String = characters.by_ref().take(count).collect();
        line.extend(characters.next().map(|_| '…'));
        line
    }

    fn in_words(&self) -> String {
        self.replace('_', " ")
    }
}

/// Of `whole`, to two places.
pub(super) fn percent(part: u64, whole: u64) -> f64 {
    (part as f64 * 1e4 / whole.max(1) as f64).round() / 100.0
}
