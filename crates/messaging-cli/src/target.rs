//! The transport and the database that the command line names.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use messaging_admin::Operator;
use messaging_core::ErrorKind;
use messaging_outbox::OutboxOptions;
use messaging_ports::Transport;
use messaging_sql::{Setup, SqlOptions, SqlTransport};

use crate::database::Database;
use crate::exit::Stop;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Target {
    /// The transport: sqlite://PATH, postgres://…, amqp://… or kafka://…
    #[arg(long, global = true, env = "MESSAGING_URL", hide_env_values = true)]
    url: Option<String>,
    /// The PostgreSQL schema of the transport's tables.
    #[arg(long, global = true, value_name = "NAME")]
    schema: Option<String>,
    /// What the names of the transport's tables begin with.
    #[arg(long, global = true, value_name = "PREFIX")]
    table_prefix: Option<String>,
    /// The database of an outbox and its sagas: sqlite://PATH, postgres://… or mysql://…
    #[arg(long, global = true, env = "MESSAGING_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    /// The PostgreSQL schema of the outbox's tables.
    #[arg(long, global = true, value_name = "NAME")]
    outbox_schema: Option<String>,
    /// What the names of the outbox's tables begin with.
    #[arg(long, global = true, value_name = "PREFIX")]
    outbox_table_prefix: Option<String>,
    #[arg(skip)]
    started: OnceLock<Operator>,
}

impl Target {
    /// Connects to the transport. It creates no file and no table.
    pub(crate) async fn operator(&self) -> Result<&Operator> {
        self.connect(self.url()?).await
    }

    /// Like [`operator`](Self::operator), and a broker does not create a topic that is opened, unless the URL asks.
    pub(crate) async fn onlooker(&self) -> Result<&Operator> {
        let url = self.url()?;
        let option = match url.split_once(':') {
            Some(("amqp" | "amqps", _)) => "declare=false",
            Some(("kafka", _)) => "create_topics=false",
            _ => return self.connect(url).await,
        };
        self.connect(&match url.split_once('?') {
            Some((address, options)) => format!("{address}?{option}&{options}"),
            None => format!("{url}?{option}"),
        })
        .await
    }

    /// Fails if `--url` is given and names no transport.
    pub(crate) fn check_url(&self) -> Result<()> {
        given(&self.url).map_or(Ok(()), |_| self.url().map(drop))
    }

    fn url(&self) -> Result<&str> {
        let Some(url) = given(&self.url) else { bail!(Stop::Usage("name the transport with --url or MESSAGING_URL")) };
        bail!(Stop::Usage(match url.split_once(':').map(|(scheme, _)| scheme) {
            Some("kafka") if !cfg!(feature = "kafka") => "this build has no Kafka; install it with `--features kafka`",
            Some("sqlite" | "postgres" | "postgresql" | "amqp" | "amqps" | "kafka") => return Ok(url),
            Some("memory") => "memory:// lives inside one process, where this command cannot reach it",
            _ => "--url or MESSAGING_URL must begin with sqlite://, postgres://, amqp:// or kafka://",
        }))
    }

    async fn connect(&self, url: &str) -> Result<&Operator> {
        match self.sql_transport(Setup::Check)? {
            Some(transport) => self.start(Arc::new(transport)).await.map_err(suggest_migrating),
            None => Ok(self.start(messaging_connect::connect(url).await?).await?),
        }
    }

    /// The transport, not yet started, if it is one that has tables.
    pub(crate) fn sql_transport(&self, setup: Setup) -> Result<Option<SqlTransport>> {
        let mut options = SqlOptions::default();
        (options.setup, options.schema) = (setup, self.schema.clone());
        options.table_prefix = self.table_prefix.clone().unwrap_or(options.table_prefix);
        let url = given(&self.url).unwrap_or_default();
        Ok(match url.split_once(':') {
            Some(("sqlite", _)) => Some(SqlTransport::sqlite(url, options)?),
            Some(("postgres" | "postgresql", _)) => Some(SqlTransport::postgres(url, options)?),
            _ if self.schema.is_some() || self.table_prefix.is_some() => {
                bail!(Stop::Usage("--schema and --table-prefix need a --url of SQLite or PostgreSQL"))
            }
            _ => None,
        })
    }

    pub(crate) async fn start(&self, transport: Arc<dyn Transport>) -> messaging_core::Result<&Operator> {
        let operator = Operator::start(transport).await?;
        Ok(self.started.get_or_init(|| operator))
    }

    pub(crate) async fn disconnect(&self) {
        if let Some(operator) = self.started.get() {
            operator.transport().stop().await;
        }
    }

    pub(crate) fn database(&self) -> Result<Database> {
        let missing = Stop::Usage("name the outbox's database with --database or MESSAGING_DATABASE");
        Ok(self.optional_database()?.ok_or(missing)?)
    }

    pub(crate) fn optional_database(&self) -> Result<Option<Database>> {
        let mut options = OutboxOptions::default();
        options.schema = self.outbox_schema.clone();
        options.table_prefix = self.outbox_table_prefix.clone().unwrap_or(options.table_prefix);
        given(&self.database).map(|url| Database::new(url, options)).transpose()
    }
}

/// An empty variable counts as unset.
fn given(url: &Option<String>) -> Option<&str> {
    url.as_deref().filter(|url| !url.is_empty())
}

pub(crate) fn suggest_migrating(error: messaging_core::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::InvalidConfiguration => error.context("cannot open the tables (`messaging migrate` makes new ones)"),
        _ => error,
    }
    .into()
}
