use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use libtest_mimic::{Arguments, Failed, Trial};
use tokio::time::{sleep, timeout};

use crate::Need;
use crate::need::setting;

const TEST_SECONDS: u64 = 300;
const CONDITION_WITHIN: Duration = Duration::from_secs(60);

/// What a test may return: nothing, or a `Result`.
pub trait TestResult {
    /// Why the test failed, if it did.
    fn failure(self) -> Option<String>;
}

impl TestResult for () {
    fn failure(self) -> Option<String> {
        None
    }
}

impl<E: Debug> TestResult for Result<(), E> {
    fn failure(self) -> Option<String> {
        self.err().map(|error| format!("{error:?}"))
    }
}

/// The async tests of a target with `harness = false`. Each runs on a runtime of its own.
#[derive(Debug, Default)]
pub struct Tests {
    trials: Vec<Trial>,
    reasons: BTreeSet<String>,
}

impl Tests {
    /// No tests yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a test. If its need is not met it is ignored, or fails when `CI` is set.
    pub fn add<F>(
        &mut self,
        name: impl Into<String>,
        need: &Need,
        test: impl FnOnce() -> F + Send + 'static,
    ) -> &mut Self
    where
        F: Future<Output: TestResult> + 'static,
    {
        let missing = need.missing().map(Failed::from);
        let run = move || missing.map_or_else(|| block_on(Box::pin(async { test().await.failure() })), Err);
        let reason = need.reason_to_ignore();
        self.trials.push(Trial::test(name, run).with_ignored_flag(reason.is_some()));
        self.reasons.extend(reason);
        self
    }

    /// Adds tests that were made elsewhere, such as the conformance suite's.
    pub fn extend(&mut self, trials: impl IntoIterator<Item = Trial>) -> &mut Self {
        self.trials.extend(trials);
        self
    }

    /// Runs the tests that the command line chooses, as many at a time as it says or there are cores.
    pub fn run(&mut self) -> ExitCode {
        self.run_with(None)
    }

    /// Like [`run`](Self::run), for tests that mostly wait: `at_once` at a time unless the command line says otherwise.
    pub fn run_many(&mut self, at_once: usize) -> ExitCode {
        self.run_with(Some(at_once))
    }

    fn run_with(&mut self, at_once: Option<usize>) -> ExitCode {
        let mut arguments = Arguments::from_args();
        arguments.test_threads = arguments.test_threads.or(at_once);
        if !arguments.list {
            self.reasons.iter().for_each(|reason| eprintln!("some tests are ignored: {reason}"));
        }
        libtest_mimic::run(&arguments, std::mem::take(&mut self.trials)).exit_code()
    }
}

fn block_on(test: std::pin::Pin<Box<dyn Future<Output = Option<String>>>>) -> Result<(), Failed> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let limit = Duration::from_secs(setting("TEST_SECONDS").map_or(Ok(TEST_SECONDS), |seconds| seconds.parse())?);
    let ended = runtime.block_on(async { timeout(limit, test).await });
    runtime.shutdown_timeout(Duration::from_secs(10));
    ended.map_err(|_| format!("the test did not end within {limit:?}"))?.map_or(Ok(()), |why| Err(why.into()))
}

/// Waits until `holds` says yes, for up to a minute. `what` names the condition in the error.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) -> io::Result<()> {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(CONDITION_WITHIN, waiting).await.map_err(|_| io::Error::other(format!("timed out waiting until {what}")))
}
