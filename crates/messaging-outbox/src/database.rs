//! The three databases behind one small object, so that the rest of the crate is not generic.

use std::marker::PhantomData;
use std::ops::DerefMut;
use std::sync::Weak;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use messaging_db::{Backend, LeaseHolder, NamedLease, Term};
use sqlx::{Connection, Pool, SqlStr, Transaction};

use sealed::Driver;
pub(crate) use sealed::Sql;
pub use sealed::{Arg, Row};

use crate::guard::{Guarded, Terms};

pub(crate) type Heard<'a> = &'a (dyn Fn() + Sync);

/// A database that can hold an outbox: `sqlx::Sqlite`, `sqlx::Postgres` or `sqlx::MySql`, each behind its feature.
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

        /// Turns each commit into a rollback for as long as `armed` lives, where the database has a hook for that.
        fn refuse_commits(_connection: &mut Self::Connection, _armed: Weak<()>) -> BoxFuture<'_, sqlx::Result<()>> {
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
    fn refuse_commits(connection: &mut Self::Connection, armed: Weak<()>) -> BoxFuture<'_, sqlx::Result<()>> {
        connection.lock_handle().map_ok(|mut handle| handle.set_commit_hook(move || armed.strong_count() == 0)).boxed()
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
            while let Ok(received) = tokio::time::timeout(Duration::from_secs(60), listener.try_recv()).await {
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

/// A connection to any of the databases.
pub(crate) trait Session: Send {
    /// Runs any number of statements.
    fn script(&mut self, sql: SqlStr) -> BoxFuture<'_, sqlx::Result<()>>;
    /// Returns how many rows matched.
    fn change(&mut self, sql: Sql, arguments: &[Arg<'_>]) -> BoxFuture<'_, sqlx::Result<u64>>;
    fn query(&mut self, sql: Sql, arguments: &[Arg<'_>]) -> BoxFuture<'_, sqlx::Result<Vec<Box<dyn Row>>>>;
    fn begin(&mut self, statement: SqlStr) -> BoxFuture<'_, sqlx::Result<Box<dyn Atomic + '_>>>;
    fn lease<'a>(&'a mut self, lease: &'a NamedLease) -> Box<dyn Leasing + 'a>;
}

/// A [`Session`] inside a transaction, which a drop rolls back.
pub(crate) trait Atomic: Session {
    fn commit<'a>(self: Box<Self>) -> BoxFuture<'a, sqlx::Result<()>>
    where
        Self: 'a;
}

/// A [`NamedLease`] on a [`Session`].
#[async_trait]
pub(crate) trait Leasing: Send {
    async fn acquire(&mut self, holder: &str, length: Duration) -> sqlx::Result<Option<Term>>;
    async fn renew(&mut self, term: Term, length: Duration) -> sqlx::Result<bool>;
    async fn release(&mut self, term: Term) -> sqlx::Result<()>;
    async fn holder(&mut self) -> sqlx::Result<Option<LeaseHolder>>;
}

/// Makes a [`Session`] of anything that leads to a connection.
pub(crate) struct On<DB, C>(C, PhantomData<fn() -> DB>);

impl<DB: Database, C: DerefMut<Target = DB::Connection>> On<DB, C> {
    pub(crate) fn new(connection: C) -> Self {
        Self(connection, PhantomData)
    }
}

impl<DB: Database, C: DerefMut<Target = DB::Connection> + Send> Session for On<DB, C> {
    fn script(&mut self, sql: SqlStr) -> BoxFuture<'_, sqlx::Result<()>> {
        DB::run_script(&mut self.0, sql)
    }

    fn change(&mut self, sql: Sql, arguments: &[Arg<'_>]) -> BoxFuture<'_, sqlx::Result<u64>> {
        DB::run_change(&mut self.0, sql, arguments)
    }

    fn query(&mut self, sql: Sql, arguments: &[Arg<'_>]) -> BoxFuture<'_, sqlx::Result<Vec<Box<dyn Row>>>> {
        DB::run_query(&mut self.0, sql, arguments)
    }

    fn begin(&mut self, statement: SqlStr) -> BoxFuture<'_, sqlx::Result<Box<dyn Atomic + '_>>> {
        let connection: &mut DB::Connection = &mut self.0;
        Box::pin(async move { Ok(Box::new(On::<DB, _>::new(connection.begin_with(statement).await?)) as _) })
    }

    fn lease<'a>(&'a mut self, lease: &'a NamedLease) -> Box<dyn Leasing + 'a> {
        Box::new(LeaseOn::<DB> { connection: &mut self.0, lease })
    }
}

impl<DB: Database> Atomic for On<DB, Transaction<'_, DB>> {
    fn commit<'a>(self: Box<Self>) -> BoxFuture<'a, sqlx::Result<()>>
    where
        Self: 'a,
    {
        Box::pin(self.0.commit())
    }
}

impl<DB: Database> Atomic for On<DB, Guarded<DB>> {
    fn commit<'a>(self: Box<Self>) -> BoxFuture<'a, sqlx::Result<()>>
    where
        Self: 'a,
    {
        Box::pin(self.0.commit())
    }
}

struct LeaseOn<'a, DB: Database> {
    connection: &'a mut DB::Connection,
    lease: &'a NamedLease,
}

#[async_trait]
impl<DB: Database> Leasing for LeaseOn<'_, DB> {
    async fn acquire(&mut self, holder: &str, length: Duration) -> sqlx::Result<Option<Term>> {
        self.lease.acquire::<DB>(self.connection, holder, length).await
    }

    async fn renew(&mut self, term: Term, length: Duration) -> sqlx::Result<bool> {
        self.lease.renew::<DB>(self.connection, term, length).await
    }

    async fn release(&mut self, term: Term) -> sqlx::Result<()> {
        self.lease.release::<DB>(self.connection, term).await
    }

    async fn holder(&mut self) -> sqlx::Result<Option<LeaseHolder>> {
        self.lease.holder::<DB>(self.connection).await
    }
}

/// A pool of connections to any of the databases.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    /// A connection that goes back to the pool.
    async fn borrow(&self) -> sqlx::Result<Box<dyn Session>>;
    /// A connection that the pool set up, and no longer counts.
    async fn take(&self) -> sqlx::Result<Box<dyn Session>>;
    async fn begin(&self, terms: Terms) -> sqlx::Result<Box<dyn Atomic>>;
    async fn listen(&self, channel: &str, heard: Heard<'_>) -> sqlx::Result<()>;
    fn is_closed(&self) -> bool;
}

#[async_trait]
impl<DB: Database> Source for Pool<DB> {
    async fn borrow(&self) -> sqlx::Result<Box<dyn Session>> {
        Ok(Box::new(On::<DB, _>::new(self.acquire().await?)))
    }

    async fn take(&self) -> sqlx::Result<Box<dyn Session>> {
        Ok(Box::new(On::<DB, _>::new(Box::new(self.acquire().await?.detach()))))
    }

    async fn begin(&self, terms: Terms) -> sqlx::Result<Box<dyn Atomic>> {
        Ok(Box::new(On::<DB, _>::new(Guarded::begin(self, terms).await?)))
    }

    async fn listen(&self, channel: &str, heard: Heard<'_>) -> sqlx::Result<()> {
        DB::listen(self, channel, heard).await
    }

    fn is_closed(&self) -> bool {
        Pool::is_closed(self)
    }
}
