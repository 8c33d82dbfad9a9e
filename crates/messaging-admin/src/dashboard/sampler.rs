//! Counts for the overview. All viewers share one reading, and none is made while nobody looks.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::{Result, Timestamp};
use messaging_outbox::OutboxStatus;
use messaging_ports::QueueStatus;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::App;
use crate::display;

pub(super) const HISTORY: Duration = Duration::from_secs(15 * 60);
const SHORTEST_REST: Duration = Duration::from_millis(1500);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A reading is kept for this many times as long as it took, so that slow counts are made less often.
const REST_FACTOR: u32 = 20;

/// How things stood at one time.
pub(super) struct Reading {
    pub(super) at: Timestamp,
    /// The fullest first.
    pub(super) queues: Result<Vec<QueueStatus>>,
    pub(super) outbox: Option<Result<OutboxStatus>>,
    /// Oldest first, and ending with this reading's.
    pub(super) history: VecDeque<Totals>,
}

/// Sums over all queues. One is unknown if any of its parts is.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub(super) at: Timestamp,
    pub(super) waiting: Option<u64>,
    pub(super) dead: Option<u64>,
}

#[derive(Default)]
pub(super) struct Sampler(Mutex<Latest>);

#[derive(Default)]
struct Latest {
    reading: Option<Arc<Reading>>,
    fresh_until: Option<Instant>,
}

impl Sampler {
    /// Makes the next viewer see what was just changed.
    pub(super) async fn forget(&self) {
        self.0.lock().await.fresh_until = None;
    }
}

impl App {
    pub(super) async fn reading(&self) -> Arc<Reading> {
        let latest = self.sampler.0.lock().await;
        match &latest.reading {
            Some(reading) if latest.fresh_until.is_some_and(|end| Instant::now() < end) => reading.clone(),
            _ => self.read(latest).await,
        }
    }

    async fn read(&self, mut latest: MutexGuard<'_, Latest>) -> Arc<Reading> {
        let began = Instant::now();
        let outbox = async { Some(self.parts.outbox.as_ref()?.status().await) };
        let (mut queues, outbox) = tokio::join!(self.parts.operator.status(), outbox);
        let at = Timestamp::now();
        if let Ok(queues) = &mut queues {
            queues.sort_by_key(|queue| Reverse((queue.dead, queue.waiting)));
        }

        // What a topic keeps for its first subscriber has no dead letters, whether or not the transport says so.
        let dead = |queue: &QueueStatus| if queue.subscriber.is_some() { queue.dead } else { Some(0) };
        let total = |figure: fn(&QueueStatus) -> Option<u64>| queues.as_ref().ok()?.iter().map(figure).sum();
        let mut history = latest.reading.as_ref().map(|reading| reading.history.clone()).unwrap_or_default();
        history.retain(|totals| display::age(totals.at, at) <= HISTORY);
        history.push_back(Totals { at, waiting: total(|queue| queue.waiting), dead: total(dead) });

        let reading = Arc::new(Reading { at, queues, outbox, history });
        let rest = (began.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
        *latest = Latest { reading: Some(reading.clone()), fresh_until: Some(Instant::now() + rest) };
        reading
    }
}
