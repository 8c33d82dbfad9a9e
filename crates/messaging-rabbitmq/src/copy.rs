//! The copies that stand in for a message: to retry it, to keep it as a dead letter, to redrive it.

use std::hash::Hasher;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use messaging_core::{Identity, Timestamp, Uuid};
use messaging_ports::{Cause, DeadReason, History};
use twox_hash::XxHash64;

use crate::layout::{Home, text};
use crate::wire::{DELIVERY_COUNT, GIVEN_ID, HEADER_FRAMING, PERSISTENT, Raw};

const COPY: &str = "messaging-copy";
const FAILURES: &str = "messaging-failures";
const CRASHES: &str = "messaging-crashes";
const SOLO_CRASHES: &str = "messaging-solo-crashes";
const CAUSE: &str = "messaging-dead-cause";
const DETAIL: &str = "messaging-dead-detail";
const DIED_AT: &str = "messaging-dead-at";
const OWNER: &str = "messaging-dead-owner";
const PLAIN_TYPE: &str = "messaging-dead-plain-type";
const BROKER_REASON: &str = "x-last-death-reason";
const OLD_BROKER_REASON: &str = "x-first-death-reason";
/// For the other properties, a dead letter's headers and those that the broker adds.
const FRAME_RESERVE: usize = 6 * 1024;

/// Headers about a message's time in one queue, from this transport or the broker.
pub(crate) fn is_bookkeeping(name: &str) -> bool {
    let starts = ["messaging-dead-", "x-death", "x-first-death-", "x-last-death-"];
    [COPY, FAILURES, CRASHES, SOLO_CRASHES, DELIVERY_COUNT, "x-acquired-count"].contains(&name)
        || starts.iter().any(|start| name.starts_with(start))
}

/// What a dead letter says of itself.
pub(crate) struct Epitaph {
    /// Sorts by time. One that the broker or another client made has none.
    pub(crate) id: Option<String>,
    pub(crate) owner: Option<String>,
    pub(crate) reason: DeadReason,
    pub(crate) at: Timestamp,
    pub(crate) plain_type: Option<Identity>,
}

impl Raw {
    pub(crate) fn history(&self) -> History {
        if !self.headers().any(|(name, _)| name.starts_with("messaging-")) {
            return History::default();
        }
        History { failures: self.count(FAILURES), crashes: self.count(CRASHES), solo_crashes: self.count(SOLO_CRASHES) }
    }

    /// About what it takes in memory.
    pub(crate) fn size(&self) -> usize {
        self.body.len() + self.headers().map(|(name, value)| name.len() + size(value)).sum::<usize>()
    }

    /// The same for each delivery of this message, and another for each copy.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = XxHash64::with_seed(0);
        hasher.write(&self.body);
        hasher.write(self.properties.message_id().as_ref().map_or("", ShortString::as_str).as_bytes());
        for (name, value) in self.headers().filter(|(name, _)| !name.starts_with("x-") && *name != GIVEN_ID) {
            if let AMQPValue::LongString(value) = value {
                hasher.write(name.as_bytes());
                hasher.write(value.as_bytes());
            }
        }
        hasher.finish()
    }

    /// A copy with this history, whose properties fit a frame of `largest_frame` bytes.
    pub(crate) fn copy(&self, history: History, largest_frame: usize) -> Self {
        let mut room = largest_frame.saturating_sub(FRAME_RESERVE);
        // The broker would route the copy to the queues that `CC` and `BCC` name.
        let kept = self.headers().filter(|(name, _)| !is_bookkeeping(name) && !["CC", "BCC"].contains(name));
        let mut kept: Vec<_> = kept.map(|(name, value)| (name.len() + size(value), name, value)).collect();
        kept.sort_by_key(|(size, ..)| *size);
        let mut headers = FieldTable::default();
        for (size, name, value) in kept {
            let Some(left) = room.checked_sub(size) else {
                tracing::warn!(header = name, "a header is too large for RabbitMQ to take with a message's copy");
                continue;
            };
            room = left;
            headers.insert(ShortString::truncated(name), value.clone());
        }
        headers.insert(COPY.into(), text(&Uuid::now_v7().to_string()));
        let History { failures, crashes, solo_crashes } = history;
        for (name, count) in [(FAILURES, failures), (CRASHES, crashes), (SOLO_CRASHES, solo_crashes)] {
            if count > 0 {
                headers.insert(name.into(), AMQPValue::LongLongInt(count.into()));
            }
        }
        Self { properties: lasting(&self.properties).with_headers(headers), body: self.body.clone() }
    }

    /// The same message, for storing anew.
    pub(crate) fn rewritten(self) -> Self {
        let headers = self.properties.headers().clone().unwrap_or_default();
        Self { properties: lasting(&self.properties).with_headers(headers), ..self }
    }

    pub(crate) fn expiring_after(self, millis: u64) -> Self {
        Self { properties: self.properties.with_expiration(ShortString::truncated(millis.to_string())), ..self }
    }

    pub(crate) fn buried(mut self, home: &Home, reason: &DeadReason, plain_type: Option<&Identity>) -> Self {
        self.set_header(CAUSE, text(reason.cause().as_str()));
        self.set_header(DETAIL, text(reason.detail()));
        self.set_header(DIED_AT, text(&Timestamp::now().to_string()));
        self.set_header(OWNER, text(&home.name));
        if let Some(plain_type) = plain_type {
            self.set_header(PLAIN_TYPE, text(plain_type.as_str()));
        }
        self
    }

    pub(crate) fn epitaph(&self) -> Epitaph {
        let ours = self.header(CAUSE).map(|cause| Cause::from_name(&cause));
        let reason = match (ours, self.header(BROKER_REASON).or_else(|| self.header(OLD_BROKER_REASON)).as_deref()) {
            (Some(cause), _) => DeadReason::new(cause, &self.header(DETAIL).unwrap_or_default()),
            (None, Some("delivery_limit")) => DeadReason::new(Cause::Crashed, "it reached the broker's delivery limit"),
            (None, Some("expired")) => DeadReason::new(Cause::Expired, "its time to live in the broker ran out"),
            (None, other) => DeadReason::new(Cause::Failed, other.unwrap_or("another client put it here")),
        };
        Epitaph {
            id: ours.and_then(|_| self.header(COPY)),
            owner: self.header(OWNER),
            reason,
            at: self.header(DIED_AT).and_then(|at| at.parse().ok()).or_else(|| self.expelled_at()).unwrap_or_default(),
            plain_type: self.header(PLAIN_TYPE).and_then(|name| name.parse().ok()),
        }
    }

    /// When the broker dead-lettered it.
    fn expelled_at(&self) -> Option<Timestamp> {
        let (_, deaths) = self.headers().find(|(name, _)| *name == "x-death")?;
        let seconds = deaths.as_array()?.as_slice().first()?.as_field_table()?.inner().get("time")?.as_timestamp()?;
        Timestamp::from_second(seconds.try_into().ok()?).ok()
    }
}

