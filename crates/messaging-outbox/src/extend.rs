//! For crates that keep tables beside the outbox's, as sagas do. A service has no need of it.

use futures::future::BoxFuture;
use messaging_core::Result;
use messaging_db::{Dialect, Namespace};

use crate::database::Sql;
pub use crate::database::{Arg, Row};
use crate::guard::Guarded;
pub use crate::inbox::own::{Marked, OwnInbox};
use crate::tables::render;
use crate::{Database, Outbox, OutboxOptions};

/// A statement that runs on any [`Database`] without sqlx's bounds.
#[derive(Clone, Debug)]
pub struct Statement(Sql);

impl Statement {
    /// Fills in a [`Namespace`] template in which `?` is a parameter. Connections keep it prepared.
    pub fn repeated(names: &Namespace, template: &str) -> Self {
        Self(Sql { text: render(names, template), repeated: true })
    }

    /// Like [`repeated`](Self::repeated), but planned anew each time.
    pub fn once(names: &Namespace, template: &str) -> Self {
        Self(Sql { text: render(names, template), repeated: false })
    }

    /// Runs it, and returns how many rows matched.
    pub fn change<'c, DB: Database>(
        &self,
        connection: &'c mut DB::Connection,
        arguments: &[Arg<'_>],
    ) -> BoxFuture<'c, sqlx::Result<u64>> {
        DB::run_change(connection, self.0.clone(), arguments)
    }

    /// Runs it in a transaction of its own, at `READ COMMITTED`, and returns how many rows matched.
    pub async fn change_alone<DB: Database>(&self, outbox: &Outbox<DB>, arguments: &[Arg<'_>]) -> sqlx::Result<u64> {
        let _turn = outbox.shared.tables.turn_to_write().await;
        let mut tx = Guarded::begin(outbox.pool(), outbox.shared.own_terms()).await?;
        let matched = self.change::<DB>(&mut tx, arguments).await?;
        tx.commit().await.map(|()| matched)
    }

    /// Runs it, and returns its rows.
    pub fn query<'c, DB: Database>(
        &self,
        connection: &'c mut DB::Connection,
        arguments: &[Arg<'_>],
    ) -> BoxFuture<'c, sqlx::Result<Vec<Box<dyn Row>>>> {
        DB::run_query(connection, self.0.clone(), arguments)
    }
}

/// Where `options` put the tables.
pub fn namespace(options: &OutboxOptions, dialect: Dialect) -> Result<Namespace> {
    options.namespace(dialect)
}
