use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const JANITOR: &str = include_str!("janitor.sh");
const STOP_WITHIN: Duration = Duration::from_secs(60);
pub(crate) const POLL: Duration = Duration::from_millis(25);

/// Runs a command to its end and returns what it printed. If it fails, so does this, with its output.
pub fn output_of(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().map_err(|error| io::Error::other(format!("{program}: {error}")))?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() {
        return Ok(printed);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("{program} ended with {}:\n{printed}{complaint}", output.status)))
}

/// One server's processes. A janitor ends them and removes their folder, however this process ends.
#[derive(Debug)]
pub(crate) struct Processes {
    running: Vec<Child>,
    janitor: Child,
    discard_signal: &'static str,
}

impl Processes {
    pub(crate) fn new(folder: &Path, discard_signal: &'static str) -> io::Result<Self> {
        let mut command = janitor();
        command.arg(folder).arg(discard_signal).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { running: Vec::new(), janitor: spawn_apart(&mut command)?, discard_signal })
    }

    pub(crate) fn spawn(&mut self, mut command: Command, log: &File) -> io::Result<()> {
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        self.running.push(spawn_apart(&mut command)?);
        self.tell_janitor()
    }

    pub(crate) fn any_ended(&mut self) -> bool {
        self.running.iter_mut().any(has_ended)
    }

    /// Ends them in reverse order of starting. One that ignores the signal is killed.
    pub(crate) fn end(&mut self, signal: &str) -> io::Result<()> {
        while let Some(child) = self.running.last_mut() {
            let pid = child.id().to_string();
            if signal != "KILL" && !has_ended(child) {
                output_of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &pid]))?;
                let deadline = Instant::now() + STOP_WITHIN;
                while !has_ended(child) && Instant::now() < deadline {
                    thread::sleep(POLL);
                }
            }
            if !has_ended(child) {
                output_of(janitor().args(["kill", &pid]))?;
                child.wait()?;
            }
            self.running.pop();
            self.tell_janitor()?;
        }
        Ok(())
    }

    fn tell_janitor(&mut self) -> io::Result<()> {
        let pids: String = self.running.iter().rev().map(|child| format!("{} ", child.id())).collect();
        self.janitor.stdin.as_mut().map_or(Ok(()), |input| input.write_all(format!("{pids}\n").as_bytes()))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        // Whatever fails here is left to the janitor, whose input `wait` closes.
        let _ = self.end(self.discard_signal);
        let _ = self.janitor.wait();
    }
}

fn janitor() -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", JANITOR, "janitor"]);
    command
}

fn has_ended(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}

/// In a process group of its own, which a signal to the test's group does not reach.
fn spawn_apart(command: &mut Command) -> io::Result<Child> {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command.spawn()
}
