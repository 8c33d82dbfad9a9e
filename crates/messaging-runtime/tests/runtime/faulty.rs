//! The in-memory transport with switches that make it fail.

use std::sync::Arc;
use std::time::Duration;

use messaging_inmemory::InMemoryTransport;
use messaging_ports::{
    Admin, Budget, Capabilities, Delivery, Fault, Inbound, Node, Outbound, Outgoing, QueueSpec, Receipt, Transport,
    async_trait,
};
use messaging_runtime::ErrorKind;
use messaging_runtime::core::Destination;
use parking_lot::{Mutex, MutexGuard};

#[derive(Debug, Default)]
pub(crate) struct Switches {
    pub(crate) away: bool,
    /// How long each of the next sends takes.
    pub(crate) send_times: Vec<Duration>,
    /// The next send is stored and then reported as in doubt.
    pub(crate) doubt_once: bool,
    pub(crate) panic_on_fetch: bool,
    pub(crate) capabilities: Option<Capabilities>,
    /// Consumers opened before this was last raised are finished.
    pub(crate) generation: u32,
    /// The size of each send so far.
    pub(crate) sends: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Faulty {
    inner: InMemoryTransport,
    switches: Arc<Mutex<Switches>>,
}

impl Faulty {
    /// A connection to `broker`. Its clones share its switches.
    pub(crate) fn on(broker: &InMemoryTransport) -> Self {
        Self { inner: broker.clone(), switches: Arc::default() }
    }

    pub(crate) fn switches(&self) -> MutexGuard<'_, Switches> {
        self.switches.lock()
    }
}

fn reach(switches: &Mutex<Switches>) -> Result<(), Fault> {
    if switches.lock().away { Err(Fault::transient("the broker is away")) } else { Ok(()) }
}

#[async_trait]
impl Outbound for Faulty {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        self.switches().sends.push(batch.len());
        let time = self.switches().send_times.pop();
        if let Some(time) = time {
            tokio::time::sleep(time).await;
        }
        if let Err(fault) = reach(&self.switches) {
            return vec![Err(fault); batch.len()];
        }
        let receipts = self.inner.send(to, batch).await;
        let doubt = std::mem::take(&mut self.switches().doubt_once);
        if doubt { vec![Err(Fault::in_doubt("the connection broke")); batch.len()] } else { receipts }
    }
}

#[async_trait]
impl Transport for Faulty {
    fn scheme(&self) -> &str {
        self.inner.scheme()
    }

    fn capabilities(&self) -> Capabilities {
        self.switches().capabilities.unwrap_or(self.inner.capabilities())
    }

    async fn start(&self, node: &Node) -> Result<(), Fault> {
        reach(&self.switches)?;
        self.inner.start(node).await
    }

    async fn stop(&self) {
        self.inner.stop().await;
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        reach(&self.switches)?;
        let generation = self.switches().generation;
        Ok(Box::new(Consumer { inner: self.inner.open(spec).await?, switches: self.switches.clone(), generation }))
    }

    fn health(&self) -> Result<(), Fault> {
        reach(&self.switches)
    }

    fn admin(&self) -> Option<&dyn Admin> {
        self.inner.admin()
    }
}

struct Consumer {
    inner: Box<dyn Inbound>,
    switches: Arc<Mutex<Switches>>,
    generation: u32,
}

impl Consumer {
    fn reach(&self) -> Result<(), Fault> {
        reach(&self.switches)?;
        let whole = self.switches.lock().generation == self.generation;
        if whole { Ok(()) } else { Err(Fault::permanent(ErrorKind::Unavailable, "the channel is closed")) }
    }
}

#[async_trait]
impl Inbound for Consumer {
    async fn wait(&self) {
        self.inner.wait().await;
    }

    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>, Fault> {
        assert!(!self.switches.lock().panic_on_fetch, "a bug in the transport");
        self.reach()?;
        self.inner.fetch(budget).await
    }

    async fn settle(&self) -> Result<(), Fault> {
        self.reach()?;
        self.inner.settle().await
    }

    async fn renew(&self) -> Result<(), Fault> {
        self.reach()?;
        self.inner.renew().await
    }

    async fn close(&self) -> Result<(), Fault> {
        self.reach()?;
        self.inner.close().await
    }
}
