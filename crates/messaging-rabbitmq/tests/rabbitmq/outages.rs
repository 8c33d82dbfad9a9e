//! What goes wrong at the broker.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use lapin::types::AMQPValue;
use messaging_core::{Bytes, Envelope, ErrorKind, HandlerError, Identity, Message, Topic};
use messaging_ports::{Attach, Cause, DeadReason, FaultKind};
use messaging_runtime::{Context, Subscription};
use serde::{Deserialize, Serialize};
use test_servers::{Proxy, eventually};
use tokio::sync::Semaphore;

use crate::broker::Visit;
use crate::service::*;

#[derive(Deserialize, Message, Serialize)]
#[message(reply = Job)]
struct Ask {
    number: u32,
}

async fn answer(ask: Ask) -> Result<Job, HandlerError> {
    Ok(Job { number: ask.number })
}

pub(crate) async fn a_killed_broker_is_survived(visit: &Visit) -> Result<()> {
    let service = Service::start(&visit.url(), worker().on(answer)).await?;
    let listener = Service::start(&visit.url(), Subscription::new("listener").on(record).broadcast()).await?;
    let client = bus(&visit.url()).await?;
    ensure!(client.request(&Ask { number: 1 }).await?.number == 1);

    visit.server().kill().await?;
    service.until_health_says("not connected").await?;
    listener.until_health_says("not connected").await?;
    visit.server().restart().await?;

    listener.until_ready().await?;
    service.round_trip(2).await?;
    listener.until_done([2]).await?;
    let answered = async || client.request(&Ask { number: 3 }).timeout(Duration::from_secs(2)).await.is_ok();
    eventually("requests are answered again", answered).await?;
    service.stop().await
}

/// The kill comes before the broker would save its list of quorum queues by itself.
pub(crate) async fn a_new_queue_outlasts_a_kill(visit: &Visit) -> Result<()> {
    bus(&visit.url()).await?.publish(&Job { number: 1 }).await?;
    visit.server().kill().await?;
    visit.server().restart().await?;

    let service = Service::start(&visit.url(), worker()).await?;
    service.until_done([1]).await?;
    service.stop().await
}

/// The broker dies just after a client has declared a queue, which comes back without a leader.
pub(crate) async fn an_interrupted_creation_is_finished(visit: &Visit) -> Result<()> {
    let (outsider, queue) = (Outsider::connect(visit).await?, visit.name("jobs:shop.worker"));
    for marked in [format!("{queue}:all"), queue.clone()] {
        outsider.declare_marker(&visit.name(&format!("messaging::new:{marked}")), &[]).await?;
    }
    outsider.declare(&queue, &[("x-queue-type", text("quorum"))]).await?;
    visit.server().kill().await?;
    visit.server().restart().await?;

    let service = Service::start(&visit.url(), worker()).await?;
    service.round_trip(1).await?;
    service.stop().await
}

pub(crate) async fn a_memory_alarm_is_survived(visit: &Visit) -> Result<()> {
    let service = Service::start(&visit.url(), worker()).await?;
    service.handle.pause("worker")?;
    let (outsider, queue) = (Outsider::connect(visit).await?, visit.name("jobs:shop.worker"));
    outsider.until_count(&queue, (0, 0)).await?;
    service.bus.publish(&Job { number: 1 }).await?;

    visit.control(&["set_vm_memory_high_watermark", "0"]).await?;
    let during = async {
        let bus = service.bus.clone();
        // The broker tells a connection of the alarm when it publishes, and may still take that first message.
        let publishing = tokio::spawn(async move {
            bus.publish(&Job { number: 2 }).await?;
            bus.publish(&Job { number: 3 }).await
        });
        service.until_health_says("alarm").await?;
        service.handle.resume("worker")?;
        service.until_done([1]).await?;
        anyhow::Ok(publishing)
    };
    let publishing = during.await;
    visit.control(&["set_vm_memory_high_watermark", "0.6"]).await?;

    publishing?.await??;
    service.until_done(1..=3).await?;
    service.round_trip(4).await?;
    service.stop().await?;
    outsider.until_count(&queue, (0, 0)).await
}

