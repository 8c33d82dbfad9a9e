//! Messages with a due time, on a transport that has no scheduler.

use std::time::Instant;

use anyhow::{Context as _, Result};
use messaging_core::{ErrorKind, Timestamp};
use messaging_outbox::Tx;
use messaging_runtime::Context;
use test_servers::Tests;

use crate::cases;
use crate::rig::{Db, Echo, HOUR, Note, Rig, keyed, many_rows, millis, note, start};
use crate::upkeep::counting_to;

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        a_message_is_sent_once_and_never_early,
        scheduling_and_cancelling_follow_the_transaction,
        a_handler_schedules_through_its_context,
        future_messages_are_not_in_the_way,
    );
}

async fn a_message_is_sent_once_and_never_early<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let (first, _second) = (rig.another().await?.lead().await?, rig.another().await?.relay().await?);
    let start = Timestamp::now();
    let mut tx = rig.begin().await?;
    rig.outbox.publish(&mut tx, &note(700)).after(millis(700)).await?;
    rig.outbox.publish(&mut tx, &note(400)).at(start + millis(400)).await?;
    rig.outbox.publish(&mut tx, &note(0)).at(Timestamp::UNIX_EPOCH).await?;
    rig.outbox.publish(&mut tx, &note(-1)).at(Timestamp::MAX).await?;
    tx.commit().await?;
    first.stop().await?;

    for count in 1..=3 {
        let latest = rig.tap.has_sent(count).await?.into_iter().max().context("none")?;
        assert!(Timestamp::now() >= start + millis(latest.try_into()?), "{latest} came early");
    }
    rig.outbox.flush().await?;
    assert_eq!((rig.tap.sent(), rig.status().await?.scheduled.at_least), (vec![0, 400, 700], 1));
    Ok(())
}

async fn scheduling_and_cancelling_follow_the_transaction<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let direct = rig.bus.publish(&note(0)).after(HOUR).await.err().context("the transport scheduled it")?;
    assert!(direct.kind() == ErrorKind::Unsupported && direct.message().contains("outbox"), "{direct}");

    let undone = rig.outbox.publish(&mut *rig.begin().await?, &note(1)).after(HOUR).await?.token();
    let mut tx = rig.begin().await?;
    let kept = rig.outbox.publish(&mut tx, &note(2)).after(2 * HOUR).await?.token();
    let cancelled = rig.outbox.publish(&mut tx, &note(3)).after(HOUR).await?.token();
    tx.commit().await?;
    let admin = rig.outbox.admin();
    let soonest = admin.scheduled(None, 1).await?.pop().context("not listed")?;
    assert_eq!(soonest.entry.envelope.context("no envelope")?.id(), cancelled.id());
    assert_eq!(rig.status().await?.next_due, Some(soonest.due));
    assert_eq!(admin.scheduled(Some((soonest.due, soonest.entry.id)), 10).await?.len(), 1);

    assert!(rig.outbox.cancel(&mut *rig.begin().await?, &kept).await?);
    let mut tx = rig.begin().await?;
    for (token, found) in [(&cancelled, true), (&cancelled, false), (&undone, false)] {
        assert_eq!(rig.outbox.cancel(&mut tx, token).await?, found);
    }
    tx.commit().await?;

    rig.execute("UPDATE messaging_outbox_scheduled SET due = 1").await?;
    rig.commit([note(4)]).await?;
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.sent(), [4, 2]);
    assert!(!rig.outbox.cancel(&mut *rig.begin().await?, &kept).await?);
    Ok(())
}

async fn a_handler_schedules_through_its_context<DB: Db>() -> Result<()> {
    async fn remind<DB: Db>(_: Note, _: &mut Tx<DB>, cx: Context) -> Result<()> {
        cx.publish_with(&Echo { n: 2 }, |reminder| reminder.after(millis(50)))?;
        Ok(())
    }
    let rig = Rig::<DB>::new().await?;
    let runtime = rig.runtime(1).task(rig.outbox.relay());
    let _running = start(runtime.subscribe("remind", rig.outbox.transactional(remind::<DB>))).await?;
    rig.bus.publish(&note(1)).await?;
    assert_eq!(rig.tap.has_sent(2).await?, [1, 2]);
    Ok(())
}

/// With `OUTBOX_TEST_ROWS` set, it prints what the future messages cost.
async fn future_messages_are_not_in_the_way<DB: Db>() -> Result<()> {
    let (rig, rows) = (Rig::<DB>::new().await?, many_rows()?);
    let time_those_due = async |numbers: std::ops::Range<i64>| {
        let mut times = Vec::new();
        for n in numbers {
            let mut tx = rig.begin().await?;
            rig.outbox.publish(&mut tx, &keyed(n, "a")).at(Timestamp::UNIX_EPOCH).await?;
            tx.commit().await?;
            let start = Instant::now();
            assert_eq!(rig.outbox.run_once().await?.context("no lease")?.sent, 1);
            times.push(start.elapsed());
        }
        times.sort();
        anyhow::Ok(times[times.len() / 2])
    };
    let alone = time_those_due(0..7).await?;

    let mut tx = rig.begin().await?;
    rig.outbox.publish(&mut tx, &keyed(-1, "a")).after(HOUR).await?;
    tx.commit().await?;
    let columns = "line, bytes, token, destination, body";
    rig.execute(&format!(
        "INSERT INTO messaging_outbox_scheduled (due, {columns}) \
         SELECT due + n, {columns} FROM messaging_outbox_scheduled, {}",
        counting_to(rows)
    ))
    .await?;
    let crowded = time_those_due(7..14).await?;

    assert!(rig.tap.sent().into_iter().eq(0..14));
    if std::env::var_os("OUTBOX_TEST_ROWS").is_some() {
        println!("{}: a pass takes {alone:?} alone, and {crowded:?} beside {rows} future messages", DB::LABEL);
    }
    Ok(())
}
