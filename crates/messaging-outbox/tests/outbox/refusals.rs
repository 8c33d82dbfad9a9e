//! What the relay does when the transport says no.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use messaging_outbox::{Dialect, OutboxOptions, Selection};
use messaging_ports::Fault;
use test_servers::{Tests, eventually};

use crate::cases;
use crate::rig::{Db, HOUR, Rig, keyed, logged, note, unique};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        a_message_that_is_always_refused_is_set_aside,
        dead_letters_are_paged_redriven_and_purged,
        a_waiting_message_holds_back_only_its_key_and_takes_no_room,
        a_dead_letter_lets_its_key_move_on,
        a_message_that_was_overtaken_is_not_sent_late,
        an_undecodable_row_is_set_aside,
        an_outage_spends_no_attempts,
        each_failed_call_logs_one_warning_and_spends_nothing,
    );
}

fn slow_retries(options: &mut OutboxOptions) {
    (options.retry_delay, options.max_retry_delay) = (HOUR, HOUR);
}

async fn a_message_that_is_always_refused_is_set_aside<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.retention = std::time::Duration::ZERO).await?;
    rig.tap.refuse([0]);
    rig.commit((0..=100).map(|n| keyed(n, n))).await?;
    let _relay = rig.relay().await?;
    rig.until("it is dead", |status| status.dead.at_least == 1).await?;

    assert!(rig.tap.sent().into_iter().eq(1..=100));
    assert_eq!(rig.tap.calls()[1..], [[0]; 9]);
    let dead = rig.outbox.admin().dead_letters(None, 10).await?.pop().context("not listed")?;
    assert_eq!((dead.attempts, dead.entry.destination.as_str()), (10, "topic/test.note"));
    assert_eq!(dead.entry.envelope.context("no envelope")?.key(), Some("0"));
    assert!(dead.error.contains("refuses it") && !dead.error.contains("secret") && dead.error.len() <= 2048);
    assert_eq!((rig.count("messaging_outbox").await?, rig.count("messaging_outbox_held").await?), (0, 0));
    Ok(())
}

async fn dead_letters_are_paged_redriven_and_purged<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.attempts = 1).await?;
    let admin = rig.outbox.admin();
    rig.tap.refuse(1..=5);
    rig.commit((1..=5).map(note)).await?;
    assert_eq!(rig.outbox.run_once().await?.context("no lease")?.dead, 5);
    let first = admin.dead_letters(None, 2).await?;
    assert_eq!((first.len(), admin.dead_letters(Some(first[1].entry.id), 10).await?.len()), (2, 3));

    rig.tap.refuse([]);
    assert_eq!(admin.purge(Selection::Ids(&[first[0].entry.id, -1])).await?, 1);
    assert_eq!(admin.redrive(Selection::Ids(&[first[1].entry.id])).await?, 1);
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.envelopes()[0].id(), first[1].entry.envelope.as_ref().context("no envelope")?.id());
    assert_eq!(admin.redrive(Selection::All).await?, 3);
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.sent(), [2, 3, 4, 5]);
    assert_eq!(admin.purge(Selection::All).await?, 0);
    Ok(())
}

async fn a_waiting_message_holds_back_only_its_key_and_takes_no_room<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| {
        slow_retries(options);
        options.batch_size = Some(1);
    })
    .await?;
    rig.tap.refuse([1]);
    rig.commit_singly([keyed(1, "a"), keyed(2, "a"), keyed(3, "b")]).await?;
    rig.commit([keyed(4, "a"), note(5), keyed(6, "b")]).await?;
    let relay = rig.another().await?.relay().await?;
    assert_eq!(rig.tap.has_sent(3).await?, [3, 5, 6]);
    relay.stop().await?;

    // Another relay knows of it from the tables alone.
    rig.commit([keyed(7, "a"), keyed(8, "b")]).await?;
    assert_eq!(rig.outbox.run_once().await?.context("no lease")?.sent, 1);
    assert_eq!(rig.status().await?.held.at_least, 4);

    rig.tap.refuse([]);
    rig.execute("UPDATE messaging_outbox_held SET due = 1 WHERE due IS NOT NULL").await?;
    rig.commit([keyed(9, "a")]).await?;
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.sent(), [3, 5, 6, 8, 1, 2, 4, 7, 9]);
    Ok(())
}

