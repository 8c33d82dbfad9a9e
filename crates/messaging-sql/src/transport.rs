use std::fmt;
use std::sync::{Arc, OnceLock};

use messaging_core::ErrorKind;
use messaging_db::{Dialect, Migrations, Namespace};
use messaging_ports::{
    Admin, Capabilities, Capability, Fault, Inbound, Node, QueueSpec, Replay, Schedule, Start, Transport, async_trait,
};
use parking_lot::RwLock;
use tokio_util::task::AbortOnDropHandle;

use crate::consumer::Consumer;
use crate::hub::Hub;
use crate::store::{Result, Store};
use crate::tables::queues::QueueName;
use crate::tables::retention;
use crate::{SqlOptions, upkeep};

type NewStore = dyn Fn(&Namespace, &SqlOptions, &Node) -> Box<dyn Store> + Send + Sync;

/// A transport that keeps its queues in SQLite or PostgreSQL.
///
/// Making one touches nothing; it connects when it is started. Its background work begins with its first send or
/// queue, so a tool that only reads counts, dead letters or history changes nothing.
pub struct SqlTransport {
    names: Namespace,
    options: SqlOptions,
    migrations: Migrations,
    new_store: Box<NewStore>,
    running: RwLock<Option<Arc<Running>>>,
    starting: tokio::sync::Mutex<()>,
}

/// The time between a start and a stop. Consumers share it, so the background work lasts as long as any of them.
pub(crate) struct Running {
    pub(crate) hub: Arc<Hub>,
    upkeep: OnceLock<Option<AbortOnDropHandle<()>>>,
}

impl Running {
    pub(crate) fn start_upkeep(&self) {
        self.upkeep.get_or_init(|| Some(AbortOnDropHandle::new(tokio::spawn(upkeep::run(self.hub.clone())))));
    }

    fn upkeep_has_died(&self) -> bool {
        matches!(self.upkeep.get(), Some(Some(task)) if task.is_finished())
    }
}

impl SqlTransport {
    pub(crate) fn new(
        dialect: Dialect,
        migrations: Migrations,
        options: SqlOptions,
        new_store: Box<NewStore>,
    ) -> messaging_core::Result<Self> {
        let names = options.check(dialect)?;
        Ok(Self { names, options, migrations, new_store, running: RwLock::default(), starting: Default::default() })
    }

    /// The SQL that takes the tables from version `from` (0 for an empty database) to the one that this release needs.
    /// Run it in one transaction, then start with [`Setup::Check`](crate::Setup::Check).
    pub fn migration_script(&self, from: i64) -> String {
        self.migrations.script(&self.names, from)
    }

    pub(crate) fn running(&self) -> Result<Arc<Running>> {
        self.running.read().clone().ok_or_else(|| Fault::stopped(self.scheme()))
    }
}

pub(crate) fn scheme(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Postgres { "postgres" } else { "sqlite" }
}

#[async_trait]
impl Transport for SqlTransport {
    fn scheme(&self) -> &str {
        scheme(self.names.dialect())
    }

    fn capabilities(&self) -> Capabilities {
        [Capability::Durable, Capability::NativeSchedule, Capability::KeyOrder, Capability::Broadcast]
            .into_iter()
            .fold(Capabilities::new(), Capabilities::with)
    }

    async fn start(&self, node: &Node) -> Result<()> {
        let _alone = self.starting.lock().await;
        if self.running().is_ok() {
            return Ok(());
        }
        let store = (self.new_store)(&self.names, &self.options, node);
        store.prepare(self.options.setup).await?;
        retention::configure(&*store, &self.options).await?;
        let hub = Arc::new(Hub::new(store, self.options.clone()));
        *self.running.write() = Some(Arc::new(Running { hub, upkeep: OnceLock::new() }));
        Ok(())
    }

    async fn stop(&self) {
        let _alone = self.starting.lock().await;
        let Some(running) = self.running.write().take() else { return };
        if let Some(task) = running.upkeep.get_or_init(|| None) {
            task.abort();
        }
        running.hub.seats().iter().for_each(|seat| seat.shut(Fault::stopped(self.scheme())));
        running.hub.store.close().await;
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>> {
        let running = self.running()?;
        let unsupported = |what| Err(Fault::permanent(ErrorKind::Unsupported, format!("{}: {what}", spec.queue)));
        if spec.attach.is_some() {
            return unsupported("an SQL transport has no broker's names to attach to; remove `attach`");
        }
        match spec.start {
            Start::Default | Start::Now => {}
            Start::Oldest | Start::At(_) if !QueueName::of(spec).is_temporary() => {}
            _ => return unsupported("this queue can only start now; remove `start`"),
        }
        Ok(Box::new(Consumer::open(running, spec).await?))
    }

    fn health(&self) -> Result<()> {
        let running = self.running()?;
        if running.upkeep_has_died() {
            return Err(Fault::permanent(
                ErrorKind::TaskFailed,
                "the SQL transport's background task ended; restart it",
            ));
        }
        running.hub.trouble.lock().clone().map_or(Ok(()), Err)
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }

    fn replay(&self) -> Option<&dyn Replay> {
        Some(self)
    }

    fn schedule(&self) -> Option<&dyn Schedule> {
        Some(self)
    }
}

impl fmt::Debug for SqlTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlTransport").field("scheme", &self.scheme()).field("options", &self.options).finish()
    }
}
