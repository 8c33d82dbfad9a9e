#![doc = include_str!("../README.md")]

mod admin;
mod background;
mod catalog;
mod clients;
mod cluster;
mod consumer;
mod copies;
mod endpoint;
mod faults;
mod health;
mod names;
mod options;
mod outbound;
mod producer;
mod reader;
mod record;
mod replay;
mod spread;
mod transport;
mod wire;

pub use messaging_core::ExtensionNames;
pub use messaging_core::binary::ContentMode;
pub use options::{KafkaOptions, Properties, SaslMechanism};
pub use transport::KafkaTransport;

/// The type of a tombstone that has no CloudEvents headers, unless its subscription names a `plain_type`.
pub const TOMBSTONE_TYPE: &str = "urn:message:kafka:tombstone";

const SCHEME: &str = "kafka";
