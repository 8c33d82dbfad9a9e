//! The copies that move a record to a retry, dead-letter or direct topic. They differ from it only by added headers.

use std::borrow::Cow;

use messaging_core::Timestamp;
use messaging_ports::{Cause, DeadReason, History};

use crate::names::QueueNames;
use crate::record::{Draft, Record};

const ORIGIN: &str = "messaging-origin";
const HISTORY: &str = "messaging-history";
const DUE: &str = "messaging-due";
const TOPIC: &str = "messaging-topic";
const SUBSCRIBER: &str = "messaging-subscriber";
const CAUSE: &str = "messaging-cause";
const ERROR: &str = "messaging-error";
const DEAD_AT: &str = "messaging-dead-at";
const ADDED: [&str; 8] = [ORIGIN, HISTORY, DUE, TOPIC, SUBSCRIBER, CAUSE, ERROR, DEAD_AT];

/// A copy with no history.
pub(crate) fn fresh(record: &Record) -> Draft<'_> {
    let mut draft = Draft::new(record.key(), record.value());
    original_headers(record).for_each(|(name, value)| draft.add_header(name, value));
    with(draft, [(ORIGIN, &origin(record))])
}

pub(crate) fn retry(record: &Record, history: History, due: Timestamp) -> Draft<'_> {
    with(fresh(record), [(HISTORY, &write_history(history)), (DUE, &due.to_string())])
}

pub(crate) fn dead<'a>(record: &'a Record, queue: &QueueNames, reason: &DeadReason, history: History) -> Draft<'a> {
    let added = [
        (TOPIC, queue.topic.as_str()),
        (SUBSCRIBER, queue.subscriber.as_str()),
        (CAUSE, reason.cause().as_str()),
        (ERROR, reason.detail()),
        (HISTORY, &write_history(history)),
        (DEAD_AT, &Timestamp::now().to_string()),
    ];
    with(fresh(record), added)
}

fn with<'a, const N: usize>(mut draft: Draft<'a>, headers: [(&str, &str); N]) -> Draft<'a> {
    headers.into_iter().for_each(|(name, value)| draft.add_header(name, Some(value.as_bytes())));
    draft
}

pub(crate) fn original_headers(record: &Record) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
    record.headers().filter(|(name, _)| !ADDED.contains(name))
}

/// Where the record was first stored. The time tells it from a record of an earlier topic of the same name.
pub(crate) fn origin(record: &Record) -> Cow<'_, str> {
    let here = || format!("{}-{}-{}", record.partition, record.offset, record.timestamp.unwrap_or(0)).into();
    record.header(ORIGIN).map_or_else(here, Cow::from)
}

pub(crate) fn history(record: &Record) -> History {
    record.header(HISTORY).and_then(read_history).unwrap_or_default()
}

pub(crate) fn due(record: &Record) -> Option<Timestamp> {
    record.header(DUE)?.parse().ok()
}

/// Why and when this queue gave up on the record; `None` if it is not one of this queue's dead letters.
pub(crate) fn death(record: &Record, queue: &QueueNames) -> Option<(DeadReason, Timestamp)> {
    if record.header(TOPIC)? != queue.topic.as_str() || record.header(SUBSCRIBER)? != queue.subscriber.as_str() {
        return None;
    }
    let reason = DeadReason::new(Cause::from_name(record.header(CAUSE)?), record.header(ERROR).unwrap_or_default());
    Some((reason, record.header(DEAD_AT)?.parse().ok()?))
}

pub(crate) fn write_history(History { failures, crashes, solo_crashes }: History) -> String {
    format!("{failures}.{crashes}.{solo_crashes}")
}

pub(crate) fn read_history(text: &str) -> Option<History> {
    let mut counts = text.split('.').map(|count| count.parse().ok());
    Some(History { failures: counts.next()??, crashes: counts.next()??, solo_crashes: counts.next()?? })
}
