//! Killed processes and killed servers. The test binary runs itself as the process to kill.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::env;
use std::process::{ExitCode, Stdio};

use anyhow::{Context as _, Result, ensure};
use messaging_outbox::{Outbox, OutboxOptions};
use messaging_runtime::{Bus, Runtime, RuntimeOptions, Subscription};
use messaging_sql::{SqlOptions, SqlTransport};
use sqlx::{MySql, Pool, Postgres, Sqlite};
use test_servers::{Tests, eventually};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::cases;
use crate::rig::{Db, ECHO, Echo, Instance, Note, Place, Rig, keyed, millis, note, record, start};

const CHILD: &str = "OUTBOX_TEST_CHILD";
const KEYS: i64 = 7;
const BEFORE_THE_ACK: u8 = 9;

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB: two_relays_are_killed_at_random, a_process_ends_between_commit_and_ack);
    cases!(tests, DB needing DB::need_private() => the_database_goes_away_under_load);
}

/// Checks that the numbers up to `count` each had one effect, in the order of their keys.
async fn check_effects<DB: Db>(instance: &Instance<DB>, count: i64) -> Result<()> {
    let (mut effects, mut latest) = (instance.effects().await?, HashMap::new());
    for n in &effects {
        let before = latest.insert(n % KEYS, *n);
        ensure!(before < Some(*n), "{n} was handled after {before:?}");
    }
    effects.sort_unstable();
    ensure!(effects.iter().copied().eq(1..=count), "{count} messages had {} effects", effects.len());
    ensure!(instance.status().await?.dead.at_least == 0, "the outbox has dead letters");
    Ok(())
}

async fn create_counter<DB: Db>(instance: &Instance<DB>) -> Result<()> {
    instance.execute("CREATE TABLE counter (n BIGINT NOT NULL, goal BIGINT NOT NULL)").await?;
    instance.execute("INSERT INTO counter VALUES (0, 0)").await
}

/// Publishes the next number, unless the goal is reached. The counter's lock puts the transactions in order.
async fn publish_next<DB: Db>(outbox: &Outbox<DB>) -> Result<bool> {
    let mut tx = outbox.pool().begin_with(DB::BEGIN).await?;
    DB::run(&mut tx, "UPDATE counter SET n = n + 1").await?;
    let Some(n) = DB::numbers(&mut tx, "SELECT n FROM counter WHERE n <= goal").await?.pop() else { return Ok(false) };
    outbox.publish(&mut tx, &keyed(n, n % KEYS)).await?;
    outbox.commit(tx).await?;
    Ok(true)
}

async fn keep_publishing<DB: Db>(outbox: &Outbox<DB>) -> Infallible {
    loop {
        let published = matches!(publish_next(outbox).await, Ok(true));
        sleep(millis(if published { 5 } else { 50 })).await;
    }
}

async fn two_relays_are_killed_at_random<DB: Db>() -> Result<()> {
    let (rig, transport) = (Rig::<DB>::new().await?, Sqlite::place().await?);
    create_counter(&rig).await?;
    let spawn = || spawn::<DB>("work", &rig.place, &transport);
    let (mut children, mut goal) = ([spawn()?, spawn()?], 0);
    for round in 0..20 {
        goal += 20;
        eventually("the goal is raised", async || {
            rig.execute(&format!("UPDATE counter SET goal = {goal}")).await.is_ok()
        })
        .await?;
        if round % 4 == 0 {
            let before = rig.count("effects").await?;
            eventually("more is handled", async || rig.count("effects").await.is_ok_and(|now| now > before)).await?;
        }
        sleep(millis(fastrand::u64(0..150))).await;
        let victim = &mut children[fastrand::usize(..2)];
        ensure!(victim.try_wait()?.is_none(), "a process ended by itself");
        victim.kill().await?;
        *victim = spawn()?;
    }
    rig.has_rows("effects", goal).await?;
    check_echoes(&transport, goal).await?;
    check_effects(&rig, goal).await
}

async fn a_process_ends_between_commit_and_ack<DB: Db>() -> Result<()> {
    let (rig, transport) = (Rig::<DB>::new().await?, Sqlite::place().await?);
    create_counter(&rig).await?;
    let bus = connect("test", &transport.url).await?;
    bus.publish(&note(1)).await?;
    let mut child = spawn::<DB>("crash", &rig.place, &transport)?;
    let _lifeline = child.stdin.take();
    let ended = child.wait().await?;
    assert_eq!((ended.code(), rig.effects().await?), (Some(BEFORE_THE_ACK.into()), vec![1]));

    let _restarted = spawn::<DB>("work", &rig.place, &transport)?;
    check_echoes(&transport, 1).await?;
    check_effects(&rig, 1).await
}

