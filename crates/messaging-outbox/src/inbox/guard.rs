//! Keeps a handler that has swallowed an error from committing a part of its work.
//!
//! PostgreSQL refuses every statement after an error. SQLite and MySQL may roll back instead, and would then commit
//! each later statement by itself. On all three, a commit would not reveal what happened.

use std::sync::Arc;

use messaging_db::Dialect;
use scopeguard::ScopeGuard;
use sqlx::SqlSafeStr;

use super::Tx;
use crate::Database;

/// A savepoint is lost with its transaction.
const SQLITE_ARM: &str = "SAVEPOINT messaging_inbox";
/// It also bounds the wait for a locked table, which by default is a day or more.
const MYSQL_ARM: &str = "SET @messaging_autocommit = @@autocommit, @messaging_wait = @@lock_wait_timeout; \
                         SET autocommit = 0, lock_wait_timeout = 3; SAVEPOINT messaging_inbox";
const MYSQL_COMMIT: &str = "COMMIT; SET autocommit = @messaging_autocommit; SET lock_wait_timeout = @messaging_wait";
const MYSQL_ROLL_BACK: &str = "ROLLBACK; SET autocommit = coalesce(@messaging_autocommit, @@autocommit); \
                               SET lock_wait_timeout = coalesce(@messaging_wait, @@lock_wait_timeout)";
const MOST_UNREAD_ERRORS: u32 = 1000;

/// A handler's transaction. Dropping it rolls back, and leaves the connection as it was.
pub(super) struct Guarded<DB: Database> {
    tx: ScopeGuard<Tx<DB>, fn(Tx<DB>)>,
    /// SQLite commits nothing while this lives.
    armed: Option<Arc<()>>,
}

impl<DB: Database> Guarded<DB> {
    /// Unless `armed`, it is a plain transaction.
    pub(super) async fn new(tx: Tx<DB>, armed: bool) -> sqlx::Result<Self> {
        let on_drop = if armed && DB::DIALECT == Dialect::MySql { restore_autocommit } else { drop };
        let mut guarded = Self { tx: scopeguard::guard(tx, on_drop), armed: armed.then(Arc::default) };
        match (guarded.armed.as_ref().map(Arc::downgrade), DB::DIALECT) {
            (None, _) | (_, Dialect::Postgres) => {}
            (Some(_), Dialect::MySql) => run(guarded.tx(), MYSQL_ARM).await?,
            (Some(armed), Dialect::Sqlite) => {
                DB::refuse_commits(guarded.tx(), armed).await?;
                run(guarded.tx(), SQLITE_ARM).await?;
            }
        }
        Ok(guarded)
    }

    pub(super) fn tx(&mut self) -> &mut Tx<DB> {
        &mut self.tx
    }

    /// Fails if the database has given up on the transaction.
    pub(super) async fn check(&mut self) -> sqlx::Result<()> {
        let check = if DB::DIALECT == Dialect::Postgres { "SELECT" } else { "RELEASE SAVEPOINT messaging_inbox" };
        if self.armed.is_some() { run(self.tx(), check).await } else { Ok(()) }
    }

    pub(super) async fn commit(mut self) -> sqlx::Result<()> {
        if self.armed.take().is_some() && DB::DIALECT == Dialect::MySql {
            run(self.tx(), MYSQL_COMMIT).await?;
            // sqlx now rolls back nothing, on its way to the pool.
            drop(ScopeGuard::into_inner(self.tx));
            return Ok(());
        }
        ScopeGuard::into_inner(self.tx).commit().await
    }
}

/// The connection goes back to the pool only afterwards.
fn restore_autocommit<DB: Database>(mut tx: Tx<DB>) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    runtime.spawn(async move {
        // A try may only get the error of an earlier statement whose answer was never read: one that was dropped, or the
        // rollback of each nested transaction. After any other kind of error the pool closes the connection.
        for _ in 0..MOST_UNREAD_ERRORS {
            if !matches!(run(&mut tx, MYSQL_ROLL_BACK).await, Err(sqlx::Error::Database(_))) {
                break;
            }
        }
    });
}

async fn run<DB: Database>(tx: &mut Tx<DB>, script: &'static str) -> sqlx::Result<()> {
    DB::run_script(tx, script.into_sql_str()).await
}
