//! The connection on which the relay and the operator's actions run.

use std::time::Duration;

use messaging_db::Dialect;
use tokio::sync::{Mutex, MutexGuard};

use super::Tables;
use crate::session::Session;

/// The least time for which a server lets the connection sit in a transaction.
pub(super) const SHORTEST_IDLE_LIMIT: Duration = Duration::from_secs(5);

/// On a server it is a connection of its own, so that a busy pool cannot starve it. SQLite lends one of the pool's each
/// time: a database in memory lives only as long as those.
#[derive(Default)]
pub(super) struct Link(Mutex<Option<Box<dyn Session>>>);

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

/// A [`Link`] in use. Unless it is [kept](Self::keep), its connection is not used again.
pub(super) struct Open<'a> {
    pub(super) session: Box<dyn Session>,
    home: Option<MutexGuard<'a, Option<Box<dyn Session>>>>,
    _turn: Option<MutexGuard<'a, ()>>,
}

impl Link {
    pub(super) async fn open<'a>(
        &'a self,
        tables: &'a Tables,
        access: Access,
        idle_limit: Duration,
    ) -> sqlx::Result<Open<'a>> {
        if tables.dialect() == Dialect::Sqlite {
            let turn = if access == Access::Write { tables.turn_to_write().await } else { None };
            return Ok(Open { session: tables.source.borrow().await?, home: None, _turn: turn });
        }
        let mut home = self.0.lock().await;
        let session = match home.take() {
            Some(session) => session,
            None => connect(tables, idle_limit).await?,
        };
        Ok(Open { session, home: Some(home), _turn: None })
    }
}

impl Open<'_> {
    pub(super) fn keep<T>(self, outcome: T) -> sqlx::Result<T> {
        if let Some(mut home) = self.home {
            *home = Some(self.session);
        }
        Ok(outcome)
    }
}

async fn connect(tables: &Tables, idle_limit: Duration) -> sqlx::Result<Box<dyn Session>> {
    let mut session = tables.source.take().await?;
    if tables.dialect() == Dialect::MySql {
        // The default level locks gaps, which would hold up publishers. The timeout frees a stalled process's locks.
        let seconds = idle_limit.as_secs() + 1;
        let settings = format!("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET wait_timeout = {seconds}");
        session.script(tables.names.sql(&settings)).await?;
    }
    Ok(session)
}
