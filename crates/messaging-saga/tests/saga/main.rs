//! One suite, run on each store.

mod clock;
mod flows;
mod races;
mod rig;
mod tables;
mod tally;

use std::process::ExitCode;

use anyhow::Result;
use test_servers::Tests;

use crate::rig::Kind;

fn main() -> ExitCode {
    let mut tests = Tests::new();
    clock::add(&mut tests);
    for kind in [Kind::Memory, Kind::Sqlite, Kind::Postgres, Kind::MariaDb] {
        flows::add(&mut tests, kind);
        if kind != Kind::Memory {
            races::add(&mut tests, kind);
            tables::add(&mut tests, kind);
        }
    }
    tests.run_many(6)
}

/// Adds a test as `store::name`. In memory it runs on a paused clock.
fn add<F: Future<Output = Result<()>> + 'static>(tests: &mut Tests, kind: Kind, name: &str, test: fn(Kind) -> F) {
    let name = format!("{kind:?}::{name}").to_lowercase();
    if kind != Kind::Memory {
        tests.add(name, &kind.need(), move || test(kind));
        return;
    }
    let paused = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build()?.block_on(test(kind))
    };
    tests.add(name, &kind.need(), async move || tokio::task::spawn_blocking(paused).await?);
}

macro_rules! cases {
    ($tests:ident, $kind:expr => $($test:ident),+ $(,)?) => {
        $(crate::add($tests, $kind, stringify!($test), $test);)+
    };
}
pub(crate) use cases;
