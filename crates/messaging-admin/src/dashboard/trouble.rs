//! Which figures need a person.

use std::time::Duration;

use messaging_core::Timestamp;
use messaging_outbox::{Count, OutboxStatus};
use messaging_ports::{DEFAULT_LEASE, QueueStatus};

use super::search::Search;
use crate::display::{self, age, counted};

/// A message that is older than this is not just passing through.
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Severity {
    Critical,
    Warning,
}

impl Severity {
    pub(super) fn class(self) -> &'static str {
        if self == Self::Critical { "critical" } else { "warning" }
    }
}

pub(super) struct Trouble {
    pub(super) severity: Severity,
    pub(super) what: String,
    pub(super) place: String,
    /// The page that tells more.
    pub(super) path: Option<String>,
}

pub(super) fn of_queue(queue: &QueueStatus, now: Timestamp) -> Vec<Trouble> {
    let Some(subscriber) = &queue.subscriber else { return Vec::new() };
    let place = format!("{subscriber} on {}", queue.topic);
    let trouble = |severity, what, path| Trouble { severity, what, place: place.clone(), path };
    let mut troubles = Vec::new();
    if let Some(dead @ 1..) = queue.dead {
        troubles.push(trouble(Severity::Critical, counted(dead, "dead letter"), Some(dead_letters_path(queue))));
    }
    let open = queue.waiting.unwrap_or(0) + queue.in_flight.unwrap_or(0);
    let longer_than = |time: Option<Timestamp>, most| time.map(|time| age(time, now)).filter(|age| *age > most);
    let absence = match longer_than(queue.last_seen, DEFAULT_LEASE) {
        Some(silence) => Some(format!("no consumer for {}", display::duration(silence))),
        None => (queue.has_consumer == Some(false)).then(|| "no consumer".to_owned()),
    };
    if let Some(absence) = absence.filter(|_| open > 0) {
        let left = match queue.waiting_is_estimate {
            true => display::estimate(Some(open), true) + " messages",
            false => counted(open, "message"),
        };
        troubles.push(trouble(Severity::Critical, format!("{left} left, and {absence}"), None));
    } else if let Some(wait) = longer_than(queue.oldest, LONGEST_WAIT) {
        troubles.push(trouble(Severity::Warning, format!("Behind by {}", display::duration(wait)), None));
    }
    troubles
}

pub(super) fn of_outbox(outbox: &OutboxStatus) -> Vec<Trouble> {
    let wait = outbox.age.unwrap_or_default();
    let is_abandoned = outbox.relay.is_none() && wait > DEFAULT_LEASE;
    let waited = display::duration(wait);
    let some = |count: Count, thing| match count.exact {
        true => counted(count.at_least, thing),
        false => format!("{} {thing}s", display::at_least(count.at_least, false)),
    };
    [
        (outbox.dead.at_least > 0, Severity::Critical, some(outbox.dead, "dead letter")),
        (is_abandoned, Severity::Critical, format!("No relay is running, and messages have waited {waited}")),
        (!is_abandoned && wait > LONGEST_WAIT, Severity::Warning, format!("Behind by {waited}")),
        (outbox.held.at_least > 0, Severity::Warning, some(outbox.held, "message") + " held after a refusal"),
    ]
    .into_iter()
    .filter(|(applies, ..)| *applies)
    .map(|(_, severity, what)| Trouble { severity, what, place: "Outbox".into(), path: Some("/outbox".into()) })
    .collect()
}

pub(super) fn dead_letters_path(queue: &QueueStatus) -> String {
    let subscriber = queue.subscriber.as_ref().map(ToString::to_string).unwrap_or_default();
    format!("/dead?{}", Search { topic: queue.topic.to_string(), subscriber, ..Search::default() }.query())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_trouble_once_it_is_old_or_has_no_consumer() {
        let at = |second| Timestamp::from_second(second).ok();
        let troubles = |waiting, oldest, last_seen| {
            let mut queue = QueueStatus::new("orders".parse().unwrap(), "shop.mail".parse().ok());
            (queue.waiting, queue.oldest, queue.last_seen) = (waiting, oldest, last_seen);
            of_queue(&queue, Timestamp::UNIX_EPOCH).into_iter().map(|trouble| trouble.what).collect::<String>()
        };
        assert_eq!(troubles(Some(900), at(-10), at(-1)), "");
        assert_eq!(troubles(Some(0), None, at(-999)), "");
        assert_eq!(troubles(Some(900), None, None), "");
        assert_eq!(troubles(Some(2), at(-600), at(-1)), "Behind by 10 min");
        assert_eq!(troubles(Some(2), at(-600), at(-20)), "2 messages left, and no consumer for 20 s");
    }

    #[test]
    fn an_estimated_backlog_is_marked_as_one() {
        let mut queue = QueueStatus::new("orders".parse().unwrap(), "shop.mail".parse().ok());
        (queue.waiting, queue.waiting_is_estimate, queue.has_consumer) = (Some(212_345), true, Some(false));
        assert_eq!(of_queue(&queue, Timestamp::UNIX_EPOCH)[0].what, "~210,000 messages left, and no consumer");
    }
}
