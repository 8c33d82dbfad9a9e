//! Steps with no store, and whole flows on the test kit's clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result};
use messaging_saga::{Due, Saga, Step};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use test_servers::{Tests, eventually};
use tokio::time::{Instant, sleep};

use crate::cases;
use crate::rig::{HOUR, Kind, Rig};
use crate::tally::Order::*;
use crate::tally::{Added, Rang, Ring, Tally, Tell};

pub(crate) fn add(tests: &mut Tests) {
    cases!(tests, Kind::Memory =>
        a_step_records_its_effects,
        an_early_message_waits_for_minutes,
        finished_instances_are_kept_for_a_week,
        ignored_messages_are_counted,
        timeouts_follow_a_model,
        a_send_to_a_missing_queue_fails_the_step,
    );
}

async fn a_step_records_its_effects(_: Kind) -> Result<()> {
    let (mut tally, mut step) = (Tally::default(), Step::new());
    tally.obey(Tell("a".into(), vec![Push(5), Arm(HOUR, 1), Arm(2 * HOUR, 2), SendTo("a.b".into())]), &mut step)?;
    assert_eq!((step.published::<Added>(), step.published::<Rang>()), (vec![&Added(1)], vec![]));
    assert_eq!((step.sent::<Rang>(), step.timeout::<Ring>()), (vec![&Rang(0)], Some((Due::After(2 * HOUR), &Ring(2)))));
    assert!(!step.is_cancelled::<Ring>() && !step.is_complete());
    tally.obey(Tell("a".into(), vec![Disarm, Finish]), &mut step)?;
    assert!(step.is_cancelled::<Ring>() && step.is_complete() && step.timeout::<Ring>().is_none());
    Ok(())
}

async fn an_early_message_waits_for_minutes(kind: Kind) -> Result<()> {
    let (mut rig, start) = (Rig::new(kind).await?, Instant::now());
    rig.host(|sagas| sagas.subscription(Tally::define())).await?;
    rig.tell("a", &[]).await?;
    assert_eq!((rig.retried().len(), rig.reasons().len()), (14, 1));
    assert!((340..380).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    Ok(())
}

async fn finished_instances_are_kept_for_a_week(kind: Kind) -> Result<()> {
    let mut rig = Rig::running(kind, 1).await?;
    rig.add("a", 1).await?;
    rig.tell("a", &[Finish]).await?;
    rig.kit.stop().await?;
    sleep(167 * HOUR).await;
    assert!(rig.numbers("a").await?.is_some());
    sleep(HOUR).await;
    assert!(rig.numbers("a").await?.is_none());
    Ok(())
}

/// The counts for finished instances and for stale timeouts.
#[derive(Default)]
struct Ignored([Arc<AtomicU64>; 2]);

impl Recorder for Ignored {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        match (key.name(), &key.labels().map(|label| label.value()).collect::<Vec<_>>()[..]) {
            ("messaging.saga.ignored.messages", ["tally", "finished"]) => Counter::from_arc(self.0[0].clone()),
            ("messaging.saga.ignored.messages", ["tally", "stale_timeout"]) => Counter::from_arc(self.0[1].clone()),
            _ => Counter::noop(),
        }
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

async fn ignored_messages_are_counted(kind: Kind) -> Result<()> {
    let ignored = Ignored::default();
    let _recording = metrics::set_default_local_recorder(&ignored);
    let rig = Rig::running(kind, 1).await?;
    rig.add("a", 1).await?;
    let held = rig.gate.lock.write().await;
    rig.bus().publish(&Tell("a".into(), vec![Arm(Duration::ZERO, 1)])).await?;
    eventually("the timeout is on its way", async || rig.gate.rings.load(SeqCst) > 0).await?;
    rig.bus().publish(&Tell("a".into(), vec![Push(2), Disarm])).await?;
    rig.has_numbers("a", &[1, 2]).await?;
    drop(held);
    rig.idle().await?;
    for _ in 0..3 {
        rig.tell("a", &[Finish]).await?;
    }
    assert_eq!(ignored.0.each_ref().map(|count| count.load(SeqCst)), [2, 1]);
    Ok(())
}

/// Each round is ten minutes, and timeouts fall halfway between rounds.
async fn timeouts_follow_a_model(kind: Kind) -> Result<()> {
    const ROUND: Duration = Duration::from_secs(600);
    for seed in 0..10 {
        let (rig, mut random) = (Rig::running(kind, 1).await?, fastrand::Rng::with_seed(seed));
        let (mut pending, mut finished, mut rang) = (None, false, Vec::new());
        rig.add("a", 0).await?;
        for round in 0..20 {
            let mut orders = Vec::new();
            for _ in 0..random.u8(..3) {
                let (rounds, n) = (random.u32(..3), random.i64(..));
                let (order, then) = match random.u8(..30) {
                    0 => (Finish, None),
                    1..8 => (Disarm, None),
                    _ => (Arm(rounds * ROUND + ROUND / 2, n), Some((round + rounds, n))),
                };
                (pending, finished) = (then, finished || matches!(order, Finish));
                orders.push(order);
            }
            rig.tell("a", &orders).await?;
            sleep(ROUND).await;
            rang.extend(pending.take_if(|(due, _)| *due == round && !finished).map(|(_, n)| Rang(n)));
            assert_eq!(rig.published().of::<Rang>()?, rang, "seed {seed}, round {round}");
        }
        rig.assert_no_trouble();
        assert_eq!(rig.gate.rings.load(SeqCst), rang.len(), "a cancelled timeout stayed scheduled, with seed {seed}");
    }
    Ok(())
}

async fn a_send_to_a_missing_queue_fails_the_step(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 2).await?;
    rig.add("a", 1).await?;
    rig.tell("a", &[SendTo("app.missing".into()), Push(2)]).await?;
    assert!(rig.reasons().first().context("no dead letter")?.contains("app.missing"), "{:?}", rig.reasons());
    assert_eq!(rig.numbers("a").await?, Some(vec![1]));
    Ok(())
}
