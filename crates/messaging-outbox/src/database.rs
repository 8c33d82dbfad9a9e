//! The three databases behind one trait, so that users see one bound.

use std::sync::Arc;

use futures::future::BoxFuture;
use messaging_db::Backend;
use sqlx::{Pool, SqlStr};

use sealed::Driver;
pub(crate) use sealed::Sql;
pub use sealed::{Arg, Row};

use crate::tripwire::Tripwire;

pub(crate) type Heard<'a> = &'a (dyn Fn() + Sync);

/// A database that can hold an outbox: `sqlx::Sqlite`, `sqlx::Postgres` or `sqlx::MySql`, each behind its feature.
#[diagnostic::on_unimplemented(
    message = "the outbox cannot use `{Self}`",
    note = "it takes sqlx's `Sqlite`, `Postgres` and `MySql`, but not `Any`",
    note = "turn on the feature `sqlite`, `postgres` or `mysql` of messaging-outbox, and of messaging-saga if you use it"
)]
pub trait Database: Backend + Driver {}

mod sealed {
    use super::*;

    /// A value to bind.
    #[derive(Clone, Copy, Debug)]
    pub enum Arg<'a> {
        /// An integer.
        Int(i64),
        /// Text.
        Text(&'a str),
        /// A binary string.
        Bytes(&'a [u8]),
    }

    /// A statement, and whether it is worth keeping prepared.
    #[derive(Clone, Debug)]
    pub struct Sql {
        pub text: SqlStr,
        pub repeated: bool,
    }

    /// A row of a result.
    pub trait Row: Send + Sync {
        /// A 64-bit integer, unless it is null.
        fn maybe_int(&self, column: usize) -> sqlx::Result<Option<i64>>;
        /// Text or a binary string.
        fn bytes(&self, column: usize) -> sqlx::Result<&[u8]>;

        /// A 64-bit integer, or zero for null.
        fn int(&self, column: usize) -> sqlx::Result<i64> {
            Ok(self.maybe_int(column)?.unwrap_or_default())
        }

        /// Text, in which what is not UTF-8 is replaced.
        fn text(&self, column: usize) -> sqlx::Result<String> {
            Ok(String::from_utf8_lossy(self.bytes(column)?).into_owned())
        }
    }

    pub trait Driver: sqlx::Database {
        fn run_script(connection: &mut Self::Connection, sql: SqlStr) -> BoxFuture<'_, sqlx::Result<()>>;

        fn run_change<'c>(
            connection: &'c mut Self::Connection,
            sql: Sql,
            arguments: &[Arg<'_>],
        ) -> BoxFuture<'c, sqlx::Result<u64>>;

        fn run_query<'c>(
            connection: &'c mut Self::Connection,
            sql: Sql,
            arguments: &[Arg<'_>],
        ) -> BoxFuture<'c, sqlx::Result<Vec<Box<dyn Row>>>>;

        /// Where the database is, without credentials.
        fn locate(pool: &Pool<Self>) -> String;

        /// Changes what the database needs changed, before the tables are made.
        fn set_up(_connection: &mut Self::Connection) -> BoxFuture<'_, sqlx::Result<()>> {
            Box::pin(async { Ok(()) })
        }

        /// Has `wire` watch commits and rollbacks, where the database has hooks for that.
        fn lay_tripwire(_connection: &mut Self::Connection, _wire: Arc<Tripwire>) -> BoxFuture<'_, sqlx::Result<()>> {
            Box::pin(async { Ok(()) })
        }

