//! The worker processes.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail};
use test_servers::output_of;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::stage::Stage;

pub(crate) struct Worker {
    pub(crate) name: &'static str,
    /// A veteran is never killed, so that a leak has time to show, and it must never end by itself.
    pub(crate) is_veteran: bool,
    command: Command,
    process: Child,
    /// Ends a pause. It is a task, since the supervisor may be waiting for a lock that the paused worker holds.
    waking: Option<JoinHandle<Result<()>>>,
}

pub(crate) fn hire(stage: &Stage, random: &mut fastrand::Rng, sabotage: bool) -> Result<Vec<Worker>> {
    let roles = [
        ("veteran producer", Some("0"), true),
        ("veteran consumer", None, true),
        ("producer", Some("1"), false),
        ("consumer 1", None, false),
        ("consumer 2", None, false),
    ];
    let start = |(name, producer, is_veteran): (_, Option<&str>, bool)| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["work", "--database", &stage.database, "--transport", &stage.transport]);
        command
            .args(["--seed", &random.u64(..).to_string()])
            .args(producer.into_iter().flat_map(|id| ["--producer", id]));
        command.args((!is_veteran).then_some("--batches")).args(sabotage.then_some("--sabotage"));
        // A worker ends when its input closes. In a group of its own, the kernel also ends a paused orphan.
        command.stdin(Stdio::piped());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Ok(Worker { name, is_veteran, process: command.spawn()?, command, waking: None })
    };
    roles.into_iter().map(start).collect()
}

impl Worker {
    /// Sends SIGKILL, and starts a replacement.
    pub(crate) fn replace(&mut self) -> Result<()> {
        self.kill()?;
        self.process = self.command.spawn()?;
        Ok(())
    }

    fn kill(&mut self) -> Result<()> {
        self.waking.take().inspect(JoinHandle::abort);
        self.process.kill()?;
        self.process.wait()?;
        Ok(())
    }

    /// Replaces a worker that ended by itself, as one may that starts during an outage, and says whether it had.
    pub(crate) fn revive(&mut self) -> Result<bool> {
        match self.process.try_wait()? {
            Some(status) if self.is_veteran => bail!("the {} ended by itself, with {status}", self.name),
            Some(_) => self.replace().map(|()| true),
            None => Ok(false),
        }
    }

    /// Sends SIGSTOP, and returns while the pause lasts.
    pub(crate) async fn pause(&mut self, length: Duration) -> Result<()> {
        self.awake().await?;
        let pid = self.process.id();
        signal("STOP", pid)?;
        self.waking = Some(tokio::spawn(async move {
            sleep(length).await;
            signal("CONT", pid)
        }));
        Ok(())
    }

    /// Waits until its pause, if any, is over.
    pub(crate) async fn awake(&mut self) -> Result<()> {
        match self.waking.take() {
            Some(waking) => waking.await?,
            None => Ok(()),
        }
    }

    pub(crate) fn resident_kib(&self) -> Result<u64> {
        // Small Linux images have no `ps`.
        if cfg!(target_os = "linux") {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
            let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
            return Ok(resident.ok_or_else(|| anyhow::anyhow!("a worker has ended"))?.trim().parse()?);
        }
        Ok(output_of(Command::new("ps").args(["-o", "rss=", "-p", &self.process.id().to_string()]))?.trim().parse()?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // If this fails, the closing of its input ends it.
        let _ = self.kill();
    }
}

fn signal(name: &str, pid: u32) -> Result<()> {
    output_of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &pid.to_string()]))?;
    Ok(())
}
