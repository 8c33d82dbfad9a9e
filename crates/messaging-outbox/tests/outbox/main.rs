//! One suite, run on each database.

mod cleaning;
mod crashes;
mod events;
mod inbox;
mod inbox_forms;
mod leases;
mod limits;
mod migrations;
mod publish;
mod recurring;
mod refusals;
mod restarts;
mod rig;
mod schedule;
mod upkeep;

use std::process::ExitCode;

use sqlx::{MySql, Postgres, Sqlite};
use test_servers::Tests;

use crate::rig::Db;

fn main() -> ExitCode {
    if let Some(ended) = crashes::run_as_child() {
        return ended;
    }
    rig::capture_logs();
    let mut tests = Tests::new();
    add::<Sqlite>(&mut tests);
    add::<Postgres>(&mut tests);
    add::<MySql>(&mut tests);
    tests.run_many(6)
}

fn add<DB: Db>(tests: &mut Tests) {
    cleaning::add::<DB>(tests);
    crashes::add::<DB>(tests);
    events::add::<DB>(tests);
    inbox::add::<DB>(tests);
    inbox_forms::add::<DB>(tests);
    leases::add::<DB>(tests);
    limits::add::<DB>(tests);
    migrations::add::<DB>(tests);
    publish::add::<DB>(tests);
    recurring::add::<DB>(tests);
    refusals::add::<DB>(tests);
    restarts::add::<DB>(tests);
    schedule::add::<DB>(tests);
    upkeep::add::<DB>(tests);
}

/// Adds tests that are generic over the database, as `database::module::test`.
macro_rules! cases {
    ($tests:ident, $DB:ident: $($test:ident),+ $(,)?) => {
        cases!($tests, $DB needing $DB::need() => $($test),+)
    };
    ($tests:ident, $DB:ident needing $need:expr => $($test:ident),+ $(,)?) => {{
        let (module, need) = (module_path!().trim_start_matches("outbox::"), $need);
        $($tests.add(format!("{}::{module}::{}", $DB::LABEL, stringify!($test)), &need, $test::<$DB>);)+
    }};
}
pub(crate) use cases;
