//! Which messages have reached which subscribers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

/// How long nothing may arrive before a message counts as lost.
const PATIENCE: Duration = Duration::from_secs(30);

/// Stands for the id of a message that arrived damaged.
pub const DAMAGED: u64 = u64::MAX;

pub struct Arrivals {
    bits: Vec<AtomicU64>,
    distinct: AtomicU64,
    damaged: AtomicU64,
}

impl Arrivals {
    pub fn new(most: u64) -> Self {
        let bits = (0..most.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Self { bits, distinct: AtomicU64::new(0), damaged: AtomicU64::new(0) }
    }

    /// Notes one delivery. They are numbered by message, then by subscriber.
    pub fn mark(&self, delivery: u64) {
        let bit = 1 << (delivery % 64);
        match self.bits.get((delivery / 64) as usize) {
            Some(word) if word.fetch_or(bit, Relaxed) & bit == 0 => _ = self.distinct.fetch_add(1, Relaxed),
            Some(_) => {}
            None => _ = self.damaged.fetch_add(1, Relaxed),
        }
    }

    pub fn count(&self) -> u64 {
        self.distinct.load(Relaxed)
    }

    pub async fn reach(&self, expected: u64) -> Result<()> {
        let (mut count, mut since) = (0, Instant::now());
        while count < expected {
            sleep(Duration::from_millis(1)).await;
            if self.count() > count {
                (count, since) = (self.count(), Instant::now());
            }
            ensure!(self.damaged.load(Relaxed) == 0, "messages arrived damaged");
            ensure!(since.elapsed() < PATIENCE, "only {count} of {expected} messages arrived");
        }
        Ok(())
    }

    /// Arrivals a second, over the next `period`.
    pub async fn rate(&self, period: Duration) -> f64 {
        let (before, start) = (self.count(), Instant::now());
        sleep(period).await;
        (self.count() - before) as f64 / start.elapsed().as_secs_f64()
    }
}
