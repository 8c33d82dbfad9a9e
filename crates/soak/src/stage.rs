//! The servers of one run, which are its own, and the proxies through which the workers reach them.

use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use test_servers::{Proxy, Server, postgres, rabbitmq};

use crate::worker::LEASE;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Backend {
    /// The transport in one SQLite file, and the application's tables in another
    Sqlite,
    /// The transport and the application's tables in one PostgreSQL database
    Postgres,
    /// RabbitMQ, with the application's tables in PostgreSQL
    Rabbitmq,
}

pub(crate) struct Stage {
    pub(crate) transport: String,
    pub(crate) database: String,
    /// The same database, for the audit, with no proxy in between.
    pub(crate) database_direct: String,
    /// How long a silence must last for a worker's messages to go to another.
    pub(crate) past_the_lease: Duration,
    pub(crate) servers: Vec<(Server, Proxy)>,
    _folder: TempDir,
}

impl Stage {
    pub(crate) async fn set(backend: Backend) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let servers = match backend {
            Backend::Sqlite => Vec::new(),
            Backend::Postgres => vec![proxied(postgres::server().await?).await?],
            Backend::Rabbitmq => {
                let broker = rabbitmq::Release::System.server().await?;
                vec![proxied(postgres::server().await?).await?, proxied(broker).await?]
            }
        };
        let file = |name| format!("sqlite://{}", folder.path().join(name).display());
        let (options, past_the_lease) = match backend {
            Backend::Sqlite | Backend::Postgres => ("", 2 * LEASE),
            // The broker knows nothing of leases, and gives up on a connection after two to three heartbeats.
            Backend::Rabbitmq => ("?heartbeat=1s", Duration::from_millis(3500)),
        };
        Ok(Self {
            transport: servers.last().map_or_else(|| file("bus.db"), |(_, proxy)| format!("{}{options}", proxy.url())),
            past_the_lease,
            database: servers.first().map_or_else(|| file("app.db"), |(_, proxy)| proxy.url().into()),
            database_direct: servers.first().map_or_else(|| file("app.db"), |(server, _)| server.url().into()),
            servers,
            _folder: folder,
        })
    }
}

async fn proxied(server: Server) -> Result<(Server, Proxy)> {
    let proxy = Proxy::start(server.url()).await?;
    Ok((server, proxy))
}
