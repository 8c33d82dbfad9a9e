//! One test's files, and the processes that use them.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, ensure};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{Connection, FromRow, SqliteConnection};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_orders");

pub(crate) struct World {
    folder: TempDir,
    pub(crate) transport: String,
    pub(crate) lease_seconds: u32,
}

impl World {
    /// Without a URL, the transport is an SQLite file.
    pub(crate) fn new(transport: Option<String>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let transport = transport.unwrap_or_else(|| format!("sqlite://{}", folder.path().join("bus.db").display()));
        Ok(Self { folder, transport, lease_seconds: 1 })
    }

    pub(crate) fn place(&self, orders: u32) -> Result<Child> {
        self.start("place", "shop.db", "--orders", orders)
    }

    pub(crate) fn bill(&self, until: u32) -> Result<Child> {
        self.start("bill", "billing.db", "--until", until)
    }

    fn start(&self, command: &str, database: &str, goal: &str, number: u32) -> Result<Child> {
        let log = File::options().create(true).append(true).open(self.path("log"))?;
        let mut process = Command::new(PROGRAM);
        process.args([command, "--transport", &self.transport, goal, &number.to_string()]);
        process.args(["--lease-seconds", &self.lease_seconds.to_string(), "--database"]).arg(self.path(database));
        Ok(process.stdin(Stdio::null()).stderr(log).kill_on_drop(true).spawn()?)
    }

    pub(crate) async fn succeeds(&self, process: &mut Child) -> Result<()> {
        let status = process.wait().await?;
        ensure!(status.success(), "a process ended with {status}");
        Ok(())
    }

    /// What the processes have written to standard error.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Zero until the table exists.
    pub(crate) async fn invoices(&self) -> u32 {
        let rows = self.rows::<(u32,)>("billing.db", "SELECT count(*) FROM invoices").await;
        rows.map_or(0, |rows| rows[0].0)
    }

    pub(crate) async fn rows<T>(&self, database: &str, select: &'static str) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
    {
        let file = SqliteConnectOptions::new().filename(self.path(database));
        let mut connection = SqliteConnection::connect_with(&file).await?;
        let rows = sqlx::query_as(select).fetch_all(&mut connection).await;
        connection.close().await?;
        Ok(rows?)
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }
}
