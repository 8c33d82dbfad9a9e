//! Times the `messaging` command and its dashboard on a full database, and on large jobs.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use harness::Order;
use messaging_core::{Destination, Envelope, InstanceId, Service, Topic, json};
use messaging_ports::{Budget, Cause, DeadReason, Due, Inbound, Node, Outgoing, Queue, QueueSpec, Transport};
use ours::{SCHEMA, connect, empty_database, is_postgres};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

const STORED: usize = 5_000_000;
const DEAD: usize = 100_000;
const SCHEDULED: usize = 10_000;
const PUBLISHED: usize = 200_000;
const GOAL: Duration = Duration::from_millis(500);
const ROUNDS: usize = 3;
/// How often the overview asks.
const REFRESH: Duration = Duration::from_secs(2);
const TRAFFIC_FOR: Duration = Duration::from_secs(4);
const QUEUE: &str = "topic=refunds&subscriber=bench.refunds";

#[derive(Parser)]
struct Arguments {
    /// The transport; `$SERVER_URL` by default.
    #[arg(long)]
    url: Option<String>,
    #[command(subcommand)]
    step: Step,
}

#[derive(Subcommand)]
enum Step {
    /// Drops the benchmark's PostgreSQL schema, then stores 5 million waiting messages and 100,000 dead letters.
    Seed {
        /// Keyed messages in each publish call. They are spread over 16 lanes, so 160 makes rows of ten.
        #[arg(long, default_value_t = 1)]
        batch: usize,
    },
    /// Times `status` and each page, and fails at half a second. Also compares traffic with and without viewers.
    Time {
        /// The `messaging` executable.
        command: PathBuf,
    },
    /// Empties SQL storage, then times publishing a file, and listing and redriving 100,000 dead letters.
    Bulk {
        /// The `messaging` executable.
        command: PathBuf,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { url, step } = Arguments::parse();
    let url = url.or_else(|| std::env::var("SERVER_URL").ok()).context("give --url, or run this under with-server")?;
    match step {
        Step::Seed { batch } => seed(&url, batch).await,
        Step::Time { command } => time(&url, &command).await,
        Step::Bulk { command } => bulk(&url, &command).await,
    }
}

async fn seed(url: &str, batch: usize) -> Result<()> {
    empty_database(url).await?;
    let transport = start(url).await?;
    open(&*transport, "orders").await?.close().await?;
    let (orders, calls) = (messages(1000_usize.next_multiple_of(batch), None)?, 1000_usize.div_ceil(batch));
    for call in orders.chunks(batch) {
        send(&*transport, "orders", call).await?;
    }
    // Five million commits would take many minutes, so the rows of these calls are copied.
    let copy = format!(
        "WITH originals AS MATERIALIZED (SELECT * FROM {SCHEMA}.messaging_segments ORDER BY id), copies AS (
            INSERT INTO {SCHEMA}.messaging_segments (stored, lane, messages, weight, largest, topic, body)
            SELECT o.stored, o.lane, o.messages, o.weight, o.largest, o.topic, o.body
            FROM generate_series(2, {}) n, LATERAL (SELECT *, n FROM originals OFFSET 0) o
            RETURNING id, messages, lane, weight, largest, stored
        )
        INSERT INTO {SCHEMA}.messaging_deliveries (segment, messages, lane, weight, largest, stored, queue)
        SELECT *, (SELECT id FROM {SCHEMA}.messaging_queues) FROM copies",
        STORED.div_ceil(calls * batch)
    );
    let mut connection = PgConnection::connect(url).await?;
    connection.execute(AssertSqlSafe(copy)).await?;
    send(&*transport, "reminders", &messages(SCHEDULED, Some(Due::After(Duration::from_secs(86_400))))?).await?;
    bury(&*transport).await?;
    // Or the server would do this in the middle of the timing.
    connection.execute("VACUUM ANALYZE").await?;
    Ok(())
}

