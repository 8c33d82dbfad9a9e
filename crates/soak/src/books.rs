//! The application's own database: how far each producer has got, and one row for each effect.

use std::time::Duration;

use anyhow::Result;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{PgPool, SqlitePool};

use crate::ledger::Effect;

pub(crate) const PRODUCERS: i64 = 2;

pub(crate) enum Books {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// Compiles `$body` once for each database.
macro_rules! with_pool {
    ($books:expr, $pool:ident => $body:expr) => {
        match $books {
            Books::Sqlite($pool) => $body,
            Books::Postgres($pool) => $body,
        }
    };
}

impl Books {
    pub(crate) async fn open(url: &str) -> Result<Self> {
        if !url.starts_with("sqlite:") {
            return Ok(Self::Postgres(PgPool::connect(url).await?));
        }
        let file = url.parse::<SqliteConnectOptions>()?.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        // Only processes are killed, and what they committed outlives that without a wait for the disk.
        let file = file.synchronous(SqliteSynchronous::Normal);
        Ok(Self::Sqlite(SqlitePool::connect_with(file.busy_timeout(Duration::from_secs(60))).await?))
    }

    /// `effects` has no unique constraint, so nothing but the bus keeps an effect from happening twice.
    pub(crate) async fn create(&self) -> Result<()> {
        let effects = match self {
            Self::Sqlite(_) => {
                "CREATE TABLE effects (seq INTEGER PRIMARY KEY, producer BIGINT, number BIGINT, key TEXT)"
            }
            Self::Postgres(_) => "CREATE TABLE effects (seq BIGSERIAL, producer BIGINT, number BIGINT, key TEXT)",
        };
        with_pool!(self, pool => {
            sqlx::query(effects).execute(pool).await?;
            sqlx::query("CREATE TABLE producers (id BIGINT PRIMARY KEY, produced BIGINT, quota BIGINT)").execute(pool).await?;
            for id in 0..PRODUCERS {
                sqlx::query("INSERT INTO producers VALUES ($1, 0, 0)").bind(id).execute(pool).await?;
            }
        });
        Ok(())
    }

    /// Lets each producer go on until it has reached `quota`.
    pub(crate) async fn allow(&self, quota: i64) -> Result<()> {
        const ALLOW: &str = "UPDATE producers SET quota = $1";
        Ok(with_pool!(self, pool => sqlx::query(ALLOW).bind(quota).execute(pool).await.map(drop))?)
    }

    pub(crate) async fn produced(&self) -> Result<Vec<i64>> {
        const PRODUCED: &str = "SELECT produced FROM producers ORDER BY id";
        Ok(with_pool!(self, pool => sqlx::query_scalar(PRODUCED).fetch_all(pool).await)?)
    }

    pub(crate) async fn count_effects(&self) -> Result<i64> {
        Ok(with_pool!(self, pool => sqlx::query_scalar("SELECT count(*) FROM effects").fetch_one(pool).await)?)
    }

    pub(crate) async fn effects(&self) -> Result<Vec<Effect>> {
        const EFFECTS: &str = "SELECT producer, number, key FROM effects ORDER BY seq";
        Ok(with_pool!(self, pool => sqlx::query_as(EFFECTS).fetch_all(pool).await)?)
    }
}
