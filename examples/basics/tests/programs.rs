//! Each program prints what it is meant to show.

use std::process::Command;

#[test]
fn each_program_runs() {
    for (program, expected) in [
        (env!("CARGO_BIN_EXE_request-reply"), &["tea: 350 cents", "we do not sell rockets"][..]),
        (env!("CARGO_BIN_EXE_broadcast"), &["instance 1 forgets", "instance 2 forgets", "instance 3 forgets"]),
        (env!("CARGO_BIN_EXE_middleware"), &["hello, ACME, on version 1.4"]),
    ] {
        let output = Command::new(program).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && expected.iter().all(|line| printed.contains(line)), "{output:?}");
    }
}