async fn bury(transport: &dyn Transport) -> Result<()> {
    let refunds = open(transport, "refunds").await?;
    for round in 0..DEAD / 1000 {
        // Half share one error, and each of the others has its own.
        let error = |n| match round % 2 {
            0 => "the bank answered 503".to_owned(),
            _ => format!("cannot refund order {round}-{n}: the card issuer declined the reversal"),
        };
        pass(transport, &*refunds, "refunds", 1000, |n, lease| {
            lease.dead_letter(DeadReason::new(Cause::Failed, &error(n)));
        })
        .await?;
    }
    Ok(refunds.close().await?)
}

fn command(program: &Path, url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.env("MESSAGING_URL", url).env_remove("MESSAGING_DATABASE").args(arguments);
    if is_postgres(url) {
        command.env("MESSAGING_DATABASE", url).args(["--schema", SCHEMA, "--outbox-schema", SCHEMA]);
    }
    command
}

async fn bulk(url: &str, program: &Path) -> Result<()> {
    empty_database(url).await?;
    let transport = start(url).await?;
    open(&*transport, "orders").await?.close().await?;
    bury(&*transport).await?;
    transport.stop().await;

    let path = std::env::temp_dir().join(format!("orders-{}.jsonl", std::process::id()));
    let mut file = BufWriter::new(File::create_new(&path)?);
    for message in messages(PUBLISHED, None)? {
        file.write_all(&json::to_vec(&message.envelope))?;
        file.write_all(b"\n")?;
    }
    file.flush()?;
    let input = File::open(&path)?;
    std::fs::remove_file(path)?;

    for (line, expected) in [
        ("publish orders -", format!("\"published\":{PUBLISHED}")),
        ("dead list", "cannot refund order 99-0:".to_owned()),
        ("dead redrive --all", format!("\"redriven\":{DEAD}")),
    ] {
        let (arguments, began): (Vec<_>, _) = (line.split(' ').chain(["--json"]).collect(), Instant::now());
        let ran = command(program, url, &arguments).stdin(input.try_clone()?).stderr(Stdio::inherit()).output()?;
        println!("{:>6} ms  messaging {line}", began.elapsed().as_millis());
        ensure!(ran.status.success() && String::from_utf8(ran.stdout)?.contains(&expected), "it did not do it all");
    }
    Ok(())
}

async fn time(url: &str, program: &Path) -> Result<()> {
    let messaging = |arguments: &[&str]| command(program, url, arguments);
    ensure!(messaging(&["migrate"]).status()?.success() && messaging(&["status"]).status()?.success());
    let mut slowest = measure("messaging status", || {
        ensure!(messaging(&["status"]).output()?.status.success());
        Ok(())
    })?;

    let dashboard = Dashboard::start(messaging(&["dashboard", "--port", "0", "--json"]))?;
    let group = format!("{QUEUE}&cause=failed&detail=the+bank+answered+503");
    let (letters, purge) = (format!("/dead/letters?{group}"), format!("/dead/purge?{group}"));
    let last = format!("/dead/letters?{QUEUE}&after={}", DEAD - 10);
    let dead = ["/dead", "/dead?error=order+99-999", "/dead?id=none", &letters, &last, "/dead/letter?handle=7", &purge];
    for path in ["/", "/outbox", "/scheduled", "/sagas"].into_iter().chain(dead) {
        slowest = slowest.max(measure(path, || dashboard.get(path))?);
    }

    let transport = start(url).await?;
    let queue = open(&*transport, "traffic").await?;
    let (mut alone, mut watched) = (0.0, 0.0);
    for _ in 0..ROUNDS {
        alone += traffic(&*transport, &*queue).await? / ROUNDS as f64;
        let pages = ["/live", "/live", "/live", "/live", "/dead", &letters, "/outbox", "/scheduled"];
        let viewing = || tokio::runtime::Handle::current().block_on(traffic(&*transport, &*queue));
        watched += tokio::task::block_in_place(|| dashboard.while_viewing(&pages, viewing))? / ROUNDS as f64;
    }
    println!("traffic: {alone:.0} messages/s, and {watched:.0} with 8 pages refreshing ({:.2}x)", watched / alone);
    ensure!(slowest < GOAL, "the slowest answer took {slowest:?}");
    Ok(())
}

/// Prints and returns the slowest of a few calls.
fn measure(name: &str, call: impl Fn() -> Result<()>) -> Result<Duration> {
    let mut slowest = Duration::ZERO;
    for _ in 0..ROUNDS {
        let began = Instant::now();
        call()?;
        slowest = slowest.max(began.elapsed());
    }
    println!("{:>5} ms  {name}", slowest.as_millis());
    Ok(slowest)
}

