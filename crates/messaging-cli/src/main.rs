#![doc = include_str!("../README.md")]

mod commands;
mod event_file;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Tools for messages and the buses that carry them.
#[derive(Parser)]
#[command(name = "messaging", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        // As in `messaging ... | head`: the reader has all that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        report(&error);
        ExitCode::FAILURE
    })
}

/// Prints a problem on one line. File names and attributes come from outside, and must not steer the terminal.
fn report(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "{}", messaging_core::scrub(&format!("{error:#}")));
}
