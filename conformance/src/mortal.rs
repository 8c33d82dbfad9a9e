use std::sync::Arc;

use messaging_core::Destination;
use messaging_ports::{
    Budget, Capabilities, Delivery, Fault, Inbound, Node, Outbound, Outgoing, QueueSpec, Receipt, Transport,
    async_trait,
};
use tokio_util::sync::CancellationToken;

/// A transport or consumer in a process that can be killed: from `death` on, no consumer's call gets through.
#[derive(Debug)]
pub(crate) struct Mortal<T> {
    pub(crate) inner: T,
    pub(crate) death: CancellationToken,
}

impl<T> Mortal<T> {
    async fn while_alive<R>(&self, call: impl Future<Output = Result<R, Fault>>) -> Result<R, Fault> {
        self.death.run_until_cancelled(call).await.unwrap_or_else(|| Err(Fault::stopped("killed")))
    }
}

#[async_trait]
impl Outbound for Mortal<Arc<dyn Transport>> {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        self.inner.send(to, batch).await
    }
}

#[async_trait]
impl Transport for Mortal<Arc<dyn Transport>> {
    fn scheme(&self) -> &str {
        self.inner.scheme()
    }

    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn start(&self, node: &Node) -> Result<(), Fault> {
        self.inner.start(node).await
    }

    async fn stop(&self) {
        self.inner.stop().await;
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Box<dyn Inbound>, Fault> {
        Ok(Box::new(Mortal { inner: self.while_alive(self.inner.open(spec)).await?, death: self.death.clone() }))
    }
}

#[async_trait]
impl Inbound for Mortal<Box<dyn Inbound>> {
    async fn wait(&self) {
        self.death.run_until_cancelled(self.inner.wait()).await;
    }

    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>, Fault> {
        self.while_alive(self.inner.fetch(budget)).await
    }

    async fn settle(&self) -> Result<(), Fault> {
        self.while_alive(self.inner.settle()).await
    }

    async fn renew(&self) -> Result<(), Fault> {
        self.while_alive(self.inner.renew()).await
    }

    async fn close(&self) -> Result<(), Fault> {
        self.while_alive(self.inner.close()).await
    }
}
