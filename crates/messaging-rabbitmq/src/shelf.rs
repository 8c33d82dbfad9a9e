use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use messaging_ports::Fault;
use tokio::time::{Instant, sleep, timeout};

use crate::call::{CallError, Called, within};
use crate::feed::Feed;
use crate::inlet::{Arrival, Dock};
use crate::session::Session;
use crate::wire::Raw;

const FIRST_STEP: usize = 16;
const LARGEST_STEP: usize = 4096;
const STEP_BYTES: usize = 16 << 20;
const POLL: Duration = Duration::from_millis(5);
/// How long another consumer is taken to be an earlier reader on its way out.
const DEPARTURE: Duration = Duration::from_secs(1);

/// A queue that is being read through without losing its messages.
///
/// AMQP cannot peek. The messages are delivered, a step at a time, and go back when the shelf closes. Meanwhile nobody
/// else sees them, so readers take turns by a lock.
pub(crate) struct Shelf<'a> {
    session: &'a Session,
    feed: Feed,
    lock: Feed,
    dock: Arc<Dock>,
    step: usize,
    largest: usize,
    /// How many of the messages that it held at first are unread.
    left: Option<usize>,
    /// Delivered, and not yet shown.
    pending: VecDeque<Arrival>,
}

/// A message on a shelf.
pub(crate) struct Item {
    pub(crate) tag: u64,
    /// How often it has been delivered before.
    pub(crate) readings: u32,
    pub(crate) raw: Raw,
}

impl<'a> Shelf<'a> {
    /// `None` if there is no such queue.
    pub(crate) async fn open(session: &'a Session, queue: &str) -> Result<Option<Self>, Fault> {
        if session.depth(queue).await?.is_none() {
            return Ok(None);
        }
        let dock = Arc::default();
        let opening = async {
            let lock = Feed::await_lock(session, queue, &dock).await?;
            Called::Ok((lock, Feed::open(session, queue.to_owned(), &dock).await?))
        };
        let (lock, feed) = opening.await.map_err(|error| error.fault(format_args!("read queue `{queue}`")))?;
        await_departure(session, queue).await;
        Ok(Some(Self { session, feed, lock, dock, step: FIRST_STEP, largest: 1, left: None, pending: VecDeque::new() }))
    }

    /// The next few messages. Those that came after the first call are left out.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Item>>, Fault> {
        if self.left == Some(0) && self.pending.is_empty() {
            return Ok(None);
        }
        let items = within(self.session.options().timeout, self.next_items()).await;
        items.map(Some).map_err(|error| self.fault(&error))
    }

    async fn next_items(&mut self) -> Called<Vec<Item>> {
        if self.pending.is_empty() {
            self.pending = self.read_step().await?.into();
        }
        let (mut items, mut bytes) = (Vec::new(), 0);
        while let Some(Arrival { tag, earlier_deliveries, content, .. }) =
            self.pending.pop_front_if(|_| bytes < STEP_BYTES)
        {
            bytes += content.size();
            let raw = content.read().await?;
            drop(content);
            items.push(Item { tag, readings: earlier_deliveries, raw: Arc::unwrap_or_clone(raw) });
        }
        Ok(items)
    }

    async fn read_step(&mut self) -> Called<Vec<Arrival>> {
        let step = self.left.map_or(self.step, |left| left.min(self.step));
        self.feed.subscribe(step.try_into().unwrap_or(u16::MAX)).await?;
        // A count that misses this very consumer did not come from the queue.
        let mut depth = self.feed.depth().await?;
        while depth.consumers == 0 {
            sleep(POLL).await;
            depth = self.feed.depth().await?;
        }
        let mut messages = Vec::new();
        loop {
            let rung = pin!(self.dock.rung());
            messages.append(&mut self.feed.pull()?);
            // While any are ready, the consumer's window has been filled.
            if depth.ready == 0 || messages.len() >= step {
                break;
            }
            if timeout(DEPARTURE, rung).await.is_err() {
                depth = self.feed.depth().await?;
            }
        }
        self.feed.cancel().await?;
        messages.append(&mut self.feed.pull()?);
        let ready = usize::try_from(depth.ready).unwrap_or(usize::MAX);
        self.left = Some(self.left.map_or(ready, |left| left.saturating_sub(messages.len()).min(ready)));
        self.largest = messages.iter().map(|message| message.content.size()).fold(self.largest, usize::max);
        self.step = (self.step * 4).min(STEP_BYTES / self.largest).clamp(1, LARGEST_STEP);
        Ok(messages)
    }

    /// Deletes messages for good.
    pub(crate) async fn remove(&mut self, tags: Vec<u64>) -> Result<(), Fault> {
        self.feed.ack(tags).await.map_err(|error| self.fault(&error))
    }

    /// Puts back what was not removed, and lets the next reader in.
    pub(crate) async fn close(self) {
        let queue = self.feed.queue().to_owned();
        // Gives the broker's channel time to pass on acknowledgements that it held back.
        let _ = self.feed.depth().await;
        self.feed.close().await;
        await_departure(self.session, &queue).await;
        self.lock.close().await;
    }

    fn fault(&self, error: &CallError) -> Fault {
        error.fault(format_args!("read queue `{}`", self.feed.queue()))
    }
}

/// The broker puts a channel's messages back a moment after it has closed.
async fn await_departure(session: &Session, queue: &str) {
    let deadline = Instant::now() + DEPARTURE;
    while matches!(session.depth(queue).await, Ok(Some(depth)) if depth.consumers > 0) && Instant::now() < deadline {
        sleep(POLL).await;
    }
}
