//! What is written to Kafka, and what can be read from it.

use std::time::Duration;

use anyhow::{Context, Result};
use messaging_core::{Envelope, ErrorKind};
use messaging_kafka::TOMBSTONE_TYPE;
use messaging_ports::{Attach, Body, Cause, DeadReason, Transport};
use rdkafka::Message;

use crate::outsider::{Raw, header};
use crate::rig::{Rig, event, id_of, take};

pub(crate) async fn keys_are_partitioned_as_in_java() -> Result<()> {
    // From the murmur2 test of the Java client.
    let hashes = [("21", -973_932_308), ("foobar", -790_332_482), ("a-little-bit-long-string", -985_981_536)];
    let rig = Rig::start("partitions=7").await?;
    rig.publish(hashes.map(|(key, _)| event(key, Some(key)))).await?;
    for (key, hash) in hashes {
        let records = rig.outsider.read(rig.topic.as_str(), (hash & i32::MAX) % 7)?;
        let record = records.iter().find(|record| record.key() == Some(key.as_bytes())).context(key)?;
        assert_eq!([header(record, "ce_id"), header(record, "ce_partitionkey")], [Some(key); 2]);
    }
    Ok(())
}

pub(crate) async fn every_prefix_is_read() -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    let consumer = rig.open().await?;
    for prefix in ["ce_", "cloudEvents_", "cloudEvents:"] {
        let [version, id, source, ty] = ["specversion", "id", "source", "type"].map(|name| format!("{prefix}{name}"));
        let headers = &[(&*version, "1.0"), (&id, prefix), (&source, "/other"), (&ty, "com.example.order")];
        rig.outsider.write(rig.topic.as_str(), Raw { key: Some(b"anna"), value: Some(b"{}"), headers }).await?;
        let [delivery] = take(&*consumer).await?;
        assert_eq!((id_of(&delivery), delivery.body.envelope().and_then(Envelope::key)), (prefix, Some("anna")));
        delivery.lease.ack();
    }
    Ok(())
}

pub(crate) async fn a_plain_message_keeps_its_id() -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    let [source, group, dead] = ["Orders.V1", "Billing", "Failed"].map(|name| format!("{name}-{}", rig.topic));
    let mut spec = rig.spec();
    spec.attach = Some(Attach::default().source(&source).group(&group).dead_letters(&dead));
    spec.plain_type = Some("com.example.legacy".parse()?);
    let refusal = rig.transport.open(&spec).await.err().context("a missing source was accepted")?;
    assert!(refusal.is_permanent() && refusal.to_string().contains(&source), "{refusal}");

    rig.outsider.create_topic(&source, 1).await?;
    rig.outsider
        .write(&source, Raw { value: Some(b"{\"n\":1}"), headers: &[("trace", "7")], ..Raw::default() })
        .await?;
    let consumer = rig.transport.open(&spec).await?;
    let [first] = take(&*consumer).await?;
    let original = first.body.clone();
    assert_eq!(original.envelope().map(Envelope::ty), Some("com.example.legacy"));
    first.lease.retry(Duration::ZERO);
    consumer.settle().await?;
    assert_eq!(rig.outsider.committed(&group, &source), Some(1));

    let [retried] = take(&*consumer).await?;
    assert_eq!((&retried.body, retried.lease.history().failures), (&original, 1));
    retried.lease.dead_letter(DeadReason::new(Cause::Failed, "no such customer"));
    consumer.settle().await?;
    let copy = rig.outsider.read(&dead, 0)?.pop().context("no dead letter")?;
    assert_eq!([header(&copy, "trace"), header(&copy, "messaging-error")], [Some("7"), Some("no such customer")]);
    assert_eq!(rig.dead_letters().await?.pop().map(|letter| letter.body), Some(original.clone()));

    assert_eq!(rig.admin().redrive(&rig.filter()).await?, 1);
    let [redriven] = take(&*consumer).await?;
    assert_eq!((&redriven.body, redriven.lease.history().failures), (&original, 0));
    assert!(rig.dead_letters().await?.is_empty());
    assert_eq!(rig.outsider.ends(&dead, 0)?, (0, 1), "somebody else's topic was cut short");
    Ok(())
}

