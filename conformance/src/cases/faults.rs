use messaging_ports::Due;

use super::order::{each_key_in_order, publish_over_keys};
use crate::case::{Need, cases};
use crate::finding::Checked;
use crate::lab::{Lab, failed, numbered};

cases! {
    restart_keeps_what_was_accepted [Restart, Durable]: "Accepted messages and dead letters survive a crash of the server.",
    connection_returns_after_a_cut [Cut]: "A transport reconnects by itself, and what it had accepted is still there.",
}

async fn restart_keeps_what_was_accepted(lab: &Lab) -> Checked {
    let undertaker = lab.subscribe("undertaker").await?;
    lab.publish(&["dead"]).await?;
    undertaker.hold("dead").await?.lease.dead_letter(failed("no"));
    undertaker.close().await?;

    let (mut ids, is_log) = (numbered(100), lab.settings.starts_at_oldest);
    lab.declare("a").await?;
    publish_over_keys(lab, &ids).await?;
    ids.extend(is_log.then(|| "dead".into()));
    if lab.has(Need::NativeSchedule) {
        lab.send_one(&lab.everyone(), lab.message("scheduled")?, Some(Due::After(lab.settings.lease))).await?;
        ids.push("scheduled".into());
    }
    lab.ground.disturb().await?;

    let mut received = lab.subscribe("a").await?.finish(&ids).await?;
    received.retain(|envelope| envelope.key().is_some() && lab.has(Need::KeyOrder));
    each_key_in_order(&received)?;
    if lab.has(Need::Admin) {
        lab.dead_letters(&lab.dead_of("undertaker")?, 1).await?;
    }
    Ok(())
}

async fn connection_returns_after_a_cut(lab: &Lab) -> Checked {
    lab.declare("a").await?;
    lab.publish(&["before"]).await?;
    lab.ground.disturb().await?;
    let consumer = lab.subscribe("a").await?;
    consumer.finish(&["before"]).await?;
    // The send may be in doubt and so repeated, which is why nothing is said about what follows it.
    lab.publish(&["after"]).await?;
    consumer.finish(&["after"]).await?;
    lab.eventually("health is good again", async || Ok(lab.transport.health()), Result::is_ok).await.map(drop)
}
