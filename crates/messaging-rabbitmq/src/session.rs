use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use lapin::Channel;
use messaging_ports::{Fault, Node};
use parking_lot::Mutex;

use crate::call::{Called, within};
use crate::catalog::Entry;
use crate::endpoint::Endpoint;
use crate::layout::Layout;
use crate::link::{Link, Purpose};
use crate::wire::Bindings;
use crate::{RabbitMqOptions, SCHEME};

const RECONNECT_EVERY_MS: std::ops::Range<u64> = 500..1500;

/// A started transport: its connections, and what it has learnt about the broker.
pub(crate) struct Session {
    endpoint: Arc<Endpoint>,
    pub(crate) layout: Layout,
    pub(crate) bindings: Bindings,
    pub(crate) publishing: Link,
    /// For a large batch while another has `publishing`. It connects when it is first needed.
    pub(crate) overflow: Link,
    /// Held by the large batch that has `publishing`.
    pub(crate) bulk_turn: tokio::sync::Mutex<()>,
    pub(crate) consuming: Link,
    /// Exchanges and queues that are believed to exist.
    pub(crate) declared: Mutex<HashSet<String>>,
    /// Keeps this process from contending with itself for the lock on creating queues.
    pub(crate) creating: tokio::sync::Mutex<()>,
    /// Catalog entries that an alarm or an outage kept from being written.
    pub(crate) unlisted: Mutex<Vec<Entry>>,
    /// The configured limit, or the broker's own once a refusal has shown it to be lower.
    largest_body: AtomicUsize,
    pub(crate) largest_frame: usize,
}

impl Session {
    pub(crate) async fn start(endpoint: &Arc<Endpoint>, node: &Node) -> Result<Arc<Self>, Fault> {
        let link =
            |purpose, job| Link::new(endpoint.clone(), purpose, format!("{} {} {job}", node.service, node.instance));
        let (publishing, consuming) = (link(Purpose::Publishing, "publishing"), link(Purpose::Consuming, "consuming"));
        let (connection, _) = tokio::try_join!(publishing.connection(), consuming.connection())
            .map_err(|error| error.fault(format_args!("connect to {endpoint}")))?;
        let session = Arc::new(Self {
            endpoint: endpoint.clone(),
            layout: Layout::new(&endpoint.options),
            bindings: Bindings::new(&endpoint.options),
            publishing,
            overflow: link(Purpose::Publishing, "publishing more"),
            bulk_turn: tokio::sync::Mutex::default(),
            consuming,
            declared: Mutex::default(),
            creating: tokio::sync::Mutex::default(),
            unlisted: Mutex::default(),
            largest_body: AtomicUsize::new(endpoint.options.max_message_bytes),
            largest_frame: connection.configuration().frame_max().try_into().unwrap_or(usize::MAX),
        });
        session.agree_on_settings(false).await?;
        tokio::spawn(keep_connected(Arc::downgrade(&session)));
        Ok(session)
    }

    pub(crate) async fn stop(&self) {
        tokio::join!(self.publishing.close(), self.overflow.close(), self.consuming.close());
    }

    pub(crate) fn running(&self) -> Result<(), Fault> {
        if self.consuming.is_closed() { Err(Fault::stopped(SCHEME)) } else { Ok(()) }
    }

    pub(crate) fn no_alarm(&self) -> Result<(), Fault> {
        [&self.publishing, &self.overflow].into_iter().filter(|link| link.is_blocked()).try_for_each(Link::health)
    }

    pub(crate) fn options(&self) -> &RabbitMqOptions {
        &self.endpoint.options
    }

    pub(crate) fn largest_body(&self) -> usize {
        self.largest_body.load(Ordering::Relaxed)
    }

    pub(crate) fn lower_largest_body(&self, bytes: usize) {
        self.largest_body.fetch_min(bytes, Ordering::Relaxed);
    }

    /// Makes one call on a spare channel, which a refusal closes.
    pub(crate) async fn control<T, F>(&self, call: impl FnOnce(Channel) -> F) -> Called<T>
    where
        F: Future<Output = lapin::Result<T>>,
    {
        let channel = self.consuming.borrow().await?;
        let answer = within(self.options().timeout, call(channel.clone())).await?;
        self.consuming.give_back(channel);
        Ok(answer)
    }
}

/// Lets health recover while nothing is being sent or fetched.
async fn keep_connected(session: Weak<Session>) {
    loop {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(RECONNECT_EVERY_MS))).await;
        let Some(session) = session.upgrade().filter(|session| session.running().is_ok()) else { return };
        if let (Ok(_), Ok(_)) = tokio::join!(session.publishing.connection(), session.consuming.connection()) {
            session.list_pending().await;
        }
    }
}
