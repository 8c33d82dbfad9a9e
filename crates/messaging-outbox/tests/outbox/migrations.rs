//! Making the tables.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use messaging_core::ErrorKind;
use messaging_outbox::{Dialect, Outbox, OutboxAdmin, OutboxOptions, Setup};
use messaging_runtime::Bus;
use sqlx::Pool;
use test_servers::Tests;

use crate::cases;
use crate::rig::{Db, Rig, Wire, note};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        ours_and_the_applications_run_in_either_order,
        many_instances_start_at_once,
        the_printed_script_makes_working_tables,
        later_tables_are_used_until_they_ask_for_later_code,
    );
}

async fn ours_and_the_applications_run_in_either_order<DB: Db>() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("1_orders.sql"), "CREATE TABLE orders (id BIGINT PRIMARY KEY);")?;
    for ours_first in [true, false] {
        let place = DB::place().await?;
        let pool = Pool::<DB>::connect(&place.url).await?;
        for ours in [ours_first, !ours_first].repeat(2) {
            if ours {
                OutboxAdmin::migrate(pool.clone(), &OutboxOptions::default()).await?.status().await?;
            } else {
                DB::migrate(&pool, folder.path()).await?;
            }
        }
        assert_eq!(DB::numbers(&mut *pool.acquire().await?, "SELECT version FROM _sqlx_migrations").await?, [1]);
    }
    Ok(())
}

async fn many_instances_start_at_once<DB: Db>() -> Result<()> {
    let place = DB::place().await?;
    let pools = try_join_all((0..6).map(|_| Pool::<DB>::connect(&place.url))).await?;
    let options = OutboxOptions::default();
    try_join_all(pools.into_iter().map(|pool| OutboxAdmin::migrate(pool, &options))).await?;
    Ok(())
}

async fn the_printed_script_makes_working_tables<DB: Db>() -> Result<()> {
    let (place, wire, mut options) = (DB::place().await?, Wire::default(), OutboxOptions::default());
    (options.setup, options.table_prefix) = (Setup::Check, "bus_".into());
    options.schema = (DB::DIALECT == Dialect::Postgres).then(|| "order".into());
    let (pool, bus) = (Pool::<DB>::connect(&place.url).await?, Bus::builder("app", wire.connect()).build().await?);
    let missing = Outbox::open_with(pool.clone(), &bus, options.clone()).await.err().context("it opened")?;
    assert!(missing.message().contains("apply the migrations"), "{missing}");
    assert!(OutboxAdmin::open(pool.clone(), &options).await.is_err());

    DB::run(&mut *pool.acquire().await?, OutboxAdmin::migration_script(DB::DIALECT, &options, 0)?).await?;
    // There is nothing to do from the latest version, and so nothing to fail.
    DB::run(&mut *pool.acquire().await?, OutboxAdmin::migration_script(DB::DIALECT, &options, 1)?).await?;
    let outbox = Outbox::open_with(pool.clone(), &bus, options).await?;
    let mut tx = pool.begin().await?;
    outbox.publish(&mut tx, &note(1)).await?;
    outbox.commit(tx).await?;
    outbox.flush().await?;
    assert_eq!(wire.tap.sent(), [1]);
    Ok(())
}

async fn later_tables_are_used_until_they_ask_for_later_code<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let _relay = rig.lead().await?;
    rig.commit([note(1)]).await?;
    rig.outbox.flush().await?;
    rig.execute("ALTER TABLE messaging_outbox ADD COLUMN later BIGINT").await?;
    rig.execute("INSERT INTO messaging_outbox_migrations VALUES (1000, 1)").await?;
    rig.another().await?.commit([note(2)]).await?;
    assert_eq!(rig.tap.has_sent(2).await?, [1, 2]);

    rig.execute("INSERT INTO messaging_outbox_migrations VALUES (1001, 1001)").await?;
    let refused = Outbox::open(rig.outbox.pool().clone(), &rig.bus).await.err().context("it opened")?;
    assert!(refused.kind() == ErrorKind::InvalidConfiguration && refused.message().contains("upgrade this program"));
    Ok(())
}
