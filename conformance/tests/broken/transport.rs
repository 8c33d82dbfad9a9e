use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use messaging_conformance::{BoxError, Cut, Factory, Restart};
use messaging_core::{Destination, Envelope, ErrorKind, Headers, InstanceId, Service, Subscriber, Timestamp};
use messaging_inmemory::InMemoryTransport;
use messaging_ports::{
    Admin, Capabilities, Capability, Due, Fault, Inbound, Node, Outbound, Outgoing, Queue, QueueSpec, Receipt, Replay,
    Schedule, Start, Transport, async_trait,
};

use crate::Flaw::{self, *};
use crate::consumer::{FlawedConsumer, Loans};

/// Makes connections with one flaw, or none. It plays the part of a server, so the sound wrapper counts as durable.
#[derive(Clone, Debug)]
pub(crate) struct Workshop {
    flaw: Option<Flaw>,
    broker: InMemoryTransport,
    loans: Loans,
    cuts: Arc<AtomicU32>,
}

impl Workshop {
    pub(crate) fn new(flaw: Option<Flaw>) -> Self {
        Self { flaw, broker: InMemoryTransport::new(), loans: Loans::default(), cuts: Arc::default() }
    }
}

#[async_trait]
impl Factory for Workshop {
    async fn connect(&self) -> Result<Arc<dyn Transport>, BoxError> {
        let Self { flaw, broker, loans, cuts } = self.clone();
        Ok(Arc::new(Flawed { flaw, inner: broker, loans, cuts }))
    }
}

