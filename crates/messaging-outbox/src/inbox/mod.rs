//! Handlers that run in a transaction, once for each message.

mod attempt;
pub(crate) mod blame;
mod handler;
pub(crate) mod own;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::BoxFuture;
use messaging_core::{HandlerError, Message};
use messaging_runtime::extend::{self, Registration};
use messaging_runtime::{Context, Delivery, batch};

use self::attempt::{Attempt, mark_of};
use self::blame::{classed, not_the_messages_fault};
pub use self::handler::{Tx, TxHandler};
use crate::error::failed;
use crate::guard::{LONGEST_WAIT, Terms};
use crate::{Database, Outbox};

type Hook<DB> =
    dyn for<'a> Fn(&'a mut Tx<DB>, &'a [&'a Delivery]) -> BoxFuture<'a, Result<(), HandlerError>> + Send + Sync;

/// The isolation level of a handler's transaction. SQLite's are always serializable.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Isolation {
    /// `READ COMMITTED`.
    ReadCommitted,
    /// `REPEATABLE READ`.
    RepeatableRead,
    /// `SERIALIZABLE`.
    Serializable,
}

/// Makes transactional handlers. Get one from [`Outbox::inbox`].
///
/// Each handler's transaction also records the message's subscriber, source and id. A message whose mark is there
/// already is acknowledged without running the handler. What the handler publishes through its context, and its reply,
/// go into the outbox before the commit.
pub struct Inbox<DB: Database> {
    outbox: Outbox<DB>,
    isolation: Option<Isolation>,
    on_begin: Option<Arc<Hook<DB>>>,
    /// Whether its handlers might swallow the error of a statement.
    tripwire: bool,
}

impl<DB: Database> Inbox<DB> {
    pub(crate) fn new(outbox: Outbox<DB>) -> Self {
        Self { outbox, isolation: None, on_begin: None, tripwire: true }
    }

    /// Sets the isolation level, in place of the database's default.
    #[must_use]
    pub fn isolation(self, level: Isolation) -> Self {
        Self { isolation: Some(level), ..self }
    }

