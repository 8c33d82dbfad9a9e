use messaging_core::Envelope;

use crate::case::cases;
use crate::consumer::{finish_among, ids_of, up_to};
use crate::finding::{Checked, ensure, same};
use crate::lab::{Lab, failed, numbered};

cases! {
    key_order_survives_a_crash [KeyOrder]: "After its holder dies, a key's unfinished messages return in order, first.",
    a_key_means_order [KeyOrder]: "Messages with one key are fetched in the order they were published.",
    key_order_across_instances [KeyOrder]: "A key stays in order whichever instance takes its messages.",
    key_has_one_holder [KeyOrder]: "While a message of a key is out, no other consumer gets a later one.",
    released_key_keeps_its_place [KeyOrder]: "A keyed message that comes back is ahead of those not yet fetched.",
    dead_letter_lets_its_key_move_on [KeyOrder]: "After a dead letter, the rest of its key is delivered.",
    busy_key_holds_up_no_other [KeyOrder]: "While one key's message is out, its holder still gets other keys.",
}

/// Publishes `ids` over a few keys, in batches of several sizes.
pub(super) async fn publish_over_keys(lab: &Lab, ids: &[String]) -> Checked {
    let mut messages = ids.iter().enumerate().map(|(at, id)| lab.keyed(id, &format!("key-{}", at % 7)));
    for size in [1, 30, 2, 75].into_iter().cycle() {
        let batch = messages.by_ref().take(size).collect::<Checked<Vec<_>>>()?;
        if batch.is_empty() {
            break;
        }
        lab.publish_all(batch).await?;
    }
    Ok(())
}

/// Ids from [`numbered`] sort in the order they were published.
pub(super) fn each_key_in_order(received: &[Envelope]) -> Checked {
    let mut by_key: Vec<_> = received.iter().map(|envelope| (envelope.key(), envelope.id())).collect();
    by_key.sort_by_key(|(key, _)| *key);
    let swapped = by_key.windows(2).find(|pair| pair[0] > pair[1]);
    ensure(swapped.is_none(), "each key's messages come in the order published", swapped)
}

async fn a_key_means_order(lab: &Lab) -> Checked {
    let (consumer, ids) = (lab.subscribe("a").await?, numbered(300));
    publish_over_keys(lab, &ids).await?;
    each_key_in_order(&consumer.finish(&ids).await?)
}

async fn key_order_across_instances(lab: &Lab) -> Checked {
    let (first, ids) = (lab.subscribe("a").await?, numbered(300));
    let (early, late) = ids.split_at(100);
    publish_over_keys(lab, early).await?;
    each_key_in_order(&first.finish(early).await?)?;
    let second = lab.open_apart(&lab.shared("a")?).await?;
    let both = [&first, &second];
    let ((), received) = tokio::try_join!(publish_over_keys(lab, late), finish_among(&both, late))?;
    each_key_in_order(&received)
}

async fn key_has_one_holder(lab: &Lab) -> Checked {
    let holder = lab.subscribe("a").await?;
    lab.publish_keyed("k", &["first", "second"]).await?;
    let held = holder.hold("first").await?;
    let rival = lab.open_apart(&lab.shared("a")?).await?;
    lab.publish_keyed("k", &["third"]).await?;
    rival.expect_nothing_for(lab.settings.lease / 2).await?;
    held.lease.ack();
    holder.close().await?;
    rival.finish_in_order(&["second", "third"]).await
}

async fn released_key_keeps_its_place(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish_keyed("k", &["first", "second", "third"]).await?;
    let held = consumer.next(up_to(2), "the first two").await?;
    same("the first delivery", &ids_of(&held)[0], "first")?;
    // Released backwards here and forwards below: the order of verdicts must not matter.
    held.into_iter().rev().for_each(|delivery| delivery.lease.release());
    consumer.settle().await?;
    lab.publish_keyed("k", &["fourth"]).await?;
    drop(consumer.next(up_to(2), "the first two again").await?);
    consumer.settle().await?;
    consumer.finish_in_order(&["first", "second", "third", "fourth"]).await
}

async fn key_order_survives_a_crash(lab: &Lab) -> Checked {
    let doomed = lab.open_apart(&lab.short_lived(lab.shared("a")?)).await?;
    lab.publish_keyed("k", &["first", "second", "third"]).await?;
    let held = doomed.next(up_to(2), "the first two").await?;
    doomed.crash(held).await;
    lab.publish_keyed("k", &["fourth"]).await?;
    lab.subscribe("a").await?.finish_in_order(&["first", "second", "third", "fourth"]).await
}

async fn dead_letter_lets_its_key_move_on(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish_keyed("k", &["first", "second", "third"]).await?;
    consumer.hold("first").await?.lease.dead_letter(failed("no"));
    consumer.settle().await?;
    consumer.finish_in_order(&["second", "third"]).await
}

async fn busy_key_holds_up_no_other(lab: &Lab) -> Checked {
    let (consumer, ids) = (lab.subscribe("a").await?, numbered(100));
    lab.publish_keyed("busy", &["slow"]).await?;
    let _held = consumer.hold("slow").await?;
    // So many keys that some share the busy one's lane.
    lab.publish_all(ids.iter().map(|id| lab.keyed(id, id)).collect::<Checked<Vec<_>>>()?).await?;
    consumer.finish(&ids).await.map(drop)
}
