use std::collections::BTreeMap;

use messaging_core::ErrorKind::{InvalidEnvelope, TooLarge};
use messaging_core::{Bytes, HeaderValue, Headers, Timestamp, Uuid};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::assert_refused;
use crate::strategies::{damage, edits, header_value, seeded};

const GOLDEN: &[u8] = b"\x01\x08\0\0\0\
    \x01\0\0\0n\x00\
    \x01\0\0\0b\x01\x01\
    \x01\0\0\0i\x02\xfe\xff\xff\xff\xff\xff\xff\xff\
    \x01\0\0\0f\x03\0\0\0\0\0\0\xf8\x3f\
    \x01\0\0\0s\x04\x02\0\0\0\xc3\xa9\
    \x01\0\0\0y\x05\x02\0\0\0\0\xff\
    \x01\0\0\0u\x06\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff\
    \x01\0\0\0t\x07\x00\x01\0\0\0\0\0\0\x07\0\0\0";

fn block(bytes: &[u8]) -> Headers {
    Headers::from_bytes(Bytes::copy_from_slice(bytes))
}

#[test]
fn golden_bytes_pin_every_type() {
    let entries: Vec<(&str, HeaderValue)> = vec![
        ("n", HeaderValue::Null),
        ("b", true.into()),
        ("i", (-2).into()),
        ("f", 1.5.into()),
        ("s", "é".into()),
        ("y", vec![0, 255].into()),
        ("u", Uuid::from_u128(0x0011_2233_4455_6677_8899_aabb_ccdd_eeff).into()),
        ("t", Timestamp::new(256, 7).unwrap().into()),
    ];
    let mut headers = Headers::new();
    entries.iter().for_each(|(key, value)| headers.insert(key, value.clone()).unwrap());
    assert_eq!(headers.as_bytes(), GOLDEN);
    assert_eq!(block(GOLDEN).decode().unwrap(), entries);
}

#[test]
fn keys_are_case_sensitive_and_null_is_not_missing() {
    let headers = block(GOLDEN);
    assert_eq!((headers.get("n"), headers.get("N")), (Some(HeaderValue::Null), None));
}

#[test]
fn reading_a_string_allocates_nothing() {
    let headers = block(GOLDEN);
    let mut found = [None; 4];
    let allocations =
        allocation_counter::measure(|| found = ["s", "missing", "y", "n"].map(|key| headers.get_str(key)));
    assert_eq!((found, allocations.count_total), ([Some("é"), None, None, None], 0));
}

#[test]
fn a_truncated_block_has_no_strings_and_does_not_decode() {
    for length in 1..GOLDEN.len() {
        let headers = block(&GOLDEN[..length]);
        assert_eq!(headers.get_str("s"), None);
        assert_refused(headers.decode(), InvalidEnvelope, "truncated");
    }
}

#[test]
fn a_block_of_an_unknown_version_is_unreadable_but_forwarded() {
    let mut headers = block(&[&[2], &GOLDEN[1..]].concat());
    assert_eq!(headers.get_str("s"), None);
    assert_refused(headers.decode(), InvalidEnvelope, "unknown version 2");
    assert_refused(headers.insert("a", 1), InvalidEnvelope, "unknown version 2");

    let mut envelope = crate::fresh();
    envelope.set_headers(headers.clone()).unwrap();
    assert_eq!(messaging_core::json::from_slice(crate::written(&envelope).as_bytes()).unwrap().headers(), &headers);
}

#[test]
fn no_length_is_trusted_with_an_allocation() {
    let claims: [&[u8]; 4] = [
        b"\x01\xff\xff\xff\x7f",
        b"\x01\xff\xff\xff\xff",
        b"\x01\x01\0\0\0\xff\xff\xff\x7fk",
        b"\x01\x01\0\0\0\x01\0\0\0k\x05\xff\xff\xff\x7f",
    ];
    for headers in claims.map(block) {
        assert!(allocation_counter::measure(|| assert!(headers.decode().is_err())).bytes_total < 1024);
    }
}

#[test]
fn reserved_keys_are_refused() {
    for key in ["", "id", "data", "specversion", "tenant", "messageheaders", "ce-x", "CE_x", "cloudEvents:x"] {
        assert_refused(Headers::new().insert(key, 1), InvalidEnvelope, "reserved");
    }
}

#[test]
fn a_header_over_the_limit_changes_nothing() {
    let mut headers = block(GOLDEN);
    assert_refused(headers.insert("s", vec![0; 64 * 1024]), TooLarge, "64 KiB");
    assert_eq!(headers.as_bytes(), GOLDEN);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn headers_behave_as_a_map(steps in vec(("[aAé]{1,2}", proptest::option::of(header_value())), 0..12)) {
        let (mut headers, mut model) = (Headers::new(), BTreeMap::new());
        for (key, value) in &steps {
            match value {
                Some(value) => (headers.insert(key, value.clone()).unwrap(), model.insert(key.as_str(), value.clone())),
                None => (headers.remove(key).unwrap(), model.remove(key.as_str())),
            };
            prop_assert_eq!(&headers.get(key), value);
        }
        let mut entries = headers.decode().unwrap();
        entries.sort_by_key(|(key, _)| *key);
        prop_assert_eq!(headers.is_empty(), model.is_empty());
        prop_assert_eq!(entries, Vec::from_iter(model));
    }

    #[test]
    fn one_key_of_a_damaged_block_agrees_with_the_whole(edits in edits()) {
        let headers = block(&damage(GOLDEN.to_vec(), &edits));
        let one = headers.get_str("s").map(HeaderValue::from);
        if let Ok(entries) = headers.decode() {
            let last = entries.into_iter().rfind(|(key, _)| *key == "s").map(|(_, value)| value);
            prop_assert_eq!(one, last.filter(|value| matches!(value, HeaderValue::String(_))));
        }
    }
}
