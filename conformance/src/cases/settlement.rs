use std::time::Duration;

use messaging_ports::{Budget, History, HoldState};
use tokio::time::{Instant, timeout, timeout_at};

use crate::case::cases;
use crate::consumer::{ids_of, same_set, up_to};
use crate::finding::{Checked, ensure, same};
use crate::lab::{Lab, failed, numbered};

cases! {
    settlement_exactly_once: "Each verdict takes effect once: what is acknowledged or dead never returns.",
    dropped_lease_is_redelivered: "A dropped lease gives its message back, and never acknowledges it.",
    release_spends_no_attempt: "A released message returns with its history unchanged.",
    close_writes_pending_verdicts: "Closing writes the verdicts that were given.",
    close_gives_back_the_rest: "Closing gives back what is out at once, with no attempt spent and no crash counted.",
    fetch_keeps_to_its_count: "A fetch returns no more messages than its budget.",
    fetch_keeps_to_its_bytes: "A fetch keeps to its bytes, except that a first message may exceed them.",
    idle_wait_does_not_spin: "On an idle queue, `wait` waits.",
    wait_sees_other_connections: "A wait ends when another connection publishes, and dropping one loses nothing.",
}

async fn settlement_exactly_once(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish(&["acked", "dead", "released"]).await?;
    for delivery in consumer.hold_all(&["acked", "dead", "released"]).await? {
        match delivery.body.envelope().map(|envelope| envelope.id()) {
            Some("acked") => delivery.lease.ack(),
            Some("dead") => delivery.lease.dead_letter(failed("no")),
            _ => delivery.lease.release(),
        }
    }
    consumer.settle().await?;
    consumer.settle().await?;
    consumer.finish(&["released"]).await?;
    consumer.close().await?;
    lab.subscribe("a").await?.expect_empty(lab).await
}

async fn dropped_lease_is_redelivered(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish(&["m"]).await?;
    drop(consumer.hold("m").await?);
    consumer.settle().await?;
    consumer.finish(&["m"]).await.map(drop)
}

async fn release_spends_no_attempt(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish(&["plain"]).await?;
    lab.publish_keyed("k", &["keyed"]).await?;
    for _ in 0..3 {
        for delivery in consumer.hold_all(&["plain", "keyed"]).await? {
            same("the history", delivery.lease.history(), History::default())?;
            delivery.lease.release();
        }
        consumer.settle().await?;
    }
    Ok(())
}

async fn close_writes_pending_verdicts(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish(&["m"]).await?;
    consumer.hold("m").await?.lease.ack();
    consumer.close().await?;
    lab.subscribe("a").await?.expect_empty(lab).await
}

async fn close_gives_back_the_rest(lab: &Lab) -> Checked {
    let first = lab.subscribe("a").await?;
    lab.publish(&["plain"]).await?;
    lab.publish_keyed("k", &["keyed"]).await?;
    let held = first.hold_all(&["plain", "keyed"]).await?;
    first.close().await?;
    held.iter().try_for_each(|delivery| same("a hold after `close`", delivery.lease.state(), HoldState::Lost))?;
    let again = lab.open_apart(&lab.shared("a")?).await?.hold_all(&["plain", "keyed"]).await?;
    again.iter().try_for_each(|delivery| same("the history", delivery.lease.history(), History::default()))
}

/// Drains `ids` with one budget, and holds each fetch to it.
async fn drain_within(lab: &Lab, ids: &[String], budget: Budget) -> Checked {
    let (consumer, mut seen) = (lab.subscribe("a").await?, Vec::new());
    while seen.len() < ids.len() {
        let deliveries = consumer.next(budget, "the rest of the backlog").await?;
        let (count, bytes) = (deliveries.len(), deliveries.iter().map(|each| each.body.size()).sum::<usize>());
        let fits = count <= budget.messages && (count == 1 || bytes <= budget.bytes);
        ensure(fits, &format!("a fetch within {budget:?}"), format_args!("{count} messages of {bytes} bytes"))?;
        seen.extend(ids_of(&deliveries));
        deliveries.into_iter().for_each(|delivery| delivery.lease.ack());
        consumer.settle().await?;
    }
    same_set(seen, ids)
}

async fn fetch_keeps_to_its_count(lab: &Lab) -> Checked {
    let ids = numbered(20);
    lab.declare("a").await?;
    lab.publish(&ids).await?;
    drain_within(lab, &ids, up_to(3)).await
}

async fn fetch_keeps_to_its_bytes(lab: &Lab) -> Checked {
    let ids = numbered(10);
    let sizes = [1000, 1000, 1000, 9000].into_iter().cycle();
    lab.declare("a").await?;
    lab.publish_all(ids.iter().zip(sizes).map(|(id, size)| lab.sized(id, size)).collect::<Checked<Vec<_>>>()?).await?;
    drain_within(lab, &ids, Budget { messages: 100, bytes: 2500 }).await
}

async fn idle_wait_does_not_spin(lab: &Lab) -> Checked {
    const TOO_MANY: usize = 200;
    let consumer = lab.subscribe("a").await?;
    consumer.expect_empty(lab).await?;
    let (deadline, mut wakes) = (Instant::now() + Duration::from_secs(1), 0);
    while Instant::now() < deadline && timeout_at(deadline, consumer.inbound.wait()).await.is_ok() {
        consumer.fetch(up_to(1)).await?;
        wakes += 1;
        ensure(wakes < TOO_MANY, &format!("fewer than {TOO_MANY} wakes in an idle second"), wakes)?;
    }
    Ok(())
}

async fn wait_sees_other_connections(lab: &Lab) -> Checked {
    let consumer = lab.open_apart(&lab.shared("a")?).await?;
    consumer.expect_nothing().await?;
    let (published, received) = tokio::join!(
        async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            lab.publish(&["awaited"]).await
        },
        consumer.finish(&["awaited"]),
    );
    published.and(received)?;
    consumer.expect_nothing().await?;
    if timeout(Duration::from_millis(1), consumer.inbound.wait()).await.is_ok() {
        consumer.fetch(up_to(1)).await?;
    }
    lab.publish(&["unwatched"]).await?;
    consumer.finish(&["unwatched"]).await.map(drop)
}
