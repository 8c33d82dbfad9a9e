//! A transactional handler's effect happens exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::{Context as _, Result, bail};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use messaging_core::{ErrorKind, HandlerError};
use messaging_outbox::{Dialect, Isolation, Tx, TxHandler};
use messaging_ports::DeadFilter;
use messaging_runtime::{Bus, Context, Subscription};
use sqlx::Pool;
use test_servers::{Tests, eventually};
use tokio::sync::Barrier;

use crate::cases;
use crate::rig::{Db, ECHO, Note, POOL, Rig, Wire, keyed, note, record, start};

pub(crate) fn add<DB: Db>(tests: &mut Tests) {
    cases!(tests, DB:
        a_mark_is_of_subscriber_source_and_id,
        failed_attempts_leave_nothing,
        two_copies_at_once_have_one_effect,
        a_redriven_dead_letter_runs_again,
        a_swallowed_error_is_not_acknowledged,
        connections_go_back_to_the_pool_as_they_were,
        conflicts_spend_no_attempts,
        trouble_with_the_inbox_itself_spends_no_attempts,
        handlers_cannot_starve_the_pool_or_the_relay,
        two_for_one_type_are_refused,
        the_test_kit_is_told_of_a_forgotten_relay,
        waiting_for_a_connection_does_not_repeat_slow_work,
    );
    if DB::DIALECT != Dialect::Sqlite {
        cases!(tests, DB: a_deadlock_spends_no_attempts, a_lock_wait_spends_no_attempts, a_statement_that_is_too_slow_does);
    } else {
        cases!(tests, DB: writing_on_the_pool_is_explained, a_dropped_statement_commits_nothing);
    }
}

async fn a_mark_is_of_subscriber_source_and_id<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    let handler = || rig.outbox.transactional(record::<DB>);
    let _running = start(rig.runtime(1).subscribe("one", handler()).subscribe("two", handler())).await?;
    let elsewhere = Bus::builder("elsewhere", rig.connect()).build().await?;
    let long = "i".repeat(250);
    for (n, id) in [(1, "id"), (2, "id"), (3, "ID"), (4, "id "), (5, &format!("{long}a")), (6, &format!("{long}b"))] {
        rig.bus.publish(&keyed(n, "a")).id(id).await?;
    }
    elsewhere.publish(&keyed(7, "a")).id("id").await?;
    rig.settled().await?;
    assert_eq!(rig.numbers("SELECT n FROM effects ORDER BY n").await?, [1, 1, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7]);
    assert_eq!(rig.status().await?.backlog.at_least, 12);
    Ok(())
}

async fn failed_attempts_leave_nothing<DB: Db>() -> Result<()> {
    async fn flaky<DB: Db>(note: Note, tx: &mut Tx<DB>, cx: Context) -> Result<()> {
        record(note.clone(), tx, cx.clone()).await?;
        match (note.n, cx.attempt()) {
            (3, 3) => Ok(()),
            // Unlike `panic!`, this prints nothing.
            (2, _) | (3, 2) => std::panic::resume_unwind(Box::new("a panic")),
            _ => bail!("a failure"),
        }
    }
    let rig = Rig::<DB>::new().await?;
    let _running = start(rig.runtime(3).subscribe("flaky", rig.outbox.transactional(flaky::<DB>))).await?;
    for n in 1..=3 {
        rig.bus.publish(&note(n)).await?;
    }
    rig.settled().await?;
    assert_eq!(rig.tap.sent(), [1, 2, 3], "what a handler publishes goes by way of the outbox");
    rig.outbox.flush().await?;

    assert_eq!((rig.effects().await?, rig.count("messaging_inbox").await?), (vec![3], 1));
    assert_eq!(rig.tap.sent(), [1, 2, 3, ECHO + 3]);
    assert_eq!(rig.tap.envelopes()[3].causation_id(), Some(rig.tap.envelopes()[2].id()));
    assert_eq!(rig.dead_letters().await?.len(), 2);
    Ok(())
}

