//! Making the table.

use messaging_db::{Dialect, Error, Migration, Migrations, Namespace, Setup};
use messaging_outbox::Database;
use sqlx::Pool;

pub(crate) const fn migrations(dialect: Dialect) -> Migrations {
    let steps = match dialect {
        Dialect::Sqlite => &[Migration { oldest_code: 1, sql: include_str!("../../migrations/sqlite.sql") }],
        Dialect::Postgres => &[Migration { oldest_code: 1, sql: include_str!("../../migrations/postgres.sql") }],
        Dialect::MySql => &[Migration { oldest_code: 1, sql: include_str!("../../migrations/mysql.sql") }],
    };
    Migrations { component: "saga", steps }
}

pub(crate) async fn set_up<DB: Database>(pool: &Pool<DB>, names: &Namespace, setup: Setup) -> Result<(), Error> {
    let mut connection = pool.acquire().await?;
    if DB::DIALECT == Dialect::MySql {
        // If this call is dropped, the connection may still hold the migration lock.
        connection.close_on_drop();
    }
    migrations(DB::DIALECT).run::<DB>(&mut connection, names, setup).await
}
