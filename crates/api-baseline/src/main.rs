//! Prints the public API in a file of rustdoc's JSON, one item a line. It exits with 3 if it cannot read that format.

use std::collections::HashSet;
use std::env;
use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

/// Traits that the compiler implements by itself and that we make no promise about, unlike `Send` and `Sync`.
const INCIDENTAL: [&str; 5] = ["::Freeze", "Unpin", "UnwindSafe", "::StructuralPartialEq", "::TrivialClone"];

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: api-baseline RUSTDOC.json")?;
    let api = match public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build() {
        Err(public_api::Error::SerdeJsonError(error)) => {
            eprintln!("the public-api crate cannot read this toolchain's JSON: {error}");
            return Ok(ExitCode::from(3));
        }
        other => other?,
    };

    let trait_impls: HashSet<_> =
        api.items().filter(|item| implemented_trait(&item.to_string()).is_some()).map(|item| item.id()).collect();
    let mut out = io::stdout().lock();
    for item in api.items() {
        let line = item.to_string();
        let is_implied = line.starts_with("pub fn") && item.parent_id().is_some_and(|id| trait_impls.contains(&id));
        let is_incidental =
            implemented_trait(&line).is_some_and(|name| INCIDENTAL.iter().any(|ending| name.ends_with(ending)));
        if !is_implied && !is_incidental {
            writeln!(out, "{line}")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// What stands between `impl` and `for`.
fn implemented_trait(line: &str) -> Option<&str> {
    Some(line.strip_prefix("impl")?.split_once(" for ")?.0)
}
