use std::time::Duration;

use foldhash::HashMap;
use messaging_core::{Failure, FailureKind, HandlerError, Subscriber};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Middleware, Next};
use crate::Delivery;
use crate::backoff::LONGEST_WAIT;

/// Takes a run of failures for an outage: the subscription pauses, and no more attempts are spent.
///
/// After each pause one message is tried. If it fails too, that costs no attempt and the pause begins again; the first
/// success ends it. Permanent failures do not count, and each subscription has its own circuit.
#[derive(Debug)]
pub struct CircuitBreaker {
    failures: u32,
    pause: Duration,
    circuits: Mutex<HashMap<Subscriber, Circuit>>,
}

#[derive(Debug, Default)]
struct Circuit {
    failures: u32,
    open: Option<(Instant, String)>,
}

impl CircuitBreaker {
    /// Opens after this many failures in a row, and tries one message after each `pause`.
    pub fn new(failures: u32, pause: Duration) -> Self {
        Self { failures, pause: pause.min(LONGEST_WAIT), circuits: Mutex::default() }
    }

    fn admit(&self, subscriber: &Subscriber) -> Result<(), Failure> {
        let mut circuits = self.circuits.lock();
        let Some((until, cause)) = circuits.get_mut(subscriber).and_then(|circuit| circuit.open.as_mut()) else {
            return Ok(());
        };
        let now = Instant::now();
        if now < *until {
            return Err(open(cause));
        }
        *until = now + self.pause;
        Ok(())
    }

    fn count(&self, subscriber: &Subscriber, error: HandlerError) -> HandlerError {
        let mut circuits = self.circuits.lock();
        let circuit = circuits.entry(subscriber.clone()).or_default();
        circuit.failures = circuit.failures.saturating_add(1);
        if circuit.failures < self.failures {
            return error;
        }
        open(&circuit.open.insert((Instant::now() + self.pause, error.to_string())).1).into()
    }
}

fn open(cause: &str) -> Failure {
    Failure::unavailable(format!("the circuit breaker is open: {cause}"))
}

impl Middleware for CircuitBreaker {
    async fn handle(&self, delivery: &Delivery, next: Next<'_>) -> Result<(), HandlerError> {
        let subscriber = delivery.subscriber();
        self.admit(subscriber)?;
        next.run().await.map_err(|error| match error.kind() {
            FailureKind::Retry | FailureKind::RetryAfter(_) => self.count(subscriber, error),
            _ => error,
        })?;
        self.circuits.lock().remove(subscriber);
        Ok(())
    }
}
