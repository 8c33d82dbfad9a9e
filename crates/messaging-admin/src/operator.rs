use std::sync::Arc;

use messaging_core::{Error, ErrorKind, InstanceId, Result, Service, Subscriber, Timestamp, Topic};
use messaging_ports::{Admin, Node, Queue, QueueSpec, QueueStatus, ReplayStream, Start, Transport, Upcoming};

/// The service that the tools call themselves.
pub(crate) const SERVICE: &str = "messaging";

/// An operator's view of one transport. It is cheap to clone.
///
/// What the transport cannot do fails with [`ErrorKind::Unsupported`].
#[derive(Clone, Debug)]
pub struct Operator {
    transport: Arc<dyn Transport>,
}

impl Operator {
    /// Uses a transport that is running, such as a bus's.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport }
    }

    /// Starts a transport, and uses it.
    pub async fn start(transport: Arc<dyn Transport>) -> Result<Self> {
        transport.start(&Node::new(Service::new(SERVICE)?, InstanceId::generate())).await?;
        Ok(Self::new(transport))
    }

    /// The transport.
    pub fn transport(&self) -> &Arc<dyn Transport> {
        &self.transport
    }

    /// How each queue stands, by topic and subscriber.
    pub async fn status(&self) -> Result<Vec<QueueStatus>> {
        let mut queues = self.admin()?.queues().await?;
        queues.sort_by(|a, b| (&a.topic, &a.subscriber).cmp(&(&b.topic, &b.subscriber)));
        Ok(queues)
    }

    /// How one queue stands. Fails with [`ErrorKind::NoSuchQueue`] if there is none.
    pub async fn queue(&self, topic: &Topic, subscriber: &Subscriber) -> Result<QueueStatus> {
        let found = self.queues_of(Some(topic), Some(subscriber)).await?.pop();
        found.ok_or_else(|| no_such_queue(topic, subscriber))
    }

    /// How the subscribers' queues that have these names stand.
    pub async fn queues_of(&self, topic: Option<&Topic>, subscriber: Option<&Subscriber>) -> Result<Vec<QueueStatus>> {
        let mut queues = self.status().await?;
        queues.retain(|queue| {
            topic.is_none_or(|topic| *topic == queue.topic)
                && queue.subscriber.as_ref().is_some_and(|found| subscriber.is_none_or(|wanted| wanted == found))
        });
        Ok(queues)
    }

    /// Makes a subscriber's queue, which collects messages until its service comes. One that exists is left as it is.
    pub async fn create_subscriber(&self, topic: &Topic, subscriber: &Subscriber, start: Start) -> Result<()> {
        let mut spec = QueueSpec::new(Queue::Shared(topic.clone(), subscriber.clone()), InstanceId::generate());
        spec.start = start;
        Ok(self.transport.open(&spec).await?.close().await?)
    }

    /// Deletes a subscriber's queue with its backlog and dead letters. An instance that is running makes it anew.
    pub async fn remove_subscriber(&self, topic: &Topic, subscriber: &Subscriber) -> Result<()> {
        let existed = self.admin()?.remove_queue(topic, subscriber).await?;
        if existed { Ok(()) } else { Err(no_such_queue(topic, subscriber)) }
    }

    /// What was published to `topic` at or after `since` and is still retained.
    pub async fn replay(&self, topic: &Topic, since: Timestamp) -> Result<ReplayStream> {
        let replay = self.transport.replay().ok_or_else(|| self.unsupported("keeps no history to replay"))?;
        Ok(replay.read(topic, since).await?)
    }

    /// The first messages that the transport is keeping back until their due time.
    pub async fn scheduled(&self, limit: usize) -> Result<Vec<Upcoming>> {
        let schedule = self.transport.schedule().ok_or_else(|| self.unsupported("does not schedule messages"))?;
        Ok(schedule.upcoming(limit).await?)
    }

    pub(crate) fn admin(&self) -> Result<&dyn Admin> {
        self.transport.admin().ok_or_else(|| self.unsupported("cannot show its queues or dead letters"))
    }

    pub(crate) fn unsupported(&self, limit: &str) -> Error {
        Error::new(ErrorKind::Unsupported, format!("the {} transport {limit}", self.transport.scheme()))
    }
}

fn no_such_queue(topic: &Topic, subscriber: &Subscriber) -> Error {
    Error::new(ErrorKind::NoSuchQueue, format!("topic {topic} has no subscriber {subscriber}; check both names"))
}
