//! The part of an outbox that does not depend on the kind of database.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use messaging_core::{Envelope, Result, Timestamp};
use messaging_db::Dialect;
use messaging_ports::Due;
use messaging_runtime::Bus;
use messaging_runtime::extend::{Prepared, report_stored};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};

use crate::error::failed;
use crate::guard::Terms;
use crate::hash::LineId;
use crate::inbox::blame::Mishaps;
use crate::recurring::roll::LatestRoll;
use crate::relay::signals::Signals;
use crate::session::Session;
use crate::tables::Tables;
use crate::{Isolation, OutboxOptions};

/// Notifying takes a lock that the whole server shares, and a relay that has just had work looks again by itself.
const BETWEEN_ANNOUNCEMENTS: Duration = Duration::from_millis(10);
const SHORTEST_IDLE_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Shared {
    pub(crate) bus: Bus,
    pub(crate) tables: Arc<Tables>,
    pub(crate) options: OutboxOptions,
    pub(crate) signals: Signals,
    /// How many transactional handlers may hold a connection at once.
    pub(crate) most_handlers: usize,
    pub(crate) handlers: Semaphore,
    pub(crate) mishaps: Mishaps,
    pub(crate) schedules: LatestRoll,
    /// Whether a check for a missing relay is pending.
    pub(crate) watching: AtomicBool,
    /// Whether the program has asked for a relay.
    pub(crate) has_relay: AtomicBool,
    announcement_waits: AtomicBool,
    announcing: Mutex<()>,
}

impl Shared {
    pub(crate) fn new(bus: Bus, tables: Arc<Tables>, options: OutboxOptions, connections: usize) -> Self {
        // A handler may ask for a second connection, and the application needs some too.
        let spare = (connections / 4).max(1);
        let most_handlers =
            if tables.dialect() == Dialect::Sqlite { 1 } else { connections.saturating_sub(spare).max(1) };
        Self {
            bus,
            tables,
            options,
            signals: Signals::default(),
            most_handlers,
            handlers: Semaphore::new(most_handlers.min(Semaphore::MAX_PERMITS)),
            mishaps: Mishaps::default(),
            schedules: LatestRoll::default(),
            watching: AtomicBool::new(false),
            has_relay: AtomicBool::new(false),
            announcement_waits: AtomicBool::new(false),
            announcing: Mutex::default(),
        }
    }

    /// A name for one of this outbox's tasks. A runtime may host several outboxes.
    pub(crate) fn task_name(&self, job: &str) -> String {
        format!("outbox {job} ({})", self.tables.label)
    }

    /// For a transaction whose statements are all a library's own, and follow each other at once.
    pub(crate) fn own_terms(&self) -> Terms {
        Terms {
            isolation: Some(Isolation::ReadCommitted),
            idle_limit: self.options.own_lease().max(SHORTEST_IDLE_LIMIT),
            own_limits: self.tables.own_limits,
            armed: false,
        }
    }

    /// Writes the messages in as few rows as their order allows.
    pub(crate) async fn store_messages(
        self: &Arc<Self>,
        session: &mut dyn Session,
        messages: Vec<Prepared>,
    ) -> Result<()> {
        let stored = self.write(session, &messages).await;
        report_stored(&self.bus, &messages, &stored);
        if !self.signals.is_leading() {
            self.watch();
        }
        stored
    }

    async fn write(&self, session: &mut dyn Session, messages: &[Prepared]) -> Result<()> {
        messages.iter().try_for_each(|prepared| self.tables.check_size(&prepared.to, &prepared.message.envelope))?;
        let mut now = Vec::with_capacity(messages.len());
        for prepared in messages {
            let Some(due) = prepared.message.due else {
                now.push(prepared);
                continue;
            };
            self.tables.schedule(session, &prepared.to, &prepared.message.envelope, due).await?;
            self.hint_due(due);
        }
        if now.windows(2).any(|pair| pair[0].to != pair[1].to) {
            now.sort_by_cached_key(|prepared| LineId::of(&prepared.to));
        }
        let envelopes: Vec<&Envelope> = now.iter().map(|prepared| &prepared.message.envelope).collect();
        let mut rest = envelopes.as_slice();
        for mut run in now.chunk_by(|one, next| one.to == next.to) {
            while let Some(first) = run.first() {
                let length = self.tables.row_length(&rest[..run.len()]);
                self.signals.expect(&first.message.envelope);
                self.tables.insert(session, &first.to, &rest[..length]).await?;
                (run, rest) = (&run[length..], &rest[length..]);
            }
        }
        Ok(())
    }

    /// The relay finds later ones in time by itself.
    fn hint_due(&self, due: Due) {
        let wait = match due {
            Due::After(delay) => delay,
            Due::At(time) => Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default(),
        };
        if wait < self.options.poll_interval {
            self.signals.scheduled(Instant::now() + wait.max(Duration::from_millis(10)));
        }
    }

    /// Tells the relay of a commit: directly if it is here, or else through PostgreSQL, once for many commits.
    pub(crate) fn wake_relay(self: &Arc<Self>) {
        if self.signals.is_leading() {
            return self.signals.committed();
        }
        if self.tables.dialect() != Dialect::Postgres || self.announcement_waits.swap(true, SeqCst) {
            return;
        }
        let shared = self.clone();
        tokio::spawn(async move {
            let _one_at_a_time = shared.announcing.lock().await;
            shared.announcement_waits.store(false, SeqCst);
            if let Err(error) = shared.tables.announce().await {
                tracing::debug!(error = %failed("announce a commit", error), "the relay will find it by polling");
            }
            sleep(BETWEEN_ANNOUNCEMENTS).await;
        });
    }
}
