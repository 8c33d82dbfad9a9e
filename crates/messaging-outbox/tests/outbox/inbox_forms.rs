//! Batches, requests, hooks and slow work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::{Result, ensure};
use messaging_core::Message;
use messaging_outbox::Tx;
use messaging_runtime::{Context, Scope};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use test_servers::Tests;

use crate::cases;
use crate::rig::{Db, ECHO, Echo, HOUR, Note, Rig, millis, note, record, start};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        a_batch_shares_one_commit_and_leaves_out_repeats,
        a_bad_message_does_not_take_its_batch_along,
        a_reply_goes_through_the_outbox,
        a_hook_runs_first_in_the_transaction,
        slow_work_runs_before_the_transaction_with_a_stable_key,
    );
}

async fn record_all<DB: Db>(notes: Vec<(Note, Context)>, tx: &mut Tx<DB>) -> Result<()> {
    for (note, cx) in notes {
        ensure!(note.n != 13, "unlucky");
        record(note, tx, cx).await?;
    }
    Ok(())
}

async fn a_batch_shares_one_commit_and_leaves_out_repeats<DB: Db>() -> Result<()> {
    let (rig, transactions) = (Rig::<DB>::new().await?, Arc::<AtomicU32>::default());
    let counted = transactions.clone();
    let inbox = rig.outbox.inbox().on_begin(move |_, _| {
        counted.fetch_add(1, SeqCst);
        Box::pin(async { Ok(()) })
    });
    let _running =
        start(rig.runtime(1).subscribe("batch", inbox.transactional_batch(4, HOUR, record_all::<DB>))).await?;
    for batch in [[1, 2, 3, 4], [3, 5, 5, 6]] {
        for n in batch {
            rig.bus.publish(&note(n)).id(n.to_string()).await?;
        }
        rig.settled().await?;
    }
    assert_eq!(rig.numbers("SELECT n FROM effects ORDER BY n").await?, [1, 2, 3, 4, 5, 6]);
    assert_eq!(transactions.load(SeqCst), 2);
    assert_eq!((rig.count("messaging_outbox").await?, rig.status().await?.backlog.at_least), (2, 6));
    Ok(())
}

async fn a_bad_message_does_not_take_its_batch_along<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let handler = rig.outbox.inbox().transactional_batch(4, millis(500), record_all::<DB>);
    let _running = start(rig.runtime(2).subscribe("batch", handler)).await?;
    rig.bus.publish_many(&[11, 12, 13, 14].map(note)).await.into_iter().collect::<Result<(), _>>()?;
    rig.settled().await?;
    assert_eq!(rig.numbers("SELECT n FROM effects ORDER BY n").await?, [11, 12, 14]);
    assert_eq!((rig.dead_letters().await?.len(), rig.status().await?.backlog.at_least), (1, 3));
    Ok(())
}

async fn a_reply_goes_through_the_outbox<DB: Db>() -> Result<()> {
    #[derive(Deserialize, Message, Serialize)]
    #[message(reply = Echo)]
    struct Ask {
        n: i64,
    }
    async fn answer<DB: Db>(ask: Ask, _: &mut Tx<DB>) -> Result<Echo> {
        Ok(Echo { n: ask.n + 1 })
    }
    let rig = Rig::<DB>::new().await?;
    let _running = start(rig.runtime(1).subscribe("answer", rig.outbox.transactional(answer::<DB>))).await?;
    let relay_late = async {
        rig.has_rows("messaging_outbox", 1).await?;
        rig.settled().await?;
        assert_eq!(rig.tap.sent(), [1]);
        anyhow::Ok(rig.outbox.flush().await?)
    };
    let (reply, ()) = tokio::try_join!(async { Ok(rig.bus.request(&Ask { n: 1 }).await?) }, relay_late)?;
    assert_eq!((reply.n, rig.tap.sent()), (2, vec![1, 2]));
    Ok(())
}

async fn a_hook_runs_first_in_the_transaction<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let inbox = rig.outbox.inbox().on_begin(|tx, deliveries| {
        Box::pin(async move {
            let tenant: i64 = deliveries[0].envelope().tenant().ok_or("no tenant")?.parse()?;
            Ok(DB::run(tx, format!("INSERT INTO effects (n) VALUES ({tenant})")).await?)
        })
    });
    let _running = start(rig.runtime(1).subscribe("hooked", inbox.transactional(record::<DB>))).await?;
    rig.bus.publish(&note(1)).await?;
    for _ in 0..2 {
        Scope::new().with_tenant("77").run(rig.bus.publish(&note(2)).id("same").into_future()).await?;
    }
    rig.settled().await?;
    assert_eq!((rig.effects().await?, rig.dead_letters().await?.len()), (vec![77, 2], 1));
    Ok(())
}

async fn slow_work_runs_before_the_transaction_with_a_stable_key<DB: Db>() -> Result<()> {
    async fn fail_once<DB: Db>(note: Note, tx: &mut Tx<DB>, cx: Context) -> Result<()> {
        ensure!(cx.attempt() > 1, "not yet");
        record(note, tx, cx).await
    }
    let (rig, keys) = (Rig::<DB>::new().await?, Arc::new(Mutex::new(Vec::new())));
    let (seen, pool) = (keys.clone(), rig.outbox.pool().clone());
    let charge = move |note: Note, cx: Context| {
        seen.lock().push(cx.idempotency_key());
        let pool = pool.clone();
        async move {
            // On SQLite this would wait for ever if the handler's transaction were open.
            pool.begin_with(DB::BEGIN).await?.rollback().await?;
            cx.publish(&Echo { n: 5 })?;
            anyhow::Ok(Note { n: note.n * 10, ..note })
        }
    };
    let handler = rig.outbox.inbox().transactional_after(charge, fail_once::<DB>);
    let _running = start(rig.runtime(2).subscribe("charge", handler)).await?;
    for _ in 0..2 {
        rig.bus.publish(&note(1)).id("same").await?;
        rig.settled().await?;
    }
    rig.outbox.flush().await?;

    assert_eq!((rig.effects().await?, rig.tap.sent()), (vec![10], vec![1, 1, 5, ECHO + 10]));
    let keys = keys.lock();
    assert!(keys.len() == 2 && keys[0] == keys[1], "{keys:?}");
    Ok(())
}
