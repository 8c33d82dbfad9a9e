use messaging_core::ErrorKind;
use messaging_ports::{DeadFilter, DeadLetter, History, QueueStatus};

use super::replay::watershed;
use crate::case::cases;
use crate::consumer::{Consumer, id_of, same_set};
use crate::finding::{Checked, ensure, if_supported, refused, same};
use crate::lab::{Lab, failed, numbered};

cases! {
    counts_are_right_or_unknown [Admin]: "Each queue is listed, and each count that the transport gives is right.",
    dead_holders_messages_stay_in_sight [Admin]: "What a dead holder had is counted, and goes to a successor of any name.",
    kept_messages_are_listed [Admin]: "A topic that keeps messages for its first subscriber is listed, without one.",
    dead_letters_come_in_pages [Admin]: "Pages of dead letters list each once, oldest first, and change nothing.",
    dead_letters_can_be_filtered [Admin]: "A filter chooses exactly the dead letters that meet it.",
    dead_letters_are_grouped [Admin]: "Dead letters are counted by reason, largest group first.",
    redrive_returns_to_its_own_queue [Admin]: "A redriven message returns to its subscriber alone, with a clear history.",
    redrive_takes_only_the_chosen [Admin]: "A redrive leaves the dead letters that its filter does not choose.",
    purge_deletes_for_good [Admin]: "A purge deletes the chosen queue's dead letters, and no other's.",
    purge_takes_only_the_chosen [Admin]: "A purge leaves the dead letters that its filter does not choose.",
    removed_queue_is_gone [Admin]: "Removing a queue deletes it with its dead letters, and leaves the others.",
}

/// Publishes each message and makes it a dead letter, one at a time so that their order is known.
async fn bury(lab: &Lab, consumer: &Consumer, ids: &[impl AsRef<str>], why: &str) -> Checked {
    for id in ids {
        lab.publish(&[id]).await?;
        consumer.hold(id.as_ref()).await?.lease.dead_letter(failed(why));
        consumer.settle().await?;
    }
    Ok(())
}

/// Subscribers `a` and `b`, which each have the dead letters `one` and `two`.
async fn two_graveyards(lab: &Lab) -> Checked<[Consumer; 2]> {
    let consumers = [lab.subscribe("a").await?, lab.subscribe("b").await?];
    lab.publish(&["one", "two"]).await?;
    for (name, consumer) in ["a", "b"].into_iter().zip(&consumers) {
        consumer.hold_all(&["one", "two"]).await?.into_iter().for_each(|each| each.lease.dead_letter(failed("no")));
        consumer.settle().await?;
        lab.dead_letters(&lab.dead_of(name)?, 2).await?;
    }
    Ok(consumers)
}

fn dead_ids(letters: &[DeadLetter]) -> Vec<String> {
    letters.iter().map(|letter| id_of(&letter.body)).collect()
}

fn narrowed(lab: &Lab, narrow: impl FnOnce(&mut DeadFilter)) -> Checked<DeadFilter> {
    let mut filter = lab.dead_of("a")?;
    narrow(&mut filter);
    Ok(filter)
}

pub(super) async fn status(lab: &Lab, name: Option<&str>) -> Checked<Option<QueueStatus>> {
    let (admin, subscriber) = (lab.admin()?, name.map(|name| lab.subscriber(name)).transpose()?);
    let queues = if_supported(lab.settings.persist(async || admin.queues().await).await)?;
    Ok(queues.into_iter().find(|queue| queue.topic == lab.topic && queue.subscriber == subscriber))
}

async fn counts(lab: &Lab, name: Option<&str>, expected: &str, holds: impl Fn(&QueueStatus) -> bool) -> Checked {
    lab.eventually(expected, async || status(lab, name).await, |seen| seen.as_ref().is_some_and(&holds)).await.map(drop)
}

fn is(count: Option<u64>, expected: u64) -> bool {
    count.is_none_or(|count| count == expected)
}

