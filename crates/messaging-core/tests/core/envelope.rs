use std::collections::BTreeMap;

use messaging_core::ErrorKind::{InvalidEnvelope, TooLarge};
use messaging_core::limits::{MAX_MESSAGE_BYTES, MAX_METADATA_BYTES};
use messaging_core::{Address, Bytes, ExtensionValue, Timestamp, Uuid, json};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::strategies::seeded;
use crate::{assert_refused, document, event, fresh, written};

#[test]
fn a_new_event_has_a_uuid_v7_of_its_time() {
    let envelope = fresh();
    let id: Uuid = envelope.id().parse().unwrap();
    let (seconds, _) = id.get_timestamp().unwrap().to_unix();
    assert_eq!((id.get_version_num(), seconds as i64), (7, envelope.time().unwrap().as_second()));
    assert_ne!(fresh().id(), envelope.id());
    assert_eq!((envelope.source(), envelope.ty(), envelope.data()), ("/shop", "placed", None));
}

#[test]
fn a_copy_can_get_another_source_and_type() {
    let original = fresh();
    let mut copy = original.clone();
    copy.set_source(&"/gateway".parse().unwrap()).unwrap();
    copy.set_type(&"forwarded".parse().unwrap()).unwrap();
    assert_eq!((copy.id(), copy.source(), copy.ty()), (original.id(), "/gateway", "forwarded"));
    assert_eq!((original.source(), original.ty()), ("/shop", "placed"));
}

#[test]
fn well_known_extensions_have_typed_accessors_and_fixed_names() {
    let (expiry, reply_to) = (Timestamp::UNIX_EPOCH, "memory://reply/a".parse::<Address>().unwrap());
    let mut envelope = event("");
    envelope.set_key("k").unwrap();
    envelope.set_traceparent("tp").unwrap();
    envelope.set_correlation_id("co").unwrap();
    envelope.set_causation_id("ca").unwrap();
    envelope.set_tenant("te").unwrap();
    envelope.set_tracestate("ts").unwrap();
    envelope.set_baggage("ba").unwrap();
    envelope.set_principal("pr").unwrap();
    envelope.set_locale("lo").unwrap();
    envelope.set_expiry(expiry).unwrap();
    envelope.set_reply_to(&reply_to).unwrap();
    let members = concat!(
        r#""partitionkey":"k","traceparent":"tp","correlationid":"co","causationid":"ca","tenant":"te","#,
        r#""tracestate":"ts","baggage":"ba","principal":"pr","locale":"lo","expirytime":"1970-01-01T00:00:00Z","#,
        r#""replyto":"memory://reply/a""#
    );
    assert_eq!(written(&envelope), document(members));

    let read = event(members);
    let texts = [read.key(), read.traceparent(), read.correlation_id(), read.causation_id(), read.tenant()];
    assert_eq!(texts, ["k", "tp", "co", "ca", "te"].map(Some));
    assert_eq!(
        [read.tracestate(), read.baggage(), read.principal(), read.locale()],
        ["ts", "ba", "pr", "lo"].map(Some)
    );
    assert_eq!((read.expiry(), read.reply_to()), (Some(expiry), Some(reply_to)));
}

