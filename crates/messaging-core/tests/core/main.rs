//! messaging-core through its public API.
#![cfg(test)]

mod binary;
mod codecs;
mod envelope;
mod errors;
mod headers;
mod http;
mod json;
mod names;
mod registry;
mod sdk;
mod segment;
mod strategies;

use messaging_core::{Envelope, Error, ErrorKind, Identity, Result, Source};

fn source() -> Source {
    Source::new("/shop").unwrap()
}

/// A new event of the type `placed`.
fn fresh() -> Envelope {
    Envelope::new(&source(), &Identity::new("placed").unwrap())
}

/// The smallest event as JSON, followed by `members`.
fn document(members: &str) -> String {
    let comma = if members.is_empty() { "" } else { "," };
    format!(r#"{{"specversion":"1.0","id":"1","source":"/shop","type":"placed"{comma}{members}}}"#)
}

/// The smallest event with `members` added, read tolerantly.
fn event(members: &str) -> Envelope {
    messaging_core::json::from_slice(document(members).as_bytes()).unwrap()
}

fn written(envelope: &Envelope) -> String {
    String::from_utf8(messaging_core::json::to_vec(envelope)).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, mentions: &str) -> Error {
    let error = result.expect_err(mentions);
    assert!(error.kind() == kind && error.message().contains(mentions), "expected {kind:?}, {mentions}: {error}");
    error
}
