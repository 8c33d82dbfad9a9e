use std::env;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use messaging_admin::{Access, Dashboard, Token};
use serde_json::json;
use tokio::net::TcpListener;

use crate::output::Output;
use crate::target::Target;

/// Not an option, because every user of a machine can read a command line.
const TOKEN_VARIABLE: &str = "MESSAGING_DASHBOARD_TOKEN";

#[derive(clap::Args)]
#[command(after_help = "The token is new at each start, unless MESSAGING_DASHBOARD_TOKEN holds one.")]
pub(crate) struct Command {
    /// The port on 127.0.0.1; 0 takes any that is free.
    #[arg(long, default_value_t = 8480)]
    port: u16,
    /// Refuse every change.
    #[arg(long)]
    read_only: bool,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        let token = match env::var_os(TOKEN_VARIABLE) {
            Some(secret) => Token::new(&secret.to_string_lossy()).context(TOKEN_VARIABLE)?,
            None => Token::generate()?,
        };
        let operator = target.operator().await?.clone();
        let mut dashboard = Dashboard::new(operator, Access::token(token.clone())).read_only(self.read_only);
        if let Some(database) = target.optional_database()? {
            dashboard = dashboard.outbox(database.outbox().await?);
            if let Some(sagas) = database.sagas().await? {
                dashboard = dashboard.sagas(sagas);
            }
        }
        let router: axum::Router = dashboard.router()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port))
            .await
            .with_context(|| format!("cannot listen on port {}; choose another with --port", self.port))?;
        let (address, token) = (format!("http://{}", listener.local_addr()?), token.reveal());
        let sentence = format!("The dashboard is at {address}/?token={token}");
        output.outcome(sentence, json!({ "address": address, "token": token }))?;
        tokio::select! {
            served = axum::serve(listener, router).into_future() => Ok(served?),
            interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        }
    }
}
