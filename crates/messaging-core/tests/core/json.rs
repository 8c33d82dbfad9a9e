use messaging_core::ErrorKind::{InvalidConfiguration, InvalidEnvelope, TooLarge};
use messaging_core::json::{self, Format};
use messaging_core::{Bytes, Envelope, ExtensionNames, Result, Timestamp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::value::RawValue;

use crate::strategies::{damage, edits, envelope, seeded, valid_event};
use crate::{assert_refused, document, event, written};

/// Parts of JSON values, right and wrong.
#[rustfmt::skip]
const JSON_PIECES: &[&str] = &[
    "0", "12", "-", ".5", ".", "e", "E+7", "null", "true", "fals", " ", "\n", "\u{c}", "[]", "{}", "[", "]", ",1",
    r#""""#, r#""0123456789é\"\u00e9""#, r#""\u12""#, r#""\x""#, "\"01234567\t\"", "\"\u{1f}\"",
];

fn strictly(document: impl AsRef<[u8]>) -> Result<Envelope> {
    Format::new().strict(true).read(document.as_ref())
}

#[test]
fn golden_text_pins_the_order_of_members() {
    let mut envelope = event("");
    envelope.set_header("a", true).unwrap();
    envelope.set_extension("zone", 7).unwrap();
    envelope.set_time(Timestamp::new(1, 5).unwrap()).unwrap();
    envelope.set_subject("a\"é").unwrap();
    envelope.set_data("application/json", "{ }".into()).unwrap();
    let members = concat!(
        r#""datacontenttype":"application/json","subject":"a\"é","time":"1970-01-01T00:00:01.000000005Z","#,
        r#""zone":7,"messageheaders":"AQEAAAABAAAAYQEB","data":{ }"#
    );
    assert_eq!((written(&envelope), &event(members)), (document(members), &envelope));
}

#[test]
fn valid_events_are_written_again_byte_for_byte() {
    for members in [
        r#""data":{ "wide": 18446744073709551616, "precise":0.10000000000000000000001,"e":1E400,"s":"\u00e9\ud800"}"#,
        r#""data":null"#,
        r#""data":"{\"not\":\"parsed\"}""#,
        r#""datacontenttype":"Application/Thing+JSON; charset=\"utf-8\"","data":[]"#,
        r#""datacontenttype":"application/json","data_base64":"e30=""#,
        r#""datacontenttype":"text/plain","data":null"#,
        r#""datacontenttype":"image/svg","data":"a\nb""#,
        r#""data_base64":"""#,
        r#""time":"2025-01-01T00:00:00.123456789Z""#,
        r#""time":"2025-01-01T00:00:00.120-07:30""#,
        r#""time":"2016-12-31T23:59:60Z""#,
        r#""time":"2025-01-01T00:00:00.1234567891Z""#,
        r#""time":"9999-12-31T23:59:59.9999999Z""#,
        r#""time":"0000-01-01T00:00:00+01:00""#,
    ] {
        assert_eq!(written(&strictly(document(members)).unwrap()), document(members));
    }
}

#[test]
fn null_data_is_a_value_and_a_null_attribute_is_unset() {
    assert_eq!(event(r#""data":null"#).data().unwrap(), "null");
    assert_eq!(strictly(document(r#""subject":null,"time":null,"x":null,"data_base64":null"#)).unwrap(), event(""));
}

#[test]
fn a_time_with_an_offset_is_the_same_instant() {
    let time = event(r#""time":"1970-01-01t02:00:01.000000009+02:00""#).time();
    assert_eq!(time, Timestamp::new(1, 9).ok());
}

#[test]
fn data_that_is_not_what_its_label_says_goes_into_base64() {
    for (content_type, data, member) in [
        ("application/json", &b"{\"a\":"[..], "data_base64"),
        ("application/json", b"1,\"id\":\"2\"", "data_base64"),
        ("application/json", b"{}\n", "data_base64"),
        ("text/plain", b"\xff", "data_base64"),
        ("text/plain; charset=latin1", b"a", "data_base64"),
        ("application/protobuf", b"a", "data_base64"),
        ("application/xml", b"<a/>", "data"),
    ] {
        let mut envelope = event("");
        envelope.set_data(content_type, data.into()).unwrap();
        assert!(written(&envelope).contains(&format!("\"{member}\":")), "{content_type}: {}", written(&envelope));
        assert_eq!(strictly(written(&envelope)).unwrap(), envelope);
    }
}

#[test]
fn what_is_clear_is_tolerated_unless_reading_is_strict() {
    let kept = |members| (members, members);
    for ((members, rewritten), attribute) in [
        (kept(r#""tenant_id":"acme""#), "`tenant_id`"),
        (kept(r#""Region.Code-2":"eu""#), "`Region.Code-2`"),
        (kept(r#""offset":18446744073709551616"#), "`offset`"),
        (kept(r#""rate":0.10"#), "`rate`"),
        (kept(r#""subject":"a\nb""#), "`subject`"),
        (kept(r##""dataschema":"#""##), "`dataschema`"),
        (kept(r#""datacontenttype":"json""#), "`datacontenttype`"),
        (kept(r#""datacontenttype":"text/plain","data":{"a":1}"#), "`data`"),
        ((r#""subject":"""#, ""), "`subject`"),
        ((r#""dataschema":"""#, ""), "`dataschema`"),
        ((r#""datacontenttype":"""#, ""), "`datacontenttype`"),
        ((r#""id":"1""#, ""), "`id`"),
        ((r#""partitionKey":"k""#, r#""partitionkey":"k""#), "`partitionKey`"),
        ((r#""Data":1"#, r#""data":1"#), "`Data`"),
        ((r#""time":"2025-01-01 02:00:00+0200""#, r#""time":"2025-01-01T02:00:00+02:00""#), "`time`"),
        ((r#""time":"20250101T000000Z""#, r#""time":"2025-01-01T00:00:00Z""#), "`time`"),
        ((r#""data_base64":"_-\n8""#, r#""data_base64":"/+8=""#), "`data_base64`"),
        ((r#""data":null,"data_base64":"aGk=""#, r#""data_base64":"aGk=""#), "`data_base64`"),
    ] {
        assert_eq!(written(&event(members)), document(rewritten));
        assert_refused(strictly(document(members)), InvalidEnvelope, attribute);
    }
    let marked = format!("\u{feff}{}", document(""));
    assert_eq!(json::from_slice(marked.as_bytes()).unwrap(), event(""));
    assert_refused(strictly(marked), InvalidEnvelope, "byte order mark");
}

#[test]
fn the_rest_is_refused_with_the_attribute_named() {
    let changed = |from, to| document("").replace(from, to);
    for (text, mentions) in [
        (changed(r#""1.0""#, r#""0.3""#), "`specversion`"),
        (changed(r#""1.0""#, "1.0"), "`specversion`"),
        (changed(r#""specversion":"1.0","#, ""), "`specversion` is missing"),
        (changed(r#""1""#, "null"), "`id` is missing"),
        (changed(r#""1""#, "{}"), "`id` must be a string"),
        (changed("/shop", ""), "`source` must not be empty"),
        (changed("placed", r"a\u0000"), "`type`"),
        (document(r#""id":"2""#), "`id` is given twice"),
        (document(r#""x":1,"x":2"#), "`x` is given twice"),
        (document(r#""data":1,"data":2"#), "`data` is given twice"),
        (document(r#""time":"2025-01-01T00:00:00""#), "`time`"),
        (document(r#""time":"2025-02-30T00:00:00Z""#), "`time`"),
        (document(r#""time":"2025-01-01T00:00:00+24:00""#), "`time`"),
        (document(r#""time":1735689600"#), "`time`"),
        (document(r#""expirytime":"soon""#), "`expirytime`"),
        (document(r#""x":{"a":1}"#), "`x`"),
        (document(r#""x":"\ud800""#), "`x`"),
        (document(r#""a b":1"#), "`a b`"),
        (document(r#""data":1,"data_base64":"aGk=""#), "`data_base64`"),
        (document(r#""data_base64":"a*k=""#), "`data_base64`"),
        (document(r#""data_base64":1234"#), "`data_base64`"),
        (document(r#""data":[1,]"#), "malformed"),
        (document(r#""x":1,"#), "malformed"),
        (document("\"x\":\"a\tb\""), "malformed"),
        (document("") + "x", "malformed"),
        ("[]".to_owned(), "JSON object"),
    ] {
        assert_refused(json::from_slice(text.as_bytes()), InvalidEnvelope, mentions);
        assert_refused(strictly(text), InvalidEnvelope, mentions);
    }
    assert_refused(json::from_slice(b"{\"id\":\"\xff\"}"), InvalidEnvelope, "not UTF-8 at byte 7");
}

#[test]
fn limits_are_named() {
    let read = |members: String| json::from_slice(document(&members).as_bytes());
    let nested = |depth: usize| format!(r#""data":{}"[[[\"["{}"#, "[".repeat(depth), "]".repeat(depth));
    read(nested(128)).unwrap();
    assert_refused(read(nested(129)), TooLarge, "128 levels");
    assert_refused(read(nested(100_000)), TooLarge, "128 levels");
    assert_refused(read(format!(r#""x":"{}""#, "a".repeat(64 * 1024))), TooLarge, "64 KiB");
    assert_refused(read(format!(r#""data":"{}""#, "a".repeat(16 << 20))), TooLarge, "16 MiB");
}

#[test]
fn a_batch_names_the_event_that_is_refused() {
    let batch = format!("[{},{}]", document(""), document(r#""time":"x""#));
    assert_refused(json::batch_from_slice(batch.as_bytes()), InvalidEnvelope, "event 2: attribute `time`");
    assert_refused(json::batch_from_slice(document("").as_bytes()), InvalidEnvelope, "JSON array");
}

#[test]
fn data_is_a_slice_of_a_shared_document() {
    let text = Bytes::from(document(r#""data":[1]"#));
    assert!(text.as_ptr_range().contains(&json::from_bytes(&text).unwrap().data().unwrap().as_ptr()));
}

#[test]
fn renamed_extensions_are_written_under_one_name_and_read_under_both() {
    let table = r#"{"partitionkey":"xihankey","correlationid":"xihancorrelation","tenant":"xihantenant",
        "principal":"xihanprincipal","locale":"xihanlocale"}"#;
    let format = Format::new().names(serde_json::from_str(table).unwrap());
    let usual = r#""partitionkey":"k","correlationid":"c","tenant":"t","principal":"p","locale":"l""#;
    let theirs = r#""xihankey":"k","xihancorrelation":"c","xihantenant":"t","xihanprincipal":"p","xihanlocale":"l""#;
    let mut out = Vec::new();
    format.write(&event(usual), &mut out).unwrap();
    assert_eq!(out, document(theirs).as_bytes());
    for members in [usual, theirs] {
        assert_eq!(format.read(document(members).as_bytes()).unwrap(), event(usual));
    }

    let both = r#""tenant":"a","xihantenant":"b""#;
    assert_refused(format.read(document(both).as_bytes()), InvalidEnvelope, "given twice");
    assert_refused(format.write_batch(&[event(""), event(both)], &mut out), InvalidEnvelope, "`xihantenant`");
    assert_eq!(out, document(theirs).as_bytes());
}

#[test]
fn a_new_name_must_be_valid_and_free() {
    let names = ExtensionNames::new().rename("locale", "language").unwrap();
    for (usual, wire) in [("id", "x"), ("other", "x"), ("tenant", "X"), ("tenant", "data"), ("tenant", "language")] {
        assert_refused(names.clone().rename(usual, wire), InvalidConfiguration, "cannot rename");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn a_valid_event_keeps_every_member(event in valid_event()) {
        let envelope = strictly(format!("{event:#}")).unwrap();
        prop_assert_eq!(serde_json::from_str::<serde_json::Value>(&written(&envelope)).unwrap(), event);
    }

    #[test]
    fn a_time_in_utc_is_read_as_jiff_reads_it(
        text in "[0-8][0-9]{3}-[01][0-9]-[0-3][0-9][Tt][0-2][0-9]:[0-6][0-9]:[0-6][0-9](\\.[0-9]{1,9})?[Zz]",
    ) {
        let read = strictly(document(&format!(r#""time":"{text}""#)));
        prop_assert_eq!(read.ok().and_then(|envelope| envelope.time()), text.parse().ok());
    }

    #[test]
    fn a_batch_survives(envelopes in vec(envelope(), 0..3)) {
        prop_assert_eq!(Format::new().strict(true).read_batch(&json::batch_to_vec(&envelopes)).unwrap(), envelopes);
    }

    #[test]
    fn data_is_accepted_exactly_when_serde_json_accepts_it(pieces in vec(select(JSON_PIECES), 1..6), open in 0..3_usize) {
        let data = ["", "[", r#"{"a":"#][open].to_owned() + &pieces.concat() + ["", "]", "}"][open];
        let read = json::from_slice(document(&format!(r#""data":{data}"#)).as_bytes());
        let expected = serde_json::from_str::<&RawValue>(&data).ok().map(|value| value.get().as_bytes());
        prop_assert_eq!(read.as_ref().ok().and_then(Envelope::data).map(|data| &data[..]), expected, "{}", data);
    }

    #[test]
    fn a_damaged_event_is_refused_or_survives(envelope in envelope(), edits in edits()) {
        let text = damage(json::to_vec(&envelope), &edits);
        match json::from_slice(&text) {
            Ok(read) => {
                prop_assert!(serde_json::from_slice::<&RawValue>(&text).is_ok());
                prop_assert_eq!(json::from_slice(&json::to_vec(&read)).unwrap(), read);
            }
            Err(_) => prop_assert!(strictly(text).is_err()),
        }
    }
}
