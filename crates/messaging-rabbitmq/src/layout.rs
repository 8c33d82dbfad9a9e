//! The names and arguments of every exchange and queue. `docs/rabbitmq.md` lists them for operators.

use std::time::Duration;

use lapin::types::{AMQPValue, FieldTable, ShortString};
use messaging_core::{InstanceId, Subscriber, Topic, Uuid};
use messaging_ports::Attach;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::RabbitMqOptions;

/// The broker refuses a longer time to live.
pub(crate) const LONGEST_TTL: Duration = Duration::from_secs(3650 * 24 * 60 * 60);
const LONGEST_NAME: usize = 255;
/// 3.10 has no value for "no limit", and without a limit it puts returned messages at the back of the queue.
const NO_DELIVERY_LIMIT: i64 = i32::MAX as i64;
const PRIVATE_QUEUE_MESSAGES: i64 = 100_000;
const PRIVATE_QUEUE_BYTES: i64 = 256 << 20;
const SCRATCH_EXPIRES_MS: i64 = 60_000;
const SHORTEST_RETRY_STEP: u64 = 256;

/// A name as AMQP carries it. One that is too long ends in a hash of the whole.
pub(crate) fn short(name: &str) -> ShortString {
    if name.len() <= LONGEST_NAME {
        return ShortString::truncated(name);
    }
    let hash = format!(":{:016x}", XxHash64::oneshot(0, name.as_bytes()));
    let kept = name.floor_char_boundary(LONGEST_NAME - hash.len());
    ShortString::truncated(format!("{}{hash}", &name[..kept]))
}

/// A queue and the arguments that it is declared with.
#[derive(Clone, Debug)]
pub(crate) struct Blueprint {
    pub(crate) name: String,
    pub(crate) arguments: FieldTable,
    /// Whether one that exists with other arguments will do.
    pub(crate) lenient: bool,
}

impl Blueprint {
    fn new(name: String, kind: &str) -> Self {
        Self { name, arguments: FieldTable::default(), lenient: false }.with("x-queue-type", text(kind))
    }

    pub(crate) fn quorum(name: String) -> Self {
        Self::new(name, "quorum").with("x-delivery-limit", AMQPValue::LongLongInt(NO_DELIVERY_LIMIT))
    }

    /// For a queue that lives and dies with one consumer. The oldest messages make room for new ones.
    pub(crate) fn private(name: String) -> Self {
        Self::new(name, "classic")
            .with("x-max-length", AMQPValue::LongLongInt(PRIVATE_QUEUE_MESSAGES))
            .with("x-max-length-bytes", AMQPValue::LongLongInt(PRIVATE_QUEUE_BYTES))
    }

    fn with(mut self, name: &'static str, value: AMQPValue) -> Self {
        self.arguments.insert(name.into(), value);
        self
    }

    fn lenient(self, lenient: bool) -> Self {
        Self { lenient, ..self }
    }

    fn one_consumer(self) -> Self {
        self.with("x-single-active-consumer", AMQPValue::Boolean(true))
    }

    /// Whatever the broker takes out of this queue goes to `queue`, and stays here until that is confirmed.
    fn spilling_into(self, queue: &str) -> Self {
        self.with("x-dead-letter-exchange", text(""))
            .with("x-dead-letter-routing-key", text(short(queue).as_str()))
            .with("x-dead-letter-strategy", text("at-least-once"))
            .with("x-overflow", text("reject-publish"))
    }
}

pub(crate) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

/// The names under one prefix. A topic has no `:`, so none of the others can be a topic's.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    prefix: String,
    pub(crate) lanes: u8,
    retention: Duration,
}

impl Layout {
    pub(crate) fn new(options: &RabbitMqOptions) -> Self {
        Self { prefix: options.prefix.clone(), lanes: options.lanes, retention: options.retention }
    }

    /// Something that belongs to no topic.
    fn common(&self, name: &str) -> String {
        format!("{}messaging::{name}", self.prefix)
    }

    pub(crate) fn settings_marker(&self) -> String {
        self.common("settings")
    }

    pub(crate) fn send_exchange(&self) -> String {
        self.common("send")
    }

    pub(crate) fn catalog(&self) -> Blueprint {
        Blueprint::quorum(self.common("catalog"))
    }

    /// What the lock for creating queues is named after.
    pub(crate) fn creation(&self) -> String {
        self.common("new")
    }

    /// Exists while the queue, or the group of queues, is being created.
    pub(crate) fn new_marker(&self, name: &str) -> String {
        self.common(&format!("new:{name}"))
    }

    /// A queue that is deleted at once, by the broker if its creator dies.
    pub(crate) fn scratch(&self, id: Uuid) -> Blueprint {
        Blueprint::quorum(self.common(&format!("scratch:{id}")))
            .with("x-expires", AMQPValue::LongLongInt(SCRATCH_EXPIRES_MS))
    }

    pub(crate) fn replies(&self, instance: &InstanceId) -> String {
        self.common(&format!("reply:{instance}"))
    }

    pub(crate) fn topic(&self, topic: &Topic) -> TopicNames {
        TopicNames { exchange: format!("{}{topic}", self.prefix), retention: self.retention }
    }

    /// A subscriber's own name: that of its main queue, and its key on the send exchange.
    pub(crate) fn subscriber(&self, topic: &Topic, subscriber: &Subscriber) -> String {
        format!("{}{topic}:{subscriber}", self.prefix)
    }

    pub(crate) fn broadcast(&self, topic: &Topic, subscriber: &Subscriber, instance: &InstanceId) -> String {
        format!("{}:broadcast:{instance}", self.subscriber(topic, subscriber))
    }