/// The broker closes a channel that keeps a message for longer than its consumer timeout.
pub(crate) async fn a_closed_channel_is_survived(visit: &Visit) -> Result<()> {
    static GATE: Semaphore = Semaphore::const_new(0);
    async fn slow(job: Job, cx: Context<Ledger>) -> Result<(), HandlerError> {
        GATE.acquire().await.map(drop)?;
        record(job, cx).await
    }
    GATE.forget_permits(usize::MAX);
    let set = |timeout, tick| {
        format!(
            "application:set_env([{{rabbit, [{{consumer_timeout, {timeout}}}, {{channel_tick_interval, {tick}}}]}}])."
        )
    };
    visit.control(&["eval", &set(500, 100)]).await?;
    let during = async {
        let service = Service::start(&visit.url(), Subscription::new("worker").on(slow)).await?;
        service.bus.publish(&Job { number: 1 }).await?;
        service.until_health_says("stopped delivering").await?;
        GATE.add_permits(100);
        anyhow::Ok(service)
    };
    let service = during.await;
    visit.control(&["eval", &set(1_800_000, 60_000)]).await?;

    let service = service?;
    service.until_done([1]).await?;
    service.round_trip(2).await?;
    dead_letters(&service.bus, 0).await?;
    service.stop().await
}

pub(crate) async fn a_deleted_queue_is_survived(visit: &Visit) -> Result<()> {
    let (service, outsider) = (Service::start(&visit.url(), worker()).await?, Outsider::connect(visit).await?);
    service.round_trip(1).await?;
    let deleting = outsider.0.queue_delete(visit.name("jobs:shop.worker").into(), Default::default());
    let (deleted, noticed) = tokio::join!(deleting, service.until_health_says("stopped delivering"));
    deleted?;
    noticed?;
    service.round_trip(2).await?;
    service.stop().await
}

pub(crate) async fn a_deleted_exchange_is_survived(visit: &Visit) -> Result<()> {
    let (service, outsider) = (Service::start(&visit.url(), worker()).await?, Outsider::connect(visit).await?);
    service.round_trip(1).await?;
    outsider.0.exchange_delete(visit.name("jobs").into(), Default::default()).await?;
    service.round_trip(2).await?;
    service.stop().await
}

pub(crate) async fn a_request_ends_when_cut_off(visit: &Visit) -> Result<()> {
    let service = Service::start(&visit.url(), worker().on(answer)).await?;
    let proxy = Proxy::start(&visit.url()).await?;
    let client = bus(proxy.url()).await?;
    client.request(&Ask { number: 1 }).await?;

    proxy.stall();
    let asked = client.request(&Ask { number: 2 }).timeout(Duration::from_secs(2)).await;
    ensure!(asked.err().context("it was answered")?.kind() == ErrorKind::RequestTimeout);
    proxy.resume();
    ensure!(client.request(&Ask { number: 3 }).await?.number == 3);
    service.stop().await
}

pub(crate) async fn keys_keep_their_order_through_cuts(visit: &Visit) -> Result<()> {
    const JOBS: u32 = 1500;
    async fn uneven(job: Job, cx: Context<Ledger>) -> Result<(), HandlerError> {
        tokio::time::sleep(Duration::from_micros(u64::from(job.number * 7919 % 4000))).await;
        record(job, cx).await
    }
    let (client, ledger) = (bus(&visit.url()).await?, Ledger::default());
    open(&client).await?.close().await?;
    publish_keyed(&client, 0..JOBS).await?;

    let proxy = Proxy::start(&visit.url()).await?;
    let start = || Service::start_with(proxy.url(), Subscription::new("worker").on(uneven), ledger.clone());
    let (first, second) = tokio::try_join!(start(), start())?;
    for done in [200, 600, 1000] {
        eventually("more jobs are done", async || ledger.lock().len() >= done).await?;
        proxy.cut();
    }
    first.until_done(0..JOBS).await?;
    check_key_order(&ledger)?;
    dead_letters(&client, 0).await?;
    tokio::try_join!(first.stop(), second.stop()).map(drop)
}

