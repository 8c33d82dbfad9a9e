//! Clients that are not this bus.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context as _, Result, ensure};
use lapin::options::ExchangeDeclareOptions;
use lapin::types::AMQPValue;
use lapin::{BasicProperties, ExchangeKind};
use messaging_core::{ExtensionValue, HandlerError};
use messaging_ports::{Attach, Body, Cause, DeadFilter, DeadReason};
use messaging_runtime::{Context, RetryPolicy, Subscription};
use serde_json::{Value, json};
use test_servers::eventually;
use tokio::process::Command;

use crate::broker::Visit;
use crate::service::*;

pub(crate) fn python() -> io::Result<PathBuf> {
    let unset = || io::Error::other("MESSAGING_TEST_PYTHON names no Python with `cloudevents` and `pika`");
    env::var_os("MESSAGING_TEST_PYTHON").map(PathBuf::from).ok_or_else(unset)
}

async fn run_peer(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(python()?);
    let output =
        command.args(["-c", include_str!("../python/peer.py")]).args(arguments).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) async fn python_publishes(visit: &Visit) -> Result<()> {
    let service = Service::start(&visit.url(), worker()).await?;
    run_peer(&["publish", visit.server().url(), &visit.name("jobs")]).await?;
    for number in 0..2 {
        let event = service.until_done([number]).await?;
        ensure!(
            (event.id(), event.source(), event.subject()) == (&*format!("python-{number}"), "/python", Some("naïve"))
        );
        ensure!(event.time() == Some("2026-01-02T03:04:05Z".parse()?));
        ensure!(event.extension("region") == Some(ExtensionValue::from("north")));
    }
    service.stop().await
}

pub(crate) async fn python_consumes(visit: &Visit) -> Result<()> {
    let (binary, structured) = (bus(&visit.url()).await?, bus(&(visit.url() + "&content_mode=structured")).await?);
    binary.publish(&Job { number: 9 }).await?;
    let queue = visit.name("python");
    Outsider::connect(visit).await?.observe(&queue, &visit.name("jobs")).await?;
    for client in [&binary, &structured] {
        client.publish(&Job { number: 1 }).id("rust-1").subject("naïve").key("k").extension("region", "north").await?;
    }

    let printed = run_peer(&["consume", visit.server().url(), &queue, "2"]).await?;
    let events = printed.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    ensure!(events.len() == 2);
    for (event, label) in events.iter().zip(["application/json", "application/cloudevents+json"]) {
        let expected = json!({
            "id": "rust-1", "type": "com.example.job", "source": binary.source().as_str(), "subject": "naïve",
            "partitionkey": "k", "region": "north", "data": { "number": 1 },
        });
        ensure!(expected.as_object().into_iter().flatten().all(|(name, value)| event[name] == *value), "{event}");
        ensure!(event["label"].as_str().is_some_and(|found| found.starts_with(label)), "{event}");
    }
    Ok(())
}

fn event(prefix: &str, more: &[(&str, AMQPValue)]) -> BasicProperties {
    let required = [("specversion", "1.0"), ("id", prefix), ("source", "/other"), ("type", "com.example.job")];
    let mut headers = table(&[]);
    for (name, value) in required.map(|(name, value)| (name, text(value))).iter().chain(more) {
        headers.insert(format!("{prefix}{name}").into(), value.clone());
    }
    BasicProperties::default().with_content_type("application/json".into()).with_headers(headers)
}

pub(crate) async fn every_form_of_event_is_read(visit: &Visit) -> Result<()> {
    let (service, outsider) = (Service::start(&visit.url(), worker()).await?, Outsider::connect(visit).await?);
    let typed = [("time", AMQPValue::Timestamp(86_400)), ("size", AMQPValue::LongInt(7)), ("dataschema", text("v1"))];
    for (number, prefix) in (0..).zip(["ce-", "cloudEvents_", "cloudEvents:"]) {
        outsider.publish(&visit.name("jobs"), event(prefix, &typed), &json!({ "number": number }).to_string()).await?;
        let read = service.until_done([number]).await?;
        ensure!(read.id() == prefix && read.time() == Some("1970-01-02T00:00:00Z".parse()?));
        ensure!(read.extension("size") == Some(ExtensionValue::from("7")));
    }
    service.stop().await
}