        /// Calls `heard` for each notification on `channel`, and whenever some may have been lost. It returns after a
        /// long silence, which may be a dead connection.
        fn listen<'a>(_pool: &'a Pool<Self>, _channel: &'a str, _heard: Heard<'a>) -> BoxFuture<'a, sqlx::Result<()>> {
            Box::pin(std::future::pending())
        }
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
macro_rules! driver {
    ($database:ty, $row:ty $(, $extra:item)*) => {
        impl Database for $database {}

        const _: () = {
            use futures::{FutureExt, TryFutureExt};
            use sqlx::{Executor, query::Query};

            type Arguments = <$database as sqlx::Database>::Arguments;

            fn bound(sql: Sql, arguments: &[Arg<'_>]) -> Query<'static, $database, Arguments> {
                let query = sqlx::query(sql.text).persistent(sql.repeated);
                arguments.iter().fold(query, |query, argument| match *argument {
                    Arg::Int(integer) => query.bind(integer),
                    Arg::Text(text) => query.bind(text),
                    Arg::Bytes(bytes) => query.bind(bytes),
                })
            }

            impl Row for $row {
                fn maybe_int(&self, column: usize) -> sqlx::Result<Option<i64>> {
                    sqlx::Row::try_get_unchecked(self, column)
                }

                fn bytes(&self, column: usize) -> sqlx::Result<&[u8]> {
                    sqlx::Row::try_get_unchecked(self, column)
                }
            }

            impl Driver for $database {
                fn run_script(connection: &mut Self::Connection, sql: SqlStr) -> BoxFuture<'_, sqlx::Result<()>> {
                    connection.execute(sqlx::raw_sql(sql)).map_ok(drop).boxed()
                }

                fn run_change<'c>(
                    connection: &'c mut Self::Connection,
                    sql: Sql,
                    arguments: &[Arg<'_>],
                ) -> BoxFuture<'c, sqlx::Result<u64>> {
                    connection.execute(bound(sql, arguments)).map_ok(|done| done.rows_affected()).boxed()
                }

                fn run_query<'c>(
                    connection: &'c mut Self::Connection,
                    sql: Sql,
                    arguments: &[Arg<'_>],
                ) -> BoxFuture<'c, sqlx::Result<Vec<Box<dyn Row>>>> {
                    let erase = |rows: Vec<$row>| rows.into_iter().map(|row| Box::new(row) as Box<dyn Row>).collect();
                    connection.fetch_all(bound(sql, arguments)).map_ok(erase).boxed()
                }

                $($extra)*
            }
        };
    };
}

#[cfg(feature = "sqlite")]
driver!(
    sqlx::Sqlite,
    sqlx::sqlite::SqliteRow,
    fn locate(pool: &Pool<Self>) -> String {
        pool.connect_options().get_filename().display().to_string()
    },
    fn set_up(connection: &mut Self::Connection) -> BoxFuture<'_, sqlx::Result<()>> {
        messaging_db::sqlite::enable_wal(connection).boxed()
    },
    fn lay_tripwire(connection: &mut Self::Connection, wire: Arc<Tripwire>) -> BoxFuture<'_, sqlx::Result<()>> {
        connection.lock_handle().map_ok(move |mut handle| wire.lay(&mut handle)).boxed()
    }
);

#[cfg(feature = "postgres")]
driver!(
    sqlx::Postgres,
    sqlx::postgres::PgRow,
    fn locate(pool: &Pool<Self>) -> String {
        let options = pool.connect_options();
        format!("{}:{}/{}", options.get_host(), options.get_port(), options.get_database().unwrap_or_default())
    },
    fn listen<'a>(pool: &'a Pool<Self>, channel: &'a str, heard: Heard<'a>) -> BoxFuture<'a, sqlx::Result<()>> {
        Box::pin(async move {
            // A listener keeps its connection, so it must not take one of the application's.
            let own = sqlx::postgres::PgPoolOptions::new().max_connections(1);
            let own = own.connect_lazy_with((*pool.connect_options()).clone());
            let mut listener = sqlx::postgres::PgListener::connect_with(&own).await?;
            listener.listen(channel).await?;
            heard();
            while let Ok(received) = tokio::time::timeout(std::time::Duration::from_secs(60), listener.try_recv()).await
            {
                received?;
                heard();
            }
            Ok(())
        })
    }
);

#[cfg(feature = "mysql")]
driver!(
    sqlx::MySql,
    sqlx::mysql::MySqlRow,
    fn locate(pool: &Pool<Self>) -> String {
        let options = pool.connect_options();
        format!("{}:{}/{}", options.get_host(), options.get_port(), options.get_database().unwrap_or_default())
    }
);