#[async_trait]
impl Restart for Workshop {
    async fn restart(&self) -> Result<(), BoxError> {
        if self.flaw == Some(ClaimsDurability) {
            self.broker.start(&Node::new(Service::new("server")?, InstanceId::generate())).await?;
            for queue in self.broker.queues().await? {
                self.broker.remove_queue(&queue.topic, &queue.subscriber.ok_or("no subscriber")?).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Cut for Workshop {
    async fn cut(&self) -> Result<(), BoxError> {
        self.cuts.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Flawed {
    pub(crate) flaw: Option<Flaw>,
    pub(crate) inner: InMemoryTransport,
    loans: Loans,
    cuts: Arc<AtomicU32>,
}

impl Flawed {
    fn damage(&self, Outgoing { envelope, due, .. }: &mut Outgoing) -> Result<(), BoxError> {
        match (self.flaw, *due) {
            (Some(LosesAHeader), _) => rename_headers(envelope, |key| (key != "null").then(|| key.into()))?,
            (Some(FoldsHeaderCase), _) => rename_headers(envelope, |key| Some(key.to_lowercase()))?,
            (Some(RoundsTheTime), _) => {
                envelope.set_time(Timestamp::from_microsecond(envelope.time().ok_or("no time")?.as_microsecond())?)?;
            }
            (Some(LosesAnExtension), _) => envelope.remove_extension("empty"),
            (Some(TreatsDataAsText), _) => {
                if let Some((content_type, data)) = envelope.clone().content_type().zip(envelope.data().cloned()) {
                    envelope.set_data(content_type, String::from_utf8_lossy(&data).into_owned().into())?;
                }
            }
            (Some(RewritesTheSchema), _) => envelope.set_data_schema("about:blank")?,
            (Some(ClaimsKeyOrder), _) => envelope.remove_extension("partitionkey"),
            (Some(FiresEarly), Some(Due::After(delay))) => *due = Some(Due::After(delay * 9 / 10)),
            (Some(IgnoresDueTimes), _) => *due = None,
            _ => {}
        }
        Ok(())
    }

    fn misreport(&self, batch: &[Outgoing], mut receipts: Vec<Receipt>) -> Vec<Receipt> {
        let forgive = |receipts: Vec<Receipt>, kind| {
            let forgiven = |fault: Fault| if fault.error().kind() == kind { Ok(()) } else { Err(fault) };
            receipts.into_iter().map(|receipt| receipt.or_else(forgiven)).collect()
        };
        match self.flaw {
            Some(GivesOneReceipt) => receipts.truncate(1),
            Some(DropsTheLastOfABatch) => receipts.resize(batch.len(), Ok(())),
            Some(FailsTheWholeBatch) => return vec![receipts.into_iter().collect(); batch.len()],
            Some(HidesAMissingQueue) => return forgive(receipts, ErrorKind::NoSuchQueue),
            Some(DropsWhenFull) => return forgive(receipts, ErrorKind::QueueFull),
            Some(OverstatesItsLargestMessage) if batch.iter().any(|each| each.envelope.size() > 1 << 20) => {
                receipts.fill(Err(Fault::permanent(ErrorKind::TooLarge, "over the broker's real limit")));
            }
            _ => {}
        }
        receipts
    }

    fn misread(&self, mut spec: QueueSpec) -> Result<QueueSpec, BoxError> {
        match (self.flaw, spec.queue.clone()) {
            (Some(IgnoresAttach), _) => spec.attach = None,
            (Some(NeverExpires), _) => spec.lease *= 1_000_000,
            (Some(ForgetsTheFirstSubscriber), _) => spec.start = Start::Now,
            (Some(SharesOneQueueAmongSubscribers), Queue::Shared(topic, _)) => {
                spec.queue = Queue::Shared(topic, Subscriber::new("every", "one")?);
            }
            (Some(CopiesToEveryInstance), Queue::Shared(topic, name)) => spec.queue = Queue::Broadcast(topic, name),
            (Some(BroadcastsToOneInstance), Queue::Broadcast(topic, name)) => spec.queue = Queue::Shared(topic, name),
            _ => {}
        }
        Ok(spec)
    }
}

fn rename_headers(envelope: &mut Envelope, rename: fn(&str) -> Option<String>) -> messaging_core::Result<()> {
    let mut renamed = Headers::new();
    for (key, value) in envelope.headers().decode()? {
        rename(key).map(|key| renamed.insert(&key, value)).transpose()?;
    }
    envelope.set_headers(renamed)
}

#[async_trait]
impl Outbound for Flawed {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        let (mut to, mut damaged) = (to.clone(), batch.to_vec());
        // Panics, because a fault from the wrapper itself would look like a catch.
        assert!(damaged.iter_mut().all(|message| self.damage(message).is_ok()));
        match (self.flaw, &to) {
            (Some(DropsTheLastOfABatch), _) => drop(damaged.pop()),
            (Some(LosesReplies), Destination::Reply(_)) => return vec![Ok(()); batch.len()],
            (Some(LosesSendsInDoubt), _)
                if batch[0].envelope.key().is_some() && self.cuts.swap(0, Ordering::Relaxed) > 0 =>
            {
                return vec![Ok(()); batch.len()];
            }
            (Some(ReordersAKey | ReordersABacklog), _) => damaged.reverse(),
            (Some(PublishesWhatIsSent), Destination::Queue(topic, _)) => to = Destination::Topic(topic.clone()),
            _ => {}
        }
        self.misreport(batch, self.inner.send(&to, &damaged).await)
    }
}

#[async_trait]
impl Transport for Flawed {
    fn scheme(&self) -> &str {
        self.inner.scheme()
    }

    fn capabilities(&self) -> Capabilities {
        let declared = self.inner.capabilities().with(Capability::Durable);
        if self.flaw == Some(IgnoresDueTimes) { declared.without(Capability::NativeSchedule) } else { declared }
    }

    async fn start(&self, node: &Node) -> Result<(), Fault> {
        self.inner.start(node).await
    }

    async fn stop(&self) {
        if self.flaw != Some(IgnoresStop) {
            self.inner.stop().await;
        }
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        if self.flaw == Some(StaysDisconnected) && self.cuts.load(Ordering::Relaxed) > 0 {
            return Err(Fault::transient("the connection is closed"));
        }
        let spec = self.misread(spec.clone()).map_err(|error| Fault::transient(error.to_string()))?;
        Ok(Box::new(FlawedConsumer::new(self.flaw, self.inner.open(&spec).await?, self.loans.clone())))
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }

    fn replay(&self) -> Option<&dyn Replay> {
        Some(self)
    }

    fn schedule(&self) -> Option<&dyn Schedule> {
        Some(self)
    }
}
