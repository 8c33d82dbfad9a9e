//! The sending side.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use harness::Order;
use messaging_core::Subscriber;
use messaging_runtime::Bus;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::arrivals::Arrivals;
use crate::cases::{Call, Handler, Load};
use crate::freight::Freight;
use crate::site::subscription_name;

const DELAY: Duration = Duration::from_millis(50);

pub struct Publishers {
    shared: Arc<Shared>,
    tasks: JoinSet<Result<()>>,
}

struct Shared {
    bus: Bus,
    load: Load,
    next_id: AtomicU64,
    most: u64,
    stopping: AtomicBool,
    paced_by: Option<Arc<Arrivals>>,
}

impl Publishers {
    /// Sends up to `most` messages. With `paced_by` they keep the handlers busy, but let no long backlog form.
    pub fn start<M: Freight>(bus: &Bus, load: Load, most: u64, paced_by: Option<Arc<Arrivals>>) -> Self {
        let (next_id, stopping) = Default::default();
        let shared = Arc::new(Shared { bus: bus.clone(), load, next_id, most, stopping, paced_by });
        Self { tasks: (0..load.publishers).map(|_| shared.clone().publish::<M>()).collect(), shared }
    }

    pub async fn stop(self) -> Result<u64> {
        self.shared.stopping.store(true, Relaxed);
        self.finish().await
    }

    /// Returns how many messages were accepted.
    pub async fn finish(self) -> Result<u64> {
        self.tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        Ok(self.shared.next_id.load(Relaxed).min(self.shared.most))
    }
}

impl Shared {
    async fn publish<M: Freight>(self: Arc<Self>) -> Result<()> {
        let (bus, load) = (&self.bus, self.load);
        let recipient = Subscriber::new("bench", &subscription_name(0))?;
        let mut messages: Vec<_> = (0..load.batch() as u64).map(|id| M::new(Order::new(id, load.bytes))).collect();
        while !self.stopping.load(Relaxed) {
            if self.is_far_ahead() {
                sleep(Duration::from_millis(1)).await;
                continue;
            }
            let first = self.next_id.fetch_add(messages.len() as u64, Relaxed);
            messages.truncate(self.most.saturating_sub(first) as usize);
            for (message, id) in messages.iter_mut().zip(first..) {
                message.stamp(id, key_number(id).checked_rem(load.keys));
            }
            let Some(message) = messages.first() else { break };
            match load.call {
                Call::PublishMany(_) => bus.publish_many(&messages).await.into_iter().collect::<Result<(), _>>()?,
                Call::Publish => _ = bus.publish(message).await?,
                Call::Send => _ = bus.send(&recipient, message).await?,
                Call::Request => _ = bus.request(message).await?,
                Call::Schedule => _ = bus.publish(message).after(DELAY).await?,
            }
        }
        Ok(())
    }

    fn is_far_ahead(&self) -> bool {
        let lead = if self.load.handler == Handler::Slow { 600 } else { 32_768.min((32 << 20) / self.load.bytes) };
        let sent = self.next_id.load(Relaxed) * self.load.subscribers as u64;
        self.paced_by.as_ref().is_some_and(|arrivals| sent > arrivals.count() + lead as u64)
    }
}

/// Random, so that messages of one key are sometimes close together.
fn key_number(id: u64) -> u64 {
    let mixed = id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32
}
