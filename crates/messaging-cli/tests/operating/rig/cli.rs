use std::io::{BufRead, BufReader, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use messaging_admin::Operator;
use serde_json::Value;
use tempfile::TempDir;
use test_servers::eventually;

/// The command, with a transport and a folder of its own.
#[derive(Clone)]
pub(crate) struct Cli {
    pub(crate) url: String,
    pub(crate) database: String,
    pub(crate) folder: Arc<TempDir>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Cli {
    pub(crate) fn at(url: &str) -> Self {
        Self { url: url.into(), database: String::new(), folder: Arc::new(tempfile::tempdir().unwrap()) }
    }

    pub(crate) fn migrated(url: &str) -> Self {
        let cli = Self::at(url);
        cli.ok("migrate");
        cli
    }

    pub(crate) fn on_sqlite() -> Self {
        let mut cli = Self::at("");
        cli.url = cli.sqlite_url("bus.db");
        cli.ok("migrate");
        cli
    }

    pub(crate) fn sqlite_url(&self, file: &str) -> String {
        format!("sqlite://{}", self.folder.path().join(file).display())
    }

    /// `line` is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_messaging"));
        command.args(line.split(' ')).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("MESSAGING_URL", &self.url).env("MESSAGING_DATABASE", &self.database);
        command.env_remove("MESSAGING_DASHBOARD_TOKEN");
        command
    }

    pub(crate) fn feed(&self, line: &str, input: &str) -> Ran {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
        let output = self.command(line).stdin(file).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        let ran = self.feed(line, "");
        assert_eq!(ran.code, 0, "{line}: {ran:?}");
        ran.out
    }

    #[track_caller]
    pub(crate) fn fails(&self, line: &str, code: i32, saying: &str) {
        let ran = self.feed(line, "");
        assert!(ran.code == code && ran.err.contains(saying), "{line}: {ran:?}");
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Vec<Value> {
        self.ok(&format!("{line} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn publish(&self, arguments: &str, input: &str) {
        let ran = self.feed(&format!("publish {arguments} -"), input);
        assert_eq!(ran.code, 0, "{ran:?}");
    }

    /// One subscriber's line of `status`, or null.
    pub(crate) fn queue(&self, subscriber: &str) -> Value {
        self.json("status").into_iter().find(|queue| queue["subscriber"] == subscriber).unwrap_or_default()
    }

    pub(crate) async fn until(&self, subscriber: &str, figure: &str, value: u64) {
        let what = format!("{subscriber} has {value} {figure}");
        eventually(&what, async || self.queue(subscriber)[figure] == value).await.unwrap();
    }

    pub(crate) async fn operator(&self) -> anyhow::Result<Operator> {
        Ok(Operator::start(messaging_connect::connect(&self.url).await?).await?)
    }
}

/// A process that is killed when this is dropped.
pub(crate) struct Running(pub(crate) Child);

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    pub(crate) fn out(&mut self) -> impl Iterator<Item = String> {
        BufReader::new(self.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap)
    }

    pub(crate) fn err(&mut self) -> impl Iterator<Item = String> {
        BufReader::new(self.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
