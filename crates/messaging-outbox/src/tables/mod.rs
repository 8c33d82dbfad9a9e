//! All the SQL. A statement is written once, and branches only where the databases differ.

pub(crate) mod clean;
pub(crate) mod enqueue;
pub(crate) mod inbox;
pub(crate) mod inspect;
mod link;
mod record;
pub(crate) mod recurring;
mod relay;

use std::fmt::Write;
use std::time::Duration;

use messaging_core::{Timestamp, scrub};
use messaging_db::{Dialect, Migration, Migrations, NamedLease, Namespace, Setup};
use sqlx::{Pool, SqlStr};
use tokio::sync::Mutex;

use crate::database::{Arg, Database, Row, Sql};
use crate::guard::OwnLimits;
use crate::session::{On, Session, Source};
pub(crate) use relay::SqlStore;

const LEASE: &str = "outbox-relay";
/// MariaDB turns a list of 1,000 into a subquery, and may then lock rows that are not in it.
const LONGEST_LIST: usize = 500;
/// A batch ends with the row that takes it past this.
pub(crate) const BATCH_BYTES: usize = 4 << 20;

/// One outbox's tables in one database.
pub(crate) struct Tables {
    pub(crate) names: Namespace,
    /// Tells it from other outboxes in logs and health reports.
    pub(crate) label: String,
    pub(crate) source: Box<dyn Source>,
    pub(crate) own_limits: OwnLimits,
    lease: NamedLease,
    insert: Sql,
    mark: Sql,
    /// The largest body that the server takes in one statement.
    largest_body: usize,
    /// SQLite serves waiting writers in no order, so those of this process queue here.
    writer: Option<Mutex<()>>,
}

/// One version number stands for both, so each must take a step whenever the other does.
pub(crate) const fn migrations(dialect: Dialect) -> [Migrations; 2] {
    let steps = match dialect {
        Dialect::Sqlite => &[Migration { oldest_code: 1, sql: include_str!("../../migrations/sqlite.sql") }],
        Dialect::Postgres => &[Migration { oldest_code: 1, sql: include_str!("../../migrations/postgres.sql") }],
        Dialect::MySql => &[Migration { oldest_code: 1, sql: include_str!("../../migrations/mysql.sql") }],
    };
    [NamedLease::migrations(dialect), Migrations { component: "outbox", steps }]
}

impl Tables {
    pub(crate) async fn open<DB: Database>(
        pool: Pool<DB>,
        names: Namespace,
        setup: Setup,
    ) -> Result<Self, messaging_db::Error> {
        let mut connection = pool.acquire().await?;
        let mut largest_body = usize::MAX;
        if DB::DIALECT == Dialect::MySql {
            // If this call is dropped, the connection may still hold the migration lock.
            connection.close_on_drop();
            largest_body = check_mysql(&mut On::<DB, _>::new(&mut *connection), &names).await?;
        }
        let mut own_limits = OwnLimits::default();
        if DB::DIALECT == Dialect::Postgres {
            let select =
                "SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')";
            let rows = DB::run_query(&mut connection, Sql { text: names.sql(select), repeated: false }, &[]).await?;
            let row = only(&rows)?;
            own_limits = OwnLimits { lock_wait: row.bytes(0)? != b"0", idle: row.bytes(1)? != b"0" };
        }
        if setup == Setup::Migrate {
            DB::set_up(&mut connection).await?;
        }
        for component in migrations(DB::DIALECT) {
            component.run::<DB>(&mut connection, &names, setup).await?;
        }
        Ok(Self {
            label: scrub(&format!("{} {}", DB::locate(&pool), names.render("{p}outbox"))),
            source: Box::new(pool),
            own_limits,
            lease: NamedLease::new(&names, LEASE),
            insert: Sql { text: render(&names, enqueue::INSERT), repeated: true },
            mark: Sql { text: render(&names, &inbox::insert_marks(DB::DIALECT, "(?, {now} + ?)")), repeated: true },
            largest_body,
            writer: (DB::DIALECT == Dialect::Sqlite).then(Mutex::default),
            names,
        })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.names.dialect()
    }

    /// Waits for this process's turn to write, where that is needed. Call it before taking a connection.
    pub(crate) async fn turn_to_write(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(self.writer.as_ref()?.lock().await)
    }

    /// The PostgreSQL channel on which commits are announced.
    pub(crate) fn channel(&self) -> String {
        format!("{}outbox", self.names.prefix())
    }

    pub(crate) async fn announce(&self) -> sqlx::Result<()> {
        let notify = self.repeated("SELECT pg_notify(?, '')");
        self.source.borrow().await?.change(notify, &[Arg::Text(&self.channel())]).await.map(drop)
    }

    /// A statement whose text is always the same, and whose plan does not depend on the size of a table.
    fn repeated(&self, template: &str) -> Sql {
        Sql { text: render(&self.names, template), repeated: true }
    }

    /// A statement that is planned anew each time.
    fn once(&self, template: &str) -> Sql {
        Sql { text: render(&self.names, template), repeated: false }
    }

