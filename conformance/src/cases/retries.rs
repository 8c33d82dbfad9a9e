use std::time::Duration;

use messaging_ports::{Cause, DeadReason};
use tokio::time::Instant;

use super::fidelity::{ornate, same_envelope};
use super::scheduling::not_before;
use crate::case::cases;
use crate::finding::{Checked, ensure, same};
use crate::lab::{HOUR, Lab, failed, numbered};

cases! {
    retry_waits_and_counts: "A retried message returns unchanged, no sooner than its delay, with one more failure.",
    retry_holds_up_nobody: "A message that waits for a retry delays no other, nor a shorter retry.",
    retry_outlives_its_consumer: "A retry that is waiting goes to the next consumer, with its count.",
    many_redeliveries_lose_nothing: "No limit of the broker's own drops a message that keeps coming back.",
    dead_letter_keeps_message_and_reason [Admin]: "A dead letter has the message as it was sent, the reason and the history.",
    largest_message_can_die [Admin]: "The largest message can be retried, and with a huge error text still die.",
}

async fn retry_waits_and_counts(lab: &Lab) -> Checked {
    let (consumer, sent) = (lab.subscribe("a").await?, ornate(lab, "m")?);
    lab.publish_all([sent.clone()]).await?;
    let mut delivery = consumer.hold("m").await?;
    for (failures, delay) in (1..).zip([700, 0, 150].map(Duration::from_millis)) {
        let asked = Instant::now();
        delivery.lease.retry(delay);
        consumer.settle().await?;
        delivery = consumer.hold("m").await?;
        not_before(asked, delay)?;
        same("the failures", delivery.lease.history().failures, failures)?;
        same_envelope(delivery.body.envelope(), &sent)?;
    }
    Ok(())
}

async fn retry_holds_up_nobody(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    for (id, delay) in [("slow", HOUR), ("quick", Duration::from_millis(100))] {
        lab.publish(&[id]).await?;
        consumer.hold(id).await?.lease.retry(delay);
        consumer.settle().await?;
    }
    consumer.finish(&["quick"]).await?;
    lab.publish(&numbered(20)).await?;
    consumer.finish(&numbered(20)).await.map(drop)
}

async fn retry_outlives_its_consumer(lab: &Lab) -> Checked {
    let (first, delay) = (lab.open_apart(&lab.shared("a")?).await?, Duration::from_millis(700));
    lab.publish(&["m"]).await?;
    let delivery = first.hold("m").await?;
    let asked = Instant::now();
    delivery.lease.retry(delay);
    first.close().await?;
    let again = lab.subscribe("a").await?.hold("m").await?;
    not_before(asked, delay)?;
    same("the failures", again.lease.history().failures, 1)
}

async fn many_redeliveries_lose_nothing(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish(&["m"]).await?;
    // RabbitMQ's limit is 20.
    for _ in 0..25 {
        consumer.hold("m").await?.lease.release();
        consumer.settle().await?;
    }
    consumer.finish(&["m"]).await.map(drop)
}

async fn dead_letter_keeps_message_and_reason(lab: &Lab) -> Checked {
    let (consumer, sent) = (lab.subscribe("a").await?, ornate(lab, "m")?);
    let reason = DeadReason::new(Cause::Undecodable, "a \"reason\", with ünïcode");
    lab.publish_all([sent.clone()]).await?;
    consumer.hold("m").await?.lease.retry(Duration::ZERO);
    consumer.settle().await?;
    consumer.hold("m").await?.lease.dead_letter(reason.clone());
    consumer.settle().await?;

    let letter = &lab.dead_letters(&lab.dead_of("a")?, 1).await?[0];
    same_envelope(letter.body.envelope(), &sent)?;
    same("the queue", (&letter.topic, &letter.subscriber), (&lab.topic, &lab.subscriber("a")?))?;
    same("the reason", &letter.reason, &reason)?;
    same("the failures", letter.history.failures, 1)?;
    let age = messaging_core::Timestamp::now().duration_since(letter.at).unsigned_abs();
    ensure(age < HOUR / 6, "its time is about now", letter.at)
}

async fn largest_message_can_die(lab: &Lab) -> Checked {
    let (consumer, sent) = (lab.subscribe("a").await?, lab.sized("m", lab.largest())?);
    lab.publish_all([sent.clone()]).await?;
    consumer.hold("m").await?.lease.retry(Duration::ZERO);
    consumer.settle().await?;
    consumer.hold("m").await?.lease.dead_letter(failed(&"é\0".repeat(350_000)));
    consumer.settle().await?;
    same_envelope(lab.dead_letters(&lab.dead_of("a")?, 1).await?[0].body.envelope(), &sent)
}
