//! Runs producers and consumers as separate processes while breaking them and their servers, then audits the effects.
//! `docs/promises.md` describes the run. It needs Unix.

mod books;
mod crew;
mod ledger;
mod memory;
mod stage;
mod supervisor;
mod worker;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Runs a soak, and fails unless every message had its effect once and in order, with level memory
    Run(supervisor::Plan),
    #[command(hide = true)]
    Work(worker::Job),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let filter = tracing_subscriber::EnvFilter::from_default_env();
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    match Command::parse() {
        Command::Run(plan) => supervisor::run(&plan).await,
        Command::Work(job) => worker::run(&job).await,
    }
}