pub(crate) async fn tombstones_are_events_without_data() -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    let consumer = rig.open().await?;
    let headers = &[("ce_specversion", "1.0"), ("ce_id", "1"), ("ce_source", "/other"), ("ce_type", "deleted")];
    rig.outsider.write(rig.topic.as_str(), Raw { key: Some(b"anna"), value: None, headers }).await?;
    rig.outsider.write(rig.topic.as_str(), Raw { key: Some(&[0, 0xff]), ..Raw::default() }).await?;
    let expected = [("deleted", "anna"), (TOMBSTONE_TYPE, "AP8=")];
    for (delivery, (ty, key)) in take::<2>(&*consumer).await?.into_iter().zip(expected) {
        let event = delivery.body.envelope().context("a tombstone is unreadable")?;
        assert_eq!((event.ty(), event.key(), event.data()), (ty, Some(key), None));
        delivery.lease.dead_letter(DeadReason::new(Cause::UnknownType, "nobody wants it"));
    }
    consumer.close().await?;
    assert_eq!(rig.committed(), Some(2));
    let copies = rig.outsider.read(&rig.named(".dlq"), 0)?;
    assert_eq!(copies.iter().map(Message::payload).collect::<Vec<_>>(), [None, None]);
    Ok(())
}

pub(crate) async fn what_is_no_event_dies_intact() -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    let consumer = rig.open().await?;
    let broken = [("content-type", "application/cloudevents+json"), ("trace", "7")];
    for headers in [&broken[..], &broken[1..]] {
        rig.outsider.write(rig.topic.as_str(), Raw { key: None, value: Some(b"{\xff"), headers }).await?;
    }
    rig.publish([event("good", None)]).await?;
    let [first, second, good] = take(&*consumer).await?;
    assert_eq!(id_of(&good), "good");
    let bodies = [first, second].map(|delivery| {
        delivery.lease.dead_letter(DeadReason::new(Cause::Undecodable, "unreadable"));
        delivery.body
    });
    consumer.settle().await?;
    assert_eq!(rig.dead_letters().await?.into_iter().map(|letter| letter.body).collect::<Vec<_>>(), bodies);
    for body in bodies {
        let Body::Unreadable(found) = body else { anyhow::bail!("{body:?} was read") };
        assert!(found.bytes == b"{\xff"[..] && found.properties.contains(&("trace".into(), "7".into())));
    }
    Ok(())
}

pub(crate) async fn the_largest_message_can_fail_and_die() -> Result<()> {
    let rig = Rig::start("partitions=1&max_message_bytes=1100000").await?;
    let consumer = rig.open().await?;
    let sized = |size: usize| {
        let mut event = event("large", None);
        event.set_data("application/octet-stream", "".into())?;
        event.set_data("application/octet-stream", vec![7; size - event.size()].into()).map(|()| event)
    };
    let largest = rig.transport.capabilities().max_message_bytes();
    let receipts = rig.try_publish([sized(largest + 1)?, sized(largest)?]).await;
    let kinds: Vec<_> = receipts.iter().map(|receipt| Some(receipt.as_ref().err()?.error().kind())).collect();
    assert_eq!(kinds, [Some(ErrorKind::TooLarge), None], "{receipts:?}");

    let [first] = take(&*consumer).await?;
    first.lease.retry(Duration::ZERO);
    consumer.settle().await?;
    let [second] = take(&*consumer).await?;
    second.lease.dead_letter(DeadReason::new(Cause::Failed, &"e".repeat(1 << 20)));
    consumer.settle().await?;
    assert_eq!(rig.dead_letters().await?.pop().map(|letter| letter.body), Some(first.body));
    Ok(())
}
