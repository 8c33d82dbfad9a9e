use messaging_core::{Destination, ErrorKind, InstanceId};
use messaging_ports::Queue;

use super::fidelity::{ornate, same_envelope};
use crate::case::cases;
use crate::finding::{Checked, refused};
use crate::lab::Lab;

cases! {
    send_reaches_one_subscriber: "A message for one queue reaches that subscriber unchanged, and no other.",
    send_waits_for_an_absent_subscriber: "A queue without consumers keeps what is sent to it.",
    send_to_missing_queue_is_refused: "A send to a queue that does not exist is refused, and creates nothing.",
    send_keeps_key_order [KeyOrder]: "Messages that are sent to one queue with one key keep their order.",
    reply_reaches_its_instance: "A reply reaches the instance that it is addressed to, and no other.",
    reply_to_nobody_is_dropped: "A reply to an instance that has no reply queue is accepted and dropped.",
}

async fn send_reaches_one_subscriber(lab: &Lab) -> Checked {
    let (chosen, other) = (lab.subscribe("chosen").await?, lab.subscribe("other").await?);
    let sent = ornate(lab, "private")?;
    lab.send_one(&lab.only("chosen")?, sent.clone(), None).await?;
    same_envelope(chosen.finish(&["private"]).await?.first(), &sent)?;
    other.expect_empty(lab).await?;
    if lab.settings.starts_at_oldest {
        lab.subscribe("later").await?.finish(&["marker"]).await?;
    }
    Ok(())
}

async fn send_waits_for_an_absent_subscriber(lab: &Lab) -> Checked {
    lab.open_apart(&lab.shared("a")?).await?.close().await?;
    lab.send_one(&lab.only("a")?, lab.message("m")?, None).await?;
    lab.subscribe("a").await?.finish(&["m"]).await.map(drop)
}

async fn send_to_missing_queue_is_refused(lab: &Lab) -> Checked {
    let missing = lab.only("missing")?;
    refused("a send on an unknown topic", lab.receipt(&missing, lab.message("m")?).await, ErrorKind::NoSuchQueue)?;
    lab.declare("other").await?;
    refused("a send with a key", lab.receipt(&missing, lab.keyed("m", "k")?).await, ErrorKind::NoSuchQueue)?;
    let created = lab.subscribe("missing").await?;
    lab.send_one(&missing, lab.message("welcome")?, None).await?;
    created.finish(&["welcome"]).await?;
    created.expect_nothing().await
}

async fn send_keeps_key_order(lab: &Lab) -> Checked {
    let (consumer, ids) = (lab.subscribe("a").await?, ["first", "second", "third", "fourth"]);
    for id in ids {
        lab.send_one(&lab.only("a")?, lab.keyed(id, "k")?, None).await?;
    }
    consumer.finish_in_order(&ids).await
}

async fn reply_reaches_its_instance(lab: &Lab) -> Checked {
    let specs = [lab.spec(Queue::Replies), lab.spec(Queue::Replies)];
    let askers = [lab.open_apart(&specs[0]).await?, lab.open_apart(&specs[1]).await?];
    for (spec, asker) in specs.iter().zip(&askers) {
        let sent = ornate(lab, spec.instance.as_str())?;
        lab.send_one(&Destination::Reply(spec.instance.clone()), sent.clone(), None).await?;
        same_envelope(asker.finish(&[sent.id()]).await?.first(), &sent)?;
    }
    askers[0].expect_nothing().await
}

async fn reply_to_nobody_is_dropped(lab: &Lab) -> Checked {
    lab.send_one(&Destination::Reply(InstanceId::generate()), lab.message("stray")?, None).await?;
    let spec = lab.spec(Queue::Replies);
    let address = Destination::Reply(spec.instance.clone());
    lab.open(&spec).await?.close().await?;
    lab.send_one(&address, lab.message("late")?, None).await?;
    let successor = lab.open(&spec).await?;
    lab.send_one(&address, lab.message("timely")?, None).await?;
    successor.finish(&["timely"]).await?;
    successor.expect_nothing().await
}
