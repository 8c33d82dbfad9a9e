//! Connections and pools of any database behind small objects, so that the rest of the crate is not generic.

use std::marker::PhantomData;
use std::ops::DerefMut;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use messaging_db::{LeaseHolder, NamedLease, Term};
use sqlx::{Connection, Pool, SqlStr, Transaction};

use crate::database::{Arg, Database, Heard, Row, Sql};
use crate::guard::{Guarded, Terms};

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
