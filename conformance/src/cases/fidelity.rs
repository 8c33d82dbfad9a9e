use std::collections::BTreeMap;

use messaging_core::{Address, Bytes, Envelope, HeaderValue, InstanceId, Timestamp, Uuid};

use crate::case::cases;
use crate::finding::{Checked, Stop, ensure, same};
use crate::lab::Lab;

cases! {
    attributes_survive_the_round_trip: "Every CloudEvents attribute arrives as it was sent.",
    relative_schema_is_tolerated: "An event from elsewhere whose schema is no absolute URI arrives as it was.",
    extensions_survive_the_round_trip: "Every extension arrives with its canonical text, and none is added.",
    headers_survive_the_round_trip: "Headers keep their types, their null entries and the case of their keys.",
    payloads_survive_the_round_trip: "Data arrives byte for byte, whether it is absent, empty, binary or JSON.",
    long_metadata_survives: "Long ids, keys, subjects and headers arrive whole.",
    largest_message_survives: "A message of the largest declared size is accepted and arrives whole.",
}

/// Compares all that a handler can see. A binding may carry an extension as text, so its type is left out.
pub(super) fn same_envelope(actual: Option<&Envelope>, sent: &Envelope) -> Checked {
    let actual = actual.ok_or_else(|| Stop::broken(format!("{} is readable", sent.id()), "it is no envelope"))?;
    same("the attributes", attributes(actual), attributes(sent))?;
    same("the headers", actual.headers().decode()?, sent.headers().decode()?)?;
    let length = |envelope: &Envelope| envelope.data().map(Bytes::len);
    same(&format!("the length of the data of {}", sent.id()), length(actual), length(sent))?;
    ensure(actual.data() == sent.data(), &format!("the data of {} is unchanged", sent.id()), "its bytes differ")
}

fn attributes(envelope: &Envelope) -> BTreeMap<&str, String> {
    let time = envelope.time().map(|time| time.to_string());
    let core = [
        ("id", Some(envelope.id())),
        ("source", Some(envelope.source())),
        ("type", Some(envelope.ty())),
        ("time", time.as_deref()),
        ("subject", envelope.subject()),
        ("datacontenttype", envelope.content_type()),
        ("dataschema", envelope.data_schema()),
    ];
    let core = core.into_iter().filter_map(|(name, value)| Some((name, value?.to_owned())));
    core.chain(envelope.extensions().map(|(name, value)| (name, value.to_string()))).collect()
}

async fn round_trip(lab: &Lab, sent: &[Envelope]) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish_all(sent.to_vec()).await?;
    let received = consumer.finish(&sent.iter().map(Envelope::id).collect::<Vec<_>>()).await?;
    sent.iter().try_for_each(|sent| same_envelope(received.iter().find(|other| other.id() == sent.id()), sent))
}

fn instant(text: &str) -> Checked<Timestamp> {
    text.parse().map_err(|error| Stop::broken("a valid time", format!("{error}")))
}

/// A message with every attribute set, and no key.
pub(super) fn ornate(lab: &Lab, id: &str) -> Checked<Envelope> {
    let mut envelope = lab.message(id)?;
    envelope.set_time(instant("2024-02-29T23:59:59.123456789Z")?)?;
    envelope.set_expiry(instant("2999-01-01T00:00:00.5Z")?)?;
    envelope.set_subject("Grüße, \"世界\" 100% 🦀")?;
    envelope.set_data_schema("https://example.com/schemas/probe?v=1#top")?;
    envelope.set_traceparent("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00")?;
    envelope.set_tracestate("a=1,b=2")?;
    envelope.set_baggage("user=J%C3%BCrgen;p=1,plan=free")?;
    envelope.set_correlation_id("conversation")?;
    envelope.set_causation_id("cause")?;
    envelope.set_tenant("Tenant One")?;
    envelope.set_principal("someone@example.com")?;
    envelope.set_locale("de-CH")?;
    envelope.set_reply_to(&Address::for_reply(lab.transport.scheme(), InstanceId::generate())?)?;
    envelope.set_extension("custom", "value")?;
    envelope.set_header("Header", 7)?;
    Ok(envelope)
}

async fn attributes_survive_the_round_trip(lab: &Lab) -> Checked {
    let mut keyed = ornate(lab, "an id with spaces, Ü and %41")?;
    keyed.set_key("Schlüssel ")?;
    round_trip(lab, &[keyed, ornate(lab, "unkeyed")?, lab.message("plain")?]).await
}

async fn relative_schema_is_tolerated(lab: &Lab) -> Checked {
    let event = br##"{"specversion":"1.0","id":"m","source":"/other","type":"t",
        "dataschema":"#v1","datacontenttype":"application/json","data":{}}"##;
    round_trip(lab, &[messaging_core::json::from_slice(event)?]).await
}

async fn extensions_survive_the_round_trip(lab: &Lab) -> Checked {
    let mut envelope = lab.message("m")?;
    envelope.set_extension("text", " padded, ünïcode ")?;
    envelope.set_extension("empty", "")?;
    envelope.set_extension("zeros", "007")?;
    envelope.set_extension("yes", true)?;
    envelope.set_extension("low32", i32::MIN)?;
    round_trip(lab, &[envelope]).await
}

async fn headers_survive_the_round_trip(lab: &Lab) -> Checked {
    let headers: [(&str, HeaderValue); 12] = [
        ("null", HeaderValue::Null),
        ("bool", false.into()),
        ("integer", i64::MIN.into()),
        ("float", (0.1 + 0.2).into()),
        ("text", "line\nbreak, NUL \0 and 🦀".into()),
        ("empty", "".into()),
        ("bytes", vec![0_u8, 255, 128].into()),
        ("uuid", Uuid::from_u128(0x0123_4567_89ab_cdef).into()),
        ("instant", instant("1999-12-31T23:59:59.999999999Z")?.into()),
        ("Case", 1.into()),
        ("case", 2.into()),
        ("CASE", "2".into()),
    ];
    let mut envelope = lab.message("m")?;
    headers.into_iter().try_for_each(|(key, value)| envelope.set_header(key, value))?;
    round_trip(lab, &[envelope]).await
}

async fn payloads_survive_the_round_trip(lab: &Lab) -> Checked {
    let payloads: [(&str, &str, Vec<u8>); 6] = [
        ("empty", "application/octet-stream", Vec::new()),
        ("binary", "application/octet-stream", (0..=255).collect()),
        ("text", "text/plain; charset=utf-8", "tab\t, NUL \0, ü\r\n".into()),
        ("json", "application/json", r#"{"b": 1.0,  "a": [1e400, "\u0000"], "a": null}"#.into()),
        ("null", "application/json", "null".into()),
        ("broken-json", "application/json", "{\"cut".into()),
    ];
    let mut sent = vec![lab.bare("absent")?];
    for (id, content_type, data) in payloads {
        let mut envelope = lab.bare(id)?;
        envelope.set_data(content_type, data.into())?;
        sent.push(envelope);
    }
    round_trip(lab, &sent).await
}

async fn long_metadata_survives(lab: &Lab) -> Checked {
    // Text that does not compress, since an index entry is measured after compression.
    let noise = |words| (0..words).map(|_| format!("{:016x}", Uuid::now_v7().as_u64_pair().1)).collect::<String>();
    let mut envelope = lab.keyed(&noise(250), &noise(250))?;
    envelope.set_subject(&noise(250))?;
    envelope.set_header("long", noise(1000))?;
    round_trip(lab, &[envelope]).await
}

async fn largest_message_survives(lab: &Lab) -> Checked {
    round_trip(lab, &[lab.sized("largest", lab.largest())?]).await
}