    /// Runs `hook` first in each transaction, as for row-level security. It is shown the transaction's messages: one,
    /// unless the handler takes batches.
    #[must_use]
    pub fn on_begin<F>(self, hook: F) -> Self
    where
        F: for<'a> Fn(&'a mut Tx<DB>, &'a [&'a Delivery]) -> BoxFuture<'a, Result<(), HandlerError>>,
        F: Send + Sync + 'static,
    {
        Self { on_begin: Some(Arc::new(hook)), ..self }
    }

    /// Makes a handler of `async fn(M, &mut Tx<DB>, Context<S>) -> Result<M::Reply, E>`, whose context is optional.
    pub fn transactional<S, M, H, Form>(&self, handler: H) -> Registration<S>
    where
        S: Send + Sync + 'static,
        M: Message,
        H: for<'a> TxHandler<'a, M, M::Reply, DB, Context<S>, Form>,
    {
        let parts = Arc::new((self.clone(), handler));
        let registration = Registration::replying_itself(move |message: M, context| {
            let parts = parts.clone();
            let work = async move { parts.0.handle(LONGEST_WAIT, Vec::new(), &parts.1, message, context).await };
            work.map_err(classed)
        });
        self.complete(registration, true)
    }

    /// Runs `prepare` before the transaction opens, and gives its result to `handler` in place of the message.
    ///
    /// This is the place for slow work, such as an HTTP call. It is skipped for a message that was handled before, but
    /// may run again after a failure or a crash, so pass [`Delivery::idempotency_key`] to whatever it calls.
    pub fn transactional_after<S, M, P, Fut, E, Input, H, Form>(&self, prepare: P, handler: H) -> Registration<S>
    where
        S: Send + Sync + 'static,
        M: Message,
        P: Fn(M, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Input, E>> + Send + 'static,
        E: Into<HandlerError>,
        Input: Send + 'static,
        H: for<'a> TxHandler<'a, Input, M::Reply, DB, Context<S>, Form>,
    {
        let parts = Arc::new((self.clone(), prepare, handler));
        let registration = Registration::replying_itself(move |message: M, context: Context<S>| {
            let parts = parts.clone();
            let work = async move {
                let (inbox, prepare, handler) = &*parts;
                let began = tokio::time::Instant::now();
                let handled = inbox.outbox.shared.tables.has_mark(&mark_of(&context)).await;
                if handled.map_err(|error| not_the_messages_fault(failed("read the inbox", error)))? {
                    return Ok(());
                }
                let start = extend::outgoing_len(&context);
                let input = prepare(message, context.clone()).await.map_err(Into::into)?;
                // What `prepare` published must share the fate of the transaction too.
                let early = extend::take_outgoing(&context, start);
                // Giving up would repeat `prepare`, so it waits for as long as it safely can.
                let patience = extend::handler_timeout(&context).saturating_sub(began.elapsed()) / 2;
                inbox.handle(patience, early, handler, input, context).await
            };
            work.map_err(classed)
        });
        self.complete(registration, false)
    }

    /// Makes a handler of `async fn(Vec<(M, Context<S>)>, &mut Tx<DB>) -> Result<(), E>`, which takes up to `size`
    /// messages and waits up to `wait` for that many. They share one commit.
    ///
    /// Messages that were handled before are left out. If the handler fails, each is retried alone.
    pub fn transactional_batch<S, M, H, Form>(&self, size: usize, wait: Duration, handler: H) -> Registration<S>
    where
        S: Send + Sync + 'static,
        M: Message<Reply = ()>,
        H: for<'a> TxHandler<'a, Vec<(M, Context<S>)>, (), DB, (), Form>,
    {
        let parts = Arc::new((self.clone(), handler));
        let registration = batch(size, wait, move |items: Vec<(M, Context<S>)>| {
            let parts = parts.clone();
            let work = async move {
                let contexts: Vec<_> = items.iter().map(|(_, context)| context.clone()).collect();
                let deliveries: Vec<&Delivery> = contexts.iter().map(|context| &**context).collect();
                let Some(mut attempt) = Attempt::begin(&parts.0, &deliveries).await? else { return Ok(()) };
                let new = items.into_iter().zip(&attempt.new).filter_map(|(item, new)| new.map(|_| item)).collect();
                let handled = parts.1.handle(new, attempt.guarded.tx(), ()).await;
                attempt.judge(handled).await?;
                attempt.commit().await
            };
            work.map_err(classed)
        });
        self.complete(registration, true)
    }

    async fn handle<S, Input, Reply: Message, H, Form>(
        &self,
        patience: Duration,
        early: Vec<extend::Prepared>,
        handler: &H,
        input: Input,
        context: Context<S>,
    ) -> Result<(), HandlerError>
    where
        H: for<'a> TxHandler<'a, Input, Reply, DB, Context<S>, Form>,
    {
        let deliveries = [&*context];
        let Some(mut attempt) = Attempt::begin_within(patience, self, &deliveries).await? else { return Ok(()) };
        attempt.outgoing = early;
        let reply = handler.handle(input, attempt.guarded.tx(), context.clone()).await;
        let reply = attempt.judge(reply).await?;
        extend::reply(&context, &reply)?;
        attempt.commit().await
    }

    fn terms(&self, delivery: &Delivery) -> Terms {
        let own = self.outbox.shared.own_terms();
        if !self.tripwire {
            return own;
        }
        Terms { isolation: self.isolation, idle_limit: extend::handler_timeout(delivery), armed: true, ..own }
    }

    /// `limited` is for a handler that needs a connection all the time that it runs.
    fn complete<S: Send + Sync + 'static>(&self, registration: Registration<S>, limited: bool) -> Registration<S> {
        // Two would share one mark, so the second would never run.
        let registration = registration.exclusive("transactional").task(Arc::new(self.outbox.monitor()));
        if limited { registration.concurrency_limit(self.outbox.shared.most_handlers) } else { registration }
    }
}

impl<DB: Database> Clone for Inbox<DB> {
    fn clone(&self) -> Self {
        Self { outbox: self.outbox.clone(), on_begin: self.on_begin.clone(), ..*self }
    }
}

impl<DB: Database> fmt::Debug for Inbox<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox")
            .field("outbox", &self.outbox)
            .field("isolation", &self.isolation)
            .finish_non_exhaustive()
    }
}
