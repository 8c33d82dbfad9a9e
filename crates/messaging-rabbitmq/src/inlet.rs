//! Takes deliveries from the client library as they come, because its own buffer has no bound.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{future, mem};

use futures::Stream;
use lapin::Consumer;
use lapin::message::DeliveryResult;
use messaging_ports::History;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::call::{CallError, Called};
use crate::spool::{Kept, Spool};
use crate::wire::{Raw, earlier_deliveries};

/// A reader that has room takes deliveries itself. For one that has none, a task looks this often.
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// That task ends after this many looks, and the next delivery starts another.
const LOOKS: usize = 100;

/// Where the messages of all of one reader's feeds come in.
#[derive(Default)]
pub(crate) struct Dock {
    bell: Notify,
    pub(crate) spool: Spool,
}

impl Dock {
    /// Tells whoever waits that there is something new.
    pub(crate) fn ring(&self) {
        self.bell.notify_waiters();
    }

    /// Hears every ring from this call on, even before it is polled.
    pub(crate) fn rung(&self) -> Notified<'_> {
        self.bell.notified()
    }
}

/// A delivery.
pub(crate) struct Arrival {
    pub(crate) tag: u64,
    pub(crate) earlier_deliveries: u32,
    /// What its headers say.
    pub(crate) history: History,
    pub(crate) content: Kept,
}

/// One subscription. Dropping it cancels that.
pub(crate) struct Inlet(Arc<Pump>);

struct Pump {
    /// `None` once the inlet is gone. It is polled even with a delegate, which the library drops when a cancel begins.
    consumer: Mutex<Option<Consumer>>,
    delegated: AtomicBool,
    tray: Arc<Tray>,
    watched: AtomicBool,
    runtime: Handle,
}

struct Tray {
    dock: Arc<Dock>,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    arrivals: Vec<Arrival>,
    ended: bool,
    error: Option<CallError>,
}

impl Inlet {
    pub(crate) fn new(consumer: Consumer, dock: Arc<Dock>) -> Self {
        let tray = Arc::new(Tray { dock, contents: Mutex::default() });
        let (delegated, watched) = Default::default();
        let pump = Pump { consumer: Some(consumer).into(), delegated, tray, watched, runtime: Handle::current() };
        let pump = Arc::new(pump);
        pump.run();
        Self(pump)
    }

    /// All that has come since the last call, and whether the subscription has ended.
    pub(crate) fn take(&self) -> Called<(Vec<Arrival>, bool)> {
        self.0.run();
        let mut contents = self.0.tray.contents.lock();
        contents.error.clone().map_or(Ok(()), Err)?;
        Ok((mem::take(&mut contents.arrivals), contents.ended))
    }
}

impl Drop for Inlet {
    /// The consumer holds the pump as its waker.
    fn drop(&mut self) {
        self.0.consumer.lock().take();
        self.0.tray.contents.lock().arrivals.clear();
    }
}

impl Pump {
    fn run(self: &Arc<Self>) {
        let (waker, mut polled, mut news) = (Waker::from(self.clone()), self.consumer.lock(), false);
        while let Some(consumer) = &mut *polled
            && let Poll::Ready(next) = Pin::new(&mut *consumer).poll_next(&mut Context::from_waker(&waker))
        {
            news = true;
            if self.tray.put(next.transpose()) == Put::InFile && !self.delegated.swap(true, Ordering::Relaxed) {
                // A delegate costs a task per message, but runs on the thread that reads the socket. So from here on the
                // broker cannot send faster than the disk takes.
                let tray = self.tray.clone();
                consumer.set_delegate(move |delivery| {
                    tray.put(delivery);
                    tray.dock.ring();
                    future::ready(())
                });
            }
        }
        if news {
            self.tray.dock.ring();
        }
    }

    async fn watch(self: Arc<Self>) {
        for _ in 0..LOOKS {
            tokio::time::sleep(LOOK_EVERY).await;
            self.run();
        }
        self.watched.store(false, Ordering::SeqCst);
        self.run();
    }
}

impl Wake for Pump {
    /// The library holds a lock during this call, which polling needs.
    fn wake(self: Arc<Self>) {
        self.tray.dock.ring();
        if !self.watched.swap(true, Ordering::SeqCst) {
            self.runtime.clone().spawn(self.watch());
        }
    }
}

#[derive(PartialEq)]
enum Put {
    InMemory,
    InFile,
    Ended,
}

impl Tray {
    fn put(&self, delivery: DeliveryResult) -> Put {
        let Ok(Some(delivery)) = delivery else {
            let mut contents = self.contents.lock();
            contents.ended = true;
            contents.error = contents.error.take().or(delivery.err().map(Into::into));
            return Put::Ended;
        };
        let (tag, earlier_deliveries) = (delivery.delivery_tag, earlier_deliveries(&delivery));
        let raw = Arc::new(Raw::from(delivery));
        let (history, content) = (raw.history(), self.dock.spool.keep(raw));
        let put = if content.is_in_memory() { Put::InMemory } else { Put::InFile };
        self.contents.lock().arrivals.push(Arrival { tag, earlier_deliveries, history, content });
        put
    }
}
