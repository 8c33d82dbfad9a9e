//! Instances that are replaced while a message waits in the outbox.

use anyhow::{Result, ensure};
use messaging_core::Timestamp;
use test_servers::{Tests, eventually};
use tokio::time::sleep;

use crate::cases;
use crate::rig::{Db, Place, Rig, keyed, millis, note, record, start};

const LEASE_MILLIS: u64 = 500;

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB: what_a_killed_relay_left_goes_first, a_scheduled_message_outwaits_leases_and_a_restart);
}

async fn leasing<DB: Db>(place: Place) -> Result<Rig<DB>> {
    Rig::at(place, |options| options.lease = Some(millis(LEASE_MILLIS))).await
}

async fn what_a_killed_relay_left_goes_first<DB: Db>() -> Result<()> {
    let place = DB::place().await?;
    let url = place.url.clone();
    // It ends with its executor, in the middle of a send, and so neither finishes that nor gives up its lease.
    let doomed = move || {
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        executor.block_on(async {
            let rig = leasing::<DB>(Place::new(&url, ())).await?;
            rig.execute("DROP TABLE effects").await?;
            std::mem::forget(rig.gate.clone().write_owned().await);
            let relay = rig.lead().await?;
            rig.commit([keyed(1, "a")]).await?;
            eventually("it is sending", async || !rig.tap.calls().is_empty()).await?;
            ensure!(rig.tap.sent().is_empty());
            Ok(relay)
        })
    };
    tokio::task::spawn_blocking(doomed).await??;

    let rig = leasing::<DB>(place).await?;
    let _relay = rig.relay().await?;
    rig.commit([keyed(2, "a")]).await?;
    assert_eq!(rig.tap.has_sent(2).await?[..2], [1, 2]);
    Ok(())
}

async fn a_scheduled_message_outwaits_leases_and_a_restart<DB: Db>() -> Result<()> {
    let rig = leasing::<DB>(DB::place().await?).await?;
    let worker = async || {
        let instance = rig.another().await?;
        let runtime = instance.runtime(1).task(instance.outbox.relay());
        start(runtime.subscribe("record", instance.outbox.transactional(record::<DB>))).await
    };
    let leader = worker().await?;
    rig.until("the first worker relays", |status| status.relay.is_some()).await?;
    let _others = (worker().await?, worker().await?);

    let due = Timestamp::now() + millis(6 * LEASE_MILLIS);
    let mut tx = rig.begin().await?;
    rig.outbox.publish(&mut tx, &note(1)).at(due).await?;
    tx.commit().await?;
    let watch = async {
        // Until it leaves this table, neither a relay nor the transport has it.
        rig.has_rows("messaging_outbox_scheduled", 0).await?;
        ensure!(Timestamp::now() + millis(1) >= due, "it was taken early");
        Ok(())
    };
    let restart = async {
        sleep(millis(2 * LEASE_MILLIS)).await;
        leader.stop().await?;
        worker().await
    };
    let ((), _restarted) = tokio::try_join!(watch, restart)?;

    rig.has_rows("effects", 1).await?;
    rig.outbox.flush().await?;
    rig.settled().await?;
    assert_eq!(rig.effects().await?, [1]);
    Ok(())
}
