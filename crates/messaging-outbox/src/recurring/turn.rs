//! What an instance does about a schedule at one moment. Times are microseconds since 1970.

use super::{Missed, Schedule};
use crate::tables::recurring::Standing;

/// How late an occurrence may be before [`Missed::Skip`] skips it.
const TOLERANCE: i64 = 60_000_000;
/// How many occurrences one transaction catches up on.
pub(super) const MOST_AT_ONCE: usize = 500;

#[derive(Debug, Eq, PartialEq)]
pub(super) enum Turn {
    /// Replace the row, and publish these occurrences in the same transaction.
    Write(Standing, Vec<i64>),
    /// Look again at this time.
    Wait(i64),
}

/// One instance's part in a schedule.
///
/// During a deploy, instances disagree about the rule. The one that started last sets it, and the others stand by in
/// case all that have it go away, as when the deploy is called off.
pub(super) struct Player<'a> {
    schedule: &'a Schedule,
    lease: i64,
    /// Whether the row has had this instance's rule.
    introduced: bool,
}

impl<'a> Player<'a> {
    pub(super) fn new(schedule: &'a Schedule, lease: i64) -> Self {
        Self { schedule, lease, introduced: false }
    }

    pub(super) fn turn(&mut self, standing: Option<&Standing>, now: i64) -> Turn {
        let schedule = self.schedule;
        let write = |due, fired| Turn::Write(Standing { rule: schedule.rule.clone(), due, seen: now }, fired);
        match standing {
            Some(&Standing { ref rule, due, seen }) if *rule == schedule.rule => {
                self.introduced = true;
                let next = due.min(seen.saturating_add(self.lease / 3));
                if now < next {
                    return Turn::Wait(next);
                }
                let (fired, due) = advance(schedule, due, now);
                write(due, fired)
            }
            Some(other) if self.introduced => match other.seen.saturating_add(self.lease) {
                lapses if now < lapses => Turn::Wait(lapses.min(now + self.lease / 3)),
                _ => write(schedule.after(other.seen), Vec::new()),
            },
            _ => write(schedule.after(now), Vec::new()),
        }
    }
}

/// The occurrences to fire at `now`, and the next one after those.
fn advance(schedule: &Schedule, mut due: i64, now: i64) -> (Vec<i64>, i64) {
    let mut fired = Vec::new();
    while due <= now && fired.len() < MOST_AT_ONCE {
        let chosen = if schedule.missed == Missed::CatchUp { due } else { schedule.latest(due, now) };
        if schedule.missed != Missed::Skip || (chosen == due && now.saturating_sub(due) < TOLERANCE) {
            fired.push(chosen);
        }
        due = schedule.after(chosen);
    }
    (fired, due)
}
