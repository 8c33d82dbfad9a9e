//! PostgreSQL. The statements that are run for every batch are routines in the migration.

mod connection;
mod listen;
mod url;

use messaging_core::ErrorKind;
use messaging_db::{Dialect, Migration, Migrations, Setup};
use messaging_ports::{Fault, async_trait};
use sqlx::{PgPool, Postgres};
use tokio::time::timeout;

use self::connection::Source;
use crate::hub::Hub;
use crate::lanes::Standing;
use crate::pack::Packed;
use crate::store::Value::{self, Blob, Int, Ints, Text};
use crate::store::{
    Claim, Claimed, Connection, Connections, Mode, PATIENCE, ROWS_PER_CLAIM, Result, Row, Session, Span, Store,
    setup_fault,
};
use crate::tables::append::Route;
use crate::tables::settle::{Remains, Settled, Settlement};
use crate::{SqlOptions, SqlTransport};

const MIGRATIONS: Migrations = Migrations {
    component: "transport",
    steps: &[Migration {
        oldest_code: 1,
        sql: concat!(
            include_str!("../../migrations/1_postgres_tables.sql"),
            include_str!("../../migrations/1_shared.sql"),
            include_str!("../../migrations/1_postgres_routines.sql"),
        ),
    }],
};

impl SqlTransport {
    /// A transport on the database at `postgres://USER:PASSWORD@HOST/DATABASE`. The URL's parameters set up TLS:
    /// `sslmode`, `sslrootcert`, `sslcert` and `sslkey`.
    pub fn postgres(url: &str, options: SqlOptions) -> messaging_core::Result<Self> {
        Self::on_postgres(Source::Own(Box::new(url::parse(url)?)), options)
    }

    /// A transport that borrows from the application's pool for each call, and never closes it. Listening for hints
    /// takes one more connection, which is made with the pool's options but does not count against it.
    pub fn postgres_pool(pool: PgPool, options: SqlOptions) -> messaging_core::Result<Self> {
        Self::on_postgres(Source::Pool(pool), options)
    }

    fn on_postgres(source: Source, options: SqlOptions) -> messaging_core::Result<Self> {
        Self::new(
            Dialect::Postgres,
            MIGRATIONS,
            options,
            Box::new(move |names, options, node| {
                let connections = Connections::new(names.clone(), options.max_connections, options.timeout);
                Box::new(PostgresStore { source: source.named(node), connections, timeout: options.timeout })
            }),
        )
    }
}

struct PostgresStore {
    source: Source,
    connections: Connections,
    timeout: std::time::Duration,
}

#[async_trait]
impl Store for PostgresStore {
    async fn prepare(&self, setup: Setup) -> Result<()> {
        let late = |_| Fault::transient(format!("PostgreSQL at {} did not answer in time", self.source));
        let mut link = timeout(self.timeout, self.source.connect()).await.map_err(late)??;
        let migrating = MIGRATIONS.run::<Postgres>(link.connection(), self.connections.names(), setup);
        timeout(PATIENCE, migrating).await.map_err(late)?.map_err(setup_fault)?;
        // Its session takes it over.
        let mut session =
            self.connections.session(Mode::Read, async { Ok(Box::new(link) as Box<dyn Connection>) }).await?;

        let settings = "SELECT current_setting('server_version_num')::bigint, current_setting('transaction_isolation')";
        let unfit = |why: &str| Err(Fault::permanent(ErrorKind::InvalidConfiguration, why));
        match session.query(settings, &[]).await?.first() {
            Some(row) if row.int(0)? < 140_000 => unfit("the transport needs PostgreSQL 14 or later"),
            Some(row) if row.text(1)? != "read committed" => unfit(
                "the transport needs default_transaction_isolation = 'read committed'; \
                 give it a URL, or a pool of its own with that setting",
            ),
            _ => Ok(()),
        }
    }

    async fn session(&self, mode: Mode) -> Result<Session<'_>> {
        let connect = async { Ok(Box::new(Box::pin(self.source.connect()).await?) as Box<dyn Connection>) };
        self.connections.session(mode, connect).await
    }

    async fn append_at_once(&self, route: &Route, packed: &Packed, hint: &str) -> Result<bool> {
        let layout = packed.layout();
        let mut session = self.session(Mode::Direct).await?;
        let values = [
            Int(session.lock_key(&route.topic)),
            Text(&route.topic),
            Text(&route.subscriber),
            Text(route.history()),
            Ints(layout.as_flattened()),
            Blob(&packed.bytes),
            Text(hint),
            Int((route.mode == Mode::Durable).into()),
        ];
        let send = "CALL {p}send($1, $2, $3, $4, $5, $6, $7, $8, NULL)";
        Ok(session.int(send, &values).await? == Some(1))
    }

    async fn acknowledge_at_once(&self, settlement: &Settlement) -> Result<Settled> {
        let column = |field: fn(&Remains) -> i64| settlement.remains.iter().map(field).collect::<Vec<_>>();
        let values = [
            Int(settlement.member.id),
            Ints(&settlement.segments),
            Ints(&settlement.tokens),
            Ints(&column(|remains| remains.parent)),
            Ints(&column(|remains| remains.span.place as i64)),
            Ints(&column(|remains| remains.span.messages as i64)),
            Ints(&column(|remains| remains.span.token)),
        ];
        let acknowledge = "SELECT {p}acknowledge($1, $2, $3, $4, $5, $6, $7)";
        let found = self.session(Mode::Direct).await?.int(acknowledge, &values).await?;
        Ok(Settled::new(found))
    }

    async fn claim(&self, claim: &Claim) -> Result<Option<Claimed>> {
        let (messages, bytes) = (Value::count(claim.budget.messages), Value::count(claim.budget.bytes));
        let values = [Int(claim.member.id), Int(claim.token), Ints(&claim.loads), messages, bytes, Int(ROWS_PER_CLAIM)];
        let mut session = self.session(Mode::Direct).await?;
        let found = session.query("SELECT * FROM {p}claim($1, $2, $3, $4, $5, $6)", &values).await?;
        let Some(first) = found.first() else { return Ok(None) };
        let standing = Standing { turn: first.int(0)?, members: first.int(1)? };
        let mut claimed = Claimed { standing, more: first.int(2)? != 0, rows: Vec::new() };
        if first.maybe_int(3)?.is_some() {
            claimed.rows =
                found.iter().map(|row| Ok((Span::new(row.ints(3)?), row.blob(14)?))).collect::<Result<_>>()?;
        }

        let unread = claimed.rows.iter().filter(|(_, body)| body.is_empty());
        let unread: Vec<_> = unread.map(|(span, _)| span.segment).collect();
        if !unread.is_empty() {
            claimed.add_bodies(session.query("SELECT * FROM {p}bodies($1)", &[Ints(&unread)]).await?)?;
        }
        Ok(Some(claimed))
    }

    async fn poll(&self, consumers: &[i64]) -> Result<Vec<Row>> {
        self.session(Mode::Read).await?.query("SELECT * FROM {p}poll($1)", &[Ints(consumers)]).await
    }

    async fn listen(&self, hub: &Hub) {
        listen::run(hub, &self.source, &self.connections.names().render("{n}wake")).await;
    }

    async fn close(&self) {
        self.connections.close().await;
    }
}
