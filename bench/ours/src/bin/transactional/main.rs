//! A saga's step and a transactional handler, each beside a bare transaction that makes the same writes.
//!
//! `SYSTEM` is `saga`, `bare-saga`, `inbox` or `bare-inbox`. They are one program so that they share the driver, the
//! pool's settings and the user's own statement. It drops the database `bench_transactional`, or the SQLite file.

mod bare;
mod database;
mod library;

use anyhow::{Result, bail};
use clap::Parser;
use harness::Args;

use crate::bare::Bare;
use crate::database::Db;
use crate::library::Ours;

/// An instance takes this many steps, of which the last completes it.
const STEPS: u64 = 4;

fn main() -> Result<()> {
    match Args::parse().url.split(':').next() {
        Some("postgres") => run::<sqlx::Postgres>(),
        Some("sqlite") => run::<sqlx::Sqlite>(),
        #[cfg(feature = "mysql")]
        Some("mysql") => run::<sqlx::MySql>(),
        _ => bail!("the URL must begin with postgres:, sqlite: or, with that feature, mysql:"),
    }
}

fn run<DB: Db>() -> Result<()> {
    match std::env::var("SYSTEM").as_deref() {
        Ok("saga" | "inbox") => harness::run::<Ours<DB>>(),
        Ok("bare-saga" | "bare-inbox") => harness::run::<Bare<DB>>(),
        _ => bail!("set SYSTEM to saga, bare-saga, inbox or bare-inbox"),
    }
}

fn is_saga() -> bool {
    std::env::var("SYSTEM").is_ok_and(|system| system.ends_with("saga"))
}
