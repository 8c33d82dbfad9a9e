use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use messaging_core::{DomainEvents, Envelope, Error, ErrorKind, Message, Result, Topic};
use messaging_db::Namespace;
use messaging_ports::{Capability, ScheduleToken};
use messaging_runtime::extend::{self, Prepared, Registration, Sink};
use messaging_runtime::{Bus, Context, Publish, Recipient};
use sqlx::{Pool, Transaction};

use crate::error::commit_failed;
use crate::session::On;
use crate::shared::Shared;
use crate::{Database, Inbox, Monitor, OutboxAdmin, OutboxOptions, Relay, Relayed, TxHandler};

/// Stores messages in the application's own transaction, so that they are sent if, and only if, it commits.
///
/// It is cheap to clone. Methods that write take `&mut tx`, a transaction on this outbox's database. If one fails, roll
/// that transaction back.
pub struct Outbox<DB: Database> {
    pool: Pool<DB>,
    pub(crate) shared: Arc<Shared>,
}

impl<DB: Database> Outbox<DB> {
    /// Opens the outbox in `pool`'s database with the default options, and creates its tables if they are missing.
    pub async fn open(pool: Pool<DB>, bus: &Bus) -> Result<Self> {
        Self::open_with(pool, bus, OutboxOptions::default()).await
    }

    /// [`open`](Self::open) with options.
    pub async fn open_with(pool: Pool<DB>, bus: &Bus, options: OutboxOptions) -> Result<Self> {
        options.check()?;
        let transport = bus.transport();
        if !transport.capabilities().has(Capability::Durable) && !options.allow_non_durable {
            let problem = format!(
                "the {} transport is not durable, so a crash would lose what the outbox has handed to it; \
                 use another, or set the outbox option `allow_non_durable`",
                transport.scheme()
            );
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        let OutboxAdmin(tables) = OutboxAdmin::set_up(pool.clone(), &options, options.setup).await?;
        let connections = pool.options().get_max_connections() as usize;
        Ok(Self { pool, shared: Arc::new(Shared::new(bus.clone(), tables, options, connections)) })
    }

    /// Publishes `message` when `tx` commits. It takes the same options as on the bus, and
    /// [`after`](Publish::after) and [`at`](Publish::at) work on any transport.
    pub fn publish<'a, M: Message>(
        &'a self,
        tx: &'a mut DB::Connection,
        message: &M,
    ) -> Publish<'a, InTransaction<'a, DB>> {
        Publish::new(self.bus(), message, InTransaction { outbox: self, connection: tx })
    }

