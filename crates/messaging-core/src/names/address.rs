use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Identity, InstanceId, Subscriber, Topic};
use crate::error::Quoted;
use crate::{Error, ErrorKind, Result};

/// A place on a transport: an [`Address`] without its scheme.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Destination {
    /// `topic/{topic}`: every subscriber gets a copy.
    Topic(Topic),
    /// `queue/{topic}/{subscriber}`: one subscriber's queue.
    Queue(Topic, Subscriber),
    /// `dead/{topic}/{subscriber}`: one subscriber's dead letters.
    Dead(Topic, Subscriber),
    /// `reply/{instance}`: where one process awaits replies.
    Reply(InstanceId),
}

impl Destination {
    /// The topic, which every form but a reply has.
    pub fn topic(&self) -> Option<&Topic> {
        match self {
            Self::Topic(topic) | Self::Queue(topic, _) | Self::Dead(topic, _) => Some(topic),
            Self::Reply(_) => None,
        }
    }

    /// The owner of a queue or of dead letters.
    pub fn subscriber(&self) -> Option<&Subscriber> {
        match self {
            Self::Queue(_, subscriber) | Self::Dead(_, subscriber) => Some(subscriber),
            Self::Topic(_) | Self::Reply(_) => None,
        }
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad_name = |error: Error| invalid(text, error.message());
        let mut parts = text.split('/');
        match [parts.next(), parts.next(), parts.next(), parts.next()] {
            [Some("topic"), Some(topic), None, _] => topic.parse().map(Self::Topic).map_err(bad_name),
            [Some("reply"), Some(instance), None, _] => instance.parse().map(Self::Reply).map_err(bad_name),
            [Some(form @ ("queue" | "dead")), Some(topic), Some(subscriber), None] => {
                let form = if form == "queue" { Self::Queue } else { Self::Dead };
                Ok(form(topic.parse().map_err(bad_name)?, subscriber.parse().map_err(bad_name)?))
            }
            _ => Err(invalid(text, FORMS)),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(topic) => write!(f, "topic/{topic}"),
            Self::Queue(topic, subscriber) => write!(f, "queue/{topic}/{subscriber}"),
            Self::Dead(topic, subscriber) => write!(f, "dead/{topic}/{subscriber}"),
            Self::Reply(instance) => write!(f, "reply/{instance}"),
        }
    }
}

/// A transport's scheme and a [`Destination`] on it, such as `postgres://queue/shop.order-placed/billing.invoices`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    scheme: Arc<str>,
    destination: Destination,
}

impl Address {
    /// Fails unless `scheme` is a lower-case URI scheme.
    pub fn new(scheme: &str, destination: Destination) -> Result<Self> {
        check_scheme(scheme)?;
        Ok(Self { scheme: scheme.into(), destination })
    }

    /// `{scheme}://reply/{instance}`.
    pub fn for_reply(scheme: &str, instance: InstanceId) -> Result<Self> {
        Self::new(scheme, Destination::Reply(instance))
    }

    /// The transport's scheme.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The place on the transport.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// The topic, which every form but a reply has.
    pub fn topic(&self) -> Option<&Topic> {
        self.destination.topic()
    }

    /// The owner of a queue or of dead letters.
    pub fn subscriber(&self) -> Option<&Subscriber> {
        self.destination.subscriber()
    }

    /// The identity from which the topic is derived: see [`Topic::identity`].
    pub fn identity(&self) -> Option<Identity> {
        self.topic()?.identity()
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (scheme, destination) = text.split_once("://").ok_or_else(|| invalid(text, "start it with `scheme://`"))?;
        // A connection URL given by mistake: only with its scheme is its password recognised and hidden.
        if destination.contains('@') {
            return Err(invalid(text, FORMS));
        }
        Self::new(scheme, destination.parse()?)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.destination)
    }
}

serde_as_text!(Destination);
serde_as_text!(Address);

const FORMS: &str = "the forms are topic/TOPIC, queue/TOPIC/SUBSCRIBER, dead/TOPIC/SUBSCRIBER and reply/INSTANCE";

fn check_scheme(scheme: &str) -> Result<()> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'+' | b'-' | b'.');
    if scheme.starts_with(|first: char| first.is_ascii_lowercase()) && scheme.bytes().all(allowed) {
        return Ok(());
    }
    let rule = "use a-z, 0-9, `+`, `-` and `.`, starting with a letter";
    Err(Error::new(ErrorKind::InvalidAddress, format!("{} is not a valid scheme: {rule}", Quoted(scheme))))
}

fn invalid(text: &str, problem: &str) -> Error {
    Error::new(ErrorKind::InvalidAddress, format!("{} is not a valid address: {problem}", Quoted(text)))
}
