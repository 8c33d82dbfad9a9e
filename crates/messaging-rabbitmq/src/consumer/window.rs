//! How many messages of the main queue the broker may send ahead. AMQP counts only messages, and fixes the number when
//! a consumer subscribes, so each change is a new subscription.

use std::time::Duration;

use messaging_ports::Budget;
use tokio::time::Instant;

use crate::spool::MEMORY_BYTES;

/// Until the size of the messages is known.
const FIRST: usize = 16;
const WIDEST: usize = 4096;
/// The window aims to hold what is acknowledged in this time.
const AHEAD: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Window {
    /// A recent large size. It fades, so that one outlier does not narrow the window for good.
    large: usize,
    changed: Option<Instant>,
    acknowledged_since: usize,
}

impl Window {
    pub(super) fn saw(&mut self, bytes: usize) {
        self.large = bytes.max(self.large - self.large / 256).max(1);
    }

    pub(super) fn acknowledged(&mut self, messages: usize) {
        self.acknowledged_since = self.acknowledged_since.saturating_add(messages);
    }

    pub(super) fn widest(&self) -> usize {
        MEMORY_BYTES.checked_div(self.large).map_or(FIRST, |fitting| fitting.clamp(1, WIDEST))
    }

    /// The window that the pace of acknowledgements since the last change calls for.
    pub(super) fn for_pace(&self, now: Instant) -> usize {
        let elapsed = self.changed.map_or(AHEAD, |changed| now - changed).max(Duration::from_millis(1));
        (self.acknowledged_since as f64 * AHEAD.div_duration_f64(elapsed)) as usize
    }

    /// What to replace a full window of `current` with, for a fetch that has `room` left.
    pub(super) fn next(&mut self, current: usize, room: Budget, now: Instant) -> u16 {
        let wanted = room.messages.min(room.bytes / self.large.max(1)).max(1);
        // A few quick messages say little of those to come.
        let paced = self.for_pace(now).min(self.acknowledged_since.saturating_mul(128));
        (self.changed, self.acknowledged_since) = (Some(now), 0);
        // What the old subscription delivered does not count against the new one, so a wider one takes more than is
        // wanted at first. That would keep work from other instances if handlers are slow.
        let slow = wanted < FIRST && paced < FIRST;
        let next = if slow { wanted } else { current.saturating_add(wanted.max(current / 4)).max(paced) };
        next.min(self.widest()).try_into().unwrap_or(u16::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLENTY: Budget = Budget { messages: 100_000, bytes: usize::MAX };

    #[test]
    fn it_starts_narrow_and_keeps_to_its_bytes() {
        let (mut window, now) = (Window::default(), Instant::now());
        assert_eq!(window.next(0, PLENTY, now), 16);
        window.saw(300);
        assert_eq!(window.next(16, PLENTY, now), 4096);
        window.saw(8 << 20);
        assert_eq!(window.next(4096, PLENTY, now), 4);
        (0..5000).for_each(|_| window.saw(300));
        assert_eq!(window.widest(), WIDEST);
    }

    #[test]
    fn slow_handlers_get_only_what_they_ask_for() {
        let (mut window, now) = (Window::default(), Instant::now());
        let two = Budget { messages: 2, ..PLENTY };
        window.saw(300);
        assert_eq!(window.next(8, two, now), 2);
        window.acknowledged(2);
        assert_eq!(window.next(2, two, now + AHEAD), 2);
        window.acknowledged(500);
        assert_eq!(window.next(2, two, now + 2 * AHEAD), 500);
    }
}
