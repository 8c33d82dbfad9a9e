use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use messaging_ports::{Attach, Start};

use crate::handler::{Registration, Stateless};
use crate::middleware::{Erased, Middleware, PublishMiddleware};
use crate::{IntoHandler, Mode, RetryPolicy, SubscriptionOptions};

/// A named group of handlers, with a queue and dead letters of its own on each of its topics.
///
/// The name and the service's make the subscriber, such as `billing.invoices`, under which its messages are stored. So
/// keep it when the code is renamed. Mistakes are reported by [`RuntimeBuilder::build`](crate::RuntimeBuilder::build).
#[must_use = "give it to `RuntimeBuilder::subscription`"]
pub struct Subscription<S = ()> {
    pub(crate) handlers: Vec<Registration<S>>,
    pub(crate) shape: Shape,
}

/// All of a subscription that does not depend on the type of the state.
pub(crate) struct Shape {
    pub(crate) name: String,
    pub(crate) topics: Vec<String>,
    pub(crate) mode: Mode,
    pub(crate) start: Start,
    pub(crate) attach: Option<Attach>,
    pub(crate) plain_type: Option<String>,
    pub(crate) ignore_other_types: bool,
    pub(crate) options: SubscriptionOptions,
    pub(crate) middleware: Vec<Arc<dyn Erased>>,
    pub(crate) publish_middleware: Vec<Box<dyn PublishMiddleware>>,
}

impl<S: Send + Sync + 'static> Subscription<S> {
    /// A subscription with no handlers yet.
    pub fn new(name: impl Into<String>) -> Self {
        let shape = Shape {
            name: name.into(),
            topics: Vec::new(),
            mode: Mode::Competing,
            start: Start::Default,
            attach: None,
            plain_type: None,
            ignore_other_types: false,
            options: SubscriptionOptions::default(),
            middleware: Vec::new(),
            publish_middleware: Vec::new(),
        };
        Self { handlers: Vec::new(), shape }
    }

    /// Adds a handler. Those that take a message run in the order added, and the first failure ends the attempt, so a
    /// retry runs them all again. The same function counts once.
    pub fn on<Form>(mut self, handler: impl IntoHandler<S, Form>) -> Self {
        self.handlers.push(handler.into_handler());
        self
    }

    /// Reads this topic, in place of those of the handlers' message types. Call it again for more.
    pub fn topic(mut self, topic: impl AsRef<str>) -> Self {
        self.shape.topics.push(topic.as_ref().to_owned());
        self
    }

    /// Gives every live instance its own copy, best effort. What fails on its last attempt is dropped.
    pub fn broadcast(mut self) -> Self {
        self.shape.mode = Mode::Broadcast;
        self
    }

    /// Says where its queues begin when they are first made.
    pub fn start(mut self, start: Start) -> Self {
        self.shape.start = start;
        self
    }

    /// Reads from an exchange, queue or Kafka topic that somebody else made.
    pub fn attach(mut self, attach: Attach) -> Self {
        self.shape.attach = Some(attach);
        self
    }

    /// Takes messages that are not CloudEvents as being of this type.
    pub fn plain_type(mut self, identity: impl AsRef<str>) -> Self {
        self.shape.plain_type = Some(identity.as_ref().to_owned());
        self
    }

    /// Acknowledges messages that no handler takes, which are otherwise dead letters.
    pub fn ignore_other_types(mut self) -> Self {
        self.shape.ignore_other_types = true;
        self
    }

    /// Sets how many handler calls run at once.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.shape.options.concurrency = Some(calls);
        self
    }

    /// Sets the most messages that each of its queues holds in memory.
    pub fn prefetch(mut self, messages: usize) -> Self {
        self.shape.options.prefetch = Some(messages);
        self
    }

    /// Sets what follows a failed attempt.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.shape.options.retry = policy.into();
        self
    }

    /// Sets how long one handler call may take.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.shape.options.handler_timeout = Some(timeout);
        self
    }

    /// Adds middleware around its handlers, inside the runtime's.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.shape.middleware.push(Arc::new(middleware));
        self
    }

    /// Adds middleware around what its handlers publish, inside the bus's.
    pub fn publish_middleware(mut self, middleware: impl PublishMiddleware) -> Self {
        self.shape.publish_middleware.push(Box::new(middleware));
        self
    }

    pub(crate) fn with_state(self, state: &Arc<S>) -> Subscription {
        let handlers: Vec<Stateless> = self.handlers.into_iter().map(|one| one.with_state(state.clone())).collect();
        Subscription { handlers, shape: self.shape }
    }
}

impl<S> fmt::Debug for Subscription<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("name", &self.shape.name).finish_non_exhaustive()
    }
}
