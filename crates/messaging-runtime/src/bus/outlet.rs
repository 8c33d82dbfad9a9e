//! Merges the concurrent calls for one destination. Whatever arrives during a write goes into the next, with no timer.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use foldhash::HashMap;
use futures::FutureExt;
use futures::future::BoxFuture;
use messaging_core::Destination;
use messaging_ports::{Fault, Outgoing, Receipt, Transport};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use crate::striped::{Local, Striped};
use crate::telemetry::SendMeters;

/// The size of a write, unless one message is larger.
pub(super) const WRITE: Size = Size { messages: 2000, bytes: 4 << 20 };
/// A batch this large gains nothing by waiting for the write before it.
const OVERLAP_ABOVE_BYTES: usize = 256 << 10;
const MOST_WRITES: usize = 4;
/// Reply addresses come and go, so idle outlets are forgotten once there are this many.
const MOST_IDLE_OUTLETS: usize = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    messages: usize,
    bytes: usize,
}

impl Size {
    pub(super) fn of(messages: &[Outgoing]) -> Self {
        Self { messages: messages.len(), bytes: messages.iter().map(|message| message.envelope.size()).sum() }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }

    pub(super) fn exceeds(self, limit: Self) -> bool {
        self.messages > limit.messages || self.bytes > limit.bytes
    }
}

pub(super) struct Outlets {
    transport: Arc<dyn Transport>,
    open: Mutex<HashMap<Destination, Arc<Outlet>>>,
    recent: Striped<Mutex<HashMap<Destination, Local<Outlet>>>>,
    writers: TaskTracker,
}

impl Outlets {
    pub(super) fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, open: Mutex::default(), recent: Striped::new(Mutex::default), writers: TaskTracker::new() }
    }

    pub(super) fn get(&self, to: &Destination) -> Local<Outlet> {
        let mut recent = self.recent.get().lock();
        if let Some(outlet) = recent.get(to) {
            return outlet.clone();
        }
        if recent.len() >= MOST_IDLE_OUTLETS {
            recent.clear();
        }
        recent.entry(to.clone()).or_insert(Local::new(&self.open(to))).clone()
    }

    fn open(&self, to: &Destination) -> Arc<Outlet> {
        let mut open = self.open.lock();
        if open.len() >= MOST_IDLE_OUTLETS && open.len() == open.capacity() {
            open.retain(|_, outlet| Arc::strong_count(outlet) > 1);
        }
        let outlet = open.entry(to.clone()).or_insert_with(|| {
            Arc::new(Outlet {
                meters: SendMeters::new(self.transport.scheme(), to),
                to: to.clone(),
                overlap_from: self.transport.capabilities().overlap_from(),
                transport: self.transport.clone(),
                writers: self.writers.clone(),
                writes: AtomicUsize::new(0),
                waiting: Mutex::default(),
            })
        });
        outlet.clone()
    }

    pub(super) async fn flush(&self) {
        self.writers.close();
        self.writers.wait().await;
    }
}

pub(super) struct Outlet {
    pub(super) meters: SendMeters,
    pub(super) to: Destination,
    overlap_from: usize,
    transport: Arc<dyn Transport>,
    writers: TaskTracker,
    /// Changed only with `waiting` locked. While it is 0, nothing waits.
    writes: AtomicUsize,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    calls: VecDeque<Call>,
    /// A caller gave up, so its next message may be among those waiting and must not overtake its last.
    abandoned: bool,
}

struct Call {
    messages: Vec<Outgoing>,
    size: Size,
    answer: oneshot::Sender<Written>,
}

/// A batch, back with its receipts.
pub(super) type Written = (Vec<Outgoing>, Vec<Receipt>);

