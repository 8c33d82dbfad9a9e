use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use messaging_core::{Destination, Envelope, Identity, InstanceId, Service, Source, Subscriber, Topic, Uuid};
use messaging_ports::{
    Admin, Cause, DeadFilter, DeadLetter, DeadReason, Due, Fault, Node, Outgoing, Queue, QueueSpec, Receipt, Transport,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::case::Need;
use crate::consumer::Consumer;
use crate::factory::Ground;
use crate::finding::{Checked, Stop, ensure, if_supported, same, shown};

pub(crate) const POLL: Duration = Duration::from_millis(50);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) lease: Duration,
    pub(crate) patience: Duration,
    pub(crate) starts_at_oldest: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { lease: Duration::from_secs(2), patience: Duration::from_secs(30), starts_at_oldest: false }
    }
}

impl Settings {
    /// Repeats a call after faults that may pass, as the runtime does.
    pub(crate) async fn persist<T>(self, call: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
        let deadline = Instant::now() + self.patience;
        loop {
            match call().await {
                Err(fault) if !fault.is_permanent() && Instant::now() < deadline => sleep(POLL).await,
                ended => return ended,
            }
        }
    }
}

/// What one case works with: a started connection, and names that no other case uses.
pub(crate) struct Lab {
    pub(crate) settings: Settings,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) topic: Topic,
    pub(crate) service: Service,
    connections: Mutex<Vec<Arc<dyn Transport>>>,
    pub(crate) ground: Ground,
}

impl Lab {
    pub(crate) async fn new(ground: Ground, settings: Settings) -> Checked<Self> {
        let unique = format!("c{:012x}", Uuid::now_v7().as_u64_pair().1 & 0xffff_ffff_ffff);
        let (topic, service) = (Topic::new(&format!("conformance.{unique}"))?, Service::new(&unique)?);
        let transport = ground.connect().await?;
        let lab =
            Self { settings, connections: Mutex::new(vec![transport.clone()]), transport, topic, service, ground };
        lab.start(&*lab.transport).await?;
        Ok(lab)
    }

    pub(crate) async fn stop(&self) -> Checked {
        let connections = std::mem::take(&mut *self.connections.lock());
        let stopped = timeout(self.settings.patience, join_all(connections.iter().map(|each| each.stop()))).await;
        stopped.map(drop).map_err(|_| Stop::broken("`stop` returns", "it did not"))
    }

    pub(crate) fn has(&self, need: Need) -> bool {
        need.is_met_by(&*self.transport)
    }

    pub(crate) fn admin(&self) -> Checked<&dyn Admin> {
        self.transport.admin().ok_or_else(|| Stop::broken("the Admin port stays on offer", "it is gone"))
    }

    pub(crate) async fn unstarted(&self) -> Checked<Arc<dyn Transport>> {
        let transport = self.ground.connect().await?;
        self.connections.lock().push(transport.clone());
        Ok(transport)
    }

    pub(crate) async fn start(&self, transport: &dyn Transport) -> Checked {
        let node = Node::new(self.service.clone(), InstanceId::generate());
        Ok(self.settings.persist(async || transport.start(&node).await).await?)
    }

    /// Another started connection, which stands for another process.
    pub(crate) async fn connect(&self) -> Checked<Arc<dyn Transport>> {
        let transport = self.unstarted().await?;
        self.start(&*transport).await?;
        Ok(transport)
    }

    pub(crate) fn subscriber(&self, name: &str) -> Checked<Subscriber> {
        Ok(Subscriber::new(self.service.as_str(), name)?)
    }

    pub(crate) fn everyone(&self) -> Destination {
        Destination::Topic(self.topic.clone())
    }

    pub(crate) fn only(&self, name: &str) -> Checked<Destination> {
        Ok(Destination::Queue(self.topic.clone(), self.subscriber(name)?))
    }

    /// The lease outlasts the suite's patience, so that its end cannot make a case pass or fail.
    pub(crate) fn spec(&self, queue: Queue) -> QueueSpec {
        let mut spec = QueueSpec::new(queue, InstanceId::generate());
        spec.lease = 2 * self.settings.patience;
        spec
    }

    pub(crate) fn shared(&self, name: &str) -> Checked<QueueSpec> {
        Ok(self.spec(Queue::Shared(self.topic.clone(), self.subscriber(name)?)))
    }

    pub(crate) fn broadcast(&self, name: &str) -> Checked<QueueSpec> {
        Ok(self.spec(Queue::Broadcast(self.topic.clone(), self.subscriber(name)?)))
    }

    pub(crate) fn short_lived(&self, mut spec: QueueSpec) -> QueueSpec {
        spec.lease = self.settings.lease;
        spec
    }

    pub(crate) async fn open(&self, spec: &QueueSpec) -> Checked<Consumer> {
        Ok(Consumer::open(&*self.transport, spec, self.settings).await?)
    }

    /// Opens a queue on a connection of its own.
    pub(crate) async fn open_apart(&self, spec: &QueueSpec) -> Checked<Consumer> {
        Ok(Consumer::open(&*self.connect().await?, spec, self.settings).await?)
    }

    pub(crate) async fn subscribe(&self, name: &str) -> Checked<Consumer> {
        self.open(&self.shared(name)?).await
    }

    /// Creates a subscriber's queue, and leaves it without consumers.
    pub(crate) async fn declare(&self, name: &str) -> Checked {
        self.subscribe(name).await?.close().await
    }

    pub(crate) fn message(&self, id: &str) -> Checked<Envelope> {
        let mut envelope = self.bare(id)?;
        envelope.set_data("application/json", format!("{id:?}").into())?;
        Ok(envelope)
    }

