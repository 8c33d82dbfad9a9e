//! When a schedule's occurrences are. Times are microseconds since 1970.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use messaging_core::{Error, ErrorKind, Result};

use crate::tables::timestamp;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(36_500 * 24 * 60 * 60);
const LONGEST_EXPRESSION: usize = 1000;
const SECOND: i64 = 1_000_000;

/// When a recurring message is published. Give it to [`Outbox::recurring`](crate::Outbox::recurring).
///
/// ```
/// use messaging_outbox::{Missed, Schedule};
///
/// let weekdays = Schedule::cron("0 6 * * MON-FRI", "Europe/Berlin")?.when_missed(Missed::Skip);
/// let often = Schedule::every(std::time::Duration::from_secs(60))?;
/// # Ok::<(), messaging_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Schedule {
    timing: Timing,
    /// The timing as it is stored. Another text is another schedule.
    pub(super) rule: String,
    pub(super) missed: Missed,
}

#[derive(Clone, Debug)]
enum Timing {
    Every(i64),
    Cron(Box<Cron>, TimeZone),
}

/// What becomes of the occurrences that fell due while no instance could fire them.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum Missed {
    /// The latest fires.
    #[default]
    FireOnce,
    /// None fires. A lone occurrence that is less than a minute late has not been missed.
    Skip,
    /// All fire, oldest first.
    CatchUp,
}

impl Schedule {
    /// Fires each `interval` of real time, from 10 ms to 100 years. The first time is one interval after an instance
    /// first runs the schedule, and neither delays nor restarts shift the later ones.
    pub fn every(interval: Duration) -> Result<Self> {
        if !(SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&interval) {
            return Err(invalid(format!("a schedule's interval is {interval:?}, but must be from 10 ms to 100 years")));
        }
        let micros = interval.as_micros() as i64;
        Ok(Self { timing: Timing::Every(micros), rule: format!("every {micros} us"), missed: Missed::default() })
    }

    /// Fires by a cron expression of five fields, or six with seconds first, in an IANA time zone such as
    /// `Europe/Berlin` or `UTC`.
    ///
    /// When the clocks change, an expression without `*` or `/` in its time of day fires once: as a missing hour ends,
    /// or in the first pass of a repeated one. Any other fires whenever the clock shows a time that matches.
    pub fn cron(expression: &str, time_zone: &str) -> Result<Self> {
        let fields = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        if fields.len() > LONGEST_EXPRESSION {
            return Err(invalid(format!("a cron expression is longer than {LONGEST_EXPRESSION} bytes")));
        }
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed);
        let cron = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(&fields);
        let cron = cron.map_err(|error| invalid(format!("{fields:?} is not a cron expression: {error}")))?;
        let zone = TimeZone::get(time_zone).map_err(|_| {
            invalid(format!(
                "there is no time zone {time_zone:?}; use an IANA name, and check that tzdata is installed"
            ))
        })?;
        let rule = format!("cron {fields} in {}", zone.iana_name().unwrap_or(time_zone));
        let schedule = Self { timing: Timing::Cron(Box::new(cron), zone), rule, missed: Missed::default() };
        if schedule.after(Timestamp::now().as_microsecond()) == i64::MAX {
            return Err(invalid(format!("the cron expression {fields:?} matches no date")));
        }
        Ok(schedule)
    }

    /// Says what follows downtime, in place of [`Missed::FireOnce`].
    #[must_use]
    pub fn when_missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }

    /// The occurrence that follows `time`, or `i64::MAX` if there is none.
    pub(super) fn after(&self, time: i64) -> i64 {
        match &self.timing {
            Timing::Every(interval) => time.saturating_add(*interval),
            Timing::Cron(cron, zone) => {
                cron.find_next_occurrence(&whole_second(time, zone), false).map_or(i64::MAX, micros)
            }
        }
    }

    /// The latest occurrence from `due`, which is one, up to `now`.
    pub(super) fn latest(&self, due: i64, now: i64) -> i64 {
        match &self.timing {
            Timing::Every(interval) => now - now.saturating_sub(due) % interval,
            Timing::Cron(cron, zone) => {
                cron.find_previous_occurrence(&whole_second(now, zone), true).map_or(due, micros).max(due)
            }
        }
    }
}

fn whole_second(time: i64, zone: &TimeZone) -> ZonedDateTime {
    timestamp(time - time % SECOND).to_zoned_datetime(zone.clone())
}

fn micros(time: ZonedDateTime) -> i64 {
    time.timestamp().as_microsecond()
}

fn invalid(problem: String) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, problem)
}
