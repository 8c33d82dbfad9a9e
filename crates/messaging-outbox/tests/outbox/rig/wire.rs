//! A transport in memory that records what it is given, and fails on request.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use messaging_core::{Destination, Envelope, ErrorKind};
use messaging_inmemory::InMemoryTransport;
use messaging_ports::{
    Admin, Capabilities, Capability, Fault, Inbound, Node, Outbound, Outgoing, QueueSpec, Receipt, Transport,
    async_trait,
};
use parking_lot::Mutex;
use test_servers::eventually;
use tokio::sync::RwLock;

pub(crate) const LARGEST_MESSAGE: usize = 3 << 20;

/// What all connections to one broker share.
#[derive(Debug, Default)]
pub(crate) struct Tap {
    calls: Mutex<Vec<Vec<i64>>>,
    accepted: Mutex<Vec<Envelope>>,
    refused: Mutex<HashSet<i64>>,
    outage: Mutex<Option<Fault>>,
}

impl Tap {
    /// The numbers of the messages of each call so far.
    pub(crate) fn calls(&self) -> Vec<Vec<i64>> {
        self.calls.lock().clone()
    }

    pub(crate) fn envelopes(&self) -> Vec<Envelope> {
        self.accepted.lock().clone()
    }

    /// The numbers of the accepted messages, in order.
    pub(crate) fn sent(&self) -> Vec<i64> {
        self.accepted.lock().iter().map(number).collect()
    }

    pub(crate) async fn has_sent(&self, count: usize) -> Result<Vec<i64>> {
        eventually(&format!("{count} messages are sent"), async || self.accepted.lock().len() >= count).await?;
        Ok(self.sent())
    }

    /// Refuses these messages for good, and no others.
    pub(crate) fn refuse(&self, numbers: impl IntoIterator<Item = i64>) {
        *self.refused.lock() = numbers.into_iter().collect();
    }

    pub(crate) fn fail_with(&self, fault: Option<Fault>) {
        *self.outage.lock() = fault;
    }

    /// Checks that each key's first copies came in rising order, and returns how many distinct messages there are.
    pub(crate) fn distinct_in_order(&self) -> usize {
        let (mut seen, mut latest) = (HashSet::new(), HashMap::new());
        for envelope in self.accepted.lock().iter().filter(|envelope| seen.insert(number(envelope))) {
            let before = envelope.key().and_then(|key| latest.insert(key.to_owned(), number(envelope)));
            assert!(before < Some(number(envelope)), "{} came after {before:?}", number(envelope));
        }
        seen.len()
    }
}

/// The field `n` of the data.
fn number(envelope: &Envelope) -> i64 {
    let data = envelope.data().and_then(|data| serde_json::from_slice::<serde_json::Value>(data).ok());
    data.and_then(|data| data["n"].as_i64()).unwrap_or(-1)
}

/// It claims to be durable, and has no scheduler.
#[derive(Debug, Default)]
pub(crate) struct Wire {
    memory: InMemoryTransport,
    pub(crate) tap: Arc<Tap>,
    /// While a test holds this, sends on this connection hang.
    pub(crate) gate: Arc<RwLock<()>>,
}

impl Wire {
    pub(crate) fn connect(&self) -> Self {
        Self { memory: self.memory.clone(), tap: self.tap.clone(), gate: Arc::default() }
    }
}

#[async_trait]
impl Outbound for Wire {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        let numbers: Vec<_> = batch.iter().map(|message| number(&message.envelope)).collect();
        self.tap.calls.lock().push(numbers.clone());
        let _open = self.gate.read().await;
        if let Some(fault) = self.tap.outage.lock().clone() {
            return vec![Err(fault); batch.len()];
        }
        let refused = self.tap.refused.lock().clone();
        let mut receipts = Vec::new();
        for (message, number) in batch.iter().zip(numbers) {
            if refused.contains(&number) {
                let text = format!("amqp://bus:secret@broker refuses it\n{}", "at length ".repeat(10_000));
                receipts.push(Err(Fault::permanent(ErrorKind::Refused, text)));
                continue;
            }
            receipts.extend(self.memory.send(to, std::slice::from_ref(message)).await);
            if matches!(receipts.last(), Some(Ok(()))) {
                self.tap.accepted.lock().push(message.envelope.clone());
            }
        }
        receipts
    }
}

#[async_trait]
impl Transport for Wire {
    fn scheme(&self) -> &str {
        self.memory.scheme()
    }

    fn capabilities(&self) -> Capabilities {
        let declared = self.memory.capabilities().with(Capability::Durable).without(Capability::NativeSchedule);
        declared.with_max_message_bytes(LARGEST_MESSAGE)
    }

    async fn start(&self, node: &Node) -> Result<(), Fault> {
        self.memory.start(node).await
    }

    async fn stop(&self) {
        self.memory.stop().await;
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        self.memory.open(spec).await
    }

    fn admin(&self) -> Option<&dyn Admin> {
        self.memory.admin()
    }
}
