use std::fmt::Write;
use std::time::Duration;

use messaging_db::{Dialect, Namespace};
use messaging_ports::{Fault, async_trait};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::{Result, Row, Value, fault};
use crate::lanes::stable_hash;

/// How long to wait for the few statements whose work grows with what is stored.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);
/// Older idle connections are closed, before something on the way forgets them.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
const ROWS_PER_INSERT: usize = 32;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Mode {
    /// No transaction, and no writes.
    Read,
    /// No transaction: each statement commits by itself.
    Direct,
    /// A transaction that only reads, and only through indexes.
    Lookup,
    /// A transaction whose commit waits for the disk.
    Durable,
    /// A transaction whose loss in a crash of the server only repeats work.
    Lax,
}

impl Mode {
    fn is_transaction(self) -> bool {
        !matches!(self, Self::Read | Self::Direct)
    }
}

/// One open connection. Dropping it closes it, whatever it was doing.
#[async_trait]
pub(crate) trait Connection: Send {
    async fn begin(&mut self, mode: Mode) -> sqlx::Result<()>;

    /// Runs a [`Namespace`] template. Statements are written as for PostgreSQL, in what SQLite shares with it.
    async fn query(&mut self, names: &Namespace, template: &str, values: &[Value<'_>]) -> sqlx::Result<Vec<Row>>;

    /// Ends a spell of use that left it clean. It is returned if it should be kept for the next.
    fn release(self: Box<Self>) -> Option<Box<dyn Connection>>;

    async fn close(self: Box<Self>);
}

/// A bounded set of connections. Unlike sqlx's pool it spends no round trip on lending one out or taking it back.
pub(crate) struct Connections {
    names: Namespace,
    timeout: Duration,
    permits: Semaphore,
    idle: Mutex<Vec<(Box<dyn Connection>, Instant)>>,
}

impl Connections {
    pub(crate) fn new(names: Namespace, most: usize, timeout: Duration) -> Self {
        Self { names, timeout, permits: Semaphore::new(most), idle: Mutex::default() }
    }

    pub(crate) fn names(&self) -> &Namespace {
        &self.names
    }

    /// `connect` is awaited only if no connection is idle.
    pub(crate) async fn session(
        &self,
        mode: Mode,
        connect: impl Future<Output = Result<Box<dyn Connection>>>,
    ) -> Result<Session<'_>> {
        let opening = async {
            let permit = self.permits.acquire().await.map_err(|_| self.stopped())?;
            let mut connection = match self.take_idle() {
                Some(connection) => connection,
                None => connect.await?,
            };
            connection.begin(mode).await.map_err(|error| self.failed(fault(&error, false)))?;
            Ok(Session { from: self, connection: Some(connection), mode, timeout: self.timeout, _permit: permit })
        };
        let late = || format!("the transport's database was busy or silent for {:?} (`timeout`)", self.timeout);
        timeout(self.timeout, opening).await.unwrap_or_else(|_| Err(self.failed(Fault::transient(late()))))
    }

    pub(crate) async fn close(&self) {
        self.permits.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        let closing = idle.into_iter().map(|(connection, _)| connection.close());
        _ = timeout(self.timeout, futures::future::join_all(closing)).await;
    }

    fn take_idle(&self) -> Option<Box<dyn Connection>> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < LONGEST_IDLE);
        idle.pop().map(|(connection, _)| connection)
    }

    /// What broke one connection has probably broken the idle ones.
    fn failed(&self, fault: Fault) -> Fault {
        self.idle.lock().clear();
        fault
    }

    fn stopped(&self) -> Fault {
        Fault::stopped(crate::transport::scheme(self.names.dialect()))
    }
}

/// The use of one connection. After a failure, or if a transaction is dropped, the connection is closed.
pub(crate) struct Session<'a> {
    from: &'a Connections,
    connection: Option<Box<dyn Connection>>,
    mode: Mode,
    timeout: Duration,
    _permit: SemaphorePermit<'a>,
}

