//! What only a database can show.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use messaging_outbox::{Dialect, OutboxOptions, Setup};
use messaging_runtime::Status;
use messaging_saga::{SagaAdmin, SagaFilter};
use test_servers::{Tests, eventually};

use crate::cases;
use crate::rig::{HOUR, Kind, Rig, tally};
use crate::tally::Order::*;
use crate::tally::{Add, Added, Rang, Tally, Tell};

const LOCK_A: &str = "UPDATE {p}sagas SET ignored = ignored WHERE saga = 'tally' AND id = 'a'";

pub(crate) fn add(tests: &mut Tests, kind: Kind) {
    cases!(tests, kind =>
        a_conflict_spends_no_attempts,
        state_that_no_longer_deserializes_is_left_untouched,
        a_step_whose_messages_cannot_be_stored_leaves_nothing,
        trouble_with_the_table_spends_no_attempts,
        an_instance_and_its_timeout_outlive_their_host,
        an_operator_lists_and_shows_instances,
        the_printed_script_makes_a_working_table,
    );
    if kind != Kind::Sqlite {
        cases!(tests, kind => a_busy_instance_does_not_hold_up_others);
    }
}

async fn a_conflict_spends_no_attempts(kind: Kind) -> Result<()> {
    let mut rig = Rig::new(kind).await?;
    rig.settings = match rig.db()?.dialect() {
        Dialect::Sqlite => "PRAGMA busy_timeout = 20",
        Dialect::Postgres => "SET lock_timeout = 20",
        Dialect::MySql => rig.settings,
    };
    rig.host(|sagas| tally(sagas, 1)).await?;
    rig.add("a", 1).await?;
    let (lock, before) = (rig.db()?.hold(LOCK_A).await?, rig.gate.runs.load(SeqCst));
    rig.bus().publish(&Add("a".into(), 2)).await?;
    eventually("it has run into the lock", async || rig.gate.runs.load(SeqCst) > before + 1).await?;
    drop(lock);
    rig.has_numbers("a", &[1, 2]).await?;
    rig.assert_no_trouble();
    Ok(())
}

async fn a_busy_instance_does_not_hold_up_others(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    rig.add("a", 1).await?;
    let lock = rig.db()?.hold(LOCK_A).await?;
    for id in ["a", "b"] {
        rig.bus().publish(&Add(id.into(), 2)).await?;
    }
    rig.has_numbers("b", &[2]).await?;
    assert_eq!(rig.numbers("a").await?, Some(vec![1]));
    drop(lock);
    rig.has_numbers("a", &[1, 2]).await
}

async fn state_that_no_longer_deserializes_is_left_untouched(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 3).await?;
    rig.add("a", 1).await?;
    let good = rig.admin().await?.find("tally", "a").await?.context("no row")?.state;
    rig.db()?.execute(r#"UPDATE {p}sagas SET state = '{"numbers":"secret"}'"#).await?;
    let before = rig.admin().await?.find("tally", "a").await?;
    rig.add("a", 2).await?;

    let reason = &rig.reasons()[0];
    assert!(reason.starts_with("saga `tally`: ") && reason.contains("no longer deserializes"), "{reason}");
    assert!(!reason.contains("secret") && rig.retried().is_empty());
    assert_eq!(rig.admin().await?.find("tally", "a").await?, before);
    assert!(rig.sagas.find::<Tally>("a").await.is_err());

    rig.db()?.execute(&format!("UPDATE {{p}}sagas SET state = '{good}'")).await?;
    rig.redrive().await?;
    assert_eq!(rig.numbers("a").await?, Some(vec![1, 2]));
    Ok(())
}

async fn a_step_whose_messages_cannot_be_stored_leaves_nothing(kind: Kind) -> Result<()> {
    let mut rig = Rig::new(kind).await?;
    let host = rig.host(|sagas| tally(sagas, 1)).await?;
    rig.add("a", 1).await?;
    let before = rig.admin().await?.find("tally", "a").await?;
    // Only a step writes this column, as the last thing before its commit.
    rig.db()?.execute("ALTER TABLE {p}outbox_scheduled RENAME COLUMN token TO gone").await?;
    rig.bus().publish(&Tell("a".into(), vec![Push(2), Arm(HOUR, 1)])).await?;
    let waits = async || host.health().components.iter().any(|component| component.status == Status::Waiting);
    eventually("the step has failed", waits).await?;
    assert_eq!((rig.reasons().len(), rig.published().of::<Added>()?), (0, vec![Added(1)]));
    assert_eq!(rig.admin().await?.find("tally", "a").await?, before);

    rig.db()?.execute("ALTER TABLE {p}outbox_scheduled RENAME COLUMN gone TO token").await?;
    rig.idle().await?;
    assert_eq!(rig.numbers("a").await?, Some(vec![1, 2]));
    Ok(())
}

