//! Messages, counts and times as text for people. Nothing in it can steer a terminal or reorder what stands beside it.
//!
//! ```
//! use messaging_admin::display;
//!
//! assert_eq!(display::line("\x1b[2Jhello", 80), r"\u{1b}[2Jhello");
//! assert_eq!([display::figure(Some(12_000)), display::figure(None)], ["12,000", "unknown"]);
//! ```

mod message;

use std::time::Duration;

use messaging_core::{Timestamp, steers_display};
use messaging_outbox::{Count, OutboxStatus};
use messaging_ports::QueueStatus;
use messaging_saga::SagaRow;

pub use message::{MessageText, body_of, id_and_type, payload, preview};

const UNKNOWN: &str = "unknown";

/// `text` on one line, cut after `most` characters.
pub fn line(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => escape(&text[..end], "") + "…",
        None => escape(text, ""),
    }
}

/// Spells out what could steer a display, except for the characters in `kept`.
fn escape(text: &str, kept: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_display(character) && !kept.contains(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A number with its thousands set apart.
pub fn number(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

/// A count that a transport may be unable to tell.
pub fn figure(count: Option<u64>) -> String {
    count.map_or(UNKNOWN.into(), number)
}

/// A [`figure`] that may be an estimate, which gets a `~` and only two digits.
pub fn estimate(count: Option<u64>, is_estimate: bool) -> String {
    let Some(count) = count.filter(|_| is_estimate) else { return figure(count) };
    let step = 10_u64.pow(count.checked_ilog10().unwrap_or(0).saturating_sub(1));
    format!("~{}", number(count.saturating_add(step / 2) / step * step))
}

/// A count that may have been cut short, which a `+` marks.
pub(crate) fn at_least(count: u64, is_exact: bool) -> String {
    number(count) + if is_exact { "" } else { "+" }
}

/// A number of things, such as `2 messages`.
pub fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A length of time in its largest unit that makes at least two, such as `90 min`.
pub fn duration(length: Duration) -> String {
    let seconds = length.as_secs();
    let units = [(86_400, "days"), (3600, "h"), (60, "min")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{} {unit}", seconds / size)
}

/// How long before `now` something happened: zero if it has yet to.
pub fn age(time: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(time).try_into().unwrap_or_default()
}

/// A time as seen from `now`, such as `3 min ago` or `in 2 h`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let distance = now.duration_since(time).unsigned_abs();
    match distance.as_secs() {
        0 => "now".into(),
        _ if time < now => format!("{} ago", duration(distance)),
        _ => format!("in {}", duration(distance)),
    }
}

/// A time in RFC 3339, to the second.
pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// The headings of [`queue_figures`].
pub const QUEUE_HEADINGS: [&str; 6] = ["Waiting", "In flight", "Scheduled", "Dead", "Oldest", "Last seen"];

/// A queue's figures. A dash means that there is nothing to tell, as opposed to `unknown`.
pub fn queue_figures(queue: &QueueStatus, now: Timestamp) -> [String; 6] {
    let missing = |is_moot| if is_moot { "-" } else { UNKNOWN }.to_owned();
    let is_empty = queue.waiting == Some(0) && queue.in_flight == Some(0);
    [
        estimate(queue.waiting, queue.waiting_is_estimate),
        figure(queue.in_flight),
        estimate(queue.scheduled, queue.scheduled_is_estimate),
        figure(queue.dead),
        queue.oldest.map_or(missing(is_empty), |oldest| duration(age(oldest, now))),
        match (queue.last_seen, queue.has_consumer) {
            (Some(seen), _) => relative(seen.min(now), now),
            (None, Some(true)) => "now".into(),
            (None, Some(false)) => "no consumer".into(),
            (None, None) => missing(queue.subscriber.is_none()),
        },
    ]
}

/// An outbox's figures, each with its heading. A `+` marks a count that was cut short.
pub fn outbox_figures(outbox: &OutboxStatus) -> [(&'static str, String); 7] {
    let count = |count: Count| at_least(count.at_least, count.exact);
    [
        ("Backlog", count(outbox.backlog)),
        ("Held", count(outbox.held)),
        ("Scheduled", count(outbox.scheduled)),
        ("Dead", count(outbox.dead)),
        ("Oldest", outbox.age.map_or("-".into(), duration)),
        ("Next due", outbox.next_due.map_or("-".into(), |due| relative(due, Timestamp::now()))),
        ("Relay", outbox.relay.as_deref().map_or("none".into(), |holder| line(holder, usize::MAX))),
    ]
}

/// `running` or `finished`.
pub fn saga_status(instance: &SagaRow) -> &'static str {
    if instance.kept_until.is_some() { "finished" } else { "running" }
}

/// All that is known of a saga's instance besides its state, each fact with its heading.
pub fn saga_facts(instance: &SagaRow) -> Vec<(&'static str, String)> {
    let now = Timestamp::now();
    let facts = [
        ("Saga", instance.saga.clone()),
        ("Id", instance.id.clone()),
        ("Status", saga_status(instance).into()),
        ("Steps", number(instance.steps)),
        ("Ignored", counted(instance.ignored, "late message")),
        ("Started", time(instance.started)),
        ("Updated", time(instance.updated)),
    ];
    let kept = instance.kept_until.map(|end| ("Kept until", time(end)));
    let timeouts =
        instance.timeouts.iter().map(|one| ("Timeout", format!("{}, {}", one.identity, relative(one.due, now))));
    facts.into_iter().chain(kept).chain(timeouts).map(|(heading, fact)| (heading, line(&fact, usize::MAX))).collect()
}

#[cfg(test)]
mod tests {
    use messaging_core::Topic;

    use super::*;

    #[test]
    fn what_a_transport_cannot_tell_is_never_zero() {
        let mut queue = QueueStatus::new(Topic::new("orders").unwrap(), "shop.mail".parse().ok());
        assert_eq!(queue_figures(&queue, Timestamp::now()), [UNKNOWN; 6]);
        (queue.waiting, queue.in_flight, queue.dead) = (Some(0), Some(0), Some(1_002_003));
        assert_eq!(queue_figures(&queue, Timestamp::now()), ["0", "0", UNKNOWN, "1,002,003", "-", UNKNOWN]);
    }

    #[test]
    fn an_estimate_never_looks_exact() {
        let shown = [0, 99, 104, 4_951_234, 99_600].map(|count| estimate(Some(count), true));
        assert_eq!(shown, ["~0", "~99", "~100", "~5,000,000", "~100,000"]);
        assert_eq!([estimate(Some(104), false), estimate(None, true)], ["104", UNKNOWN]);
    }

    #[test]
    fn times_are_told_in_one_unit() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let told = [0, -119, -120, 7200, -200_000].map(|second| relative(at(second), at(0)));
        assert_eq!(told, ["now", "119 s ago", "2 min ago", "in 2 h", "2 days ago"]);
    }
}
