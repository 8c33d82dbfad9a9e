use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use messaging_core::BoxError;
use tokio::time::timeout;

use crate::case::{Case, Need};
use crate::factory::{Ground, Setup, setup};
use crate::finding::{Checked, Stop};
use crate::lab::{Lab, Settings};
use crate::{Cut, Factory, Finding, Restart, cases};

/// Cases mostly wait, so more run at once than there are cores.
const AT_ONCE: usize = 8;

/// Every case, for one transport.
#[derive(Clone)]
pub struct Suite {
    name: String,
    calm: Setup,
    restart: Option<Setup>,
    cut: Option<Setup>,
    settings: Settings,
    absent: Option<String>,
    skipped: BTreeMap<String, String>,
}

impl Suite {
    /// A suite whose tests begin with `name`. `make` runs once for each case, and may use one store for all.
    pub fn new<F: Factory, Made>(name: &str, make: impl Fn() -> Made + Send + Sync + 'static) -> Self
    where
        Made: Future<Output = Result<F, BoxError>> + 'static,
    {
        Self {
            name: name.to_owned(),
            calm: setup(make, |factory| Ground::Calm(Box::new(factory))),
            restart: None,
            cut: None,
            settings: Settings::default(),
            absent: None,
            skipped: BTreeMap::new(),
        }
    }

    /// Runs the cases that restart the server, each on a factory from `make`.
    #[must_use]
    pub fn with_restart<F: Restart, Made>(self, make: impl Fn() -> Made + Send + Sync + 'static) -> Self
    where
        Made: Future<Output = Result<F, BoxError>> + 'static,
    {
        Self { restart: Some(setup(make, |factory| Ground::Restarting(Box::new(factory)))), ..self }
    }

    /// Runs the cases that cut connections, each on a factory from `make`.
    #[must_use]
    pub fn with_cut<F: Cut, Made>(self, make: impl Fn() -> Made + Send + Sync + 'static) -> Self
    where
        Made: Future<Output = Result<F, BoxError>> + 'static,
    {
        Self { cut: Some(setup(make, |factory| Ground::Cutting(Box::new(factory)))), ..self }
    }

    /// Says that the transport is a log, on which every new subscriber begins at the oldest message.
    #[must_use]
    pub fn starts_at_oldest(mut self) -> Self {
        self.settings.starts_at_oldest = true;
        self
    }

    /// The lease in cases that wait for one to end; 2 seconds by default. Raise it to the shortest that is honoured.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How long to wait for something that must happen; 30 seconds by default. Only a failing case waits that long.
    #[must_use]
    pub fn patience(mut self, patience: Duration) -> Self {
        self.settings.patience = patience;
        self
    }

    /// Ignores one case, such as `replay-starts-at-a-time`, that the test server cannot run. An unknown name fails.
    #[must_use]
    pub fn skip(mut self, case: &str, reason: &str) -> Self {
        self.skipped.insert(case.to_owned(), reason.to_owned());
        self
    }

    /// Ignores every case if there is a reason, such as a server that is not installed.
    #[must_use]
    pub fn ignored_if(self, reason: Option<String>) -> Self {
        Self { absent: reason, ..self }
    }

    /// Runs the cases that the command line chooses. Return the result from `main`.
    pub fn run(self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        arguments.test_threads.get_or_insert(AT_ONCE);
        libtest_mimic::run(&arguments, self.trials()).exit_code()
    }

    /// The cases as `libtest-mimic` tests, to run beside others.
    pub fn trials(self) -> Vec<Trial> {
        let known_ignored = self.ignored_in_listing();
        let suite = Arc::new(self);
        let mut trials = Vec::new();
        for (group, case) in cases::all() {
            let (name, suite) = (format!("{}::{group}::{}", suite.name, case.name()), suite.clone());
            let trial = Trial::ignorable_test(name, move || match block_on(suite.examine(case))? {
                Finding::Passed => Ok(Completion::Completed),
                Finding::Ignored(reason) => Ok(Completion::ignored_with(reason)),
                Finding::Failed(report) => Err(report.into()),
            });
            trials.push(trial.with_ignored_flag(known_ignored.contains(&case.function)));
        }
        for name in suite.skipped.keys().filter(|name| cases::named(name).is_none()) {
            trials.push(Trial::test(format!("{}::{name}", suite.name), || Err("`skip` names no such case".into())));
        }
        trials
    }

    /// Runs one case on the caller's runtime, whose clock may be paused.
    pub async fn check(&self, case: &str) -> Finding {
        match cases::named(case) {
            Some(case) => self.examine(case).await,
            None => Finding::Failed(format!("there is no case named `{case}`")),
        }
    }

    async fn examine(&self, case: &Case) -> Finding {
        self.try_case(case).await.map_or_else(|stop| stop.into_finding(case.rule), |()| Finding::Passed)
    }

    async fn try_case(&self, case: &Case) -> Checked {
        let lab = Lab::new(self.setup_for(case)?().await?, self.settings).await?;
        let limit = 6 * (self.settings.patience + self.settings.lease);
        let hung = |_| Err(Stop::broken(format!("the case ends within {limit:?}"), "a call never returned"));
        let ended = match case.unmet_need(&*lab.transport) {
            Some(reason) => Err(Stop::Ignored(reason)),
            None => timeout(limit, (case.run)(&lab)).await.unwrap_or_else(hung),
        };
        ended.and(lab.stop().await)
    }

    fn setup_for(&self, case: &Case) -> Checked<&Setup> {
        if let Some(reason) = self.absent.as_ref().or(self.skipped.get(&case.name())) {
            return Err(Stop::Ignored(reason.clone()));
        }
        let hooks = [(Need::Restart, &self.restart), (Need::Cut, &self.cut)];
        hooks.into_iter().find(|(need, _)| case.needs.contains(need)).map_or(Ok(&self.calm), |(need, setup)| {
            setup.as_ref().ok_or_else(|| Stop::Ignored(format!("the suite has no {need:?} hook")))
        })
    }

    /// nextest learns what is ignored only from `--list --ignored`, so that listing alone asks a live transport.
    fn ignored_in_listing(&self) -> Vec<&'static str> {
        let arguments = Arguments::from_args();
        if !(arguments.list && arguments.ignored) {
            return Vec::new();
        }
        let listing = async {
            let lab = if self.absent.is_some() { None } else { self.probe().await.ok() };
            let is_unmet = |case: &Case| lab.as_ref().is_some_and(|lab| case.unmet_need(&*lab.transport).is_some());
            let ignored = cases::all().filter(|(_, case)| self.setup_for(case).is_err() || is_unmet(case));
            ignored.map(|(_, case)| case.function).collect()
        };
        block_on(listing).unwrap_or_default()
    }

    async fn probe(&self) -> Checked<Lab> {
        Lab::new((self.calm)().await?, self.settings).await
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("name", &self.name).field("settings", &self.settings).finish_non_exhaustive()
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Failed> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let output = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(5));
    Ok(output)
}
