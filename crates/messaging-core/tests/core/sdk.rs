//! Round trips with cloudevents-sdk, which shares no code with this crate.

use cloudevents::{AttributesReader, Data, Event, EventBuilder, EventBuilderV10};
use messaging_core::binary::ContentMode;
use messaging_core::http::HttpBinding;
use messaging_core::{ExtensionValue, json};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::strategies::{envelope, seeded};

fn their_events() -> [Event; 4] {
    let builder = || {
        EventBuilderV10::new()
            .id("1")
            .source("https://example.com/shop")
            .ty("com.example.placed")
            .subject("ada")
            .time("2025-01-01T00:00:00.123456789Z")
            .extension("tenant", "acme")
    };
    [
        builder(),
        builder().data_with_schema("application/json", "urn:schema", serde_json::json!({ "a": [1, "é"] })),
        builder().data("text/xml", "<a/>".to_owned()),
        builder().data("application/octet-stream", vec![0_u8, 255]),
    ]
    .map(|builder| builder.build().unwrap())
}

fn data_bytes(event: &Event) -> Option<Vec<u8>> {
    event.data().map(|data| match data {
        Data::Binary(bytes) => bytes.clone(),
        Data::String(text) => text.clone().into(),
        Data::Json(value) => value.to_string().into(),
    })
}

#[test]
fn their_structured_events_come_back_unchanged() {
    for mut theirs in their_events() {
        theirs.set_extension("count", 7);
        theirs.set_extension("urgent", true);
        let ours = json::Format::new().strict(true).read(&serde_json::to_vec(&theirs).unwrap()).unwrap();
        assert_eq!((ours.time().unwrap().subsec_nanosecond(), ours.tenant()), (123_456_789, Some("acme")));
        assert_eq!(ours.extension("count"), Some(ExtensionValue::Integer(7)));
        assert_eq!(ours.data().map(|data| data.to_vec()), data_bytes(&theirs));
        assert_eq!(serde_json::from_slice::<Event>(&json::to_vec(&ours)).unwrap(), theirs);
    }
}

#[test]
fn their_http_messages_come_back_unchanged_in_both_modes() {
    for theirs in their_events() {
        let (parts, body) = http::Request::<Option<Vec<u8>>>::try_from(theirs.clone()).unwrap().into_parts();
        let ours = HttpBinding::new().read(&parts.headers, &body.unwrap_or_default().into()).unwrap();
        for mode in [ContentMode::Binary, ContentMode::Structured] {
            let (headers, body) = HttpBinding::new().mode(mode).write(&ours).unwrap();
            let back = cloudevents::binding::http::to_event(&headers, body.into()).unwrap();
            assert_eq!(back.iter().collect::<Vec<_>>(), theirs.iter().collect::<Vec<_>>());
            assert_eq!(data_bytes(&back), data_bytes(&theirs));
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn our_batches_come_back_unchanged(ours in vec(envelope(), 1..3)) {
        let theirs: Vec<Event> = serde_json::from_slice(&json::batch_to_vec(&ours)).unwrap();
        prop_assert_eq!((theirs[0].id(), theirs[0].subject()), (ours[0].id(), ours[0].subject()));
        prop_assert_eq!(json::batch_from_slice(&serde_json::to_vec(&theirs).unwrap()).unwrap(), ours);
    }
}
