//! Hosts that contend for the same instances, on each database.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result};
use messaging_outbox::OutboxOptions;
use messaging_runtime::Runtime;
use messaging_saga::{Definition, Saga, Step};
use test_servers::{Proxy, Tests, eventually};

use crate::cases;
use crate::rig::{Kind, Rig, tally};
use crate::tally::Order::*;
use crate::tally::{Add, Added, Rang, Ring, Subtract, Tally, Tell};

pub(crate) fn add(tests: &mut Tests, kind: Kind) {
    cases!(tests, kind =>
        starts_race_for_many_instances,
        a_timeout_and_its_reply_race_and_exactly_one_finishes,
        a_backlog_of_expired_instances_goes_without_a_pause,
    );
    if kind != Kind::Sqlite {
        cases!(tests, kind =>
            a_start_that_meets_another_runs_after_it,
            a_host_that_vanishes_in_a_step_loses_the_instance,
            a_locked_table_spends_no_attempts,
        );
    }
}

async fn starts_race_for_many_instances(kind: Kind) -> Result<()> {
    let mut rig = Rig::new(kind).await?;
    for _ in 0..3 {
        rig.host(|sagas| tally(sagas, 1).prefetch(4)).await?;
    }
    let starts = || (0..25).flat_map(|id| [1, 2].map(|n| (id.to_string(), n)));
    let adds: Vec<_> = starts().map(|(id, n)| Add(id, n)).collect();
    let subtracts: Vec<_> = starts().map(|(id, n)| Subtract(id, n)).collect();
    let (added, subtracted) = tokio::join!(rig.bus().publish_many(&adds), rig.bus().publish_many(&subtracts));
    added.into_iter().chain(subtracted).collect::<Result<(), _>>()?;
    rig.idle().await?;

    rig.assert_no_trouble();
    for id in 0..25 {
        let mut numbers = rig.numbers(&id.to_string()).await?.context("no instance")?;
        numbers.sort_unstable();
        assert_eq!(numbers, [-2, -1, 1, 2], "instance {id}");
    }
    // What a start that lost its race had published is gone.
    let added = rig.published().of::<Added>()?;
    assert_eq!([1, 2, 3, 4].map(|n| added.iter().filter(|added| added.0 == n).count()), [25; 4]);
    Ok(())
}

/// An enum, where the other tests have a struct.
#[derive(Debug, Default, serde::Deserialize, PartialEq, serde::Serialize)]
enum Wager {
    #[default]
    New,
    Open(i64),
    Answered,
    Lapsed,
}

impl Saga for Wager {
    const NAME: &str = "wager";

    fn define() -> Definition<Self> {
        Definition::started_by(
            |add: &Add| add.1,
            |wager: &mut Self, Add(_, n), step| {
                *wager = Self::Open(n);
                step.set_timeout(Duration::from_millis(n.unsigned_abs()), Ring(n));
                step.publish_with(Subtract(String::new(), n), |reply| reply.after(Duration::from_millis(15)));
            },
        )
        .continued_by(
            |reply: &Subtract| reply.1,
            |wager, Subtract(_, n), step| {
                *wager = Self::Answered;
                step.publish(Rang(n));
                step.complete();
            },
        )
        .on_timeout(|wager, Ring(n), step| {
            *wager = Self::Lapsed;
            step.publish(Rang(-n));
            step.complete();
        })
    }
}

async fn a_timeout_and_its_reply_race_and_exactly_one_finishes(kind: Kind) -> Result<()> {
    let mut rig = Rig::new(kind).await?;
    for _ in 0..2 {
        rig.host(|sagas| sagas.subscription(Wager::define()).prefetch(4)).await?;
    }
    let wagers: Vec<_> = (1..=30).map(|n| Add(String::new(), n)).collect();
    rig.bus().publish_many(&wagers).await.into_iter().collect::<Result<(), _>>()?;
    eventually("each reply is handled", async || rig.handled().of::<Subtract>().is_ok_and(|all| all.len() == 30))
        .await?;
    rig.idle().await?;

    rig.assert_no_trouble();
    assert_eq!(rig.db()?.outbox().status().await?.scheduled.at_least, 0);
    let mut endings = rig.published().of::<Rang>()?;
    endings.sort_by_key(|ending| ending.0.abs());
    assert!(endings.iter().map(|ending| ending.0.abs()).eq(1..=30), "{endings:?}");
    for Rang(n) in endings {
        let wager = rig.sagas.find::<Wager>(n.abs()).await?.context("no instance")?;
        assert_eq!(wager.state, if n > 0 { Wager::Answered } else { Wager::Lapsed });
    }
    Ok(())
}