async fn counts_are_right_or_unknown(lab: &Lab) -> Checked {
    let ids = numbered(5);
    lab.declare("a").await?;
    lab.publish(&ids).await?;
    counts(lab, Some("a"), "5 wait", |seen| is(seen.waiting, 5) && is(seen.in_flight, 0) && is(seen.dead, 0)).await?;

    let consumer = lab.subscribe("a").await?;
    let mut held = consumer.hold_all(&ids).await?.into_iter();
    // A log can tell only how far a subscriber lags, and counts what is out as waiting.
    let all_out = |seen: &QueueStatus| seen.in_flight.is_none_or(|out| out == 5 && is(seen.waiting, 0));
    counts(lab, Some("a"), "5 are in flight", all_out).await?;

    held.by_ref().take(2).for_each(|delivery| delivery.lease.dead_letter(failed("no")));
    held.for_each(|delivery| delivery.lease.ack());
    consumer.close().await?;
    let settled = |seen: &QueueStatus| is(seen.waiting, 0) && is(seen.in_flight, 0) && is(seen.dead, 2);
    counts(lab, Some("a"), "2 are dead and none is left", |seen| settled(seen) && seen.oldest.is_none()).await
}

async fn dead_holders_messages_stay_in_sight(lab: &Lab) -> Checked {
    let same_name = lab.short_lived(lab.shared("a")?);
    lab.declare("a").await?;
    lab.publish(&["m"]).await?;
    for _ in 0..2 {
        let doomed = lab.open_apart(&same_name).await?;
        let held = doomed.hold("m").await?;
        doomed.crash(held).await;
        let in_sight = |seen: &QueueStatus| seen.waiting.is_none_or(|count| count + seen.in_flight.unwrap_or(0) == 1);
        counts(lab, Some("a"), "the message counts as waiting or in flight", in_sight).await?;
    }
    lab.subscribe("a").await?.finish(&["m"]).await.map(drop)
}

async fn kept_messages_are_listed(lab: &Lab) -> Checked {
    lab.publish(&numbered(3)).await?;
    counts(lab, None, "the topic is listed with 3 waiting", |seen| is(seen.waiting, 3)).await?;
    lab.subscribe("a").await?.finish(&numbered(3)).await?;
    lab.eventually("nothing is kept any more", async || status(lab, None).await, Option::is_none).await.map(drop)
}

async fn dead_letters_come_in_pages(lab: &Lab) -> Checked {
    let (ids, filter) = (numbered(7), lab.dead_of("a")?);
    bury(lab, &lab.subscribe("a").await?, &ids, "no").await?;
    lab.dead_letters(&filter, 7).await?;
    same("pages of 3", dead_ids(&lab.page_through(&filter, 3).await?), ids.as_slice())?;
    same("pages of 1", dead_ids(&lab.page_through(&filter, 1).await?), ids.as_slice())
}

async fn dead_letters_can_be_filtered(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    bury(lab, &consumer, &["one", "two"], "Disk 100% full").await?;
    let between = watershed().await;
    bury(lab, &consumer, &["three"], "disk is 100 years old").await?;
    let all = lab.dead_letters(&lab.dead_of("a")?, 3).await?;
    let choices: [(DeadFilter, &[&str]); 9] = [
        (narrowed(lab, |filter| filter.id = Some("two".into()))?, &["two"]),
        (narrowed(lab, |filter| filter.handle = Some(all[0].handle.clone()))?, &["one"]),
        (narrowed(lab, |filter| filter.ty = Some("another.type".into()))?, &[]),
        (narrowed(lab, |filter| filter.error_contains = Some("disk".into()))?, &["three"]),
        (narrowed(lab, |filter| filter.error_contains = Some("100%".into()))?, &["one", "two"]),
        (narrowed(lab, |filter| filter.reason = Some(all[2].reason.clone()))?, &["three"]),
        (narrowed(lab, |filter| filter.since = Some(between))?, &["three"]),
        (narrowed(lab, |filter| filter.before = Some(between))?, &["one", "two"]),
        (lab.dead_of("nobody")?, &[]),
    ];
    for (filter, chosen) in choices {
        same(&format!("{filter:?}"), dead_ids(&lab.page_through(&filter, 100).await?), chosen)?;
    }
    Ok(())
}

