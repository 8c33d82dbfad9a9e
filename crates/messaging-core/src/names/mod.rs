//! Names as types that cannot hold an invalid value.

/// Gives a type with `FromStr` and `Display` its serde form, a string.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Declares a name: shared text that has passed `$valid`.
macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $kind:ident, $what:literal, $valid:expr, $rule:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                if $valid(text) {
                    Ok(Self(text.into()))
                } else {
                    Err(Error::new(ErrorKind::$kind, format!("{} is not a valid {}: {}", Quoted(text), $what, $rule)))
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        serde_as_text!($name);
    };
}

mod address;

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use address::{Address, Destination};
use uuid::Uuid;

use crate::envelope::rules;
use crate::error::Quoted;
use crate::{Error, ErrorKind, Result};

pub(crate) const IDENTITY_PREFIX: &str = "urn:message:";
const MAX_ATTRIBUTE_NAME_BYTES: usize = 4096;
const PART_RULE: &str = "use 1 to 48 of a-z, 0-9, `_` and `-`, starting with a letter or digit";

name! {
    /// Where messages are published: `[a-z0-9][a-z0-9._-]{0,127}`, not ending in `.dlq`.
    Topic, InvalidTopic, "topic", Topic::is_valid,
    "use 1 to 128 of a-z, 0-9, `.`, `_` and `-`, starting with a letter or digit and not ending in `.dlq`"
}

name! {
    /// What a message is: its CloudEvents `type`.
    Identity, InvalidName, "identity", is_identity, "use 1 to 4096 bytes of text without control characters"
}

name! {
    /// One running process of a service.
    InstanceId, InvalidName, "instance id", is_instance_id,
    "use 1 to 64 letters, digits, `.`, `_` and `-`, starting with a letter or digit"
}

name! {
    /// An application's name, and the first part of its subscribers' names: `[a-z0-9][a-z0-9_-]{0,47}`.
    Service, InvalidName, "service name", is_part, PART_RULE
}

name! {
    /// Where a message comes from: its CloudEvents `source`, a URI reference such as `/shop/orders`.
    Source, InvalidName, "source", is_source, "use a URI reference of 1 to 4096 bytes, such as `/shop/orders`"
}

name! {
    /// The owner of a queue: `{service}.{subscription}`.
    Subscriber, InvalidName, "subscriber", is_subscriber,
    "write `service.subscription`, each 1 to 48 of a-z, 0-9, `_` and `-`, starting with a letter or digit"
}

impl Topic {
    /// What a broker appends to name dead letters, and so what no topic may end in.
    pub const DEAD_LETTER_SUFFIX: &str = ".dlq";

    /// Checks `text` against the rule for topics.
    pub fn new(text: &str) -> Result<Self> {
        text.parse()
    }

    /// Whether `text` is a topic's name. Usable in constants.
    pub const fn is_valid(text: &str) -> bool {
        is_word(text, 128, true) && !matches!(text.as_bytes(), [.., b'.', b'd', b'l', b'q'])
    }

    /// The topic of a type that names none: `urn:message:shop:order-placed` gives `shop.order-placed`.
    ///
    /// Letters become lower case, `:` and `/` become `.`, and other characters that a topic cannot hold become `-`.
    pub fn derived_from(identity: &Identity) -> Result<Self> {
        let name = identity.as_str().strip_prefix(IDENTITY_PREFIX).unwrap_or(identity.as_str());
        let topic_character = |character: char| match character {
            ':' | '/' | '.' => '.',
            'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => character.to_ascii_lowercase(),
            _ => '-',
        };
        Self::new(&name.chars().map(topic_character).collect::<String>())
            .map_err(|error| error.context(format_args!("name a topic for {}", Quoted(identity.as_str()))))
    }

    /// The `urn:message:` identity from which this topic is derived, if it has that shape.
    ///
    /// Only the name is read, so a topic that was given a dotted name by hand has an answer too.
    pub fn identity(&self) -> Option<Identity> {
        let (namespace, name) = self.0.rsplit_once('.').filter(|(_, name)| !name.is_empty())?;
        Some(Identity(format!("{IDENTITY_PREFIX}{namespace}:{name}").into()))
    }
}

impl Identity {
    /// Accepts any text that a CloudEvents `type` can hold, up to 4,096 bytes.
    pub fn new(text: &str) -> Result<Self> {
        text.parse()
    }
}

impl InstanceId {
    /// Accepts 1 to 64 letters, digits, `.`, `_` and `-`, starting with a letter or digit.
    pub fn new(text: &str) -> Result<Self> {
        text.parse()
    }

    /// An id that no other process has.
    pub fn generate() -> Self {
        Self(Uuid::now_v7().simple().to_string().into())
    }
}

impl Service {
    /// Checks `text` against the rule for service names.
    pub fn new(text: &str) -> Result<Self> {
        text.parse()
    }
}

impl Source {
    /// Accepts a URI reference of up to 4,096 bytes.
    pub fn new(text: &str) -> Result<Self> {
        text.parse()
    }
}

impl From<&Service> for Source {
    /// `/{service}`.
    fn from(service: &Service) -> Self {
        Self(format!("/{service}").into())
    }
}

impl From<&Topic> for Source {
    /// `/{topic}`.
    fn from(topic: &Topic) -> Self {
        Self(format!("/{topic}").into())
    }
}

impl Subscriber {
    /// Joins two parts, each `[a-z0-9][a-z0-9_-]{0,47}`.
    pub fn new(service: &str, subscription: &str) -> Result<Self> {
        let service = Service::new(service)?;
        if !is_part(subscription) {
            let problem = format!("{} is not a valid subscription name: {PART_RULE}", Quoted(subscription));
            return Err(Error::new(ErrorKind::InvalidName, problem));
        }
        format!("{service}.{subscription}").parse()
    }

    /// The part before the dot.
    pub fn service(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().0
    }

    /// The part after the dot.
    pub fn subscription(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().1
    }
}

const fn is_word(text: &str, max_bytes: usize, dots: bool) -> bool {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        match bytes[at] {
            b'a'..=b'z' | b'0'..=b'9' => {}
            b'_' | b'-' if at > 0 => {}
            b'.' if at > 0 && dots => {}
            _ => return false,
        }
        at += 1;
    }
    at > 0 && at <= max_bytes
}

fn is_part(text: &str) -> bool {
    is_word(text, 48, false)
}

fn is_subscriber(text: &str) -> bool {
    text.split_once('.').is_some_and(|(service, subscription)| is_part(service) && is_part(subscription))
}

fn is_instance_id(text: &str) -> bool {
    is_word(&text.to_ascii_lowercase(), 64, true)
}

fn is_identity(text: &str) -> bool {
    (1..=MAX_ATTRIBUTE_NAME_BYTES).contains(&text.len()) && rules::is_spec_string(text)
}

fn is_source(text: &str) -> bool {
    (1..=MAX_ATTRIBUTE_NAME_BYTES).contains(&text.len()) && rules::is_uri_reference(text)
}
