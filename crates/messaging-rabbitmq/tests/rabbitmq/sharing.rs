//! Who gets which message.

use std::time::Duration;

use anyhow::{Result, ensure};
use messaging_ports::Budget;
use messaging_runtime::Subscription;
use test_servers::eventually;

use crate::broker::Visit;
use crate::service::*;

pub(crate) async fn lanes_spread_over_instances(visit: &Visit) -> Result<()> {
    let first = Service::start(&visit.url(), worker()).await?;
    publish_keyed(&first.bus, 0..20).await?;
    first.until_done(0..20).await?;

    let second = Service::start(&visit.url(), worker()).await?;
    let mut published = 20;
    let shared = async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        published += 20;
        publish_keyed(&first.bus, published - 20..published).await.is_err() || !second.ledger.lock().is_empty()
    };
    eventually("the second instance has a lane", shared).await?;
    let (ledger, taken_over) = (first.ledger.clone(), second.ledger.clone());
    eventually("all are done", async || ledger.lock().len() + taken_over.lock().len() >= published as usize).await?;
    tokio::try_join!(first.stop(), second.stop())?;

    // The second only ever continues what the first began.
    ledger.lock().append(&mut taken_over.lock());
    ensure!(ledger.lock().len() == published as usize, "a handover repeated jobs");
    check_key_order(&ledger)
}

pub(crate) async fn what_is_not_fetched_goes_to_others(visit: &Visit) -> Result<()> {
    let client = bus(&visit.url()).await?;
    let busy = open(&client).await?;
    ensure!(busy.fetch(Budget { messages: 10, bytes: usize::MAX }).await?.is_empty());
    for number in 0..5 {
        client.publish(&Job { number }).await?;
    }
    let idle = Service::start(&visit.url(), worker()).await?;
    eventually("they move", async || busy.renew().await.is_err() || idle.ledger.lock().len() == 5).await?;
    idle.until_done(0..5).await?;
    idle.stop().await
}

pub(crate) async fn messages_are_held_beside_listeners(visit: &Visit) -> Result<()> {
    let listener = Service::start(&visit.url(), Subscription::new("listener").on(record).broadcast()).await?;
    let (outsider, observer) = (Outsider::connect(visit).await?, visit.name("observer"));
    outsider.observe(&observer, &visit.name("jobs")).await?;
    listener.round_trip(1).await?;
    outsider.until_count(&observer, (1, 0)).await?;
    outsider.until_count(&visit.name("jobs:held"), (1, 0)).await?;

    let first = Service::start(&visit.url(), worker()).await?;
    first.until_done([1]).await?;
    eventually("the held queue is gone", async || outsider.count(&visit.name("jobs:held")).await.is_err()).await?;
    first.stop().await?;

    // The topic holds messages again once its last subscriber is removed.
    if let Some(admin) = listener.bus.transport().admin() {
        ensure!(admin.remove_queue(&"jobs".parse()?, &"shop.worker".parse()?).await?);
    }
    listener.round_trip(2).await?;
    let next = Service::start(&visit.url(), Subscription::new("next").on(record)).await?;
    next.until_done([2]).await?;
    tokio::try_join!(listener.stop(), next.stop()).map(drop)
}

pub(crate) async fn a_deleted_first_subscriber_has_a_successor(visit: &Visit) -> Result<()> {
    open(&bus(&visit.url()).await?).await?.close().await?;
    let outsider = Outsider::connect(visit).await?;
    for end in ["", ":lane-0", ":lane-1"] {
        outsider.0.queue_delete(visit.name(&format!("jobs:shop.worker{end}")).into(), Default::default()).await?;
    }
    let listener = Service::start(&visit.url(), Subscription::new("listener").on(record).broadcast()).await?;
    listener.round_trip(1).await?;

    let next = Service::start(&visit.url(), Subscription::new("next").on(record)).await?;
    next.until_done([1]).await?;
    tokio::try_join!(listener.stop(), next.stop()).map(drop)
}

pub(crate) async fn an_abandoned_claim_is_taken_over(visit: &Visit) -> Result<()> {
    let outsider = Outsider::connect(visit).await?;
    outsider.declare_marker(&visit.name("jobs:first"), &[("alternate-exchange", text("shop.gone"))]).await?;
    bus(&visit.url()).await?.publish(&Job { number: 1 }).await?;

    let service = Service::start(&visit.url(), worker()).await?;
    service.until_done([1]).await?;
    service.stop().await
}

pub(crate) async fn held_keys_keep_their_order_on_two_instances(visit: &Visit) -> Result<()> {
    let (url, ledger) = (visit.url(), Ledger::default());
    let client = bus(&url).await?;
    publish_keyed(&client, 0..600).await?;
    open(&client).await?.close().await?;
    publish_keyed(&client, 600..800).await?;

    let start = || Service::start_with(&url, worker(), ledger.clone());
    let (first, second) = tokio::try_join!(start(), start())?;
    first.until_done(0..800).await?;
    check_key_order(&ledger)?;
    tokio::try_join!(first.stop(), second.stop()).map(drop)
}

pub(crate) async fn large_batches_side_by_side_get_a_second_connection(visit: &Visit) -> Result<()> {
    let service = Service::start(&visit.url(), worker()).await?;
    let (name, mut published) = (format!("{} publishing more", service.bus.instance()), 0);
    while !visit.control(&["list_connections", "client_properties"]).await?.contains(&name) {
        ensure!(published < 9000, "all went out on one connection");
        let jobs: Vec<_> = (published..published + 900).map(|number| Job { number }).collect();
        let publishing = jobs.chunks(300).map(|batch| service.bus.publish_many(batch));
        futures::future::join_all(publishing).await.into_iter().flatten().collect::<Result<(), _>>()?;
        published += 900;
    }
    service.until_done(0..published).await?;
    service.stop().await
}
