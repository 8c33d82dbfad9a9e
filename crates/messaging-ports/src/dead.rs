use std::fmt;

use messaging_core::{Envelope, Subscriber, Timestamp, Topic, scrub};

use crate::{Body, History};

/// The kind of reason for which a message became a dead letter.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Cause {
    /// Its handler failed for good, or on the last attempt.
    Failed,
    /// It is no envelope, or its data does not decode.
    Undecodable,
    /// No handler of the subscription takes its type.
    UnknownType,
    /// It was past its expiry time.
    Expired,
    /// It kept killing the process.
    Crashed,
}

impl Cause {
    /// The stable name, for storing.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Undecodable => "undecodable",
            Self::UnknownType => "unknown-type",
            Self::Expired => "expired",
            Self::Crashed => "crashed",
        }
    }

    /// Reads a stored name. One from a later release reads as `Failed`.
    pub fn from_name(name: &str) -> Self {
        let others = [Self::Undecodable, Self::UnknownType, Self::Expired, Self::Crashed];
        others.into_iter().find(|cause| cause.as_str() == name).unwrap_or(Self::Failed)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Why a message became a dead letter. The text is always short and free of control characters.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct DeadReason {
    cause: Cause,
    detail: String,
}

impl DeadReason {
    /// Caps and scrubs `detail`.
    pub fn new(cause: Cause, detail: &str) -> Self {
        Self { cause, detail: scrub(detail) }
    }

    /// The kind of reason.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// The error's text.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}

/// A message that one subscriber gave up on.
#[derive(Clone, Debug)]
pub struct DeadLetter {
    /// The transport's own name for this entry, for paging and for choosing exactly this one.
    pub handle: String,
    /// The topic that it came from.
    pub topic: Topic,
    /// The subscriber that gave up.
    pub subscriber: Subscriber,
    /// The message, as it was delivered.
    pub body: Body,
    /// Why.
    pub reason: DeadReason,
    /// Its attempts and crashes.
    pub history: History,
    /// When it became a dead letter.
    pub at: Timestamp,
}

/// The dead letters of one queue that share a reason.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct DeadGroup {
    /// The topic.
    pub topic: Topic,
    /// The subscriber.
    pub subscriber: Subscriber,
    /// What they share.
    pub reason: DeadReason,
    /// How many there are.
    pub count: u64,
    /// When the newest became a dead letter.
    pub latest: Timestamp,
}

/// A choice of dead letters: those that meet every condition that is set. The default chooses all.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct DeadFilter {
    /// From this topic.
    pub topic: Option<Topic>,
    /// Of this subscriber.
    pub subscriber: Option<Subscriber>,
    /// With this [`DeadLetter::handle`].
    pub handle: Option<String>,
    /// With this message id.
    pub id: Option<String>,
    /// Of this CloudEvents type.
    pub ty: Option<String>,
    /// Whose error text contains this, in the same case.
    pub error_contains: Option<String>,
    /// With exactly this reason, as in a [`DeadGroup`].
    pub reason: Option<DeadReason>,
    /// Dead at or after this time.
    pub since: Option<Timestamp>,
    /// Dead before this time.
    pub before: Option<Timestamp>,
}

impl DeadFilter {
    /// Chooses all dead letters of one queue.
    pub fn queue(topic: &Topic, subscriber: &Subscriber) -> Self {
        Self { topic: Some(topic.clone()), subscriber: Some(subscriber.clone()), ..Self::default() }
    }

    /// Whether `letter` is chosen.
    pub fn matches(&self, letter: &DeadLetter) -> bool {
        let envelope = letter.body.envelope();
        self.topic.as_ref().is_none_or(|topic| *topic == letter.topic)
            && self.subscriber.as_ref().is_none_or(|subscriber| *subscriber == letter.subscriber)
            && self.handle.as_ref().is_none_or(|handle| *handle == letter.handle)
            && self.id.as_deref().is_none_or(|id| envelope.map(Envelope::id) == Some(id))
            && self.ty.as_deref().is_none_or(|ty| envelope.map(Envelope::ty) == Some(ty))
            && self.error_contains.as_deref().is_none_or(|text| letter.reason.detail.contains(text))
            && self.reason.as_ref().is_none_or(|reason| *reason == letter.reason)
            && self.since.is_none_or(|since| letter.at >= since)
            && self.before.is_none_or(|before| letter.at < before)
    }
}