async fn two_copies_at_once_have_one_effect<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    // With a broker each, both instances are sure to get a copy.
    let instances = [rig.another_on(Wire::default()).await?, rig.another_on(Wire::default()).await?];
    let (together, mut running) = (Arc::new(Barrier::new(2)), Vec::new());
    for instance in &instances {
        let together = together.clone();
        let meet = move |note: Note, _: Context| {
            let together = together.clone();
            async move { anyhow::Ok((together.wait().await, note).1) }
        };
        let handler = instance.outbox.inbox().transactional_after(meet, record::<DB>);
        running.push(start(instance.runtime(1).subscribe("twin", handler)).await?);
    }
    for n in 0..10 {
        for instance in &instances {
            instance.bus.publish(&keyed(n, "a")).id(n.to_string()).await?;
        }
    }
    for instance in &instances {
        instance.settled().await?;
        assert!(instance.dead_letters().await?.is_empty());
    }
    assert!(rig.effects().await?.into_iter().eq(0..10));
    assert_eq!(rig.status().await?.backlog.at_least, 10);
    Ok(())
}

async fn a_redriven_dead_letter_runs_again<DB: Db>() -> Result<()> {
    let rig = Rig::<DB>::new().await?;
    rig.execute("ALTER TABLE effects RENAME TO hidden").await?;
    let _running = start(rig.runtime(1).subscribe("record", rig.outbox.transactional(record::<DB>))).await?;
    rig.bus.publish(&note(1)).await?;
    rig.settled().await?;

    rig.execute("ALTER TABLE hidden RENAME TO effects").await?;
    assert_eq!(rig.bus.transport().admin().context("no admin")?.redrive(&DeadFilter::default()).await?, 1);
    rig.has_rows("effects", 1).await
}

async fn a_swallowed_error_is_not_acknowledged<DB: Db>() -> Result<()> {
    async fn careless<DB: Db>(note: Note, tx: &mut Tx<DB>, cx: Context) -> Result<()> {
        if note.text.is_empty() {
            record(note.clone(), tx, cx).await?;
        }
        let fatal = match DB::DIALECT {
            Dialect::Postgres => "SELECT 1 / 0",
            Dialect::Sqlite => "INSERT OR ROLLBACK INTO effects (n) VALUES (NULL)",
            // A deadlock does just this.
            Dialect::MySql => "ROLLBACK",
        };
        if note.n == 1 {
            _ = DB::run(tx, fatal).await;
            _ = DB::run(tx, "INSERT INTO effects (n) VALUES (-1)").await;
        }
        Ok(())
    }
    let rig = Rig::<DB>::new().await?;
    let _running = start(rig.runtime(2).subscribe("careless", rig.outbox.transactional(careless::<DB>))).await?;
    rig.bus.publish(&keyed(1, "a")).await?;
    rig.bus.publish(&Note { text: "it publishes nothing".into(), ..keyed(1, "a") }).await?;
    rig.bus.publish(&keyed(2, "a")).await?;
    rig.settled().await?;

    let dead = rig.dead_letters().await?;
    let given_up = dead.iter().filter(|dead| dead.reason.detail().contains("given up the handler's transaction"));
    assert_eq!((dead.len(), given_up.count()), (2, 2), "{dead:?}");
    assert_eq!((rig.effects().await?, rig.status().await?.backlog.at_least), (vec![2], 1));
    Ok(())
}

async fn connections_go_back_to_the_pool_as_they_were<DB: Db>() -> Result<()> {
    async fn end_somehow<DB: Db>(note: Note, tx: &mut Tx<DB>) -> Result<()> {
        match note.n {
            0 => return Ok(()),
            1 => bail!("a failure"),
            // As after a deadlock, the rollback of each nested transaction fails, with nobody to read the errors.
            3 if DB::DIALECT == Dialect::MySql => {
                let mut outer = sqlx::Acquire::begin(&mut *tx).await?;
                let mut middle = sqlx::Acquire::begin(&mut outer).await?;
                let mut inner = sqlx::Acquire::begin(&mut middle).await?;
                DB::run(&mut inner, "ROLLBACK").await?;
            }
            // The statement is sent, and its error is left unread.
            _ => _ = DB::run(tx, "SELECT n FROM nowhere").now_or_never(),
        }
        bail!("a failure in the middle of a statement")
    }
    let rig = Rig::<DB>::new().await?;
    let _running = start(rig.runtime(1).subscribe("ends", rig.outbox.transactional(end_somehow::<DB>))).await?;
    let onlooker = rig.another().await?;
    for n in 0..4 {
        rig.bus.publish(&note(n)).await?;
        rig.settled().await?;
        for mut connection in try_join_all((0..POOL).map(|_| rig.outbox.pool().acquire())).await? {
            DB::run(&mut connection, "INSERT INTO effects (n) VALUES (0)").await?;
        }
        assert_eq!(onlooker.count("effects").await?, (n + 1) * i64::from(POOL), "after ending {n}");
    }
    Ok(())
}

