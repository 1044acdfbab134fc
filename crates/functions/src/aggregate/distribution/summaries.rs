//! What is told of numbers in order.

use super::tally::Bin;

/// Of the box's height.
const WHISKER_REACH: f64 = 1.5;

/// `None` for a NaN.
pub fn rank_of(number: f64) -> Option<i64> {
    (!number.is_nan()).then(|| flipped((number + 0.0).to_bits().cast_signed()))
}

pub fn number_of(rank: i64) -> f64 {
    f64::from_bits(flipped(rank).cast_unsigned())
}

/// The bits of negative numbers run the wrong way.
fn flipped(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// Infinities and huge values stay as they are.
fn between(low: f64, high: f64, share: f64) -> f64 {
    match high - low {
        _ if share == 0.0 || low == high => low,
        width if width.is_finite() => (low + share * width).min(high),
        _ if share == 1.0 => high,
        _ => low * (1.0 - share) + high * share,
    }
}

/// At least one. The values of a bin are taken to be spread evenly over it.
pub struct Numbers<'a>(pub &'a [Bin<i64>]);

impl Numbers<'_> {
    fn count(&self) -> u64 {
        self.0[self.0.len() - 1].end
    }

    fn at(&self, place: u64) -> f64 {
        let index = self.0.partition_point(|bin| bin.end <= place);
        let (Bin { low, high, end }, start) =
            (self.0[index], index.checked_sub(1).map_or(0, |before| self.0[before].end));
        let share = match place {
            0 => 0.0,
            _ if place + 1 == self.count() => 1.0,
            _ => ((place - start) as f64 + 0.5) / (end - start) as f64,
        };
        // What else lies in the bin of 0 is too tiny to occur.
        number_of(if low == 0 && share < 1.0 {
            0
        } else {
            low + ((high - low) as f64 * share) as i64
        })
    }

    /// The number of values that pass, if those are the least.
    fn count_while(&self, test: impl Fn(f64) -> bool) -> u64 {
        let (mut low, mut high) = (0, self.count());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if test(self.at(middle)) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    pub fn percentile(&self, share: f64) -> f64 {
        let place = share * (self.count() - 1) as f64;
        between(self.at(place as u64), self.at(place.ceil() as u64), place.fract())
    }

    /// Its marks from the lowest up, and the number of outliers.
    pub fn box_plot(&self) -> ([f64; 7], u64) {
        let [minimum, q1, median, q3, maximum] =
            [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| self.percentile(share));
        let reach = WHISKER_REACH * (q3 - q1);
        let below = self.count_while(|value| value < q1 - reach);
        let within = self.count_while(|value| value <= q3 + reach || reach.is_nan());
        let (lower, upper) =
            (self.at(below.min(self.count() - 1)).min(q1), self.at(within.max(1) - 1).max(q3));
        ([minimum, lower, q1, median, q3, upper, maximum], below + self.count() - within)
    }

    /// Each bar's edges and count. Equal values make one bar.
    pub fn histogram(&self, bars: usize) -> Vec<([f64; 2], u64)> {
        let (mut start, end) = (
            self.count_while(|it| it == f64::NEG_INFINITY),
            self.count_while(|it| it < f64::INFINITY),
        );
        if start == end {
            return Vec::new();
        }
        let (least, greatest) = (self.at(start), self.at(end - 1));
        let bars = if least == greatest { 1 } else { bars };
        let width = greatest / bars as f64 - least / bars as f64;
        let edge = |bar: usize| {
            if bar == bars { greatest } else { (least + bar as f64 * width).min(greatest) }
        };
        let bar = |bar: usize| {
            let next =
                if bar + 1 == bars { end } else { self.count_while(|value| value < edge(bar + 1)) };
            ([edge(bar), edge(bar + 1)], next - std::mem::replace(&mut start, next))
        };
        (0..bars).map(bar).collect()
    }
}
