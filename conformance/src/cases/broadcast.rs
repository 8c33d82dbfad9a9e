use std::time::Duration;

use messaging_core::ErrorKind;
use messaging_ports::DeadFilter;
use tokio::time::{Instant, sleep};

use crate::case::{Need, cases};
use crate::consumer::Consumer;
use crate::finding::{Checked, Stop, refused, same};
use crate::lab::{Lab, POLL, failed};

cases! {
    dead_instance_leaves_no_queue [Broadcast]: "The broadcast queue of an instance that died goes away within the lease.",
    broadcast_reaches_every_instance [Broadcast]: "Each live instance gets a copy of what is published from then on.",
    closed_instance_leaves_no_queue [Broadcast]: "A broadcast queue goes away when it is closed.",
    broadcast_retries_then_drops [Broadcast]: "A broadcast message is retried for its own instance, and is never a dead letter.",
    duplicate_instance_is_refused [Broadcast]: "Two live instances cannot share an id, where the transport can tell.",
    broadcast_is_no_first_subscriber [Broadcast]: "A broadcast queue does not use up what is kept for the first subscriber.",
    broadcast_is_declared_or_refused: "Without the Broadcast capability, opening a broadcast queue is refused.",
}

async fn dead_instance_leaves_no_queue(lab: &Lab) -> Checked {
    let spec = lab.short_lived(lab.broadcast("a")?);
    let doomed = lab.open_apart(&spec).await?;
    doomed.expect_empty(lab).await?;
    doomed.crash(()).await;
    lab.publish(&["missed"]).await?;
    // The rule itself is about this much time passing.
    sleep(lab.settings.lease * 3 / 2).await;
    let deadline = Instant::now() + lab.settings.patience;
    loop {
        match Consumer::open(&*lab.transport, &spec, lab.settings).await {
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            successor => return successor?.expect_empty(lab).await,
        }
    }
}

async fn broadcast_reaches_every_instance(lab: &Lab) -> Checked {
    let shared = lab.subscribe("shared").await?;
    lab.publish(&["earlier"]).await?;
    let instances = [lab.open(&lab.broadcast("a")?).await?, lab.open_apart(&lab.broadcast("a")?).await?];
    lab.publish(&["plain"]).await?;
    lab.publish_keyed("k", &["keyed"]).await?;
    for instance in &instances {
        instance.finish(&["plain", "keyed"]).await?;
        instance.expect_nothing().await?;
    }
    shared.finish(&["earlier", "plain", "keyed"]).await.map(drop)
}

async fn closed_instance_leaves_no_queue(lab: &Lab) -> Checked {
    let spec = lab.broadcast("a")?;
    let instance = lab.open(&spec).await?;
    lab.publish(&["unfinished"]).await?;
    let _held = instance.hold("unfinished").await?;
    instance.close().await?;
    lab.publish(&["missed"]).await?;
    lab.open(&spec).await?.expect_empty(lab).await
}

async fn broadcast_retries_then_drops(lab: &Lab) -> Checked {
    let (failing, healthy) = (lab.open(&lab.broadcast("a")?).await?, lab.open_apart(&lab.broadcast("a")?).await?);
    lab.publish(&["m"]).await?;
    healthy.finish(&["m"]).await?;
    failing.hold("m").await?.lease.retry(Duration::from_millis(100));
    failing.settle().await?;
    let again = failing.hold("m").await?;
    same("the failures", again.lease.history().failures, 1)?;
    again.lease.dead_letter(failed("no"));
    failing.settle().await?;
    tokio::try_join!(failing.expect_nothing(), healthy.expect_nothing())?;
    if lab.has(Need::Admin) {
        let mut of_topic = DeadFilter::default();
        of_topic.topic = Some(lab.topic.clone());
        lab.dead_letters(&of_topic, 0).await?;
    }
    Ok(())
}

async fn duplicate_instance_is_refused(lab: &Lab) -> Checked {
    let spec = lab.broadcast("a")?;
    let original = lab.open(&spec).await?;
    let twin = Consumer::open(&*lab.connect().await?, &spec, lab.settings).await;
    if twin.is_ok() {
        return Err(Stop::Ignored("the transport cannot tell that two instances share an id".into()));
    }
    refused("opening the queue of a live instance", twin, ErrorKind::DuplicateRegistration)?;
    original.expect_empty(lab).await
}

async fn broadcast_is_no_first_subscriber(lab: &Lab) -> Checked {
    lab.publish(&["before"]).await?;
    let listener = lab.open(&lab.broadcast("listener")?).await?;
    lab.publish(&["during"]).await?;
    listener.finish(&["during"]).await?;
    lab.subscribe("first").await?.finish(&["before", "during"]).await.map(drop)
}

async fn broadcast_is_declared_or_refused(lab: &Lab) -> Checked {
    let opened = Consumer::open(&*lab.transport, &lab.broadcast("a")?, lab.settings).await;
    if lab.has(Need::Broadcast) { opened?.close().await } else { refused("the open", opened, ErrorKind::Unsupported) }
}
