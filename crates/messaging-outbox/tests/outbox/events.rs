//! Domain events.

use anyhow::{Context, Result};
use messaging_core::{DomainEvents, Message, Timestamp, Uuid};
use messaging_runtime::Scope;
use serde::{Deserialize, Serialize};
use test_servers::Tests;

use crate::cases;
use crate::rig::{Db, Echo, Rig, note};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB: events_commit_together_in_a_row_for_each_topic, an_unregistered_event_writes_nothing);
}

async fn events_commit_together_in_a_row_for_each_topic<DB: Db>() -> Result<()> {
    let (rig, mut events) = (Rig::<DB>::new().await?, DomainEvents::new());
    let before = Timestamp::now();
    for n in 1..=3 {
        events.record(note(n));
        events.record(Echo { n: 10 + n });
    }
    let after = Timestamp::now();
    rig.outbox.dispatch(&mut *rig.begin().await?, &mut events.clone()).await?;

    let mut tx = rig.begin().await?;
    Scope::new().with_tenant("acme").run(rig.outbox.dispatch(&mut tx, &mut events)).await?;
    tx.commit().await?;
    assert!(events.is_empty());
    assert_eq!(rig.count("messaging_outbox").await?, 2);

    rig.outbox.flush().await?;
    let mut calls = rig.tap.calls();
    calls.sort();
    assert_eq!(calls, [[1, 2, 3], [11, 12, 13]]);
    let echo = rig.tap.envelopes().into_iter().find(|envelope| envelope.subject() == Some("11")).context("no echo")?;
    assert_eq!((echo.ty(), echo.source(), echo.tenant()), ("urn:message:test:echo", "/test.echo", Some("acme")));
    assert_eq!(Uuid::parse_str(echo.id())?.get_version_num(), 7);
    assert!((before..=after).contains(&echo.time().context("no time")?));
    Ok(())
}

async fn an_unregistered_event_writes_nothing<DB: Db>() -> Result<()> {
    #[derive(Deserialize, Message, Serialize)]
    struct Stranger;

    let (rig, mut events) = (Rig::<DB>::new().await?, DomainEvents::new());
    events.record(note(1));
    events.record(Stranger);
    let mut tx = rig.begin().await?;
    let refused = rig.outbox.dispatch(&mut tx, &mut events).await;
    tx.commit().await?;
    assert_eq!(refused.map_err(|error| error.code()), Err("MESSAGING_VALIDATION_003"));
    assert_eq!((events.len(), rig.count("messaging_outbox").await?), (2, 0));
    Ok(())
}
