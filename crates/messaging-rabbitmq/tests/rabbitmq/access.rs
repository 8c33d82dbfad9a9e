//! TLS, accounts and what operators set up.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use messaging_core::{Destination, Envelope, ErrorKind, HandlerError, InstanceId};
use messaging_ports::{Fault, Node, Transport};
use messaging_rabbitmq::RabbitMqTransport;
use messaging_runtime::{Context, RetryPolicy, Subscription};

use crate::broker::Visit;
use crate::service::*;

async fn refusal(url: &str) -> Result<Fault> {
    let node = Node::new("shop".parse()?, InstanceId::generate());
    RabbitMqTransport::new(url)?.start(&node).await.err().context("the connection succeeded")
}

pub(crate) async fn tls_checks_both_sides(visit: &Visit) -> Result<()> {
    let url = |host: &str, authority: &str, client: &str| {
        let [ca, cert, key] = [format!("{authority}.pem"), format!("{client}.pem"), format!("{client}.key")]
            .map(|name| visit.file(&name).display().to_string());
        let (port, prefix) = (visit.tls_port, &visit.prefix);
        format!(
            "amqps://guest:guest@{host}:{port}?prefix={prefix}&lanes=1&ca_file={ca}&cert_file={cert}&key_file={key}"
        )
    };
    let service = Service::start(&url("localhost", "ca", "client"), worker()).await?;
    service.round_trip(1).await?;

    for untrusted in [url("localhost", "stranger", "client"), url("127.0.0.1", "ca", "client")] {
        let fault = refusal(&untrusted).await?;
        ensure!(fault.to_string().contains("certificate"), "{fault}");
    }
    refusal(&url("localhost", "ca", "stranger")).await?;
    service.stop().await
}

pub(crate) async fn a_wrong_password_is_refused(visit: &Visit) -> Result<()> {
    for url in [visit.url().replace(":guest@", ":hunter2@"), visit.url().replace("%2f", "missing")] {
        let fault = refusal(&url).await?;
        ensure!(
            fault.is_permanent() && !format!("{fault:?} {:?}", RabbitMqTransport::new(&url)).contains("hunter2"),
            "{fault}"
        );
    }
    Ok(())
}

async fn fails_once(job: Job, cx: Context<Ledger>) -> Result<(), HandlerError> {
    if cx.attempt() == 1 || job.number == 0 { Err(anyhow::anyhow!("not yet").into()) } else { record(job, cx).await }
}

fn retrying() -> Subscription<Ledger> {
    Subscription::new("worker").on(fails_once).retry(RetryPolicy::attempts(2).delay(Duration::from_millis(50)))
}

pub(crate) async fn an_operators_topology_is_enough(visit: &Visit) -> Result<()> {
    let url = visit.url().replace("guest:guest", "worker:p%40ss%2Fword") + "&declare=false";
    let error = Service::start(&url, retrying()).await.err().context("it started without its queues")?;
    ensure!(error.to_string().contains("has no queue"), "{error}");

    let early = bus(&url).await?;
    let message = Envelope::new(early.source(), &"com.example.job".parse()?).into();
    let receipts = early.transport().send(&Destination::Topic("jobs".parse()?), &[message]).await;
    ensure!(matches!(&receipts[..], [Err(fault)] if !fault.is_permanent()), "{receipts:?}");

    let operator = bus(&visit.url()).await?;
    open(&operator).await?.close().await?;
    let service = Service::start(&url, retrying()).await?;
    service.bus.publish(&Job { number: 0 }).await?;
    service.round_trip(1).await?;
    dead_letters(&service.bus, 1).await?;
    service.stop().await
}

pub(crate) async fn other_lanes_are_refused(visit: &Visit) -> Result<()> {
    bus(&visit.url()).await?.publish(&Job { number: 1 }).await?;
    let fault = refusal(&visit.url().replace("lanes=2", "lanes=3")).await?;
    ensure!(fault.error().kind() == ErrorKind::InvalidConfiguration, "{fault}");
    Ok(())
}

pub(crate) async fn the_documented_names_exist(visit: &Visit) -> Result<()> {
    let service = Service::start(&visit.url(), retrying()).await?;
    service.round_trip(1).await?;
    service.bus.publish(&Job { number: 2 }).key("k").await?;
    service.until_done([2]).await?;
    service.stop().await?;

    let outsider = Outsider::connect(visit).await?;
    for end in ["", ":lane-0", ":lane-1", ".dlq", ":retry-256", ":notes"] {
        outsider.count(&visit.name(&format!("jobs:shop.worker{end}"))).await?;
    }
    outsider.count(&visit.name("messaging::catalog")).await?;
    for name in ["jobs", "jobs:route", "jobs:rest", "jobs:hold", "jobs:first", "messaging::send", "messaging::settings"]
    {
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        outsider.0.exchange_declare(visit.name(name).into(), ExchangeKind::Direct, passive, table(&[])).await?;
    }
    Ok(())
}
