//! A transaction on the application's pool that neither waits for locks nor keeps them without end.
//!
//! If it is armed, it also keeps a handler that has swallowed an error from committing a part of its work. PostgreSQL
//! refuses every statement after an error. SQLite and MySQL may roll back instead, and would then commit each later
//! statement by itself. On all three, a commit would not reveal what happened.

use std::fmt::Write;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use messaging_db::Dialect;
use scopeguard::ScopeGuard;
use sqlx::{AssertSqlSafe, Connection, Pool, SqlSafeStr};

use crate::tripwire::Tripwire;
use crate::{Database, Isolation, Tx};

/// A wait for a lock or a connection ends as a conflict after this, before it can run into the handler's time limit.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// PostgreSQL takes a signed 32-bit number of milliseconds.
const LONGEST_IDLE: Duration = Duration::from_millis(i32::MAX as u64);

/// A savepoint is lost with its transaction.
const MYSQL_ARM: &str = "SET autocommit = 0; SAVEPOINT messaging_inbox";
/// MySQL has no settings that end with the transaction.
const MYSQL_SAVE: &str = "SET @messaging_autocommit = @@autocommit, @messaging_table_wait = @@lock_wait_timeout, \
                          @messaging_row_wait = @@innodb_lock_wait_timeout, @messaging_idle = @@wait_timeout";
const MYSQL_RESTORE: &str = "SET autocommit = @messaging_autocommit, lock_wait_timeout = @messaging_table_wait, \
                             innodb_lock_wait_timeout = @messaging_row_wait, wait_timeout = @messaging_idle";
const MOST_UNREAD_ERRORS: u32 = 1000;

/// The limits that the application has set for itself on PostgreSQL, which are left as they are.
#[derive(Clone, Copy, Default)]
pub(crate) struct OwnLimits {
    pub(crate) lock_wait: bool,
    pub(crate) idle: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) isolation: Option<Isolation>,
    /// The server ends the session after so long a silence. It would otherwise take hours to miss a host that has lost
    /// its power or network, and keep that host's locks meanwhile.
    pub(crate) idle_limit: Duration,
    pub(crate) own_limits: OwnLimits,
    /// Whether the error of a statement might be swallowed.
    pub(crate) armed: bool,
}

impl Terms {
    fn opening(self, dialect: Dialect) -> String {
        let level = self.isolation.map(|isolation| match isolation {
            Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
            Isolation::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
            Isolation::Serializable => "ISOLATION LEVEL SERIALIZABLE",
        });
        let idle_limit = self.idle_limit.min(LONGEST_IDLE);
        match dialect {
            // A transaction that reads first could not wait for the write lock later.
            Dialect::Sqlite => "BEGIN IMMEDIATE".to_owned(),
            Dialect::Postgres => {
                let mut opening = format!("BEGIN {}", level.unwrap_or_default());
                if !self.own_limits.lock_wait {
                    let _ = write!(opening, "; SET LOCAL lock_timeout = {}", LONGEST_WAIT.as_millis());
                }
                if !self.own_limits.idle {
                    let _ =
                        write!(opening, "; SET LOCAL idle_in_transaction_session_timeout = {}", idle_limit.as_millis());
                }
                opening
            }
            // `BEGIN` is last, since sqlx would not roll back after a later statement had failed.
            Dialect::MySql => {
                let (wait, idle) = (LONGEST_WAIT.as_secs(), idle_limit.as_secs() + 1);
                let level = level.map(|level| format!("SET TRANSACTION {level}; ")).unwrap_or_default();
                format!(
                    "{MYSQL_SAVE}, lock_wait_timeout = {wait}, innodb_lock_wait_timeout = {wait}, \
                     wait_timeout = {idle}; {level}BEGIN"
                )
            }
        }
    }
}

/// Dropping it rolls back, and leaves the connection as it was.
pub(crate) struct Guarded<DB: Database>(ScopeGuard<Open<DB>, fn(Open<DB>)>);

struct Open<DB: Database> {
    tx: Tx<DB>,
    armed: Option<Arc<Tripwire>>,
}

impl<DB: Database> Guarded<DB> {
    pub(crate) async fn begin(pool: &Pool<DB>, terms: Terms) -> sqlx::Result<Self> {
        if DB::DIALECT != Dialect::MySql {
            return Self::open(pool, terms).await;
        }
        // If it were dropped halfway, sqlx would put the connection back in the pool with the transaction open.
        let pool = pool.clone();
        tokio::spawn(async move { Self::open(&pool, terms).await }).await.map_err(|_| sqlx::Error::WorkerCrashed)?
    }

