use std::any::Any;
use std::ops::Range;
use std::time::Duration;

use messaging_core::{BoxError, Destination, Envelope, Identity, InstanceId, Service, Source, Subscriber, Topic};
use messaging_db::Dialect;
use messaging_ports::{Budget, Delivery, Fault, Inbound, Node, Outbound, Outgoing, Queue, QueueSpec, Transport};
use messaging_sql::{SqlOptions, SqlTransport};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use test_servers::{Need, eventually, postgres};
use tokio::time::timeout;

pub(crate) type Outcome<T = ()> = Result<T, BoxError>;

pub(crate) const BOTH: [Dialect; 2] = [Dialect::Sqlite, Dialect::Postgres];
pub(crate) const POSTGRES: [Dialect; 1] = [Dialect::Postgres];
pub(crate) const SQLITE: [Dialect; 1] = [Dialect::Sqlite];
/// Longer than any test, for a lease or an interval that must play no part.
pub(crate) const NEVER: Duration = Duration::from_secs(3600);
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn need(dialect: Dialect) -> Need {
    if dialect == Dialect::Postgres { postgres::need() } else { Need::nothing() }
}

/// An empty database, which lasts as long as this does.
pub(crate) struct Place {
    pub(crate) dialect: Dialect,
    pub(crate) url: String,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Place {
    pub(crate) async fn new(dialect: Dialect) -> Outcome<Self> {
        if dialect == Dialect::Postgres {
            let database = postgres::database().await?;
            return Ok(Self { dialect, url: database.url().to_owned(), _owner: Box::new(database) });
        }
        let folder = tempfile::tempdir()?;
        let url = format!("sqlite://{}", folder.path().join("bus.db").display());
        Ok(Self { dialect, url, _owner: Box::new(folder) })
    }

    pub(crate) async fn start(&self) -> Outcome<SqlTransport> {
        self.start_with(|_| {}).await
    }

    pub(crate) async fn start_with(&self, change: impl FnOnce(&mut SqlOptions)) -> Outcome<SqlTransport> {
        start(&self.url, change).await
    }

    pub(crate) async fn execute(&self, sql: &str) -> Outcome {
        let script = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
        match self.dialect {
            Dialect::Postgres => _ = script.execute(&mut PgConnection::connect(&self.url).await?).await?,
            _ => _ = script.execute(&mut self.sqlite().await?).await?,
        }
        Ok(())
    }

    /// The rows of a query for one column of text.
    pub(crate) async fn texts(&self, sql: &str) -> Outcome<Vec<String>> {
        let sql = AssertSqlSafe(sql.to_owned());
        Ok(match self.dialect {
            Dialect::Postgres => {
                sqlx::query_scalar(sql).fetch_all(&mut PgConnection::connect(&self.url).await?).await?
            }
            _ => sqlx::query_scalar(sql).fetch_all(&mut self.sqlite().await?).await?,
        })
    }

    pub(crate) async fn count(&self, rows: &str) -> Outcome<usize> {
        Ok(self.texts(&format!("SELECT 'row' FROM {rows}")).await?.len())
    }

    pub(crate) async fn until_count(&self, rows: &str, count: usize) -> Outcome {
        let what = format!("there are {count} rows of {rows}");
        Ok(eventually(&what, async || self.count(rows).await.unwrap() == count).await?)
    }

    pub(crate) async fn tables(&self) -> Outcome<Vec<String>> {
        self.texts(match self.dialect {
            Dialect::Postgres => "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'",
            _ => "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'sqlite_sequence'",
        })
        .await
    }

    pub(crate) async fn sqlite(&self) -> Outcome<SqliteConnection> {
        Ok(SqliteConnection::connect_with(&messaging_db::sqlite::options(&self.url)?.create_if_missing(true)).await?)
    }
}

pub(crate) fn transport(url: &str, change: impl FnOnce(&mut SqlOptions)) -> messaging_core::Result<SqlTransport> {
    let mut options = SqlOptions::default();
    change(&mut options);
    if url.starts_with("sqlite") { SqlTransport::sqlite(url, options) } else { SqlTransport::postgres(url, options) }
}

pub(crate) async fn start(url: &str, change: impl FnOnce(&mut SqlOptions)) -> Outcome<SqlTransport> {
    let transport = transport(url, change)?;
    transport.start(&node()).await?;
    Ok(transport)
}

/// Why a transport does not start.
pub(crate) async fn refusal(url: &str, change: impl FnOnce(&mut SqlOptions)) -> Fault {
    transport(url, change).unwrap().start(&node()).await.expect_err("it started")
}

pub(crate) fn node() -> Node {
    Node::new(Service::new("test").unwrap(), InstanceId::generate())
}

pub(crate) fn topic(name: &str) -> Topic {
    Topic::new(name).unwrap()
}

pub(crate) fn subscriber(name: &str) -> Subscriber {
    Subscriber::new("test", name).unwrap()
}

pub(crate) fn spec(topic_name: &str, name: &str) -> QueueSpec {
    let mut spec = QueueSpec::new(Queue::Shared(topic(topic_name), subscriber(name)), InstanceId::generate());
    spec.lease = NEVER;
    spec
}

/// A message whose id is its number.
pub(crate) fn message(number: u64) -> Envelope {
    let mut envelope = Envelope::new(&Source::new("/test").unwrap(), &Identity::new("test").unwrap());
    envelope.set_id(&number.to_string()).unwrap();
    envelope
}

/// A message whose key is the remainder of its number.
pub(crate) fn keyed(number: u64, keys: u64) -> Envelope {
    let mut envelope = message(number);
    envelope.set_key(&(number % keys).to_string()).unwrap();
    envelope
}

pub(crate) async fn send(from: &SqlTransport, to: &Destination, batch: impl IntoIterator<Item = Envelope>) -> Outcome {
    let batch: Vec<_> = batch.into_iter().map(Outgoing::from).collect();
    Ok(from.send(to, &batch).await.into_iter().collect::<Result<(), _>>()?)
}

pub(crate) async fn publish(from: &SqlTransport, to: &str, numbers: Range<u64>) -> Outcome {
    send(from, &Destination::Topic(topic(to)), numbers.map(message)).await
}

pub(crate) async fn fetch(from: &dyn Inbound, messages: usize) -> Result<Vec<Delivery>, Fault> {
    from.fetch(Budget { messages, bytes: 1 << 20 }).await
}

/// Fetches only when it is woken, until it has `count` messages.
pub(crate) async fn receive(from: &dyn Inbound, count: usize) -> Outcome<Vec<Delivery>> {
    let mut received = Vec::new();
    while received.len() < count {
        timeout(PATIENCE, from.wait()).await.map_err(|_| format!("{} of {count} messages came", received.len()))?;
        match fetch(from, count - received.len()).await {
            Ok(more) => received.extend(more),
            Err(fault) if fault.is_permanent() => return Err(fault.into()),
            Err(_) => {}
        }
    }
    Ok(received)
}

/// Receives and acknowledges `count` messages, and returns their numbers.
pub(crate) async fn consume(from: &dyn Inbound, count: usize) -> Outcome<Vec<u64>> {
    let numbers = acknowledge(receive(from, count).await?);
    eventually("the verdicts are written", async || from.settle().await.is_ok()).await?;
    Ok(numbers)
}

pub(crate) fn acknowledge(deliveries: Vec<Delivery>) -> Vec<u64> {
    let numbers = deliveries.iter().map(number).collect();
    deliveries.into_iter().for_each(|delivery| delivery.lease.ack());
    numbers
}

pub(crate) fn number(delivery: &Delivery) -> u64 {
    delivery.body.envelope().unwrap().id().parse().unwrap()
}