/// From 4.0 on, a quorum queue drops a message after 20 deliveries unless it is told otherwise.
pub(crate) async fn no_redelivery_count_drops_a_message(visit: &Visit) -> Result<()> {
    let (client, outsider) = (bus(&visit.url()).await?, Outsider::connect(visit).await?);
    let inbound = open(&client).await?;
    client.publish(&Job { number: 1 }).await?;
    abandon(&outsider, &visit.name("jobs:shop.worker"), 25).await?;
    ensure!(take(&*inbound).await?.lease.history().crashes == 25);
    Ok(())
}

pub(crate) async fn a_delivery_limit_makes_a_dead_letter(visit: &Visit) -> Result<()> {
    let client = bus(&visit.url().replace("prefix=", "prefix=limited.")).await?;
    open(&client).await?.close().await?;
    let sent = client.publish(&Job { number: 1 }).await?;
    abandon(&Outsider::connect(visit).await?, &format!("limited.{}", visit.name("jobs:shop.worker")), 3).await?;
    let letter = dead_letters(&client, 1).await?.remove(0);
    ensure!(letter.reason.cause() == Cause::Crashed && letter.body.envelope().map(Envelope::id) == Some(sent.id()));
    Ok(())
}

/// Takes a queue's message and rejects it, again and again.
async fn abandon(outsider: &Outsider, queue: &str, times: u32) -> Result<()> {
    for _ in 0..times {
        let rejected = async || match outsider.0.basic_get(queue.into(), Default::default()).await {
            Ok(Some(got)) => got.reject(lapin::options::BasicRejectOptions { requeue: true }).await.is_ok(),
            _ => false,
        };
        eventually("the message is back", rejected).await?;
    }
    Ok(())
}

pub(crate) async fn a_message_stays_until_its_copy_is_confirmed(visit: &Visit) -> Result<()> {
    let (client, outsider, full) = (bus(&visit.url()).await?, Outsider::connect(visit).await?, visit.name("full"));
    outsider.declare(&full, &[("x-max-length", AMQPValue::LongInt(0)), ("x-overflow", text("reject-publish"))]).await?;
    let mut spec = spec(&client)?;
    spec.attach = Some(Attach::default().dead_letters(&full));
    let inbound = client.transport().open(&spec).await?;
    client.publish(&Job { number: 1 }).await?;

    take(&*inbound).await?.lease.dead_letter(DeadReason::new(Cause::Failed, "no"));
    ensure!(inbound.settle().await.err().context("a refused copy passed")?.kind() == FaultKind::Transient);
    drop(inbound);
    outsider.until_count(&visit.name("jobs:shop.worker"), (1, 0)).await?;

    let inbound = client.transport().open(&spec).await?;
    take(&*inbound).await?.lease.dead_letter(DeadReason::new(Cause::Failed, "no"));
    outsider.0.queue_delete(full.as_str().into(), Default::default()).await?;
    eventually("the queue is made again", async || inbound.settle().await.is_ok()).await?;
    inbound.close().await?;
    dead_letters(&client, 1).await?;
    outsider.until_count(&visit.name("jobs:shop.worker"), (0, 0)).await
}

pub(crate) async fn a_huge_error_and_body_make_a_dead_letter(visit: &Visit) -> Result<()> {
    let client = bus(&visit.url()).await?;
    let inbound = open(&client).await?;
    let mut envelope = Envelope::new(client.source(), &Identity::new("com.example.job")?);
    let body = Bytes::from(vec![7; client.transport().capabilities().max_message_bytes() - 1024]);
    envelope.set_data("application/octet-stream", body.clone())?;
    client.publish_raw(&Topic::new("jobs")?, envelope).await?;

    take(&*inbound).await?.lease.dead_letter(DeadReason::new(Cause::Failed, &"x".repeat(1 << 20)));
    inbound.close().await?;
    let letter = dead_letters(&client, 1).await?.remove(0);
    ensure!(letter.body.envelope().and_then(Envelope::data) == Some(&body) && letter.reason.detail().len() <= 2048);
    Ok(())
}
