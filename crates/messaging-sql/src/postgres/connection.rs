use std::{fmt, io};

use messaging_core::ErrorKind;
use messaging_db::{ErrorClass, Namespace};
use messaging_ports::{Fault, Node, async_trait};
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection as _, Executor, PgConnection, PgPool, Postgres};

use crate::store::{Connection, Mode, Result, Row, Value};

/// A process that is paused inside a transaction is cut off, so that its locks do not stop the others. The planner is
/// held to indexes, because a plan made while a table was empty outlives that moment.
macro_rules! begin {
    ($settings:literal) => {
        concat!(
            "BEGIN; SELECT set_config('idle_in_transaction_session_timeout', '5s', true), ",
            "set_config('lock_timeout', '5s', true), set_config('enable_seqscan', 'off', true), ",
            "set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)",
            $settings
        )
    };
}

/// Publishers must see the queues that were made while they waited for their lock.
const READ_COMMITTED: &str = "SELECT set_config('default_transaction_isolation', 'read committed', false) \
                              WHERE current_setting('default_transaction_isolation') <> 'read committed'";

/// Where connections come from.
#[derive(Clone)]
pub(super) enum Source {
    Own(Box<PgConnectOptions>),
    Pool(PgPool),
}

impl Source {
    /// Names the connections after the service, unless the URL names them.
    pub(super) fn named(&self, node: &Node) -> Self {
        match self {
            Self::Own(options) if options.get_application_name().is_none() => {
                let name = format!("messaging {} {}", node.service, node.instance);
                Self::Own(Box::new(options.clone().application_name(&name)))
            }
            other => other.clone(),
        }
    }

    pub(super) fn options(&self) -> PgConnectOptions {
        match self {
            Self::Own(options) => (**options).clone(),
            Self::Pool(pool) => (*pool.connect_options()).clone(),
        }
    }

    pub(super) async fn connect(&self) -> Result<Link> {
        let connecting = async {
            match self {
                Self::Own(options) => {
                    let mut connection = PgConnection::connect_with(options).await?;
                    connection.execute(READ_COMMITTED).await?;
                    Ok(Link::Own(connection))
                }
                Self::Pool(pool) => Ok(Link::Borrowed(Borrowed { connection: pool.acquire().await?, released: false })),
            }
        };
        connecting.await.map_err(|error: sqlx::Error| {
            let text = format!("cannot connect to PostgreSQL at {self}: {}", messaging_db::describe(&error));
            // A certificate that is not trusted arrives as invalid data.
            let untrusted = matches!(&error, sqlx::Error::Io(error) if error.kind() == io::ErrorKind::InvalidData);
            if ErrorClass::of(&error).is_transient() && !untrusted {
                Fault::transient(text)
            } else {
                Fault::permanent(ErrorKind::InvalidConfiguration, text)
            }
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.options();
        write!(f, "{}:{}", options.get_host(), options.get_port())
    }
}

pub(super) enum Link {
    Own(PgConnection),
    Borrowed(Borrowed),
}

/// It goes back to the application's pool only if it is released.
pub(super) struct Borrowed {
    connection: PoolConnection<Postgres>,
    released: bool,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if !self.released {
            self.connection.close_on_drop();
        }
    }
}

impl Link {
    pub(super) fn connection(&mut self) -> &mut PgConnection {
        match self {
            Self::Own(connection) => connection,
            Self::Borrowed(borrowed) => &mut borrowed.connection,
        }
    }
}

#[async_trait]
impl Connection for Link {
    async fn begin(&mut self, mode: Mode) -> sqlx::Result<()> {
        let begin = match mode {
            Mode::Read | Mode::Direct => return Ok(()),
            Mode::Lookup | Mode::Durable => begin!(""),
            Mode::Lax => begin!(", set_config('synchronous_commit', 'off', true)"),
        };
        self.connection().execute(begin).await.map(drop)
    }

    async fn query(&mut self, names: &Namespace, template: &str, values: &[Value<'_>]) -> sqlx::Result<Vec<Row>> {
        let query = values.iter().fold(sqlx::query(names.sql(template)), |query, value| match *value {
            Value::Int(int) => query.bind(int),
            Value::Ints(ints) | Value::Table(ints, _) => query.bind(ints),
            Value::Text(text) => query.bind(text),
            Value::Blob(blob) => query.bind(blob),
        });
        Ok(query.fetch_all(self.connection()).await?.into_iter().map(Row::Postgres).collect())
    }

    fn release(mut self: Box<Self>) -> Option<Box<dyn Connection>> {
        let Self::Borrowed(borrowed) = &mut *self else { return Some(self) };
        borrowed.released = true;
        None
    }

    async fn close(self: Box<Self>) {
        if let Self::Own(connection) = *self {
            _ = connection.close().await;
        }
    }
}
