//! No message, host or clean-up holds the others up without end.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::{Result, bail};
use futures::future::{BoxFuture, try_join_all};
use messaging_core::HandlerError;
use messaging_db::Namespace;
use messaging_outbox::extend::{Arg, Statement};
use messaging_outbox::{Dialect, Tx, TxHandler};
use messaging_runtime::{Context, Subscription};
use sqlx::Connection;
use test_servers::{Proxy, Tests, eventually};

use crate::cases;
use crate::rig::{Db, Note, POOL, Place, Rig, keyed, millis, note, record, start};
use crate::upkeep::counting_to;

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB: one_pass_of_the_relay_cleans_a_bounded_amount_oldest_first);
    if DB::DIALECT != Dialect::Sqlite {
        cases!(tests, DB:
            a_statement_that_is_too_large_spends_attempts,
            a_message_that_always_breaks_the_connection_spends_attempts_in_the_end,
            an_outage_of_another_database_never_does,
            a_host_that_vanishes_loses_its_locks,
            a_connection_gets_its_own_limits_back,
        );
    }
}

async fn one_pass_of_the_relay_cleans_a_bounded_amount_oldest_first<DB: Db>() -> Result<()> {
    let (rig, counted) = (Rig::<DB>::new().await?, counting_to(10_300));
    let bytes = match DB::DIALECT {
        Dialect::Postgres => "int8send(n)",
        Dialect::Sqlite => "CAST(n AS BLOB)",
        Dialect::MySql => "n",
    };
    let rows = "messaging_outbox (dispatched, created, line, messages, bytes, destination, body)";
    rig.execute(&format!("INSERT INTO {rows} SELECT n + 1, 0, 0, 1, 1, '', {bytes} FROM {counted}")).await?;
    rig.execute(&format!("INSERT INTO messaging_inbox SELECT {bytes}, n + 1 FROM {counted} WHERE n < 10100")).await?;
    rig.commit([note(1)]).await?;

    rig.outbox.run_once().await?;
    assert_eq!(rig.tap.sent(), [1]);
    assert_eq!((rig.count("messaging_outbox").await?, rig.count("messaging_inbox").await?), (301, 100));
    assert_eq!(rig.numbers("SELECT min(dispatched) FROM messaging_outbox").await?, [10_001]);
    assert_eq!(rig.numbers("SELECT min(expires) FROM messaging_inbox").await?, [10_001]);
    rig.outbox.run_once().await?;
    assert_eq!((rig.count("messaging_outbox").await?, rig.count("messaging_inbox").await?), (1, 0));
    Ok(())
}

/// Gives the handler two messages of one key. The first must die, with the reason that is returned.
async fn first_dies<DB: Db, Form>(handler: impl for<'a> TxHandler<'a, Note, (), DB, Context, Form>) -> Result<String> {
    let rig = Rig::<DB>::new().await?;
    let _running = start(rig.runtime(1).subscribe("work", rig.outbox.transactional(handler))).await?;
    for n in 1..=2 {
        rig.bus.publish(&keyed(n, "a")).await?;
    }
    rig.settled().await?;
    let dead = rig.dead_letters().await?;
    assert_eq!((dead.len(), rig.effects().await?), (1, vec![2]));
    Ok(dead[0].reason.detail().to_owned())
}

async fn a_statement_that_is_too_large_spends_attempts<DB: Db>() -> Result<()> {
    async fn large<DB: Db>(note: Note, tx: &mut Tx<DB>, cx: Context) -> Result<()> {
        if note.n == 1 {
            let select = Statement::once(&Namespace::new(DB::DIALECT, "a", None)?, "SELECT length(?)");
            if DB::DIALECT == Dialect::Postgres {
                let too_many = vec![Arg::Int(0); 1 << 16];
                select.change::<DB>(tx, &too_many).await?;
            } else {
                let largest = DB::numbers(tx, "SELECT CAST(@@max_allowed_packet AS SIGNED)").await?[0];
                let too_long = vec![0; 2 * usize::try_from(largest)?];
                select.change::<DB>(tx, &[Arg::Bytes(&too_long)]).await?;
            }
        }
        record(note, tx, cx).await
    }
    let reason = first_dies::<DB, _>(large::<DB>).await?;
    assert!(
        ["too many arguments", "max_allowed_packet", "too large"].iter().any(|why| reason.contains(why)),
        "{reason}"
    );
    Ok(())
}

