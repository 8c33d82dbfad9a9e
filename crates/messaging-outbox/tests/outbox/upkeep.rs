//! Storage holds only what is waiting, dead or within retention.

use std::time::{Duration, Instant};

use anyhow::Result;
use messaging_outbox::{Dialect, Tx};
use test_servers::Tests;

use crate::cases;
use crate::rig::{Db, Note, Rig, keyed, many_rows, millis, note, record, start};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        dispatched_rows_are_kept_for_their_retention,
        tables_stay_level_under_steady_load,
        expired_marks_are_cleaned_beside_traffic_without_a_relay,
    );
}

/// A table whose column `n` counts from 0 to just below `rows`.
pub(crate) fn counting_to(rows: i64) -> String {
    let digits = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION ALL ");
    let places = 0..(rows - 1).max(1).ilog10() + 1;
    let sum = places.clone().map(|place| format!("p{place}.d * {}", 10_i64.pow(place))).collect::<Vec<_>>().join(" + ");
    let tables = places.map(|place| format!("({digits}) AS p{place}")).collect::<Vec<_>>().join(", ");
    format!("(SELECT {sum} AS n FROM {tables} WHERE {sum} < {rows}) AS counted")
}

async fn dispatched_rows_are_kept_for_their_retention<DB: Db>() -> Result<()> {
    const HOUR: i64 = 3_600_000_000;
    let rig = Rig::<DB>::with(|options| options.attempts = 1).await?;
    rig.tap.refuse([2]);
    rig.commit_singly([note(1), note(2)]).await?;
    rig.outbox.flush().await?;
    rig.execute("UPDATE messaging_outbox_dead SET died = 1").await?;
    for (hours, left) in [(23, 2), (2, 0)] {
        rig.execute(&format!("UPDATE messaging_outbox SET dispatched = dispatched - {}", hours * HOUR)).await?;
        rig.outbox.run_once().await?;
        assert_eq!(rig.count("messaging_outbox").await?, left);
    }
    assert_eq!((rig.tap.sent(), rig.status().await?.dead.at_least), (vec![1], 1));
    Ok(())
}

async fn tables_stay_level_under_steady_load<DB: Db>() -> Result<()> {
    let rig =
        Rig::<DB>::with(|options| (options.retention, options.inbox_retention) = (millis(100), millis(100))).await?;
    let runtime = rig.runtime(1).task(rig.outbox.relay());
    let _running = start(runtime.subscribe("record", rig.outbox.transactional(record::<DB>))).await?;
    // The load goes on until it has written five times what the tables have ever held at once.
    let (mut handled, mut peak) = (0, 1);
    while handled < 100 || 3 * handled < 5 * peak {
        assert!(handled < 20_000, "the tables have grown to {peak} rows");
        rig.commit_singly((handled..handled + 5).map(|n| keyed(n, n % 3))).await?;
        handled += 5;
        rig.has_rows("effects", handled).await?;
        peak = peak.max(rig.count("messaging_outbox").await? + rig.count("messaging_inbox").await?);
    }
    for table in ["outbox", "outbox_held", "outbox_scheduled", "outbox_dead", "inbox"] {
        rig.has_rows(&format!("messaging_{table}"), 0).await?;
    }
    Ok(())
}

/// With `OUTBOX_TEST_ROWS` set, it prints the handlers' pace.
async fn expired_marks_are_cleaned_beside_traffic_without_a_relay<DB: Db>() -> Result<()> {
    let (rig, rows) = (Rig::<DB>::new().await?, many_rows()?);
    let mark = match DB::DIALECT {
        Dialect::Postgres => "int8send(n)",
        Dialect::Sqlite => "CAST(n AS BLOB)",
        Dialect::MySql => "n",
    };
    rig.execute(&format!("INSERT INTO messaging_inbox SELECT {mark}, n FROM {}", counting_to(rows))).await?;
    let mut running = Vec::new();
    for _ in 0..2 {
        let instance = rig.another().await?;
        running
            .push(start(instance.runtime(1).subscribe("ignore", instance.outbox.transactional(ignore::<DB>))).await?);
    }

    let mut handled = 0;
    let mut handle_some = async || {
        let start = Instant::now();
        rig.bus.publish_many(&vec![note(0); 20]).await.into_iter().collect::<Result<(), _>>()?;
        rig.settled().await?;
        handled += 20;
        anyhow::Ok(start.elapsed())
    };
    let (start, mut during, mut after) = (Instant::now(), Vec::new(), Vec::new());
    while !rig.numbers(&format!("SELECT expires FROM messaging_inbox WHERE expires < {rows} LIMIT 1")).await?.is_empty()
    {
        during.push(handle_some().await?);
    }
    let took = start.elapsed();
    for _ in 0..5 {
        after.push(handle_some().await?);
    }
    assert_eq!(rig.count("messaging_inbox").await?, handled);
    if std::env::var_os("OUTBOX_TEST_ROWS").is_some() {
        let (during, after) = (median(during), median(after));
        println!(
            "{}: {rows} marks went in {took:?}; 20 messages took {during:?} meanwhile, {after:?} after",
            DB::LABEL
        );
    }
    Ok(())
}

async fn ignore<DB: Db>(_: Note, _: &mut Tx<DB>) -> Result<()> {
    Ok(())
}

fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort();
    times.get(times.len() / 2).copied()
}
