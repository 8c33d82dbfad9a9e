//! The ports, on a Kafka cluster.

use std::fmt;
use std::sync::Arc;

use messaging_core::{Destination, Result, Timestamp, Topic};
use messaging_ports::{
    Admin, Capabilities, Capability, Fault, Inbound, Node, Outbound, Outgoing, QueueSpec, Receipt, Replay,
    ReplayStream, Transport, async_trait,
};
use parking_lot::RwLock;
use tokio::time::timeout;

use crate::clients::Clients;
use crate::cluster::Cluster;
use crate::consumer::KafkaInbound;
use crate::endpoint::Endpoint;
use crate::{KafkaOptions, SCHEME, replay, wire};

/// A transport on a Kafka cluster.
pub struct KafkaTransport {
    endpoint: Endpoint,
    options: KafkaOptions,
    running: RwLock<Option<Arc<Cluster>>>,
    starting_or_stopping: tokio::sync::Mutex<()>,
}

impl KafkaTransport {
    /// Reads `kafka://[user:password@]host:port[,host:port...][?option=value&...]`. It connects when it is started.
    pub fn new(url: &str) -> Result<Self> {
        Self::with_options(url, KafkaOptions::default())
    }

    /// Like [`new`](Self::new), with these options for whatever the URL does not set.
    pub fn with_options(url: &str, mut options: KafkaOptions) -> Result<Self> {
        let endpoint = Endpoint::parse(url, &mut options)?;
        options.check()?;
        Ok(Self { endpoint, options, running: RwLock::default(), starting_or_stopping: tokio::sync::Mutex::default() })
    }

    fn started(&self) -> Result<Arc<Cluster>, Fault> {
        self.running.read().clone().ok_or_else(|| Fault::stopped(SCHEME))
    }

    pub(crate) fn cluster(&self) -> Result<Arc<Cluster>, Fault> {
        let cluster = self.started()?;
        cluster.check()?;
        Ok(cluster)
    }
}

#[async_trait]
impl Outbound for KafkaTransport {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        match self.started() {
            Ok(cluster) => cluster.send(to, batch).await,
            Err(fault) => vec![Err(fault); batch.len()],
        }
    }
}

#[async_trait]
impl Transport for KafkaTransport {
    fn scheme(&self) -> &str {
        SCHEME
    }

    fn capabilities(&self) -> Capabilities {
        let declared = Capabilities::new().with(Capability::Durable).with(Capability::KeyOrder);
        declared.with(Capability::Broadcast).with_max_message_bytes(wire::largest_message(&self.options))
    }

    async fn start(&self, node: &Node) -> Result<(), Fault> {
        let _alone = self.starting_or_stopping.lock().await;
        if self.started().is_err() {
            let cluster = Cluster::connect(Clients::new(self.endpoint.clone(), self.options.clone(), node)).await?;
            *self.running.write() = Some(cluster);
        }
        Ok(())
    }

    async fn stop(&self) {
        let _alone = self.starting_or_stopping.lock().await;
        let Some(cluster) = self.running.write().take() else { return };
        cluster.clients.stopped.cancel();
        cluster.producer.close().await;
        cluster.copier.close().await;
        cluster.clients.alive.close();
        // With the broker away, a client takes long to give up. It finishes by itself.
        let _ = timeout(self.options.timeout, cluster.clients.alive.wait()).await;
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        Ok(Box::new(KafkaInbound::open(self.cluster()?, spec).await?))
    }

    fn health(&self) -> Result<(), Fault> {
        self.cluster()?.clients.health.alarm().map_or(Ok(()), Err)
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }

    fn replay(&self) -> Option<&dyn Replay> {
        Some(self)
    }
}

#[async_trait]
impl Replay for KafkaTransport {
    async fn read(&self, topic: &Topic, since: Timestamp) -> Result<ReplayStream, Fault> {
        replay::read(self.cluster()?, topic.clone(), since).await
    }
}

impl Drop for KafkaTransport {
    fn drop(&mut self) {
        if let Some(cluster) = self.running.get_mut() {
            cluster.clients.stopped.cancel();
        }
    }
}

impl fmt::Debug for KafkaTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { endpoint, options, .. } = self;
        f.debug_struct("KafkaTransport").field("brokers", &endpoint.brokers).field("options", options).finish()
    }
}
