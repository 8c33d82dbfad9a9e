//! The names of topics and groups. Those with a capital letter cannot clash with a bus topic, which has none.

use messaging_core::{Error, InstanceId, Subscriber, Topic};
use messaging_ports::Attach;
use serde::{Deserialize, Serialize};

use crate::faults::invalid;

pub(crate) const CATALOG: &str = "Messaging.Catalog";
/// librdkafka wants a group's name even from a consumer that neither joins nor commits.
pub(crate) const READER_GROUP: &str = "Messaging.Reader";
const MAX_TOPIC_LENGTH: usize = 249;

/// Where one shared queue lives.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct QueueNames {
    pub topic: Topic,
    pub subscriber: Subscriber,
    pub source: String,
    pub group: String,
    pub dead: String,
    /// Whether the dead-letter topic is this queue's alone, so that it may be cut short or deleted.
    pub owns_dead: bool,
    pub owns_group: bool,
}

impl QueueNames {
    pub(crate) fn new(topic: &Topic, subscriber: &Subscriber, dead_suffix: &str) -> Self {
        Self {
            topic: topic.clone(),
            subscriber: subscriber.clone(),
            source: topic.to_string(),
            group: format!("{topic}.{subscriber}"),
            dead: format!("{topic}.{subscriber}{dead_suffix}"),
            owns_dead: true,
            owns_group: true,
        }
    }

    pub(crate) fn attached(self, attach: &Attach) -> Result<Self, Error> {
        let names = Self {
            source: attach.source.clone().unwrap_or(self.source),
            group: attach.group.clone().unwrap_or(self.group),
            dead: attach.dead_letters.clone().unwrap_or(self.dead),
            owns_dead: attach.dead_letters.is_none(),
            owns_group: attach.group.is_none(),
            ..self
        };
        names.check().map(|()| names)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_topic("attach.source", &self.source)?;
        check_topic("attach.dead_letters", &self.dead)?;
        if self.group.is_empty() || self.group.contains(char::is_control) {
            return Err(invalid("attach.group must not be empty or hold control characters"));
        }
        if [&self.source, &self.direct(), &self.retry()].contains(&&self.dead) {
            return Err(invalid("attach.dead_letters names a topic that the subscription reads; choose another"));
        }
        // Names are also read from the catalog, and what a queue owns is deleted with it.
        let own = format!("{}.{}", self.topic, self.subscriber);
        if (self.owns_dead && !self.dead.starts_with(&own)) || (self.owns_group && self.group != own) {
            return Err(invalid(format!("the queue {own} can only own a group and a topic that are named after it")));
        }
        Ok(())
    }

    pub(crate) fn direct(&self) -> String {
        direct(&self.topic, &self.subscriber)
    }

    pub(crate) fn retry(&self) -> String {
        format!("{}.{}.Retry", self.topic, self.subscriber)
    }
}

/// The topic for what is sent to one subscriber. A queue exists if this does.
pub(crate) fn direct(topic: &Topic, subscriber: &Subscriber) -> String {
    format!("{topic}.{subscriber}.Direct")
}

pub(crate) fn broadcast_group(topic: &Topic, subscriber: &Subscriber, instance: &InstanceId) -> String {
    format!("{topic}.{subscriber}.Broadcast.{instance}")
}

/// The partition of the reply topic that an instance reads. The hash, FNV-1a, must be the same in every release.
pub(crate) fn reply_partition(instance: &InstanceId, partitions: i32) -> i32 {
    let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = instance.as_str().bytes().fold(0x811c_9dc5, mix);
    (hash >> 1).cast_signed() % partitions.max(1)
}

pub(crate) fn check_topic(setting: &str, name: &str) -> Result<(), Error> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=MAX_TOPIC_LENGTH).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        return Ok(());
    }
    Err(invalid(format!("{setting}: a Kafka topic has 1 to {MAX_TOPIC_LENGTH} letters, digits, `.`, `_` or `-`")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> QueueNames {
        QueueNames::new(&"shop.orders".parse().unwrap(), &"billing.invoices".parse().unwrap(), ".dlq")
    }

    #[test]
    fn bad_attachments_are_refused() {
        let attach = Attach::default;
        let looping = attach().dead_letters("shop.orders");
        for bad in [attach().source("^Orders.*"), attach().source(""), attach().group("a\0b"), looping] {
            assert!(names().attached(&bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn the_reply_partition_is_stable() {
        // FNV-1a of "a" is 0xe40c292c.
        assert_eq!(reply_partition(&"a".parse().unwrap(), i32::MAX), 0x7206_1496);
    }
}
