//! The in-memory transport, telling a [`Journal`] what passes through it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use messaging_core::Destination;
use messaging_inmemory::InMemoryTransport;
use messaging_ports::{
    Admin, Budget, Capabilities, Capability, Delivery, Due, Fault, Inbound, Node, Outbound, Outgoing, Queue, QueueSpec,
    Receipt, Replay, Schedule, Transport, async_trait,
};

use super::journal::{Journal, Reader};

#[derive(Debug)]
pub(super) struct Recorder {
    inner: InMemoryTransport,
    journal: Arc<Journal>,
}

impl Recorder {
    pub(super) fn new(journal: Arc<Journal>) -> Self {
        Self { inner: InMemoryTransport::new(), journal }
    }

    /// A time on the kit's clock, as a delay.
    fn by_kit_clock(&self, message: &Outgoing) -> Outgoing {
        let due = message.due.map(|due| match due {
            Due::At(time) => Due::After(time.duration_since(self.journal.now()).try_into().unwrap_or_default()),
            delay => delay,
        });
        Outgoing::new(message.envelope.clone(), due)
    }
}

#[async_trait]
impl Outbound for Recorder {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        let batch: Vec<_> = batch.iter().map(|message| self.by_kit_clock(message)).collect();
        let receipts = self.inner.send(to, &batch).await;
        for (message, receipt) in batch.iter().zip(&receipts) {
            if receipt.is_ok() && message.due.is_none() {
                self.journal.note_published(to, message);
            }
        }
        self.journal.note_change();
        receipts
    }
}

#[async_trait]
impl Transport for Recorder {
    fn scheme(&self) -> &str {
        self.inner.scheme()
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities().with(Capability::Durable)
    }

    async fn start(&self, node: &Node) -> Result<(), Fault> {
        self.inner.start(node).await
    }

    async fn stop(&self) {
        self.inner.stop().await;
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        let subscriber = match &spec.queue {
            Queue::Shared(_, subscriber) | Queue::Broadcast(_, subscriber) => Some(subscriber.clone()),
            Queue::Replies => None,
        };
        Ok(Box::new(Watched {
            inner: self.inner.open(spec).await?,
            reader: self.journal.add_reader(subscriber),
            journal: self.journal.clone(),
            fetched_in: AtomicU64::new(0),
        }))
    }

    fn admin(&self) -> Option<&dyn Admin> {
        self.inner.admin()
    }

    fn replay(&self) -> Option<&dyn Replay> {
        self.inner.replay()
    }

    fn schedule(&self) -> Option<&dyn Schedule> {
        self.inner.schedule()
    }
}

struct Watched {
    inner: Box<dyn Inbound>,
    journal: Arc<Journal>,
    reader: Arc<Reader>,
    fetched_in: AtomicU64,
}

#[async_trait]
impl Inbound for Watched {
    async fn wait(&self) {
        let mut round = self.journal.round.subscribe();
        let asked = async { _ = round.wait_for(|round| *round > self.fetched_in.load(Ordering::Relaxed)).await };
        tokio::select! {
            () = self.inner.wait() => {}
            () = asked => {}
        }
    }

    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>, Fault> {
        let round = *self.journal.round.borrow();
        self.fetched_in.store(round, Ordering::Relaxed);
        let deliveries = self.inner.fetch(budget).await?;
        if deliveries.is_empty() {
            self.reader.drained_in.store(round, Ordering::Release);
        } else {
            self.journal.note_change();
        }
        Ok(deliveries)
    }

    async fn settle(&self) -> Result<(), Fault> {
        let settled = self.inner.settle().await;
        self.journal.note_change();
        settled
    }

    async fn renew(&self) -> Result<(), Fault> {
        self.inner.renew().await
    }

    async fn close(&self) -> Result<(), Fault> {
        let closed = self.inner.close().await;
        self.journal.note_change();
        closed
    }
}
