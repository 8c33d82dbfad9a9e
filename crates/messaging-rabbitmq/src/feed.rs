use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::Stream;
use futures::future::try_join_all;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::call::{ACCESS_REFUSED, CallError, Called, LOCKED, NOT_FOUND, within};
use crate::layout::{Blueprint, short};
use crate::session::Session;
use crate::topology::Depth;
use crate::unacked::{Acks, Unacked};

const FILLS_WITHIN: Duration = Duration::from_millis(250);

/// Rung when a feed has something new, whichever task looked last.
#[derive(Debug, Default)]
pub(crate) struct Bell(Notify);

impl Bell {
    pub(crate) fn ring(&self) {
        self.0.notify_waiters();
    }

    /// Hears every ring from this call on, even before it is polled.
    pub(crate) fn rung(&self) -> Notified<'_> {
        self.0.notified()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

/// A channel that consumes one queue. When it ends, the broker takes back in order whatever is unacknowledged.
pub(crate) struct Feed {
    channel: Channel,
    queue: String,
    timeout: Duration,
    waker: Waker,
    consumer: Option<Consumer>,
    subscribed: u32,
    window: usize,
    unacked: Unacked,
    /// Tags up to this went to cancelled consumers, and take no room in the window.
    cancelled_through: u64,
    arrived: Vec<Delivery>,
}

impl Feed {
    pub(crate) async fn open(session: &Session, queue: String, bell: &Arc<Bell>) -> Called<Self> {
        Ok(Self {
            channel: session.consuming.channel().await?,
            queue,
            timeout: session.options().timeout,
            waker: bell.clone().into(),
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
        bell: &Arc<Bell>,
    ) -> Called<Option<Self>> {
        let mut feed = Self::open(session, queue.name.clone(), bell).await?;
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
    pub(crate) async fn joining(session: &Session, queue: Blueprint, bell: &Arc<Bell>) -> Called<Self> {
        let mut feed = Self::open(session, queue.name, bell).await?;
        let options = QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::durable() };
        within(feed.timeout, feed.channel.queue_declare(short(&feed.queue), options, queue.arguments)).await?;
        feed.subscribe(1).await.map(|()| feed)
    }

    /// Tries for the sole right to read `queue`. The lock is a private queue, so it goes away if its owner dies.
    pub(crate) async fn lock(session: &Session, queue: &str, bell: &Arc<Bell>) -> Called<Option<Self>> {
        Self::private(session, &Blueprint::private(format!("{queue}:lock")), 1, bell).await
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

    async fn consume(&mut self, prefetch: u16, exclusive: bool) -> Called<Consumer> {
        // The broker takes messages back from a channel's consumers in the order of their tags.
        self.subscribed = self.subscribed.wrapping_add(1);
        let tag = ShortString::truncated(format!("{:010}", self.subscribed));
        let options = BasicConsumeOptions { exclusive, ..BasicConsumeOptions::default() };
        within(self.timeout, async {
            self.channel.basic_qos(prefetch, Default::default()).await?;
            self.channel.basic_consume(short(&self.queue), tag, options, FieldTable::default()).await
        })
        .await
    }

    /// Stops the flow and keeps what has come. Never for an ordered queue: its next consumer would overtake.
    pub(crate) async fn cancel(&mut self) -> Called<()> {
        self.gather()?;
        if let Some(tag) = self.consumer.as_ref().map(Consumer::tag) {
            within(self.timeout, self.channel.basic_cancel(tag, Default::default())).await?;
            if let Some(mut consumer) = self.consumer.take() {
                drain(&mut consumer, &self.waker, &mut self.unacked, &mut self.arrived)?;
            }
        }
        (self.window, self.cancelled_through) = (0, self.unacked.highest());
        Ok(())
    }

    /// What has come since the last call, in order.
    pub(crate) fn pull(&mut self) -> Called<Vec<Delivery>> {
        self.gather()?;
        Ok(mem::take(&mut self.arrived))
    }

    fn gather(&mut self) -> Called<()> {
        let cancelled = match &mut self.consumer {
            Some(consumer) => drain(consumer, &self.waker, &mut self.unacked, &mut self.arrived)?,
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
            let mut idle = self.consume(1, false).await?;
            within(self.timeout, self.channel.basic_cancel(idle.tag(), Default::default())).await?;
            drain(&mut idle, &self.waker, &mut self.unacked, &mut self.arrived)?;
        }
        Ok(())
    }

    pub(crate) async fn close(&self) {
        // A channel that cannot be closed is gone already, or goes with its connection.
        let _ = within(self.timeout, self.channel.close(REPLY_SUCCESS, "done".into())).await;
    }
}

/// Says whether the consumer has ended.
fn drain(consumer: &mut Consumer, waker: &Waker, unacked: &mut Unacked, into: &mut Vec<Delivery>) -> Called<bool> {
    loop {
        match Pin::new(&mut *consumer).poll_next(&mut Context::from_waker(waker)) {
            Poll::Ready(Some(delivery)) => {
                let delivery = delivery?;
                unacked.saw(delivery.delivery_tag);
                into.push(delivery);
            }
            Poll::Ready(None) => return Ok(true),
            Poll::Pending => return Ok(false),
        }
    }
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
