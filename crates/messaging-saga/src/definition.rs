use std::any::TypeId;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use messaging_core::{Envelope, HandlerError, Message};
use messaging_runtime::Context;
use messaging_runtime::extend::Registration;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Step;
use crate::engine::{Engine, Role};
use crate::timeouts::INSTANCE;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CENTURY: Duration = Duration::from_secs(36_500 * DAY.as_secs());

/// A workflow's state, stored as JSON between its steps. A new instance begins as the default.
pub trait Saga: Default + Serialize + DeserializeOwned + 'static {
    /// Names its instances in the database, and its subscription: 1 to 48 of `a-z`, `0-9`, `_` and `-`. Keep it when
    /// the type is renamed.
    const NAME: &str;

    /// Says which messages start it and which continue it.
    fn define() -> Definition<Self>;
}

/// What a step may return: nothing, or a `Result` whose error means what a handler's does.
#[diagnostic::on_unimplemented(
    message = "a saga's step cannot return `{Self}`",
    note = "a step is a plain `fn(&mut self, M, &mut Step)`, not async, that returns nothing or `Result<(), E>`"
)]
pub trait StepResult {
    /// The error, if there is one.
    fn into_result(self) -> Result<(), HandlerError>;
}

impl StepResult for () {
    fn into_result(self) -> Result<(), HandlerError> {
        Ok(())
    }
}

impl<E: Into<HandlerError>> StepResult for Result<(), E> {
    fn into_result(self) -> Result<(), HandlerError> {
        self.map_err(Into::into)
    }
}

type Register<S> = Box<dyn FnOnce(Arc<Engine<S>>) -> Registration<()> + Send>;

/// A saga's steps, one for each type of message.
///
/// `correlate` gives the value that names a message's instance, such as an order's number. As text it has 1 to 255
/// bytes and no control characters. A step may run more than once for a message, but only one run commits, so it must
/// do nothing but change the state and record effects.
#[must_use]
pub struct Definition<S> {
    pub(crate) steps: Vec<Register<S>>,
    pub(crate) timeouts: Vec<TypeId>,
    pub(crate) retention: Duration,
}

impl<S: Saga> Definition<S> {
    /// Begins with a message that makes the instance if there is none, and otherwise continues it.
    pub fn started_by<M: Message, K: Display, R: StepResult>(
        correlate: impl Fn(&M) -> K + Send + Sync + 'static,
        step: impl Fn(&mut S, M, &mut Step) -> R + Send + Sync + 'static,
    ) -> Self {
        Self { steps: Vec::new(), timeouts: Vec::new(), retention: 7 * DAY }.or_started_by(correlate, step)
    }

    /// Adds another message that may be the first.
    pub fn or_started_by<M: Message, K: Display, R: StepResult>(
        self,
        correlate: impl Fn(&M) -> K + Send + Sync + 'static,
        step: impl Fn(&mut S, M, &mut Step) -> R + Send + Sync + 'static,
    ) -> Self {
        self.add(Role::Start, move |message, _| Some(correlate(message).to_string()), step)
    }

    /// Adds a message that needs an instance. If it comes first, it is retried until there is one.
    pub fn continued_by<M: Message, K: Display, R: StepResult>(
        self,
        correlate: impl Fn(&M) -> K + Send + Sync + 'static,
        step: impl Fn(&mut S, M, &mut Step) -> R + Send + Sync + 'static,
    ) -> Self {
        self.add(Role::Continue, move |message, _| Some(correlate(message).to_string()), step)
    }

    /// Adds a message that steps set with [`Step::set_timeout`]. It finds its instance by itself, and `step` runs only
    /// if it has not been cancelled or replaced.
    pub fn on_timeout<T: Message, R: StepResult>(
        mut self,
        step: impl Fn(&mut S, T, &mut Step) -> R + Send + Sync + 'static,
    ) -> Self {
        self.timeouts.push(TypeId::of::<T>());
        self.add(Role::Timeout, |_, envelope| envelope.extension(INSTANCE).map(|id| id.to_string()), step)
    }

    /// Keeps finished instances this long, up to 100 years, in place of 7 days. After that, a starting message with
    /// the same correlation value makes a new one.
    pub fn keep_finished(self, retention: Duration) -> Self {
        Self { retention: retention.min(CENTURY), ..self }
    }

    fn add<M: Message, R: StepResult>(
        mut self,
        role: Role,
        correlate: impl Fn(&M, &Envelope) -> Option<String> + Send + Sync + 'static,
        step: impl Fn(&mut S, M, &mut Step) -> R + Send + Sync + 'static,
    ) -> Self {
        let step = Arc::new(step);
        self.steps.push(Box::new(move |engine| {
            Registration::replying_itself(move |message: M, context: Context| {
                let (engine, step, id) = (engine.clone(), step.clone(), correlate(&message, context.envelope()));
                let run =
                    Box::new(move |state: &mut S, effects: &mut Step| step(state, message, effects).into_result());
                async move { engine.handle(role, id, run, &context).await }
            })
        }));
        self
    }
}

impl<S: Saga> fmt::Debug for Definition<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Definition").field("name", &S::NAME).field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}
