//! One module per subcommand.

mod envelope;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check or rewrite files of CloudEvents.
    #[command(subcommand)]
    Envelope(envelope::Command),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Envelope(command) => command.run(),
        }
    }
}
