//! Checks a subscription and works out its queues.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use messaging_core::{Error, ErrorKind, Identity, Result, Subscriber, Topic};
use messaging_ports::{Capability, Queue, QueueSpec, Start};
use tokio::sync::Semaphore;

use super::{Hosted, SubscriptionInfo, Task};
use crate::driver::{Driver, Limits, Signals};
use crate::handler::{Binding, Bound, Plan, Route, Stateless};
use crate::middleware::Erased;
use crate::subscription::Shape;
use crate::{Bus, Mode, RuntimeOptions, Subscription};

pub(super) struct Planner<'a> {
    pub(super) bus: &'a Bus,
    pub(super) options: &'a RuntimeOptions,
    pub(super) middleware: &'a [Arc<dyn Erased>],
    pub(super) signals: &'a Signals,
}

impl Planner<'_> {
    /// Adds the tasks that the handlers bring to `tasks`.
    pub(super) fn plan(&self, subscription: Subscription, tasks: &mut Vec<Arc<dyn Task>>) -> Result<Hosted> {
        let subscriber = Subscriber::new(self.bus.service().as_str(), &subscription.shape.name)?;
        self.plan_for(&subscriber, subscription, tasks)
            .map_err(|error| error.context(format_args!("subscriber {subscriber}")))
    }

    fn plan_for(
        &self,
        subscriber: &Subscriber,
        subscription: Subscription,
        tasks: &mut Vec<Arc<dyn Task>>,
    ) -> Result<Hosted> {
        let Subscription { mut handlers, shape } = subscription;
        let mut functions = HashSet::new();
        handlers.retain(|handler| handler.function.is_none_or(|function| functions.insert(function)));
        for task in handlers.iter_mut().flat_map(|handler| handler.tasks.drain(..)) {
            if !tasks.iter().any(|other| other.name() == task.name()) {
                tasks.push(task);
            }
        }
        let mut settings = self.options.settings(&shape.name, &shape.options)?;
        settings.concurrency = handlers.iter().map(|one| one.concurrency_limit).fold(settings.concurrency, usize::min);

        let calls = Arc::new(Semaphore::new(settings.concurrency));
        let handlers = bind(handlers, &Binding { bus: self.bus, calls: &calls, timeout: settings.handler_timeout })?;
        let topics = topics(&shape, &handlers)?;
        let specs = topics.iter().map(|topic| self.spec(topic, subscriber, &shape)).collect::<Result<Vec<_>>>()?;
        let batch_size = handlers.iter().filter_map(|handler| handler.batch_size).max();
        if batch_size.is_some_and(|size| size > settings.prefetch) {
            return Err(invalid("its batch size is over its `prefetch`; raise that, or take smaller batches"));
        }
        let batch = batch_size.unwrap_or(1);
        let workers = settings.concurrency.saturating_mul(batch).min(settings.prefetch);
        let limits =
            Limits { workers, batch, least: workers, messages: settings.prefetch, bytes: settings.prefetch_bytes };

        let types: BTreeSet<_> = handlers.iter().flat_map(|one| &one.types).map(|(ty, _)| ty.clone()).collect();
        let info = SubscriptionInfo {
            subscriber: subscriber.clone(),
            mode: shape.mode,
            topics: topics.clone(),
            types: types.into_iter().collect(),
            concurrency: settings.concurrency,
        };
        let plan = Arc::new(Plan {
            subscriber: subscriber.clone(),
            mode: shape.mode,
            bus: self.bus.clone(),
            stopping: self.signals.stopping.clone(),
            settings,
            handlers,
            middleware: self.middleware.iter().cloned().chain(shape.middleware).collect(),
            publish_middleware: shape.publish_middleware,
            ignore_other_types: shape.ignore_other_types,
            paused: false.into(),
            calls: (topics.len() > 1 || batch_size.is_some()).then_some(calls),
        });
        let drivers = topics.into_iter().zip(specs).map(|(topic, spec)| {
            Driver::new(
                Route::new(topic, plan.clone()),
                self.bus.transport().clone(),
                spec,
                limits,
                self.signals.clone(),
            )
        });
        Ok(Hosted { info, drivers: drivers.collect() })
    }

    fn spec(&self, topic: &Topic, subscriber: &Subscriber, shape: &Shape) -> Result<QueueSpec> {
        let transport = self.bus.transport();
        let unsupported =
            |what| Err(Error::new(ErrorKind::Unsupported, format!("the {} transport {what}", transport.scheme())));
        let queue = match shape.mode {
            Mode::Competing => Queue::Shared(topic.clone(), subscriber.clone()),
            Mode::Broadcast if !transport.capabilities().has(Capability::Broadcast) => {
                return unsupported("cannot broadcast; give each instance a subscription of its own");
            }
            Mode::Broadcast if !matches!(shape.start, Start::Default | Start::Now) => {
                return Err(invalid("a broadcast always starts now; read the past with `Bus::replay`"));
            }
            Mode::Broadcast => Queue::Broadcast(topic.clone(), subscriber.clone()),
        };
        if matches!(shape.start, Start::Oldest | Start::At(_)) && transport.replay().is_none() {
            return unsupported("keeps no history to start from; leave out `start`");
        }
        let mut spec = QueueSpec::new(queue, self.bus.instance().clone());
        spec.start = shape.start;
        spec.lease = self.options.lease;
        spec.attach = shape.attach.clone();
        spec.plain_type = shape.plain_type.as_deref().map(Identity::new).transpose()?;
        Ok(spec)
    }
}

fn bind(handlers: Vec<Stateless>, binding: &Binding<'_>) -> Result<Vec<Bound>> {
    if handlers.is_empty() {
        return Err(invalid("it has no handler; add one with `on`"));
    }
    let mut taken = HashSet::new();
    let bind_one = |handler: Stateless| {
        let bound = (handler.bind)(binding, Arc::new(()))?;
        if let Some(kind) = handler.exclusive
            && let Some((ty, _)) = bound.types.first()
            && !taken.insert((kind, ty.clone()))
        {
            let problem = format!("it has two {kind} handlers for `{ty}`; merge them, or give each a subscription");
            return Err(Error::new(ErrorKind::DuplicateRegistration, problem));
        }
        Ok(bound)
    };
    handlers.into_iter().map(bind_one).collect()
}

fn topics(shape: &Shape, handlers: &[Bound]) -> Result<Vec<Topic>> {
    let mut topics = shape.topics.iter().map(|name| Topic::new(name)).collect::<Result<BTreeSet<_>>>()?;
    if topics.is_empty() {
        topics.extend(handlers.iter().flat_map(|handler| &handler.types).map(|(_, topic)| topic.clone()));
    }
    match topics.len() {
        0 => Err(invalid("a handler of raw envelopes has no topic of its own; name one with `topic`")),
        2.. if shape.attach.is_some() => Err(invalid("it can attach to one topic only; name that with `topic`")),
        _ => Ok(topics.into_iter().collect()),
    }
}

fn invalid(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, problem)
}
