use sqlx::SqlStr;

/// Which SQL a database speaks.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Dialect {
    /// SQLite.
    Sqlite,
    /// PostgreSQL 14 or later.
    Postgres,
    /// MySQL or MariaDB.
    MySql,
}

impl Dialect {
    /// An SQL expression for the database's clock, in whole microseconds since 1970.
    pub const fn now_micros(self) -> &'static str {
        match self {
            Self::Sqlite => "CAST(unixepoch('subsec') * 1000000 AS INTEGER)",
            Self::Postgres => "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
            Self::MySql => "TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))",
        }
    }
}

/// An sqlx database that this crate supports.
pub trait Backend: sealed::Statements {
    /// Its SQL.
    const DIALECT: Dialect;
}

pub(crate) mod sealed {
    use super::SqlStr;

    /// A value to bind.
    #[derive(Clone, Copy, Debug)]
    pub enum Argument<'a> {
        Integer(i64),
        Text(&'a str),
    }

    /// The few shapes of statement that this crate runs, so that generic code needs none of sqlx's bounds.
    pub trait Statements: sqlx::Database {
        /// Runs any number of statements.
        fn script(connection: &mut Self::Connection, sql: SqlStr) -> impl Future<Output = sqlx::Result<()>> + Send;

        /// Returns how many rows matched.
        fn change(
            connection: &mut Self::Connection,
            sql: SqlStr,
            arguments: &[Argument<'_>],
        ) -> impl Future<Output = sqlx::Result<u64>> + Send;

        /// Returns the first row of a query for two integers and a text.
        fn row(
            connection: &mut Self::Connection,
            sql: SqlStr,
            arguments: &[Argument<'_>],
        ) -> impl Future<Output = sqlx::Result<Option<(i64, i64, String)>>> + Send;
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
macro_rules! backend {
    ($database:ty, $dialect:expr) => {
        impl Backend for $database {
            const DIALECT: Dialect = $dialect;
        }

        const _: () = {
            use sealed::Argument;
            use sqlx::{Database, Executor, FromRow, query::Query};

            fn bound<'a>(
                sql: SqlStr,
                arguments: &[Argument<'a>],
            ) -> Query<'a, $database, <$database as Database>::Arguments> {
                arguments.iter().fold(sqlx::query(sql), |query, argument| match *argument {
                    Argument::Integer(integer) => query.bind(integer),
                    Argument::Text(text) => query.bind(text),
                })
            }

            impl sealed::Statements for $database {
                async fn script(connection: &mut Self::Connection, sql: SqlStr) -> sqlx::Result<()> {
                    connection.execute(sqlx::raw_sql(sql)).await.map(drop)
                }

                async fn change(
                    connection: &mut Self::Connection,
                    sql: SqlStr,
                    arguments: &[Argument<'_>],
                ) -> sqlx::Result<u64> {
                    Ok(bound(sql, arguments).execute(connection).await?.rows_affected())
                }

                async fn row(
                    connection: &mut Self::Connection,
                    sql: SqlStr,
                    arguments: &[Argument<'_>],
                ) -> sqlx::Result<Option<(i64, i64, String)>> {
                    let rows = bound(sql, arguments).fetch_all(connection).await?;
                    rows.first().map(FromRow::from_row).transpose()
                }
            }
        };
    };
}

#[cfg(feature = "sqlite")]
backend!(sqlx::Sqlite, Dialect::Sqlite);
#[cfg(feature = "postgres")]
backend!(sqlx::Postgres, Dialect::Postgres);
#[cfg(feature = "mysql")]
backend!(sqlx::MySql, Dialect::MySql);
