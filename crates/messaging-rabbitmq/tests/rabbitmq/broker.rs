//! One broker at a time, which tests share or have to themselves.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;
use test_servers::rabbitmq::{RabbitMq, Release};
use test_servers::{Need, Port, Server, find_program, output_of};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The broker's `max_message_size`, which is the default from 4.0 on.
const LARGEST_BODY: &str = "16777216";

static RUNNING: RwLock<Option<Broker>> = RwLock::const_new(None);

pub(crate) fn need(release: Release) -> Need {
    release.need().and(Need::found(find_program("openssl", &[])))
}

struct Broker {
    release: Release,
    server: Server,
    tls_port: Port,
}

impl Broker {
    async fn start(release: Release) -> Result<Self> {
        let tls_port = Port::reserve()?;
        let files = TempDir::new()?;
        make_certificates(files.path())?;
        fs::write(files.path().join("definitions.json"), definitions().to_string())?;
        let mut recipe = RabbitMq::new(release)?
            .setting("max_message_size", LARGEST_BODY)
            .setting("load_definitions", "{folder}/definitions.json")
            .setting("listeners.ssl.default", &format!("127.0.0.1:{}", tls_port.number()))
            .setting("ssl_options.cacertfile", "{folder}/ca.pem")
            .setting("ssl_options.certfile", "{folder}/server.pem")
            .setting("ssl_options.keyfile", "{folder}/server.key")
            .setting("ssl_options.verify", "verify_peer")
            .setting("ssl_options.fail_if_no_peer_cert", "true");
        for file in fs::read_dir(files.path())? {
            let file = file?;
            recipe = recipe.file(file.file_name(), fs::read(file.path())?);
        }
        Ok(Self { release, server: Server::start(recipe).await?, tls_port })
    }
}

/// `worker` may create nothing that lasts. Queues whose names begin with `limited` have a low delivery limit.
fn definitions() -> serde_json::Value {
    let user = |name, password| json!({ "name": name, "password": password, "tags": "" });
    let may =
        |user, configure| json!({ "user": user, "vhost": "/", "configure": configure, "write": ".*", "read": ".*" });
    json!({
        "vhosts": [{ "name": "/" }],
        "users": [user("guest", "guest"), user("worker", "p@ss/word")],
        "permissions": [may("guest", ".*"), may("worker", ":(reply|broadcast):|:lock$")],
        "policies": [{
            "vhost": "/", "name": "limited", "pattern": "^limited.*[a-z]:[a-z]+\\.[a-z]+$", "apply-to": "queues",
            "priority": 0, "definition": { "delivery-limit": 2 },
        }],
    })
}

fn make_certificates(folder: &Path) -> Result<()> {
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    for (name, signing) in [("ca", ""), ("stranger", ""), ("server", signed), ("client", signed)] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {signing}"
        );
        output_of(Command::new("openssl").current_dir(folder).args(arguments.split_whitespace()))?;
    }
    Ok(())
}

enum Guard {
    Shared { _lock: RwLockReadGuard<'static, Option<Broker>> },
    Alone { _lock: RwLockWriteGuard<'static, Option<Broker>> },
}

/// One test's use of the broker, under a prefix of its own.
pub(crate) struct Visit {
    pub(crate) release: Release,
    pub(crate) prefix: String,
    pub(crate) tls_port: u16,
    server: Server,
    _guard: Guard,
}

impl Visit {
    pub(crate) async fn shared(release: Release) -> Result<Self> {
        let mut running = RUNNING.read().await;
        if !is_of(&running, release) {
            drop(running);
            running = switch_to(release).await?.downgrade();
        }
        let (server, tls_port) = parts(&running)?;
        Ok(Self::new(release, server, tls_port, Guard::Shared { _lock: running }))
    }

    /// For a test that disturbs the whole broker.
    pub(crate) async fn alone(release: Release) -> Result<Self> {
        let running = switch_to(release).await?;
        let (server, tls_port) = parts(&running)?;
        Ok(Self::new(release, server, tls_port, Guard::Alone { _lock: running }))
    }

    fn new(release: Release, server: Server, tls_port: u16, guard: Guard) -> Self {
        Self { release, prefix: format!("t{:08x}.", fastrand::u32(..)), tls_port, server, _guard: guard }
    }

    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    /// Each lane is a quorum queue to create, so there are fewer than by default.
    pub(crate) fn url(&self) -> String {
        format!("{}?prefix={}&lanes=2", self.server.url(), self.prefix)
    }

    pub(crate) fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.server.site().folder().join(name)
    }

    pub(crate) async fn control(&self, arguments: &[&str]) -> Result<String> {
        Ok(self.release.control(&self.server, arguments).await?)
    }
}

fn is_of(running: &Option<Broker>, release: Release) -> bool {
    running.as_ref().is_some_and(|broker| broker.release == release)
}

fn parts(running: &Option<Broker>) -> Result<(Server, u16)> {
    running.as_ref().map(|broker| (broker.server.clone(), broker.tls_port.number())).context("no broker is running")
}

async fn switch_to(release: Release) -> Result<RwLockWriteGuard<'static, Option<Broker>>> {
    let mut running = RUNNING.write().await;
    if !is_of(&running, release) {
        *running = None;
        *running = Some(Broker::start(release).await?);
    }
    Ok(running)
}
