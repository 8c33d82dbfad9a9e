//! The servers of one run, which are its own, and the proxies through which the workers reach them.

use anyhow::Result;
use tempfile::TempDir;
use test_servers::{Proxy, Server, postgres, rabbitmq};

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
        Ok(Self {
            transport: servers.last().map_or_else(|| file("bus.db"), |(_, proxy)| proxy.url().into()),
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
