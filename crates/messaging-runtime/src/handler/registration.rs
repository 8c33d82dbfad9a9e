use std::any::TypeId;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use messaging_core::{Envelope, Error, Failure, HandlerError, Identity, Message, Result, Topic};
use tokio::sync::Semaphore;

use crate::striped::Local;
use crate::{Bus, Context, Delivery, Task};

type Call = Box<dyn for<'a> Fn(&'a Arc<Delivery>) -> BoxFuture<'a, Result<(), HandlerError>> + Send + Sync>;
type Bind<S> = Box<dyn FnOnce(&Binding<'_>, Arc<S>) -> Result<Bound> + Send>;

/// What a handler may know of its subscription when the runtime is built.
pub(crate) struct Binding<'a> {
    pub(crate) bus: &'a Bus,
    /// One permit for each handler call that may run at once.
    pub(crate) calls: &'a Arc<Semaphore>,
    pub(crate) timeout: Duration,
}

/// A handler with its message type and state erased.
pub(crate) struct Bound {
    /// The identities that it takes, each with its topic. A raw handler has none and takes all.
    pub(crate) types: Vec<(Identity, Topic)>,
    /// Set for a batch handler, which takes its own permit and keeps its own time.
    pub(crate) batch_size: Option<usize>,
    pub(crate) call: Call,
}

impl Bound {
    pub(crate) fn is_raw(&self) -> bool {
        self.types.is_empty()
    }

    pub(crate) fn takes(&self, ty: &str) -> bool {
        self.is_raw() || self.types.iter().any(|(identity, _)| identity.as_str() == ty)
    }
}

/// Marks an error as the message's own, where an error of the same kind from a handler's code would be retried.
#[derive(Debug)]
pub(super) struct Undecodable(Error);

impl fmt::Display for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Undecodable {}

/// A handler in the one form that a subscription stores. Crates that offer other forms return this.
#[must_use = "give it to a subscription"]
pub struct Registration<S> {
    pub(crate) bind: Bind<S>,
    /// Set when the handler holds no data, so that two of this type must be the same function.
    pub(crate) function: Option<TypeId>,
    pub(crate) exclusive: Option<&'static str>,
    pub(crate) concurrency_limit: usize,
    pub(crate) tasks: Vec<Arc<dyn Task>>,
}

/// A registration that has been given its state.
pub(crate) type Stateless = Registration<()>;

impl<S: Send + Sync + 'static> Registration<S> {
    /// A handler of one message type. What it returns is the reply.
    pub fn typed<M, F, Fut, E>(handler: F) -> Self
    where
        M: Message,
        F: Fn(M, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<M::Reply, E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        Self::decoding(move |message, delivery, state| handler(message, Context::new(delivery.clone(), state.clone())))
    }

    /// A handler of one message type that may have no reply to give, as when it skips a duplicate. It answers with
    /// [`extend::reply`](crate::extend::reply) or not at all.
    #[doc(hidden)]
    pub fn replying_itself<M, F, Fut>(handler: F) -> Self
    where
        M: Message,
        F: Fn(M, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let run = move |message, delivery: &Arc<Delivery>, state: &Local<S>| {
            handler(message, Context::new(delivery.clone(), state.clone()))
        };
        Self::new(move |binding, state| bind_typed(binding, state, run, |_, result| result)).identified_by::<F>()
    }

    /// A handler of envelopes of any type.
    pub fn raw<F, Fut, E>(handler: F) -> Self
    where
        F: Fn(Envelope, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        Self::new(move |_, state: Arc<S>| {
            let state = Local::striped(&state);
            let call: Call = Box::new(move |delivery| {
                let work = handler(delivery.envelope().clone(), Context::new(delivery.clone(), state.get().clone()));
                Box::pin(async move { work.await.map_err(Into::into) })
            });
            Ok(Bound { types: Vec::new(), batch_size: None, call })
        })
        .identified_by::<F>()
    }

    /// Has `build()` refuse a subscription in which two handlers of this `kind`, such as "transactional", take one
    /// message type.
    #[doc(hidden)]
    pub fn exclusive(self, kind: &'static str) -> Self {
        Self { exclusive: Some(kind), ..self }
    }

    /// Lowers the concurrency of the handler's subscription to `limit`, if it is higher.
    #[doc(hidden)]
    pub fn concurrency_limit(self, limit: usize) -> Self {
        Self { concurrency_limit: limit.max(1), ..self }
    }

    /// Has the runtime run `task` too, unless it has one of that name already.
    pub fn task(mut self, task: Arc<dyn Task>) -> Self {
        self.tasks.push(task);
        self
    }

    pub(crate) fn with_state(self, state: Arc<S>) -> Stateless {
        let Self { bind, function, exclusive, concurrency_limit, tasks } = self;
        let bind: Bind<()> = Box::new(move |binding, _| bind(binding, state));
        Registration { bind, function, exclusive, concurrency_limit, tasks }
    }

    /// Leaves it to `handler` whether to pay for a context.
    pub(super) fn decoding<M, F, Fut, E>(handler: F) -> Self
    where
        M: Message,
        F: Fn(M, &Arc<Delivery>, &Local<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<M::Reply, E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        Self::new(move |binding, state| bind_typed(binding, state, handler, answer)).identified_by::<F>()
    }

    pub(super) fn new(bind: impl FnOnce(&Binding<'_>, Arc<S>) -> Result<Bound> + Send + 'static) -> Self {
        Self { bind: Box::new(bind), function: None, exclusive: None, concurrency_limit: usize::MAX, tasks: Vec::new() }
    }

    pub(super) fn identified_by<F: 'static>(self) -> Self {
        Self { function: (size_of::<F>() == 0).then(TypeId::of::<F>), ..self }
    }
}

impl Registration<()> {
    /// Lets a handler that needs no state join a runtime that has one.
    #[doc(hidden)]
    pub fn ignoring_state<S>(self) -> Registration<S> {
        let Self { bind, function, exclusive, concurrency_limit, tasks } = self;
        let bind: Bind<S> = Box::new(move |binding, _| bind(binding, Arc::new(())));
        Registration { bind, function, exclusive, concurrency_limit, tasks }
    }
}

pub(super) fn answer<R: Message, E: Into<HandlerError>>(
    delivery: &Arc<Delivery>,
    result: Result<R, E>,
) -> Result<(), HandlerError> {
    Ok(delivery.reply(&result.map_err(Into::into)?)?)
}

pub(super) fn bind_typed<S, M, Fut>(
    binding: &Binding<'_>,
    state: Arc<S>,
    run: impl Fn(M, &Arc<Delivery>, &Local<S>) -> Fut + Send + Sync + 'static,
    finish: fn(&Arc<Delivery>, Fut::Output) -> Result<(), HandlerError>,
) -> Result<Bound>
where
    S: Send + Sync + 'static,
    M: Message,
    Fut: Future + Send + 'static,
{
    let message_type = binding.bus.registry().get::<M>()?.clone();
    let mut types = vec![(message_type.identity().clone(), message_type.topic().clone())];
    types.extend_from_slice(message_type.aliases());
    let state = Local::striped(&state);
    let call: Call = Box::new(move |delivery| match message_type.decode(delivery.envelope()) {
        Ok(message) => {
            let work = run(message, delivery, state.get());
            Box::pin(async move { finish(delivery, work.await) })
        }
        Err(error) => Box::pin(std::future::ready(Err(Failure::permanent(Undecodable(error)).into()))),
    });
    Ok(Bound { types, batch_size: None, call })
}

impl<S> fmt::Debug for Registration<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").finish_non_exhaustive()
    }
}