#[test]
fn extensions_keep_their_types() {
    let envelope = event(r#""b":true,"i":-7,"n":1.50,"s":"7","tenant":"acme""#);
    let expected = [
        ("tenant", ExtensionValue::String("acme")),
        ("b", ExtensionValue::Boolean(true)),
        ("i", ExtensionValue::Integer(-7)),
        ("n", ExtensionValue::Number("1.50")),
        ("s", ExtensionValue::String("7")),
    ];
    assert_eq!(envelope.extensions().collect::<Vec<_>>(), expected);
    assert_eq!((envelope.extension("s").unwrap().as_i64(), envelope.extension("id")), (Some(7), None));
    let values = [ExtensionValue::Boolean(true), ExtensionValue::String("false"), ExtensionValue::String("1")];
    assert_eq!(values.map(ExtensionValue::as_bool), [Some(true), Some(false), None]);
}

#[test]
fn setters_refuse_what_the_spec_does_and_change_nothing() {
    let mut envelope = event("");
    for (outcome, attribute) in [
        (envelope.set_id(""), "`id`"),
        (envelope.set_key(""), "`partitionkey`"),
        (envelope.set_subject("a\nb"), "`subject`"),
        (envelope.set_tenant("\u{ffff}"), "`tenant`"),
        (envelope.set_data_schema("relative"), "`dataschema`"),
        (envelope.set_data("json", Bytes::new()), "`datacontenttype`"),
        (envelope.set_time(Timestamp::MIN), "`time`"),
        (envelope.set_expiry(Timestamp::MIN), "`expirytime`"),
        (envelope.set_extension("expirytime", "soon"), "`expirytime`"),
        (envelope.set_extension("tenant_id", "a"), "`tenant_id`"),
        (envelope.set_extension("data", "a"), "`data`"),
        (envelope.set_extension("subject", "a"), "`subject`"),
        (envelope.set_extension("wide", 1_i64 << 31), "`wide`"),
        (envelope.set_extension("odd", ExtensionValue::Number("+1")), "`odd`"),
    ] {
        assert_refused(outcome, InvalidEnvelope, attribute);
    }
    assert_eq!(envelope, event(""));
}

#[test]
fn a_changed_clone_leaves_the_original_and_shares_its_data() {
    let original = event(r#""data":[1]"#);
    let mut clone = original.clone();
    clone.set_tenant("acme").unwrap();
    assert_eq!((original.tenant(), clone.tenant()), (None, Some("acme")));
    assert_eq!(original.data().unwrap().as_ptr(), clone.data().unwrap().as_ptr());
}

#[test]
fn attributes_and_headers_share_one_limit() {
    let mut envelope = event("");
    envelope.set_subject(&"s".repeat(MAX_METADATA_BYTES - envelope.size())).unwrap();
    assert_refused(envelope.set_tenant("a"), TooLarge, "64 KiB");
    assert_refused(envelope.set_extension("a", "a"), TooLarge, "64 KiB");
    assert_refused(envelope.set_header("a", "a"), TooLarge, "64 KiB");
    assert_eq!(json::from_slice(written(&envelope).as_bytes()).unwrap(), envelope);
}

#[test]
fn the_message_limit_is_the_smaller_of_ours_and_the_transports() {
    let mut envelope = event(r#""datacontenttype":"a/b""#);
    let room = Bytes::from(vec![0; MAX_MESSAGE_BYTES - envelope.size() + 1]);
    envelope.set_data("a/b", room.slice(1..)).unwrap();
    envelope.check_limits(usize::MAX).unwrap();
    assert_refused(envelope.check_limits(1000), TooLarge, "limit of 1000 bytes");
    envelope.set_data("a/b", room).unwrap();
    assert_refused(envelope.check_limits(usize::MAX), TooLarge, "16 MiB");
}

#[test]
fn debug_shows_no_payload_or_values() {
    let mut envelope = event(r#""principal":"secret","data":"secret""#);
    envelope.set_header("token", "secret").unwrap();
    let shown = format!("{envelope:?}");
    assert!(shown.contains("token") && shown.contains("principal") && !shown.contains("secret"), "{shown}");
}

proptest! {
    #![proptest_config(seeded())]

    /// The sizes take the text from inline storage to the heap, through compaction, and up to the limit.
    #[test]
    fn extensions_behave_as_a_map(
        steps in vec((select(vec!["tenant", "locale", "a", "b", "c"]), select(vec![0, 1, 100, 25_000])), 0..12),
    ) {
        let (mut envelope, mut model) = (fresh(), BTreeMap::new());
        for ((name, size), letter) in steps.into_iter().zip('a'..) {
            let value = letter.to_string().repeat(size);
            if size == 0 {
                envelope.remove_extension(name);
                model.remove(name);
            } else if envelope.set_extension(name, &value).is_ok() {
                model.insert(name, value);
            } else {
                prop_assert!(envelope.size() + size > MAX_METADATA_BYTES);
            }
        }
        let held: BTreeMap<_, _> = envelope.extensions().map(|(name, value)| (name, value.to_string())).collect();
        prop_assert_eq!((held, envelope.ty()), (model, "placed"));
    }
}
