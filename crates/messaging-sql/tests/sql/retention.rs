//! What clean-up deletes, and what it must not.

use std::time::Duration;

use messaging_core::{Destination, InstanceId};
use messaging_ports::{Admin, Cause, DeadFilter, DeadReason, Queue, QueueSpec, Transport};
use messaging_sql::{SqlOptions, SqlTransport};
use test_servers::Tests;

use crate::support::*;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH;
        each_topic_keeps_its_own_retention,
        what_a_subscriber_needs_outlives_retention,
        clean_up_gets_past_a_long_backlog,
        what_is_no_history_goes_once_it_is_handled,
        removed_and_abandoned_queues_leave_no_rows,
    );
}

fn clean_often(options: &mut SqlOptions) {
    options.cleanup_interval = Duration::from_millis(50);
}

async fn keeping_nothing(place: &Place) -> Outcome<SqlTransport> {
    place.start_with(|options| (clean_often(options), options.retention = Some(Duration::ZERO)).0).await
}

/// Returns once clean-up has been through every topic since the call.
async fn a_sweep_has_passed(place: &Place, bus: &SqlTransport) -> Outcome {
    for _ in 0..2 {
        publish(bus, "marker", 0..1).await?;
        place.until_count("messaging_segments WHERE topic = 'marker'", 0).await?;
    }
    Ok(())
}

async fn each_topic_keeps_its_own_retention(place: &Place) -> Outcome {
    // The process that cleans is not the one that was configured.
    let kept = [(topic("clicks"), Duration::ZERO), (topic("marker"), Duration::ZERO)];
    place.start_with(|options| options.topic_retention = kept.into()).await?.stop().await;
    let bus = place.start_with(clean_often).await?;
    publish(&bus, "orders", 0..1).await?;
    publish(&bus, "clicks", 0..1).await?;
    a_sweep_has_passed(place, &bus).await?;

    assert_eq!(place.texts("SELECT topic FROM messaging_segments").await?, ["orders"]);
    assert!(fetch(&*bus.open(&spec("clicks", "a")).await?, 1).await?.is_empty());
    assert_eq!(consume(&*bus.open(&spec("orders", "a")).await?, 1).await?, [0]);
    Ok(())
}

async fn what_a_subscriber_needs_outlives_retention(place: &Place) -> Outcome {
    let bus = keeping_nothing(place).await?;
    let (quick, slow) = (bus.open(&spec("orders", "quick")).await?, bus.open(&spec("orders", "slow")).await?);
    publish(&bus, "orders", 0..3).await?;
    consume(&*quick, 3).await?;
    let [dying, released] = <[_; 2]>::try_from(receive(&*slow, 2).await?).unwrap();
    dying.lease.dead_letter(DeadReason::new(Cause::Failed, "no"));
    slow.settle().await?;
    a_sweep_has_passed(place, &bus).await?;

    drop(released);
    slow.settle().await?;
    assert_eq!(consume(&*slow, 2).await?, [1, 2]);
    place.until_count("messaging_segments", 0).await?;
    assert_eq!(bus.redrive(&DeadFilter::default()).await?, 1);
    a_sweep_has_passed(place, &bus).await?;
    assert_eq!(consume(&*slow, 1).await?, [0]);
    Ok(())
}

async fn clean_up_gets_past_a_long_backlog(place: &Place) -> Outcome {
    let bus = keeping_nothing(place).await?;
    let queue = bus.open(&spec("orders", "a")).await?;
    // Each round makes a segment for every lane.
    for round in 0..100 {
        send(&bus, &Destination::Topic(topic("orders")), (0..100).map(|key| keyed(round * 100 + key, 100))).await?;
    }
    let backlog = place.count("messaging_segments").await?;
    assert!(backlog > 1500);
    publish(&bus, "orders", 10_000..10_001).await?;
    let (unkeyed, _held): (Vec<_>, Vec<_>) =
        receive(&*queue, 17).await?.into_iter().partition(|delivery| number(delivery) == 10_000);
    assert_eq!(acknowledge(unkeyed), [10_000]);
    queue.settle().await?;
    place.until_count("messaging_segments", backlog).await
}

async fn what_is_no_history_goes_once_it_is_handled(place: &Place) -> Outcome {
    let bus = place.start_with(clean_often).await?;
    let queue = bus.open(&spec("orders", "a")).await?;
    send(&bus, &Destination::Queue(topic("orders"), subscriber("a")), [message(0)]).await?;
    receive(&*queue, 1).await?.remove(0).lease.retry(Duration::ZERO);
    queue.settle().await?;
    assert_eq!(consume(&*queue, 1).await?, [0]);
    place.until_count("messaging_segments", 0).await
}

async fn removed_and_abandoned_queues_leave_no_rows(place: &Place) -> Outcome {
    let bus = keeping_nothing(place).await?;
    let shared = bus.open(&spec("orders", "a")).await?;
    let mut broadcast = QueueSpec::new(Queue::Broadcast(topic("orders"), subscriber("b")), InstanceId::generate());
    broadcast.lease = Duration::from_secs(1);
    let abandoned = bus.open(&broadcast).await?;
    publish(&bus, "orders", 0..5).await?;
    receive(&*shared, 1).await?.remove(0).lease.dead_letter(DeadReason::new(Cause::Failed, "no"));
    shared.close().await?;

    drop(abandoned);
    assert!(bus.remove_queue(&topic("orders"), &subscriber("a")).await?);
    for table in ["queues", "consumers", "deliveries", "segments", "dead_letters"] {
        place.until_count(&format!("messaging_{table}"), 0).await?;
    }
    Ok(())
}
