//! Sizes, counts and times as summaries and profiles print them.

use std::time::Duration;

pub fn format_bytes(bytes: u64) -> String {
    scaled(bytes, 1024.0, [" B", " KB", " MB", " GB", " TB"])
}

pub fn format_count(count: u64) -> String {
    scaled(count, 1000.0, ["", "K", "M", "B", "T"])
}

pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ 60.. => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => scaled(duration.as_nanos() as u64, 1000.0, ["ns", "us", "ms", "s"]),
    }
}

fn scaled<const N: usize>(amount: u64, step: f64, units: [&str; N]) -> String {
    let (mut value, mut unit) = (amount as f64, 0);
    while value >= step && unit + 1 < N {
        value /= step;
        unit += 1;
    }
    let decimals = if unit == 0 { 0 } else { 2 };
    format!("{value:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_unit_that_fits_is_used() {
        assert_eq!([1023, 1536, 8 << 30].map(format_bytes), ["1023 B", "1.50 KB", "8.00 GB"]);
        assert_eq!([999, 6_001_215].map(format_count), ["999", "6.00M"]);
        let times = [0, 1500, 59_000_000, 61_000_000].map(Duration::from_micros);
        assert_eq!(times.map(format_duration), ["0ns", "1.50ms", "59.00s", "1m01s"]);
    }
}
