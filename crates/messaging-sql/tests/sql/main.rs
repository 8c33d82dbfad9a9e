//! What only the SQL transport does, and the conformance suite, on SQLite and on PostgreSQL.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

/// Adds tests that take a [`Place`](support::Place), for each of the databases named.
macro_rules! on {
    ($tests:ident, $dialects:expr; $($test:ident),+ $(,)?) => {
        for dialect in $dialects {
            $(
                let module = module_path!().trim_start_matches("sql::");
                let name = format!("{dialect:?}::{module}::{}", stringify!($test)).to_lowercase();
                let run = move || async move { $test(&$crate::support::Place::new(dialect).await?).await };
                $tests.add(name, &$crate::support::need(dialect), run);
            )+
        }
    };
}

mod conformance;
mod damage;
mod formats;
mod hints;
mod lanes;
mod named_lease;
mod outages;
mod postgres;
mod races;
mod retention;
mod rows;
mod setup;
mod status;
mod support;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(exit) = races::run_if_worker() {
        return exit;
    }
    let mut tests = test_servers::Tests::new();
    conformance::add(&mut tests);
    damage::add(&mut tests);
    formats::add(&mut tests);
    hints::add(&mut tests);
    lanes::add(&mut tests);
    named_lease::add(&mut tests);
    outages::add(&mut tests);
    postgres::add(&mut tests);
    races::add(&mut tests);
    retention::add(&mut tests);
    rows::add(&mut tests);
    setup::add(&mut tests);
    status::add(&mut tests);
    tests.run_many(8)
}
