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
/// case all that have it go away, as when the deploy is called off. They find out by writing a doubt in the row, which
/// those that have the rule strike out. So while all agree, nothing is written between occurrences.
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
        let write = |due, fired| Turn::Write(Standing { rule: schedule.rule.clone(), due, doubted: 0 }, fired);
        // Under a new rule, downtime begins with the first occurrence that the old one left unfired.
        let replace =
            |other: &Standing, at: i64| write(schedule.after(at.min(other.due.saturating_sub(1))), Vec::new());
        let look_again = now.saturating_add(self.lease / 3);
        match standing {
            None => write(schedule.after(now), Vec::new()),
            Some(own) if own.rule == schedule.rule => {
                self.introduced = true;
                if now < own.due && own.doubted == 0 {
                    return Turn::Wait(own.due.min(look_again));
                }
                let (fired, due) = advance(schedule, own.due, now);
                write(due, fired)
            }
            Some(other) if !self.introduced => replace(other, now),
            Some(other) if other.doubted == 0 => {
                Turn::Write(Standing { doubted: now.max(1), ..other.clone() }, Vec::new())
            }
            Some(other) => match other.doubted.saturating_add(self.lease) {
                lapses if now < lapses => Turn::Wait(lapses.min(look_again)),
                _ => replace(other, other.doubted),
            },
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
