//! The application's database, which holds an outbox and sagas.

use std::time::Duration;

use anyhow::{Result, bail};
use messaging_core::{Error, ErrorKind};
use messaging_db::{Dialect, Setup, sqlite};
use messaging_outbox::{OutboxAdmin, OutboxOptions};
use messaging_saga::SagaAdmin;
use messaging_sql::{SqlOptions, SqlTransport};
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, MySqlPool, PgPool, SqlitePool};
use tokio::time::timeout;

use crate::exit::Stop;
use crate::target::suggest_migrating;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

pub(crate) struct Database {
    address: Address,
    options: OutboxOptions,
}

enum Address {
    Sqlite(Box<SqliteConnectOptions>),
    Postgres(Box<PgConnectOptions>),
    MySql(Box<MySqlConnectOptions>),
}

/// Evaluates `$body` with a pool of whichever type the database needs.
macro_rules! with_pool {
    ($database:expr, $setup:expr, |$pool:ident| $body:expr) => {
        match &$database.address {
            Address::Sqlite(address) => {
                probe(sqlite::connect(address, $setup)).await?;
                let $pool = SqlitePool::connect_lazy_with(*address.clone());
                $body
            }
            Address::Postgres(address) => {
                probe(address.connect()).await?;
                let $pool = PgPool::connect_lazy_with(*address.clone());
                $body
            }
            Address::MySql(address) => {
                probe(address.connect()).await?;
                let $pool = MySqlPool::connect_lazy_with(*address.clone());
                $body
            }
        }
    };
}

impl Database {
    /// Checks the URL, and touches nothing.
    pub(crate) fn new(url: &str, options: OutboxOptions) -> Result<Self> {
        let malformed = |_| Stop::Usage("--database is not a valid URL");
        let address = match url.split_once(':') {
            Some(("sqlite", _)) => Address::Sqlite(Box::new(sqlite::options(url)?)),
            Some(("postgres" | "postgresql", _)) => {
                // The transport's check refuses a mistyped parameter, such as `sslmod`, which sqlx would pass over.
                SqlTransport::postgres(url, SqlOptions::default())?;
                Address::Postgres(Box::new(url.parse().map_err(malformed)?))
            }
            Some(("mysql" | "mariadb", _)) => Address::MySql(Box::new(url.parse().map_err(malformed)?)),
            _ => bail!(Stop::Usage("--database must begin with sqlite://, postgres:// or mysql://")),
        };
        Ok(Self { address, options })
    }

    pub(crate) async fn outbox(&self) -> Result<OutboxAdmin> {
        with_pool!(self, Setup::Check, |pool| OutboxAdmin::open(pool, &self.options).await).map_err(suggest_migrating)
    }

    /// `None` if it has no table for them.
    pub(crate) async fn sagas(&self) -> Result<Option<SagaAdmin>> {
        with_pool!(self, Setup::Check, |pool| SagaAdmin::open(pool, &self.options).await).map_err(suggest_migrating)
    }

    pub(crate) async fn migrate(&self) -> Result<()> {
        with_pool!(self, Setup::Migrate, |pool| {
            OutboxAdmin::migrate(pool.clone(), &self.options).await?;
            SagaAdmin::migrate(pool, &self.options).await?;
        });
        Ok(())
    }

    pub(crate) fn migration_script(&self) -> Result<String> {
        let dialect = match self.address {
            Address::Sqlite(_) => Dialect::Sqlite,
            Address::Postgres(_) => Dialect::Postgres,
            Address::MySql(_) => Dialect::MySql,
        };
        Ok(OutboxAdmin::migration_script(dialect, &self.options, 0)?
            + "\n"
            + &SagaAdmin::migration_script(dialect, &self.options, 0)?)
    }
}

/// Tries one connection, because a pool would try for half a minute and then tell only that time ran out.
async fn probe<C: Connection>(
    connecting: impl Future<Output = Result<C, impl Into<messaging_db::Error>>>,
) -> Result<()> {
    let failed = |kind, why: String| Error::new(kind, format!("cannot open the outbox's database: {why}"));
    let late = |_| failed(ErrorKind::Unavailable, "it did not answer in time".into());
    let connection = timeout(CONNECT_WITHIN, connecting).await.map_err(late)?.map_err(|error| {
        let error: messaging_db::Error = error.into();
        failed(
            if error.class().is_transient() { ErrorKind::Unavailable } else { ErrorKind::Storage },
            error.to_string(),
        )
    })?;
    Ok(connection.close().await?)
}
