//! `Inbound`: one subscriber's main queue, lanes and held messages, or one private queue.

mod fetch;
mod held;
mod notes;
mod settle;
mod state;
mod tap;
mod upkeep;
mod window;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::{ErrorKind, Identity, Topic};
use messaging_ports::{Budget, Delivery, Fault, Inbound, Queue, QueueSpec, Start, Verdicts, async_trait};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout_at};

use self::held::Inheritance;
use self::state::State;
use self::tap::{Role, Tap};
use crate::call::{CallError, Called};
use crate::feed::Feed;
use crate::inlet::Dock;
use crate::layout::{Blueprint, Home};
use crate::session::Session;

/// The broker writes each acknowledgement to the queue's log, and does not answer. This stands in for the answer, so
/// that verdicts gather meanwhile as they do on other transports. Any longer, and the broker would sit on a full window.
const ACKNOWLEDGEMENT_TAKES: Duration = Duration::from_millis(1);

pub(crate) struct Consumer {
    session: Arc<Session>,
    spec: QueueSpec,
    /// A private queue has none.
    home: Option<Home>,
    dock: Arc<Dock>,
    verdicts: Verdicts,
    state: Arc<Mutex<State>>,
}

impl Consumer {
    pub(crate) async fn open(session: Arc<Session>, spec: &QueueSpec) -> Result<Self, Fault> {
        refuse_unsupported(spec)?;
        let mut consumer = Self {
            session,
            spec: spec.clone(),
            home: None,
            dock: Arc::default(),
            verdicts: Verdicts::default(),
            state: Arc::new(Mutex::new(State::new())),
        };
        let session = &consumer.session;
        let attach = spec.attach.clone().unwrap_or_default();
        match &spec.queue {
            Queue::Shared(topic, subscriber) => {
                let home = session.layout.home(topic, subscriber, &attach);
                session.declare_home(&home, attach.source.as_deref()).await?;
                if attach.source.is_none() && session.inherits(&home, spec.start != Start::Now).await? {
                    consumer.state.lock().await.inheritance =
                        Some(Inheritance::new(session.layout.topic(topic).held()));
                }
                consumer.home = Some(home);
                tokio::spawn(upkeep::end_lapsed_leases(
                    Arc::downgrade(&consumer.state),
                    spec.lease,
                    consumer.dock.clone(),
                ));
            }
            Queue::Broadcast(topic, subscriber) => {
                let name = session.layout.broadcast(topic, subscriber, &spec.instance);
                consumer.open_private(&name).await?;
                match &attach.source {
                    Some(source) => session.bind_to_source(&name, source).await?,
                    None => session.observe(&name, topic).await?,
                }
            }
            Queue::Replies => consumer.open_private(&session.layout.replies(&spec.instance)).await?,
        }
        Ok(consumer)
    }

    async fn open_private(&self, name: &str) -> Result<(), Fault> {
        let (queue, prefetch) = (Blueprint::private(name.to_owned()), self.session.options().lane_prefetch);
        let feed = Feed::private(&self.session, &queue, prefetch, &self.dock).await;
        let feed = feed.map_err(|error| error.fault(format_args!("declare queue `{name}`")))?.ok_or_else(|| {
            let QueueSpec { queue, instance, .. } = &self.spec;
            let text = format!("instance {instance} has {queue} open already; give each instance its own id");
            Fault::permanent(ErrorKind::DuplicateRegistration, text)
        })?;
        self.state.lock().await.taps.insert(Role::Private, Tap::new(feed, self.verdicts.hold()));
        Ok(())
    }

    fn plain(&self) -> Option<(&Topic, &Identity)> {
        match &self.spec.queue {
            Queue::Shared(topic, _) | Queue::Broadcast(topic, _) => Some((topic, self.spec.plain_type.as_ref()?)),
            Queue::Replies => None,
        }
    }

    /// The state, with whatever has arrived, unless this consumer is finished.
    async fn live(&self) -> Result<MutexGuard<'_, State>, Fault> {
        let mut state = self.state.lock().await;
        if let Err(stopped) = self.session.running() {
            return Err(state.finish(stopped));
        }
        state.finished.clone().map_or(Ok(()), Err)?;
        let gathered = state.gather();
        self.or_finish(&mut state, gathered)?;
        Ok(state)
    }

    /// Any failure of a channel ends the consumer. The next one declares its queues again.
    fn or_finish<T>(&self, state: &mut State, called: Called<T>) -> Result<T, Fault> {
        called.map_err(|CallError { text, .. }| {
            self.dock.ring();
            let text = format!("RabbitMQ stopped delivering to {}: {text}", self.spec.queue);
            state.finish(Fault::permanent(ErrorKind::Unavailable, text))
        })
    }
}

fn refuse_unsupported(spec: &QueueSpec) -> Result<(), Fault> {
    let shared = matches!(spec.queue, Queue::Shared(..));
    let why = if !matches!(spec.start, Start::Default | Start::Now) {
        "RabbitMQ keeps no history to start from; use the default start"
    } else if !shared && spec.attach.as_ref().is_some_and(|to| to.group.is_some() || to.dead_letters.is_some()) {
        "it has a queue of its own and no dead letters; attach it to a source only"
    } else {
        return Ok(());
    };
    Err(Fault::permanent(ErrorKind::Unsupported, format!("cannot open {}: {why}", spec.queue)))
}

#[async_trait]
impl Inbound for Consumer {
    async fn wait(&self) {
        loop {
            let rung = pin!(self.dock.rung());
            let until = match self.live().await {
                Ok(state) if !self.has_work(&state) => state.next_timer(),
                _ => return,
            };
            let Some(until) = until else {
                rung.await;
                continue;
            };
            if timeout_at(until, rung).await.is_err() {
                return;
            }
        }
    }

    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>, Fault> {
        let mut state = self.live().await?;
        let fetched = self.fetch_from(&mut state, budget).await;
        state.touch();
        self.or_finish(&mut state, fetched)
    }

    async fn settle(&self) -> Result<(), Fault> {
        self.apply(self.verdicts.take()).await?;
        sleep(ACKNOWLEDGEMENT_TAKES).await;
        Ok(())
    }

    async fn renew(&self) -> Result<(), Fault> {
        self.keep_up().await
    }

    async fn close(&self) -> Result<(), Fault> {
        self.leave().await
    }
}