/// Waits until an echo of each message has been sent and the messages are all acknowledged.
async fn check_echoes(transport: &Place, count: i64) -> Result<()> {
    let bus = connect("test", &transport.url).await?;
    let (echoes, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let hear = move |echo: Echo| std::future::ready(echoes.send(echo.n - ECHO));
    let _running = start(Runtime::builder(&bus).subscribe("echoes", hear)).await?;
    let mut missing: BTreeSet<_> = (1..=count).collect();
    while !missing.is_empty() {
        missing.remove(&heard.recv().await.context("the runtime ended")?);
    }
    let admin = bus.transport().admin().context("no admin")?;
    let settled = async || {
        let Ok(queues) = admin.queues().await else { return false };
        queues.iter().all(|queue| [queue.waiting, queue.in_flight, queue.scheduled, queue.dead] == [Some(0); 4])
    };
    Ok(eventually("every queue is empty and has no dead letters", settled).await?)
}

async fn the_database_goes_away_under_load<DB: Db>() -> Result<()> {
    let server = DB::server().await?;
    let place = match &server {
        Some(server) => Place::new(server.url(), server.clone()),
        None => DB::place().await?,
    };
    let rig = Rig::<DB>::at(place, |options| (options.attempts, options.lease) = (1, Some(millis(1000)))).await?;
    create_counter(&rig).await?;
    rig.execute("UPDATE counter SET goal = 1000000").await?;
    let (instances, mut running) = ([rig.another().await?, rig.another().await?], Vec::new());
    for instance @ Instance { outbox, .. } in &instances {
        let runtime = instance.runtime(1).task(outbox.relay());
        running.push(start(runtime.subscribe("record", outbox.transactional(record::<DB>))).await?);
    }

    let trouble = async {
        for kill in [true, false] {
            let before = rig.count("effects").await?;
            eventually("more is handled", async || rig.count("effects").await.is_ok_and(|now| now > before + 20))
                .await?;
            match &server {
                Some(server) if kill => server.kill().await.and(server.restart().await)?,
                Some(server) => server.restart().await?,
                // SQLite's outage is a writer that keeps its lock until the others have given up waiting.
                None if kill => {
                    let _lock = rig.begin().await?;
                    ensure!(rig.begin().await.is_err());
                }
                None => {}
            }
        }
        rig.execute("UPDATE counter SET goal = n + 20").await?;
        let goal = rig.numbers("SELECT goal FROM counter").await?[0];
        rig.has_rows("effects", goal).await.map(|()| goal)
    };
    let publisher = rig.another().await?;
    let published = tokio::select! {
        goal = trouble => goal?,
        never = keep_publishing(&publisher.outbox) => match never {},
    };
    rig.outbox.flush().await?;
    rig.settled().await?;
    ensure!(rig.dead_letters().await?.is_empty());
    assert_eq!(rig.tap.distinct_in_order(), 2 * usize::try_from(published)?);
    check_effects(&rig, published).await
}

fn spawn<DB: Db>(role: &str, database: &Place, transport: &Place) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.env(CHILD, DB::LABEL).args([role, &database.url, &transport.url]);
    Ok(command.stdin(Stdio::piped()).kill_on_drop(true).spawn()?)
}

async fn connect(service: &str, url: &str) -> Result<Bus> {
    Ok(Bus::builder(service, SqlTransport::sqlite(url, SqlOptions::default())?).build().await?)
}

/// Does a child's work, if this process is one.
pub(crate) fn run_as_child() -> Option<ExitCode> {
    let label = env::var(CHILD).ok()?;
    // The pipe closes if the test is killed.
    std::thread::spawn(|| {
        _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(1)
    });
    let work = async {
        match label.as_str() {
            Sqlite::LABEL => child::<Sqlite>().await,
            Postgres::LABEL => child::<Postgres>().await,
            _ => child::<MySql>().await,
        }
    };
    let ended = tokio::runtime::Runtime::new().map(|runtime| runtime.block_on(work));
    eprintln!("a child process ended: {ended:?}");
    Some(ExitCode::FAILURE)
}

async fn child<DB: Db>() -> Result<()> {
    async fn crash(_: Note) -> Result<()> {
        std::process::exit(BEFORE_THE_ACK.into())
    }
    let arguments: Vec<_> = env::args().collect();
    let [_, role, database, transport] = &arguments[..] else { anyhow::bail!("wrong arguments") };
    let bus = connect("app", transport).await?;
    let outbox = Outbox::open_with(Pool::<DB>::connect(database).await?, &bus, OutboxOptions::default()).await?;
    let mut options = RuntimeOptions::default();
    options.lease = millis(500);
    let runtime = Runtime::builder(&bus).options(options);
    let subscription = Subscription::new("record").on(outbox.transactional(record::<DB>));
    let runtime = match role.as_str() {
        "crash" => runtime.subscription(subscription.on(crash)),
        _ => runtime.subscription(subscription).task(outbox.relay()),
    };
    match runtime.build().await?.run_until(keep_publishing(&outbox)).await? {}
}
