use futures::future::try_join_all;
use messaging_ports::Start;

use super::order::{each_key_in_order, publish_over_keys};
use crate::case::{Need, cases};
use crate::consumer::{Consumer, ids_of, up_to};
use crate::finding::Checked;
use crate::lab::{Lab, numbered};

cases! {
    accepted_means_stored [Durable]: "An accepted message is in the store: it outlasts every connection.",
    first_subscriber_misses_nothing: "The first subscriber gets what was published before it, ahead of newer messages.",
    first_subscriber_races_with_publishers: "A first subscriber that is created amid publishing misses nothing.",
    later_subscriber_starts_at_creation: "A later subscriber begins at its creation, or on a log at the oldest message.",
    start_now_skips_the_past: "A subscriber that asks to start now gets nothing older.",
    instances_can_start_together: "Instances that create one queue at the same moment share it.",
}

async fn accepted_means_stored(lab: &Lab) -> Checked {
    let ids = numbered(50);
    lab.declare("a").await?;
    lab.publish(&ids).await?;
    lab.stop().await?;
    lab.open_apart(&lab.shared("a")?).await?.finish(&ids).await.map(drop)
}

async fn first_subscriber_misses_nothing(lab: &Lab) -> Checked {
    let mut ids = numbered(80);
    publish_over_keys(lab, &ids[..50]).await?;
    lab.publish(&["plain"]).await?;
    let consumer = lab.open_apart(&lab.shared("a")?).await?;
    publish_over_keys(lab, &ids[50..]).await?;
    ids.push("plain".into());
    let received = consumer.finish(&ids).await?;
    if lab.has(Need::KeyOrder) { each_key_in_order(&received) } else { Ok(()) }
}

async fn first_subscriber_races_with_publishers(lab: &Lab) -> Checked {
    let (ids, spec, other) = (numbered(60), lab.shared("a")?, lab.connect().await?);
    lab.publish(&ids[..1]).await?;
    let publishing = try_join_all(ids[1..].chunks(20).map(async |share| {
        for id in share {
            lab.publish(&[id]).await?;
            tokio::task::yield_now().await;
        }
        Checked::Ok(())
    }));
    let opening = Consumer::open(&*other, &spec, lab.settings);
    let (published, consumer) = tokio::join!(publishing, opening);
    published?;
    // Moving what was kept into the new queue may repeat a message, which is no loss.
    let (consumer, mut missing) = (consumer?, ids);
    while !missing.is_empty() {
        let deliveries = consumer.next(up_to(100), &format!("{missing:?}")).await?;
        let seen = ids_of(&deliveries);
        missing.retain(|id| !seen.contains(id));
        deliveries.into_iter().for_each(|delivery| delivery.lease.ack());
        consumer.settle().await?;
    }
    Ok(())
}

async fn later_subscriber_starts_at_creation(lab: &Lab) -> Checked {
    lab.publish(&["kept"]).await?;
    let first = lab.subscribe("first").await?;
    lab.publish(&["earlier"]).await?;
    let later = lab.subscribe("later").await?;
    if lab.settings.starts_at_oldest {
        later.finish(&["kept", "earlier"]).await?;
    }
    later.expect_empty(lab).await?;
    first.finish(&["kept", "earlier", "marker"]).await.map(drop)
}

async fn start_now_skips_the_past(lab: &Lab) -> Checked {
    lab.publish(&["earlier"]).await?;
    let mut spec = lab.shared("a")?;
    spec.start = Start::Now;
    lab.open(&spec).await?.close().await?;
    lab.publish(&["later"]).await?;
    // The queue exists by now, so the start means nothing.
    let consumer = lab.open(&spec).await?;
    consumer.finish(&["later"]).await?;
    consumer.expect_nothing().await
}

async fn instances_can_start_together(lab: &Lab) -> Checked {
    lab.publish(&["kept"]).await?;
    let instances = try_join_all((0..3).map(async |_| lab.open_apart(&lab.shared("a")?).await)).await?;
    try_join_all(instances.into_iter().map(|instance| instance.close())).await?;
    let consumer = lab.subscribe("a").await?;
    consumer.finish(&["kept"]).await?;
    consumer.expect_empty(lab).await
}
