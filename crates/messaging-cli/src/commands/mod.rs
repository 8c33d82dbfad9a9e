//! One module per subcommand.

mod dashboard;
mod dead;
mod envelope;
mod migrate;
mod outbox;
mod publish;
mod replay;
mod saga;
mod status;
mod subscriber;
mod tail;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::output::Output;
use crate::target::Target;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show how each topic's queues stand.
    Status,
    /// Make a subscriber's queue ahead of its service, or retire one.
    #[command(subcommand)]
    Subscriber(subscriber::Command),
    /// Publish a file of messages, once all of it has been checked.
    Publish(publish::Command),
    /// Watch a topic without taking anything from a subscriber.
    Tail(tail::Command),
    /// Print a topic's history, or deliver it again to one subscriber.
    Replay(replay::Command),
    /// Find, read, redrive or purge dead letters.
    #[command(subcommand)]
    Dead(dead::Command),
    /// Look into the outbox in --database, or redrive or purge its dead letters.
    #[command(subcommand)]
    Outbox(outbox::Command),
    /// Look into the sagas in --database.
    #[command(subcommand)]
    Saga(saga::Command),
    /// Create or upgrade the tables in --url and --database.
    Migrate(migrate::Command),
    /// Serve the dashboard on this machine.
    Dashboard(dashboard::Command),
    /// Check or rewrite files of CloudEvents.
    #[command(subcommand)]
    Envelope(envelope::Command),
    /// Print a shell's completion script.
    Completions {
        /// The shell.
        shell: Shell,
    },
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<ExitCode> {
        match self {
            Self::Status => status::run(target, output).await?,
            Self::Subscriber(command) => command.run(target, output).await?,
            Self::Publish(command) => command.run(target, output).await?,
            Self::Tail(command) => command.run(target, output).await?,
            Self::Replay(command) => command.run(target, output).await?,
            Self::Dead(command) => command.run(target, output).await?,
            Self::Outbox(command) => command.run(target, output).await?,
            Self::Saga(command) => command.run(target, output).await?,
            Self::Migrate(command) => command.run(target, output).await?,
            Self::Dashboard(command) => command.run(target, output).await?,
            Self::Envelope(command) => return command.run(),
            Self::Completions { shell } => {
                // The generator panics on a closed pipe, so it writes to memory.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "messaging", &mut script);
                io::stdout().write_all(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
