//! The derive, in a crate that depends on messaging-core and serde alone.
#![cfg(test)]

use std::any::TypeId;

use messaging_core::{Envelope, Message, Registry, Source};
use serde::{Deserialize, Serialize};

fn encode<M: Message>(message: &M) -> Envelope {
    Registry::default().get().unwrap().encode(message, &Source::new("/shop").unwrap()).unwrap()
}

#[test]
fn the_default_identity_names_the_crate_and_type_but_not_the_module() {
    #[derive(Serialize, Deserialize, Message)]
    struct HTTPOrderPlaced;

    let ty = Registry::default().get::<HTTPOrderPlaced>().unwrap().clone();
    assert_eq!(ty.identity().as_str(), "urn:message:derive:http-order-placed");
    assert_eq!((ty.topic().as_str(), ty.content_type()), ("derive.http-order-placed", "application/json"));
    assert_eq!(TypeId::of::<<HTTPOrderPlaced as Message>::Reply>(), TypeId::of::<()>());
}

#[test]
fn every_option_is_taken() {
    #[derive(Serialize, Deserialize, Message)]
    #[message(identity = "ask", alias = "old", alias(identity = "older", topic = "legacy"))]
    #[message(topic = "prices", content_type = "application/ask+json", reply = u64, crate = messaging_core)]
    struct Ask(#[message(subject)] u8, #[message(key)] String);

    let ty = Registry::default().get::<Ask>().unwrap().clone();
    let aliases: Vec<_> = ty.aliases().iter().map(|(identity, topic)| (identity.as_str(), topic.as_str())).collect();
    assert_eq!((ty.topic().as_str(), aliases), ("prices", vec![("old", "prices"), ("older", "legacy")]));
    assert_eq!(TypeId::of::<<Ask as Message>::Reply>(), TypeId::of::<u64>());
    let envelope = encode(&Ask(7, "sku".into()));
    assert_eq!((envelope.ty(), envelope.content_type()), ("ask", Some("application/ask+json")));
    assert_eq!((envelope.key(), envelope.subject()), (Some("sku"), Some("7")));
}

#[test]
fn a_key_may_be_optional_and_differ_by_variant() {
    #[derive(Serialize, Deserialize, Message)]
    enum Change {
        Opened {
            #[message(key, subject)]
            account: u32,
        },
        Noted(#[message(key)] Option<String>),
        Reset,
    }

    let key = |change| encode(&change).key().map(str::to_owned);
    assert_eq!(key(Change::Opened { account: 7 }).as_deref(), Some("7"));
    assert_eq!(key(Change::Noted(Some("ada".into()))).as_deref(), Some("ada"));
    assert_eq!((key(Change::Noted(None)), key(Change::Reset)), (None, None));
}

#[test]
fn a_generic_type_needs_no_bounds_of_its_own() {
    #[derive(Serialize, Deserialize, Message)]
    #[message(identity = "changed", reply = T)]
    struct Changed<K, T> {
        #[message(key)]
        id: K,
        value: T,
    }

    let envelope = encode(&Changed { id: 7, value: true });
    assert_eq!((envelope.ty(), envelope.key()), ("changed", Some("7")));
}

#[test]
fn mistakes_get_clear_compile_errors() {
    trybuild::TestCases::new().compile_fail("tests/derive/refused/*.rs");
}
