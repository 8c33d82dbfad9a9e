use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use futures::{StreamExt, stream};
use messaging_core::{Error, ErrorKind, Result};
use messaging_ports::{Fault, Inbound, QueueSpec};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::plan::Planner;
use super::task::Supervised;
use super::{Host, Phase, Runtime, Task};
use crate::backoff::persist;
use crate::driver::Signals;
use crate::middleware::{Erased, Middleware};
use crate::options::require;
use crate::{Bus, IntoHandler, RuntimeOptions, Subscription};

const OPENED_AT_ONCE: usize = 8;

/// Sets up a [`Runtime`] whose handlers share a state of type `S`. Mistakes are reported by [`build`](Self::build).
#[must_use = "call `build` to get the runtime"]
pub struct RuntimeBuilder<S = ()> {
    state: Arc<S>,
    parts: Parts,
}

struct Parts {
    bus: Bus,
    options: RuntimeOptions,
    middleware: Vec<Arc<dyn Erased>>,
    subscriptions: Vec<Subscription>,
    tasks: Vec<Arc<dyn Task>>,
}

impl RuntimeBuilder {
    pub(super) fn new(bus: Bus) -> Self {
        let options = RuntimeOptions::default();
        let parts = Parts { bus, options, middleware: Vec::new(), subscriptions: Vec::new(), tasks: Vec::new() };
        Self { state: Arc::new(()), parts }
    }
}

impl<S: Send + Sync + 'static> RuntimeBuilder<S> {
    /// Sets what [`Context::state`](crate::Context::state) gives to the handlers that are added after this.
    pub fn state<T: Send + Sync + 'static>(self, state: T) -> RuntimeBuilder<T> {
        RuntimeBuilder { state: Arc::new(state), parts: self.parts }
    }

    /// Replaces the settings.
    pub fn options(mut self, options: RuntimeOptions) -> Self {
        self.parts.options = options;
        self
    }

    /// Adds middleware around every subscription's handlers. The first added is the outermost.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.parts.middleware.push(Arc::new(middleware));
        self
    }

    /// Adds background work, such as an outbox's relay.
    pub fn task(mut self, task: impl Task) -> Self {
        self.parts.tasks.push(Arc::new(task));
        self
    }

    /// Adds a handler to the subscription of this name, which is made if it is new.
    pub fn subscribe<Form>(mut self, name: impl Into<String>, handler: impl IntoHandler<S, Form>) -> Self {
        let new = Subscription::new(name).on(handler).with_state(&self.state);
        match self.parts.subscriptions.iter_mut().find(|other| other.shape.name == new.shape.name) {
            Some(existing) => existing.handlers.extend(new.handlers),
            None => self.parts.subscriptions.push(new),
        }
        self
    }

    /// Adds a subscription that has settings of its own.
    pub fn subscription(mut self, subscription: Subscription<S>) -> Self {
        self.parts.subscriptions.push(subscription.with_state(&self.state));
        self
    }

    /// Checks everything and creates the queues, so that whatever is published from now on is kept for them. Nothing is
    /// handled before [`Runtime::run_until`].
    pub async fn build(self) -> Result<Runtime> {
        self.parts.build().await
    }
}

impl Parts {
    async fn build(self) -> Result<Runtime> {
        self.check()?;
        let Self { bus, options, middleware, subscriptions, mut tasks } = self;
        let signals = Signals::default();
        let planner = Planner { bus: &bus, options: &options, middleware: &middleware, signals: &signals };
        let subscriptions =
            subscriptions.into_iter().map(|one| planner.plan(one, &mut tasks)).collect::<Result<_>>()?;
        let stop_tasks = CancellationToken::new();
        let tasks = tasks.into_iter().map(|task| Arc::new(Supervised::new(task, stop_tasks.clone(), options.lease)));
        let host = Host {
            tasks: tasks.collect(),
            grace: options.grace,
            phase: Mutex::new(Phase::Built),
            bus,
            subscriptions,
            signals,
            stop_tasks,
        };
        let opened = open_all(&host.bus, host.drivers().map(|driver| driver.spec.clone()).collect()).await?;
        Ok(Runtime { host: Arc::new(host), opened })
    }

    fn check(&self) -> Result<()> {
        self.options.check()?;
        let mut names = HashSet::new();
        if let Some(twice) = self.subscriptions.iter().map(|one| &one.shape.name).find(|name| !names.insert(*name)) {
            let problem = format!("two subscriptions are named {twice:?}; rename one, or put the handlers in one");
            return Err(Error::new(ErrorKind::DuplicateRegistration, problem));
        }
        let mut tasks = HashSet::new();
        if let Some(twice) = self.tasks.iter().map(|task| task.name()).find(|name| !tasks.insert(name.clone())) {
            let problem = format!("two tasks are named {twice:?}; rename or remove one");
            return Err(Error::new(ErrorKind::DuplicateRegistration, problem));
        }
        self.options.subscriptions.keys().try_for_each(|name| {
            require(names.contains(name), &format!("subscriptions.{name}"), "names no subscription of this runtime")
        })
    }
}

/// Opens every queue, or none.
async fn open_all(bus: &Bus, specs: Vec<QueueSpec>) -> Result<Vec<Box<dyn Inbound>>> {
    let started = Instant::now();
    let results: Vec<_> =
        stream::iter(specs).map(|spec| open(bus, spec, started)).buffered(OPENED_AT_ONCE).collect().await;
    if results.iter().any(Result::is_err) {
        for inbound in results.iter().flatten() {
            _ = inbound.close().await;
        }
    }
    results.into_iter().collect()
}

async fn open(bus: &Bus, spec: QueueSpec, started: Instant) -> Result<Box<dyn Inbound>> {
    // The holder of this instance id may be a process that was just killed, whose lease has yet to end.
    let passes = |fault: &Fault| match fault.error().kind() {
        ErrorKind::DuplicateRegistration => started.elapsed() < spec.lease,
        _ => !fault.is_permanent(),
    };
    let patience = bus.options().start_timeout.saturating_sub(started.elapsed());
    let opened = persist(patience, passes, || bus.transport().open(&spec)).await;
    opened.map_err(|fault| Error::from(fault).context(format_args!("cannot open {}", spec.queue)))
}

impl<S> fmt::Debug for RuntimeBuilder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder").field("subscriptions", &self.parts.subscriptions).finish_non_exhaustive()
    }
}
