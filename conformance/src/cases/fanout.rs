use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::case::cases;
use crate::consumer::{finish_among, next_of, up_to};
use crate::finding::{Checked, ensure, same};
use crate::lab::{Lab, POLL, failed, numbered};

cases! {
    every_subscriber_gets_its_own_copy: "Each subscriber of a topic gets every message, at its own pace.",
    failure_stays_with_its_subscriber: "One subscriber's retries and dead letters never reach another.",
    instances_compete: "The instances of one subscriber get each message once between them.",
    instances_share_the_work: "Messages without a key spread over a subscriber's instances.",
    closed_queue_keeps_collecting: "A subscriber's queue collects messages while it has no consumer.",
}

async fn every_subscriber_gets_its_own_copy(lab: &Lab) -> Checked {
    let consumers = [lab.subscribe("a").await?, lab.subscribe("b").await?, lab.open_apart(&lab.shared("c")?).await?];
    lab.publish(&["one", "two"]).await?;
    lab.publish_keyed("k", &["three"]).await?;
    for consumer in &consumers {
        consumer.finish(&["one", "two", "three"]).await?;
    }
    Ok(())
}

async fn failure_stays_with_its_subscriber(lab: &Lab) -> Checked {
    let (failing, healthy) = (lab.subscribe("failing").await?, lab.subscribe("healthy").await?);
    lab.publish(&["m"]).await?;
    failing.hold("m").await?.lease.retry(Duration::from_millis(100));
    failing.settle().await?;
    failing.hold("m").await?.lease.dead_letter(failed("no"));
    failing.settle().await?;

    let copy = healthy.hold("m").await?;
    same("the failures of the other subscriber's copy", copy.lease.history().failures, 0)?;
    copy.lease.ack();
    healthy.settle().await?;
    healthy.expect_empty(lab).await
}

async fn instances_compete(lab: &Lab) -> Checked {
    let (one, other) = (lab.subscribe("a").await?, lab.open_apart(&lab.shared("a")?).await?);
    let ids = numbered(200);
    for chunk in ids.chunks(20) {
        lab.publish(chunk).await?;
    }
    finish_among(&[&one, &other], &ids).await?;
    tokio::try_join!(one.expect_nothing(), other.expect_nothing()).map(drop)
}

async fn instances_share_the_work(lab: &Lab) -> Checked {
    let (one, other) = (lab.subscribe("a").await?, lab.open_apart(&lab.shared("a")?).await?);
    let (mut consumers, mut taken) = ([&one, &other], [0, 0]);
    let deadline = Instant::now() + lab.settings.patience;
    // A broker may need a while to notice the second instance, so keep the work coming.
    while taken.contains(&0) {
        ensure(Instant::now() < deadline, "both instances get messages", taken)?;
        lab.publish(&numbered(8)).await?;
        let (taker, deliveries) = next_of(&consumers, up_to(8), "a message").await?;
        taken[taker] += deliveries.len();
        deliveries.into_iter().for_each(|delivery| delivery.lease.ack());
        consumers[taker].settle().await?;
        consumers.reverse();
        taken.reverse();
        sleep(POLL).await;
    }
    Ok(())
}

async fn closed_queue_keeps_collecting(lab: &Lab) -> Checked {
    let first = lab.subscribe("first").await?;
    lab.declare("absent").await?;
    lab.publish(&["m"]).await?;
    first.finish(&["m"]).await?;
    lab.subscribe("absent").await?.finish(&["m"]).await.map(drop)
}