async fn a_message_that_always_breaks_the_connection_spends_attempts_in_the_end<DB: Db>() -> Result<()> {
    async fn hang_up<DB: Db>(note: Note, tx: &mut Tx<DB>, cx: Context) -> Result<()> {
        if note.n == 1 {
            let postgres = DB::DIALECT == Dialect::Postgres;
            DB::run(
                tx,
                if postgres { "SELECT pg_terminate_backend(pg_backend_pid())" } else { "KILL connection_id()" },
            )
            .await?;
        }
        record(note, tx, cx).await
    }
    let reason = first_dies::<DB, _>(hang_up::<DB>).await?;
    assert!(reason.contains("breaks each time"), "{reason}");
    Ok(())
}

async fn an_outage_of_another_database_never_does<DB: Db>() -> Result<()> {
    async fn ask_elsewhere<DB: Db>(calls: u32, tx: &mut Tx<DB>, cx: Context) -> Result<()> {
        if calls < 5 {
            return Err(sqlx::Error::Io(io::Error::from(ErrorKind::ConnectionReset)).into());
        }
        record(note(1), tx, cx).await
    }
    let (rig, calls) = (Rig::<DB>::new().await?, AtomicU32::new(0));
    let count = move |_: Note, _: Context| std::future::ready(anyhow::Ok(calls.fetch_add(1, SeqCst)));
    let handler = rig.outbox.inbox().transactional_after(count, ask_elsewhere::<DB>);
    let _running = start(rig.runtime(1).subscribe("work", handler)).await?;
    rig.bus.publish(&note(1)).await?;
    rig.settled().await?;
    assert_eq!((rig.dead_letters().await?.len(), rig.effects().await?), (0, vec![1]));
    Ok(())
}

/// Locks a row, and is never heard of again.
struct Vanish(Arc<Proxy>, tokio::sync::mpsc::UnboundedSender<()>);

impl<'a, DB: Db> TxHandler<'a, Note, (), DB, Context, ()> for Vanish {
    fn handle(&'a self, _: Note, tx: &'a mut Tx<DB>, _: Context) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(async move {
            DB::run(tx, "UPDATE effects SET n = n + 10").await?;
            self.0.stall();
            Ok(self.1.send(())?)
        })
    }
}

async fn a_host_that_vanishes_loses_its_locks<DB: Db>() -> Result<()> {
    let place = DB::place().await?;
    let proxy = Arc::new(Proxy::start(&place.url).await?);
    let rig = Rig::<DB>::at(Place::new(proxy.url(), ()), |_| ()).await?;
    rig.execute("INSERT INTO effects (n) VALUES (0)").await?;
    let (tell, mut vanished) = tokio::sync::mpsc::unbounded_channel();
    let subscription = Subscription::new("work").on(rig.outbox.transactional(Vanish(proxy.clone(), tell)));
    let _running = start(rig.runtime(100).subscription(subscription.handler_timeout(millis(2000)))).await?;
    rig.bus.publish(&note(1)).await?;
    vanished.recv().await;

    let mut other = DB::Connection::connect(&place.url).await?;
    eventually("the row is free", async || DB::run(&mut other, "UPDATE effects SET n = n + 1").await.is_ok()).await?;
    assert_eq!(DB::numbers(&mut other, "SELECT n FROM effects").await?, [1]);
    Ok(())
}

async fn a_connection_gets_its_own_limits_back<DB: Db>() -> Result<()> {
    async fn end_somehow<DB: Db>(note: Note, _: &mut Tx<DB>) -> Result<()> {
        if note.n == 0 { Ok(()) } else { bail!("a failure") }
    }
    let limits = match DB::DIALECT {
        Dialect::Postgres => "SELECT setting::bigint FROM pg_settings WHERE name LIKE '%timeout' ORDER BY name",
        _ => "SELECT CAST(@@lock_wait_timeout + 7 * @@innodb_lock_wait_timeout + 49 * @@wait_timeout AS SIGNED)",
    };
    let rig = Rig::<DB>::new().await?;
    let before = rig.numbers(limits).await?;
    let _running = start(rig.runtime(1).subscribe("ends", rig.outbox.transactional(end_somehow::<DB>))).await?;
    for n in 0..2 {
        rig.bus.publish(&note(n)).await?;
        rig.settled().await?;
        for mut connection in try_join_all((0..POOL).map(|_| rig.outbox.pool().acquire())).await? {
            assert_eq!(DB::numbers(&mut connection, limits).await?, before, "after ending {n}");
        }
    }
    Ok(())
}
