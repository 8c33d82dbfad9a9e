//! Checks that the SQL transport's costs do not grow with what is stored. Each command fails if they do.

use std::convert::Infallible;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use harness::Order;
use messaging_core::{Destination, Envelope, Identity, InstanceId, Service, Source, Subscriber, Topic};
use messaging_ports::{Budget, Node, Outgoing, Queue, QueueSpec, Transport};
use messaging_runtime::{Bus, Runtime};
use messaging_sql::SqlOptions;
use ours::{Placed, SCHEMA, connect, connect_sql, empty_database, is_postgres};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tokio::time::sleep;

/// Over 16 lanes this makes rows of about ten messages, and so far more rows than full batches would.
const KEYED_BATCH: usize = 160;
const TIMED_ROUNDS: usize = 250;
/// Single timings vary by a quarter, while a scan would take a hundred times as long.
const TIME_NOISE: f64 = 1.5;
const MEMORY_NOISE_MB: f64 = 1.0;
const MOST_MEMORY_MB: f64 = 100.0;

#[derive(Parser)]
struct Arguments {
    /// The database; `$SERVER_URL` by default. The benchmark's PostgreSQL schema is dropped, or the SQLite file deleted.
    #[arg(long)]
    url: Option<String>,
    #[command(subcommand)]
    check: Check,
}

#[derive(Subcommand)]
enum Check {
    /// Times claim, settle and clean-up with 50,000 and with 5 million messages waiting.
    Statements,
    /// Measures the peak memory of a consumer whose handler is stalled, before backlogs of 100,000 and a million.
    Memory,
    #[command(hide = true)]
    StalledConsumer,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { url, check } = Arguments::parse();
    let url = url.or_else(|| std::env::var("SERVER_URL").ok()).context("give --url, or run this under with-server")?;
    match check {
        Check::Statements => {
            let (few, many) = (statements(&url, 50_000).await?, statements(&url, 5_000_000).await?);
            ensure!(few.iter().zip(many).all(|(few, many)| many <= few * TIME_NOISE), "a statement got slower");
        }
        Check::Memory => {
            let (few, many) = (peak_memory(&url, 100_000).await?, peak_memory(&url, 1_000_000).await?);
            ensure!(many < MOST_MEMORY_MB && many <= few + MEMORY_NOISE_MB, "memory grew with the backlog");
        }
        Check::StalledConsumer => stalled_consumer(&url).await?,
    }
    Ok(())
}

/// Milliseconds for the median claim, the median settlement, and cleaning up after all of them.
async fn statements(url: &str, stored: usize) -> Result<[f64; 3]> {
    empty_database(url).await?;
    let topic = Topic::new("orders")?;
    let spec =
        QueueSpec::new(Queue::Shared(topic.clone(), Subscriber::new("bench", "orders")?), InstanceId::generate());
    let transport = start(url, SqlOptions::default()).await?;
    transport.open(&spec).await?.close().await?;
    let batch = (0..KEYED_BATCH).map(keyed).collect::<Result<Vec<_>>>()?;
    for _ in 0..stored.div_ceil(KEYED_BATCH) {
        transport.send(&Destination::Topic(topic.clone()), &batch).await.into_iter().collect::<Result<(), _>>()?;
    }

    let queue = transport.open(&spec).await?;
    let (mut claims, mut settlements) = (Vec::new(), Vec::new());
    for _ in 0..TIMED_ROUNDS {
        let began = Instant::now();
        let deliveries = queue.fetch(Budget { messages: KEYED_BATCH, bytes: 1 << 20 }).await?;
        claims.push(began.elapsed());
        ensure!(!deliveries.is_empty(), "a fetch found nothing");
        deliveries.into_iter().for_each(|delivery| delivery.lease.ack());
        let began = Instant::now();
        queue.settle().await?;
        settlements.push(began.elapsed());
    }
    queue.close().await?;
    transport.stop().await;

    let times = [median(claims), median(settlements), clean_up(url, &spec).await?].map(|time| time.as_secs_f64() * 1e3);
    let [claim, settle, clean] = times;
    println!("{stored} stored: claim {claim:.2} ms, settle {settle:.2} ms, clean-up {clean:.1} ms");
    if is_postgres(url) {
        ensure_no_scans(url).await?;
    }
    Ok(times)
}

