use futures::future::try_join_all;
use messaging_core::{Destination, ErrorKind, Topic};
use messaging_ports::{Outgoing, Queue};

use crate::case::cases;
use crate::finding::{Checked, refused};
use crate::lab::{Lab, numbered};

cases! {
    each_message_gets_a_receipt: "A batch gets one receipt for each message, and each accepted one is delivered once.",
    empty_batch_touches_nothing: "An empty batch gets no receipts and delivers nothing.",
    publish_without_subscriber_accepted: "Publishing to a topic that has no subscriber is accepted.",
    oversized_message_is_refused_alone: "A message over the declared limit is refused for good, and its batch goes on.",
    overlapping_sends_all_arrive: "Sends may overlap, and none is lost.",
    repeated_id_is_not_dropped: "A transport does not deduplicate: a message that is accepted twice arrives twice.",
    dead_address_is_refused: "Only a verdict makes a dead letter.",
    topics_are_separate: "A message reaches only the queues of its own topic.",
}

async fn each_message_gets_a_receipt(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    let ids = numbered(600);
    lab.publish(&ids).await?;
    consumer.finish(&ids).await?;
    consumer.expect_nothing().await
}

async fn empty_batch_touches_nothing(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.receipts(&lab.everyone(), &[]).await?;
    consumer.expect_empty(lab).await
}

async fn publish_without_subscriber_accepted(lab: &Lab) -> Checked {
    lab.publish(&["plain"]).await?;
    lab.publish_keyed("k", &["keyed"]).await
}

async fn oversized_message_is_refused_alone(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    consumer.expect_empty(lab).await?;
    let mut batch = [lab.message("before")?, lab.sized("oversized", lab.largest() + 1)?, lab.message("after")?];
    batch.iter_mut().try_for_each(|envelope| envelope.set_key("k"))?;
    let receipts = lab.receipts(&lab.everyone(), &batch.map(Outgoing::from)).await?;
    receipts[0].clone()?;
    refused("the oversized message", receipts[1].clone(), ErrorKind::TooLarge)?;
    receipts[2].clone()?;
    consumer.finish(&["before", "after"]).await?;
    consumer.expect_nothing().await
}

async fn overlapping_sends_all_arrive(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    let ids = numbered(80);
    try_join_all(ids.chunks(5).map(|chunk| lab.publish(chunk))).await?;
    consumer.finish(&ids).await.map(drop)
}

async fn repeated_id_is_not_dropped(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish(&["twin", "twin"]).await?;
    consumer.finish(&["twin", "twin"]).await.map(drop)
}

async fn dead_address_is_refused(lab: &Lab) -> Checked {
    lab.declare("a").await?;
    let dead = Destination::Dead(lab.topic.clone(), lab.subscriber("a")?);
    refused("a send to a dead-letter address", lab.receipt(&dead, lab.message("m")?).await, ErrorKind::Unsupported)
}

async fn topics_are_separate(lab: &Lab) -> Checked {
    let longer = Topic::new(&format!("{}.more", lab.topic))?;
    let here = lab.subscribe("a").await?;
    let there = lab.open(&lab.spec(Queue::Shared(longer.clone(), lab.subscriber("a")?))).await?;
    lab.send_one(&Destination::Topic(longer), lab.message("there")?, None).await?;
    there.finish(&["there"]).await?;
    here.expect_empty(lab).await?;
    there.expect_nothing().await
}
