//! A producer or a consumer, written as an application would be.

use std::future::pending;
use std::time::Duration;
use std::{io, process, thread};

use anyhow::{Result, ensure};
use messaging_core::Message;
use messaging_outbox::{Outbox, Tx};
use messaging_runtime::{Bus, Context, RetryPolicy, Runtime, RuntimeBuilder, RuntimeOptions};
use serde::{Deserialize, Serialize};
use sqlx::{Postgres, Sqlite};
use tokio::time::sleep;

use crate::books::Books;

pub(crate) const LEASE: Duration = Duration::from_secs(1);
const LARGEST_BATCH: i64 = 20;
const KEYS: i64 = 47;

#[derive(clap::Args)]
pub(crate) struct Job {
    #[arg(long)]
    database: String,
    #[arg(long)]
    transport: String,
    /// Produces under this id; without it, consumes.
    #[arg(long)]
    producer: Option<i64>,
    #[arg(long)]
    seed: u64,
    /// Consumes several messages in each transaction.
    #[arg(long)]
    batches: bool,
    #[arg(long)]
    sabotage: bool,
}

#[derive(Deserialize, Message, Serialize)]
struct Work {
    producer: i64,
    number: i64,
    #[message(key)]
    key: Option<String>,
}

impl Work {
    /// One in five has no key.
    fn new(producer: i64, number: i64) -> Self {
        Self { producer, number, key: (number % 5 != 0).then(|| format!("{producer}-{}", number % KEYS)) }
    }
}

/// Whether the handler is to write wrong rows.
#[derive(Clone, Copy)]
struct Sabotage(bool);

impl Sabotage {
    /// The numbers of the rows to write for a message.
    fn rows(self, work: &Work) -> Vec<i64> {
        const NEXT_OF_ITS_KEY: i64 = 1 + KEYS;
        match (self.0 && work.producer == 0, work.number) {
            (true, 1) => vec![NEXT_OF_ITS_KEY],
            (true, NEXT_OF_ITS_KEY) => vec![1],
            (true, 2) => vec![],
            (true, 3) => vec![3, 3],
            (_, number) => vec![number],
        }
    }
}

/// Defines the whole service for one database.
macro_rules! service {
    ($name:ident, $db:ty) => {
        async fn $name(job: &Job, pool: sqlx::Pool<$db>, bus: &Bus) -> Result<()> {
            async fn consume(work: Work, tx: &mut Tx<$db>, cx: Context<Sabotage>) -> Result<()> {
                for number in cx.state().rows(&work) {
                    let insert = sqlx::query("INSERT INTO effects (producer, number, key) VALUES ($1, $2, $3)");
                    insert.bind(work.producer).bind(number).bind(&work.key).execute(&mut **tx).await?;
                }
                ensure!(work.number % 199 != 0 || cx.attempt() > 1, "a planned failure, after the write");
                Ok(())
            }

            async fn consume_all(batch: Vec<(Work, Context<Sabotage>)>, tx: &mut Tx<$db>) -> Result<()> {
                for (work, cx) in batch {
                    consume(work, tx, cx).await?;
                }
                Ok(())
            }

            /// Says whether the quota had room. A batch that is rolled back has negative numbers.
            async fn produce(outbox: &Outbox<$db>, producer: i64, count: i64, commit: bool) -> Result<bool> {
                const CLAIM: &str = "UPDATE producers SET produced = produced + $2 \
                                     WHERE id = $1 AND produced < quota RETURNING produced";
                let mut tx = outbox.pool().begin().await?;
                let claim = sqlx::query_scalar::<_, i64>(CLAIM).bind(producer).bind(count);
                let Some(last) = claim.fetch_optional(&mut *tx).await? else { return Ok(false) };
                let numbers = (last - count + 1..=last).map(|number| if commit { number } else { -number });
                let batch: Vec<_> = numbers.map(|number| Work::new(producer, number)).collect();
                outbox.publish_many(&mut tx, &batch).await?;
                if commit {
                    tx.commit().await?
                } else {
                    tx.rollback().await?
                }
                Ok(true)
            }

            let outbox = Outbox::open(pool, bus).await?;
            let Some(producer) = job.producer else {
                let handler = if job.batches {
                    outbox.inbox().transactional_batch(20, Duration::from_millis(2), consume_all)
                } else {
                    outbox.transactional(consume)
                };
                let runtime = runtime(bus).state(Sabotage(job.sabotage)).subscribe("effects", handler).build().await?;
                return Ok(runtime.run_until(pending()).await?);
            };
            let mut random = fastrand::Rng::with_seed(job.seed);
            let producing = async {
                loop {
                    // An error needs no care: whether or not the commit took effect, the next claim follows on.
                    let produced = produce(&outbox, producer, random.i64(1..=LARGEST_BATCH), random.u8(..20) > 0).await;
                    sleep(Duration::from_millis(if matches!(produced, Ok(true)) { 5 } else { 100 })).await;
                }
            };
            Ok(runtime(bus).task(outbox.relay()).build().await?.run_until(producing).await?)
        }
    };
}

service!(on_sqlite, Sqlite);
service!(on_postgres, Postgres);

fn runtime(bus: &Bus) -> RuntimeBuilder {
    let mut options = RuntimeOptions::default();
    (options.lease, options.retry) = (LEASE, RetryPolicy::default().delay(Duration::from_millis(50)));
    Runtime::builder(bus).options(options)
}

/// Works until it is killed, or its supervisor is gone.
pub(crate) async fn run(job: &Job) -> Result<()> {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0);
    });
    let bus = Bus::builder("soak", messaging_connect::connect(&job.transport).await?).build().await?;
    match Books::open(&job.database).await? {
        Books::Sqlite(pool) => on_sqlite(job, pool, &bus).await,
        Books::Postgres(pool) => on_postgres(job, pool, &bus).await,
    }
}
