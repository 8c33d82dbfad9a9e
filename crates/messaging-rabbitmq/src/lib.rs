#![doc = include_str!("../README.md")]

mod admin;
mod call;
mod catalog;
mod consumer;
mod copy;
mod creation;
mod endpoint;
mod feed;
mod inlet;
mod journal;
mod layout;
mod link;
mod marker;
mod options;
mod publish;
mod send;
mod session;
mod shelf;
mod spool;
mod topology;
mod transport;
mod unacked;
mod wire;

pub use messaging_core::ExtensionNames;
pub use messaging_core::binary::ContentMode;
pub use options::RabbitMqOptions;
pub use transport::RabbitMqTransport;

/// The scheme of addresses, with or without TLS.
const SCHEME: &str = "amqp";