pub(crate) async fn plain_messages_come_from_an_existing_exchange(visit: &Visit) -> Result<()> {
    async fn fails(job: Job, cx: Context<Ledger>) -> Result<(), HandlerError> {
        record(job, cx).await?;
        Err(anyhow::anyhow!("never").into())
    }
    let outsider = Outsider::connect(visit).await?;
    let [source, group, dead] = ["Orders.V1", "Billing Orders", "Billing.Dead"].map(|name| visit.name(name));
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    outsider.0.exchange_declare(source.as_str().into(), ExchangeKind::Topic, durable, table(&[])).await?;
    outsider.declare(&group, &[]).await?;
    let subscription = Subscription::new("worker")
        .on(fails)
        .attach(Attach::default().source(&source).group(&group).dead_letters(&dead))
        .plain_type("com.example.job")
        .retry(RetryPolicy::attempts(2).delay(Duration::from_millis(50)));
    let service = Service::start(&visit.url(), subscription).await?;

    // The broker takes this user id from the outsider only, and would drop a dead letter that kept the expiration.
    let named = BasicProperties::default().with_message_id("theirs".into()).with_user_id("guest".into());
    outsider.publish(&source, named.with_expiration("600000".into()), r#"{"number":1}"#).await?;
    outsider.publish(&source, BasicProperties::default(), r#"{"number":2}"#).await?;
    let letters = dead_letters(&service.bus, 2).await?;
    outsider.until_count(&dead, (2, 0)).await?;

    let admin = service.bus.transport().admin().context("no admin")?;
    ensure!(admin.redrive(&DeadFilter::default()).await? == 2);
    eventually("both have run four times", async || service.ledger.lock().len() == 8).await?;
    ensure!(service.until_done([1]).await?.id() == "theirs");
    for letter in letters {
        let id = letter.body.envelope().context("a plain dead letter is unreadable")?.id();
        ensure!(service.ledger.lock().iter().filter(|(_, seen)| seen.id() == id).count() == 4, "{id} changed");
    }
    service.stop().await
}

pub(crate) async fn bad_messages_are_kept_whole(visit: &Visit) -> Result<()> {
    let (service, outsider) = (Service::start(&visit.url(), worker()).await?, Outsider::connect(visit).await?);
    let plain = BasicProperties::default().with_headers(table(&[("origin", text("legacy"))]));
    let bad = [(event("ce-", &[]), "{broken"), (event("ce-", &[]), r#"{"number":"newer"}"#), (plain, "plain")];
    for (properties, body) in &bad {
        outsider.publish(&visit.name("jobs"), properties.clone(), body).await?;
    }
    service.round_trip(1).await?;

    let mut bodies = Vec::new();
    for letter in dead_letters(&service.bus, 3).await? {
        ensure!(letter.reason.cause() == Cause::Undecodable);
        match letter.body {
            Body::Envelope(envelope) => bodies.extend(envelope.data().cloned()),
            Body::Unreadable(unreadable) => {
                ensure!(unreadable.properties == [("origin".to_owned(), "legacy".into())]);
                bodies.push(unreadable.bytes);
            }
        }
    }
    ensure!(bad.iter().all(|(_, body)| bodies.iter().any(|kept| kept == body.as_bytes())));
    service.stop().await
}

pub(crate) async fn looking_never_drops_a_dead_letter(visit: &Visit) -> Result<()> {
    let (client, theirs) = (bus(&visit.url()).await?, visit.name("theirs"));
    let limited = [("x-queue-type", text("quorum")), ("x-delivery-limit", AMQPValue::LongInt(20))];
    Outsider::connect(visit).await?.declare(&theirs, &limited).await?;
    let mut spec = spec(&client)?;
    spec.attach = Some(Attach::default().dead_letters(theirs));
    let inbound = client.transport().open(&spec).await?;
    client.publish(&Job { number: 1 }).await?;
    take(&*inbound).await?.lease.dead_letter(DeadReason::new(Cause::Failed, "no"));
    inbound.close().await?;
    for _ in 0..23 {
        dead_letters(&client, 1).await?;
    }
    Ok(())
}
