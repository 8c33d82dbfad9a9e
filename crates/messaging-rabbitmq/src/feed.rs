use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{FieldTable, ShortString};
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::call::{ACCESS_REFUSED, CallError, Called, LOCKED, NOT_FOUND, within};
use crate::inlet::{Arrival, Dock, Inlet};
use crate::layout::{Blueprint, short};
use crate::session::Session;
use crate::topology::Depth;
use crate::unacked::{Acks, Unacked};

const FILLS_WITHIN: Duration = Duration::from_millis(250);
const FIRST_LOCK_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_LOCK_PAUSE: Duration = Duration::from_millis(250);

/// A channel that consumes one queue. When it ends, the broker takes back in order whatever is unacknowledged.
pub(crate) struct Feed {
    channel: Channel,
    queue: String,
    timeout: Duration,
    dock: Arc<Dock>,
    consumer: Option<(ShortString, Inlet)>,
    subscribed: u32,
    window: usize,
    unacked: Unacked,
    /// Tags up to this went to cancelled consumers, and take no room in the window.
    cancelled_through: u64,
    arrived: Vec<Arrival>,
}

impl Feed {
    pub(crate) async fn open(session: &Session, queue: String, dock: &Arc<Dock>) -> Called<Self> {
        Ok(Self {
            channel: session.consuming.channel().await?,
            queue,
            timeout: session.options().timeout,
            dock: dock.clone(),
            consumer: None,
            subscribed: 0,
            window: 0,
            unacked: Unacked::default(),
            cancelled_through: 0,
            arrived: Vec::new(),
        })
    }

    /// Creates a queue that goes away with this feed, and subscribes to it. `None` means that somebody else has it.
    pub(crate) async fn private(
        session: &Session,
        queue: &Blueprint,
        prefetch: u16,
        dock: &Arc<Dock>,
    ) -> Called<Option<Self>> {
        let mut feed = Self::open(session, queue.name.clone(), dock).await?;
        let options = QueueDeclareOptions { exclusive: true, auto_delete: true, ..QueueDeclareOptions::default() };
        let declared = feed.channel.queue_declare(short(&queue.name), options, queue.arguments.clone());
        match within(feed.timeout, declared).await {
            Err(error) if error.is(LOCKED) || error.is(NOT_FOUND) => return Ok(None),
            declared => declared?,
        };
        // The queue keeps other connections out, and the consumer other channels of this one.
        match feed.consume(prefetch, true).await {
            Err(error) if error.is(ACCESS_REFUSED) && error.text.contains("exclusive use") => Ok(None),
            Err(error) if error.is(LOCKED) || error.is(NOT_FOUND) => Ok(None),
            consumer => {
                (feed.consumer, feed.window) = (Some(consumer?), prefetch.into());
                Ok(Some(feed))
            }
        }
    }