    /// A message without data.
    pub(crate) fn bare(&self, id: &str) -> Checked<Envelope> {
        let mut envelope = Envelope::new(&Source::from(&self.topic), &Identity::new("urn:message:conformance:probe")?);
        envelope.set_id(id)?;
        Ok(envelope)
    }

    pub(crate) fn keyed(&self, id: &str, key: &str) -> Checked<Envelope> {
        let mut envelope = self.message(id)?;
        envelope.set_key(key)?;
        Ok(envelope)
    }

    /// A message whose [`Envelope::size`] is exactly `size`.
    pub(crate) fn sized(&self, id: &str, size: usize) -> Checked<Envelope> {
        const BINARY: &str = "application/octet-stream";
        let mut envelope = self.bare(id)?;
        envelope.set_data(BINARY, Vec::new().into())?;
        let length = size.saturating_sub(envelope.size());
        // A prime period shows up a block that is moved or repeated.
        let mut data = (0..=250).collect::<Vec<u8>>().repeat(length / 251 + 1);
        data.truncate(length);
        envelope.set_data(BINARY, data.into())?;
        Ok(envelope)
    }

    pub(crate) fn largest(&self) -> usize {
        self.transport.capabilities().max_message_bytes()
    }

    /// Publishes messages without keys, in one batch.
    pub(crate) async fn publish(&self, ids: &[impl AsRef<str>]) -> Checked {
        self.publish_all(ids.iter().map(|id| self.message(id.as_ref())).collect::<Checked<Vec<_>>>()?).await
    }

    pub(crate) async fn publish_keyed(&self, key: &str, ids: &[&str]) -> Checked {
        self.publish_all(ids.iter().map(|id| self.keyed(id, key)).collect::<Checked<Vec<_>>>()?).await
    }

    pub(crate) async fn publish_all(&self, envelopes: impl IntoIterator<Item = Envelope>) -> Checked {
        self.send(&self.everyone(), envelopes.into_iter().map(Outgoing::from).collect()).await
    }

    pub(crate) async fn send_one(&self, to: &Destination, envelope: Envelope, due: Option<Due>) -> Checked {
        self.send(to, vec![Outgoing::new(envelope, due)]).await
    }

    /// Sends until every message is accepted.
    pub(crate) async fn send(&self, to: &Destination, mut batch: Vec<Outgoing>) -> Checked {
        let deadline = Instant::now() + self.settings.patience;
        loop {
            let receipts = self.receipts(to, &batch).await?;
            let faults = || receipts.iter().filter_map(|receipt| receipt.as_ref().err());
            let Some(fault) = faults().find(|fault| fault.is_permanent()).or(faults().next()) else { return Ok(()) };
            ensure(!fault.is_permanent() && Instant::now() < deadline, &format!("a send to {to} is accepted"), fault)?;
            batch =
                batch.into_iter().zip(&receipts).filter(|(_, receipt)| receipt.is_err()).map(|pair| pair.0).collect();
            sleep(POLL).await;
        }
    }

    /// Sends once.
    pub(crate) async fn receipts(&self, to: &Destination, batch: &[Outgoing]) -> Checked<Vec<Receipt>> {
        let receipts = self.transport.send(to, batch).await;
        same("the number of receipts", receipts.len(), batch.len())?;
        Ok(receipts)
    }

    /// The transport's last word on one message.
    pub(crate) async fn receipt(&self, to: &Destination, message: impl Into<Outgoing>) -> Receipt {
        let batch = [message.into()];
        self.settings.persist(async || self.transport.send(to, &batch).await.into_iter().collect()).await
    }

    /// Looks until what it sees satisfies `holds`.
    pub(crate) async fn eventually<T: Debug>(
        &self,
        expected: &str,
        look: impl AsyncFn() -> Checked<T>,
        holds: impl Fn(&T) -> bool,
    ) -> Checked<T> {
        let deadline = Instant::now() + self.settings.patience;
        loop {
            let seen = look().await?;
            if holds(&seen) {
                return Ok(seen);
            }
            if Instant::now() >= deadline {
                return Err(Stop::broken(expected, format!("after {:?}: {}", self.settings.patience, shown(seen))));
            }
            sleep(POLL).await;
        }
    }

    pub(crate) fn dead_of(&self, name: &str) -> Checked<DeadFilter> {
        Ok(DeadFilter::queue(&self.topic, &self.subscriber(name)?))
    }

    /// Waits until `filter` chooses exactly `count` dead letters, and returns them.
    pub(crate) async fn dead_letters(&self, filter: &DeadFilter, count: usize) -> Checked<Vec<DeadLetter>> {
        let expected = format!("{count} dead letters match {filter:?}");
        self.eventually(&expected, async || self.page_through(filter, 100).await, |all| all.len() == count).await
    }

    pub(crate) async fn page_through(&self, filter: &DeadFilter, limit: usize) -> Checked<Vec<DeadLetter>> {
        let (admin, mut all) = (self.admin()?, Vec::<DeadLetter>::new());
        loop {
            let after = all.last().map(|last| last.handle.as_str());
            let page =
                if_supported(self.settings.persist(async || admin.dead_letters(filter, after, limit).await).await)?;
            ensure(page.len() <= limit, &format!("a page has at most {limit} dead letters"), page.len())?;
            let repeated = page.iter().find(|letter| all.iter().any(|seen| seen.handle == letter.handle));
            ensure(repeated.is_none(), "no page repeats a handle of an earlier one", repeated)?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }
}

pub(crate) fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("m{number:04}")).collect()
}

pub(crate) fn failed(detail: &str) -> DeadReason {
    DeadReason::new(Cause::Failed, detail)
}