async fn waiting_for_a_connection_does_not_repeat_slow_work<DB: Db>() -> Result<()> {
    // The first ones keep every connection for longer than a handler without slow work would wait.
    async fn write<DB: Db>(turn: u32, _: &mut Tx<DB>) -> Result<()> {
        if turn < if DB::DIALECT == Dialect::Sqlite { 1 } else { (POOL * 3).div_ceil(4) } {
            tokio::time::sleep(std::time::Duration::from_secs(4)).await;
        }
        Ok(())
    }
    let (rig, calls) = (Rig::<DB>::new().await?, Arc::<AtomicU32>::default());
    let counter = calls.clone();
    let prepare = move |_: Note, _: Context| std::future::ready(anyhow::Ok(counter.fetch_add(1, SeqCst)));
    let handler = rig.outbox.inbox().transactional_after(prepare, write::<DB>);
    let _running = start(rig.runtime(1).subscribe("patient", handler)).await?;
    rig.bus.publish_many(&(0..12).map(note).collect::<Vec<_>>()).await;
    rig.settled().await?;
    assert_eq!((calls.load(SeqCst), rig.count("messaging_inbox").await?), (12, 12));
    Ok(())
}

/// Runs two statements. Its first two calls wait for each other in between, where there can be two at once.
struct Clash {
    statements: fn(i64) -> [String; 2],
    calls: Arc<AtomicU32>,
    together: Barrier,
}

impl<'a, DB: Db> TxHandler<'a, Note, (), DB, Context, ()> for Clash {
    fn handle(&'a self, note: Note, tx: &'a mut Tx<DB>, _: Context) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(async move {
            let [first, second] = (self.statements)(note.n);
            DB::run(tx, first).await?;
            if self.calls.fetch_add(1, SeqCst) < 2 && DB::DIALECT != Dialect::Sqlite {
                self.together.wait().await;
            }
            Ok(DB::run(tx, second).await?)
        })
    }
}

/// Returns the two counters, and how many calls two messages took.
async fn clash<DB: Db>(level: Isolation, statements: fn(i64) -> [String; 2]) -> Result<(Vec<i64>, u32)> {
    let (rig, calls) = (Rig::<DB>::new().await?, Arc::<AtomicU32>::default());
    rig.execute("INSERT INTO effects (seq, n) VALUES (1, 0), (2, 0)").await?;
    let handler = Clash { statements, calls: calls.clone(), together: Barrier::new(2) };
    let _running =
        start(rig.runtime(1).subscribe("clash", rig.outbox.inbox().isolation(level).transactional(handler))).await?;
    rig.bus.publish(&note(1)).await?;
    rig.bus.publish(&note(2)).await?;
    rig.settled().await?;
    assert!(rig.dead_letters().await?.is_empty());
    Ok((rig.effects().await?, calls.load(SeqCst)))
}

fn raise(counter: i64) -> String {
    format!("UPDATE effects SET n = n + 1 WHERE seq = {counter}")
}

async fn conflicts_spend_no_attempts<DB: Db>() -> Result<()> {
    // Only at this level do the two conflict.
    let (counters, calls) =
        clash::<DB>(Isolation::Serializable, |n| ["SELECT n FROM effects".into(), raise(n)]).await?;
    assert_eq!((counters, calls > 2), (vec![1, 1], DB::DIALECT != Dialect::Sqlite));
    Ok(())
}