    /// Subscribes to a queue that goes away with its last consumer.
    pub(crate) async fn joining(session: &Session, queue: Blueprint, dock: &Arc<Dock>) -> Called<Self> {
        let mut feed = Self::open(session, queue.name, dock).await?;
        let options = QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::durable() };
        within(feed.timeout, feed.channel.queue_declare(short(&feed.queue), options, queue.arguments)).await?;
        feed.subscribe(1).await.map(|()| feed)
    }

    /// Tries for the sole right to read `queue`. The lock is a private queue, so it goes away if its owner dies.
    pub(crate) async fn lock(session: &Session, queue: &str, dock: &Arc<Dock>) -> Called<Option<Self>> {
        Self::private(session, &Blueprint::private(format!("{queue}:lock")), 1, dock).await
    }

    /// Waits for the [`lock`](Self::lock).
    pub(crate) async fn await_lock(session: &Session, queue: &str, dock: &Arc<Dock>) -> Called<Self> {
        let deadline = Instant::now() + session.options().timeout;
        let mut pause = FIRST_LOCK_PAUSE;
        while Instant::now() < deadline {
            if let Some(held) = Self::lock(session, queue, dock).await? {
                return Ok(held);
            }
            sleep(pause.mul_f32(1.0 + fastrand::f32())).await;
            pause = (pause * 2).min(LONGEST_LOCK_PAUSE);
        }
        Err(CallError::new("another client still has its turn"))
    }

    pub(crate) async fn delete_queue(&self, queue: &str) -> Called<()> {
        within(self.timeout, self.channel.queue_delete(short(queue), Default::default())).await.map(drop)
    }

    pub(crate) fn queue(&self) -> &str {
        &self.queue
    }

    pub(crate) fn window(&self) -> usize {
        self.window
    }

    /// How many messages have ever come, which is also the newest one's tag.
    pub(crate) fn delivered(&self) -> u64 {
        self.unacked.highest()
    }

    pub(crate) fn unacknowledged(&self) -> usize {
        self.unacked.len()
    }

    /// Whether the broker will send nothing more until something is acknowledged.
    pub(crate) fn is_full(&self) -> bool {
        self.unacked.above(self.cancelled_through) >= self.window
    }

    /// Subscribes, in place of any earlier subscription.
    pub(crate) async fn subscribe(&mut self, prefetch: u16) -> Called<()> {
        self.cancel().await?;
        (self.consumer, self.window) = (Some(self.consume(prefetch, false).await?), prefetch.into());
        Ok(())
    }

    async fn consume(&mut self, prefetch: u16, exclusive: bool) -> Called<(ShortString, Inlet)> {
        // The broker takes messages back from a channel's consumers in the order of their tags.
        self.subscribed = self.subscribed.wrapping_add(1);
        let tag = ShortString::truncated(format!("{:010}", self.subscribed));
        let options = BasicConsumeOptions { exclusive, ..BasicConsumeOptions::default() };
        let consumer = within(self.timeout, async {
            self.channel.basic_qos(prefetch, Default::default()).await?;
            self.channel.basic_consume(short(&self.queue), tag.clone(), options, FieldTable::default()).await
        });
        let inlet = Inlet::new(consumer.await?, self.dock.clone());
        Ok((tag, inlet))
    }

    /// Stops the flow and keeps what has come. Never for an ordered queue: its next consumer would overtake.
    pub(crate) async fn cancel(&mut self) -> Called<()> {
        self.gather()?;
        if let Some((tag, inlet)) = &self.consumer {
            within(self.timeout, self.channel.basic_cancel(tag.clone(), Default::default())).await?;
            drain(inlet, &mut self.unacked, &mut self.arrived)?;
            self.consumer = None;
        }
        (self.window, self.cancelled_through) = (0, self.unacked.highest());
        Ok(())
    }

    /// What has come since the last call, in order.
    pub(crate) fn pull(&mut self) -> Called<Vec<Arrival>> {
        self.gather()?;
        Ok(mem::take(&mut self.arrived))
    }

    fn gather(&mut self) -> Called<()> {
        let cancelled = match &self.consumer {
            Some((_, inlet)) => drain(inlet, &mut self.unacked, &mut self.arrived)?,
            None => false,
        };
        if !self.channel.status().connected() {
            return Err(CallError::new("the channel has closed"));
        }
        if cancelled {
            return Err(CallError::new("the broker ended the subscription, as when the queue is deleted"));
        }
        Ok(())
    }

    pub(crate) async fn ack(&mut self, tags: Vec<u64>) -> Called<()> {
        let Acks { through, singly } = self.unacked.acknowledge(tags);
        let frames = through.map(|tag| (tag, true)).into_iter().chain(singly.into_iter().map(|tag| (tag, false)));
        let acks = frames.map(|(tag, multiple)| self.channel.basic_ack(tag, BasicAckOptions { multiple }));
        within(self.timeout, try_join_all(acks)).await.map(drop)
    }

    /// The queue's depth. What the queue had sent to this feed by then has arrived.
    pub(crate) async fn depth(&self) -> Called<Depth> {
        within(self.timeout, async {
            let depth = Depth::of(&self.channel, &self.queue).await?;
            // The broker's channel passes on the deliveries that came while it was counting before it answers this.
            self.channel.basic_qos(1, Default::default()).await.map(|()| depth)
        })
        .await
    }

    /// Readies this feed to close: what is on its way has come, and the queue has applied its acknowledgements, which
    /// a busy channel holds back and forgets if it closes. An ordered queue's feed must not `cancel`.
    pub(crate) async fn quiesce(&mut self, cancel: bool) -> Called<()> {
        let deadline = Instant::now() + FILLS_WITHIN;
        self.gather()?;
        while self.delivered() > 0 && !self.is_full() && Instant::now() < deadline && self.depth().await?.ready > 0 {
            self.gather()?;
        }
        if cancel {
            return self.cancel().await;
        }
        if self.delivered() > 0 {
            // The queue answers these in turn, and gives a second consumer nothing while the first is active.
            let (tag, idle) = self.consume(1, false).await?;
            within(self.timeout, self.channel.basic_cancel(tag, Default::default())).await?;
            drain(&idle, &mut self.unacked, &mut self.arrived)?;
        }
        Ok(())
    }

    pub(crate) async fn close(&self) {
        // A channel that cannot be closed is gone already, or goes with its connection.
        let _ = within(self.timeout, self.channel.close(REPLY_SUCCESS, "done".into())).await;
    }
}

/// Says whether the consumer has ended.
fn drain(inlet: &Inlet, unacked: &mut Unacked, into: &mut Vec<Arrival>) -> Called<bool> {
    let (mut arrivals, ended) = inlet.take()?;
    if let Some(newest) = arrivals.last() {
        unacked.saw(newest.tag);
    }
    into.append(&mut arrivals);
    Ok(ended)
}

impl Drop for Feed {
    /// A dropped consumer cancels itself, which would let the next one start before this one's messages are back. So
    /// the consumer outlives the channel.
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (self.channel.status().connected(), Handle::try_current()) {
            let (channel, consumer, timeout) = (self.channel.clone(), self.consumer.take(), self.timeout);
            runtime.spawn(async move {
                let _ = within(timeout, channel.close(REPLY_SUCCESS, "dropped".into())).await;
                drop(consumer);
            });
        }
    }
}
