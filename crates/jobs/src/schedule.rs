//! Decides when to look at a table's files, and when to compute its statistics. No clock or I/O here.

use std::time::{Duration, Instant};

pub(crate) const TICK: Duration = Duration::from_secs(5);
/// A table that keeps changing, or a server that is never idle, is waited for no longer.
const MAX_POSTPONEMENT: Duration = Duration::from_secs(25);
/// A table that nobody uses is looked at after a tenth of the time since somebody did.
const MIN_PAUSE: Duration = Duration::from_secs(15);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// After each piece of work, its table rests for so many times as long.
const REST_FACTOR: u32 = 10;
/// After a computation, that is, so that row counts follow a load within a minute.
const MAX_REST: Duration = Duration::from_secs(15);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(crate) struct Watch {
    /// When it was last looked at, and the use that was the latest then.
    surveyed: Option<(Instant, i64)>,
    rests_until: Option<Instant>,
    /// Since when, and the digest of its files at the last look.
    outdated: Option<(Instant, i64)>,
    /// When, and with which files.
    failed: Option<(Instant, i64)>,
}

impl Watch {
    pub fn is_due(&self, now: Instant, last_use: i64, unused_for: Duration) -> bool {
        let Some((surveyed, known_use)) = self.surveyed else { return true };
        self.rests_until.is_none_or(|until| now >= until)
            && (self.outdated.is_some()
                || last_use != known_use
                || now - surveyed >= (unused_for / 10).clamp(MIN_PAUSE, MAX_PAUSE))
    }

    /// Takes the digest of the table's files if its statistics are out of date. Says whether to compute.
    pub fn surveyed(
        &mut self,
        now: Instant,
        last_use: i64,
        digest: Option<i64>,
        is_idle: bool,
    ) -> bool {
        self.surveyed = Some((now, last_use));
        let has_failed = |digest: &i64| {
            self.failed
                .is_some_and(|(at, failed)| failed == *digest && now - at < PAUSE_AFTER_FAILURE)
        };
        let (before, digest) = (self.outdated.take(), digest.filter(|digest| !has_failed(digest)));
        self.outdated = digest.map(|digest| (before.map_or(now, |(since, _)| since), digest));
        before.zip(digest).is_some_and(|((since, earlier), digest)| {
            (earlier == digest && is_idle) || now - since >= MAX_POSTPONEMENT
        })
    }

    pub fn computed(&mut self, now: Instant, has_succeeded: bool) {
        self.failed =
            self.outdated.take().filter(|_| !has_succeeded).map(|(_, digest)| (now, digest));
    }

    pub fn rest(&mut self, now: Instant, listed: Duration, computed: Duration) {
        self.rests_until = Some(now + listed * REST_FACTOR + MAX_REST.min(computed * REST_FACTOR));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which it computes, if it is out of date with these files at each tick.
    fn computations(
        digests: impl IntoIterator<Item = i64>,
        is_idle: bool,
        succeeds: bool,
    ) -> Vec<u64> {
        let (start, mut watch, mut seconds) = (Instant::now(), Watch::default(), Vec::new());
        for (digest, after) in digests.into_iter().zip((0..).map(|tick| TICK * tick)) {
            if watch.surveyed(start + after, 0, Some(digest), is_idle) {
                watch.computed(start + after, succeeds);
                seconds.push(after.as_secs());
            }
        }
        seconds
    }

    #[test]
    fn it_waits_for_a_load_to_end_and_for_a_quiet_server_but_not_for_long() {
        assert_eq!(computations([1, 2, 3, 3], true, true), [15]);
        assert_eq!(computations(0..8, true, true), [25]);
        assert_eq!(computations([1; 8], false, true), [25]);
    }

    #[test]
    fn files_that_failed_are_left_alone_until_they_change() {
        assert_eq!(computations([1, 1, 1, 1, 1, 2, 2], true, false), [5, 30]);
    }

    #[test]
    fn a_table_is_looked_at_after_each_use_and_ever_more_rarely_without() {
        let (start, mut watch, hour) =
            (Instant::now(), Watch::default(), Duration::from_secs(3600));
        watch.surveyed(start, 7, None, true);
        assert!(watch.is_due(start + TICK, 8, Duration::ZERO));
        assert!(
            !watch.is_due(start + hour / 11, 7, hour) && watch.is_due(start + hour / 10, 7, hour)
        );
        watch.rest(start, TICK, hour);
        assert_eq!(
            [12, 13].map(|ticks| watch.is_due(start + TICK * ticks, 8, Duration::ZERO)),
            [false, true]
        );
    }
}
