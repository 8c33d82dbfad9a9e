use std::fmt;
use std::sync::Arc;

use messaging_core::{Destination, Result};
use messaging_ports::{
    Admin, Capabilities, Capability, Fault, Inbound, Node, Outbound, Outgoing, QueueSpec, Receipt, Transport,
    async_trait,
};
use parking_lot::Mutex;

use crate::consumer::Consumer;
use crate::endpoint::Endpoint;
use crate::session::Session;
use crate::{RabbitMqOptions, SCHEME};

/// The broker syncs its log for whatever has come, so a second write keeps it busy while the first is answered.
const OVERLAP_FROM: usize = 8;

/// The RabbitMQ transport. It keeps one connection to publish and one to consume, and remakes them when lost. A third
/// is opened once large batches are published side by side.
pub struct RabbitMqTransport {
    endpoint: Arc<Endpoint>,
    session: Mutex<Option<Arc<Session>>>,
    starting: tokio::sync::Mutex<()>,
}

impl RabbitMqTransport {
    /// Checks an `amqp://` or `amqps://` URL, whose query may set [options](RabbitMqOptions). It does not connect.
    pub fn new(url: &str) -> Result<Self> {
        Self::with_options(url, RabbitMqOptions::default())
    }

    /// Like [`new`](Self::new), with other defaults for what the URL does not set.
    pub fn with_options(url: &str, options: RabbitMqOptions) -> Result<Self> {
        let endpoint = Arc::new(Endpoint::new(url, options)?);
        Ok(Self { endpoint, session: Mutex::default(), starting: tokio::sync::Mutex::default() })
    }

    pub(crate) fn session(&self) -> Result<Arc<Session>, Fault> {
        self.session.lock().clone().ok_or_else(|| Fault::stopped(SCHEME))
    }
}

impl fmt::Debug for RabbitMqTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RabbitMqTransport({})", self.endpoint)
    }
}

#[async_trait]
impl Outbound for RabbitMqTransport {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        match self.session() {
            Ok(_) if batch.is_empty() => Vec::new(),
            Ok(session) => session.send(to, batch).await,
            Err(fault) => vec![Err(fault); batch.len()],
        }
    }
}

#[async_trait]
impl Transport for RabbitMqTransport {
    fn scheme(&self) -> &str {
        SCHEME
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::new()
            .with(Capability::Durable)
            .with(Capability::KeyOrder)
            .with(Capability::Broadcast)
            .with_overlap_from(OVERLAP_FROM)
            .with_max_message_bytes(self.endpoint.options.max_message_bytes)
    }

    async fn start(&self, node: &Node) -> Result<(), Fault> {
        let _turn = self.starting.lock().await;
        if self.session().is_err() {
            let session = Session::start(&self.endpoint, node).await?;
            *self.session.lock() = Some(session);
        }
        Ok(())
    }

    async fn stop(&self) {
        let _turn = self.starting.lock().await;
        let session = self.session.lock().take();
        if let Some(session) = session {
            session.stop().await;
        }
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        Ok(Box::new(Consumer::open(self.session()?, spec).await?))
    }

    fn health(&self) -> Result<(), Fault> {
        let session = self.session()?;
        session.no_alarm()?;
        session.publishing.health().and_then(|()| session.consuming.health())
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }
}
