use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use messaging_core::{json, scrub};

use crate::event_file::EventFile;
use crate::report;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check every event. Exits with 1 if any is refused, naming its file, its number and the attribute.
    Check {
        /// Refuse all that the CloudEvents spec does not allow, even where its meaning is clear.
        #[arg(long)]
        strict: bool,
        /// One event, a JSON array of events, or JSON Lines. `-` is standard input.
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Read events and write them again: an event gives an event, several give an array.
    Format {
        /// One event, a JSON array of events, or JSON Lines. `-` is standard input.
        file: PathBuf,
    },
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self {
            Self::Check { strict, files } => {
                let format = json::Format::new().strict(strict);
                let failed = files.iter().filter(|path| !check(path, &format)).count();
                Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
            }
            Self::Format { file } => format(&file).map(|()| ExitCode::SUCCESS),
        }
    }
}

/// Reports every problem in the file, and tells whether there was none.
fn check(path: &Path, format: &json::Format) -> bool {
    let Ok(events) = EventFile::open(path, format.clone()).inspect_err(report) else { return false };
    let (mut count, mut passed) = (0_u64, true);
    for event in events {
        count += 1;
        passed &= event.inspect_err(report).is_ok();
    }
    if passed {
        let (name, plural) = (scrub(&path.to_string_lossy()), if count == 1 { "" } else { "s" });
        // The exit status is the verdict, whether or not anyone reads this.
        let _ = writeln!(io::stdout(), "{name}: {count} event{plural} accepted");
    }
    passed
}

fn format(path: &Path) -> Result<()> {
    let mut events = EventFile::open(path, json::Format::new())?;
    let mut out = BufWriter::new(io::stdout().lock());
    let (first, second) = (events.next().transpose()?, events.next().transpose()?);
    match (first, second) {
        (None, _) => out.write_all(b"[]")?,
        (Some(only), None) if !events.has_array() => out.write_all(&json::to_vec(&only))?,
        (first, second) => {
            let mut separator: &[u8] = b"[\n";
            for event in first.into_iter().chain(second).map(Ok).chain(events) {
                let document = json::to_vec(&event?);
                out.write_all(std::mem::replace(&mut separator, b",\n"))?;
                out.write_all(&document)?;
            }
            out.write_all(b"\n]")?;
        }
    }
    out.write_all(b"\n")?;
    Ok(out.flush()?)
}