async fn a_dead_letter_lets_its_key_move_on<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.attempts = 3).await?;
    rig.tap.refuse([1]);
    rig.commit([keyed(1, "a")]).await?;
    assert_eq!(rig.outbox.run_once().await?.context("no lease")?.refused, 1);
    rig.commit((2..=700).map(|n| keyed(n, "a"))).await?;
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.calls()[..3], [[1]; 3]);
    assert!(rig.tap.sent().into_iter().eq(2..=700));
    assert_eq!(rig.status().await?.dead.at_least, 1);
    Ok(())
}

async fn a_message_that_was_overtaken_is_not_sent_late<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(slow_retries).await?;
    rig.tap.refuse([1]);
    rig.commit([keyed(1, "a"), keyed(2, "a")]).await?;
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.sent(), [2]);
    assert!(rig.outbox.admin().dead_letters(None, 1).await?[0].error.contains("a later message of its key was sent"));
    Ok(())
}

async fn an_undecodable_row_is_set_aside<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    rig.commit([keyed(1, "a")]).await?;
    let junk = if DB::DIALECT == Dialect::Postgres { "'\\x01ff00'" } else { "x'01ff00'" };
    rig.execute(&format!("UPDATE messaging_outbox SET body = {junk}")).await?;
    rig.commit([keyed(2, "a")]).await?;
    rig.outbox.flush().await?;

    assert_eq!(rig.tap.sent(), [2]);
    let dead = rig.outbox.admin().dead_letters(None, 10).await?;
    assert_eq!((dead.len(), &dead[0].entry.body[..]), (1, &[1, 255, 0][..]));
    assert!(dead[0].entry.envelope.is_none() && dead[0].error.contains("does not decode"));
    Ok(())
}

async fn an_outage_spends_no_attempts<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.attempts = 2).await?;
    let relay = rig.relay().await?;
    // One message with nothing after it, then several publishers.
    for (publishers, each, before) in [(1, 1, 0), (3, 30, 1)] {
        rig.tap.fail_with(Some(Fault::transient("the broker is away")));
        let publish = async |publisher: i64| {
            for n in 0..each {
                rig.commit([keyed(before + publisher * each + n, publisher)]).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..publishers).map(publish)).await?;
        let calls = rig.tap.calls().len();
        eventually("the outage outlasts every retry", async || rig.tap.calls().len() > calls + 2).await?;
        relay.reports("the broker is away", true).await?;

        rig.tap.fail_with(None);
        rig.until("the outbox is empty", |status| status.backlog.at_least == 0).await?;
        relay.reports("the broker is away", false).await?;
    }
    assert_eq!((rig.tap.sent().len(), rig.tap.distinct_in_order()), (91, 91));
    assert_eq!(rig.status().await?.dead.at_least, 0);
    Ok(())
}

async fn each_failed_call_logs_one_warning_and_spends_nothing<DB: Db>() -> Result<()> {
    let (rig, topic) = (Rig::<DB>::with(|options| options.attempts = 1).await?, unique());
    let mut tx = rig.begin().await?;
    for n in 1..=3 {
        rig.outbox.publish(&mut tx, &note(n)).topic(&topic).await?;
    }
    tx.commit().await?;
    for (calls, fault) in (1..).zip([Fault::stopped("memory"), Fault::in_doubt("cut off"), Fault::full("no room")]) {
        rig.tap.fail_with(Some(fault.clone()));
        assert_eq!(rig.outbox.run_once().await.map_err(|error| error.kind()), Err(fault.error().kind()));
        assert_eq!(logged(&topic).len(), calls);
    }
    rig.tap.fail_with(None);
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.sent(), [1, 2, 3]);
    Ok(())
}
