use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use humantime_serde::re::humantime::parse_duration;
use messaging_core::binary::ContentMode;
use messaging_core::{Error, ErrorKind, ExtensionNames, Result, scrub};
use serde::Deserialize;

use crate::layout::LONGEST_TTL;

/// Settings of the RabbitMQ transport. All but `extension_names` can also be given in the URL's query, which wins.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RabbitMqOptions {
    /// Goes before the name of every exchange and queue, to keep buses apart in one virtual host. Empty by default.
    pub prefix: String,
    /// Whether to create what is missing. With `false`, an operator has made every lasting exchange and queue.
    pub declare: bool,
    /// How events are written. Both modes are always read.
    pub content_mode: ContentMode,
    /// Other names for the bus's own CloudEvents extensions.
    pub extension_names: ExtensionNames,
    /// Queues per subscriber for keyed messages, from 1 to 64: the most instances that can share them. Default 4.
    /// Every client with the same prefix must use the same number.
    pub lanes: u8,
    /// How many messages of one lane an instance holds at once. Default 256. Every client with the same prefix must
    /// use the same number.
    pub lane_prefetch: u16,
    /// How long a topic keeps messages for its first subscriber. Default one day.
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    /// The broker's `max_message_size`. Default 16 MiB.
    pub max_message_bytes: usize,
    /// How long to wait for an answer from the broker, up to a day. Default 30 seconds.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The broker takes back a frozen process's messages after two to three times this. Default 5 seconds.
    #[serde(with = "humantime_serde")]
    pub heartbeat: Duration,
    /// A PEM file of certificate authorities to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with the client's certificate, for a broker that asks for one.
    pub cert_file: Option<PathBuf>,
    /// A PEM file with that certificate's private key.
    pub key_file: Option<PathBuf>,
}

impl Default for RabbitMqOptions {
    fn default() -> Self {
        Self {
            prefix: String::new(),
            declare: true,
            content_mode: ContentMode::default(),
            extension_names: ExtensionNames::default(),
            lanes: 4,
            lane_prefetch: 256,
            retention: Duration::from_secs(24 * 60 * 60),
            max_message_bytes: 16 << 20,
            timeout: Duration::from_secs(30),
            heartbeat: Duration::from_secs(5),
            ca_file: None,
            cert_file: None,
            key_file: None,
        }
    }
}

impl RabbitMqOptions {
    /// Applies one pair of a URL's query.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let bad = |why: &dyn Display| invalid(key, why);
        let duration =
            || value.parse().map(Duration::from_secs).or_else(|_| parse_duration(value)).map_err(|e| bad(&e));
        match key {
            "prefix" => self.prefix = value.to_owned(),
            "declare" => self.declare = value.parse().map_err(|e| bad(&e))?,
            "content_mode" => self.content_mode = serde_json::from_value(value.into()).map_err(|e| bad(&e))?,
            "lanes" => self.lanes = value.parse().map_err(|e| bad(&e))?,
            "lane_prefetch" => self.lane_prefetch = value.parse().map_err(|e| bad(&e))?,
            "retention" => self.retention = duration()?,
            "max_message_bytes" => self.max_message_bytes = value.parse().map_err(|e| bad(&e))?,
            "timeout" => self.timeout = duration()?,
            "heartbeat" => self.heartbeat = duration()?,
            "ca_file" => self.ca_file = Some(value.into()),
            "cert_file" => self.cert_file = Some(value.into()),
            "key_file" => self.key_file = Some(value.into()),
            // The client library reads this one from the URL.
            "auth_mechanism" => {}
            _ => return Err(bad(&"there is no such option")),
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte);
        let prefix = &self.prefix;
        let rules = [
            (
                "prefix",
                prefix.len() <= 64 && prefix.bytes().all(plain) && !prefix.starts_with("amq."),
                "use up to 64 letters, digits, `.`, `_`, `-` and `:`, not starting with `amq.`",
            ),
            ("lanes", (1..=64).contains(&self.lanes), "it must be from 1 to 64"),
            ("lane_prefetch", self.lane_prefetch > 0, "it must be at least 1"),
            (
                "retention",
                (Duration::from_millis(1)..=LONGEST_TTL).contains(&self.retention),
                "it must be from a millisecond to ten years",
            ),
            ("max_message_bytes", self.max_message_bytes >= 1024, "it must be at least 1024"),
            ("timeout", (1..=86_400_000).contains(&self.timeout.as_millis()), "it must be from a millisecond to a day"),
            ("heartbeat", (1..=3600).contains(&self.heartbeat.as_secs()), "it must be from a second to an hour"),
            ("key_file", self.cert_file.is_some() == self.key_file.is_some(), "give it together with `cert_file`"),
        ];
        rules.into_iter().find(|(_, met, _)| !met).map_or(Ok(()), |(key, _, why)| Err(invalid(key, &why)))
    }
}

pub(crate) fn invalid(key: &str, why: &dyn Display) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, scrub(&format!("RabbitMQ option `{key}`: {why}")))
}
