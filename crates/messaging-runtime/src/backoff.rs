use std::time::Duration;

use messaging_ports::Fault;
use tokio::time::{Instant, sleep};

/// Longer waits are cut to this, so that adding one to a clock cannot overflow.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The waits between tries at a transport that is away.
pub(crate) const RECONNECT: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));

/// Delays that double up to a limit.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// Starts at `first`, and stops growing at `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The delay after this many failures, counted from 1, with up to a quarter added at random so that those who
    /// failed together do not return together. It never exceeds the limit.
    pub fn delay(self, failures: u32) -> Duration {
        self.delay_with(failures, fastrand::f64())
    }

    /// [`delay`](Self::delay) with the caller's random number, from 0 to 1, for seeded simulations.
    pub fn delay_with(self, failures: u32, random: f64) -> Duration {
        let longest = self.longest.min(LONGEST_WAIT);
        let doubled = self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest);
        let jitter = Duration::try_from_secs_f64(doubled.as_secs_f64() * random / 4.0).unwrap_or_default();
        doubled.saturating_add(jitter).min(longest)
    }
}

/// Repeats a call to a transport while its fault is one that `passes`, starting no new try after `patience`.
pub(crate) async fn persist<T, F: Future<Output = Result<T, Fault>>>(
    patience: Duration,
    passes: impl Fn(&Fault) -> bool,
    call: impl Fn() -> F,
) -> Result<T, Fault> {
    let started = Instant::now();
    let mut failures = 0;
    loop {
        failures += 1;
        let delay = RECONNECT.delay(failures);
        match call().await {
            Err(fault) if passes(&fault) && started.elapsed() + delay < patience => {
                if failures == 1 {
                    tracing::warn!(%fault, "waiting for the transport");
                }
                sleep(delay).await;
            }
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_with_jitter_up_to_the_limit() {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
        let millis =
            |random| [1, 2, 3, 4, 5, u32::MAX].map(|failures| backoff.delay_with(failures, random).as_millis());
        assert_eq!(millis(0.0), [1000, 2000, 4000, 8000, 10_000, 10_000]);
        assert_eq!(millis(1.0), [1250, 2500, 5000, 10_000, 10_000, 10_000]);
    }
}