async fn a_backlog_of_expired_instances_goes_without_a_pause(kind: Kind) -> Result<()> {
    let mut rig = Rig::new(kind).await?;
    let rows: Vec<_> = (0..1600).map(|n| format!("('retired', '{n}', 0, {n}, '', '')")).collect();
    let insert = "INSERT INTO {p}sagas (saga, id, started, expires, timeouts, state) VALUES";
    rig.db()?.execute(&format!("{insert} {}", rows.join(","))).await?;
    rig.host(|sagas| tally(sagas, 1)).await?;
    let admin = rig.admin().await?;
    let only_the_running_one =
        async || admin.list(Default::default(), 9).await.is_ok_and(|left| left.len() == 1 && left[0].id == "0");
    Ok(eventually("only the running instance is left", only_the_running_one).await?)
}

async fn a_start_that_meets_another_runs_after_it(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    let other = "INSERT INTO {p}sagas (saga, id, started, timeouts, state) VALUES ('tally', 'a', 0, '', '')";
    let other = rig.db()?.hold(other).await?;
    for n in [1, 1, 1] {
        rig.bus().publish(&Add("a".into(), n)).await?;
    }
    eventually("all three have begun", async || rig.gate.runs.load(SeqCst) >= 3).await?;
    // On MySQL, those that wait for an insert that is rolled back may deadlock.
    drop(other);
    rig.has_numbers("a", &[1, 1, 1]).await?;
    rig.idle().await?;
    rig.assert_no_trouble();
    assert_eq!(rig.published().of::<Added>()?, [Added(1), Added(2), Added(3)]);
    Ok(())
}

async fn a_host_that_vanishes_in_a_step_loses_the_instance(kind: Kind) -> Result<()> {
    let mut rig = Rig::running(kind, 1).await?;
    rig.add("a", 1).await?;
    let (proxy, mut options) = (Arc::new(Proxy::start(rig.url()).await?), OutboxOptions::default());
    options.lease = Some(Duration::from_secs(1));
    let sagas = rig.connect_to(proxy.url(), options).await?.sagas().await?;
    let (network, (tell, mut vanished)) = (proxy.clone(), tokio::sync::mpsc::unbounded_channel());
    let vanish = move |tally: &mut Tally, _: Rang, _: &mut Step| {
        tally.numbers.clear();
        network.stall();
        tell.send(())
    };
    let host =
        Runtime::builder(rig.bus()).subscription(sagas.subscription(Definition::started_by(|_: &Rang| "a", vanish)));
    rig.kit.start(host).await?;
    rig.bus().publish(&Rang(0)).await?;
    vanished.recv().await;

    rig.bus().publish(&Tell("a".into(), vec![Push(2)])).await?;
    rig.has_numbers("a", &[1, 2]).await?;
    rig.assert_no_trouble();
    Ok(())
}

async fn a_locked_table_spends_no_attempts(kind: Kind) -> Result<()> {
    let rig = Rig::running(kind, 1).await?;
    let locker = rig.connect(OutboxOptions::default()).await?;
    let lock = locker.lock_sagas().await?;
    rig.bus().publish(&Add("a".into(), 1)).await?;
    eventually("the wait ends, and the step is tried again", async || rig.gate.runs.load(SeqCst) > 1).await?;
    drop(lock);
    rig.has_numbers("a", &[1]).await?;
    rig.assert_no_trouble();
    Ok(())
}
