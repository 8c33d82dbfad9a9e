//! What `publish` writes is sent if, and only if, its transaction commits.

use anyhow::{Context, Result};
use messaging_core::{Destination, Envelope, ErrorKind, HeaderValue, Identity, Topic};
use messaging_inmemory::InMemoryTransport;
use messaging_outbox::{Dialect, Outbox, OutboxOptions};
use messaging_runtime::{Bus, Scope};
use sqlx::{Pool, Sqlite};
use test_servers::Tests;

use crate::cases;
use crate::rig::{Db, Echo, LARGEST_MESSAGE, Note, Rig, keyed, note, record, start};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        only_a_commit_sends,
        a_late_commit_is_not_skipped,
        first_tries_go_in_one_call_for_each_topic,
        a_large_backlog_keeps_its_order,
        options_and_scope_travel_with_the_message,
        a_command_waits_for_its_queue,
        what_cannot_be_sent_is_refused_at_publish,
        a_transport_that_is_not_durable_needs_an_opt_in,
        one_runtime_hosts_two_outboxes,
    );
}

async fn only_a_commit_sends<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let _relay = rig.lead().await?;
    for n in 1..=4 {
        let mut tx = rig.begin().await?;
        rig.outbox.publish(&mut tx, &keyed(n, "a")).await?;
        match n {
            1 => tx.rollback().await?,
            2 => drop(tx),
            3 => tx.commit().await?,
            _ => rig.outbox.commit(tx).await?,
        }
    }
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.sent(), [3, 4]);
    Ok(())
}

async fn a_late_commit_is_not_skipped<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let _relay = rig.lead().await?;
    let mut early = rig.begin().await?;
    rig.outbox.publish(&mut early, &note(1)).await?;
    if DB::DIALECT == Dialect::Sqlite {
        // It has one writer, so the second transaction can only wait for the first.
        tokio::try_join!(rig.commit([note(2)]), async { Ok(early.commit().await?) })?;
        assert_eq!(rig.tap.has_sent(2).await?, [1, 2]);
        return Ok(());
    }
    rig.commit([note(2)]).await?;
    rig.outbox.flush().await?;
    assert_eq!(rig.tap.sent(), [2]);
    early.commit().await?;
    assert_eq!(rig.tap.has_sent(2).await?, [2, 1]);
    Ok(())
}

async fn first_tries_go_in_one_call_for_each_topic<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let mut tx = rig.begin().await?;
    for n in 1..=3 {
        rig.outbox.publish(&mut tx, &note(n)).await?;
        rig.outbox.publish(&mut tx, &Echo { n: 10 + n }).await?;
    }
    rig.outbox.publish_many(&mut tx, &[note(4), note(5)]).await?;
    rig.outbox.publish_many::<Note, _>(&mut tx, []).await?;
    tx.commit().await?;
    assert_eq!(rig.count("messaging_outbox").await?, 7);

    assert_eq!(rig.outbox.run_once().await?.context("no lease")?.sent, 8);
    assert_eq!(rig.tap.calls(), [vec![1, 2, 3, 4, 5], vec![11, 12, 13]]);
    Ok(())
}

async fn a_large_backlog_keeps_its_order<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    rig.commit((0..4500).map(|n| keyed(n, n % 7))).await?;
    rig.commit_singly((4500..5000).map(|n| keyed(n, n % 7))).await?;
    rig.commit((5000..5003).map(|n| Note { text: "x".repeat(5 << 19), ..keyed(n, 0) })).await?;
    assert_eq!(rig.status().await?.backlog.to_string(), "5003");

    let _relay = rig.relay().await?;
    rig.until("the outbox is empty", |status| status.backlog.at_least == 0).await?;
    assert!(rig.tap.sent().into_iter().eq(0..5003));
    Ok(())
}

