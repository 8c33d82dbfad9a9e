//! What every store promises.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result};
use messaging_core::{ErrorKind, HandlerError};
use messaging_runtime::{Runtime, Scope};
use messaging_saga::Saga;
use test_servers::{Tests, eventually};

use crate::cases;
use crate::rig::{HOUR, Kind, Rig, tally};
use crate::tally::Order::*;
use crate::tally::{Add, Added, Rang, Ring, Subtract, Tally, Tell};

pub(crate) fn add(tests: &mut Tests, kind: Kind) {
    cases!(tests, kind =>
        twenty_starts_at_once_on_two_hosts_make_one_instance,
        a_repeated_message_counts_once,
        a_failed_step_leaves_nothing,
        an_early_message_waits_for_its_start,
        an_early_message_ends_as_a_dead_letter_that_says_so,
        a_late_message_does_not_start_it_again,
        a_timeout_comes_back_to_its_own_instance,
        a_timeout_on_its_way_is_ignored_once_it_is_stale,
        a_step_sends_to_one_subscriber,
        finished_instances_go_after_their_retention,
        mistakes_are_dead_letters_that_name_the_saga,
        correlation_values_are_compared_exactly,
        two_steps_for_one_type_are_refused,
    );
}

async fn twenty_starts_at_once_on_two_hosts_make_one_instance(kind: Kind) -> Result<()> {
    let mut rig = Rig::new(kind).await?;
    for _ in 0..2 {
        rig.host(|sagas| tally(sagas, 1).prefetch(4)).await?;
    }
    let adds: Vec<_> = (1..=10).map(|n| Add("a".into(), n)).collect();
    let subtracts: Vec<_> = (1..=10).map(|n| Subtract("a".into(), n)).collect();
    let (added, subtracted) = tokio::join!(rig.bus().publish_many(&adds), rig.bus().publish_many(&subtracts));
    added.into_iter().chain(subtracted).collect::<Result<(), _>>()?;
    rig.idle().await?;

    rig.assert_no_trouble();
    let mut numbers = rig.numbers("a").await?.context("no instance")?;
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq((-10..=10).filter(|n| *n != 0)));
    // Each step saw all of those before it, and what they published is in their order.
    assert_eq!(rig.published().of::<Added>()?, (1..=20).map(Added).collect::<Vec<_>>());
    Ok(())
}

async fn a_repeated_message_counts_once(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    for _ in 0..3 {
        rig.bus().publish(&Add("a".into(), 1)).id("the-same").await?;
    }
    rig.idle().await?;
    assert_eq!((rig.handled().len(), rig.numbers("a").await?), (3, Some(vec![1])));
    assert_eq!(rig.published().of::<Added>()?, [Added(1)]);
    Ok(())
}

async fn a_failed_step_leaves_nothing(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 2).await?;
    rig.add("a", 1).await?;
    for ending in [Fail, Panic] {
        rig.tell("a", &[Push(2), Arm(Duration::ZERO, 1), Finish, ending]).await?;
    }
    rig.add("a", 3).await?;
    assert_eq!((rig.retried().len(), rig.reasons().len(), rig.scheduled().len()), (2, 2, 0));
    assert_eq!(rig.numbers("a").await?, Some(vec![1, 3]));
    assert_eq!(rig.published().of::<Added>()?, [Added(1), Added(2)]);
    Ok(())
}

async fn an_early_message_waits_for_its_start(kind: Kind) -> Result<()> {
    let mut rig = Rig::new(kind).await?;
    rig.host(|sagas| sagas.subscription(Tally::define())).await?;
    rig.bus().publish(&Tell("a".into(), vec![Push(2)])).await?;
    eventually("it is retried", async || !rig.retried().is_empty()).await?;
    assert_eq!(rig.numbers("a").await?, None);
    rig.add("a", 1).await?;
    assert_eq!(rig.numbers("a").await?, Some(vec![1, 2]));
    Ok(())
}

async fn an_early_message_ends_as_a_dead_letter_that_says_so(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 3).await?;
    rig.tell("a", &[Push(2)]).await?;
    assert!(rig.reasons()[0].starts_with("saga `tally`: this message came before the start"), "{:?}", rig.reasons());
    assert_eq!((rig.retried().len(), rig.numbers("a").await?), (2, None));
    rig.add("a", 1).await?;
    rig.redrive().await?;
    assert_eq!(rig.numbers("a").await?, Some(vec![1, 2]));
    Ok(())
}

async fn a_late_message_does_not_start_it_again(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    rig.add("a", 1).await?;
    rig.tell("a", &[Finish]).await?;
    rig.add("a", 2).await?;
    rig.tell("a", &[Push(3)]).await?;

    rig.assert_no_trouble();
    let instance = rig.sagas.find::<Tally>("a").await?.context("no instance")?;
    assert_eq!((instance.finished, instance.state.numbers), (true, vec![1]));
    assert_eq!(rig.published().of::<Added>()?, [Added(1)]);
    Ok(())
}

