//! The store beside an outbox. A step holds its row's lock from before it runs until it commits.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use messaging_core::{HandlerError, Result};
use messaging_db::{Dialect, Namespace};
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
    /// Locks the row, which it inserts with no steps if it is missing. Only on MySQL does it return nothing.
    create: Statement,
    save: Statement,
    finish: Statement,
    ignore: Statement,
}

impl Statements {
    fn new(names: &Namespace) -> Self {
        const COLUMNS: &str = "steps, expires, timeouts, state";
        const ROW: &str = "WHERE saga = ? AND id = ?";
        const STEP: &str = "UPDATE {p}sagas SET steps = steps + 1, updated = {now}, timeouts = ?, state = ?";
        let statement = |template: String| Statement::repeated(names, &template);
        let for_update = if names.dialect() == Dialect::Sqlite { "" } else { "FOR UPDATE" };
        let or_lock = match names.dialect() {
            Dialect::MySql => "ON DUPLICATE KEY UPDATE steps = steps".to_owned(),
            _ => format!("ON CONFLICT (saga, id) DO UPDATE SET steps = {{n}}sagas.steps RETURNING {COLUMNS}"),
        };
        Self {
            read: statement(format!("SELECT {COLUMNS} FROM {{p}}sagas {ROW}")),
            lock: statement(format!("SELECT {COLUMNS} FROM {{p}}sagas {ROW} {for_update}")),
            create: statement(format!(
                "INSERT INTO {{p}}sagas (saga, id, started, timeouts, state) VALUES (?, ?, {{now}}, '', '') {or_lock}"
            )),
            save: statement(format!("{STEP} {ROW}")),
            finish: statement(format!("{STEP}, expires = {{now}} + ? {ROW}")),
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
        may_create: bool,
        decide: Decide<'_>,
    ) -> Result<Option<Ignored>, HandlerError> {
        let (delivery, trouble) = ([delivery], |error| failed(&format!("run a step of saga `{}`", key.saga), error));
        let Some(mut marked) = self.inbox.begin(&delivery).await? else { return Ok(None) };
        let tx = marked.connection();
        let ignored = match decide(self.lock(tx, key, may_create).await.map_err(trouble)?)? {
            Change::Ignore(reason) => {
                self.statements.ignore.change::<DB>(tx, &[Text(key.saga), Text(key.id)]).await.map_err(trouble)?;
                Some(reason)
            }
            Change::Save(saved) => {
                self.save(tx, key, &saved).await.map_err(trouble)?;
                for token in &saved.cancelled {
                    self.outbox.cancel(tx, token).await?;
                }
                None
            }
        };
        marked.commit().await.map(|()| ignored)
    }

    async fn lock(&self, tx: &mut DB::Connection, key: Key<'_>, may_create: bool) -> sqlx::Result<Option<Stored>> {
        let (key, mut rows) = ([Text(key.saga), Text(key.id)], Vec::new());
        if may_create {
            rows = self.statements.create.query::<DB>(tx, &key).await?;
        }
        if rows.is_empty() {
            rows = self.statements.lock.query::<DB>(tx, &key).await?;
        }
        stored(&rows)
    }

    async fn save(&self, tx: &mut DB::Connection, key: Key<'_>, saved: &Saved) -> sqlx::Result<()> {
        let mut arguments = vec![Text(&saved.timeouts), Text(&saved.state)];
        arguments.extend(saved.keep_for.map(|retention| Int(retention.as_micros() as i64)));
        arguments.extend([Text(key.saga), Text(key.id)]);
        let statement = if saved.keep_for.is_some() { &self.statements.finish } else { &self.statements.save };
        statement.change::<DB>(tx, &arguments).await.map(drop)
    }
}

fn stored(rows: &[Box<dyn Row>]) -> sqlx::Result<Option<Stored>> {
    match rows.first() {
        Some(row) if row.int(0)? > 0 => {
            Ok(Some(Stored { finished: row.int(1)? > 0, timeouts: row.bytes(2)?.into(), state: row.bytes(3)?.into() }))
        }
        _ => Ok(None),
    }
}

#[async_trait]
impl<DB: Database> Store for SqlStore<DB> {
    async fn update(
        &self,
        delivery: &Delivery,
        key: Key<'_>,
        may_create: bool,
        decide: Decide<'_>,
    ) -> Result<Option<Ignored>, HandlerError> {
        self.step(delivery, key, may_create, decide).map_err(OwnInbox::<DB>::classed).await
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
