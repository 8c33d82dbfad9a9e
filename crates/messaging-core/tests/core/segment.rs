use messaging_core::ErrorKind::InvalidEnvelope;
use messaging_core::{Bytes, Envelope, Result, json, segment};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::strategies::{damage, edits, envelope, seeded};
use crate::{assert_refused, event, written};

/// Three records, which start on the lines that are indented least.
const GOLDEN: &[u8] = b"\x01\x03\0\0\0\
    \x1f\x1f\x00\x10\
        \x011\x05/shop\x06placed\x10application/json\x017\
        \x00\x01\0\0\0\0\0\0\x07\0\0\0\
        \x02\x02on\x00\x04true\x04zone\x01\x02eu\
        \x05\x01\0\0\0\0\
        \x02{}\
    \x63\xe1\xff\x0f\x06\
        \x011\x01s\x02tp\x02co\x02ca\x02te\x02ts\x02ba\x02pr\x02lo\x141970-01-02T00:00:00Z\x02re\x05urn:s\
        \x191970-01-01T01:00:00+01:00\
        \0\0\0\0\0\0\0\0\0\0\0\0\
        \x02hi\
    \x42\x09\x06\
        \x011\x03a/b\
        \x01x";

fn golden_events() -> [Envelope; 3] {
    [
        r#""datacontenttype":"application/json","partitionkey":7,"time":"1970-01-01T00:04:16.000000007Z",
           "zone":"eu","on":true,"messageheaders":"AQAAAAA=","data":{}"#,
        r#""subject":"s","traceparent":"tp","correlationid":"co","causationid":"ca","tenant":"te","tracestate":"ts",
           "baggage":"ba","principal":"pr","locale":"lo","expirytime":"1970-01-02T00:00:00Z","replyto":"re",
           "dataschema":"urn:s","time":"1970-01-01T01:00:00+01:00","data_base64":"aGk=""#,
        r#""datacontenttype":"a/b","data":"x""#,
    ]
    .map(event)
}

fn pack(envelopes: &[Envelope]) -> Vec<u8> {
    let mut packed = Vec::new();
    segment::pack(envelopes, &mut packed);
    packed
}

fn unpack(packed: &[u8]) -> Result<Vec<Envelope>> {
    segment::unpack(Bytes::copy_from_slice(packed))
}

#[test]
fn golden_bytes_pin_every_slot_and_flag() {
    assert_eq!(Bytes::from(pack(&golden_events())), Bytes::from(GOLDEN));
    assert_eq!(json::batch_to_vec(&unpack(GOLDEN).unwrap()), json::batch_to_vec(&golden_events()));
}

#[test]
fn packing_appends() {
    let mut out = b"kept".to_vec();
    segment::pack(&golden_events(), &mut out);
    assert_eq!(out, [b"kept", GOLDEN].concat());
}

#[test]
fn data_is_a_slice_of_the_segment() {
    let packed = Bytes::from(GOLDEN);
    let envelopes = segment::unpack(packed.clone()).unwrap();
    assert!(packed.as_ptr_range().contains(&envelopes[0].data().unwrap().as_ptr()));
}

#[test]
fn a_segment_that_is_cut_extended_or_newer_is_refused() {
    for length in 0..GOLDEN.len() {
        assert_refused(unpack(&GOLDEN[..length]), InvalidEnvelope, "truncated");
    }
    assert_refused(unpack(&[GOLDEN, &[0]].concat()), InvalidEnvelope, "damaged");
    assert_refused(unpack(&[&[2], &GOLDEN[1..]].concat()), InvalidEnvelope, "version 2");
}

#[test]
fn no_length_is_trusted_with_an_allocation() {
    let claims: [&[u8]; 3] = [
        b"\x01\xff\xff\xff\xff",
        b"\x01\x01\0\0\0\x02\x07\x00\x011\x01s\x01t\xff\xff\xff\xff\x0f",
        b"\x01\x01\0\0\0\x04\x07\x00\x011\x01s\x01t\xff\xff\xff\xff\x0f",
    ];
    for packed in claims {
        assert!(allocation_counter::measure(|| assert!(unpack(packed).is_err())).bytes_total < 1024);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn envelopes_survive(envelopes in vec(envelope(), 0..5)) {
        let unpacked = unpack(&pack(&envelopes)).unwrap();
        prop_assert_eq!(json::batch_to_vec(&unpacked), json::batch_to_vec(&envelopes));
        prop_assert_eq!(unpacked, envelopes);
    }

    #[test]
    fn a_damaged_segment_is_refused_or_holds_usable_events(edits in edits()) {
        for envelope in unpack(&damage(GOLDEN.to_vec(), &edits)).unwrap_or_default() {
            prop_assert_eq!(json::from_slice(written(&envelope).as_bytes()).unwrap(), envelope);
        }
    }
}