/// Messages a second, sent and acknowledged 100 at a time without a pause.
async fn traffic(transport: &dyn Transport, queue: &dyn Inbound) -> Result<f64> {
    let (began, mut count) = (Instant::now(), 0.0);
    while began.elapsed() < TRAFFIC_FOR {
        pass(transport, queue, "traffic", 100, |_, lease| lease.ack()).await?;
        count += 100.0;
    }
    Ok(count / began.elapsed().as_secs_f64())
}

/// Sends `count` messages, and gives each a verdict.
async fn pass(
    transport: &dyn Transport,
    queue: &dyn Inbound,
    topic: &str,
    mut count: usize,
    verdict: impl Fn(usize, messaging_ports::Lease),
) -> Result<()> {
    send(transport, topic, &messages(count, None)?).await?;
    while count > 0 {
        let deliveries = queue.fetch(Budget { messages: count, bytes: 1 << 20 }).await?;
        if deliveries.is_empty() {
            queue.wait().await;
        }
        for delivery in deliveries {
            count -= 1;
            verdict(count, delivery.lease);
        }
        queue.settle().await?;
    }
    Ok(queue.renew().await?)
}

async fn start(url: &str) -> Result<Arc<dyn Transport>> {
    let transport = connect(url).await?;
    transport.start(&Node::new(Service::new("bench")?, InstanceId::generate())).await?;
    Ok(transport)
}

async fn open(transport: &dyn Transport, topic: &str) -> Result<Box<dyn Inbound>> {
    let queue = Queue::Shared(topic.parse()?, format!("bench.{topic}").parse()?);
    Ok(transport.open(&QueueSpec::new(queue, InstanceId::generate())).await?)
}

async fn send(transport: &dyn Transport, topic: &str, batch: &[Outgoing]) -> Result<()> {
    Ok(transport.send(&Destination::Topic(Topic::new(topic)?), batch).await.into_iter().collect::<Result<(), _>>()?)
}

fn messages(count: usize, due: Option<Due>) -> Result<Vec<Outgoing>> {
    let message = |n: usize| {
        let mut envelope = Envelope::new(&"/bench".parse()?, &"order".parse()?);
        envelope.set_key(&n.to_string())?;
        envelope.set_data("application/json", serde_json::to_vec(&Order::new(n as u64, 256))?.into())?;
        Ok(Outgoing::new(envelope, due))
    };
    (0..count).map(message).collect()
}

struct Dashboard {
    process: Child,
    host: String,
    token: String,
}

impl Dashboard {
    fn start(mut command: Command) -> Result<Self> {
        let mut process = command.stdout(Stdio::piped()).spawn()?;
        let line = BufReader::new(process.stdout.take().context("no output")?).lines().next();
        let printed: serde_json::Value = serde_json::from_str(&line.context("the dashboard did not start")??)?;
        let text = |name: &str| printed[name].as_str().unwrap_or_default().trim_start_matches("http://").to_owned();
        Ok(Self { process, host: text("address"), token: text("token") })
    }

    fn get(&self, path: &str) -> Result<()> {
        let (mut socket, mut answer) = (TcpStream::connect(&self.host)?, String::new());
        socket.write_all(format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", self.token).as_bytes())?;
        socket.read_to_string(&mut answer)?;
        ensure!(answer.starts_with("HTTP/1.0 200") && !answer.contains("Cannot read"), "{path} failed");
        Ok(())
    }

    fn while_viewing<T>(&self, pages: &[&str], work: impl FnOnce() -> Result<T>) -> Result<T> {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let view = |path| {
                while !done.load(Ordering::Relaxed) {
                    self.get(path)?;
                    thread::sleep(REFRESH);
                }
                anyhow::Ok(())
            };
            let viewers: Vec<_> = pages.iter().map(|path| scope.spawn(move || view(path))).collect();
            let result = work();
            done.store(true, Ordering::Relaxed);
            viewers.into_iter().try_for_each(|viewer| viewer.join().ok().context("a viewer panicked")?).and(result)
        })
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
