use std::time::Duration;

use messaging_ports::Due;
use messaging_runtime::{RetryPolicy, Runtime};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::order::{each_key_in_order, publish_over_keys};
use super::requests::ask;
use crate::case::{Need, cases};
use crate::finding::Checked;
use crate::hosting::{Journal, double};
use crate::lab::{Lab, failed, numbered};

cases! {
    traffic_rides_out_a_restart [Restart, Durable]: "A crash of the server loses, reorders and kills nothing, and work resumes.",
    traffic_rides_out_cuts [Cut]: "Cut connections lose, reorder and kill nothing, and work resumes by itself.",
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

async fn traffic_rides_out_a_restart(lab: &Lab) -> Checked {
    traffic_rides_out(lab, 1).await
}

async fn traffic_rides_out_cuts(lab: &Lab) -> Checked {
    traffic_rides_out(lab, 3).await
}

async fn traffic_rides_out(lab: &Lab, faults: usize) -> Checked {
    let (journal, sender, mut options) = (Journal::default(), lab.bus().await?, lab.runtime_options());
    // With one attempt, an outage that cost one would leave a dead letter.
    (options.retry, options.lease) = (RetryPolicy::attempts(1), lab.settings.lease);
    let handler = |_, _| async {
        sleep(Duration::from_millis(5)).await;
        Ok(())
    };
    let builder = Runtime::builder(&lab.bus().await?).options(options).subscribe("answers", double);
    let runtime = builder.subscription(journal.subscription(lab, handler)).build().await?;
    let (handle, calm, ids) = (runtime.handle(), CancellationToken::new(), numbered(5000));

    let traffic = async {
        let mut sent = 0;
        while !calm.is_cancelled() && sent < ids.len() {
            sender.publish_raw(&lab.topic, lab.keyed(&ids[sent], &format!("key-{}", sent % 7))?).await?;
            sent += 1;
            sleep(Duration::from_millis(5)).await;
        }
        Checked::Ok(sent)
    };
    let trouble = async {
        for _ in 0..faults {
            ask(&sender, 1).await?;
            sleep(Duration::from_millis(200)).await;
            lab.ground.disturb().await?;
            // Replies are best effort, so the first may go to a queue that is not yet back.
            let answered = async || Ok(tokio::time::timeout(lab.settings.lease, ask(&sender, 2)).await.ok());
            lab.eventually("requests work again", answered, |reply| matches!(reply, Some(Ok(())))).await?;
        }
        calm.cancel();
        Ok(())
    };
    let story = async {
        let (sent, ()) = tokio::try_join!(traffic, trouble)?;
        let handled = journal.await_successes(lab, &ids[..sent]).await?;
        lab.eventually("the runtime is ready again", async || Ok(handle.health()), |health| health.is_ready()).await?;
        Checked::Ok(handled)
    };
    let handled = runtime.run_until(story).await??;
    if lab.has(Need::Admin) {
        lab.dead_letters(&lab.dead_of("a")?, 0).await?;
    }
    if lab.has(Need::KeyOrder) { each_key_in_order(&handled) } else { Ok(()) }
}
