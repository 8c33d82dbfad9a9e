use std::collections::BTreeMap;

use messaging_core::ErrorKind::{DuplicateRegistration, InvalidEnvelope, MissingCodec, TooLarge};
use messaging_core::codec::{Visit, erased_serde};
use messaging_core::{BoxError, Bytes, Codec, Contract, Envelope, Foreign, Message, Protobuf, Registry, Result};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::strategies::{characters, seeded};
use crate::{assert_refused, fresh, source};

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
#[serde(deny_unknown_fields)]
struct Order {
    cents: u64,
}

#[derive(Clone, PartialEq, prost::Message, Message)]
#[message(content_type = "application/protobuf")]
struct Reading {
    #[prost(uint32, tag = "1")]
    value: u32,
}

/// JSON backwards.
struct Mirror;

impl Codec for Mirror {
    fn content_type(&self) -> &str {
        "application/x-mirror"
    }

    fn encode(&self, message: &dyn erased_serde::Serialize, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend(serde_json::to_vec(message)?.iter().rev());
        Ok(())
    }

    fn decode(&self, data: &[u8], visit: &mut Visit<'_>) -> Result<(), BoxError> {
        let json: Vec<u8> = data.iter().rev().copied().collect();
        Ok(visit(&mut <dyn erased_serde::Deserializer>::erase(&mut serde_json::Deserializer::from_slice(&json)))?)
    }
}

fn encode<M: Message>(message: &M, content_type: &str) -> Result<Envelope> {
    let contract = Contract::<M>::new().identity("a").content_type(content_type);
    Registry::builder().codec(Mirror).message(contract).build()?.get()?.encode(message, &source())
}

fn decode<M: Message>(content_type: &str, data: impl Into<Bytes>) -> Result<M> {
    let mut envelope = fresh();
    envelope.set_data(content_type, data.into())?;
    Registry::builder().codec(Mirror).message(Contract::<M>::new().identity("a")).build()?.get()?.decode(&envelope)
}

