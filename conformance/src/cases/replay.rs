use std::time::Duration;

use futures::TryStreamExt;
use messaging_core::{Envelope, ErrorKind, Timestamp};
use messaging_ports::{Due, Start};
use tokio::time::sleep;

use super::order::{each_key_in_order, publish_over_keys};
use crate::case::{Need, cases};
use crate::consumer::{Consumer, same_set};
use crate::finding::{Checked, Stop, refused};
use crate::lab::{HOUR, Lab, numbered};

cases! {
    replay_returns_the_history [Replay]: "A replay has every published message, handled or not, each key in order.",
    replay_disturbs_no_subscriber [Replay]: "A replay takes nothing from a subscriber, and gives it nothing.",
    replay_starts_at_a_time [Replay]: "A replay leaves out what was stored before its start.",
    replay_leaves_out_what_is_private [Replay]: "A replay has nothing that was sent to one queue, or is not yet due.",
    subscriber_starts_at_the_oldest: "A new subscriber can begin at the oldest message, or without Replay is refused.",
    subscriber_starts_at_a_time [Replay]: "A new subscriber can begin at a time.",
}

async fn replay(lab: &Lab, since: Timestamp, ids: &[impl AsRef<str>]) -> Checked<Vec<Envelope>> {
    let port = lab.transport.replay().ok_or_else(|| Stop::broken("the Replay port stays on offer", "it is gone"))?;
    let history: Vec<_> = port.read(&lab.topic, since).await?.try_collect().await?;
    same_set(history.iter().map(|envelope| envelope.id().to_owned()).collect(), ids)?;
    Ok(history)
}

/// A time that is clearly after what was stored so far, and before what follows, even by a coarse clock.
pub(super) async fn watershed() -> Timestamp {
    const MARGIN: Duration = Duration::from_millis(50);
    sleep(MARGIN).await;
    let between = Timestamp::now();
    sleep(MARGIN).await;
    between
}

async fn starting(lab: &Lab, start: Start) -> Checked<Result<Consumer, messaging_ports::Fault>> {
    let mut spec = lab.shared("historian")?;
    spec.start = start;
    Ok(Consumer::open(&*lab.transport, &spec, lab.settings).await)
}

async fn replay_returns_the_history(lab: &Lab) -> Checked {
    replay(lab, Timestamp::UNIX_EPOCH, &[""; 0]).await?;
    let (consumer, ids) = (lab.subscribe("a").await?, numbered(300));
    publish_over_keys(lab, &ids[..200]).await?;
    consumer.finish(&ids[..200]).await?;
    publish_over_keys(lab, &ids[200..]).await?;
    each_key_in_order(&replay(lab, Timestamp::UNIX_EPOCH, &ids).await?)
}

async fn replay_disturbs_no_subscriber(lab: &Lab) -> Checked {
    lab.publish(&["m"]).await?;
    replay(lab, Timestamp::UNIX_EPOCH, &["m"]).await?;
    let consumer = lab.subscribe("a").await?;
    consumer.finish(&["m"]).await?;
    replay(lab, Timestamp::UNIX_EPOCH, &["m"]).await?;
    consumer.expect_empty(lab).await
}

async fn replay_starts_at_a_time(lab: &Lab) -> Checked {
    lab.publish(&["earlier"]).await?;
    let since = watershed().await;
    lab.publish(&["later"]).await?;
    replay(lab, since, &["later"]).await?;
    replay(lab, since + HOUR, &[""; 0]).await.map(drop)
}

async fn replay_leaves_out_what_is_private(lab: &Lab) -> Checked {
    lab.declare("a").await?;
    lab.send_one(&lab.only("a")?, lab.message("private")?, None).await?;
    if lab.has(Need::NativeSchedule) {
        lab.send_one(&lab.everyone(), lab.message("distant")?, Some(Due::After(HOUR))).await?;
    }
    lab.publish(&["public"]).await?;
    replay(lab, Timestamp::UNIX_EPOCH, &["public"]).await.map(drop)
}

async fn subscriber_starts_at_the_oldest(lab: &Lab) -> Checked {
    let (first, ids) = (lab.subscribe("first").await?, numbered(60));
    publish_over_keys(lab, &ids[..40]).await?;
    first.finish(&ids[..40]).await?;
    lab.send_one(&lab.only("first")?, lab.message("private")?, None).await?;
    let historian = starting(lab, Start::Oldest).await?;
    if historian.is_err() && !lab.has(Need::Replay) {
        return refused("starting at the oldest message", historian, ErrorKind::Unsupported);
    }
    let historian = historian?;
    publish_over_keys(lab, &ids[40..]).await?;
    each_key_in_order(&historian.finish(&ids).await?)?;
    historian.close().await?;
    starting(lab, Start::Oldest).await??.expect_empty(lab).await
}

async fn subscriber_starts_at_a_time(lab: &Lab) -> Checked {
    lab.declare("first").await?;
    lab.publish(&["earlier"]).await?;
    let since = watershed().await;
    lab.publish(&["later"]).await?;
    let historian = starting(lab, Start::At(since)).await??;
    historian.finish(&["later"]).await?;
    historian.expect_empty(lab).await
}
