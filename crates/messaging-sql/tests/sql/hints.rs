//! How a consumer learns of another process's messages, and what an outage does to that.

use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use messaging_core::Destination;
use messaging_ports::{FaultKind, Inbound, Outbound, Transport};
use messaging_sql::SqlTransport;
use test_servers::{Proxy, Tests, eventually, postgres};

use crate::support::*;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH; hints_alone_are_enough, polling_alone_is_enough);
    on!(tests, POSTGRES; a_listener_that_went_silent_is_replaced, a_send_to_a_silent_server_ends_in_doubt);
    let name = "postgres::hints::health_and_hints_follow_a_restart";
    tests.add(name, &postgres::need_private(), health_and_hints_follow_a_restart);
}

/// Publishes one message at a time, each once the consumer has gone idle.
pub(crate) async fn each_message_wakes(queue: &dyn Inbound, from: &SqlTransport, numbers: Range<u64>) -> Outcome {
    for number in numbers {
        while queue.wait().now_or_never().is_some() {
            assert!(fetch(queue, 10).await.unwrap_or_default().is_empty());
        }
        publish(from, "orders", number..number + 1).await?;
        assert_eq!(consume(queue, 1).await?, [number]);
    }
    Ok(())
}

async fn hints_alone_are_enough(place: &Place) -> Outcome {
    let consumer = place.start_with(|options| options.poll_interval = NEVER).await?;
    each_message_wakes(&*consumer.open(&spec("orders", "a")).await?, &place.start().await?, 0..10).await
}

async fn polling_alone_is_enough(place: &Place) -> Outcome {
    let consumer = place.start_with(|options| options.listen = false).await?;
    each_message_wakes(&*consumer.open(&spec("orders", "a")).await?, &place.start().await?, 0..5).await
}

async fn a_listener_that_went_silent_is_replaced(place: &Place) -> Outcome {
    let proxy = Proxy::start(&place.url).await?;
    let consumer =
        start(proxy.url(), |options| (options.poll_interval, options.timeout) = (NEVER, Duration::from_secs(3)))
            .await?;
    let (queue, publisher) = (consumer.open(&spec("orders", "a")).await?, place.start().await?);
    each_message_wakes(&*queue, &publisher, 0..2).await?;

    proxy.stall_existing();
    publish(&publisher, "orders", 2..3).await?;
    assert_eq!(consume(&*queue, 1).await?, [2]);
    each_message_wakes(&*queue, &publisher, 3..8).await
}

async fn a_send_to_a_silent_server_ends_in_doubt(place: &Place) -> Outcome {
    let proxy = Proxy::start(&place.url).await?;
    let bus = start(proxy.url(), |options| options.timeout = Duration::from_secs(3)).await?;
    // A send that first had to connect would not be in doubt, so there must be more connections than upkeep takes.
    futures::future::try_join_all((0..8).map(|_| publish(&bus, "orders", 0..1))).await?;
    proxy.stall();
    let receipts = bus.send(&Destination::Topic(topic("orders")), &[message(0).into()]).await;
    let fault = receipts[0].as_ref().unwrap_err();
    assert!(fault.kind() == FaultKind::InDoubt && fault.to_string().contains("`timeout`"), "{fault}");
    proxy.resume();
    Ok(eventually("it sends again", async || publish(&bus, "orders", 1..2).await.is_ok()).await?)
}

async fn health_and_hints_follow_a_restart() -> Outcome {
    let server = postgres::server().await?;
    let consumer = start(server.url(), |options| options.poll_interval = NEVER).await?;
    let queue = consumer.open(&spec("orders", "a")).await?;
    each_message_wakes(&*queue, &start(server.url(), |_| {}).await?, 0..2).await?;

    server.stop().await?;
    eventually("health reports the outage", async || consumer.health().is_err()).await?;
    server.restart().await?;
    eventually("health is good again", async || consumer.health().is_ok()).await?;
    each_message_wakes(&*queue, &start(server.url(), |_| {}).await?, 2..7).await
}