    async fn open(pool: &Pool<DB>, terms: Terms) -> sqlx::Result<Self> {
        let tx = pool.begin_with(AssertSqlSafe(terms.opening(DB::DIALECT))).await?;
        let on_drop = match DB::DIALECT {
            Dialect::MySql => restore_settings,
            Dialect::Sqlite if terms.armed => outlast_statements,
            Dialect::Sqlite | Dialect::Postgres => drop,
        };
        let mut guarded = Self(scopeguard::guard(Open { tx, armed: terms.armed.then(Arc::default) }, on_drop));
        match (guarded.0.armed.clone(), DB::DIALECT) {
            (None, _) | (_, Dialect::Postgres) => {}
            (Some(_), Dialect::MySql) => run(guarded.tx(), MYSQL_ARM).await?,
            (Some(wire), Dialect::Sqlite) => DB::lay_tripwire(guarded.tx(), wire).await?,
        }
        Ok(guarded)
    }

    pub(crate) fn tx(&mut self) -> &mut Tx<DB> {
        &mut self.0.tx
    }

    /// Whether a transaction that the database has given up could pass for committed without a [`check`](Self::check).
    pub(crate) fn needs_check(statements_follow: bool) -> bool {
        match DB::DIALECT {
            Dialect::Sqlite => true,
            Dialect::Postgres => !statements_follow,
            Dialect::MySql => false,
        }
    }

    /// Fails if the database has given up on the transaction.
    pub(crate) async fn check(&mut self) -> sqlx::Result<()> {
        let Some(wire) = &self.0.armed else { return Ok(()) };
        match DB::DIALECT {
            Dialect::Sqlite if wire.is_tripped() => Err(tripped()),
            Dialect::Sqlite => Ok(()),
            Dialect::Postgres => run(self.tx(), "SELECT").await,
            Dialect::MySql => run(self.tx(), "RELEASE SAVEPOINT messaging_inbox; SAVEPOINT messaging_inbox").await,
        }
    }

    pub(crate) async fn commit(mut self) -> sqlx::Result<()> {
        if DB::DIALECT != Dialect::MySql {
            let Open { tx, armed } = ScopeGuard::into_inner(self.0);
            let wire = armed.filter(|_| DB::DIALECT == Dialect::Sqlite).inspect(|wire| wire.release());
            tx.commit().await?;
            // A statement that the handler dropped may have rolled back since the check. sqlx then commits nothing.
            return if wire.is_none_or(|wire| wire.has_committed()) { Ok(()) } else { Err(tripped()) };
        }
        let check = if self.0.armed.is_some() { "RELEASE SAVEPOINT messaging_inbox; " } else { "" };
        run(self.tx(), AssertSqlSafe(format!("{check}COMMIT; {MYSQL_RESTORE}"))).await?;
        // sqlx now rolls back nothing, on its way to the pool.
        drop(ScopeGuard::into_inner(self.0));
        Ok(())
    }
}

impl<DB: Database> Deref for Guarded<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0.tx
    }
}

impl<DB: Database> DerefMut for Guarded<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0.tx
    }
}

fn tripped() -> sqlx::Error {
    sqlx::Error::InvalidArgument("SQLite has rolled back".into())
}

/// Keeps the wire until the statements that the handler left running have ended, so that none commits by itself.
fn outlast_statements<DB: Database>(Open { mut tx, armed }: Open<DB>) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    runtime.spawn(async move {
        _ = tx.ping().await;
        drop(armed);
    });
}

/// The connection goes back to the pool only afterwards.
fn restore_settings<DB: Database>(Open { mut tx, .. }: Open<DB>) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    runtime.spawn(async move {
        // A try may only get the error of an earlier statement whose answer was never read: one that was dropped, or the
        // rollback of each nested transaction. After any other kind of error the pool closes the connection.
        for _ in 0..MOST_UNREAD_ERRORS {
            let restored = run(&mut tx, AssertSqlSafe(format!("ROLLBACK; {MYSQL_RESTORE}"))).await;
            if !matches!(restored, Err(sqlx::Error::Database(_))) {
                break;
            }
        }
    });
}

async fn run<DB: Database>(tx: &mut Tx<DB>, script: impl SqlSafeStr) -> sqlx::Result<()> {
    DB::run_script(tx, script.into_sql_str()).await
}
