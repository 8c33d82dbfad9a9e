use std::fmt;
use std::time::Duration;

use messaging_core::{Identity, InstanceId, Subscriber, Timestamp, Topic};
use serde::Deserialize;

/// How long a silent holder keeps its messages, unless configured.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(15);

/// Which queue to open.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Queue {
    /// A subscriber's lasting queue on a topic. Its instances compete for the messages.
    Shared(Topic, Subscriber),
    /// One instance's own copy of a topic, from now on and best effort.
    ///
    /// It goes away when it is closed or its holder dies, keeps no dead letters (that verdict drops the message), and
    /// does not count as the topic's first subscriber. Opening one that a live holder has open is a permanent
    /// `DuplicateRegistration`, where the transport can tell.
    Broadcast(Topic, Subscriber),
    /// What is sent to this instance's reply address. It lives and dies like a broadcast queue.
    Replies,
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared(topic, subscriber) => write!(f, "subscriber {subscriber} of topic {topic}"),
            Self::Broadcast(topic, subscriber) => write!(f, "broadcast subscriber {subscriber} of topic {topic}"),
            Self::Replies => f.write_str("the reply queue"),
        }
    }
}

/// Where a new shared queue begins. It means nothing to a queue that exists.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Start {
    /// A topic's first subscriber gets what was kept for it, and later ones begin now. On a log such as Kafka, all
    /// begin at the oldest message.
    #[default]
    Default,
    /// With the oldest message in the topic's history. Needs [`Replay`](crate::Replay).
    Oldest,
    /// With the next message published.
    Now,
    /// With the first message stored at or after this time. Needs [`Replay`](crate::Replay).
    At(Timestamp),
}

/// A broker's own names for things that somebody else made. They are used exactly as written.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Attach {
    /// The exchange or Kafka topic to read from.
    pub source: Option<String>,
    /// The queue or consumer group to read with.
    pub group: Option<String>,
    /// The queue or Kafka topic that takes the dead letters.
    pub dead_letters: Option<String>,
}

impl Attach {
    /// Reads from this exchange or Kafka topic.
    #[must_use]
    pub fn source(self, name: impl Into<String>) -> Self {
        Self { source: Some(name.into()), ..self }
    }

    /// Reads with this queue or consumer group.
    #[must_use]
    pub fn group(self, name: impl Into<String>) -> Self {
        Self { group: Some(name.into()), ..self }
    }

    /// Puts dead letters in this queue or Kafka topic.
    #[must_use]
    pub fn dead_letters(self, name: impl Into<String>) -> Self {
        Self { dead_letters: Some(name.into()), ..self }
    }
}

/// Everything that [`Transport::open`](crate::Transport::open) needs to know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueSpec {
    /// The queue.
    pub queue: Queue,
    /// The instance that will consume it. This names broadcast and reply queues. It is no fencing token: a
    /// replacement process may carry its predecessor's id.
    pub instance: InstanceId,
    /// Where the queue begins, if it is new.
    pub start: Start,
    /// How long the holder keeps its messages after its last fetch or renewal. A transport that notices a dead holder
    /// by its connection may give them back sooner.
    pub lease: Duration,
    /// Existing broker names to use. A transport that has no such names refuses this as `Unsupported`.
    pub attach: Option<Attach>,
    /// The type to give messages that are not CloudEvents; without it they are [`Unreadable`](crate::Unreadable).
    /// It never applies on a transport that holds nothing but envelopes.
    pub plain_type: Option<Identity>,
}

impl QueueSpec {
    /// A queue with the default start and lease.
    pub fn new(queue: Queue, instance: InstanceId) -> Self {
        Self { queue, instance, start: Start::Default, lease: DEFAULT_LEASE, attach: None, plain_type: None }
    }
}
