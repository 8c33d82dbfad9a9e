//! Not a peer but the floor for a saga: the same writes in plain sqlx, with no library on top.
//!
//! Orders come from a channel to 16 workers. A step is begin, insert an inbox mark, lock and read the instance, insert
//! or update it, insert the outgoing order, commit. An instance takes four steps, of which the last finishes it. The
//! tables have the indexes that clean-up needs. One consumer empties the outbox, as in `bare-transaction.rs`.
//!
//! It has no envelopes, retries, timeouts or clean-up, and two starts of one instance at once would fail.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use harness::{Args, Order, Peer, Tally};
use postgres_peers::{Unacknowledged, pool};
use sqlx::{Connection, Executor, PgPool, Row};
use tokio::sync::{Mutex, Notify, mpsc};

const WORKERS: usize = 16;
const STEPS: u64 = 4;
/// Lets rows gather, so that emptying the outbox takes little from the steps.
const REST: Duration = Duration::from_millis(20);
const SCHEMA: &str = "
    DROP TABLE IF EXISTS bare_marks, bare_sagas, bare_outgoing;
    CREATE TABLE bare_marks (mark bytea PRIMARY KEY, expires timestamptz NOT NULL);
    CREATE INDEX ON bare_marks (expires);
    CREATE TABLE bare_sagas (id text COLLATE \"C\" PRIMARY KEY, expires timestamptz, state bytea NOT NULL)
        WITH (fillfactor = 80);
    CREATE INDEX ON bare_sagas (expires);
    CREATE TABLE bare_outgoing (id bigserial PRIMARY KEY, body bytea NOT NULL);";
const MARK: &str = "INSERT INTO bare_marks VALUES ($1, now() + interval '7 days')";
const LOCK: &str = "SELECT state FROM bare_sagas WHERE id = $1 FOR UPDATE";
const START: &str = "INSERT INTO bare_sagas (id, state) VALUES ($1, $2)";
const SAVE: &str = "UPDATE bare_sagas SET state = $2 WHERE id = $1";
const FINISH: &str = "UPDATE bare_sagas SET state = $2, expires = now() + interval '7 days' WHERE id = $1";
const PUBLISH: &str = "INSERT INTO bare_outgoing (body) VALUES ($1)";
const TAKE: &str = "DELETE FROM bare_outgoing
    WHERE ctid = ANY (ARRAY (SELECT ctid FROM bare_outgoing ORDER BY id LIMIT 1000)) RETURNING body";

struct Bare {
    pool: PgPool,
    instances: u64,
    incoming: (mpsc::UnboundedSender<Vec<u8>>, Mutex<mpsc::UnboundedReceiver<Vec<u8>>>),
    committed: Notify,
    unacknowledged: Unacknowledged,
}

impl Bare {
    async fn steps(&self) -> Result<()> {
        loop {
            let Some(body) = self.incoming.1.lock().await.recv().await else { return Ok(()) };
            self.step(serde_json::from_slice(&body)?).await?;
        }
    }

    async fn step(&self, order: Order) -> Result<()> {
        let id = (order.id % self.instances).to_string();
        let mut transaction = self.pool.begin().await?;
        sqlx::query(MARK).bind(order.id.to_be_bytes().repeat(3)).execute(&mut *transaction).await?;
        let stored: Option<Vec<u8>> = sqlx::query_scalar(LOCK).bind(&id).fetch_optional(&mut *transaction).await?;
        let (steps, cents): (u64, u64) = stored.map_or(Ok((0, 0)), |state| serde_json::from_slice(&state))?;
        let write = match steps + 1 {
            1 => START,
            STEPS => FINISH,
            _ => SAVE,
        };
        let state = serde_json::to_vec(&(steps + 1, cents + order.cents))?;
        sqlx::query(write).bind(&id).bind(state).execute(&mut *transaction).await?;
        sqlx::query(PUBLISH).bind(serde_json::to_vec(&order)?).execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.committed.notify_one();
        Ok(())
    }

    async fn relay(&self, tally: &Tally) -> Result<()> {
        let mut connection = self.pool.acquire().await?;
        // A plan made while the table is small could otherwise go on scanning all of it.
        connection.execute("SET enable_seqscan = off").await?;
        loop {
            let mut transaction = connection.begin().await?;
            let rows = sqlx::query(TAKE).fetch_all(&mut *transaction).await?;
            for row in &rows {
                tally.record(&serde_json::from_slice(row.try_get(0)?)?);
            }
            transaction.commit().await?;
            self.unacknowledged.remove(rows.len());
            tokio::time::sleep(REST).await;
            if rows.is_empty() {
                self.committed.notified().await;
            }
        }
    }
}

impl Peer for Bare {
    async fn open(args: &Args) -> Result<Self> {
        // Spare connections, since sqlx pings each one before it lends it again.
        let pool = pool(&args.url, WORKERS + 6).await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
        let (sender, receiver) = mpsc::unbounded_channel();
        Ok(Self {
            pool,
            instances: args.messages.div_ceil(STEPS),
            incoming: (sender, Mutex::new(receiver)),
            committed: Notify::new(),
            unacknowledged: Unacknowledged::default(),
        })
    }

    async fn publish(&self, orders: Vec<Order>) -> Result<()> {
        self.unacknowledged.add(orders.len());
        orders.iter().try_for_each(|order| Ok(self.incoming.0.send(serde_json::to_vec(order)?)?))
    }

    async fn consume(self: Arc<Self>, tally: Arc<Tally>) -> Result<()> {
        for _ in 0..WORKERS {
            let bare = self.clone();
            tokio::spawn(async move { bare.steps().await.expect("a step failed") });
        }
        tokio::spawn(async move { self.relay(&tally).await.expect("the consumer failed") });
        Ok(())
    }

    async fn settled(&self) -> Result<()> {
        self.unacknowledged.none_left().await
    }
}

fn main() -> Result<()> {
    harness::run::<Bare>()
}
