//! Where one case runs: the transport, and a topic that nothing has used before.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use messaging_core::{Subscriber, Topic};
use messaging_inmemory::{InMemoryOptions, InMemoryTransport};
use messaging_ports::{Capability, Transport};
use messaging_runtime::{Bus, Contract};
use messaging_sql::SqlOptions;
use ours::{connect, connect_sql, is_postgres};

use crate::cases::{Call, Codec, Flow, Load, Twist};
use crate::consume::PassOn;
use crate::freight::Freight;

pub struct Site {
    pub url: String,
    pub topic: String,
    pub load: Load,
    memory: Option<InMemoryTransport>,
}

pub fn subscription_name(subscriber: usize) -> String {
    format!("orders-{subscriber}")
}

impl Site {
    pub fn new(url: &str, topic: String, load: Load) -> Self {
        let mut options = InMemoryOptions::default();
        if let Flow::Drain(messages) | Flow::Replay(messages) = load.flow {
            (options.capacity, options.capacity_bytes) = (messages as usize, usize::MAX / 2);
        }
        if let Flow::Replay(_) = load.flow {
            (options.history, options.history_bytes) = (options.capacity, options.capacity_bytes);
        }
        let memory = url.starts_with("memory:").then(|| InMemoryTransport::with_options(options));
        Self { url: url.to_owned(), topic, load, memory }
    }

    pub fn is_sql(&self) -> bool {
        is_postgres(&self.url) || self.url.starts_with("sqlite:")
    }

    pub fn topic_of(&self, subscriber: usize) -> String {
        if self.load.flow == Flow::Idle { format!("{}-{subscriber}", self.topic) } else { self.topic.clone() }
    }

    /// A bus with a connection of its own.
    pub async fn bus<M: Freight>(&self, service: &str) -> Result<Bus> {
        let mut contract = Contract::<M>::new().topic(&self.topic);
        if self.load.codec == Codec::Xml {
            contract = contract.content_type("application/xml");
        }
        let mut builder = Bus::builder(service, self.connect().await?).message(contract);
        if self.load.twist == Twist::Middleware {
            builder = builder.publish_middleware(PassOn);
        }
        Ok(builder.build().await?)
    }

    async fn connect(&self) -> Result<Arc<dyn Transport>> {
        let mut options = SqlOptions::default();
        if let Flow::Steady(period) = self.load.flow {
            (options.retention, options.cleanup_interval) = (Some(period / 6), period / 6);
        } else if self.load.twist == Twist::NoRetention {
            (options.retention, options.cleanup_interval) = (Some(Duration::ZERO), Duration::from_millis(200));
        }
        match &self.memory {
            Some(broker) => Ok(Arc::new(broker.clone())),
            None if self.is_sql() => connect_sql(&self.url, options),
            None => connect(&self.url).await,
        }
    }

    /// Whether the transport has what the case needs.
    pub fn suits(&self, transport: &dyn Transport) -> bool {
        let (load, capabilities) = (self.load, transport.capabilities());
        let needs = [
            (load.call == Call::Schedule, capabilities.has(Capability::NativeSchedule)),
            (matches!(load.flow, Flow::Replay(_)), transport.replay().is_some()),
            (load.twist == Twist::Snapshot, is_postgres(&self.url)),
            (load.twist == Twist::NoRetention, self.is_sql()),
            (load.processes > 0, self.memory.is_none()),
            (true, load.bytes < capabilities.max_message_bytes()),
        ];
        needs.into_iter().all(|(needed, offered)| offered || !needed)
    }

    /// Queues that were left on a broker would slow the cases that follow.
    pub async fn remove_queues(&self, bus: &Bus) -> Result<()> {
        let Some(admin) = bus.transport().admin().filter(|_| !self.is_sql()) else { return Ok(()) };
        for number in 0..self.load.subscribers {
            let subscriber = Subscriber::new("bench", &subscription_name(number))?;
            admin.remove_queue(&Topic::new(&self.topic_of(number))?, &subscriber).await?;
        }
        Ok(())
    }
}
