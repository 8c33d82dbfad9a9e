use messaging_ports::{Delivery, History, HoldState, Lease};

use crate::case::cases;
use crate::consumer::{Consumer, id_of, up_to};
use crate::finding::{Checked, Stop, ensure, same};
use crate::lab::{Lab, failed, numbered};

cases! {
    at_least_once: "A message whose holder dies without a verdict goes to another consumer, with no attempt spent.",
    later_ack_covers_nothing_earlier: "An unfinished message outlives a crash, although later ones were acknowledged.",
    renewed_lease_is_kept: "A holder that renews keeps its messages for as long as it likes.",
    silent_holder_loses_its_messages: "A holder that stops renewing loses its messages, and is told when it returns.",
    stale_ack_changes_nothing: "Once another holder has a message, the old one cannot acknowledge it, whatever its id.",
    stale_dead_letter_changes_nothing: "Once another holder has a message, the old one cannot make it a dead letter.",
    crashes_are_counted: "Where a transport counts crashes, the death of a holder counts once, and not as a failure.",
    recorded_history_outlives_a_crash: "A message stays out when its history is recorded, and the next holder sees it.",
}

const BOTH: [&str; 2] = ["plain", "keyed"];

/// A consumer with a short lease, which holds one message with a key and one without.
async fn holder(lab: &Lab) -> Checked<(Consumer, Vec<Delivery>)> {
    let consumer = lab.open_apart(&lab.short_lived(lab.shared("a")?)).await?;
    lab.publish(&["plain"]).await?;
    lab.publish_keyed("k", &["keyed"]).await?;
    let held = consumer.hold_all(&BOTH).await?;
    Ok((consumer, held))
}

async fn histories_after_crash(lab: &Lab, consumer: Consumer, held: Vec<Delivery>) -> Checked<Vec<History>> {
    consumer.crash(held).await;
    let again = lab.subscribe("a").await?.hold_all(&BOTH).await?;
    Ok(again.iter().map(|delivery| delivery.lease.history()).collect())
}

async fn at_least_once(lab: &Lab) -> Checked {
    let (consumer, held) = holder(lab).await?;
    let histories = histories_after_crash(lab, consumer, held).await?;
    histories.iter().try_for_each(|history| same("the failures after a crash", history.failures, 0))
}

async fn later_ack_covers_nothing_earlier(lab: &Lab) -> Checked {
    let (doomed, ids) = (lab.open_apart(&lab.short_lived(lab.shared("a")?)).await?, numbered(20));
    lab.publish(&ids).await?;
    let mut held = doomed.hold_all(&ids).await?;
    held.drain(1..).for_each(|delivery| delivery.lease.ack());
    doomed.settle().await?;
    let unfinished = id_of(&held[0].body);
    doomed.crash(held).await;
    // A log may repeat the later ones too.
    let heir = lab.subscribe("a").await?;
    loop {
        for Delivery { body, lease } in heir.next(up_to(ids.len()), &unfinished).await? {
            if id_of(&body) == unfinished {
                return Ok(());
            }
            lease.ack();
        }
        heir.settle().await?;
    }
}

async fn renewed_lease_is_kept(lab: &Lab) -> Checked {
    let (consumer, held) = holder(lab).await?;
    let rival = lab.subscribe("a").await?;
    rival.expect_nothing_for(2 * lab.settings.lease).await?;
    for Delivery { lease, .. } in held {
        ensure(lease.state() != HoldState::Lost, "a renewed hold is not lost", lease.state())?;
        lease.ack();
    }
    consumer.close().await?;
    rival.expect_empty(lab).await
}

async fn silent_holder_loses_its_messages(lab: &Lab) -> Checked {
    let (mut silent, held) = holder(lab).await?;
    silent.fall_silent().await;
    let heir = lab.subscribe("a").await?;
    let _taken_over = heir.hold_all(&BOTH).await?;
    if silent.inbound.renew().await.is_err() {
        return Ok(());
    }
    held.iter().try_for_each(|delivery| same("the old hold after a renewal", delivery.lease.state(), HoldState::Lost))
}

async fn stale_verdict_changes_nothing(lab: &Lab, verdict: fn(Lease)) -> Checked {
    let lasting = lab.shared("a")?;
    let mut old = lab.open_apart(&lab.short_lived(lasting.clone())).await?;
    lab.publish(&["m"]).await?;
    let stale = old.hold("m").await?;
    old.fall_silent().await;

    let new = lab.open(&lasting).await?;
    let current = new.hold("m").await?;
    verdict(stale.lease);
    // The old holder may be told that it is finished.
    let _ = old.inbound.settle().await;
    let _ = old.close().await;

    current.lease.release();
    new.close().await?;
    lab.subscribe("a").await?.finish(&["m"]).await.map(drop)
}

async fn stale_ack_changes_nothing(lab: &Lab) -> Checked {
    stale_verdict_changes_nothing(lab, Lease::ack).await
}

async fn stale_dead_letter_changes_nothing(lab: &Lab) -> Checked {
    stale_verdict_changes_nothing(lab, |lease| lease.dead_letter(failed("too late"))).await?;
    match lab.transport.admin() {
        Some(_) => lab.dead_letters(&lab.dead_of("a")?, 0).await.map(drop),
        None => Ok(()),
    }
}

async fn crashes_are_counted(lab: &Lab) -> Checked {
    let (consumer, held) = holder(lab).await?;
    let histories = histories_after_crash(lab, consumer, held).await?;
    if histories == [History::default(); 2] {
        return Err(Stop::Ignored("the transport does not count crashes".into()));
    }
    same("the histories", histories, [History { crashes: 1, ..History::default() }; 2])
}

async fn recorded_history_outlives_a_crash(lab: &Lab) -> Checked {
    let (consumer, mut held) = holder(lab).await?;
    held.iter_mut().for_each(|delivery| delivery.lease.record(History { failures: 2, crashes: 0, solo_crashes: 1 }));
    consumer.settle().await?;
    consumer.expect_nothing().await?;
    let histories = histories_after_crash(lab, consumer, held).await?;
    let recorded: Vec<_> = histories.iter().map(|history| (history.failures, history.solo_crashes)).collect();
    if recorded == [(0, 0); 2] {
        return Err(Stop::Ignored("the transport cannot store the history of a message that is out".into()));
    }
    same("the failures and solo crashes", recorded, [(2, 1); 2])
}
