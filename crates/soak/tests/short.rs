//! Short soaks on SQLite, which keep the command working between full runs.

use std::io;
use std::process::Command;

fn soak(arguments: &str) -> io::Result<String> {
    test_servers::output_of(Command::new(env!("CARGO_BIN_EXE_soak")).args(arguments.split(' ')))
}

#[test]
fn a_short_soak_balances() {
    let report = soak("run sqlite --messages 1500 --faults 3 --seed 1").unwrap();
    assert!(
        report.contains("{Kill: 2, Pause: 1}") && report.contains("\n0 lost, 0 doubled, 0 out of order"),
        "{report}"
    );
}

#[test]
fn a_loss_a_double_and_a_swap_fail_the_soak() {
    let report = soak("run sqlite --messages 200 --faults 1 --seed 1 --sabotage").unwrap_err().to_string();
    assert!(report.contains("\n1 lost, 1 doubled, 1 out of order"), "{report}");
}
