//! PostgreSQL. `TEST_POSTGRES_URL` may name an existing server, with a role that can create databases.

use std::cmp::Reverse;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use crate::{Database, Need, Recipe, Server, Shared, Site, database, find_program, output_of};

const VARIABLE: &str = "TEST_POSTGRES_URL";
static SHARED: Shared = Shared::new(VARIABLE);

/// What [`database`] needs.
pub fn need() -> Need {
    need_private().or_variable(VARIABLE).and(Need::found(program("psql")))
}

/// What [`server`] needs.
pub fn need_private() -> Need {
    Need::found(program("initdb"))
}

/// A fresh database on the shared server.
pub async fn database() -> io::Result<Database> {
    // Nothing kills this server, so it need not wait for the disk.
    let recipe = Postgres::default().setting("fsync", "off").setting("max_connections", "1000");
    Database::create(&SHARED, recipe, client, "with (force)").await
}

/// A private server with the usual settings.
pub async fn server() -> io::Result<Server> {
    Server::start(Postgres::default()).await
}

/// Runs SQL with `psql`, and returns the rows as text.
pub async fn execute(url: &str, sql: &str) -> io::Result<String> {
    database::execute(client, url, sql).await
}

/// A server's settings, for [`Server::start`].
#[derive(Clone, Debug, Default)]
pub struct Postgres {
    settings: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
}

impl Postgres {
    /// Sets a server parameter.
    #[must_use]
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push(format!("--{name}={value}"));
        self
    }

    /// Puts a file in the data folder, such as `server.crt`, `server.key` or `pg_hba.conf`.
    #[must_use]
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((format!("data/{name}"), content.into()));
        self
    }
}

impl Recipe for Postgres {
    fn refuses_root(&self) -> bool {
        true
    }

    fn prepare(&self, site: &Site) -> io::Result<()> {
        let options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        output_of(site.command(program("initdb")?).args(options))?;
        self.files.iter().try_for_each(|(name, content)| site.write(name, content).map(drop))
    }

    fn commands(&self, site: &Site) -> io::Result<Vec<Command>> {
        let mut command = site.command(program("postgres")?);
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &site.port().to_string()]);
        // In the data folder, where a kill leaves nothing behind.
        command.arg("--dynamic_shared_memory_type=mmap").args(&self.settings);
        Ok(vec![command])
    }

    fn is_ready(&self, site: &Site) -> bool {
        program("pg_isready").and_then(|probe| output_of(Command::new(probe).args(["-d", &self.url(site)]))).is_ok()
    }

    fn url(&self, site: &Site) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", site.port())
    }

    fn stop_signal(&self) -> &'static str {
        "INT"
    }

    fn discard_signal(&self) -> &'static str {
        "QUIT"
    }
}

fn client(url: &str, sql: &str) -> io::Result<String> {
    output_of(Command::new(program("psql")?).args(["-XAtqw", "-d", url, "-c", sql]))
}

/// Debian keeps each version's programs off the `PATH`; the newest is preferred.
fn program(name: &str) -> io::Result<PathBuf> {
    let mut versions: Vec<_> = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().collect();
    versions.sort_by_key(|entry| Reverse(entry.file_name().to_string_lossy().parse::<u32>().ok()));
    find_program(name, &versions.iter().map(|entry| entry.path().join("bin")).collect::<Vec<_>>())
}
