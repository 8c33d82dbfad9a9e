//! The suite that every transport runs.

use std::sync::Arc;

use messaging_conformance::{BoxError, Cut, Factory, Restart, Suite, async_trait};
use messaging_kafka::KafkaTransport;
use messaging_ports::Transport;
use test_servers::kafka::{self, Broker};
use test_servers::{Proxy, Server};

use crate::rig::{lease, with_options};

pub(crate) fn suite() -> Suite {
    let suite = Suite::new("conformance", async || Ok(Calm(Broker::start().await?)))
        .starts_at_oldest()
        .lease(lease())
        .ignored_if(kafka::need().reason_to_ignore());
    if kafka::need_private().reason_to_ignore().is_some() {
        return suite;
    }
    suite.with_restart(Private::start).with_cut(Private::start)
}

fn transport(url: &str) -> Result<Arc<dyn Transport>, BoxError> {
    Ok(Arc::new(KafkaTransport::new(&with_options(url, "partitions=2"))?))
}

struct Calm(Broker);

#[async_trait]
impl Factory for Calm {
    async fn connect(&self) -> Result<Arc<dyn Transport>, BoxError> {
        transport(self.0.url())
    }
}

struct Private(Server, Proxy);

impl Private {
    async fn start() -> Result<Self, BoxError> {
        let (server, proxy) = kafka::proxied_server().await?;
        Ok(Self(server, proxy))
    }
}

#[async_trait]
impl Factory for Private {
    async fn connect(&self) -> Result<Arc<dyn Transport>, BoxError> {
        transport(self.1.url())
    }
}

#[async_trait]
impl Restart for Private {
    async fn restart(&self) -> Result<(), BoxError> {
        self.0.kill().await?;
        Ok(self.0.restart().await?)
    }
}

#[async_trait]
impl Cut for Private {
    async fn cut(&self) -> Result<(), BoxError> {
        self.1.cut();
        Ok(())
    }
}