    pub(crate) fn home(&self, topic: &Topic, subscriber: &Subscriber, attach: &Attach) -> Home {
        let name = self.subscriber(topic, subscriber);
        // Others route to an attached queue, and know nothing of lanes.
        let attached = attach.source.is_some() || attach.group.is_some();
        Home {
            topic: topic.clone(),
            subscriber: subscriber.clone(),
            group: attach.group.clone(),
            dead_letters: attach.dead_letters.clone(),
            lanes: if attached { 0 } else { self.lanes },
            name,
        }
    }
}

/// The lane of a key. Producers in other languages compute it too, so it must never change.
pub(crate) fn lane_of(key: &str, lanes: u8) -> Option<u8> {
    crc32fast::hash(key.as_bytes()).checked_rem(lanes.into()).and_then(|lane| lane.try_into().ok())
}

/// The routing key for a lane, or for no key, on a topic's exchange.
pub(crate) fn topic_key(lane: Option<u8>) -> String {
    lane.map_or_else(String::new, |lane| format!("lane-{lane}"))
}

/// `name` itself, or that of one of its lanes.
pub(crate) fn in_lane(name: &str, lane: Option<u8>) -> String {
    lane.map_or_else(|| name.to_owned(), |lane| format!("{name}:lane-{lane}"))
}

/// One topic's exchanges. A message goes down the chain `route`, `rest`, `hold` until one has a queue
/// for it. Observers bind to the front exchange, so they do not stop a message from being held.
pub(crate) struct TopicNames {
    pub(crate) exchange: String,
    retention: Duration,
}

impl TopicNames {
    fn part(&self, name: &str) -> String {
        format!("{}:{name}", self.exchange)
    }

    pub(crate) fn route(&self) -> String {
        self.part("route")
    }

    /// Takes the routing keys that other producers make up.
    pub(crate) fn rest(&self) -> String {
        self.part("rest")
    }

    pub(crate) fn hold(&self) -> String {
        self.part("hold")
    }

    pub(crate) fn first_marker(&self) -> String {
        self.part("first")
    }

    /// The queue behind [`hold`](Self::hold).
    pub(crate) fn held(&self) -> Blueprint {
        let retention = i64::try_from(self.retention.as_millis()).unwrap_or(i64::MAX);
        let queue = Blueprint::quorum(self.part("held")).with("x-message-ttl", AMQPValue::LongLongInt(retention));
        queue.lenient(true)
    }
}

/// One subscriber's queues. The catalog stores it.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Home {
    pub(crate) topic: Topic,
    pub(crate) subscriber: Subscriber,
    pub(crate) name: String,
    pub(crate) lanes: u8,
    pub(crate) group: Option<String>,
    pub(crate) dead_letters: Option<String>,
}

impl Home {
    /// The main queue, then each lane.
    pub(crate) fn slots(&self) -> impl Iterator<Item = Option<u8>> + use<> {
        [None].into_iter().chain((0..self.lanes).map(Some))
    }

    /// The queue that takes a lane's messages, or those without a key.
    pub(crate) fn queue_name(&self, lane: Option<u8>) -> String {
        self.group.clone().unwrap_or_else(|| in_lane(&self.name, lane.filter(|lane| *lane < self.lanes)))
    }

    pub(crate) fn queue(&self, lane: Option<u8>) -> Blueprint {
        // A policy can lower the delivery limit. What reaches it must not be dropped.
        let queue = Blueprint::quorum(self.queue_name(lane)).spilling_into(&self.dead().name);
        if lane.is_some() { queue.one_consumer() } else { queue.lenient(self.group.is_some()) }
    }

    pub(crate) fn dead(&self) -> Blueprint {
        let name = self.dead_letters.clone().unwrap_or_else(|| format!("{}.dlq", self.name));
        Blueprint::quorum(name).lenient(self.dead_letters.is_some())
    }

    /// Stays empty. Its consumers are the instances that are running.
    pub(crate) fn roll(&self) -> Blueprint {
        Blueprint::new(format!("{}:instances", self.name), "classic")
    }

    pub(crate) fn notes(&self) -> Blueprint {
        Blueprint::quorum(format!("{}:notes", self.name))
    }

    /// Where retries of up to `step` milliseconds wait.
    pub(crate) fn retries(&self, step: u64) -> Blueprint {
        Blueprint::quorum(format!("{}:retry-{step}", self.name)).spilling_into(&self.queue_name(None))
    }
}

/// A delay in whole milliseconds, and its queue's step. Messages expire only at the head of a queue, so one that
/// shares it with delays of up to twice its own is at most that late.
pub(crate) fn retry_step(delay: Duration) -> (u64, u64) {
    let millis = u64::try_from(delay.min(LONGEST_TTL).as_nanos().div_ceil(1_000_000)).unwrap_or_default();
    (millis, millis.next_power_of_two().max(SHORTEST_RETRY_STEP))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_fit_and_stay_distinct() {
        let [one, two] = ["1", "2"].map(|end| short(&format!("{}{end}", "é".repeat(200))));
        assert!(one.len() <= LONGEST_NAME && one != two);
    }

    #[test]
    fn lanes_follow_crc32() {
        // The standard check value of CRC-32 is 0xCBF43926.
        assert_eq!(lane_of("123456789", 64), Some(0x26));
        assert_eq!(lane_of("123456789", 0), None);
    }

    #[test]
    fn delays_round_up() {
        assert_eq!(retry_step(Duration::from_micros(1)), (1, 256));
        assert_eq!(retry_step(Duration::from_secs(5)), (5000, 8192));
        assert_eq!(u128::from(retry_step(Duration::MAX).0), LONGEST_TTL.as_millis());
    }
}
