//! How keys are shared among the consumers of one queue.

use std::collections::BTreeSet;
use std::time::Duration;

use messaging_core::Destination;
use messaging_ports::{HoldState, Inbound, Transport};
use messaging_sql::SqlTransport;
use test_servers::{Tests, eventually};

use crate::support::*;

const KEYS: u64 = 200;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH;
        lanes_spread_as_consumers_join_and_leave,
        a_lane_moves_only_once_its_messages_are_back,
        a_consumer_that_stops_fetching_gives_up_its_lanes,
        one_segment_is_shared_among_slow_consumers,
        small_messages_cannot_pin_segments_without_bound,
    );
}

async fn publish_round(bus: &SqlTransport, round: u64) -> Outcome {
    let numbers = round * KEYS..(round + 1) * KEYS;
    send(bus, &Destination::Topic(topic("orders")), numbers.map(|number| keyed(number, KEYS))).await
}

/// A consumer counts from its first fetch.
async fn join(bus: &SqlTransport) -> Outcome<Box<dyn Inbound>> {
    let queue = bus.open(&spec("orders", "a")).await?;
    assert!(fetch(&*queue, 1).await?.is_empty());
    Ok(queue)
}

async fn lanes_spread_as_consumers_join_and_leave(place: &Place) -> Outcome {
    let bus = place.start().await?;
    let mut consumers = Vec::new();
    for (round, members) in (0..).zip([1, 2, 3, 2, 1]) {
        match members > consumers.len() {
            true => consumers.push(join(&bus).await?),
            false => consumers.remove(0).close().await?,
        }
        publish_round(&bus, round).await?;
        let mut all = BTreeSet::new();
        for consumer in &consumers {
            let share = acknowledge(fetch(&**consumer, 10_000).await?);
            consumer.settle().await?;
            assert!(share.len() >= KEYS as usize / members / 2, "one of {members} got {} keys", share.len());
            assert!(share.into_iter().all(|number| all.insert(number)));
        }
        assert_eq!(all, (round * KEYS..(round + 1) * KEYS).collect());
    }
    Ok(())
}

async fn a_lane_moves_only_once_its_messages_are_back(place: &Place) -> Outcome {
    let (here, there) = (place.start().await?, place.start().await?);
    let first = join(&here).await?;
    publish_round(&here, 0).await?;
    let held = receive(&*first, KEYS as usize).await?;
    publish_round(&here, 1).await?;

    let second = join(&there).await?;
    let is_recalled = |delivery: &messaging_ports::Delivery| delivery.lease.state() == HoldState::Recalled;
    eventually("lanes are recalled", async || held.iter().any(is_recalled)).await?;
    assert!(fetch(&*second, 10_000).await?.is_empty());

    let (recalled, _kept): (Vec<_>, Vec<_>) = held.into_iter().partition(is_recalled);
    let keys: BTreeSet<_> = recalled.iter().map(number).collect();
    drop(recalled);
    first.settle().await?;
    let moved = consume(&*second, 2 * keys.len()).await?;
    for key in keys {
        assert_eq!(moved.iter().filter(|number| *number % KEYS == key).collect::<Vec<_>>(), [&key, &(key + KEYS)]);
    }
    Ok(())
}

async fn a_consumer_that_stops_fetching_gives_up_its_lanes(place: &Place) -> Outcome {
    let bus = place.start().await?;
    let mut short = spec("orders", "a");
    short.lease = Duration::from_secs(3);
    let (paused, working) = (bus.open(&short).await?, join(&bus).await?);
    assert!(fetch(&*paused, 1).await?.is_empty());
    publish_round(&bus, 0).await?;

    let renewing = async {
        while paused.renew().await.is_ok() {
            tokio::time::sleep(short.lease / 6).await;
        }
    };
    tokio::select! {
        () = renewing => panic!("the paused consumer could not renew"),
        consumed = consume(&*working, KEYS as usize) => consumed?,
    };
    assert_eq!(place.count("messaging_consumers").await?, 2);
    Ok(())
}

async fn one_segment_is_shared_among_slow_consumers(place: &Place) -> Outcome {
    let bus = place.start().await?;
    let consumers = [join(&bus).await?, join(&bus).await?, join(&bus).await?];
    publish(&bus, "orders", 0..30).await?;
    assert_eq!(place.count("messaging_segments").await?, 1);
    let mut held = Vec::new();
    for consumer in &consumers {
        held.extend(receive(&**consumer, 10).await?);
    }
    assert_eq!(acknowledge(held), Vec::from_iter(0..30));
    Ok(())
}

async fn small_messages_cannot_pin_segments_without_bound(place: &Place) -> Outcome {
    const SEGMENTS: usize = 160;
    let bus = place.start().await?;
    let queue = join(&bus).await?;
    let mut large = message(1);
    large.set_data("application/octet-stream", vec![0; 250 << 10].into())?;
    for _ in 0..SEGMENTS {
        send(&bus, &Destination::Topic(topic("orders")), [message(0), large.clone()]).await?;
    }
    let mut held = Vec::new();
    while let Ok([small, large]) = <[_; 2]>::try_from(fetch(&*queue, 2).await?) {
        held.push(small);
        large.lease.ack();
        queue.settle().await?;
    }
    assert_eq!(held.len(), (32_usize << 20).div_ceil(250 << 10));

    let rest = 2 * (SEGMENTS - acknowledge(held).len());
    queue.settle().await?;
    consume(&*queue, rest).await.map(drop)
}