/// A send, and how many of its messages each caller gave.
type Write = (BoxFuture<'static, Written>, Vec<(usize, oneshot::Sender<Written>)>);

/// A batch that is written already, or on its way.
pub(super) enum Submitted {
    Written(Written),
    Pending(oneshot::Receiver<Written>),
}

impl Local<Outlet> {
    /// Makes one try at `messages`. It never waits, and once it has returned the batch has its place.
    pub(super) async fn submit(&self, messages: Vec<Outgoing>) -> Submitted {
        if self.writes.load(Ordering::Acquire) > 0 {
            let (answer, written) = oneshot::channel();
            let call = Call { size: Size::of(&messages), messages, answer };
            let mut waiting = self.waiting.lock();
            waiting.calls.push_back(call);
            if let Some(write) = self.next_write(&mut waiting) {
                drop(waiting);
                self.spawn_writer(write);
            }
            return Submitted::Pending(written);
        }
        // A transport that needs no waiting costs no task.
        let count = messages.len();
        let mut sending = self.clone().send(messages);
        if let Poll::Ready(written) = futures::poll!(&mut sending) {
            return Submitted::Written(written);
        }
        let (answer, written) = oneshot::channel();
        {
            let _waiting = self.waiting.lock();
            self.writes.fetch_add(1, Ordering::Release);
        }
        self.spawn_writer((sending, vec![(count, answer)]));
        Submitted::Pending(written)
    }

    /// Waits for a batch's receipts. `None` means that the async runtime is shutting down.
    pub(super) async fn receive(&self, written: oneshot::Receiver<Written>) -> Option<Written> {
        let mut caller = Caller { outlet: self, written, answered: false };
        let written = (&mut caller.written).await.ok();
        caller.answered = true;
        written
    }

    fn send(self, messages: Vec<Outgoing>) -> BoxFuture<'static, Written> {
        Box::pin(async move {
            let sending = AssertUnwindSafe(self.transport.send(&self.to, &messages)).catch_unwind();
            let mut receipts = sending.await.unwrap_or_default();
            let broken = || Err(Fault::in_doubt(format!("the transport gave no receipt for {}", self.to)));
            receipts.resize_with(messages.len(), broken);
            (messages, receipts)
        })
    }

    fn next_write(&self, waiting: &mut Waiting) -> Option<Write> {
        let writes = self.writes.load(Ordering::Relaxed);
        if writes == 0 {
            waiting.abandoned = false;
        } else {
            let mut sizes = waiting.calls.iter().scan(Size::default(), |sum, call| {
                *sum = sum.plus(call.size);
                Some(*sum)
            });
            let worth_it = |sum: Size| sum.messages >= self.overlap_from || sum.bytes > OVERLAP_ABOVE_BYTES;
            if waiting.abandoned || writes >= MOST_WRITES || !sizes.any(worth_it) {
                return None;
            }
        }
        let (mut messages, mut callers, mut size) = (Vec::new(), Vec::new(), Size::default());
        while let Some(mut call) =
            waiting.calls.pop_front_if(|call| size.messages == 0 || !size.plus(call.size).exceeds(WRITE))
        {
            if !call.answer.is_closed() {
                size = size.plus(call.size);
                callers.push((call.messages.len(), call.answer));
                messages.append(&mut call.messages);
            }
        }
        if callers.is_empty() {
            return None;
        }
        self.writes.fetch_add(1, Ordering::Release);
        Some((self.clone().send(messages), callers))
    }

    fn spawn_writer(&self, first: Write) {
        self.writers.spawn(Writer { outlet: self.clone(), counted: true }.keep_writing(first));
    }
}

/// One of an outlet's writes in flight, and those that follow it.
struct Writer {
    outlet: Local<Outlet>,
    counted: bool,
}

impl Writer {
    async fn keep_writing(mut self, first: Write) {
        let mut next = Some(first);
        while let Some((sending, callers)) = next {
            let (messages, receipts) = sending.await;
            let (mut messages, mut receipts) = (messages.into_iter(), receipts.into_iter());
            for (count, answer) in callers {
                _ = answer.send((messages.by_ref().take(count).collect(), receipts.by_ref().take(count).collect()));
            }
            // Those just answered often have more at once, and then join the next write instead of the one after.
            tokio::task::yield_now().await;
            let mut waiting = self.outlet.waiting.lock();
            self.outlet.writes.fetch_sub(1, Ordering::Release);
            next = self.outlet.next_write(&mut waiting);
            self.counted = next.is_some();
        }
    }
}

impl Drop for Writer {
    /// The bus may outlive the async runtime that this task was on.
    fn drop(&mut self) {
        if self.counted {
            let mut waiting = self.outlet.waiting.lock();
            if self.outlet.writes.fetch_sub(1, Ordering::Release) == 1 {
                *waiting = Waiting::default();
            }
        }
    }
}

/// Notices a caller that gives up.
struct Caller<'a> {
    outlet: &'a Outlet,
    written: oneshot::Receiver<Written>,
    answered: bool,
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        if !self.answered {
            self.written.close();
            let mut waiting = self.outlet.waiting.lock();
            waiting.abandoned = true;
            // A write that hangs must not make the calls behind it pile up.
            while waiting.calls.pop_front_if(|call| call.answer.is_closed()).is_some() {}
        }
    }
}