async fn options_and_scope_travel_with_the_message<DB: Db>() -> Result<()> {
    const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";
    let rig = Rig::<DB>::new().await?;
    let mut raw = Envelope::new(rig.bus.source(), &Identity::new("foreign.type")?);
    raw.set_data("application/octet-stream", vec![0, 255, 0].into())?;

    let mut tx = rig.begin().await?;
    let publish = rig.outbox.publish(&mut tx, &note(1)).id("mine").key("k").header("priority", 2);
    Scope::new().with_tenant("acme").with_traceparent(TRACE).run(publish.into_future()).await?;
    rig.outbox.publish_raw(&mut tx, &Topic::new("test.note")?, raw.clone()).await?;
    tx.commit().await?;
    Scope::new().with_tenant("the relay's").run(rig.outbox.flush()).await?;

    let sent = rig.tap.envelopes();
    assert_eq!((sent[0].id(), sent[0].key(), sent[0].tenant()), ("mine", Some("k"), Some("acme")));
    assert_eq!(sent[0].traceparent(), Some(TRACE));
    assert_eq!(sent[0].headers().get("priority"), Some(HeaderValue::from(2)));
    assert_eq!((sent[1].id(), sent[1].data(), sent[1].tenant()), (raw.id(), raw.data(), None));
    Ok(())
}

async fn a_command_waits_for_its_queue<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::with(|options| options.attempts = u32::MAX).await?;
    let _relay = rig.relay().await?;
    let mut tx = rig.begin().await?;
    rig.outbox.send(&mut tx, "app.worker", &note(1)).await?;
    tx.commit().await?;
    rig.until("the command is held", |status| status.held.at_least == 1).await?;
    assert_eq!(rig.tap.sent(), [0; 0]);

    let receiver = rig.another().await?;
    let runtime = receiver.runtime(1).subscribe("bystander", receiver.outbox.transactional(record::<DB>));
    let _receiver = start(runtime.subscribe("worker", receiver.outbox.transactional(record::<DB>))).await?;
    rig.has_rows("effects", 1).await?;
    rig.settled().await?;
    assert_eq!(rig.effects().await?, [1]);
    Ok(())
}

async fn what_cannot_be_sent_is_refused_at_publish<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let huge = Note { text: "x".repeat(LARGEST_MESSAGE), ..note(1) };
    let dead = Destination::Dead(Topic::new("test.note")?, "app.worker".parse()?);
    let mut tx = rig.begin().await?;
    let kind = |error: messaging_core::Error| error.kind();
    assert_eq!(rig.outbox.publish(&mut tx, &huge).await.map(drop).map_err(kind), Err(ErrorKind::TooLarge));
    assert_eq!(rig.outbox.publish_many(&mut tx, &[note(2), huge]).await.map_err(kind), Err(ErrorKind::TooLarge));
    assert!(rig.outbox.publish(&mut tx, &note(3)).topic("Not A Topic").await.is_err());
    assert!(rig.outbox.send(&mut tx, format!("memory://{dead}").as_str(), &note(4)).await.is_err());
    tx.commit().await?;
    assert_eq!(rig.count("messaging_outbox").await?, 0);
    Ok(())
}

async fn a_transport_that_is_not_durable_needs_an_opt_in<DB: Db>() -> Result<()> {
    let (place, bus) = (DB::place().await?, Bus::builder("app", InMemoryTransport::new()).build().await?);
    let pool = Pool::<DB>::connect(&place.url).await?;
    let error = Outbox::open(pool.clone(), &bus).await.err().context("it opened")?;
    assert!(error.message().contains("`allow_non_durable`"), "{error}");

    let options: OutboxOptions = serde_json::from_str(r#"{ "allow_non_durable": true, "retention": "2h" }"#)?;
    Outbox::open_with(pool, &bus, options).await?;
    Ok(())
}

async fn one_runtime_hosts_two_outboxes<DB: Db>() -> Result<()> {
    let (rig, place) = (Rig::<DB>::new().await?, Sqlite::place().await?);
    let second = Outbox::open(Pool::<Sqlite>::connect(&place.url).await?, &rig.bus).await?;
    let _relays = start(rig.runtime(1).task(rig.outbox.relay()).task(second.relay())).await?;
    rig.commit([note(1)]).await?;
    rig.tap.has_sent(1).await?;
    let mut tx = second.pool().begin().await?;
    second.publish(&mut tx, &note(2)).await?;
    tx.commit().await?;
    assert_eq!(rig.tap.has_sent(2).await?, [1, 2]);
    Ok(())
}