    /// Begins one of this crate's own transactions, on a connection from [`link`].
    fn begin(&self, idle_limit: Duration) -> SqlStr {
        self.names.sql(&match self.dialect() {
            Dialect::Sqlite => "BEGIN IMMEDIATE".to_owned(),
            Dialect::MySql => "BEGIN".to_owned(),
            // A process that stalls in here must not keep its locks.
            Dialect::Postgres => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {}",
                idle_limit.as_millis()
            ),
        })
    }

    /// Names a table. MySQL is held to one index, since a scan would wait for rows that others have not committed.
    fn by_index(&self, table: &str, index: &str) -> String {
        match self.dialect() {
            Dialect::MySql => format!("{{p}}{table} FORCE INDEX ({index})"),
            Dialect::Sqlite | Dialect::Postgres => format!("{{p}}{table}"),
        }
    }

    fn delete_from(&self, table: &str, index: &str) -> String {
        let target = if self.dialect() == Dialect::MySql { format!("{{p}}{table} ") } else { String::new() };
        format!("DELETE {target}FROM {}", self.by_index(table, index))
    }

    async fn delete(&self, session: &mut dyn Session, table: &str, ids: &[i64]) -> sqlx::Result<u64> {
        let mut deleted = 0;
        for ids in ids.chunks(LONGEST_LIST) {
            let delete = format!("{} WHERE id IN ({})", self.delete_from(table, "PRIMARY"), list(ids));
            deleted += session.change(self.once(&delete), &[]).await?;
        }
        Ok(deleted)
    }

    /// Ends a query that locks its rows, and passes over those that are locked.
    fn skip_locked(&self) -> &'static str {
        if self.dialect() == Dialect::Sqlite { "" } else { "FOR UPDATE SKIP LOCKED" }
    }

    /// Moves single messages from `table` to the tail of the outbox, in the given order.
    async fn move_to_tail(&self, session: &mut dyn Session, table: &str, order: &str, ids: &[i64]) -> sqlx::Result<()> {
        let insert = format!(
            "INSERT INTO {{p}}outbox (created, line, messages, bytes, destination, body) \
             SELECT {{now}}, line, 1, bytes, destination, body FROM {} WHERE id IN ({}) ORDER BY {order}",
            self.by_index(table, "PRIMARY"),
            list(ids)
        );
        session.change(self.once(&insert), &[]).await?;
        self.delete(session, table, ids).await.map(drop)
    }
}

/// Fills in a [`Namespace`] template in which `?` is a parameter, and `{ready}` says that a row is not dispatched.
pub(crate) fn render(names: &Namespace, template: &str) -> SqlStr {
    let ready = if names.dialect() == Dialect::Sqlite { "dispatched = -1000000000000000" } else { "dispatched = 0" };
    let template = template.replace("{ready}", ready);
    if names.dialect() != Dialect::Postgres {
        return names.sql(&template);
    }
    let mut numbered = String::with_capacity(template.len());
    for (number, part) in template.split('?').enumerate() {
        if number > 0 {
            let _ = write!(numbered, "${number}");
        }
        numbered.push_str(part);
    }
    names.sql(&numbered)
}

/// Returns the largest body that fits in a statement.
async fn check_mysql(session: &mut dyn Session, names: &Namespace) -> Result<usize, messaging_db::Error> {
    const REST_OF_STATEMENT: usize = 8 << 10;
    let text = names.sql("SELECT CAST(@@max_allowed_packet AS SIGNED), VERSION()");
    let rows = session.query(Sql { text, repeated: false }, &[]).await?;
    let row = only(&rows)?;
    let version = row.text(1)?;
    let number: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let oldest: &[u32] = if version.contains("MariaDB") { &[10, 6] } else { &[8, 0, 1] };
    if number.as_slice() < oldest {
        let advice = format!("the outbox needs MySQL 8.0.1 or MariaDB 10.6 or later, and the server is {version:?}");
        return Err(messaging_db::Error::Configuration(advice));
    }
    Ok(size(row.int(0)?).saturating_sub(REST_OF_STATEMENT))
}

fn only(rows: &[Box<dyn Row>]) -> sqlx::Result<&dyn Row> {
    rows.first().map(AsRef::as_ref).ok_or(sqlx::Error::RowNotFound)
}

/// The ids of leading rows of `(id, bytes)`, up to the one that exceeds `budget`.
fn ids_within(rows: &[Box<dyn Row>], mut budget: usize) -> sqlx::Result<Vec<i64>> {
    let mut ids = Vec::new();
    for row in rows {
        ids.push(row.int(0)?);
        budget = budget.saturating_sub(size(row.int(1)?));
        if budget == 0 {
            break;
        }
    }
    Ok(ids)
}

fn list(numbers: &[i64]) -> String {
    numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}

/// A further condition, or nothing for an empty list.
fn and_not_in(column: &str, numbers: &[i64]) -> String {
    if numbers.is_empty() { String::new() } else { format!("AND {column} NOT IN ({})", list(numbers)) }
}

fn repeat(part: &str, times: usize) -> String {
    vec![part; times].join(",")
}

fn size(stored: i64) -> usize {
    usize::try_from(stored).unwrap_or_default()
}

/// Capped, so that adding it to the clock cannot overflow.
fn micros(length: Duration) -> i64 {
    length.as_micros().min(1 << 60) as i64
}

pub(crate) fn timestamp(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
}

/// Zero for what has passed.
fn duration(micros: i64) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or_default())
}
