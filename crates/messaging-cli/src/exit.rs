//! Exit codes, which scripts rely on.

use std::fmt;
use std::process::ExitCode;

use messaging_core::{Error, ErrorKind};

pub(crate) const HELP: &str = "\
Exit codes:
  0  Done
  1  Failed, or not confirmed
  2  The command line is wrong
  3  The server is away; try again
  4  There is no such queue, dead letter or saga
  5  The transport cannot do this";

/// A failure of the command's own that has an exit code.
#[derive(Debug)]
pub(crate) enum Stop {
    Usage(&'static str),
    NotFound(&'static str),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(why) | Self::NotFound(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for Stop {}

pub(crate) fn code_for(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(match (error.downcast_ref(), error.downcast_ref().map(Error::kind)) {
        (Some(Stop::Usage(_)), _) => 2,
        (_, Some(ErrorKind::Unavailable | ErrorKind::InDoubt | ErrorKind::QueueFull)) => 3,
        (Some(Stop::NotFound(_)), _) | (_, Some(ErrorKind::NoSuchQueue)) => 4,
        (_, Some(ErrorKind::Unsupported)) => 5,
        _ => 1,
    })
}
