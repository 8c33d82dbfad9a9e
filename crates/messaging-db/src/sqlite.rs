//! Opening an SQLite file so that commits survive a power cut and many processes can share it.

use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{Connection, SqliteConnection};
use tokio::time::{Instant, sleep};

use crate::{Error, ErrorClass, Setup};

/// How long a statement waits for another process's write.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads `sqlite://PATH`, and asks for a sync at each commit.
pub fn options(url: &str) -> Result<SqliteConnectOptions, Error> {
    let invalid = |why: &str| Error::Configuration(format!("the SQLite URL {why}; write sqlite://PATH"));
    let rest = url.strip_prefix("sqlite:").ok_or_else(|| invalid("has another scheme"))?;
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (path, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    if path.is_empty() || path == ":memory:" || parameters.split('&').any(|pair| pair == "mode=memory") {
        return Err(invalid("names no file"));
    }
    let options: SqliteConnectOptions = url.parse().map_err(|_| invalid("has an unknown parameter or value"))?;
    Ok(options.synchronous(SqliteSynchronous::Full).busy_timeout(BUSY_TIMEOUT))
}

/// Opens one connection. [`Setup::Migrate`] creates a missing file and turns the write-ahead log on.
pub async fn connect(options: &SqliteConnectOptions, setup: Setup) -> Result<SqliteConnection, Error> {
    let path = options.get_filename();
    if setup == Setup::Check && !path.exists() {
        return Err(Error::Configuration(format!("there is no SQLite file at {path:?}")));
    }
    let opened = SqliteConnection::connect_with(&options.clone().create_if_missing(setup == Setup::Migrate)).await;
    let mut connection = opened.map_err(|error| match ErrorClass::of(&error) {
        ErrorClass::Permanent => Error::Configuration(format!(
            "cannot open the SQLite file {path:?}; check that its folder exists and is writable: {}",
            crate::describe(&error)
        )),
        _ => error.into(),
    })?;
    if setup == Setup::Migrate {
        enable_wal(&mut connection).await?;
    }
    Ok(connection)
}

/// Turns the file's write-ahead log on, for good. A database in memory has none, and is left as it is.
pub async fn enable_wal(connection: &mut SqliteConnection) -> sqlx::Result<()> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        // The switch does not always wait for the busy timeout.
        match sqlx::query("PRAGMA journal_mode = WAL").execute(&mut *connection).await {
            Err(error) if ErrorClass::of(&error) == ErrorClass::Conflict && Instant::now() < deadline => {
                sleep(Duration::from_millis(10)).await;
            }
            done => return done.map(drop),
        }
    }
}
