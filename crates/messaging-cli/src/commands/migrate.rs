use std::sync::Arc;

use anyhow::{Result, ensure};
use messaging_ports::Transport;
use messaging_sql::Setup;
use serde_json::json;

use crate::exit::Stop;
use crate::output::{Output, print};
use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Command {
    /// Print the SQL for an empty database, and connect to nothing.
    #[arg(long)]
    print: bool,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        target.check_url()?;
        let (transport, database) = (target.sql_transport(Setup::Migrate)?, target.optional_database()?);
        let usage = "there are no tables to migrate; give a --url of SQLite or PostgreSQL, or --database";
        ensure!(transport.is_some() || database.is_some(), Stop::Usage(usage));
        let ready = |part| output.outcome(format!("The {part}'s tables are up to date."), json!({ "migrated": part }));
        let script = |part, sql: String| match output.json {
            true => output.outcome("", json!({ "tables": part, "sql": sql })),
            false => print(format!("-- The {part}'s tables\n{}\n", sql.trim_end())),
        };
        match transport {
            Some(transport) if self.print => {
                let log = if transport.scheme() == "sqlite" { "PRAGMA journal_mode = WAL;\n" } else { "" };
                script("transport", format!("{log}{}", transport.migration_script(0)))?;
            }
            Some(transport) => {
                target.start(Arc::new(transport)).await?;
                ready("transport")?;
            }
            None => {}
        }
        match database {
            Some(database) if self.print => script("outbox", database.migration_script()?),
            Some(database) => database.migrate().await.and_then(|()| ready("outbox")),
            None => Ok(()),
        }
    }
}
