use std::collections::VecDeque;
use std::sync::Arc;

use messaging_ports::{History, Hold, HoldState};
use tokio::time::Instant;

use crate::call::Called;
use crate::feed::Feed;
use crate::inlet::Arrival;
use crate::spool::Kept;
use crate::wire::Raw;

/// Which of a consumer's queues. Held messages sort first, because they are older than all others.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Role {
    Held,
    Main,
    Lane(u8),
    Private,
}

/// A message that the broker has delivered, and that is not acknowledged.
pub(super) struct Message<C> {
    /// The channel's delivery tag, which also gives its order.
    pub(super) tag: u64,
    pub(super) content: C,
    pub(super) history: History,
    pub(super) earlier_deliveries: u32,
    /// Known once it has been lent out.
    pub(super) keyed: bool,
    /// Whether the subscriber's notes mention it.
    pub(super) noted: bool,
}

/// One that is lent out. The runtime bounds the bytes of these.
pub(super) type Lent = Message<Arc<Raw>>;
pub(super) type Waiting = Message<Kept>;

impl<C> Message<C> {
    pub(super) fn map<D>(self, change: impl FnOnce(C) -> D) -> Message<D> {
        let Self { tag, content, history, earlier_deliveries, keyed, noted } = self;
        Message { tag, content: change(content), history, earlier_deliveries, keyed, noted }
    }
}

/// One queue's feed, and those of its messages that are not lent out.
pub(super) struct Tap {
    pub(super) feed: Feed,
    pub(super) hold: Hold,
    pub(super) ready: VecDeque<Waiting>,
    /// Retries that wait here for their time.
    pub(super) resting: Vec<(Instant, Waiting)>,
    /// The first tag that has not been looked up in the notes, and needs to be.
    pub(super) unchecked_from: Option<u64>,
}

impl Tap {
    pub(super) fn new(feed: Feed, hold: Hold) -> Self {
        Self { feed, hold, ready: VecDeque::new(), resting: Vec::new(), unchecked_from: None }
    }

    pub(super) fn gather(&mut self) -> Called<()> {
        for Arrival { tag, earlier_deliveries, mut history, content } in self.feed.pull()? {
            history.crashes = history.crashes.saturating_add(earlier_deliveries);
            if earlier_deliveries > 0 {
                self.unchecked_from.get_or_insert(tag);
            }
            self.ready.push_back(Message { tag, content, history, earlier_deliveries, keyed: false, noted: false });
        }
        if !self.resting.is_empty() {
            let now = Instant::now();
            let due: Vec<_> = self.resting.extract_if(.., |(due, _)| *due <= now).collect();
            due.into_iter().for_each(|(_, message)| self.put_back(message));
        }
        Ok(())
    }

    /// Returns a message to its place.
    pub(super) fn put_back(&mut self, message: Waiting) {
        let place = self.ready.partition_point(|other| other.tag < message.tag);
        self.ready.insert(place, message);
    }

    pub(super) fn is_lending(&self) -> bool {
        self.hold.state() == HoldState::Held
    }

    pub(super) fn kept(&self) -> impl Iterator<Item = &Waiting> {
        self.ready.iter().chain(self.resting.iter().map(|(_, message)| message))
    }

    /// Whether it has been recalled, and nothing of it is lent out any more.
    pub(super) fn can_move(&self) -> bool {
        !self.is_lending() && self.feed.unacknowledged() == self.ready.len() + self.resting.len()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.hold.lose();
    }
}
