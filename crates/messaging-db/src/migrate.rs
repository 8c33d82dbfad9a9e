use serde::Deserialize;
use sqlx::{Connection, SqlStr};

use crate::backend::sealed::Argument;
use crate::{Backend, Dialect, Error, Namespace};

/// One lock for all components, because they may race to create one schema.
const POSTGRES_BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(7882833662174520679)";
const MYSQL_LOCK: &str =
    "SELECT CAST(COALESCE(GET_LOCK('messaging_migrations', 300), 0) AS SIGNED), CAST(0 AS SIGNED), ''";
const MYSQL_UNLOCK: &str = "DO RELEASE_LOCK('messaging_migrations')";

/// One step in the history of a component's tables. The first is version 1, and a released step never changes.
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    /// Code that knows fewer steps than this cannot use the tables after this one. A step that only adds things keeps
    /// the number of the step before, so that rolling deploys and rollbacks work.
    pub oldest_code: i64,
    /// Statements that each end in `;`, as a [`Namespace`] template. On MySQL each commits by itself, so each must be
    /// safe to repeat.
    pub sql: &'static str,
}

/// What a process may do to the tables when it starts.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Setup {
    /// Create or upgrade them.
    #[default]
    Migrate,
    /// Create nothing, and fail unless they are ready.
    Check,
}

/// The history of one component's tables, recorded in the table `{prefix}{component}_migrations`.
#[derive(Clone, Copy, Debug)]
pub struct Migrations {
    /// A short lower-case name, such as `outbox`.
    pub component: &'static str,
    /// The steps for one dialect, oldest first.
    pub steps: &'static [Migration],
}

impl Migrations {
    /// Makes sure that the tables are ready. If they are, it takes no lock and needs no right to create anything.
    ///
    /// Many processes may call it at once. On MySQL, close the connection if the call is dropped: it may hold a lock.
    pub async fn run<DB: Backend>(
        &self,
        connection: &mut DB::Connection,
        names: &Namespace,
        setup: Setup,
    ) -> Result<(), Error> {
        let found = self.usable_version::<DB>(connection, names).await?;
        if found >= self.latest() {
            return Ok(());
        }
        if setup == Setup::Check {
            return Err(Error::NotMigrated { component: self.component, found, needed: self.latest() });
        }
        let begin = match DB::DIALECT {
            Dialect::Sqlite => "BEGIN IMMEDIATE",
            Dialect::Postgres => POSTGRES_BEGIN,
            Dialect::MySql => return self.upgrade_under_named_lock::<DB>(connection, names).await,
        };
        let mut transaction = connection.begin_with(SqlStr::from_static(begin)).await?;
        self.upgrade::<DB>(&mut transaction, names).await?;
        Ok(transaction.commit().await?)
    }

    /// The SQL that takes the tables from version `from` (0 for none) to the latest, and records that.
    pub fn script(&self, names: &Namespace, from: i64) -> String {
        names.render(&self.template(names, from))
    }

    /// The version that this code needs.
    pub fn latest(&self) -> i64 {
        self.steps.len() as i64
    }

    fn template(&self, names: &Namespace, from: i64) -> String {
        let table = format!("{{p}}{}_migrations", self.component);
        let mut sql = String::new();
        if let Some(schema) = names.schema() {
            // IF NOT EXISTS would ask for the right to create schemas even when this one is there.
            sql += &format!(
                "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') \
                 THEN CREATE SCHEMA \"{schema}\"; END IF; END $$;\n"
            );
        }
        sql +=
            &format!("CREATE TABLE IF NOT EXISTS {table} (version BIGINT PRIMARY KEY, oldest_code BIGINT NOT NULL);");
        for (version, step) in (1..).zip(self.steps).filter(|(version, _)| *version > from) {
            let (statements, oldest_code) = (step.sql.trim(), step.oldest_code);
            sql += &format!("\n\n{statements}\n\nINSERT INTO {table} VALUES ({version}, {oldest_code});");
        }
        sql
    }

    async fn upgrade_under_named_lock<DB: Backend>(
        &self,
        connection: &mut DB::Connection,
        names: &Namespace,
    ) -> Result<(), Error> {
        while !matches!(DB::row(connection, names.sql(MYSQL_LOCK), &[]).await?, Some((1, ..))) {}
        let upgraded = self.upgrade::<DB>(connection, names).await;
        let unlocked = DB::script(connection, names.sql(MYSQL_UNLOCK)).await;
        upgraded.and(unlocked.map_err(Error::from))
    }

    async fn upgrade<DB: Backend>(&self, connection: &mut DB::Connection, names: &Namespace) -> Result<(), Error> {
        let found = self.usable_version::<DB>(connection, names).await?;
        if found < self.latest() {
            DB::script(connection, names.sql(&self.template(names, found))).await?;
        }
        Ok(())
    }

    async fn usable_version<DB: Backend>(
        &self,
        connection: &mut DB::Connection,
        names: &Namespace,
    ) -> Result<i64, Error> {
        let table = format!("{}{}_migrations", names.prefix(), self.component);
        let exists = match (DB::DIALECT, names.schema()) {
            (Dialect::Sqlite, _) => "SELECT 0, 0, '' FROM sqlite_master WHERE name = ?".to_owned(),
            (Dialect::MySql, _) => "SELECT CAST(0 AS SIGNED), CAST(0 AS SIGNED), '' FROM information_schema.tables \
                                    WHERE table_schema = DATABASE() AND table_name = ?"
                .to_owned(),
            (Dialect::Postgres, schema) => format!(
                "SELECT 0::bigint, 0::bigint, '' FROM pg_tables WHERE tablename = $1 AND schemaname = {}",
                schema.map_or("ANY (current_schemas(false))".to_owned(), |schema| format!("'{schema}'"))
            ),
        };
        if DB::row(connection, names.sql(&exists), &[Argument::Text(&table)]).await?.is_none() {
            return Ok(0);
        }
        let newest =
            format!("SELECT version, oldest_code, '' FROM {{p}}{}_migrations ORDER BY 1 DESC LIMIT 1", self.component);
        let (version, oldest_code, _) = DB::row(connection, names.sql(&newest), &[]).await?.unwrap_or_default();
        if oldest_code > self.latest() {
            return Err(Error::CodeTooOld { component: self.component, oldest_code, known: self.latest() });
        }
        Ok(version)
    }
}
