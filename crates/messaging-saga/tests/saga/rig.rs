//! The test kit, a store and any number of hosts for one test.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use messaging_core::HandlerError;
use messaging_outbox::extend::Statement;
use messaging_outbox::{Database, Dialect, Outbox, OutboxAdmin, OutboxOptions};
use messaging_ports::DeadFilter;
use messaging_runtime::middleware::{Middleware, Next};
use messaging_runtime::testing::TestKit;
use messaging_runtime::{Bus, Delivery, RetryPolicy, Runtime, RuntimeBuilder, Subscription};
use messaging_saga::{Saga, SagaAdmin, Sagas};
use sqlx::pool::PoolOptions;
use sqlx::{MySql, Postgres, Sqlite};
use test_servers::{Need, eventually, mariadb, postgres};
use tokio::sync::RwLock;

use crate::tally::{Add, Order, Tally, Tell};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Kind {
    Memory,
    Sqlite,
    Postgres,
    MariaDb,
}

impl Kind {
    pub(crate) fn need(self) -> Need {
        match self {
            Self::Memory | Self::Sqlite => Need::nothing(),
            Self::Postgres => postgres::need(),
            Self::MariaDb => mariadb::need(),
        }
    }

    /// The URL of an empty database, and what keeps it there.
    async fn place(self) -> Result<(String, Box<dyn Any>)> {
        let database = match self {
            Self::Memory | Self::Sqlite => {
                let folder = tempfile::tempdir()?;
                return Ok((format!("sqlite://{}?mode=rwc", folder.path().join("app.db").display()), Box::new(folder)));
            }
            Self::Postgres => postgres::database().await?,
            Self::MariaDb => mariadb::database().await?,
        };
        Ok((database.url().to_owned(), Box::new(database)))
    }
}

/// An outbox on any database.
#[async_trait(?Send)]
pub(crate) trait Db {
    fn dialect(&self) -> Dialect;
    fn relaying(&self) -> RuntimeBuilder;
    fn outbox(&self) -> OutboxAdmin;
    async fn sagas(&self) -> messaging_core::Result<Sagas>;
    async fn admin(&self) -> Result<Option<SagaAdmin>>;
    /// Runs a statement in a transaction that stays open until the result is dropped.
    async fn hold(&self, sql: &str) -> Result<Box<dyn Any>>;
    /// Locks the whole table, as a migration does, until the result is dropped.
    async fn lock_sagas(&self) -> Result<Box<dyn Any>>;
    async fn execute(&self, sql: &str) -> Result<()>;
}

#[async_trait(?Send)]
impl<DB: Database> Db for Outbox<DB> {
    fn dialect(&self) -> Dialect {
        DB::DIALECT
    }

    fn relaying(&self) -> RuntimeBuilder {
        Runtime::builder(self.bus()).task(self.relay())
    }

    fn outbox(&self) -> OutboxAdmin {
        Outbox::admin(self)
    }

    async fn sagas(&self) -> messaging_core::Result<Sagas> {
        Sagas::open(self).await
    }

    async fn admin(&self) -> Result<Option<SagaAdmin>> {
        Ok(SagaAdmin::open(self.pool().clone(), self.options()).await?)
    }

    async fn hold(&self, sql: &str) -> Result<Box<dyn Any>> {
        let mut tx = self.pool().begin().await?;
        Statement::once(self.namespace(), sql).change::<DB>(&mut tx, &[]).await?;
        Ok(Box::new(tx))
    }

    async fn lock_sagas(&self) -> Result<Box<dyn Any>> {
        if DB::DIALECT == Dialect::Postgres {
            return self.hold("LOCK TABLE {p}sagas").await;
        }
        let mut connection = self.pool().acquire().await?.detach();
        Statement::once(self.namespace(), "LOCK TABLES {p}sagas WRITE").change::<DB>(&mut connection, &[]).await?;
        Ok(Box::new(connection))
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        Statement::once(self.namespace(), sql).change::<DB>(&mut *self.pool().acquire().await?, &[]).await?;
        Ok(())
    }
}

/// `settings` is a statement for each new connection.
async fn open<DB: Database>(url: &str, bus: &Bus, options: OutboxOptions, settings: &str) -> Result<Box<dyn Db>> {
    let settings = Statement::once(&messaging_outbox::extend::namespace(&options, DB::DIALECT)?, settings);
    let pool = PoolOptions::<DB>::new().max_connections(6).after_connect(move |connection, _| {
        let set = settings.change::<DB>(connection, &[]);
        Box::pin(async { set.await.map(drop) })
    });
    Ok(Box::new(Outbox::open_with(pool.connect(url).await?, bus, options).await?))
}

/// Counts the runs of handlers, and holds timeouts back while a test has it locked.
#[derive(Clone, Default)]
pub(crate) struct Gate {
    pub(crate) runs: Arc<AtomicUsize>,
    pub(crate) rings: Arc<AtomicUsize>,
    pub(crate) lock: Arc<RwLock<()>>,
}