impl Session<'_> {
    pub(crate) fn dialect(&self) -> Dialect {
        self.from.names.dialect()
    }

    /// Lets the following statements take long.
    pub(crate) fn be_patient(&mut self) {
        self.timeout = self.timeout.max(PATIENCE);
    }

    pub(crate) async fn query(&mut self, template: &str, values: &[Value<'_>]) -> Result<Vec<Row>> {
        let commits = self.mode == Mode::Direct;
        let mut connection = self.connection.take().ok_or_else(|| Fault::transient("the connection was lost"))?;
        let fault = match timeout(self.timeout, connection.query(&self.from.names, template, values)).await {
            Ok(Ok(rows)) => {
                self.connection = Some(connection);
                return Ok(rows);
            }
            Ok(Err(error)) => fault(&error, commits),
            Err(_) => {
                let text = format!("the transport's database did not answer within {:?} (`timeout`)", self.timeout);
                if commits { Fault::in_doubt(text) } else { Fault::transient(text) }
            }
        };
        Err(self.from.failed(fault))
    }

    /// The first column of each row.
    pub(crate) async fn ints(&mut self, template: &str, values: &[Value<'_>]) -> Result<Vec<i64>> {
        self.query(template, values).await?.iter().map(|row| row.int(0)).collect()
    }

    /// The first column of the first row, unless there is none or it is NULL.
    pub(crate) async fn int(&mut self, template: &str, values: &[Value<'_>]) -> Result<Option<i64>> {
        self.query(template, values).await?.first().map_or(Ok(None), |row| row.maybe_int(0))
    }

    /// Runs a statement in which `{rows}` stands for a `VALUES` list, as often as it takes.
    pub(crate) async fn insert<const N: usize>(&mut self, template: &str, rows: &[[Value<'_>; N]]) -> Result<Vec<Row>> {
        let mut returned = Vec::new();
        let mut rest = rows;
        while !rest.is_empty() {
            // Few lengths, so that few statements are prepared.
            let chunk;
            (chunk, rest) = rest.split_at(1 << rest.len().min(ROWS_PER_INSERT).ilog2());
            let statement = template.replace("{rows}", &placeholders(chunk.len(), N));
            returned.extend(self.query(&statement, chunk.as_flattened()).await?);
        }
        Ok(returned)
    }

    /// A query for the rows of the [`Value::Table`] that is bound as `$parameter`. It names their columns as `VALUES`
    /// does, and unlike that is one statement for any number of rows.
    pub(crate) fn table(&self, parameter: usize, width: usize) -> String {
        let postgres = self.dialect() == Dialect::Postgres;
        let columns = (1..=width).map(|column| match postgres {
            true => format!("(${parameter})[start + {column}] AS column{column}"),
            false => format!("value ->> {} AS column{column}", column - 1),
        });
        let columns = columns.collect::<Vec<_>>().join(", ");
        match postgres {
            true => format!("SELECT {columns} FROM generate_series(0, cardinality(${parameter}) - 1, {width}) start"),
            false => format!("SELECT {columns} FROM json_each(${parameter})"),
        }
    }

    /// Keeps out those who would lock `name` exclusively, until the transaction ends.
    pub(crate) async fn lock_shared(&mut self, name: &str) -> Result<()> {
        self.lock("SELECT pg_advisory_xact_lock_shared($1)", name).await
    }

    pub(crate) async fn lock_exclusive(&mut self, name: &str) -> Result<()> {
        self.lock("SELECT pg_advisory_xact_lock($1)", name).await
    }

    pub(crate) fn lock_key(&self, name: &str) -> i64 {
        stable_hash(&[self.from.names.prefix(), "/", name]) as i64
    }

    /// The session goes on without a transaction.
    pub(crate) async fn commit(&mut self) -> Result<()> {
        self.finish("COMMIT", &[]).await.map(drop)
    }

    /// Runs statements of which one is the `COMMIT`. Only SQLite takes several at once.
    pub(crate) async fn finish(&mut self, script: &str, values: &[Value<'_>]) -> Result<Vec<Row>> {
        self.mode = if self.mode == Mode::Lookup { Mode::Read } else { Mode::Direct };
        self.query(script, values).await
    }

    async fn lock(&mut self, statement: &str, name: &str) -> Result<()> {
        // SQLite has one writer at a time.
        if self.dialect() == Dialect::Postgres {
            self.query(statement, &[Value::Int(self.lock_key(name))]).await?;
        }
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let clean = self.connection.take().filter(|_| !self.mode.is_transaction());
        if let Some(connection) = clean.and_then(Connection::release) {
            let mut idle = self.from.idle.lock();
            if !self.from.permits.is_closed() {
                idle.push((connection, Instant::now()));
            }
        }
    }
}

fn placeholders(rows: usize, columns: usize) -> String {
    let mut list = String::from("VALUES (");
    for number in 1..=rows * columns {
        let after = match number % columns {
            0 if number == rows * columns => ")",
            0 => "), (",
            _ => ", ",
        };
        _ = write!(list, "${number}{after}");
    }
    list
}
