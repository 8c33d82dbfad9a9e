//! Recurring messages. Each carries the time of its occurrence, so no check depends on how fast the test runs.

use std::time::Duration;

use anyhow::{Context, Result};
use messaging_core::{ErrorKind, Timestamp};
use messaging_outbox::{Missed, Recurring, Schedule};
use test_servers::Tests;

use crate::cases;
use crate::rig::{Db, HOUR, Instance, LARGEST_MESSAGE, Note, Rig, Running, millis, note, start};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        each_period_fires_once_while_three_instances_restart,
        downtime_is_followed_by_one_none_or_all,
        a_deploy_changes_and_removes_schedules,
        the_old_rule_comes_back_when_a_deploy_is_called_off,
        an_occurrence_that_cannot_be_stored_stays_due,
        bad_and_repeated_names_are_refused,
    );
}

const HOUR_MICROS: i64 = HOUR.as_micros() as i64;

fn tick(time: Timestamp) -> Note {
    note(time.as_microsecond())
}

fn ticks<DB: Db>(instance: &Instance<DB>, name: &str, every: Duration, missed: Missed) -> Result<Recurring> {
    Ok(instance.outbox.recurring(name, Schedule::every(every)?.when_missed(missed), tick)?)
}

async fn run<DB: Db>(instance: &Instance<DB>, task: Recurring) -> Result<Running> {
    start(instance.runtime(1).task(task)).await
}

async fn due<DB: Db>(rig: &Rig<DB>, name: &str) -> Result<i64> {
    let row = format!("messaging_recurring WHERE name = 'app.{name}'");
    rig.has_rows(&row, 1).await?;
    Ok(rig.numbers(&format!("SELECT due FROM {row}")).await?[0])
}

async fn each_period_fires_once_while_three_instances_restart<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let _relay = rig.lead().await?;
    let instances = [rig.another().await?, rig.another().await?, rig.another().await?];
    for round in 1..=5 {
        let mut running = Vec::new();
        for instance in &instances {
            running.push(run(instance, ticks(instance, "tick", millis(60), Missed::CatchUp)?).await?);
        }
        rig.tap.has_sent((rig.tap.sent().len() + 1).max(3 * round)).await?;
        for instance in running {
            instance.stop().await?;
        }
    }
    rig.outbox.flush().await?;
    let sent = rig.tap.sent();
    assert!(sent.windows(2).all(|pair| pair[1] - pair[0] == 60_000), "{sent:?}");
    assert_eq!(sent.last().map(|last| last + 60_000), Some(due(&rig, "tick").await?));
    Ok(())
}

async fn downtime_is_followed_by_one_none_or_all<DB: Db>() -> Result<()> {
    let expected: [(_, &[i64]); 3] = [(Missed::FireOnce, &[1]), (Missed::Skip, &[]), (Missed::CatchUp, &[3, 2, 1])];
    let rig = Rig::<DB>::new().await?;
    for (name, (missed, hours_back)) in ["a", "b", "c"].into_iter().zip(expected) {
        let running = run(&rig, ticks(&rig, name, HOUR, missed)?).await?;
        let (first, before) = (due(&rig, name).await?, rig.tap.sent().len());
        running.stop().await?;
        let row = format!("name = 'app.{name}'");
        rig.execute(&format!("UPDATE messaging_recurring SET due = due - 3 * {HOUR_MICROS} WHERE {row}")).await?;

        let running = run(&rig, ticks(&rig, name, HOUR, missed)?).await?;
        rig.has_rows(&format!("messaging_recurring WHERE {row} AND due = {first}"), 1).await?;
        running.stop().await?;
        rig.outbox.flush().await?;
        let sent: Vec<_> = rig.tap.sent()[before..].iter().map(|time| (first - time) / HOUR_MICROS).collect();
        assert_eq!(sent, hours_back, "{missed:?}");
    }
    Ok(())
}

async fn a_deploy_changes_and_removes_schedules<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let _relay = rig.lead().await?;
    let _old = run(&rig, ticks(&rig, "changed", HOUR, Missed::FireOnce)?).await?;
    let removed = run(&rig, rig.outbox.recurring("removed", Schedule::every(HOUR)?, |_| note(0))?).await?;
    due(&rig, "changed").await.and(due(&rig, "removed").await)?;
    removed.stop().await?;
    rig.execute("UPDATE messaging_recurring SET due = 0 WHERE name = 'app.removed'").await?;

    let new = rig.another().await?;
    let _new = run(&new, new.outbox.recurring("changed", Schedule::cron("* * * * * *", "Asia/Tokyo")?, tick)?).await?;
    let sent = rig.tap.has_sent(2).await?;
    assert!(sent.iter().all(|time| *time > 0 && time % 1_000_000 == 0), "{sent:?}");
    Ok(())
}

async fn the_old_rule_comes_back_when_a_deploy_is_called_off<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.lease = Some(millis(900))).await?;
    let _relay = rig.lead().await?;
    let _old = run(&rig, ticks(&rig, "tick", millis(50), Missed::FireOnce)?).await?;
    rig.tap.has_sent(1).await?;
    let new = rig.another().await?;
    let running = run(&new, ticks(&new, "tick", HOUR, Missed::FireOnce)?).await?;
    rig.has_rows(&format!("messaging_recurring WHERE rule = 'every {HOUR_MICROS} us'"), 1).await?;
    running.stop().await?;
    rig.outbox.flush().await?;
    let sent = rig.tap.has_sent(rig.tap.sent().len() + 2).await?;
    assert!(sent.windows(2).all(|pair| pair[0] < pair[1]), "{sent:?}");
    Ok(())
}

async fn an_occurrence_that_cannot_be_stored_stays_due<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let huge = |time| Note { text: "x".repeat(LARGEST_MESSAGE), ..tick(time) };
    let broken = run(&rig, rig.outbox.recurring("tick", Schedule::every(millis(50))?, huge)?).await?;
    broken.reports("schedule app.tick: cannot send", true).await?;
    broken.stop().await?;
    let first = due(&rig, "tick").await?;

    let _relay = rig.lead().await?;
    let _fixed = run(&rig, ticks(&rig, "tick", millis(50), Missed::CatchUp)?).await?;
    assert_eq!(rig.tap.has_sent(1).await?[0], first);
    Ok(())
}

async fn bad_and_repeated_names_are_refused<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let named = |name| rig.outbox.recurring(name, Schedule::every(HOUR)?, tick);
    for name in ["", "Tick", "a.b"] {
        assert_eq!(named(name).err().context("it was accepted")?.kind(), ErrorKind::InvalidName);
    }
    let twice = rig.runtime(1).task(named("tick")?).task(named("tick")?).build().await;
    assert_eq!(twice.err().context("it was built")?.kind(), ErrorKind::DuplicateRegistration);
    Ok(())
}
