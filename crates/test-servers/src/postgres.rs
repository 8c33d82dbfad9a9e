//! PostgreSQL. `TEST_POSTGRES_URL` may name an existing server, with a role that can create databases.

use std::cmp::Reverse;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use crate::sql_server::sql_server;
use crate::{Need, Recipe, Shared, Site, find_program, output_of};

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

sql_server!(Postgres, hurried: [("fsync", "off"), ("max_connections", "1000")], drop_options: "with (force)");

impl Recipe for Postgres {
    fn refuses_root(&self) -> bool {
        true
    }

    fn prepare(&self, site: &Site) -> io::Result<()> {
        let options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        output_of(site.command(program("initdb")?).args(options))?;
        self.write_files(site)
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