async fn a_deadlock_spends_no_attempts<DB: Db>() -> Result<()> {
    let (counters, calls) = clash::<DB>(Isolation::ReadCommitted, |n| [raise(n), raise(3 - n)]).await?;
    assert_eq!((counters, calls > 2), (vec![2, 2], true));
    Ok(())
}

async fn a_lock_wait_spends_no_attempts<DB: Db>() -> Result<()> {
    let (rig, calls) = (Rig::<DB>::new().await?, Arc::<AtomicU32>::default());
    let mut locker = rig.outbox.pool().acquire().await?.detach();
    let lock = if DB::DIALECT == Dialect::Postgres { "BEGIN; LOCK TABLE effects" } else { "LOCK TABLES effects WRITE" };
    DB::run(&mut locker, lock).await?;
    let statements = |_| ["SELECT 1".into(), "INSERT INTO effects (n) VALUES (1)".into()];
    let handler = Clash { statements, calls: calls.clone(), together: Barrier::new(1) };
    let _running = start(rig.runtime(1).subscribe("waits", rig.outbox.transactional(handler))).await?;
    rig.bus.publish(&note(1)).await?;
    eventually("the wait ends, and the handler runs again", async || calls.load(SeqCst) > 1).await?;
    drop(locker);
    rig.has_rows("effects", 1).await
}

async fn the_test_kit_is_told_of_a_forgotten_relay<DB: Db>() -> Result<()> {
    use messaging_runtime::Task;

    let rig = Rig::<DB>::new().await?;
    let monitor = rig.outbox.monitor();
    assert!(monitor.is_idle().await?);
    rig.commit([note(1)]).await?;
    assert!(monitor.is_idle().await.is_err_and(|error| error.message().contains("`.task(outbox.relay())`")));
    let relay = rig.outbox.relay();
    assert!(monitor.is_idle().await? && !relay.is_idle().await?);
    Ok(())
}

async fn a_dropped_statement_commits_nothing<DB: Db>() -> Result<()> {
    async fn hasty<DB: Db>(note: Note, tx: &mut Tx<DB>) -> Result<()> {
        let slowly = |value| {
            format!(
                "WITH RECURSIVE c (x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c WHERE x < 200000) \
                 INSERT OR ROLLBACK INTO effects (n) SELECT {value} FROM (SELECT max(x) AS x FROM c)"
            )
        };
        if note.n == 1 {
            // It rolls everything back only after the handler has returned.
            let mut nested = sqlx::Acquire::begin(&mut *tx).await?;
            _ = DB::run(&mut nested, slowly("nullif(x, x)")).now_or_never();
            return Ok(());
        }
        _ = DB::run(tx, slowly("nullif(x, x)")).await;
        _ = DB::run(tx, slowly("x")).now_or_never();
        bail!("a failure")
    }
    let rig = Rig::<DB>::new().await?;
    let _running = start(rig.runtime(1).subscribe("hasty", rig.outbox.transactional(hasty::<DB>))).await?;
    rig.bus.publish_many(&[note(1), note(2)]).await;
    rig.settled().await?;
    // This waits for the write lock, and so for whatever still runs.
    rig.execute("INSERT INTO effects (n) VALUES (0)").await?;
    assert_eq!((rig.dead_letters().await?.len(), rig.effects().await?), (2, vec![0]));
    Ok(())
}

async fn writing_on_the_pool_is_explained<DB: Db>() -> Result<()> {
    async fn stray<DB: Db>(_: Note, _: &mut Tx<DB>, cx: Context<Pool<DB>>) -> sqlx::Result<()> {
        let mut other = cx.state().acquire().await?.detach();
        DB::run(&mut other, "PRAGMA busy_timeout = 1; INSERT INTO effects (n) VALUES (1)").await
    }
    let rig = Rig::<DB>::new().await?;
    let runtime = rig.runtime(1).state(rig.outbox.pool().clone());
    let runtime = runtime.subscribe("stray", rig.outbox.transactional(stray::<DB>)).build().await?;
    let handle = runtime.handle();
    rig.bus.publish(&note(1)).await?;
    let explained = async || format!("{:?}", handle.health()).contains("not on the pool");
    runtime.run_until(eventually("health gives the cause", explained)).await??;
    assert!(rig.dead_letters().await?.is_empty());
    Ok(())
}

