//! Storage holds only what is waiting, dead or within retention.

use anyhow::Result;
use test_servers::Tests;

use crate::cases;
use crate::rig::{Db, Rig, keyed, millis, note, record, start};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        dispatched_rows_are_kept_for_their_retention,
        tables_stay_level_under_steady_load,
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
