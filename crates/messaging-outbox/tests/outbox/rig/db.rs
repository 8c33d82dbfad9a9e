//! What differs between the databases, as far as the tests go.

use std::any::Any;
use std::io;
use std::path::Path;

use anyhow::Result;
use futures::future::BoxFuture;
use messaging_outbox::Database;
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, Executor, MySql, Pool, Postgres, Sqlite};
use test_servers::{Need, Server, mariadb, postgres};

/// An empty database, which lasts as long as this does.
pub(crate) struct Place {
    pub(crate) url: String,
    _keep: Box<dyn Any + Send + Sync>,
}

impl Place {
    pub(crate) fn new(url: &str, keep: impl Any + Send + Sync) -> Self {
        Self { url: url.to_owned(), _keep: Box::new(keep) }
    }

    fn of(database: test_servers::Database) -> Self {
        Self { url: database.url().to_owned(), _keep: Box::new(database) }
    }
}

pub(crate) trait Db: Database + Statements {
    const LABEL: &str;
    /// The type of a key that counts up.
    const SERIAL: &str;
    /// Begins a transaction that may read before it writes.
    const BEGIN: &str = "BEGIN";

    fn need() -> Need;
    fn need_private() -> Need;
    async fn place() -> io::Result<Place>;
    /// A server to kill, if the database has servers.
    async fn server() -> io::Result<Option<Server>>;
}

impl Db for Sqlite {
    const LABEL: &str = "sqlite";
    const SERIAL: &str = "INTEGER PRIMARY KEY AUTOINCREMENT";
    const BEGIN: &str = "BEGIN IMMEDIATE";

    fn need() -> Need {
        Need::nothing()
    }

    fn need_private() -> Need {
        Need::nothing()
    }

    async fn place() -> io::Result<Place> {
        let folder = tempfile::tempdir()?;
        Ok(Place::new(&format!("sqlite://{}?mode=rwc", folder.path().join("app.db").display()), folder))
    }

    async fn server() -> io::Result<Option<Server>> {
        Ok(None)
    }
}

macro_rules! on_server {
    ($database:ty, $servers:ident, $serial:literal) => {
        impl Db for $database {
            const LABEL: &str = stringify!($servers);
            const SERIAL: &str = $serial;

            fn need() -> Need {
                $servers::need()
            }

            fn need_private() -> Need {
                $servers::need_private()
            }

            async fn place() -> io::Result<Place> {
                $servers::database().await.map(Place::of)
            }

            async fn server() -> io::Result<Option<Server>> {
                $servers::server().await.map(Some)
            }
        }
    };
}
on_server!(Postgres, postgres, "BIGSERIAL PRIMARY KEY");
on_server!(MySql, mariadb, "BIGINT AUTO_INCREMENT PRIMARY KEY");

/// Spares the tests sqlx's bounds.
pub(crate) trait Statements: sqlx::Database {
    fn run(connection: &mut Self::Connection, sql: impl Into<String>) -> BoxFuture<'_, sqlx::Result<()>>;
    /// The first column of each row.
    fn numbers(connection: &mut Self::Connection, sql: impl Into<String>) -> BoxFuture<'_, sqlx::Result<Vec<i64>>>;
    /// Runs an application's sqlx migrations.
    async fn migrate(pool: &Pool<Self>, folder: &Path) -> Result<()>;
}

macro_rules! statements {
    ($($database:ty),*) => {$(
        impl Statements for $database {
            fn run(connection: &mut Self::Connection, sql: impl Into<String>) -> BoxFuture<'_, sqlx::Result<()>> {
                let running = connection.execute(sqlx::raw_sql(AssertSqlSafe(sql.into())));
                Box::pin(async { running.await.map(drop) })
            }

            fn numbers(
                connection: &mut Self::Connection,
                sql: impl Into<String>,
            ) -> BoxFuture<'_, sqlx::Result<Vec<i64>>> {
                Box::pin(sqlx::query_scalar(AssertSqlSafe(sql.into())).persistent(false).fetch_all(connection))
            }

            async fn migrate(pool: &Pool<Self>, folder: &Path) -> Result<()> {
                Ok(Migrator::new(folder).await?.run(pool).await?)
            }
        }
    )*};
}
statements!(Sqlite, Postgres, MySql);
