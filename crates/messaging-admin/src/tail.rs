use std::fmt;

use messaging_core::{InstanceId, Result, Subscriber, Topic};
use messaging_ports::{Body, Budget, Capability, DEFAULT_LEASE, Inbound, Queue, QueueSpec};
use tokio::time::{Instant, timeout_at};

use crate::Operator;
use crate::operator::SERVICE;

const BUDGET: Budget = Budget { messages: 256, bytes: 4 << 20 };

/// A copy of what is published to a topic from now on, best effort. It takes nothing from any subscriber.
pub struct Tail {
    queue: Box<dyn Inbound>,
    renewed: Instant,
}

impl Operator {
    /// Begins to watch a topic.
    pub async fn tail(&self, topic: &Topic) -> Result<Tail> {
        if !self.transport().capabilities().has(Capability::Broadcast) {
            return Err(self.unsupported("has no broadcast queues, which watching a topic needs"));
        }
        let queue = Queue::Broadcast(topic.clone(), Subscriber::new(SERVICE, "tail")?);
        let queue = self.transport().open(&QueueSpec::new(queue, InstanceId::generate())).await?;
        Ok(Tail { queue, renewed: Instant::now() })
    }
}

impl Tail {
    /// Waits for some messages. Dropping this call may skip some. The copy lapses after 15 s without a call.
    pub async fn receive(&mut self) -> Result<Vec<Body>> {
        loop {
            let renewal = self.renewed + DEFAULT_LEASE / 3;
            if Instant::now() >= renewal || timeout_at(renewal, self.queue.wait()).await.is_err() {
                self.queue.renew().await?;
                self.renewed = Instant::now();
            }
            let mut bodies = Vec::new();
            for delivery in self.queue.fetch(BUDGET).await? {
                delivery.lease.ack();
                bodies.push(delivery.body);
            }
            if !bodies.is_empty() {
                self.queue.settle().await?;
                return Ok(bodies);
            }
        }
    }

    /// Removes the copy now, rather than when it lapses.
    pub async fn close(self) -> Result<()> {
        Ok(self.queue.close().await?)
    }
}

impl fmt::Debug for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tail").finish_non_exhaustive()
    }
}