/// Leaves out the expiration, and the user id, which the broker accepts only from that user.
fn lasting(original: &BasicProperties) -> BasicProperties {
    let mut copy = BasicProperties::default().with_delivery_mode(PERSISTENT);
    macro_rules! carry {
        ($($get:ident $set:ident),*) => {$(
            if let Some(value) = original.$get() {
                copy = copy.$set(value.to_owned());
            }
        )*};
    }
    carry!(content_type with_content_type, content_encoding with_content_encoding, priority with_priority);
    carry!(correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id);
    carry!(timestamp with_timestamp, kind with_type, app_id with_app_id);
    copy
}

/// No less than it takes in a frame.
fn size(value: &AMQPValue) -> usize {
    HEADER_FRAMING
        + match value {
            AMQPValue::LongString(text) => text.as_bytes().len(),
            AMQPValue::ShortString(text) => text.as_str().len(),
            AMQPValue::ByteArray(bytes) => bytes.as_slice().len(),
            AMQPValue::FieldArray(list) => list.as_slice().iter().map(size).sum(),
            AMQPValue::FieldTable(table) => table.inner().iter().map(|(name, v)| name.as_str().len() + size(v)).sum(),
            _ => size_of::<u64>(),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn foreign() -> Raw {
        let properties = BasicProperties::default().with_user_id("them".into()).with_expiration("5".into());
        let mut raw = Raw { properties: properties.with_message_id("m".into()), body: "body".into() };
        for (name, value) in [("CC", "other"), ("x-death", "old"), ("own", "kept"), ("huge", &"x".repeat(9000))] {
            raw.set_header(name, text(value));
        }
        raw
    }

    #[test]
    fn a_copy_drops_what_would_misroute_expire_or_be_refused() {
        let history = History { failures: 2, crashes: 0, solo_crashes: 1 };
        let copy = foreign().copy(history, 8192);
        assert_eq!(copy.headers().map(|(name, _)| name).collect::<Vec<_>>(), [COPY, FAILURES, SOLO_CRASHES, "own"]);
        assert_eq!((copy.properties.user_id(), copy.properties.expiration()), (&None, &None));
        assert_eq!((copy.history(), copy.properties.message_id()), (history, &Some("m".into())));
    }

    #[test]
    fn a_fingerprint_outlasts_redelivery_and_not_copying() {
        let mut redelivered = foreign();
        redelivered.set_header(DELIVERY_COUNT, AMQPValue::LongLongInt(3));
        assert_eq!(redelivered.fingerprint(), foreign().fingerprint());
        assert_ne!(foreign().copy(History::default(), 1 << 17).fingerprint(), foreign().fingerprint());
    }
}
