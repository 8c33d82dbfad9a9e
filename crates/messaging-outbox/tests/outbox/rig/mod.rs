//! A database, a transport and an outbox for one test.

mod db;
mod wire;

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use messaging_core::{Contract, Message};
use messaging_outbox::{Outbox, OutboxOptions, OutboxStatus, Tx};
use messaging_ports::{DeadFilter, DeadLetter};
use messaging_runtime::{Bus, Context, RetryPolicy, Runtime, RuntimeBuilder, RuntimeHandle, RuntimeOptions};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sqlx::pool::PoolOptions;
use test_servers::eventually;
use tokio::sync::{RwLock, oneshot};
use tokio::task::JoinHandle;

pub(crate) use self::db::{Db, Place};
pub(crate) use self::wire::{LARGEST_MESSAGE, Tap, Wire};

pub(crate) const POOL: u32 = 4;
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, Deserialize, Message, Serialize)]
#[message(identity = "urn:message:test:note")]
pub(crate) struct Note {
    pub(crate) n: i64,
    #[message(key)]
    pub(crate) key: Option<String>,
    pub(crate) text: String,
}

/// What [`record`] publishes.
#[derive(Debug, Deserialize, Message, Serialize)]
#[message(identity = "urn:message:test:echo")]
pub(crate) struct Echo {
    #[message(subject)]
    pub(crate) n: i64,
}

pub(crate) fn note(n: i64) -> Note {
    Note { n, ..Note::default() }
}

pub(crate) fn keyed(n: i64, key: impl ToString) -> Note {
    Note { key: Some(key.to_string()), ..note(n) }
}

pub(crate) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How many rows the tests of large tables make.
pub(crate) fn many_rows() -> Result<i64> {
    Ok(std::env::var("OUTBOX_TEST_ROWS").map_or(Ok(10_000), |rows| rows.parse())?)
}

pub(crate) fn effects_table<DB: Db>() -> String {
    format!("CREATE TABLE effects (seq {}, n BIGINT NOT NULL)", DB::SERIAL)
}

/// A transactional handler that writes a row and publishes an [`Echo`] of a thousand million more.
pub(crate) async fn record<DB: Db>(note: Note, tx: &mut Tx<DB>, cx: Context) -> Result<()> {
    DB::run(tx, format!("INSERT INTO effects (n) VALUES ({})", note.n)).await?;
    cx.publish(&Echo { n: note.n + ECHO })?;
    Ok(())
}
pub(crate) const ECHO: i64 = 1_000_000_000;

/// It dereferences to its first instance.
pub(crate) struct Rig<DB: Db> {
    first: Instance<DB>,
    wire: Wire,
    pub(crate) tap: Arc<Tap>,
    pub(crate) place: Place,
}

impl<DB: Db> Rig<DB> {
    pub(crate) async fn new() -> Result<Self> {
        Self::with(|_| ()).await
    }

    pub(crate) async fn with(change: impl FnOnce(&mut OutboxOptions)) -> Result<Self> {
        Self::at(DB::place().await?, change).await
    }

    pub(crate) async fn at(place: Place, change: impl FnOnce(&mut OutboxOptions)) -> Result<Self> {
        let mut options = OutboxOptions::default();
        (options.retry_delay, options.max_retry_delay) = (millis(10), millis(40));
        change(&mut options);
        let wire = Wire::default();
        let first = Instance::open(&place.url, wire.connect(), options).await?;
        first.execute(&effects_table::<DB>()).await?;
        Ok(Self { first, tap: wire.tap.clone(), wire, place })
    }

    /// Another instance of the service, with a pool and a connection to the broker of its own.
    pub(crate) async fn another(&self) -> Result<Instance<DB>> {
        self.another_on(self.connect()).await
    }

    pub(crate) async fn another_on(&self, wire: Wire) -> Result<Instance<DB>> {
        Instance::open(&self.place.url, wire, self.outbox.options().clone()).await
    }

    pub(crate) fn connect(&self) -> Wire {
        self.wire.connect()
    }
}

impl<DB: Db> Deref for Rig<DB> {
    type Target = Instance<DB>;

    fn deref(&self) -> &Instance<DB> {
        &self.first
    }
}

pub(crate) struct Instance<DB: Db> {
    pub(crate) bus: Bus,
    pub(crate) outbox: Outbox<DB>,
    pub(crate) gate: Arc<RwLock<()>>,
}

impl<DB: Db> Instance<DB> {
    async fn open(url: &str, wire: Wire, options: OutboxOptions) -> Result<Self> {
        let gate = wire.gate.clone();
        let bus = Bus::builder("app", wire).message(Contract::<Note>::new()).message(Contract::<Echo>::new());
        let bus = bus.build().await?;
        let pool = PoolOptions::<DB>::new().max_connections(POOL).connect(url).await?;
        Ok(Self { outbox: Outbox::open_with(pool, &bus, options).await?, bus, gate })
    }

    pub(crate) async fn begin(&self) -> Result<Tx<DB>> {
        Ok(self.outbox.pool().begin_with(DB::BEGIN).await?)
    }

    /// Publishes in one call and one transaction.
    pub(crate) async fn commit(&self, notes: impl IntoIterator<Item = Note>) -> Result<()> {
        let (notes, mut tx) = (Vec::from_iter(notes), self.begin().await?);
        self.outbox.publish_many(&mut tx, &notes).await?;
        Ok(tx.commit().await?)
    }

