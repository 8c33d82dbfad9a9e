//! SQLite, with one writing connection for the process and a few that read.
//!
//! Each call and each row passes between threads, which costs more than most statements do. So the busy paths send
//! several statements at once, and get few rows back.

mod claim;
mod connection;
mod write;

use std::path::PathBuf;
use std::time::Duration;

use messaging_db::{Dialect, Migration, Migrations, Setup};
use messaging_ports::async_trait;
use sqlx::Sqlite;
use sqlx::sqlite::SqliteConnectOptions;
use tokio::time::{Instant, sleep};

use self::connection::Link;
use crate::hub::Hub;
use crate::options::invalid;
use crate::pack::Packed;
use crate::store::Value::Ints;
use crate::store::{Claim, Claimed, Connection, Connections, Mode, Result, Row, Session, Store, setup_fault};
use crate::tables::append::Route;
use crate::tables::settle::{Settled, Settlement};
use crate::{SqlOptions, SqlTransport};

const MIGRATIONS: Migrations = Migrations {
    component: "transport",
    steps: &[Migration {
        oldest_code: 1,
        sql: concat!(
            include_str!("../../migrations/1_sqlite_tables.sql"),
            include_str!("../../migrations/1_shared.sql")
        ),
    }],
};

const READERS: usize = 3;
/// How often to see whether the log has changed: just after it has, which means the timer's next tick, and at the least.
const BUSY_WATCH: Duration = Duration::from_micros(100);
const IDLE_WATCH: Duration = Duration::from_millis(25);
/// How long the log's time may stand still while the log changes.
const FILE_CLOCK_TICK: Duration = Duration::from_millis(4);

impl SqlTransport {
    /// A transport on the file at `sqlite://PATH`, which is created at the start if it is missing. Many processes may
    /// share it, on a local disk.
    pub fn sqlite(url: &str, options: SqlOptions) -> messaging_core::Result<Self> {
        let connect = messaging_db::sqlite::options(url).map_err(invalid)?;
        // The page size counts only for a new file. The log shrinks again after a burst.
        let connect = connect.page_size(16 << 10).pragma("journal_size_limit", (64 << 20).to_string());
        Self::new(
            Dialect::Sqlite,
            MIGRATIONS,
            options,
            Box::new(move |names, options, _| {
                let writer = Connections::new(names.clone(), 1, options.timeout);
                let readers = Connections::new(names.clone(), READERS, options.timeout);
                Box::new(SqliteStore { connect: connect.clone(), writer, readers })
            }),
        )
    }
}

struct SqliteStore {
    connect: SqliteConnectOptions,
    writer: Connections,
    readers: Connections,
}

#[async_trait]
impl Store for SqliteStore {
    async fn prepare(&self, setup: Setup) -> Result<()> {
        let mut connection = messaging_db::sqlite::connect(&self.connect, setup).await.map_err(setup_fault)?;
        MIGRATIONS.run::<Sqlite>(&mut connection, self.writer.names(), setup).await.map_err(setup_fault)?;
        // Kept as the first reader, because closing a file's last connection writes its log back.
        self.readers.session(Mode::Read, async { Ok(Link::boxed(connection)) }).await.map(drop)
    }

    async fn session(&self, mode: Mode) -> Result<Session<'_>> {
        let connections = if matches!(mode, Mode::Read | Mode::Lookup) { &self.readers } else { &self.writer };
        connections.session(mode, async { Box::pin(self.connect()).await }).await
    }

    async fn append_at_once(&self, route: &Route, packed: &Packed, _: &str) -> Result<bool> {
        write::append(&mut self.session(route.mode).await?, route, packed).await
    }

    async fn acknowledge_at_once(&self, settlement: &Settlement) -> Result<Settled> {
        write::acknowledge(&mut self.session(Mode::Lax).await?, settlement).await
    }

    async fn claim(&self, claim: &Claim) -> Result<Option<Claimed>> {
        claim::claim(self, claim).await
    }

    async fn poll(&self, consumers: &[i64]) -> Result<Vec<Row>> {
        let poll = "SELECT d.*, p.* FROM {p}deadlines d LEFT JOIN {p}pulses p ON p.id = ANY($1)";
        self.session(Mode::Read).await?.query(poll, &[Ints(consumers)]).await
    }

    /// Every commit writes to the log, and looking at a file's time costs far less than a query.
    async fn listen(&self, hub: &Hub) {
        let file = self.connect.get_filename();
        let mut log = file.canonicalize().unwrap_or_else(|_| file.to_owned()).into_os_string();
        log.push("-wal");
        let (log, mut last) = (PathBuf::from(log), None);
        let (mut changed, mut poll_after) = (Instant::now(), Duration::ZERO);
        loop {
            let stamp = log.metadata().and_then(|log| Ok((log.modified()?, log.len()))).ok();
            hub.set_listening(stamp.is_some());
            if std::mem::replace(&mut last, stamp) != stamp {
                (changed, poll_after) = (Instant::now(), Duration::ZERO);
            }
            // A commit shows only once it is on the disk, however long that takes, so ask again at growing intervals.
            let quiet = changed.elapsed();
            if quiet >= poll_after {
                hub.poll_within(Duration::ZERO);
                poll_after = if quiet < FILE_CLOCK_TICK { quiet } else { 4 * quiet };
            }
            sleep((quiet / 8).clamp(BUSY_WATCH, IDLE_WATCH)).await;
        }
    }

    async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

impl SqliteStore {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        messaging_db::sqlite::connect(&self.connect, Setup::Check).await.map(Link::boxed).map_err(setup_fault)
    }
}
