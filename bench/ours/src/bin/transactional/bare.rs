//! The floor: the same writes in plain sqlx, with no library on top.
//!
//! Orders come from a channel to 16 workers, or to one on SQLite. Each is begin, insert an inbox mark, do the work,
//! insert the outgoing order, commit. The work is to insert an invoice, or to lock and read an instance and then insert
//! or update it. The tables have the indexes that clean-up needs. One consumer empties the outbox.
//!
//! It has no envelopes, retries, timeouts, limits on locks or clean-up, keeps no sent rows, and two starts of one
//! instance at once would fail.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use harness::{Args, Order, Peer, Tally};
use messaging_outbox::Dialect;
use sqlx::{Connection, Pool, SqlStr};
use tokio::sync::{Mutex, MutexGuard, Notify, mpsc, watch};

use crate::database::Value::{Bytes, Int};
use crate::database::{Db, empty, sql, write_invoice};
use crate::{STEPS, is_saga};

const WORKERS: usize = 16;
/// Lets rows gather, so that emptying the outbox takes little from the workers.
const REST: Duration = Duration::from_millis(20);
const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Bare<DB: Db> {
    pool: Pool<DB>,
    /// How many there are, if the work is a saga's.
    instances: Option<u64>,
    incoming: (mpsc::UnboundedSender<Vec<u8>>, Mutex<mpsc::UnboundedReceiver<Vec<u8>>>),
    committed: Notify,
    unacknowledged: watch::Sender<usize>,
    /// SQLite's own way of waiting for its one writer is to sleep.
    writer: Option<Mutex<()>>,
}

fn tables(dialect: Dialect) -> String {
    let (key, blob, serial, marks, sagas) = match dialect {
        Dialect::Postgres => ("bytea", "bytea", "bigserial", "", "WITH (fillfactor = 80)"),
        Dialect::Sqlite => ("BLOB", "BLOB", "INTEGER", "WITHOUT ROWID", ""),
        Dialect::MySql => ("VARBINARY(255)", "MEDIUMBLOB", "BIGINT AUTO_INCREMENT", "", ""),
    };
    format!(
        "CREATE TABLE marks (mark {key} PRIMARY KEY, expires BIGINT NOT NULL) {marks};
         CREATE INDEX marks_expires ON marks (expires);
         CREATE TABLE sagas (id {key} PRIMARY KEY, expires BIGINT, state {blob} NOT NULL) {sagas};
         CREATE INDEX sagas_expires ON sagas (expires);
         CREATE TABLE outgoing (id {serial} PRIMARY KEY, body {blob} NOT NULL)"
    )
}

impl<DB: Db> Bare<DB> {
    async fn turn_to_write(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.writer.as_ref()?.lock().await)
    }

    async fn work(&self) -> Result<()> {
        loop {
            let Some(body) = self.incoming.1.lock().await.recv().await else { return Ok(()) };
            self.handle(serde_json::from_slice(&body)?).await?;
        }
    }

    async fn handle(&self, order: Order) -> Result<()> {
        let expires = u64::try_from((SystemTime::UNIX_EPOCH.elapsed()? + WEEK).as_micros())?;
        let _turn = self.turn_to_write().await;
        let mut tx = self.pool.begin().await?;
        let mark = sql::<DB>("INSERT INTO marks VALUES ($1, $2)", "INSERT INTO marks VALUES (?, ?)");
        DB::rows(&mut tx, mark, &[Bytes(&order.id.to_be_bytes().repeat(3)), Int(expires)]).await?;
        match self.instances {
            Some(instances) => step::<DB>(&mut tx, &(order.id % instances).to_string(), &order, expires).await?,
            None => write_invoice::<DB>(&mut tx, &order).await?,
        }
        let publish = sql::<DB>("INSERT INTO outgoing (body) VALUES ($1)", "INSERT INTO outgoing (body) VALUES (?)");
        DB::rows(&mut tx, publish, &[Bytes(&serde_json::to_vec(&order)?)]).await?;
        tx.commit().await?;
        self.committed.notify_one();
        Ok(())
    }

    async fn relay(&self, tally: &Tally) -> Result<()> {
        let take = match DB::DIALECT {
            Dialect::Postgres => {
                "DELETE FROM outgoing WHERE ctid = ANY (ARRAY (SELECT ctid FROM outgoing ORDER BY id LIMIT 1000)) \
                 RETURNING body"
            }
            Dialect::Sqlite => {
                "DELETE FROM outgoing WHERE id IN (SELECT id FROM outgoing ORDER BY id LIMIT 1000) RETURNING body"
            }
            Dialect::MySql => "DELETE FROM outgoing ORDER BY id LIMIT 1000 RETURNING body",
        };
        let mut connection = self.pool.acquire().await?;
        if DB::DIALECT == Dialect::Postgres {
            // A plan made while the table is small could otherwise go on scanning all of it.
            DB::script_on(&mut connection, "SET enable_seqscan = off".into()).await?;
        }
        loop {
            let turn = self.turn_to_write().await;
            let mut tx = connection.begin().await?;
            let rows = DB::rows(&mut tx, SqlStr::from_static(take), &[]).await?;
            for row in &rows {
                tally.record(&serde_json::from_slice(DB::first_column(row)?)?);
            }
            tx.commit().await?;
            drop(turn);
            self.unacknowledged.send_modify(|left| *left -= rows.len());
            tokio::time::sleep(REST).await;
            if rows.is_empty() {
                self.committed.notified().await;
            }
        }
    }
}