/// How long a transport that keeps no history takes to delete the segments ahead of the backlog.
async fn clean_up(url: &str, spec: &QueueSpec) -> Result<Duration> {
    let mut database = Database::open(url).await?;
    let backlog = database.number("SELECT min(segment) FROM {p}deliveries").await?;
    let mut options = SqlOptions::default();
    (options.retention, options.cleanup_interval) = (Some(Duration::ZERO), Duration::from_millis(1));
    let transport = start(url, options).await?;
    let queue = transport.open(spec).await?;
    let began = Instant::now();
    while database.number("SELECT min(id) FROM {p}segments").await? < backlog {
        sleep(Duration::from_millis(2)).await;
    }
    let took = began.elapsed();
    queue.close().await?;
    transport.stop().await;
    Ok(took)
}

async fn ensure_no_scans(url: &str) -> Result<()> {
    // A server process reports its counts as it ends.
    let mut database = Database::open(url).await?;
    while database
        .number("SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'messaging bench%'")
        .await?
        > 0
    {
        sleep(Duration::from_millis(20)).await;
    }
    let scanned = "SELECT sum(seq_tup_read)::bigint FROM pg_stat_user_tables \
                   WHERE relid IN ('{p}segments'::regclass, '{p}deliveries'::regclass)";
    let scanned = database.number(scanned).await?;
    println!("  rows of segments and deliveries read without an index: {scanned}");
    ensure!(scanned == 0, "a statement scanned a table");
    Ok(())
}

async fn peak_memory(url: &str, backlog: u64) -> Result<f64> {
    empty_database(url).await?;
    let bus = Bus::builder("shop", connect(url).await?).build().await?;
    for first in (0..backlog).step_by(1000) {
        let batch: Vec<_> = (first..first + 1000).map(|id| Placed(Order::new(id, 256))).collect();
        bus.publish_many(&batch).await.into_iter().collect::<Result<(), _>>()?;
    }
    bus.transport().stop().await;
    let consumer = Command::new(std::env::current_exe()?).env("SERVER_URL", url).arg("stalled-consumer").output()?;
    ensure!(consumer.status.success(), "the consumer failed: {}", String::from_utf8_lossy(&consumer.stderr));
    let megabytes = String::from_utf8(consumer.stdout)?.trim().parse::<f64>()? * 1024.0 / 1e6;
    println!("backlog of {backlog}: the consumer's peak is {megabytes:.1} MB");
    Ok(megabytes)
}

/// Prints its peak resident size in KiB, as Linux reports it. The handler is quick at first, so that the runtime is
/// fetching all that it may when the stall comes.
async fn stalled_consumer(url: &str) -> Result<()> {
    let (stalled, mut stalls) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |Placed(order): Placed| {
        let stalled = stalled.clone();
        async move {
            if order.id >= 50_000 {
                _ = stalled.send(());
                std::future::pending::<()>().await;
            }
            Ok::<_, Infallible>(())
        }
    };
    let bus = Bus::builder("bench", connect(url).await?).build().await?;
    let runtime = Runtime::builder(&bus).subscribe("orders", handler).build().await?;
    tokio::spawn(runtime.run_until(std::future::pending::<()>()));
    stalls.recv().await.context("the runtime ended")?;
    // Long enough for a lease renewal and several polls.
    sleep(Duration::from_secs(6)).await;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak in /proc/self/status")?;
    println!("{}", peak.trim_end_matches("kB"));
    Ok(())
}

async fn start(url: &str, options: SqlOptions) -> Result<Arc<dyn Transport>> {
    let transport = connect_sql(url, options)?;
    transport.start(&Node::new(Service::new("bench")?, InstanceId::generate())).await?;
    Ok(transport)
}

fn keyed(key: usize) -> Result<Outgoing> {
    let mut envelope = Envelope::new(&Source::new("/bench")?, &Identity::new("order")?);
    envelope.set_key(&key.to_string())?;
    envelope.set_data("application/json", serde_json::to_vec(&Order::new(key as u64, 64))?.into())?;
    Ok(envelope.into())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// A connection for looking at the transport's tables.
enum Database {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

impl Database {
    async fn open(url: &str) -> Result<Self> {
        Ok(match is_postgres(url) {
            true => Self::Postgres(PgConnection::connect(url).await?),
            false => Self::Sqlite(SqliteConnection::connect(url).await?),
        })
    }

    async fn number(&mut self, template: &str) -> Result<i64> {
        let sql = |prefix: &str| AssertSqlSafe(template.replace("{p}", prefix));
        Ok(match self {
            Self::Postgres(to) => sqlx::query_scalar(sql(&format!("{SCHEMA}.messaging_"))).fetch_one(to).await?,
            Self::Sqlite(to) => sqlx::query_scalar(sql("messaging_")).fetch_one(to).await?,
        })
    }
}
