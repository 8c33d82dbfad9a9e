use messaging_core::ErrorKind::InvalidEnvelope;
use messaging_core::binary::{self, Binding, ContentMode};
use messaging_core::{Bytes, Envelope, ExtensionNames, Identity, Result, json};
use proptest::prelude::*;

use crate::strategies::{envelope, seeded};
use crate::{assert_refused, document, event, source};

const REQUIRED: [(&str, &str); 4] =
    [("ce_specversion", "1.0"), ("ce_id", "1"), ("ce_source", "/shop"), ("ce_type", "placed")];

/// The content type, the pairs as `name=value`, and the body.
fn write(binding: &Binding, envelope: &Envelope) -> (Option<String>, Vec<String>, Bytes) {
    let mut pairs = Vec::new();
    let payload = binding.write(envelope, |name, value| pairs.push(format!("{name}={value}"))).unwrap();
    (payload.content_type.map(str::to_owned), pairs, payload.body.unwrap_or_default())
}

fn round_trip(binding: &Binding, envelope: &Envelope) -> Envelope {
    let (content_type, pairs, body) = write(binding, envelope);
    let pairs = pairs.iter().map(|pair| pair.split_once('=').unwrap());
    binding.read(content_type.as_deref(), pairs, &body).unwrap().unwrap()
}

fn read(content_type: Option<&str>, pairs: &[(&str, &str)], body: &str) -> Result<Option<Envelope>> {
    Binding::new("ce_").read(content_type, pairs.iter().copied(), &body.to_owned().into())
}

/// Asserts that the two differ at most in the types of their extensions, which binary mode turns into strings.
pub(crate) fn assert_same_as_strings(read: &Envelope, original: &Envelope) {
    let mut expected = original.clone();
    if read != original {
        original.extensions().for_each(|(name, value)| expected.set_extension(name, &value.to_string()).unwrap());
    }
    assert_eq!(read, &expected);
}

#[test]
fn golden_pairs_pin_the_mapping() {
    let envelope = event(r#""time":"2025-01-01T00:00:00Z","tenant":"é","n":7,"messageheaders":"AQAAAAA=","data":[]"#);
    let binding = Binding::new("ce_").names(ExtensionNames::new().rename("tenant", "xihantenant").unwrap());
    let (content_type, pairs, body) = write(&binding, &envelope);
    let expected = "ce_specversion=1.0 ce_id=1 ce_source=/shop ce_type=placed ce_xihantenant=é \
        ce_time=2025-01-01T00:00:00Z ce_n=7 ce_messageheaders=AQAAAAA=";
    assert_eq!((content_type.as_deref(), &*pairs.join(" "), &*body), (Some("application/json"), expected, &b"[]"[..]));
    assert_eq!(round_trip(&binding, &envelope).tenant(), Some("é"));
}

#[test]
fn every_prefix_is_read_in_any_case_and_other_pairs_are_ignored() {
    let pairs = [
        ("CE-SpecVersion", "1.0"),
        ("ce_id", "1"),
        ("cloudEvents_source", "/shop"),
        ("cloudevents:type", "placed"),
        ("x-death", "\0"),
    ];
    assert_eq!(read(None, &pairs, "").unwrap(), Some(event("")));
}

#[test]
fn the_content_type_decides_the_mode() {
    let body = document(r#""tenant":"acme""#);
    let structured = read(Some("Application/CloudEvents+JSON; charset=utf-8"), &[("ce_id", "2")], &body);
    assert_eq!(structured.unwrap(), Some(event(r#""tenant":"acme""#)));
    assert_eq!(read(Some("application/json"), &REQUIRED, &body).unwrap().unwrap().data().unwrap(), &body);
    assert_refused(read(Some("application/cloudevents+avro"), &[], ""), InvalidEnvelope, "cloudevents+avro");
}

#[test]
fn an_event_labelled_as_mere_json_is_recognised_unless_reading_is_strict() {
    let body = document("");
    assert_eq!(read(Some("application/json"), &[], &body).unwrap(), Some(event("")));
    let no_pairs: [(&str, &str); 0] = [];
    assert_eq!(Binding::new("ce_").strict(true).read(None, no_pairs, &body.into()).unwrap(), None);
}

#[test]
fn a_broken_event_is_refused_not_taken_for_a_plain_message() {
    assert_refused(read(None, &REQUIRED[..3], ""), InvalidEnvelope, "`type` is missing");
    let not_text = Binding::new("ce_").read(None, [("ce_id", b"\xff")], &Bytes::new());
    assert_refused(not_text, InvalidEnvelope, "`id` is not UTF-8");
}

#[test]
fn events_that_binary_mode_would_change_are_written_structured() {
    for members in [r#""data_base64":"""#, r#""datacontenttype":"application/cloudevents+json","data":{}"#] {
        let (binding, envelope) = (Binding::new("ce_"), event(members));
        assert_eq!(write(&binding, &envelope), (Some(json::CONTENT_TYPE.into()), vec![], document(members).into()));
        assert_eq!(round_trip(&binding, &envelope), envelope);
    }
}

#[test]
fn a_plain_message_is_wrapped() {
    assert_eq!(read(Some("application/json"), &[("id", "1")], r#"{"specversion":1}"#).unwrap(), None);
    let wrap = |id| binary::plain(&source(), &Identity::new("placed").unwrap(), id, Some("text/csv"), &"a,b".into());
    assert_eq!(wrap(Some("1")).unwrap(), event(r#""datacontenttype":"text/csv","data":"a,b""#));
    assert_ne!(wrap(None).unwrap().id(), wrap(Some("")).unwrap().id());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn envelopes_survive_both_modes(envelope in envelope()) {
        let binding = Binding::new("ce-").strict(true);
        assert_same_as_strings(&round_trip(&binding, &envelope), &envelope);
        prop_assert_eq!(round_trip(&binding.mode(ContentMode::Structured), &envelope), envelope);
    }
}
