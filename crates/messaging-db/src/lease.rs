use std::time::Duration;

use sqlx::SqlStr;

use crate::backend::sealed::Argument::{Integer, Text};
use crate::{Backend, Dialect, Migration, Migrations, Namespace};

const TABLE: &str = "CREATE TABLE {p}leases (
    name TEXT PRIMARY KEY, holder TEXT NOT NULL, term BIGINT NOT NULL, expires BIGINT NOT NULL);";
const MYSQL_TABLE: &str = "CREATE TABLE IF NOT EXISTS {p}leases (
    name VARBINARY(255) PRIMARY KEY, holder VARCHAR(255) CHARACTER SET utf8mb4 NOT NULL,
    term BIGINT NOT NULL, expires BIGINT NOT NULL) ENGINE = InnoDB;";

/// One spell of holding a [`NamedLease`]. Each is greater than the last, also for the same holder, so it is a fencing
/// token.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Term(i64);

impl Term {
    /// The value of the column `term`.
    pub fn get(self) -> i64 {
        self.0
    }
}

/// Who has a [`NamedLease`].
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct LeaseHolder {
    /// What it calls itself.
    pub name: String,
    /// Its term.
    pub term: Term,
    /// How long it has left unless it renews.
    pub remaining: Duration,
}

/// A right that one process has at a time: a row of `{prefix}leases (name, holder, term, expires)`.
///
/// To fence a write, add `EXISTS (SELECT 1 FROM {p}leases WHERE name = … AND term = …)` to it, or
/// [`renew`](Self::renew) in its transaction, which also keeps successors out until the commit.
#[derive(Clone, Debug)]
pub struct NamedLease {
    name: String,
    read: SqlStr,
    create: SqlStr,
    take: SqlStr,
    renew: SqlStr,
    release: SqlStr,
}

impl NamedLease {
    /// Creates the table. Run them before using a lease.
    pub const fn migrations(dialect: Dialect) -> Migrations {
        let steps = match dialect {
            Dialect::Sqlite | Dialect::Postgres => &[Migration { oldest_code: 1, sql: TABLE }],
            Dialect::MySql => &[Migration { oldest_code: 1, sql: MYSQL_TABLE }],
        };
        Migrations { component: "lease", steps }
    }

    /// The lease with this name, of up to 255 bytes. It touches nothing.
    pub fn new(names: &Namespace, name: &str) -> Self {
        let sql = |template: &str| match names.dialect() {
            Dialect::MySql => {
                names.sql(&(1..=4).fold(template.to_owned(), |sql, n| sql.replace(&format!("${n}"), "?")))
            }
            Dialect::Sqlite | Dialect::Postgres => names.sql(template),
        };
        let keep_existing = match names.dialect() {
            Dialect::MySql => "ON DUPLICATE KEY UPDATE term = term",
            Dialect::Sqlite | Dialect::Postgres => "ON CONFLICT DO NOTHING",
        };
        Self {
            name: name.to_owned(),
            read: sql("SELECT term, expires - {now}, holder FROM {p}leases WHERE name = $1"),
            create: sql(&format!("INSERT INTO {{p}}leases VALUES ($1, '', 0, 0) {keep_existing}")),
            take: sql("UPDATE {p}leases SET holder = $1, term = term + 1, expires = {now} + $2 \
                       WHERE name = $3 AND term = $4 AND expires <= {now}"),
            renew: sql("UPDATE {p}leases SET expires = {now} + $1 WHERE name = $2 AND term = $3 AND expires > {now}"),
            release: sql("UPDATE {p}leases SET expires = 0 WHERE name = $1 AND term = $2"),
        }
    }

    /// Begins a term of `length`, unless one is running. While one is, it only reads. Call it outside a transaction.
    pub async fn acquire<DB: Backend>(
        &self,
        connection: &mut DB::Connection,
        holder: &str,
        length: Duration,
    ) -> sqlx::Result<Option<Term>> {
        let name = Text(&self.name);
        let last = match DB::row(connection, self.read.clone(), &[name]).await? {
            Some((_, remaining, _)) if remaining > 0 => return Ok(None),
            Some((term, ..)) => term,
            None => DB::change(connection, self.create.clone(), &[name]).await.map(|_| 0)?,
        };
        let arguments = [Text(holder), Integer(micros(length)), name, Integer(last)];
        Ok((DB::change(connection, self.take.clone(), &arguments).await? == 1).then_some(Term(last + 1)))
    }

    /// Makes `term` last `length` from now. `false` means that it has ended.
    pub async fn renew<DB: Backend>(
        &self,
        connection: &mut DB::Connection,
        term: Term,
        length: Duration,
    ) -> sqlx::Result<bool> {
        let arguments = [Integer(micros(length)), Text(&self.name), Integer(term.0)];
        Ok(DB::change(connection, self.renew.clone(), &arguments).await? == 1)
    }

    /// Ends `term`, so that another can begin at once. It does nothing to a later term.
    pub async fn release<DB: Backend>(&self, connection: &mut DB::Connection, term: Term) -> sqlx::Result<()> {
        DB::change(connection, self.release.clone(), &[Text(&self.name), Integer(term.0)]).await.map(drop)
    }

    /// Who has it now, if anyone.
    pub async fn holder<DB: Backend>(&self, connection: &mut DB::Connection) -> sqlx::Result<Option<LeaseHolder>> {
        let row = DB::row(connection, self.read.clone(), &[Text(&self.name)]).await?;
        Ok(row.filter(|(_, remaining, _)| *remaining > 0).map(|(term, remaining, name)| LeaseHolder {
            name,
            term: Term(term),
            remaining: Duration::from_micros(remaining.unsigned_abs()),
        }))
    }
}

/// Capped, so that adding it to the clock cannot overflow.
fn micros(length: Duration) -> i64 {
    length.as_micros().min(1 << 60) as i64
}