#[test]
fn the_codec_sets_the_label_and_the_label_picks_the_codec() {
    for (requested, label, data) in [
        ("application/json", "application/json", r#"{"cents":7}"#),
        ("application/vnd.order+json", "application/vnd.order+json", r#"{"cents":7}"#),
        ("application/xml; charset=utf-16", "application/xml", "<Order><cents>7</cents></Order>"),
        ("Application/X-Mirror", "application/x-mirror", r#"}7:"stnec"{"#),
    ] {
        let envelope = encode(&Order { cents: 7 }, requested).unwrap();
        assert_eq!((envelope.content_type(), envelope.data()), (Some(label), Some(&data.into())));
        assert_eq!(decode::<Order>(&format!("{} ; v=2", label.to_uppercase()), data).unwrap(), Order { cents: 7 });
    }
}

#[test]
fn a_label_cannot_name_a_charset_that_is_not_written() {
    for requested in ["application/json; charset=utf-16", "text/xml; charset=latin1"] {
        assert_refused(
            encode(&Order { cents: 7 }, requested),
            messaging_core::ErrorKind::InvalidConfiguration,
            "UTF-8",
        );
    }
    encode(&Order { cents: 7 }, "application/json; charset=UTF-8").unwrap();
}

#[test]
fn a_missing_codec_never_falls_back_to_json() {
    assert_refused(encode(&Order { cents: 7 }, "application/avro"), MissingCodec, "`application/avro`");
    assert_refused(decode::<Order>("text/plain", r#"{"cents":7}"#), MissingCodec, "`text/plain`");
    assert_refused(decode::<Reading>("application/json", "{}"), MissingCodec, "only Protobuf");
    assert_refused(Registry::builder().codec(Mirror).codec(Mirror).build(), DuplicateRegistration, "x-mirror");
}

#[test]
fn prost_types_travel_as_protobuf_with_or_without_the_derive() {
    let reading = Reading { value: 150 };
    let derived = Registry::default().get().unwrap().encode(&reading, &source()).unwrap();
    let wrapped = encode(&Protobuf(reading.clone()), "application/protobuf").unwrap();
    for envelope in [derived, wrapped] {
        assert_eq!(envelope.content_type(), Some("application/protobuf"));
        assert_eq!(envelope.data().unwrap(), &b"\x08\x96\x01"[..]);
    }
    assert_eq!(decode::<Protobuf<Reading>>("application/x-protobuf", &b"\x08\x96\x01"[..]).unwrap().0, reading);
    assert_refused(decode::<Reading>("application/protobuf", &b"\x08\x96"[..]), InvalidEnvelope, "Reading");
}

#[test]
fn an_event_without_data_is_a_unit_and_nothing_else() {
    let registry = Registry::default();
    registry.get::<()>().unwrap().decode(&fresh()).unwrap();
    assert_refused(registry.get::<Order>().unwrap().decode(&fresh()), InvalidEnvelope, "no data");
}

#[test]
fn a_byte_order_mark_and_a_prolog_are_read() {
    assert_eq!(decode::<Order>("text/json", "\u{feff}{\"cents\":7}\r\n").unwrap().cents, 7);
    let xml = "\u{feff}<?xml version=\"1.0\"?>\r\n<Order>\r\n  <cents>7</cents>\r\n</Order>\r\n";
    assert_eq!(decode::<Order>("text/xml", xml).unwrap().cents, 7);
}

#[test]
fn errors_say_what_is_wrong_without_quoting_the_data() {
    for (content_type, data, mentions) in [
        ("application/json", r#"{"cents":"secret, expected secret"}"#, "invalid type, expected u64 at line 1"),
        ("application/json", r#"{"secret":1}"#, "unknown field"),
        ("application/json", "{}", "missing field `cents`"),
        ("application/json", r#"{"cents":1} secret"#, "malformed"),
        ("application/xml", "<Order><cents>secret</cents></Order>", "cannot decode"),
        ("application/xml", "<Order></secret>", "malformed"),
        ("application/xml", r#"<!DOCTYPE a [<!ENTITY secret "7">]><Order><cents>&secret;</cents></Order>"#, "decode"),
        ("application/x-mirror", r#"}"terces":"stnec"{"#, "expected u64"),
    ] {
        let error = assert_refused(decode::<Order>(content_type, data), InvalidEnvelope, mentions);
        assert!(!format!("{error:?}").contains("secret"), "{error:?}");
    }
}

#[test]
fn json_nests_128_levels_both_ways() {
    let text = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let Foreign(deepest) = decode::<Foreign<Value>>("application/json", text(128)).unwrap();
    encode(&Foreign(deepest.clone()), "application/json").unwrap();
    assert_refused(encode(&Foreign(vec![deepest]), "application/json"), TooLarge, "128 levels");
    assert_refused(decode::<Foreign<Value>>("application/json", text(129)), TooLarge, "128 levels");
}

#[test]
fn xml_nests_128_levels_both_ways() {
    #[derive(Debug, Serialize, Deserialize, Message)]
    struct Node {
        #[serde(skip_serializing_if = "Option::is_none")]
        a: Option<Box<Node>>,
    }
    let text = |depth: usize| "<a>".repeat(depth) + &"</a>".repeat(depth);
    let deepest = decode::<Node>("application/xml", text(128)).unwrap();
    encode(&deepest, "application/xml").unwrap();
    assert_refused(encode(&Node { a: Some(deepest.into()) }, "application/xml"), TooLarge, "128 levels");
    assert_refused(decode::<Node>("application/xml", text(129)), TooLarge, "128 levels");
}

#[test]
fn a_message_over_the_limit_is_refused_and_the_next_is_clean() {
    assert_refused(encode(&"a".repeat(16 << 20), "application/json"), TooLarge, "16 MiB");
    let half_written = Foreign((1, std::collections::BTreeMap::from([((1, 2), 3)])));
    assert_refused(encode(&half_written, "application/json"), InvalidEnvelope, "key must be a string");
    assert_eq!(encode(&7_u8, "application/json").unwrap().data().unwrap(), "7");
}

/// Every place in which serde can meet a string.
#[derive(Serialize, Deserialize, Message)]
enum Shape {
    Text(String),
    Tuple(String, std::ffi::CString),
    Many(Vec<Shape>),
    Fields { maybe: Option<String>, map: BTreeMap<String, String>, raw: Box<RawValue>, wide: i128 },
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn long_strings_are_written_as_serde_json_writes_them(
        head in characters("aé😀\u{7f}", 0..80),
        middle in characters("a\"\\\n\u{1f}", 0..2),
        tail in characters("b ", 0..80),
    ) {
        let text = || format!("{head}{middle}{tail}");
        let raw = RawValue::from_string(format!("[1,{tail}2]").replace('b', " ")).unwrap();
        let fields = Shape::Fields { maybe: Some(text()), map: [(text(), text())].into(), raw, wide: i128::MIN };
        let shape = Shape::Many(vec![Shape::Text(text()), Shape::Tuple(text(), c"bytes".into()), fields]);
        let envelope = encode(&shape, "application/json").unwrap();
        prop_assert_eq!(&envelope.data().unwrap()[..], serde_json::to_vec(&shape).unwrap());
    }
}
