//! How much to fetch. Fast handlers get large batches, and slow ones leave the backlog to other instances.

use std::time::Duration;

use messaging_ports::Budget;
use tokio::time::Instant;

/// The window aims to hold what its handlers finish in two of these.
const PERIOD: Duration = Duration::from_millis(125);

/// What a window holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    /// Ready or running: those that wait for their key or a retry must not keep other keys out.
    pub(super) runnable: usize,
    pub(super) held: usize,
    pub(super) bytes: usize,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Appetite {
    Full,
    /// There is room, but waiting a little would make for a better batch.
    Little,
    Plenty,
}

#[derive(Debug)]
pub(crate) struct Intake {
    workers: usize,
    most_messages: usize,
    most_bytes: usize,
    target: usize,
    period_start: Option<Instant>,
    completed: usize,
    completed_before: usize,
}

impl Intake {
    pub(crate) fn new(workers: usize, most_messages: usize, most_bytes: usize) -> Self {
        let workers = workers.min(most_messages);
        Self {
            workers,
            most_messages,
            most_bytes,
            target: workers,
            period_start: None,
            completed: 0,
            completed_before: 0,
        }
    }

    pub(super) fn count_completion(&mut self) {
        self.completed += 1;
    }

    pub(super) fn appetite(&self, load: Load) -> Appetite {
        let (room, byte_room) = self.room(load);
        let wanted = self.target.saturating_sub(load.runnable);
        let roomy = room >= self.most_messages / 4 && byte_room >= self.most_bytes / 4;
        if room == 0 || byte_room == 0 || wanted == 0 {
            Appetite::Full
        } else if roomy && (wanted >= self.target / 2 || load.runnable < self.workers) {
            Appetite::Plenty
        } else {
            Appetite::Little
        }
    }

    pub(super) fn budget(&mut self, load: Load, now: Instant) -> Option<Budget> {
        self.retarget(now);
        if self.appetite(load) == Appetite::Full {
            return None;
        }
        let (room, byte_room) = self.room(load);
        // Fetches grow while they bring nothing but more of the same keys.
        let wanted = self.target - load.runnable + (load.held - load.runnable) / 4;
        // Half at most, so that one batch is fetched while another is handled.
        let messages = wanted.min(room).min(self.most_messages.div_ceil(2).max(self.workers));
        Some(Budget { messages, bytes: byte_room.min(self.most_bytes.div_ceil(2)) })
    }

    fn room(&self, load: Load) -> (usize, usize) {
        (self.most_messages.saturating_sub(load.held), self.most_bytes.saturating_sub(load.bytes))
    }

    fn retarget(&mut self, now: Instant) {
        let elapsed = now - *self.period_start.get_or_insert(now);
        if elapsed >= PERIOD {
            self.completed_before = (self.completed as f64 * PERIOD.div_duration_f64(elapsed)) as usize;
            self.completed = 0;
            self.period_start = Some(now);
        }
        self.target = (self.workers + 2 * self.completed.max(self.completed_before)).min(self.most_messages);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: Load = Load { runnable: 0, held: 0, bytes: 0 };

    #[test]
    fn fetches_follow_the_pace_of_the_handlers() {
        let mut intake = Intake::new(16, 8192, 1 << 20);
        let start = Instant::now();
        let messages = |intake: &mut Intake, now| intake.budget(EMPTY, now).map(|budget| budget.messages);
        assert_eq!(messages(&mut intake, start), Some(16));
        (0..100_000).for_each(|_| intake.count_completion());
        assert_eq!(messages(&mut intake, start + PERIOD), Some(4096));
        (0..16).for_each(|_| intake.count_completion());
        assert_eq!(messages(&mut intake, start + Duration::from_secs(60)), Some(16));
    }

    #[test]
    fn blocked_keys_leave_room_for_others_up_to_the_limits() {
        let mut intake = Intake::new(16, 100, 1000);
        let now = Instant::now();
        assert_eq!(
            intake.budget(Load { runnable: 0, held: 99, bytes: 10 }, now).map(|budget| budget.messages),
            Some(1)
        );
        assert_eq!(intake.budget(Load { runnable: 0, held: 100, bytes: 10 }, now), None);
        assert_eq!(intake.budget(Load { runnable: 1, held: 1, bytes: 1000 }, now), None);
    }
}
