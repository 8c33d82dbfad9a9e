use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use messaging_db::Dialect;
use messaging_ports::Fault;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::SqlOptions;
use crate::consumer::Seat;
use crate::store::Value::Text;
use crate::store::{Session, Store};

/// What the parts of a running transport share.
pub(crate) struct Hub {
    pub(crate) store: Box<dyn Store>,
    pub(crate) options: SqlOptions,
    /// Tells this run of this transport from all others.
    pub(crate) process: i64,
    /// Whether other processes' hints are arriving.
    pub(crate) listening: AtomicBool,
    /// Why the last poll failed.
    pub(crate) trouble: Mutex<Option<Fault>>,
    pub(crate) first_consumer: Notify,
    pub(crate) leases_ended: Notify,
    pub(crate) messages_due: Notify,
    seats: Mutex<HashMap<String, Vec<Weak<Seat>>>>,
    next_poll: Mutex<Option<Instant>>,
    next_poll_moved: Notify,
}

impl Hub {
    pub(crate) fn new(store: Box<dyn Store>, options: SqlOptions) -> Self {
        Self {
            store,
            options,
            process: fastrand::i64(0..i64::MAX),
            listening: AtomicBool::new(false),
            trouble: Mutex::default(),
            first_consumer: Notify::new(),
            leases_ended: Notify::new(),
            messages_due: Notify::new(),
            seats: Mutex::default(),
            next_poll: Mutex::default(),
            next_poll_moved: Notify::new(),
        }
    }

    /// Includes a consumer in polls and hints until it closes or is dropped. `false` means that its temporary queue is
    /// open already.
    pub(crate) fn seat(&self, seat: &Arc<Seat>) -> bool {
        let mut seats = self.seats.lock();
        let of_topic = seats.entry(seat.name.topic.clone()).or_default();
        let same_queue = |other: Arc<Seat>| other.name == seat.name && !other.is_closed();
        if seat.name.is_temporary() && of_topic.iter().filter_map(Weak::upgrade).any(same_queue) {
            return false;
        }
        of_topic.push(Arc::downgrade(seat));
        self.first_consumer.notify_one();
        true
    }

    pub(crate) fn seats(&self) -> Vec<Arc<Seat>> {
        let mut open = Vec::new();
        self.seats.lock().retain(|_, seats| {
            seats.retain(|seat| seat.upgrade().filter(|seat| !seat.is_closed()).map(|seat| open.push(seat)).is_some());
            !seats.is_empty()
        });
        open
    }

    /// Wakes this transport's consumers of a topic.
    pub(crate) fn wake(&self, topic: &str) {
        self.seats.lock().get(topic).into_iter().flatten().filter_map(Weak::upgrade).for_each(|seat| seat.wake());
    }

    /// Wakes a topic's consumers everywhere, after a commit. It is only a hint, so it cannot fail.
    pub(crate) async fn announce(&self, session: &mut Session<'_>, topic: &str) {
        self.wake(topic);
        if session.dialect() == Dialect::Postgres {
            _ = session.query("SELECT pg_notify('{n}wake', $1)", &[Text(&self.hint(topic))]).await;
        }
    }

    pub(crate) fn hint(&self, topic: &str) -> String {
        format!("{} {topic}", self.process)
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn take_hint(&self, hint: &str) {
        if let Some((sender, topic)) = hint.split_once(' ')
            && sender.parse() != Ok(self.process)
        {
            self.wake(topic);
        }
    }

    pub(crate) fn set_listening(&self, listening: bool) {
        // Hints may have been missed before this, or will be from now on.
        if self.listening.swap(listening, Ordering::Relaxed) != listening {
            self.poll_within(Duration::ZERO);
        }
    }

    pub(crate) fn poll_within(&self, delay: Duration) {
        let when = Instant::now() + delay.min(self.options.poll_interval);
        let mut next = self.next_poll.lock();
        if next.is_none_or(|next| when < next) {
            *next = Some(when);
            self.next_poll_moved.notify_one();
        }
    }

    /// Waits for the earliest time that anyone has asked for since this last returned.
    pub(crate) async fn poll_is_due(&self) {
        loop {
            let next = *self.next_poll.lock();
            tokio::select! {
                () = self.next_poll_moved.notified() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)) => break,
            }
        }
        *self.next_poll.lock() = None;
    }
}
