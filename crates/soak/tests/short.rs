//! A short soak on SQLite, which keeps the command working between full runs.

use std::process::Command;

#[test]
fn a_short_soak_balances() {
    let arguments = ["run", "sqlite", "--messages", "1500", "--faults", "3", "--seed", "1"];
    let report = test_servers::output_of(Command::new(env!("CARGO_BIN_EXE_soak")).args(arguments)).unwrap();
    assert!(
        report.contains("{Kill: 2, Pause: 1}") && report.contains("\n0 lost, 0 doubled, 0 out of order"),
        "{report}"
    );
}
