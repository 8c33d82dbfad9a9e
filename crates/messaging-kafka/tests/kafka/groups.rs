//! Offsets, rebalances and the topics of a queue.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use messaging_ports::{Cause, DeadReason, HoldState};
use test_servers::eventually;

use crate::rig::{PATIENCE, Rig, event, id_of, lease, take, take_many, turn};

pub(crate) async fn the_names_are_as_documented() -> Result<()> {
    let rig = Rig::start("partitions=2&dead_letter_suffix=-dead").await?;
    rig.open().await?.close().await?;
    let topics: BTreeSet<_> = rig.outsider.topics()?.into_iter().collect();
    let own: Vec<_> = topics.iter().filter(|name| name.starts_with(rig.topic.as_str())).cloned().collect();
    assert_eq!(own, [rig.topic.to_string(), rig.named("-dead"), rig.named(".Direct"), rig.named(".Retry")]);
    assert!(topics.contains("Messaging.Catalog"));
    assert_eq!(rig.committed(), Some(0));
    Ok(())
}

pub(crate) async fn the_commit_waits_for_an_unfinished_message() -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    rig.publish(["a", "b", "c"].map(|key| event(key, Some(key)))).await?;
    let crashing = rig.open().await?;
    let [a, hanging, c] = take(&*crashing).await?;
    c.lease.ack();
    a.lease.ack();
    crashing.settle().await?;
    eventually("something is committed", async || rig.committed() != Some(0)).await?;
    drop((crashing, hanging));

    let next = rig.open().await?;
    let [again] = take(&*next).await?;
    assert_eq!((id_of(&again), rig.committed()), ("b", Some(1)));
    Ok(())
}

/// Apache Kafka and the mock do. Nisshi 0.8.1 returns it to no client, so there the count is 0.
pub(crate) async fn crashes_are_counted_if_the_broker_returns_metadata() -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    rig.publish([event("a", None)]).await?;
    let crashing = rig.open().await?;
    let [hanging] = take(&*crashing).await?;
    drop((crashing, hanging));
    let [again] = take(&*rig.open().await?).await?;
    let counted = rig.outsider.gets_metadata_back(rig.topic.as_str())?;
    assert_eq!(again.lease.history().crashes, u32::from(counted));
    Ok(())
}

/// The first consumer is slow with everything it has, for longer than a lease after the second has asked for a share.
pub(crate) async fn a_rebalance_waits_for_slow_handlers(strategy: &str) -> Result<()> {
    let rig = Rig::start(&format!("partitions=2&partition.assignment.strategy={strategy}")).await?;
    let keyed = |ids: std::ops::Range<u32>| ids.map(|id| event(id, Some(&format!("customer-{id}"))));
    rig.publish(keyed(0..20)).await?;
    let (first, second) = (rig.open().await?, rig.open().await?);
    let slow = take_many(&*first, 20).await?;

    let (started, mut recalled_at) = (Instant::now(), None);
    while recalled_at.is_none_or(|at: Instant| at.elapsed() < lease()) {
        ensure!(started.elapsed() < PATIENCE, "nothing was recalled");
        ensure!(turn(&[&*first, &*second], 20).await?.iter().all(Vec::is_empty), "a message was lent twice");
        if slow.iter().any(|delivery| delivery.lease.state() == HoldState::Recalled) {
            recalled_at.get_or_insert_with(Instant::now);
        }
    }
    assert!(slow.iter().all(|delivery| delivery.lease.state() != HoldState::Lost));
    slow.into_iter().for_each(|delivery| delivery.lease.ack());
    first.settle().await?;

    let (mut seen, mut served, mut published) = (BTreeSet::new(), [false; 2], 20);
    while served != [true; 2] || seen.len() + 20 < published as usize {
        ensure!(started.elapsed() < PATIENCE * 2, "served {served:?}, with {} of {published}", seen.len() + 20);
        if served != [true; 2] && seen.len() + 20 == published as usize {
            rig.publish(keyed(published..published + 10)).await?;
            published += 10;
        }
        for (served, fetched) in served.iter_mut().zip(turn(&[&*first, &*second], 20).await?) {
            for delivery in fetched {
                let id: u32 = id_of(&delivery).parse()?;
                ensure!(id >= 20 && seen.insert(id), "message {id} was repeated");
                delivery.lease.ack();
                *served = true;
            }
        }
        tokio::try_join!(first.settle(), second.settle())?;
    }
    Ok(())
}

pub(crate) async fn finished_copies_are_deleted() -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    let consumer = rig.open().await?;
    rig.publish(["a", "b", "c"].map(|id| event(id, None))).await?;
    take::<3>(&*consumer).await?.into_iter().for_each(|delivery| delivery.lease.retry(Duration::ZERO));
    consumer.settle().await?;
    for delivery in take::<3>(&*consumer).await? {
        delivery.lease.dead_letter(DeadReason::new(Cause::Failed, "no"));
    }
    consumer.settle().await?;

    for (id, first_stored, left) in [("b", 0, 2), ("a", 2, 1), ("c", 3, 0)] {
        let mut filter = rig.filter();
        filter.id = Some(id.into());
        assert_eq!(rig.admin().purge(&filter).await?, 1);
        assert_eq!(
            (rig.outsider.ends(&rig.named(".dlq"), 0)?, rig.dead_letters().await?.len()),
            ((first_stored, 3), left)
        );
        consumer.renew().await?;
    }
    let trimmed = async || {
        turn(&[&*consumer], 1).await.is_ok()
            && rig.outsider.ends(&rig.named(".Retry"), 0).is_ok_and(|ends| ends == (3, 3))
    };
    Ok(eventually("the retries are deleted", trimmed).await?)
}

pub(crate) async fn a_removed_queue_finishes_its_consumer() -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    let consumer = rig.open().await?;
    assert!(rig.admin().remove_queue(&rig.topic, &rig.subscriber).await?);
    eventually("the consumer notices", async || turn(&[&*consumer], 1).await.is_err()).await?;
    consumer.close().await?;

    let consumer = rig.open().await?;
    rig.publish([event("later", None)]).await?;
    let delivery = take_many(&*consumer, 1).await?.pop().context("nothing came")?;
    assert_eq!(id_of(&delivery), "later");
    Ok(())
}
