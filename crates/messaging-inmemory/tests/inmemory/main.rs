//! The conformance suite, and what is particular to this transport.

use std::process::ExitCode;

use messaging_conformance::Suite;
use messaging_inmemory::InMemory;
use test_servers::Tests;

fn main() -> ExitCode {
    let suite = Suite::new("memory", || async {
        let broker = InMemory::new();
        Ok(move || broker.clone())
    });
    Tests::new().extend(suite.trials()).run_many(16)
}
