use messaging_core::{Address, ErrorKind};
use messaging_ports::{Attach, Receipt, Transport};

use crate::case::{Need, cases};
use crate::consumer::{Consumer, up_to};
use crate::finding::{Checked, ensure, refused, same};
use crate::lab::Lab;

cases! {
    start_is_idempotent: "Starting a running transport changes nothing.",
    unstarted_transport_refuses_work: "Before the first start, every call fails as stopped.",
    stopped_transport_refuses_work: "After a stop, every call fails as stopped. A second stop is harmless.",
    stopped_transport_starts_again: "A stopped transport can be started again, and its stored messages are still there.",
    stop_leaves_other_connections_alone: "Stopping one connection does not disturb another.",
    closed_consumer_refuses_to_fetch: "A closed consumer takes no more messages.",
    declarations_agree: "The scheme is valid, health is good, and what is declared is on offer and does not change.",
    attach_is_never_ignored: "A request to read from a broker's own names is honoured or refused.",
}

async fn start_is_idempotent(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.publish(&["before"]).await?;
    lab.start(&*lab.transport).await?;
    lab.publish(&["after"]).await?;
    consumer.finish(&["before", "after"]).await.map(drop)
}

async fn refuses_work(lab: &Lab, transport: &dyn Transport) -> Checked {
    let receipts = transport.send(&lab.everyone(), &[lab.message("m")?.into()]).await;
    refused("a send", receipts.into_iter().collect::<Receipt>(), ErrorKind::Stopped)?;
    refused("an open", transport.open(&lab.shared("a")?).await, ErrorKind::Stopped)?;
    match transport.admin() {
        Some(admin) => refused("listing queues", admin.queues().await, ErrorKind::Stopped),
        None => Ok(()),
    }
}

async fn unstarted_transport_refuses_work(lab: &Lab) -> Checked {
    refuses_work(lab, &*lab.unstarted().await?).await
}

async fn stopped_transport_refuses_work(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.transport.stop().await;
    lab.transport.stop().await;
    refuses_work(lab, &*lab.transport).await?;
    refused("a fetch", consumer.inbound.fetch(up_to(1)).await, ErrorKind::Stopped)
}

async fn stopped_transport_starts_again(lab: &Lab) -> Checked {
    lab.declare("a").await?;
    lab.publish(&["before"]).await?;
    lab.transport.stop().await;
    lab.start(&*lab.transport).await?;
    lab.publish(&["after"]).await?;
    lab.subscribe("a").await?.finish(&["before", "after"]).await.map(drop)
}

async fn stop_leaves_other_connections_alone(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.connect().await?.stop().await;
    consumer.expect_empty(lab).await
}

async fn closed_consumer_refuses_to_fetch(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    let inbound = consumer.inbound.clone();
    consumer.close().await?;
    lab.publish(&["m"]).await?;
    let fetched = inbound.fetch(up_to(1)).await;
    ensure(fetched.is_err(), "a fetch after `close` fails", fetched)
}

async fn declarations_agree(lab: &Lab) -> Checked {
    let transport = &lab.transport;
    let declared = transport.capabilities();
    Address::new(transport.scheme(), lab.everyone())?;
    let can_cancel = transport.schedule().is_some();
    ensure(
        can_cancel || !lab.has(Need::NativeSchedule),
        "NativeSchedule comes with the Schedule port",
        "no such port",
    )?;
    lab.subscribe("a").await?.expect_empty(lab).await?;
    transport.health()?;
    same("the capabilities after some work", transport.capabilities(), declared)
}

async fn attach_is_never_ignored(lab: &Lab) -> Checked {
    let witness = lab.subscribe("witness").await?;
    let mut spec = lab.shared("a")?;
    spec.attach = Some(Attach::default().source(format!("{}-Elsewhere", lab.service)));
    // One try, because a broker may take a missing source for something that will appear.
    let mut hasty = lab.settings;
    hasty.patience = std::time::Duration::ZERO;
    let Ok(attached) = Consumer::open(&*lab.transport, &spec, hasty).await else { return Ok(()) };
    witness.expect_empty(lab).await?;
    let fetched = attached.inbound.fetch(up_to(1)).await.unwrap_or_default();
    ensure(fetched.is_empty(), "a queue that is attached elsewhere gets nothing from the topic", fetched)
}
