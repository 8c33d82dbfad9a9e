//! Work that is spread over many delivery rows, or gathered into few.

use std::time::Duration;

use messaging_core::Destination;
use messaging_ports::{History, Transport};
use test_servers::Tests;
use tokio::time::Instant;

use crate::support::*;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH; one_fetch_takes_many_small_sends_in_order, retries_share_a_row_only_if_their_fates_are_alike);
}

async fn one_fetch_takes_many_small_sends_in_order(place: &Place) -> Outcome {
    let bus = place.start().await?;
    let queue = bus.open(&spec("orders", "a")).await?;
    for number in 0..130 {
        send(&bus, &Destination::Topic(topic("orders")), [keyed(number, 1)]).await?;
    }
    assert_eq!(acknowledge(fetch(&*queue, 110).await?), Vec::from_iter(0..110));
    assert_eq!(acknowledge(fetch(&*queue, 110).await?), Vec::from_iter(110..130));
    Ok(())
}

async fn retries_share_a_row_only_if_their_fates_are_alike(place: &Place) -> Outcome {
    // The delay in milliseconds, and the failures before this one.
    const FATES: [(u64, u32); 5] = [(1000, 0), (1060, 0), (1060, 1), (1200, 0), (0, 0)];
    let bus = place.start().await?;
    let queue = bus.open(&spec("orders", "a")).await?;
    publish(&bus, "orders", 0..5).await?;
    for (mut delivery, (delay, failures)) in receive(&*queue, 5).await?.into_iter().zip(FATES) {
        delivery.lease.record(History { failures, ..History::default() });
        delivery.lease.retry(Duration::from_millis(delay));
    }
    let failed = Instant::now();
    queue.settle().await?;
    assert_eq!(place.count("messaging_deliveries").await?, 4);

    let mut returned = Vec::new();
    for _ in FATES {
        let again = receive(&*queue, 1).await?;
        let (delay, failures) = FATES[number(&again[0]) as usize];
        assert!(failed.elapsed() >= Duration::from_millis(delay), "a retry after {delay} ms came early");
        assert_eq!(again[0].lease.history().failures, failures + 1);
        returned.extend(acknowledge(again));
    }
    returned.sort_unstable();
    assert_eq!(returned, [0, 1, 2, 3, 4]);
    Ok(())
}
