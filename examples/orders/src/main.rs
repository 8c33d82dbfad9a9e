//! Orders become invoices exactly once. Read `shop.rs` first, then `billing.rs`.

mod billing;
mod demo;
mod messages;
mod service;
mod shop;

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::service::Settings;

/// Turns orders into invoices, exactly once. Without a command, it runs both services on temporary files.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Places the orders after the highest stored one, and ends once all are sent
    Place {
        #[command(flatten)]
        settings: Settings,
        /// The number of the last order
        #[arg(long, value_name = "N")]
        orders: u32,
    },
    /// Writes an invoice for each order
    Bill {
        #[command(flatten)]
        settings: Settings,
        /// Ends once there are this many invoices, or on SIGINT or SIGTERM
        #[arg(long, value_name = "N")]
        until: u32,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Some(command) = Arguments::parse().command else { return demo::run().await };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,sqlx=error".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    match command {
        Command::Place { settings, orders } => shop::run(&settings, orders.into()).await,
        Command::Bill { settings, until } => billing::run(&settings, until.into(), stop_signal()?).await,
    }
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
