use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::time::Duration;

use messaging_core::{Message, Result, Timestamp};
use messaging_ports::Due;
use messaging_runtime::{Bus, Context, Publish, Recipient, Sent};

pub(crate) type Options<'o> = Box<dyn FnOnce(Publish<'_, ()>) -> Publish<'_, ()> + Send + 'o>;

/// What a step wants done. It only records: the effects commit with the new state, or not at all.
///
/// So a unit test calls the step with a new one, and reads it back:
///
/// ```
/// # use messaging_core::Message;
/// # use messaging_saga::Step;
/// # #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize, Message)] struct Ship { order: u64 }
/// let mut step = Step::new();
/// step.publish(Ship { order: 7 });
/// assert_eq!(step.published::<Ship>(), [&Ship { order: 7 }]);
/// assert!(!step.is_complete());
/// ```
#[derive(Default)]
pub struct Step {
    pub(crate) messages: Vec<Effect>,
    /// At most one for each type.
    pub(crate) timers: Vec<Timer>,
    complete: bool,
}

pub(crate) struct Effect {
    pub(crate) message: Box<dyn AnyMessage>,
    pub(crate) options: Options<'static>,
    sent: bool,
}

/// The last word on one type of timeout.
pub(crate) struct Timer {
    pub(crate) ty: TypeId,
    pub(crate) type_name: &'static str,
    pub(crate) identities: fn(&Bus) -> Result<Vec<String>>,
    /// `None` cancels.
    pub(crate) setting: Option<(Due, Box<dyn AnyMessage>)>,
}

pub(crate) trait AnyMessage: Any + Send {
    /// Puts it in the handler's outgoing buffer.
    fn emit(&self, context: &Context, options: Options<'_>) -> Result<Sent>;
}

impl<M: Message> AnyMessage for M {
    fn emit(&self, context: &Context, options: Options<'_>) -> Result<Sent> {
        context.publish_with(self, options)
    }
}

impl Step {
    /// One with no effects yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Publishes `message`.
    pub fn publish<M: Message>(&mut self, message: M) {
        self.publish_with(message, |publish| publish);
    }

    /// [`publish`](Self::publish) with options, as in `step.publish_with(message, |m| m.header("priority", 2))`.
    pub fn publish_with<M: Message>(
        &mut self,
        message: M,
        options: impl FnOnce(Publish<'_, ()>) -> Publish<'_, ()> + Send + 'static,
    ) {
        self.messages.push(Effect { message: Box::new(message), options: Box::new(options), sent: false });
    }

    /// Sends `message` to one subscriber.
    pub fn send<M: Message>(&mut self, to: impl Into<Recipient>, message: M) {
        let to = to.into();
        self.messages.push(Effect { message: Box::new(message), options: Box::new(|m| m.to(to)), sent: true });
    }

    /// Has `message` come back to this instance `after` this long. It replaces a pending timeout of the same type,
    /// which must be named in [`Definition::on_timeout`](crate::Definition::on_timeout).
    pub fn set_timeout<T: Message>(&mut self, after: Duration, message: T) {
        self.set_timer::<T>(Some((Due::After(after), Box::new(message))));
    }

    /// [`set_timeout`](Self::set_timeout) for a point in time.
    ///
    /// ```
    /// # use messaging_saga::{Due, Step};
    /// # #[derive(serde::Serialize, serde::Deserialize, messaging_runtime::Message)] struct CheckOut;
    /// let (mut step, noon) = (Step::new(), "2030-01-01T12:00:00Z".parse()?);
    /// step.set_timeout_at(noon, CheckOut);
    /// assert!(matches!(step.timeout::<CheckOut>(), Some((Due::At(time), _)) if time == noon));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_timeout_at<T: Message>(&mut self, time: Timestamp, message: T) {
        self.set_timer::<T>(Some((Due::At(time), Box::new(message))));
    }

    /// Cancels the pending timeout of this type, if there is one. It is ignored even if it is on its way already.
    pub fn cancel_timeout<T: Message>(&mut self) {
        self.set_timer::<T>(None);
    }

    /// Finishes the instance once this step commits. Its timeouts are cancelled, and later messages are ignored.
    pub fn complete(&mut self) {
        self.complete = true;
    }

    /// The messages of this type that were published, in order.
    pub fn published<M: Message>(&self) -> Vec<&M> {
        self.recorded(false)
    }

    /// The messages of this type that were sent to a subscriber, in order.
    pub fn sent<M: Message>(&self) -> Vec<&M> {
        self.recorded(true)
    }

    /// The timeout of this type that was set.
    pub fn timeout<T: Message>(&self) -> Option<(Due, &T)> {
        let (due, message) = self.timer::<T>()?.setting.as_ref()?;
        Some((*due, downcast(&**message)?))
    }

    /// Whether the timeout of this type was cancelled.
    pub fn is_cancelled<T: Message>(&self) -> bool {
        self.timer::<T>().is_some_and(|timer| timer.setting.is_none())
    }

    /// Whether the instance was completed.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    fn recorded<M: Message>(&self, sent: bool) -> Vec<&M> {
        let effects = self.messages.iter().filter(|effect| effect.sent == sent);
        effects.filter_map(|effect| downcast(&*effect.message)).collect()
    }

    fn timer<T: Message>(&self) -> Option<&Timer> {
        self.timers.iter().find(|timer| timer.ty == TypeId::of::<T>())
    }

    fn set_timer<T: Message>(&mut self, setting: Option<(Due, Box<dyn AnyMessage>)>) {
        let ty = TypeId::of::<T>();
        self.timers.retain(|timer| timer.ty != ty);
        self.timers.push(Timer { ty, type_name: type_name::<T>(), identities: identities::<T>, setting });
    }
}

fn downcast<M: Message>(message: &dyn AnyMessage) -> Option<&M> {
    (message as &dyn Any).downcast_ref()
}

/// The type's identity, then its aliases.
fn identities<M: Message>(bus: &Bus) -> Result<Vec<String>> {
    let ty = bus.registry().get::<M>()?;
    let aliases = ty.aliases().iter().map(|(alias, _)| alias);
    Ok([ty.identity()].into_iter().chain(aliases).map(ToString::to_string).collect())
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Step");
        fields.field("messages", &self.messages.len()).field("timeouts", &self.timers.len());
        fields.field("complete", &self.complete).finish()
    }
}
