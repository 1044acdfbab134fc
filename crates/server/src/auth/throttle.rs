//! Slows down whoever keeps failing to log in, however many connections they use.
//!
//! Attempts for one name from one address take turns, and so do all from that address whose
//! passwords are not already known to be right. Nothing is counted by name alone, since a stranger could
//! then lock a user out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until, timeout};

use super::Refusal;

const FIRST_DELAY: Duration = Duration::from_millis(250);
/// The failures that cost nothing, and the longest delay.
const OF_USER: (u32, Duration) = (3, Duration::from_secs(8));
/// Many users may share an address.
const OF_ADDRESS: (u32, Duration) = (20, Duration::from_secs(1));
/// An attempt that would have to wait longer is refused.
const MAX_WAIT: Duration = Duration::from_secs(15);
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Default)]
struct Failures {
    count: u32,
    last: Option<Instant>,
}

impl Failures {
    fn are_recent(&self) -> bool {
        self.last.is_some_and(|last| last.elapsed() < MEMORY)
    }
}

type Tallies = HashMap<(IpAddr, Option<String>), Arc<Mutex<Failures>>>;

#[derive(Default)]
pub(super) struct Throttle(parking_lot::Mutex<Tallies>);

/// It counts as a failure unless it is said to have succeeded, so hanging up early gains nothing.
pub(super) struct Attempt {
    of_user: OwnedMutexGuard<Failures>,
    address: IpAddr,
    of_address: Option<OwnedMutexGuard<Failures>>,
    has_succeeded: bool,
}

impl Throttle {
    pub async fn begin(&self, address: IpAddr, user: &str) -> Result<Attempt, Refusal> {
        let turn =
            timeout(MAX_WAIT, self.turn((address, Some(user.to_lowercase())), OF_USER)).await;
        let of_user = turn.map_err(|_| Refusal::TooManyFailures)?;
        Ok(Attempt { of_user, address, of_address: None, has_succeeded: false })
    }

    pub async fn wait_for_address(&self, attempt: &mut Attempt) -> Result<(), Refusal> {
        let turn = timeout(MAX_WAIT, self.turn((attempt.address, None), OF_ADDRESS)).await;
        attempt.of_address = Some(turn.map_err(|_| Refusal::TooManyFailures)?);
        Ok(())
    }

    async fn turn(
        &self,
        key: (IpAddr, Option<String>),
        (free, max_delay): (u32, Duration),
    ) -> OwnedMutexGuard<Failures> {
        let mut failures = self.tally(key).lock_owned().await;
        if !failures.are_recent() {
            *failures = Failures::default();
        }
        if let Some((last, beyond)) = failures.last.zip(failures.count.checked_sub(free)) {
            sleep_until(last + max_delay.min(FIRST_DELAY * 2u32.pow(beyond.min(16)))).await;
        }
        failures
    }

    fn tally(&self, key: (IpAddr, Option<String>)) -> Arc<Mutex<Failures>> {
        let mut tallies = self.0.lock();
        if tallies.len() == tallies.capacity() {
            tallies.retain(|_, it| {
                Arc::strong_count(it) > 1 || it.try_lock().is_ok_and(|it| it.are_recent())
            });
        }
        Arc::clone(tallies.entry(key).or_default())
    }
}

impl Attempt {
    pub fn succeed(mut self) {
        (*self.of_user, self.has_succeeded) = (Failures::default(), true);
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        for failures in
            self.of_address.iter_mut().chain([&mut self.of_user]).filter(|_| !self.has_succeeded)
        {
            **failures =
                Failures { count: failures.count.saturating_add(1), last: Some(Instant::now()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn failures_delay_that_user_at_that_address_until_one_success() {
        let (throttle, here, there) =
            (Throttle::default(), [127, 0, 0, 1].into(), [127, 0, 0, 2].into());
        let is_prompt = async |address, user| {
            futures::FutureExt::now_or_never(throttle.begin(address, user))
                .map(|it| it.unwrap().succeed())
                .is_some()
        };
        for _ in 0..OF_USER.0 {
            drop(throttle.begin(here, "ada").await.unwrap());
        }
        let started = Instant::now();
        assert!(is_prompt(here, "bob").await && is_prompt(there, "ada").await);
        throttle.begin(here, "ADA").await.map(drop).unwrap();
        throttle.begin(here, "ada").await.unwrap().succeed();
        assert!(started.elapsed() >= FIRST_DELAY * 2);
        assert!(is_prompt(here, "ada").await);
    }
}
