//! What both sides share: an empty database, its pool, and the handler's own write.

use anyhow::{Context, Result};
use harness::Order;
use messaging_outbox::{Database, Dialect};
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, Pool, Row, SqlStr};

/// The outbox lends three quarters to handlers, which lets the default 16 run at once.
const CONNECTIONS: u32 = 21;
const DATABASE: &str = "bench_transactional";

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Int(u64),
    Bytes(&'a [u8]),
}

/// Plain sqlx, without its bounds.
pub trait Db: Database {
    fn script_on(connection: &mut Self::Connection, sql: String) -> impl Future<Output = Result<()>> + Send;
    fn rows(
        connection: &mut Self::Connection,
        sql: SqlStr,
        values: &[Value<'_>],
    ) -> impl Future<Output = Result<Vec<Self::Row>>> + Send;
    fn first_column(row: &Self::Row) -> Result<&[u8]>;
}

macro_rules! db {
    ($database:ty) => {
        impl Db for $database {
            async fn script_on(connection: &mut Self::Connection, sql: String) -> Result<()> {
                Ok(connection.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.map(drop)?)
            }

            async fn rows(
                connection: &mut Self::Connection,
                sql: SqlStr,
                values: &[Value<'_>],
            ) -> Result<Vec<Self::Row>> {
                let mut query = sqlx::query(sql);
                for value in values {
                    query = match *value {
                        Value::Int(number) => query.bind(number.cast_signed()),
                        Value::Bytes(bytes) => query.bind(bytes),
                    };
                }
                Ok(connection.fetch_all(query).await?)
            }

            fn first_column(row: &Self::Row) -> Result<&[u8]> {
                Ok(row.try_get_unchecked(0)?)
            }
        }
    };
}
db!(sqlx::Postgres);
db!(sqlx::Sqlite);
#[cfg(feature = "mysql")]
db!(sqlx::MySql);

/// Chooses MySQL's form of a statement, or the one with numbered parameters.
pub fn sql<DB: Db>(numbered: &'static str, mysql: &'static str) -> SqlStr {
    SqlStr::from_static(if DB::DIALECT == Dialect::MySql { mysql } else { numbered })
}

/// Commits are synchronous on all three, as they are by default.
pub async fn empty<DB: Db>(url: &str) -> Result<Pool<DB>> {
    let url = if DB::DIALECT == Dialect::Sqlite {
        ours::empty_database(url).await?;
        let url = format!("{url}?mode=rwc");
        DB::script_on(&mut DB::Connection::connect(&url).await?, "PRAGMA journal_mode = WAL".into()).await?;
        url
    } else {
        let mut connection = DB::Connection::connect(url).await?;
        for statement in ["DROP DATABASE IF EXISTS", "CREATE DATABASE"] {
            DB::script_on(&mut connection, format!("{statement} {DATABASE}")).await?;
        }
        format!("{}/{DATABASE}", url.rsplit_once('/').context("the URL names no database")?.0)
    };
    let pool = PoolOptions::new().min_connections(CONNECTIONS).max_connections(CONNECTIONS).test_before_acquire(false);
    let pool: Pool<DB> = pool.connect(&url).await?;
    let invoices = "CREATE TABLE invoices (id BIGINT PRIMARY KEY, cents BIGINT NOT NULL)";
    DB::script_on(&mut *pool.acquire().await?, invoices.into()).await?;
    Ok(pool)
}

pub async fn write_invoice<DB: Db>(tx: &mut DB::Connection, order: &Order) -> Result<()> {
    let insert = sql::<DB>("INSERT INTO invoices VALUES ($1, $2)", "INSERT INTO invoices VALUES (?, ?)");
    DB::rows(tx, insert, &[Value::Int(order.id), Value::Int(order.cents)]).await.map(drop)
}
