//! Calls that are cut off halfway, and claims and verdicts that a crash of the server takes back.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::future::try_join_all;
use messaging_core::Destination;
use messaging_ports::{History, Inbound, Transport};
use parking_lot::Mutex;
use test_servers::postgres::{Postgres, need_private};
use test_servers::{Proxy, Server, Tests, eventually};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

const KEYS: u64 = 40;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, SQLITE; consumers_get_time_to_renew_after_writes_were_blocked);
    on!(tests, POSTGRES; cuts_at_random_moments_repeat_and_reorder_nothing);
    tests.add(
        "postgres::outages::what_a_crash_takes_back_is_repeated",
        &need_private(),
        what_a_crash_takes_back_is_repeated,
    );
}

async fn cuts_at_random_moments_repeat_and_reorder_nothing(place: &Place) -> Outcome {
    const MESSAGES: u64 = 2000;
    let proxy = Proxy::start(&place.url).await?;
    let bus = start(proxy.url(), |_| {}).await?;
    let queues = [bus.open(&spec("orders", "a")).await?, bus.open(&spec("orders", "a")).await?];
    send(&bus, &Destination::Topic(topic("orders")), (0..MESSAGES).map(|number| keyed(number, KEYS))).await?;

    let (handled, fetches) = (Mutex::new(Vec::new()), AtomicUsize::new(0));
    let consuming = queues.iter().map(async |queue| {
        while handled.lock().len() < MESSAGES as usize {
            _ = timeout(Duration::from_millis(50), queue.wait()).await;
            if let Ok(deliveries) = fetch(&**queue, 25).await {
                assert!(deliveries.iter().all(|delivery| delivery.lease.history() == History::default()));
                handled.lock().extend(acknowledge(deliveries));
                fetches.fetch_add(1, SeqCst);
            }
            _ = queue.settle().await;
        }
        eventually("the verdicts are written", async || queue.settle().await.is_ok()).await
    });
    // Some work gets through between two cuts, however slow the machine.
    let cutting = async {
        let mut random = fastrand::Rng::with_seed(1);
        loop {
            let before = fetches.load(SeqCst);
            while fetches.load(SeqCst) == before {
                sleep(Duration::from_millis(1)).await;
            }
            sleep(Duration::from_millis(random.u64(..8))).await;
            proxy.cut();
        }
    };
    tokio::select! {
        consumed = try_join_all(consuming) => consumed?,
        never = cutting => never,
    };

    let mut handled = handled.lock().clone();
    handled.sort_by_key(|number| number % KEYS);
    assert!(handled.into_iter().eq((0..KEYS).flat_map(|key| (key..MESSAGES).step_by(KEYS as usize))));
    place.until_count("messaging_deliveries", 0).await
}

async fn consumers_get_time_to_renew_after_writes_were_blocked(place: &Place) -> Outcome {
    let bus = place.start_with(|options| options.timeout = Duration::from_secs(1)).await?;
    let expired = "INSERT INTO messaging_queues (topic, subscriber, instance) VALUES ('orders', 'test.a', ''); \
                   INSERT INTO messaging_consumers (queue, process, lease, seen) VALUES (1, 1, 1, 1)";
    place.execute(expired).await?;
    let mut blocker = place.sqlite().await?;
    sqlx::query("BEGIN IMMEDIATE").execute(&mut blocker).await?;
    // The first send starts the background work, which meets the same lock.
    for _ in 0..4 {
        assert!(publish(&bus, "orders", 0..1).await.is_err());
    }
    let unblocked = Instant::now();
    sqlx::query("COMMIT").execute(&mut blocker).await?;
    place.until_count("messaging_consumers", 0).await?;
    assert!(unblocked.elapsed() >= Duration::from_secs(2), "it had no time to renew");
    Ok(())
}

async fn what_a_crash_takes_back_is_repeated() -> Outcome {
    // The log is written so seldom that the kill loses whatever did not wait for the disk.
    let server = Server::start(Postgres::default().setting("wal_writer_delay", "10s")).await?;
    let bus = start(server.url(), |_| {}).await?;
    let queue = bus.open(&spec("orders", "a")).await?;
    send(&bus, &Destination::Topic(topic("orders")), (0..30).map(|number| keyed(number, 1))).await?;
    let mut held = receive(&*queue, 20).await?;
    acknowledge(held.drain(..10).collect());
    queue.settle().await?;

    server.kill().await?;
    server.restart().await?;
    drop(held);
    let after = consume_through(&*queue, 29).await?;
    assert!(after.is_sorted() && (10..30).all(|number| after.contains(&number)), "{after:?}");
    assert_eq!(after.len(), BTreeSet::from_iter(&after).len(), "{after:?}");
    Ok(())
}

async fn consume_through(queue: &dyn Inbound, last: u64) -> Outcome<Vec<u64>> {
    let mut numbers = Vec::new();
    while !numbers.contains(&last) {
        numbers.extend(consume(queue, 1).await?);
    }
    Ok(numbers)
}
