//! The store beside an outbox. A step holds its row's lock from before it runs until it commits. A first step has
//! no row to lock, so the primary key decides between those that race, and the losers run again.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use messaging_core::{Failure, HandlerError, Result};
use messaging_db::{Dialect, ErrorClass, Namespace};
use messaging_outbox::extend::Arg::{Int, Text};
use messaging_outbox::extend::{OwnInbox, Row, Statement};
use messaging_outbox::{Database, Outbox};
use messaging_runtime::Delivery;
use messaging_runtime::extend::Registration;

use super::clean::Cleaner;
use super::{Change, Decide, Ignored, Key, Saved, Store, Stored, table};
use crate::error::{failed, set_up_failed};

pub(crate) struct SqlStore<DB: Database> {
    outbox: Outbox<DB>,
    inbox: OwnInbox<DB>,
    statements: Statements,
}

struct Statements {
    read: Statement,
    lock: Statement,
    /// These two write a running instance and a finished one.
    insert: [Statement; 2],
    update: [Statement; 2],
    ignore: Statement,
}

impl Statements {
    fn new(names: &Namespace) -> Self {
        const READ: &str = "SELECT expires, timeouts, state FROM {p}sagas";
        const ROW: &str = "WHERE saga = ? AND id = ?";
        const EXPIRES: [&str; 2] = ["0", "{now} + ?"];
        let statement = |template: String| Statement::repeated(names, &template);
        let for_update = if names.dialect() == Dialect::Sqlite { "" } else { "FOR UPDATE" };
        // An error would do as well, but PostgreSQL logs each.
        let unless_there = if names.dialect() == Dialect::Postgres { "ON CONFLICT DO NOTHING" } else { "" };
        Self {
            read: statement(format!("{READ} {ROW}")),
            lock: statement(format!("{READ} {ROW} {for_update}")),
            insert: EXPIRES.map(|expires| {
                statement(format!(
                    "INSERT INTO {{p}}sagas (steps, started, updated, timeouts, state, expires, saga, id) \
                     VALUES (1, {{now}}, {{now}}, ?, ?, {expires}, ?, ?) {unless_there}"
                ))
            }),
            // SQLite rewrites the index of each column that is named.
            update: ["", ", expires = {now} + ?"].map(|expires| {
                statement(format!(
                    "UPDATE {{p}}sagas SET steps = steps + 1, updated = {{now}}, timeouts = ?, state = ?{expires} {ROW}"
                ))
            }),
            ignore: statement(format!("UPDATE {{p}}sagas SET ignored = ignored + 1 {ROW}")),
        }
    }
}

impl<DB: Database> SqlStore<DB> {
    pub(crate) async fn open(outbox: &Outbox<DB>) -> Result<Self> {
        let names = outbox.namespace();
        table::set_up(outbox.pool(), names, outbox.options().setup).await.map_err(set_up_failed)?;
        Ok(Self { outbox: outbox.clone(), inbox: OwnInbox::new(outbox), statements: Statements::new(names) })
    }

    async fn step(
        &self,
        delivery: &Delivery,
        key: Key<'_>,
        decide: Decide<'_>,
    ) -> Result<Option<Ignored>, HandlerError> {
        let (delivery, trouble) = ([delivery], |error| trouble::<DB>(key.saga, error));
        let Some(mut marked) = self.inbox.begin(&delivery).await? else { return Ok(None) };
        let (tx, row) = (marked.connection(), [Text(key.saga), Text(key.id)]);
        let found = self.statements.lock.query::<DB>(tx, &row).await.and_then(|rows| stored(&rows)).map_err(trouble)?;
        let writes = if found.is_some() { &self.statements.update } else { &self.statements.insert };
        let ignored = match decide(found)? {
            Change::Ignore(reason) => {
                self.statements.ignore.change::<DB>(tx, &row).await.map_err(trouble)?;
                Some(reason)
            }
            Change::Save(saved) => {
                if !save::<DB>(tx, writes, key, &saved).await.map_err(trouble)? {
                    return Err(Failure::conflict("another message has just started this instance").into());
                }
                for token in &saved.cancelled {
                    self.outbox.cancel(tx, token).await.map_err(OwnInbox::<DB>::not_the_messages_fault)?;
                }
                None
            }
        };
        marked.commit().await.map(|()| ignored)
    }
}

/// Returns `false` if the row that it was to insert is there.
async fn save<DB: Database>(
    tx: &mut DB::Connection,
    [running, finished]: &[Statement; 2],
    key: Key<'_>,
    saved: &Saved,
) -> sqlx::Result<bool> {
    let mut arguments = vec![Text(&saved.timeouts), Text(&saved.state)];
    arguments.extend(saved.keep_for.map(|retention| Int(retention.as_micros() as i64)));
    arguments.extend([Text(key.saga), Text(key.id)]);
    let statement = if saved.keep_for.is_some() { finished } else { running };
    match statement.change::<DB>(tx, &arguments).await {
        Err(error) if ErrorClass::of(&error) == ErrorClass::Duplicate => Ok(false),
        written => Ok(written? > 0),
    }
}

/// Only a value that the database refuses, such as text outside its encoding, is the message's fault.
fn trouble<DB: Database>(saga: &str, error: sqlx::Error) -> HandlerError {
    const DATA_EXCEPTION: &str = "22";
    let state = error.as_database_error().and_then(|error| error.code());
    let refused = state.is_some_and(|state| state.starts_with(DATA_EXCEPTION));
    let error = failed(&format!("run a step of saga `{saga}`"), error);
    if refused { error.into() } else { OwnInbox::<DB>::not_the_messages_fault(error) }
}

fn stored(rows: &[Box<dyn Row>]) -> sqlx::Result<Option<Stored>> {
    let Some(row) = rows.first() else { return Ok(None) };
    Ok(Some(Stored { finished: row.int(0)? > 0, timeouts: row.bytes(1)?.into(), state: row.bytes(2)?.into() }))
}

#[async_trait]
impl<DB: Database> Store for SqlStore<DB> {
    async fn update(
        &self,
        delivery: &Delivery,
        key: Key<'_>,
        decide: Decide<'_>,
    ) -> Result<Option<Ignored>, HandlerError> {
        self.step(delivery, key, decide).map_err(OwnInbox::<DB>::classed).await
    }

    async fn read(&self, key: Key<'_>) -> Result<Option<Stored>> {
        let read = async {
            let mut connection = self.outbox.pool().acquire().await?;
            stored(&self.statements.read.query::<DB>(&mut connection, &[Text(key.saga), Text(key.id)]).await?)
        };
        read.await.map_err(|error| failed("read an instance", error))
    }

    fn adopt(&self, handler: Registration<()>, saga: &'static str, retention: Duration) -> Registration<()> {
        self.inbox.adopt(handler).task(Arc::new(Cleaner { outbox: self.outbox.clone(), saga, retention }))
    }
}
