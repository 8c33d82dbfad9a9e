//! Generators for the property tests.

use messaging_core::{Envelope, HeaderValue, Timestamp, Uuid};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// The same cases on every run. The fuzz targets look for new ones.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// From year 0 to year 9998.
pub(crate) fn time() -> impl Strategy<Value = Timestamp> {
    (-62_167_219_200_i64..253_370_764_800, 0..1_000_000_000).prop_map(|(s, n)| Timestamp::new(s, n).unwrap())
}

pub(crate) fn header_value() -> impl Strategy<Value = HeaderValue> {
    prop_oneof![
        Just(HeaderValue::Null),
        any::<bool>().prop_map_into(),
        any::<i64>().prop_map_into(),
        any::<f64>().prop_map_into(),
        characters(r#"a"\é😀 \0"#, 0..40).prop_map_into(),
        vec(any::<u8>(), 0..40).prop_map_into(),
        any::<u128>().prop_map(Uuid::from_u128).prop_map_into(),
        time().prop_map_into(),
    ]
}

pub(crate) fn characters(alphabet: &str, length: std::ops::Range<usize>) -> impl Strategy<Value = String> + use<> {
    vec(select(alphabet.chars().collect::<Vec<_>>()), length).prop_map(String::from_iter)
}

/// Text that the spec allows, with the characters that some format escapes, and at times longer than a segment repeats.
fn text() -> impl Strategy<Value = String> {
    prop_oneof![4 => characters(r#"ab "\%/é😀"#, 1..4), 1 => characters("ab", 250..260)]
}

fn extensions() -> impl Strategy<Value = Vec<(&'static str, Value)>> {
    let names = vec!["partitionkey", "traceparent", "tenant", "locale", "replyto", "a", "b2", "zone"];
    let value = prop_oneof![text().prop_map(Value::from), any::<bool>().prop_map_into(), any::<i32>().prop_map_into()];
    btree_map(select(names), value, 0..5).prop_map(Vec::from_iter)
}

fn data() -> impl Strategy<Value = Vec<(&'static str, Value)>> {
    let label = |content_type: &str| ("datacontenttype", json!(content_type));
    prop_oneof![
        Just(vec![]),
        Just(vec![("data", Value::Null), label("application/json")]),
        (text(), any::<i64>()).prop_map(move |data| vec![("data", json!({ "pair": data })), label("a/b+json")]),
        characters("a\"\n\0é", 0..9).prop_map(move |text| vec![("data", text.into()), label("text/plain")]),
        select(vec!["", "AA==", "/+8=", "e30="]).prop_map(|base64| vec![("data_base64", base64.into())]),
    ]
}

/// An event that is valid under the spec, as a JSON value.
pub(crate) fn valid_event() -> impl Strategy<Value = Value> {
    (text(), option::of(text()), option::of(time()), extensions(), data()).prop_map(
        |(id, subject, time, extensions, data)| {
            let mut event = json!({ "specversion": "1.0", "id": id, "source": "/shop", "type": "placed" });
            let optional = subject.map(|subject| ("subject", subject.into())).into_iter();
            for (name, value) in optional.chain(time.map(|time| ("time", json!(time)))).chain(extensions).chain(data) {
                event[name] = value;
            }
            event
        },
    )
}

pub(crate) fn envelope() -> impl Strategy<Value = Envelope> {
    (valid_event(), option::of(header_value())).prop_map(|(event, header)| {
        let mut envelope = messaging_core::json::from_slice(event.to_string().as_bytes()).unwrap();
        header.into_iter().for_each(|value| envelope.set_header("h", value).unwrap());
        envelope
    })
}

/// A few bytes to overwrite: see [`damage`].
pub(crate) fn edits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec(any::<(Index, u8)>(), 1..3)
}

pub(crate) fn damage(mut bytes: Vec<u8>, edits: &[(Index, u8)]) -> Vec<u8> {
    edits.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    bytes
}
