#![doc = include_str!("../README.md")]

mod commands;
mod database;
mod event_file;
mod exit;
mod output;
mod target;
mod terminal;
mod time;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Tools for messages and the buses that carry them.
#[derive(Parser)]
#[command(name = "messaging", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    target: target::Target,
    #[command(flatten)]
    output: output::Output,
}

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        // As in `messaging ... | head`: the reader has all that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        report(&error);
        exit::code_for(&error)
    })
}

fn run(Cli { command, target, output }: Cli) -> anyhow::Result<ExitCode> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(async {
        let ended = command.run(&target, output).await;
        target.disconnect().await;
        ended
    })
}

/// Prints a problem on one line. File names and attributes come from outside, and must not steer the terminal.
fn report(error: &anyhow::Error) {
    // The bus's own errors already tell of their causes.
    let told = error.chain().position(|cause| cause.is::<messaging_core::Error>()).map_or(usize::MAX, |last| last + 1);
    let causes: Vec<_> = error.chain().take(told).map(ToString::to_string).collect();
    let _ = writeln!(io::stderr(), "{}", messaging_core::scrub(&causes.join(": ")));
}
