//! The `messaging` command, run as a user runs it.

#[cfg(test)]
mod envelope;

use std::io;
use std::process::{Command, Output};

fn messaging<A: AsRef<std::ffi::OsStr>>(arguments: impl IntoIterator<Item = A>) -> io::Result<Output> {
    Command::new(env!("CARGO_BIN_EXE_messaging")).args(arguments).output()
}
