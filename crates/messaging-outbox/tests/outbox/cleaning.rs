//! A large inbox is cleaned beside traffic. With `OUTBOX_TEST_ROWS` set, the tests print the handlers' pace.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use messaging_outbox::{Dialect, Tx};
use test_servers::Tests;
use tokio::time::sleep;

use crate::cases;
use crate::rig::{Db, Note, Rig, many_rows, millis, note, start};
use crate::upkeep::counting_to;

const SMALL_BATCH: i64 = 1000;
const UNEXPIRED: i64 = 100;
const BURST: usize = 20;
const BETWEEN_BURSTS: Duration = millis(100);
const STUCK_AFTER: Duration = Duration::from_secs(60);

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB: expired_marks_go_in_small_batches, expired_marks_go_without_a_relay);
}

async fn expired_marks_go_in_small_batches<DB: Db>() -> Result<()> {
    clean_beside_traffic::<DB>(true).await
}

async fn expired_marks_go_without_a_relay<DB: Db>() -> Result<()> {
    clean_beside_traffic::<DB>(false).await
}

async fn clean_beside_traffic<DB: Db>(with_relays: bool) -> Result<()> {
    // The shorter retention sets how soon the clean-up tries again.
    let (rig, rows) = (Rig::<DB>::with(|options| options.retention = millis(1000)).await?, many_rows()?);
    let pinned = rows / 2 - 1;
    seed(&rig, rows, pinned).await?;
    let mut running = Vec::new();
    for _ in 0..3 {
        let instance = rig.another().await?;
        let runtime = instance.runtime(1).subscribe("ignore", instance.outbox.transactional(ignore::<DB>));
        running.push(start(if with_relays { runtime.task(instance.outbox.relay()) } else { runtime }).await?);
    }

    // Only batches that are small and commit on their own can get this close to a mark that cannot be deleted.
    let began = Instant::now();
    let mut during = traffic_until_cleaned(&rig, pinned - SMALL_BATCH).await?;
    ensure!(rig.count(&format!("messaging_inbox WHERE expires = {pinned}")).await? == 1, "the pin did not hold");
    rig.execute("DELETE FROM pin").await?;
    during.extend(traffic_until_cleaned(&rig, rows).await?);
    let (took, mut after) = (began.elapsed(), Vec::new());
    for _ in 0..10 {
        after.push(burst(&rig).await?);
    }

    let handled = i64::try_from(BURST * (during.len() + after.len()))?;
    assert_eq!(rig.count("messaging_inbox").await?, UNEXPIRED + handled);
    if std::env::var_os("OUTBOX_TEST_ROWS").is_some() {
        let (label, during, after) = (DB::LABEL, median(during), median(after));
        println!("{label}: {rows} marks went in {took:?}; {BURST} messages took {during:?} meanwhile, {after:?} after");
    }
    Ok(())
}

/// Makes `rows` marks that expired at the times from 0 on, and some that have not. A foreign key holds on to one.
async fn seed<DB: Db>(rig: &Rig<DB>, rows: i64, pinned: i64) -> Result<()> {
    // Real marks are hashes, so the order in which they expire is not that of the index.
    let scattered = "n * 2654435761 % 4294967311";
    let (mark, column) = match DB::DIALECT {
        Dialect::Postgres => (format!("int8send({scattered})"), "BYTEA"),
        Dialect::Sqlite => (format!("CAST({scattered} AS BLOB)"), "BLOB"),
        Dialect::MySql => (scattered.to_owned(), "VARBINARY(32)"),
    };
    let (expires, numbers) =
        (format!("CASE WHEN n < {rows} THEN n ELSE {} END", i64::MAX), counting_to(rows + UNEXPIRED));
    rig.execute(&format!("INSERT INTO messaging_inbox SELECT {mark}, {expires} FROM {numbers}")).await?;
    rig.execute(&format!("CREATE TABLE pin (mark {column}, FOREIGN KEY (mark) REFERENCES messaging_inbox (mark))"))
        .await?;
    rig.execute(&format!("INSERT INTO pin SELECT mark FROM messaging_inbox WHERE expires = {pinned}")).await
}

/// Keeps up the traffic until no mark is left that expired before `time`, and returns how long each burst took.
async fn traffic_until_cleaned<DB: Db>(rig: &Rig<DB>, time: i64) -> Result<Vec<Duration>> {
    let (mut bursts, mut oldest, mut moved) = (Vec::new(), -1, Instant::now());
    while oldest < time {
        bursts.push(burst(rig).await?);
        let now = rig.numbers("SELECT min(expires) FROM messaging_inbox").await?[0];
        if now > oldest {
            (oldest, moved) = (now, Instant::now());
        }
        ensure!(moved.elapsed() < STUCK_AFTER, "the clean-up stopped at mark {oldest}, short of {time}");
    }
    Ok(bursts)
}

async fn burst<DB: Db>(rig: &Rig<DB>) -> Result<Duration> {
    sleep(BETWEEN_BURSTS).await;
    let start = Instant::now();
    rig.bus.publish_many(&vec![note(0); BURST]).await.into_iter().collect::<Result<(), _>>()?;
    rig.settled().await?;
    Ok(start.elapsed())
}

async fn ignore<DB: Db>(_: Note, _: &mut Tx<DB>) -> Result<()> {
    Ok(())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