async fn dead_letters_are_grouped(lab: &Lab) -> Checked {
    let (consumer, filter) = (lab.subscribe("a").await?, lab.dead_of("a")?);
    bury(lab, &consumer, &["one"], "rare").await?;
    bury(lab, &consumer, &["two", "three"], "common").await?;
    lab.dead_letters(&filter, 3).await?;
    for limit in [2, 1] {
        let groups = if_supported(lab.admin()?.dead_groups(&filter, limit).await)?;
        let counted: Vec<_> = groups.iter().map(|group| (group.reason.detail(), group.count)).collect();
        same("the groups", counted, &[("common", 2), ("rare", 1)][..limit])?;
    }
    Ok(())
}

async fn redrive_returns_to_its_own_queue(lab: &Lab) -> Checked {
    let ([a, b], filter) = (two_graveyards(lab).await?, lab.dead_of("a")?);
    same("how many were redriven", if_supported(lab.admin()?.redrive(&filter).await)?, 2)?;
    for delivery in a.hold_all(&["one", "two"]).await? {
        same("the history", delivery.lease.history(), History::default())?;
        delivery.lease.ack();
    }
    a.settle().await?;
    lab.dead_letters(&filter, 0).await?;
    same("how many a second redrive finds", lab.admin()?.redrive(&filter).await?, 0)?;
    lab.dead_letters(&lab.dead_of("b")?, 2).await?;
    b.expect_empty(lab).await
}

async fn redrive_takes_only_the_chosen(lab: &Lab) -> Checked {
    let [a, _] = two_graveyards(lab).await?;
    let filter = narrowed(lab, |filter| filter.id = Some("two".into()))?;
    same("how many were redriven", if_supported(lab.admin()?.redrive(&filter).await)?, 1)?;
    a.finish(&["two"]).await?;
    same_set(dead_ids(&lab.dead_letters(&lab.dead_of("a")?, 1).await?), &["one"])
}

async fn purge_deletes_for_good(lab: &Lab) -> Checked {
    let ([a, _], filter) = (two_graveyards(lab).await?, lab.dead_of("a")?);
    same("how many were purged", if_supported(lab.admin()?.purge(&filter).await)?, 2)?;
    lab.dead_letters(&filter, 0).await?;
    lab.dead_letters(&lab.dead_of("b")?, 2).await?;
    a.expect_empty(lab).await
}

async fn purge_takes_only_the_chosen(lab: &Lab) -> Checked {
    two_graveyards(lab).await?;
    let filter = narrowed(lab, |filter| filter.id = Some("two".into()))?;
    same("how many were purged", if_supported(lab.admin()?.purge(&filter).await)?, 1)?;
    same_set(dead_ids(&lab.dead_letters(&lab.dead_of("a")?, 1).await?), &["one"])
}

async fn removed_queue_is_gone(lab: &Lab) -> Checked {
    let ([a, b], admin, subscriber) = (two_graveyards(lab).await?, lab.admin()?, lab.subscriber("a")?);
    a.close().await?;
    lab.publish(&["backlog"]).await?;
    let existed = if_supported(admin.remove_queue(&lab.topic, &subscriber).await)?;
    ensure(existed, "the removal says that the queue existed", existed)?;
    same("a second removal", admin.remove_queue(&lab.topic, &subscriber).await?, false)?;
    lab.eventually("it is not listed", async || status(lab, Some("a")).await, Option::is_none).await?;
    lab.dead_letters(&lab.dead_of("a")?, 0).await?;
    refused("a send to it", lab.receipt(&lab.only("a")?, lab.message("m")?).await, ErrorKind::NoSuchQueue)?;
    b.finish(&["backlog"]).await?;
    lab.dead_letters(&lab.dead_of("b")?, 2).await.map(drop)
}
