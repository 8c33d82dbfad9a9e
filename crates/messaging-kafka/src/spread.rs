//! Partitions for messages without a key.
//!
//! librdkafka fills one partition for some milliseconds, and then another. That makes few requests and spreads a steady
//! flow, but it would give a lone batch to a single instance. So a batch for a quiet topic is dealt out here.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const QUIET_AFTER: Duration = Duration::from_millis(250);
/// A partition gets at least this many, so that requests stay worth making.
const SHORTEST_RUN: usize = 8;

/// When each busy topic was last sent to.
#[derive(Default)]
pub(crate) struct Traffic(Mutex<HashMap<String, Instant>>);

impl Traffic {
    /// Notes a batch, and says how to deal it out if the topic was quiet.
    pub(crate) fn spread(&self, topic: &str, messages: usize, partitions: i32, now: Instant) -> Option<Spread> {
        let is_recent = |sent: &Instant| now.duration_since(*sent) < QUIET_AFTER;
        let mut busy = self.0.lock();
        if let Some(sent) = busy.get_mut(topic).filter(|sent| is_recent(sent)) {
            *sent = now;
            return None;
        }
        busy.retain(|_, sent| is_recent(sent));
        busy.insert(topic.to_owned(), now);
        let partitions = partitions.max(1) as usize;
        let run = messages.div_ceil(partitions).max(SHORTEST_RUN);
        Some(Spread { first: fastrand::usize(..partitions), run, partitions })
    }
}

pub(crate) struct Spread {
    first: usize,
    run: usize,
    partitions: usize,
}

impl Spread {
    pub(crate) fn partition(&self, index: usize) -> i32 {
        ((self.first + index / self.run) % self.partitions) as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batch_for_a_quiet_topic_is_dealt_out() {
        let (traffic, start) = (Traffic::default(), Instant::now());
        let spread = traffic.spread("orders", 60, 3, start).unwrap();
        let shares = [0, 1, 2].map(|partition| (0..60).filter(|index| spread.partition(*index) == partition).count());
        assert_eq!(shares, [20; 3]);
        assert!(traffic.spread("orders", 60, 3, start + QUIET_AFTER / 2).is_none());
        assert!(traffic.spread("invoices", 60, 3, start + QUIET_AFTER / 2).is_some());
        assert!(traffic.spread("orders", 60, 3, start + QUIET_AFTER * 2).is_some());
    }
}
