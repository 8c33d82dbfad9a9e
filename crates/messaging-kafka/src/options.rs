//! The transport's settings.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use messaging_core::binary::ContentMode;
use messaging_core::{Error, ExtensionNames, Topic, limits};
use serde::Deserialize;

use crate::clients;
use crate::faults::invalid;
use crate::names::check_topic;

/// What the longest topic and subscriber leave of a Kafka topic's name.
const MAX_SUFFIX_LENGTH: usize = 23;

/// How to use a Kafka cluster. All but `extension_names` can also be given in the URL's query, which wins.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct KafkaOptions {
    /// How messages are written: `binary`, the default, or `structured`. Both are always read.
    pub content_mode: ContentMode,
    /// Other names for the well-known extension attributes.
    pub extension_names: ExtensionNames,
    /// Whether to create missing topics. The default is true.
    pub create_topics: bool,
    /// The partitions of a new topic, and so the most instances that can share its work. The default is 6.
    pub partitions: u16,
    /// The replicas of a new topic. By default the broker decides.
    pub replication_factor: Option<u16>,
    /// What follows `{topic}.{subscriber}` in a dead-letter topic's name. The default is `.dlq`.
    pub dead_letter_suffix: String,
    /// The topic that carries all replies. The default is `Messaging.Replies`.
    pub reply_topic: String,
    /// The largest record to publish, with its key and headers. The default is 1,000,000, which Kafka's own allows.
    pub max_message_bytes: usize,
    /// How long a call waits for the broker. The default is 10 seconds.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// Whether to connect with TLS. The broker's certificate and host name are checked.
    pub tls: bool,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with this client's certificate.
    pub cert_file: Option<PathBuf>,
    /// A PEM file with this client's private key.
    pub key_file: Option<PathBuf>,
    /// How to present the URL's user and password.
    pub sasl_mechanism: SaslMechanism,
    /// Further librdkafka settings. In a URL, these are the parameters with a dot in their name.
    pub properties: Properties,
}

impl Default for KafkaOptions {
    fn default() -> Self {
        Self {
            content_mode: ContentMode::Binary,
            extension_names: ExtensionNames::default(),
            create_topics: true,
            partitions: 6,
            replication_factor: None,
            dead_letter_suffix: Topic::DEAD_LETTER_SUFFIX.into(),
            reply_topic: "Messaging.Replies".into(),
            max_message_bytes: 1_000_000,
            timeout: Duration::from_secs(10),
            tls: false,
            ca_file: None,
            cert_file: None,
            key_file: None,
            sasl_mechanism: SaslMechanism::default(),
            properties: Properties::default(),
        }
    }
}

impl KafkaOptions {
    pub(crate) fn check(&self) -> Result<(), Error> {
        check_topic("reply_topic", &self.reply_topic)?;
        check_topic("dead_letter_suffix", &self.dead_letter_suffix)?;
        let suffix = self.dead_letter_suffix.as_str();
        let has_files = self.ca_file.is_some() || self.cert_file.is_some();
        let rules = [
            (self.partitions > 0, "partitions must be at least 1"),
            (self.replication_factor != Some(0), "replication_factor must be at least 1"),
            (suffix.len() <= MAX_SUFFIX_LENGTH, "dead_letter_suffix may have at most 23 characters"),
            (![".Direct", ".Retry"].contains(&suffix), "dead_letter_suffix must not be `.Direct` or `.Retry`"),
            (
                (1 << 16..=limits::MAX_MESSAGE_BYTES).contains(&self.max_message_bytes),
                "max_message_bytes must be between 65536 and 16777216",
            ),
            ((1..=300).contains(&self.timeout.as_secs()), "timeout must be between 1 second and 5 minutes"),
            (self.tls || !has_files, "ca_file and cert_file mean nothing without `tls=true`"),
            (self.cert_file.is_some() == self.key_file.is_some(), "cert_file and key_file must be given together"),
        ];
        if let Some((_, rule)) = rules.iter().find(|(holds, _)| !holds) {
            return Err(invalid(*rule));
        }
        self.properties.iter().try_for_each(|(name, value)| clients::check_property(name, value))
    }
}

/// A way to log in with a user and a password.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// `plain`: sends the password itself, so use it with TLS.
    #[serde(rename = "plain")]
    Plain,
    /// `scram-sha-256`.
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    /// `scram-sha-512`.
    #[default]
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

impl SaslMechanism {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

/// librdkafka settings by name. `Debug` shows only the names, because some values are secrets.
#[derive(Clone, Default, Deserialize, Eq, PartialEq)]
#[serde(transparent)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// Sets one, such as `compression.type` to `lz4`.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.0.insert(name.into(), value.into());
        self
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
