use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::HandlerError;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{Middleware, Next};
use crate::Delivery;
use crate::backoff::LONGEST_WAIT;
use crate::handler::stopped;

/// Spaces attempts evenly, within this process. The wait costs no attempt and no handler time.
///
/// Clones share one limit, as do all subscriptions of a runtime that has it.
///
/// ```
/// # use std::{num::NonZeroU32, time::Duration};
/// # use messaging_runtime::{Subscription, middleware::RateLimit};
/// const CALLS: NonZeroU32 = NonZeroU32::new(100).unwrap();
/// let mail = Subscription::<()>::new("mail").middleware(RateLimit::new(CALLS, Duration::from_secs(60)));
/// ```
#[derive(Clone, Debug)]
pub struct RateLimit {
    interval: Duration,
    next: Arc<Mutex<Option<Instant>>>,
}

impl RateLimit {
    /// Lets `attempts` start in each `period`.
    pub fn new(attempts: NonZeroU32, period: Duration) -> Self {
        Self { interval: period.min(LONGEST_WAIT) / attempts.get(), next: Arc::default() }
    }

    fn reserve(&self, now: Instant) -> Instant {
        // Timers wake late, which would lower a high rate if lost time were never made up.
        let earliest = now.checked_sub(Duration::from_millis(2)).unwrap_or(now);
        let mut next = self.next.lock();
        let turn = next.map_or(now, |next| next.max(earliest));
        *next = Some(turn.checked_add(self.interval).unwrap_or(turn));
        turn
    }
}

impl Middleware for RateLimit {
    async fn handle(&self, delivery: &Delivery, next: Next<'_>) -> Result<(), HandlerError> {
        let now = Instant::now();
        let turn = self.reserve(now);
        if turn > now {
            delivery.cancellation().run_until_cancelled(sleep_until(turn)).await.ok_or_else(stopped)?;
        }
        next.run().await
    }
}
