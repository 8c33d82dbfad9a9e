//! Nisshi, a Kafka-compatible broker, built with its `dynostore` and `libsql` features. `TEST_KAFKA_URL` may name an
//! existing cluster, on which the tests create topics and groups.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use crate::need::setting;
use crate::{Need, Proxy, Recipe, Server, Site, blocking, find_program, output_of};

const VARIABLE: &str = "TEST_KAFKA_URL";

/// What [`Broker::start`] needs.
pub fn need() -> Need {
    need_private().or_variable(VARIABLE)
}

/// What a private server needs.
pub fn need_private() -> Need {
    Need::found(program())
}

/// A broker for one test, which must use topics of its own and not stop it.
#[derive(Clone, Debug)]
pub struct Broker {
    url: String,
    _server: Option<Server>,
}

impl Broker {
    /// The cluster that `TEST_KAFKA_URL` names, or else a new broker with its data in memory.
    pub async fn start() -> io::Result<Self> {
        if let Some(url) = setting(VARIABLE) {
            return Ok(Self { url, _server: None });
        }
        let server = Server::start(Nisshi { in_memory: true, ..Nisshi::default() }).await?;
        Ok(Self { url: server.url().to_owned(), _server: Some(server) })
    }

    /// The URL that clients use.
    pub fn url(&self) -> &str {
        &self.url
    }
}

/// A private broker whose data survives a kill.
pub async fn server() -> io::Result<Server> {
    Server::start(Nisshi::default()).await
}

/// A private broker that sends its clients through a proxy. They connect to the proxy's URL.
pub async fn proxied_server() -> io::Result<(Server, Proxy)> {
    let recipe = Nisshi::default();
    let advertised = recipe.advertised.clone();
    let server = Server::start(recipe).await?;
    let proxy = Proxy::start(server.url()).await?;
    advertised.get_or_init(|| proxy.port());
    server.kill().await?;
    server.restart().await?;
    Ok((server, proxy))
}

/// A private broker that takes only TLS, with this PEM certificate and key, and only this SCRAM-SHA-512 login.
pub async fn secured_server(certificate: &str, key: &str, user: &str, password: &str) -> io::Result<Server> {
    let recipe = Nisshi::default();
    let secured = recipe.secured.clone();
    // The login can only be created while the broker is still open.
    let server = Server::start(recipe).await?;
    server.site().write("server.crt", certificate)?;
    server.site().write("server.key", key)?;
    let mut create = server.site().command(program()?);
    create.args(["user", "create", "--broker", &listener(server.site().port()), user, password]);
    blocking(move || output_of(&mut create)).await?;
    secured.get_or_init(|| ());
    server.kill().await?;
    server.restart().await?;
    Ok(server)
}

#[derive(Debug, Default)]
struct Nisshi {
    in_memory: bool,
    advertised: Arc<OnceLock<u16>>,
    secured: Arc<OnceLock<()>>,
}

impl Recipe for Nisshi {
    fn prepare(&self, _: &Site) -> io::Result<()> {
        Ok(())
    }

    fn commands(&self, site: &Site) -> io::Result<Vec<Command>> {
        let mut command = site.command(program()?);
        command.args(["broker", "--silent", "--group-initial-rebalance-delay", "0s", "--group-poll-interval", "100ms"]);
        command.args(["--storage-engine", if self.in_memory { "memory://nisshi/" } else { "sqlite://nisshi.db" }]);
        command.args(["--listener-url", &listener(site.port())]);
        command.args(["--advertised-listener-url", &listener(self.advertised.get().map_or(site.port(), |port| *port))]);
        if self.secured.get().is_some() {
            command.args(["--authentication", "--cert", "server.crt", "--key", "server.key"]);
        }
        Ok(vec![command])
    }

    fn url(&self, site: &Site) -> String {
        format!("kafka://127.0.0.1:{}", site.port())
    }
}

fn listener(port: u16) -> String {
    format!("tcp://127.0.0.1:{port}")
}

fn program() -> io::Result<PathBuf> {
    find_program("nisshi", &[])
}
