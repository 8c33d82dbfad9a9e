//! MariaDB. `TEST_MARIADB_URL` may name an existing MariaDB or MySQL server, with a user who can create databases.

use std::io;
use std::process::Command;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::sql_server::sql_server;
use crate::{Need, Recipe, Shared, Site, find_program, output_of};

const VARIABLE: &str = "TEST_MARIADB_URL";
static SHARED: Shared = Shared::new(VARIABLE);

/// What [`database`] needs.
pub fn need() -> Need {
    need_private().or_variable(VARIABLE).and(Need::found(find_program("mariadb", &[])))
}

/// What [`server`] needs.
pub fn need_private() -> Need {
    Need::found(find_program("mariadbd", &[]))
}

sql_server!(MariaDb, hurried: [("innodb-flush-log-at-trx-commit", "0"), ("max-connections", "1000")], drop_options: "");

impl Recipe for MariaDb {
    fn refuses_root(&self) -> bool {
        true
    }

    fn prepare(&self, site: &Site) -> io::Result<()> {
        output_of(on_data("mariadb-install-db", site)?.arg("--auth-root-authentication-method=normal"))?;
        self.write_files(site)
    }

    fn commands(&self, site: &Site) -> io::Result<Vec<Command>> {
        let mut command = on_data("mariadbd", site)?;
        command.args(["--bind-address=127.0.0.1", "--character-set-server=utf8mb4"]);
        command.arg(format!("--port={}", site.port())).arg(format!("--socket={}/socket", site.folder().display()));
        command.args(&self.settings);
        Ok(vec![command])
    }

    fn is_ready(&self, site: &Site) -> bool {
        let socket = format!("--socket={}/socket", site.folder().display());
        let options = ["--no-defaults", &socket, "--user=root", "--execute=select 1"];
        find_program("mariadb", &[]).and_then(|probe| output_of(Command::new(probe).args(options))).is_ok()
    }

    fn url(&self, site: &Site) -> String {
        format!("mysql://root@127.0.0.1:{}/test", site.port())
    }
}

fn on_data(program: &str, site: &Site) -> io::Result<Command> {
    let folder = site.folder().display();
    let mut command = site.command(find_program(program, &[])?);
    // A server clears its temporary folder at start, so two must not share one.
    command.arg("--no-defaults").arg(format!("--datadir={folder}/data")).arg(format!("--tmpdir={folder}"));
    command.arg("--innodb-log-file-size=32M");
    Ok(command)
}

fn client(url: &str, sql: &str) -> io::Result<String> {
    let url = Url::parse(url).map_err(io::Error::other)?;
    let host = url.host_str().ok_or_else(|| io::Error::other("the MariaDB URL has no host"))?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut command = Command::new(find_program("mariadb", &[])?);
    command.args(["--no-defaults", "--protocol=tcp", "--batch", "--skip-column-names", "-h", host, "-e", sql]);
    command.arg(format!("--port={}", url.port().unwrap_or(3306))).arg(format!("--user={}", decoded(url.username())));
    command.env("MYSQL_PWD", decoded(url.password().unwrap_or_default()));
    output_of(command.args(url.path().strip_prefix('/').filter(|name| !name.is_empty())))
}
