//! The suite that every transport runs. SQLite has no server to restart and no connection to cut.

use std::sync::Arc;

use messaging_conformance::{Cut, Factory, Restart, Suite, async_trait};
use messaging_db::Dialect;
use messaging_ports::Transport;
use test_servers::{Proxy, Server, Tests, postgres};

use crate::support::{Outcome, Place, transport};

pub(crate) fn add(tests: &mut Tests) {
    tests.extend(Suite::new("sqlite::conformance", || Place::new(Dialect::Sqlite)).trials());
    let mut suite = Suite::new("postgres::conformance", || Place::new(Dialect::Postgres)).with_cut(Proxied::new);
    if postgres::need_private().reason_to_ignore().is_none() {
        suite = suite.with_restart(|| async { Ok(Private(postgres::server().await?)) });
    }
    tests.extend(suite.ignored_if(postgres::need().reason_to_ignore()).trials());
}

fn connect(url: &str) -> Outcome<Arc<dyn Transport>> {
    Ok(Arc::new(transport(url, |_| {})?))
}

#[async_trait]
impl Factory for Place {
    async fn connect(&self) -> Outcome<Arc<dyn Transport>> {
        connect(&self.url)
    }
}

struct Private(Server);

#[async_trait]
impl Factory for Private {
    async fn connect(&self) -> Outcome<Arc<dyn Transport>> {
        connect(self.0.url())
    }
}

#[async_trait]
impl Restart for Private {
    async fn restart(&self) -> Outcome {
        self.0.kill().await?;
        Ok(self.0.restart().await?)
    }
}

struct Proxied {
    proxy: Proxy,
    _place: Place,
}

impl Proxied {
    async fn new() -> Outcome<Self> {
        let place = Place::new(Dialect::Postgres).await?;
        Ok(Self { proxy: Proxy::start(&place.url).await?, _place: place })
    }
}

#[async_trait]
impl Factory for Proxied {
    async fn connect(&self) -> Outcome<Arc<dyn Transport>> {
        connect(self.proxy.url())
    }
}

#[async_trait]
impl Cut for Proxied {
    async fn cut(&self) -> Outcome {
        self.proxy.cut();
        Ok(())
    }
}