async fn a_timeout_comes_back_to_its_own_instance(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    for (id, after, n) in [("a", HOUR, 1), (" b ü ", HOUR, 2), (" b ü ", Duration::from_millis(20), 3)] {
        rig.add(id, 0).await?;
        Scope::new().with_tenant("acme").run(rig.tell(id, &[Arm(after, n)])).await?;
    }
    eventually("it rings", async || rig.published().of::<Rang>().is_ok_and(|rang| rang == [Rang(3)])).await?;
    assert_eq!(rig.published().last().and_then(|rang| rang.envelope.tenant()), Some("acme"));
    rig.assert_no_trouble();
    Ok(())
}

async fn a_timeout_on_its_way_is_ignored_once_it_is_stale(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    let replies = [("cancelled", Disarm), ("replaced", Arm(HOUR, 2)), ("finished", Finish)];
    for (earlier, (id, reply)) in replies.into_iter().enumerate() {
        rig.add(id, 0).await?;
        let held = rig.gate.lock.write().await;
        rig.bus().publish(&Tell(id.into(), vec![Arm(Duration::ZERO, 1)])).await?;
        eventually("the timeout is on its way", async || rig.gate.rings.load(SeqCst) > earlier).await?;
        rig.bus().publish(&Tell(id.into(), vec![Push(1), reply])).await?;
        rig.has_numbers(id, &[0, 1]).await?;
        drop(held);
        rig.idle().await?;
        assert_eq!(rig.numbers(id).await?, Some(vec![0, 1]));
    }
    rig.assert_no_trouble();
    assert_eq!((rig.handled().of::<Ring>()?.len(), rig.published().of::<Rang>()?.len()), (3, 0));
    Ok(())
}

async fn a_step_sends_to_one_subscriber(kind: Kind) -> Result<()> {
    let hear = async |_: Rang| Ok::<_, HandlerError>(());
    let mut rig = Rig::running(kind, 1).await?;
    let listeners = Runtime::builder(rig.bus()).subscribe("one", hear).subscribe("other", hear);
    rig.kit.start(listeners).await?;
    rig.add("a", 1).await?;
    rig.tell("a", &[SendTo("app.one".into())]).await?;
    let handled = rig.handled();
    let subscribers = handled.iter().filter_map(|record| record.destination.subscriber());
    assert_eq!(subscribers.map(|one| one.subscription()).filter(|name| *name != "tally").collect::<Vec<_>>(), ["one"]);
    Ok(())
}

async fn finished_instances_go_after_their_retention(kind: Kind) -> Result<()> {
    let mut rig = Rig::new(kind).await?;
    rig.host(|sagas| sagas.subscription(Tally::define().keep_finished(Duration::from_millis(100)))).await?;
    rig.add("running", 1).await?;
    rig.add("a", 1).await?;
    let held = rig.gate.lock.write().await;
    rig.bus().publish(&Tell("a".into(), vec![Arm(Duration::ZERO, 1)])).await?;
    eventually("the timeout is on its way", async || rig.gate.rings.load(SeqCst) > 0).await?;
    rig.bus().publish(&Tell("a".into(), vec![Finish])).await?;
    eventually("it is deleted", async || matches!(rig.numbers("a").await, Ok(None))).await?;
    drop(held);
    rig.idle().await?;
    assert_eq!((rig.numbers("a").await?, rig.numbers("running").await?), (None, Some(vec![1])));

    rig.add("a", 2).await?;
    assert_eq!(rig.numbers("a").await?, Some(vec![2]));
    rig.assert_no_trouble();
    Ok(())
}

async fn mistakes_are_dead_letters_that_name_the_saga(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 3).await?;
    rig.add("a", 1).await?;
    for order in [ArmUndeclared, Grow(1 << 20), DivideByZero, SendTo("nobody".into()), Arm(Duration::MAX, 1)] {
        rig.tell("a", &[Push(2), order]).await?;
    }
    for id in ["", "a\0", &"a".repeat(256)] {
        rig.add(id, 1).await?;
    }
    rig.bus().publish(&Ring(1)).await?;
    rig.idle().await?;

    let steps = ["`on_timeout`", "may have 1048576", "does not survive", "valid subscriber", "100 years"];
    let expected = steps.into_iter().chain(["1 to 255 bytes"; 3]).chain(["no step set it"]);
    assert_eq!((rig.reasons().len(), rig.retried().len()), (9, 0));
    for (reason, text) in rig.reasons().iter().zip(expected) {
        assert!(reason.starts_with("saga `tally`: ") && reason.contains(text), "{reason}");
    }
    assert_eq!((rig.numbers("a").await?, rig.published().of::<Added>()?), (Some(vec![1]), vec![Added(1)]));
    Ok(())
}

async fn correlation_values_are_compared_exactly(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    let ids = ["a", "A", "a ", "ä", "'?\\%", "🦀", &"a".repeat(255)];
    for (n, id) in (0..).zip(ids) {
        rig.add(id, n).await?;
    }
    for (n, id) in (0..).zip(ids) {
        assert_eq!(rig.numbers(id).await?, Some(vec![n]), "{id}");
    }
    Ok(())
}

async fn two_steps_for_one_type_are_refused(kind: Kind) -> Result<()> {
    let rig = Rig::new(kind).await?;
    let twice = Tally::define().continued_by(|add: &Add| add.1, |_, _, _| ());
    let built = Runtime::builder(rig.bus()).state(7).subscription(rig.sagas.subscription(twice)).build().await;
    assert_eq!(built.err().context("it was built")?.kind(), ErrorKind::DuplicateRegistration);
    Ok(())
}