impl Middleware for Gate {
    async fn handle(&self, delivery: &Delivery, next: Next<'_>) -> Result<(), HandlerError> {
        if delivery.envelope().ty() == "urn:message:test:ring" {
            self.rings.fetch_add(1, SeqCst);
            drop(self.lock.read().await);
        }
        self.runs.fetch_add(1, SeqCst);
        next.run().await
    }
}

/// It dereferences to its kit.
pub(crate) struct Rig {
    pub(crate) kit: TestKit,
    pub(crate) sagas: Sagas,
    pub(crate) gate: Gate,
    /// What each new connection runs first.
    pub(crate) settings: &'static str,
    db: Option<Box<dyn Db>>,
    kind: Kind,
    place: (String, Box<dyn Any>),
}

impl Rig {
    /// With no host yet.
    pub(crate) async fn new(kind: Kind) -> Result<Self> {
        let (kit, place) = (TestKit::new("app").await?, kind.place().await?);
        let sagas = Sagas::in_memory(kit.bus());
        let mut rig = Self { kit, sagas, gate: Gate::default(), settings: "SELECT 1", db: None, kind, place };
        if kind != Kind::Memory {
            let db = rig.connect(OutboxOptions::default()).await?;
            (rig.sagas, rig.db) = (db.sagas().await?, Some(db));
        }
        Ok(rig)
    }

    /// With one host that gives each message this many attempts in quick succession.
    pub(crate) async fn running(kind: Kind, attempts: u32) -> Result<Self> {
        let mut rig = Self::new(kind).await?;
        rig.host(|sagas| tally(sagas, attempts)).await?;
        Ok(rig)
    }

    pub(crate) fn url(&self) -> &str {
        &self.place.0
    }

    pub(crate) async fn connect(&self, options: OutboxOptions) -> Result<Box<dyn Db>> {
        self.connect_to(self.url(), options).await
    }

    pub(crate) async fn connect_to(&self, url: &str, options: OutboxOptions) -> Result<Box<dyn Db>> {
        let bus = self.bus();
        match self.kind {
            Kind::Memory | Kind::Sqlite => open::<Sqlite>(url, bus, options, self.settings).await,
            Kind::Postgres => open::<Postgres>(url, bus, options, self.settings).await,
            Kind::MariaDb => open::<MySql>(url, bus, options, self.settings).await,
        }
    }

    /// Starts a host with a pool and a relay of its own.
    pub(crate) async fn host(
        &mut self,
        subscribe: impl FnOnce(&Sagas) -> Subscription,
    ) -> Result<messaging_runtime::RuntimeHandle> {
        let (runtime, sagas) = if self.kind == Kind::Memory {
            (Runtime::builder(self.bus()), self.sagas.clone())
        } else {
            let mut options = OutboxOptions::default();
            options.poll_interval = Duration::from_millis(50);
            let db = self.connect(options).await?;
            (db.relaying(), db.sagas().await?)
        };
        Ok(self.kit.start(runtime.subscription(subscribe(&sagas).middleware(self.gate.clone()))).await?)
    }

    pub(crate) fn db(&self) -> Result<&dyn Db> {
        self.db.as_deref().context("it is in memory")
    }

    pub(crate) async fn admin(&self) -> Result<SagaAdmin> {
        self.db()?.admin().await?.context("there is no table")
    }

    /// Publishes an [`Add`], and waits until all is quiet.
    pub(crate) async fn add(&self, id: &str, number: i64) -> Result<()> {
        self.bus().publish(&Add(id.into(), number)).await?;
        Ok(self.idle().await?)
    }

    /// Publishes a [`Tell`], and waits until all is quiet.
    pub(crate) async fn tell(&self, id: &str, orders: &[Order]) -> Result<()> {
        self.bus().publish(&Tell(id.into(), orders.into())).await?;
        Ok(self.idle().await?)
    }

    pub(crate) async fn numbers(&self, id: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.sagas.find::<Tally>(id).await?.map(|instance| instance.state.numbers))
    }

    pub(crate) async fn has_numbers(&self, id: &str, numbers: &[i64]) -> Result<()> {
        let holds = async || self.numbers(id).await.is_ok_and(|found| found.as_deref() == Some(numbers));
        Ok(eventually(&format!("instance {id} has {numbers:?}"), holds).await?)
    }

    /// Why each dead letter is one.
    pub(crate) fn reasons(&self) -> Vec<String> {
        self.dead_lettered().iter().flat_map(|dead| &dead.reason).map(|reason| reason.detail().to_owned()).collect()
    }

    pub(crate) async fn redrive(&self) -> Result<()> {
        self.bus().transport().admin().context("no admin")?.redrive(&DeadFilter::default()).await?;
        Ok(self.idle().await?)
    }

    pub(crate) fn assert_no_trouble(&self) {
        assert!(
            self.retried().is_empty() && self.dead_lettered().is_empty(),
            "{:?} {:?}",
            self.retried(),
            self.reasons()
        );
    }
}

impl Deref for Rig {
    type Target = TestKit;

    fn deref(&self) -> &TestKit {
        &self.kit
    }
}

pub(crate) fn tally(sagas: &Sagas, attempts: u32) -> Subscription {
    sagas.subscription(Tally::define()).retry(RetryPolicy::attempts(attempts).delay(Duration::from_millis(5)))
}