async fn trouble_with_the_table_spends_no_attempts(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    rig.db()?.execute("ALTER TABLE {p}sagas RENAME TO hidden").await?;
    rig.bus().publish(&Add("a".into(), 1)).await?;
    eventually("it is tried again", async || rig.gate.runs.load(SeqCst) > 1).await?;
    rig.db()?.execute("ALTER TABLE hidden RENAME TO {p}sagas").await?;
    rig.has_numbers("a", &[1]).await?;
    rig.assert_no_trouble();
    Ok(())
}

async fn an_instance_and_its_timeout_outlive_their_host(kind: Kind) -> Result<()> {
    let mut rig = Rig::running(kind, 1).await?;
    for id in ["cancelled", "finished", "replaced"] {
        rig.add(id, 1).await?;
        rig.tell(id, &[Arm(HOUR, 1)]).await?;
    }
    rig.kit.stop().await?;
    rig.host(|sagas| tally(sagas, 1)).await?;
    for (id, order, left) in [("replaced", Arm(HOUR, 2), 3), ("cancelled", Disarm, 2), ("finished", Finish, 1)] {
        rig.tell(id, &[order]).await?;
        assert_eq!(rig.db()?.outbox().status().await?.scheduled.at_least, left, "{id}");
    }
    rig.db()?.execute("UPDATE {p}outbox_scheduled SET due = 1").await?;
    rig.idle().await?;
    assert_eq!(rig.published().of::<Rang>()?, [Rang(2)]);
    Ok(())
}

async fn an_operator_lists_and_shows_instances(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    for id in ["c", "a", "B"] {
        rig.add(id, 1).await?;
    }
    rig.tell("c", &[Arm(HOUR, 1), Grow(2000)]).await?;
    rig.tell("a", &[Finish]).await?;
    rig.add("a", 2).await?;
    let other = "INSERT INTO {p}sagas (saga, id, steps, started, timeouts, state) VALUES ('zoo', 'A', 1, 0, '', '')";
    rig.db()?.execute(other).await?;
    let admin = rig.admin().await?;

    let summary: Vec<_> = admin.summary().await?.into_iter().map(|one| (one.saga, one.running, one.exact)).collect();
    assert_eq!(summary, [("tally".into(), 2, true), ("zoo".into(), 1, true)]);
    let pages: [(_, _, _, _, &[&str]); 7] = [
        (None, None, false, 2, &["B", "a"]),
        (None, Some(("tally", "a")), false, 9, &["c", "A"]),
        (None, None, true, usize::MAX, &["B", "c", "A"]),
        (Some("tally"), Some(("tally", "B")), true, 9, &["c"]),
        (Some("zoo"), Some(("tally", "c")), false, 9, &["A"]),
        (Some("tally"), Some(("zoo", "A")), false, 9, &[]),
        (None, None, false, 0, &[]),
    ];
    for (saga, after, running_only, limit, ids) in pages {
        let mut filter = SagaFilter::default();
        (filter.saga, filter.after, filter.running_only) = (saga, after, running_only);
        assert_eq!(admin.list(filter, limit).await?.iter().map(|row| &row.id).collect::<Vec<_>>(), ids, "{filter:?}");
    }

    let (a, c) = (admin.find("tally", "a").await?.context("no a")?, admin.find("tally", "c").await?.context("no c")?);
    let kept = a.kept_until.context("it runs")?.duration_since(a.updated);
    assert_eq!((a.steps, a.ignored, (kept.as_secs() + 1800) / 3600), (2, 1, 7 * 24));
    assert_eq!((c.kept_until, c.timeouts[0].identity.as_str()), (None, "urn:message:test:ring"));
    assert!(c.state.len() > 2000 && c.started <= c.updated && c.updated < c.timeouts[0].due);
    assert_eq!(admin.list(SagaFilter::default(), 9).await?[2].state, c.state[..1000]);
    assert_eq!(admin.find("tally", "missing").await?, None);
    Ok(())
}

async fn the_printed_script_makes_a_working_table(kind: Kind) -> Result<()> {
    let (mut rig, mut options) = (Rig::new(kind).await?, OutboxOptions::default());
    options.table_prefix = "bus_".into();
    options.schema = (kind == Kind::Postgres).then(|| "order".into());
    rig.connect(options.clone()).await?;
    options.setup = Setup::Check;
    let db = rig.connect(options.clone()).await?;
    assert!(db.admin().await?.is_none());
    assert!(db.sagas().await.err().context("it opened")?.message().contains("apply the migrations"));

    for statement in SagaAdmin::migration_script(db.dialect(), &options, 0)?.split_terminator(";\n") {
        db.execute(statement).await?;
    }
    rig.sagas = db.sagas().await?;
    rig.kit.start(db.relaying().subscription(tally(&rig.sagas, 1))).await?;
    rig.add("a", 1).await?;
    rig.add("a", 2).await?;
    assert_eq!(rig.numbers("a").await?, Some(vec![1, 2]));
    assert_eq!(rig.admin().await?.summary().await?, []);
    Ok(())
}
