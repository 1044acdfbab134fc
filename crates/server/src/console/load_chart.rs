//! A pool's load over time, as stacked bars in a box that is 100 high.

use nyala_history::{LOAD_STEPS, Load, Period};

pub(super) struct Chart {
    /// The number of queries at its top.
    pub top: f64,
    pub bars: Vec<Bar>,
}

pub(super) struct Bar {
    pub index: usize,
    pub start_micros: i64,
    pub running: f64,
    pub queued: f64,
    pub running_height: f64,
    pub queued_height: f64,
}

impl Chart {
    pub fn of(load: &Load, period: &Period) -> Self {
        let means = || load.running.iter().copied().zip(load.queued.iter().copied());
        let most = means().map(|(running, queued)| running + queued).fold(0.01, f64::max);
        let power = 10f64.powf(most.log10().floor());
        let top = (most / power).ceil() * power;
        let step = (period.until_micros - period.since_micros) / LOAD_STEPS as i64;
        let bar = |(index, (running, queued))| Bar {
            index,
            start_micros: period.since_micros + index as i64 * step,
            running,
            queued,
            running_height: running * 100.0 / top,
            queued_height: queued * 100.0 / top,
        };
        Self { top: (top * 100.0).round() / 100.0, bars: means().enumerate().map(bar).collect() }
    }
}