    /// Publishes in one transaction, with a row for each.
    pub(crate) async fn commit_singly(&self, notes: impl IntoIterator<Item = Note>) -> Result<()> {
        let mut tx = self.begin().await?;
        for note in notes {
            self.outbox.publish(&mut tx, &note).await?;
        }
        Ok(tx.commit().await?)
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        Ok(DB::run(&mut *self.outbox.pool().acquire().await?, sql).await?)
    }

    pub(crate) async fn numbers(&self, sql: &str) -> Result<Vec<i64>> {
        Ok(DB::numbers(&mut *self.outbox.pool().acquire().await?, sql).await?)
    }

    pub(crate) async fn count(&self, rows: &str) -> Result<i64> {
        Ok(self.numbers(&format!("SELECT count(*) FROM {rows}")).await?[0])
    }

    pub(crate) async fn has_rows(&self, rows: &str, count: i64) -> Result<()> {
        let holds = async || self.count(rows).await.is_ok_and(|found| found == count);
        Ok(eventually(&format!("{rows} has {count} rows"), holds).await?)
    }

    pub(crate) async fn effects(&self) -> Result<Vec<i64>> {
        self.numbers("SELECT n FROM effects ORDER BY seq").await
    }

    pub(crate) async fn status(&self) -> Result<OutboxStatus> {
        Ok(self.outbox.admin().status().await?)
    }

    pub(crate) async fn until(&self, what: &str, holds: impl Fn(OutboxStatus) -> bool) -> Result<()> {
        Ok(eventually(what, async || self.status().await.is_ok_and(&holds)).await?)
    }

    /// The transport's dead letters.
    pub(crate) async fn dead_letters(&self) -> Result<Vec<DeadLetter>> {
        Ok(self.bus.transport().admin().context("no admin")?.dead_letters(&DeadFilter::default(), None, 100).await?)
    }

    /// Waits until every message in a queue is acknowledged or dead.
    pub(crate) async fn settled(&self) -> Result<()> {
        let admin = self.bus.transport().admin().context("no admin")?;
        let empty = async || {
            let queues = admin.queues().await.unwrap_or_default();
            let mut queues = queues.iter().filter(|queue| queue.subscriber.is_some());
            queues.all(|queue| [queue.waiting, queue.in_flight, queue.scheduled] == [Some(0); 3])
        };
        Ok(eventually("the queues are empty", empty).await?)
    }

    /// A runtime without a relay, which gives handlers this many attempts in quick succession.
    pub(crate) fn runtime(&self, attempts: u32) -> RuntimeBuilder {
        let mut options = RuntimeOptions::default();
        options.retry = RetryPolicy::attempts(attempts).delay(millis(5));
        Runtime::builder(&self.bus).options(options)
    }

    pub(crate) async fn relay(&self) -> Result<Running> {
        start(self.runtime(1).task(self.outbox.relay())).await
    }

    /// Starts a relay, and waits until it has the lease.
    pub(crate) async fn lead(&self) -> Result<Running> {
        let running = self.relay().await?;
        self.leads().await?;
        Ok(running)
    }

    pub(crate) async fn leads(&self) -> Result<()> {
        let name = format!("app/{}", self.bus.instance());
        self.until("this instance has the lease", |status| status.relay.as_ref() == Some(&name)).await
    }
}

/// A runtime in the background. Dropping this stops it.
pub(crate) struct Running {
    pub(crate) handle: RuntimeHandle,
    stop: oneshot::Sender<()>,
    task: JoinHandle<messaging_core::Result<()>>,
}

pub(crate) async fn start(builder: RuntimeBuilder) -> Result<Running> {
    let (runtime, (stop, stopped)) = (builder.build().await?, oneshot::channel());
    let handle = runtime.handle();
    Ok(Running { handle, stop, task: tokio::spawn(async { runtime.run_until(stopped).await.map(drop) }) })
}

impl Running {
    pub(crate) async fn stop(self) -> Result<()> {
        drop(self.stop);
        Ok(self.task.await??)
    }

    /// Waits until the health report has this text, or until it has not.
    pub(crate) async fn reports(&self, text: &str, present: bool) -> Result<()> {
        let holds = async || format!("{:?}", self.handle.health()).contains(text) == present;
        Ok(eventually(&format!("{text:?} in the health report is {present}"), holds).await?)
    }
}

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Keeps the warnings of all tests, or prints what `RUST_LOG` asks for.
pub(crate) fn capture_logs() {
    struct Lines;

    impl io::Write for Lines {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            LOG.lock().push(String::from_utf8_lossy(line).into_owned());
            if std::env::var_os("RUST_LOG").is_some() { io::stderr().write(line) } else { Ok(line.len()) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let filter = tracing_subscriber::EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(|| Lines).init();
}

/// The lines of the log that have `text`, which must be the test's own.
pub(crate) fn logged(text: &str) -> Vec<String> {
    LOG.lock().iter().filter(|line| line.contains(text)).cloned().collect()
}

/// A name that no other test uses.
pub(crate) fn unique() -> String {
    format!("u{:016x}", fastrand::u64(..))
}