async fn step<DB: Db>(tx: &mut DB::Connection, id: &str, order: &Order, expires: u64) -> Result<()> {
    let lock = match DB::DIALECT {
        Dialect::Postgres => "SELECT state FROM sagas WHERE id = $1 FOR UPDATE",
        Dialect::Sqlite => "SELECT state FROM sagas WHERE id = $1",
        Dialect::MySql => "SELECT state FROM sagas WHERE id = ? FOR UPDATE",
    };
    let id = Bytes(id.as_bytes());
    let (steps, cents): (u64, u64) = match DB::rows(tx, SqlStr::from_static(lock), &[id]).await?.pop() {
        Some(row) => serde_json::from_slice(DB::first_column(&row)?)?,
        None => (0, 0),
    };
    let state = serde_json::to_vec(&(steps + 1, cents + order.cents))?;
    let (write, values) = match steps + 1 {
        1 => (
            sql::<DB>("INSERT INTO sagas (state, id) VALUES ($1, $2)", "INSERT INTO sagas (state, id) VALUES (?, ?)"),
            vec![Bytes(&state), id],
        ),
        STEPS => (
            sql::<DB>(
                "UPDATE sagas SET state = $1, expires = $2 WHERE id = $3",
                "UPDATE sagas SET state = ?, expires = ? WHERE id = ?",
            ),
            vec![Bytes(&state), Int(expires), id],
        ),
        _ => (
            sql::<DB>("UPDATE sagas SET state = $1 WHERE id = $2", "UPDATE sagas SET state = ? WHERE id = ?"),
            vec![Bytes(&state), id],
        ),
    };
    DB::rows(tx, write, &values).await.map(drop)
}

impl<DB: Db> Peer for Bare<DB> {
    async fn open(args: &Args) -> Result<Self> {
        let pool = empty::<DB>(&args.url).await?;
        let mut connections = Vec::new();
        for _ in 0..pool.options().get_max_connections() {
            connections.push(pool.acquire().await?);
        }
        DB::script_on(&mut connections[0], tables(DB::DIALECT)).await?;
        if DB::DIALECT == Dialect::MySql {
            // The default level locks gaps, so first steps would deadlock, and the consumer would hold up the workers.
            for connection in &mut connections {
                DB::script_on(connection, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED".into()).await?;
            }
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        Ok(Self {
            pool,
            instances: is_saga().then(|| args.messages.div_ceil(STEPS)),
            incoming: (sender, Mutex::new(receiver)),
            committed: Notify::new(),
            unacknowledged: watch::Sender::default(),
            writer: (DB::DIALECT == Dialect::Sqlite).then(Mutex::default),
        })
    }

    async fn publish(&self, orders: Vec<Order>) -> Result<()> {
        self.unacknowledged.send_modify(|left| *left += orders.len());
        orders.iter().try_for_each(|order| Ok(self.incoming.0.send(serde_json::to_vec(order)?)?))
    }

    async fn consume(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        let workers = if self.writer.is_some() { 1 } else { WORKERS };
        for _ in 0..workers {
            let bare = self.clone();
            tokio::spawn(async move { bare.work().await.expect("a transaction failed") });
        }
        tokio::spawn(async move { self.relay(&tally).await.expect("the consumer failed") });
        Ok(())
    }

    async fn settled(&self) -> Result<()> {
        self.unacknowledged.subscribe().wait_for(|left| *left == 0).await?;
        Ok(())
    }
}
