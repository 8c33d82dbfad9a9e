//! Many relays, one relay and none.

use anyhow::{Context, Result};
use messaging_outbox::Dialect;
use sqlx::postgres::PgListener;
use test_servers::{Tests, eventually};

use crate::cases;
use crate::rig::{Db, HOUR, Rig, keyed, logged, millis, note, start, unique};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        a_clean_stop_hands_over_at_once,
        a_stopping_relay_sends_what_was_just_committed,
        a_relay_that_stalls_past_its_lease_only_repeats_messages,
        a_relay_keeps_its_lease_through_a_slow_send,
        a_relay_that_is_cut_off_lets_another_try,
        an_outbox_without_a_relay_says_so,
    );
    if DB::DIALECT == Dialect::Postgres {
        cases!(tests, DB: a_commit_is_announced_to_other_processes);
    }
}

async fn a_clean_stop_hands_over_at_once<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.lease = Some(HOUR)).await?;
    let (one, other) = (rig.another().await?, rig.another().await?);
    let (first, _second) = (one.lead().await?, other.relay().await?);
    assert_eq!(rig.outbox.run_once().await?, None);
    rig.commit([keyed(1, "a")]).await?;
    rig.outbox.flush().await?;

    first.stop().await?;
    other.leads().await?;
    rig.commit([keyed(2, "a")]).await?;
    assert_eq!(rig.tap.has_sent(2).await?, [1, 2]);
    Ok(())
}

async fn a_stopping_relay_sends_what_was_just_committed<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let relay = rig.another().await?.lead().await?;
    rig.commit([note(1)]).await?;
    relay.stop().await?;
    assert_eq!(rig.tap.sent(), [1]);
    assert_eq!((rig.status().await?.backlog.at_least, rig.status().await?.relay), (0, None));
    Ok(())
}

async fn a_relay_that_stalls_past_its_lease_only_repeats_messages<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| (options.lease, options.attempts) = (Some(HOUR), 1)).await?;
    let (stalled, successor) = (rig.another().await?, rig.another().await?);
    let stall = stalled.gate.write().await;
    rig.commit_singly((1..=10).map(|n| keyed(n, n % 5))).await?;
    let old = stalled.relay().await?;
    eventually("it is sending", async || !rig.tap.calls().is_empty()).await?;

    rig.execute("UPDATE messaging_leases SET expires = 1").await?;
    let _new = successor.lead().await?;
    rig.commit_singly((11..=20).map(|n| keyed(n, n % 5))).await?;
    rig.outbox.flush().await?;
    // What it makes of a refusal now must not be written down.
    rig.tap.refuse([10]);
    drop(stall);
    old.stop().await?;

    assert!(rig.tap.sent().into_iter().eq((1..=20).chain(1..=9)));
    assert_eq!(rig.status().await?.dead.at_least, 0);
    successor.leads().await
}

async fn a_relay_keeps_its_lease_through_a_slow_send<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.lease = Some(millis(3000))).await?;
    let slow = rig.gate.write().await;
    rig.commit([note(1)]).await?;
    let _relay = rig.lead().await?;
    eventually("it is sending", async || !rig.tap.calls().is_empty()).await?;
    let first_end = rig.numbers("SELECT expires FROM messaging_leases").await?[0];
    rig.has_rows(&format!("messaging_leases WHERE expires > {first_end} AND term = 1"), 1).await?;
    drop(slow);
    assert_eq!(rig.tap.has_sent(1).await?, [1]);
    Ok(())
}

async fn a_relay_that_is_cut_off_lets_another_try<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.lease = Some(millis(1000))).await?;
    let cut_off = rig.another().await?;
    let (_first, _second) = (cut_off.lead().await?, rig.relay().await?);
    cut_off.bus.transport().stop().await;
    rig.commit([note(1)]).await?;
    rig.tap.has_sent(1).await.map(drop)
}

async fn an_outbox_without_a_relay_says_so<DB: Db>() -> Result<()> {
    let prefix = unique();
    let rig = Rig::<DB>::with(|options| (options.lease, options.table_prefix) = (Some(millis(300)), prefix.clone()));
    let rig = rig.await?;
    let monitor = start(rig.runtime(1).task(rig.outbox.monitor())).await?;
    rig.outbox.health().await?;
    rig.commit([note(1)]).await?;

    monitor.reports("no relay runs anywhere", true).await?;
    assert!(rig.outbox.health().await.is_err());
    eventually("it is logged", async || logged(&prefix).iter().any(|line| line.contains("no relay runs"))).await?;

    let _relay = rig.another().await?.relay().await?;
    monitor.reports("no relay runs anywhere", false).await
}

async fn a_commit_is_announced_to_other_processes<DB: Db>() -> Result<()> {
    const LISTENING: &str = "pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    let rig = Rig::<DB>::new().await?;
    let _relay = rig.another().await?.lead().await?;
    rig.has_rows(LISTENING, 1).await?;
    let lost = rig.numbers(&format!("SELECT pid::bigint FROM {LISTENING}")).await?.pop().context("no listener")?;
    rig.execute(&format!("SELECT pg_terminate_backend({lost})")).await?;
    rig.has_rows(&format!("{LISTENING} AND pid <> {lost} AND query LIKE '%messaging_outbox%'"), 1).await?;

    let mut listener = PgListener::connect(&rig.place.url).await?;
    listener.listen("messaging_outbox").await?;
    let mut tx = rig.begin().await?;
    rig.outbox.publish(&mut tx, &note(1)).await?;
    rig.outbox.commit(tx).await?;
    listener.recv().await?;
    assert_eq!(rig.tap.has_sent(1).await?, [1]);
    Ok(())
}