async fn a_statement_that_is_too_slow_does<DB: Db>() -> Result<()> {
    async fn slow<DB: Db>(_: Note, tx: &mut Tx<DB>) -> sqlx::Result<()> {
        if DB::DIALECT == Dialect::Postgres {
            return DB::run(tx, "SET LOCAL statement_timeout = 10; SELECT pg_sleep(30)").await;
        }
        DB::run(tx, "SET STATEMENT max_statement_time = 0.01 FOR SELECT sum(seq % 7) FROM seq_1_to_10000000000").await
    }
    let rig = Rig::<DB>::new().await?;
    let _running = start(rig.runtime(1).subscribe("slow", rig.outbox.transactional(slow::<DB>))).await?;
    rig.bus.publish(&note(1)).await?;
    rig.settled().await?;
    let dead = rig.dead_letters().await?;
    assert!(dead.len() == 1 && dead[0].reason.detail().contains("statement"), "{dead:?}");
    Ok(())
}

async fn trouble_with_the_inbox_itself_spends_no_attempts<DB: Db>() -> Result<()> {
    let (rig, calls) = (Rig::<DB>::new().await?, Arc::<AtomicU32>::default());
    rig.execute("ALTER TABLE messaging_inbox RENAME TO hidden").await?;
    let counted = calls.clone();
    let inbox = rig.outbox.inbox().on_begin(move |_, _| {
        counted.fetch_add(1, SeqCst);
        Box::pin(async { Ok(()) })
    });
    let _running = start(rig.runtime(1).subscribe("record", inbox.transactional(record::<DB>))).await?;
    rig.bus.publish(&note(1)).await?;
    eventually("it is tried again", async || calls.load(SeqCst) > 1).await?;
    rig.execute("ALTER TABLE hidden RENAME TO messaging_inbox").await?;
    rig.has_rows("effects", 1).await
}

/// Asks for a second connection while it holds one.
struct Greedy<DB: Db> {
    pool: Pool<DB>,
    running: Arc<AtomicU32>,
    most: Arc<AtomicU32>,
}

impl<'a, DB: Db> TxHandler<'a, Note, (), DB, Context, ()> for Greedy<DB> {
    fn handle(&'a self, note: Note, tx: &'a mut Tx<DB>, cx: Context) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(async move {
            self.most.fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
            let second = self.pool.acquire().await.map(drop);
            self.running.fetch_sub(1, SeqCst);
            second?;
            Ok(record(note, tx, cx).await?)
        })
    }
}

async fn handlers_cannot_starve_the_pool_or_the_relay<DB: Db>() -> Result<()> {
    let (rig, running, most) = (Rig::<DB>::new().await?, Arc::default(), Arc::<AtomicU32>::default());
    let mut runtime = rig.runtime(1).task(rig.outbox.relay());
    for name in ["one", "two", "three"] {
        let greedy = Greedy { pool: rig.outbox.pool().clone(), running: Arc::clone(&running), most: most.clone() };
        runtime = runtime.subscription(Subscription::new(name).on(rig.outbox.transactional(greedy)).concurrency(500));
    }
    let _running = start(runtime).await?;
    rig.commit((0..40).map(note)).await?;
    rig.tap.has_sent(40 + 3 * 40).await?;
    assert!(most.load(SeqCst) < POOL);
    Ok(())
}

async fn two_for_one_type_are_refused<DB: Db>() -> Result<()> {
    async fn other<DB: Db>(_: Note, _: &mut Tx<DB>) -> Result<()> {
        Ok(())
    }
    let rig = Rig::<DB>::new().await?;
    let both = Subscription::new("both").on(rig.outbox.transactional(record::<DB>));
    let both = both.on(rig.outbox.transactional(other::<DB>));
    let error = rig.runtime(1).subscription(both).build().await.err().context("it was built")?;
    assert!(error.kind() != ErrorKind::Storage && error.message().contains("transactional"), "{error}");
    Ok(())
}
