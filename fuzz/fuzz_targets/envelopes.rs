#![no_main]

use messaging_core::binary::Binding;
use messaging_core::{Bytes, ErrorKind, json};
use messaging_fuzz::assert_forwardable;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let tolerant = json::from_slice(input);
    if let Ok(strict) = json::Format::new().strict(true).read(input) {
        assert_eq!(tolerant.as_ref().ok(), Some(&strict));
    }
    tolerant.iter().chain(json::batch_from_slice(input).iter().flatten()).for_each(assert_forwardable);

    assert_scanned_as_by_serde_json(input, tolerant.is_ok());

    // The same input as a message in binary mode: a content type, a body and `name=value` pairs, a line each.
    let mut lines = input.split(|&byte| byte == b'\n');
    let content_type = lines.next().and_then(|line| str::from_utf8(line).ok());
    let body = Bytes::copy_from_slice(lines.next().unwrap_or_default());
    let pairs = lines.filter_map(|line| str::from_utf8(line).ok()?.split_once('='));
    if let Ok(Some(envelope)) = Binding::new("ce-").read(content_type, pairs, &body) {
        assert_forwardable(&envelope);
    }
});

/// Nothing malformed is accepted, and whatever is well formed passes through as data.
fn assert_scanned_as_by_serde_json(input: &[u8], accepted: bool) {
    let input = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    let Ok(value) = serde_json::from_slice::<&RawValue>(input) else { return assert!(!accepted) };
    let event = [br#"{"specversion":"1.0","id":"1","source":"/s","type":"t","data":"#, input, b"}"].concat();
    match json::from_slice(&event) {
        Ok(envelope) => assert_eq!(envelope.data().unwrap(), value.get()),
        Err(error) => assert_eq!(error.kind(), ErrorKind::TooLarge),
    }
}