    /// Sends `message` to one subscriber when `tx` commits. If that has no queue yet, the relay keeps trying.
    pub fn send<'a, M: Message>(
        &'a self,
        tx: &'a mut DB::Connection,
        to: impl Into<Recipient>,
        message: &M,
    ) -> Publish<'a, InTransaction<'a, DB>> {
        self.publish(tx, message).to(to)
    }

    /// Publishes a ready envelope when `tx` commits.
    pub fn publish_raw<'a>(
        &'a self,
        tx: &'a mut DB::Connection,
        topic: &Topic,
        envelope: Envelope,
    ) -> Publish<'a, InTransaction<'a, DB>> {
        Publish::raw(self.bus(), topic, envelope, InTransaction { outbox: self, connection: tx })
    }

    /// Publishes many messages when `tx` commits, packed in few rows. If one is invalid, none is written.
    pub fn publish_many<'a, 'm, M: Message, I: IntoIterator<Item = &'m M>>(
        &'a self,
        tx: &'a mut DB::Connection,
        messages: I,
    ) -> BoxFuture<'a, Result<()>> {
        let prepared: Result<_> = messages.into_iter().map(|message| extend::prepare(self.bus(), message)).collect();
        Box::pin(async move { self.store(tx, prepared?).await })
    }

    /// Publishes an aggregate's events when `tx` commits, and clears the buffer. If one's type is not registered with
    /// the bus, nothing is written and the buffer stays as it is.
    pub async fn dispatch(&self, tx: &mut DB::Connection, events: &mut DomainEvents) -> Result<()> {
        self.store(tx, extend::prepare_events(self.bus(), events)?).await?;
        events.clear();
        Ok(())
    }

    /// Stores messages of any types and due times, as [`Publish::prepare`] makes them.
    pub async fn store(&self, tx: &mut DB::Connection, messages: Vec<Prepared>) -> Result<()> {
        self.shared.store_messages(&mut On::<DB, _>::new(tx), messages).await
    }

    /// Cancels a message that was scheduled through this outbox, if `tx` commits. `false` means that it has fallen
    /// due, was cancelled before, or was never known.
    pub async fn cancel(&self, tx: &mut DB::Connection, token: &ScheduleToken) -> Result<bool> {
        self.shared.tables.cancel(&mut On::<DB, _>::new(tx), token).await
    }

    /// Commits `tx` and wakes the relay at once; on PostgreSQL also one in another process. A plain `tx.commit()` is
    /// just as safe.
    pub async fn commit(&self, tx: Transaction<'_, DB>) -> Result<()> {
        tx.commit().await.map_err(commit_failed)?;
        self.shared.wake_relay();
        Ok(())
    }

    /// The task that sends this outbox's messages. Some process must run one.
    pub fn relay(&self) -> Relay {
        self.shared.has_relay.store(true, std::sync::atomic::Ordering::Relaxed);
        Relay(self.shared.clone())
    }

    /// Relays one batch and what is due, then cleans the tables. It returns `None` if another relay holds the lease,
    /// and fails if the transport is away. If it is dropped, other relays wait for the lease to end.
    pub async fn run_once(&self) -> Result<Option<Relayed>> {
        self.shared.run_once().await
    }

    /// Returns once everything that was committed and due before the call is with the transport, or is a dead letter.
    /// If no relay runs, it does that work itself.
    ///
    /// It waits through outages and retries, so a program that must end gives it a timeout. Nothing is lost if it is
    /// dropped.
    pub async fn flush(&self) -> Result<()> {
        self.shared.flush().await
    }

    /// Fails if messages have waited for longer than the lease and no relay runs anywhere.
    pub async fn health(&self) -> Result<()> {
        self.shared.health().await
    }

    /// The task that reports [`health`](Self::health), for a runtime that leaves relaying to another process. A
    /// transactional handler brings it along.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.shared.clone())
    }

    /// Status, dead letters and scheduled messages.
    pub fn admin(&self) -> OutboxAdmin {
        OutboxAdmin(self.shared.tables.clone())
    }

    /// Makes a handler whose writes, outgoing messages and inbox mark commit together, so that its effect happens
    /// exactly once. See [`Inbox`] for more forms.
    pub fn transactional<S, M, H, Form>(&self, handler: H) -> Registration<S>
    where
        S: Send + Sync + 'static,
        M: Message,
        H: for<'a> TxHandler<'a, M, M::Reply, DB, Context<S>, Form>,
    {
        self.inbox().transactional(handler)
    }

    /// Makes transactional handlers with options.
    pub fn inbox(&self) -> Inbox<DB> {
        Inbox::new(self.clone())
    }

    /// The pool that it was opened on.
    pub fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    /// The bus that it sends through.
    pub fn bus(&self) -> &Bus {
        &self.shared.bus
    }

    /// Its options.
    pub fn options(&self) -> &OutboxOptions {
        &self.shared.options
    }

    /// Where its tables are, for a crate that keeps its own beside them.
    #[doc(hidden)]
    pub fn namespace(&self) -> &Namespace {
        &self.shared.tables.names
    }
}

impl<DB: Database> Clone for Outbox<DB> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), shared: self.shared.clone() }
    }
}

impl<DB: Database> fmt::Debug for Outbox<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outbox").field(&self.shared.tables.label).finish()
    }
}

/// The sink of a [`Publish`] that goes to an [`Outbox`].
pub struct InTransaction<'a, DB: Database> {
    outbox: &'a Outbox<DB>,
    connection: &'a mut DB::Connection,
}

impl<'a, DB: Database> Sink<'a> for InTransaction<'a, DB> {
    fn store(self, _: &'a Bus, message: Prepared) -> impl Future<Output = Result<()>> + Send + 'a {
        self.outbox.store(self.connection, vec![message])
    }
}

impl<DB: Database> fmt::Debug for InTransaction<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InTransaction").field(self.outbox).finish()
    }
}
