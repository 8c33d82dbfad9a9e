use std::sync::Arc;

use messaging_conformance::{BoxError, Cut, Factory, Restart, Suite, async_trait};
use messaging_ports::Transport;
use messaging_rabbitmq::RabbitMqTransport;
use test_servers::Proxy;
use test_servers::rabbitmq::Release;

use crate::broker::Visit;

pub(crate) fn suite(name: &str, release: Release) -> Suite {
    Suite::new(name, move || async move { Ok(Visit::shared(release).await?) })
        .with_restart(move || async move { Ok(Visit::alone(release).await?) })
        .with_cut(move || async move {
            let visit = Visit::shared(release).await?;
            Ok(Proxied { proxy: Proxy::start(&visit.url()).await?, _visit: visit })
        })
}

#[async_trait]
impl Factory for Visit {
    async fn connect(&self) -> Result<Arc<dyn Transport>, BoxError> {
        Ok(Arc::new(RabbitMqTransport::new(&self.url())?))
    }
}

#[async_trait]
impl Restart for Visit {
    async fn restart(&self) -> Result<(), BoxError> {
        self.server().kill().await?;
        Ok(self.server().restart().await?)
    }
}

struct Proxied {
    proxy: Proxy,
    _visit: Visit,
}

#[async_trait]
impl Factory for Proxied {
    async fn connect(&self) -> Result<Arc<dyn Transport>, BoxError> {
        Ok(Arc::new(RabbitMqTransport::new(self.proxy.url())?))
    }
}

#[async_trait]
impl Cut for Proxied {
    async fn cut(&self) -> Result<(), BoxError> {
        self.proxy.cut();
        Ok(())
    }
}
