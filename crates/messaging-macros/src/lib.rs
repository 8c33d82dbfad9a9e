#![doc = include_str!("../README.md")]

mod attributes;
mod expand;
mod fields;

use proc_macro::TokenStream;

use crate::expand::Exporter;

/// Implements `Message` for a struct or enum that serde, or prost, can write and read.
///
/// | On the type, in `#[message(..)]` | Meaning | Default |
/// |---|---|---|
/// | `identity = ".."` | The CloudEvents `type`. A generic type must have one. | `urn:message:{crate}:{type}` |
/// | `alias = ".."` | An earlier identity that is also read. May be repeated. | none |
/// | `alias(identity = "..", topic = "..")` | The same, on a topic of its own. | none |
/// | `topic = ".."` | Where it is published. | derived from the identity |
/// | `content_type = ".."` | The codec that writes it. `application/protobuf` uses prost. | `application/json` |
/// | `reply = Type` | What its handler answers with. | `()` |
/// | `crate = path` | Where `messaging_core` is, if it is reached through another crate. | found by itself |
///
/// `#[message(key)]` on a field makes it the key, and `#[message(subject)]` the subject. The field implements
/// `Display`, or is an `Option` of such a type. In an enum, mark a field in each variant that has one.
#[proc_macro_derive(Message, attributes(message))]
pub fn derive_message(input: TokenStream) -> TokenStream {
    derive(input, Exporter::Core)
}

/// Implements `Message` for a struct or enum. It takes the attributes of `messaging_core::Message`.
#[proc_macro_derive(RuntimeMessage, attributes(message))]
pub fn derive_runtime_message(input: TokenStream) -> TokenStream {
    derive(input, Exporter::Runtime)
}

fn derive(input: TokenStream, exporter: Exporter) -> TokenStream {
    let input = syn::parse_macro_input!(input as syn::DeriveInput);
    expand::message(&input, exporter).unwrap_or_else(syn::Error::into_compile_error).into()
}
