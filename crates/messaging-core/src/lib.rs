#![doc = include_str!("../README.md")]

// Lets the derive name this crate in the same way inside it, in its tests and in its doc examples.
extern crate self as messaging_core;

pub mod binary;
pub mod codec;
mod domain_events;
mod envelope;
mod error;
mod failure;
mod handler;
mod headers;
#[cfg(feature = "http")]
pub mod http;
pub mod json;
pub mod limits;
mod media_type;
mod message;
mod names;
mod reader;
mod scrub;
pub mod segment;
mod time;
mod wire;

pub use bytes::Bytes;
pub use jiff::Timestamp;
pub use messaging_macros::Message;
pub use uuid::Uuid;

pub use codec::Codec;
pub use domain_events::DomainEvents;
pub use envelope::{Envelope, ExtensionValue};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use failure::{Failure, FailureKind, HandlerError};
pub use handler::{Handler, Publisher, Requester, Sender};
pub use headers::{HeaderValue, Headers};
#[cfg(feature = "protobuf")]
pub use message::Protobuf;
pub use message::{Contract, Foreign, Message, MessageType, Registry, RegistryBuilder, Serialization};
pub use names::{Address, Destination, Identity, InstanceId, Service, Source, Subscriber, Topic};
pub use scrub::{scrub, steers_display};
pub use wire::ExtensionNames;

/// What the derive's output refers to.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "protobuf")]
    pub use prost::Message as ProstMessage;
    pub use serde::Serialize;
    pub use serde::de::DeserializeOwned;
}
