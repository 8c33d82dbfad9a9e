use http::{HeaderMap, HeaderValue};
use messaging_core::ErrorKind::InvalidEnvelope;
use messaging_core::http::HttpBinding;
use messaging_core::{Bytes, json};
use proptest::prelude::*;

use crate::binary::assert_same_as_strings;
use crate::strategies::{envelope, seeded};
use crate::{assert_refused, event};

#[test]
fn values_are_percent_encoded() {
    // The example of the HTTP binding, followed by the other characters that it escapes.
    let (headers, _) = HttpBinding::new().write(&event(r#""subject":"Euro € 😀\"%\r\n""#)).unwrap();
    assert_eq!(headers["ce-subject"], "Euro%20%E2%82%AC%20%F0%9F%98%80%22%25%0D%0A");
}

#[test]
fn quoted_and_unencoded_values_are_read() {
    let (mut headers, body) = HttpBinding::new().write(&event("")).unwrap();
    for (sent, meant) in [(r#""a \"b\" %e2%82%ac""#, "a \"b\" €"), ("100% é", "100% é")] {
        headers.insert("ce-subject", HeaderValue::from_bytes(sent.as_bytes()).unwrap());
        assert_eq!(HttpBinding::new().read(&headers, &body).unwrap().subject(), Some(meant));
    }
    headers.insert("ce-subject", "%C0%A0".parse().unwrap());
    assert_refused(HttpBinding::new().read(&headers, &body), InvalidEnvelope, "`subject` is not UTF-8");
}

#[test]
fn a_content_type_that_was_tolerated_is_forwarded() {
    let envelope = event(r#""datacontenttype":"text/plain; name=é","data":"a""#);
    let (headers, body) = HttpBinding::new().write(&envelope).unwrap();
    assert_eq!(HttpBinding::new().read(&headers, &body).unwrap(), envelope);
}

#[test]
fn a_batch_or_one_event_is_read_as_a_batch() {
    let (binding, events) = (HttpBinding::new(), [event(""), event(r#""x":"y""#)]);
    let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, json::BATCH_CONTENT_TYPE.parse().unwrap())]);
    assert_eq!(binding.read_batch(&headers, &json::batch_to_vec(&events).into()).unwrap(), events);
    let (headers, body) = binding.write(&events[1]).unwrap();
    assert_eq!(binding.read_batch(&headers, &body).unwrap(), events[1..]);
}

#[test]
fn what_http_cannot_carry_is_refused() {
    assert_refused(HttpBinding::new().write(&event(r#""Zone":1,"zone":2"#)), InvalidEnvelope, "only in case");
    assert_refused(HttpBinding::new().read(&HeaderMap::new(), &Bytes::new()), InvalidEnvelope, "no CloudEvent");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn envelopes_survive(envelope in envelope()) {
        let (headers, body) = HttpBinding::new().write(&envelope).unwrap();
        assert_same_as_strings(&HttpBinding::new().strict(true).read(&headers, &body).unwrap(), &envelope);
    }
}
