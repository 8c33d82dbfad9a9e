//! How many messages of the main queue the broker may send ahead. AMQP counts only messages, and fixes the number when
//! a consumer subscribes, so each change is a new subscription.

use std::time::Duration;

use messaging_ports::Budget;
use tokio::time::Instant;

/// Until the size of the messages is known.
const FIRST: usize = 16;
const GROWTH: usize = 16;
const WIDEST: usize = 4096;
const BYTES: usize = 32 << 20;
/// Handlers that need a new subscription less often than this are slow enough to get one each time.
const BRISK: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Window {
    /// A recent large size. It fades, so that one outlier does not narrow the window for good.
    large: usize,
    changed: Option<Instant>,
    acknowledged_since: bool,
}

impl Window {
    pub(super) fn saw(&mut self, bytes: usize) {
        self.large = bytes.max(self.large - self.large / 256).max(1);
    }

    pub(super) fn acknowledged(&mut self) {
        self.acknowledged_since = true;
    }

    pub(super) fn widest(&self) -> usize {
        BYTES.checked_div(self.large).map_or(FIRST, |fitting| fitting.clamp(1, WIDEST))
    }

    /// What to replace a full window of `current` with, for a fetch that has `room` left.
    pub(super) fn next(&mut self, current: usize, room: Budget, now: Instant) -> u16 {
        let wanted = room.messages.min(room.bytes / self.large.max(1)).max(1);
        let brisk = self.acknowledged_since && self.changed.is_some_and(|changed| now - changed < BRISK);
        (self.changed, self.acknowledged_since) = (Some(now), false);
        // What the old subscription delivered does not count against the new one, so a wider one takes more than is
        // wanted at first. That would keep work from other instances if handlers are slow.
        let next = if wanted < FIRST && !brisk { wanted } else { current.saturating_add(wanted.max(current / 4)) };
        next.min(current.max(FIRST) * GROWTH).min(self.widest()).try_into().unwrap_or(u16::MAX)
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
        assert_eq!([16, 256].map(|current| window.next(current, PLENTY, now)), [256, 4096]);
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
        window.acknowledged();
        assert_eq!(window.next(2, two, now + BRISK), 2);
        window.acknowledged();
        assert_eq!(window.next(2, two, now + BRISK), 4);
    }
}
