use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use messaging_core::{Envelope, Message, Result, Topic};

use crate::striped::Local;
use crate::{Delivery, Publish, Recipient, Scope, Sent};

/// A handler's second argument: the application's state, the [`Delivery`] that it dereferences to, and a buffer of
/// outgoing messages.
///
/// What is published through it is stored after the handler succeeds and before its message is acknowledged. A failed
/// attempt sends none of it. [`Delivery::bus`] sends at once instead.
pub struct Context<S = ()> {
    delivery: Arc<Delivery>,
    state: Local<S>,
}

impl<S> Context<S> {
    pub(crate) fn new(delivery: Arc<Delivery>, state: Local<S>) -> Self {
        Self { delivery, state }
    }

    /// What was given to [`RuntimeBuilder::state`](crate::RuntimeBuilder::state).
    pub fn state(&self) -> &S {
        &self.state
    }

    /// Publishes `message` if this attempt succeeds.
    pub fn publish<M: Message>(&self, message: &M) -> Result<Sent> {
        self.buffer(Publish::new(self.bus(), message, ()))
    }

    /// [`publish`](Self::publish) with options, as in `cx.publish_with(&reminder, |m| m.after(day))`.
    pub fn publish_with<M: Message>(
        &self,
        message: &M,
        options: impl FnOnce(Publish<'_, ()>) -> Publish<'_, ()>,
    ) -> Result<Sent> {
        self.buffer(options(Publish::new(self.bus(), message, ())))
    }

    /// Publishes a ready envelope if this attempt succeeds.
    pub fn publish_raw(&self, topic: &Topic, envelope: Envelope) -> Result<Sent> {
        self.buffer(Publish::raw(self.bus(), topic, envelope, ()))
    }

    /// Sends `message` to one subscriber if this attempt succeeds.
    pub fn send<M: Message>(&self, to: impl Into<Recipient>, message: &M) -> Result<Sent> {
        self.buffer(Publish::new(self.bus(), message, ()).to(to))
    }

    fn buffer(&self, publish: Publish<'_, ()>) -> Result<Sent> {
        let prepared = publish.prepare_in(&Scope::around(&self.delivery))?;
        self.delivery.push(prepared)
    }

    pub(crate) fn delivery(&self) -> &Arc<Delivery> {
        &self.delivery
    }
}

impl<S> Clone for Context<S> {
    fn clone(&self) -> Self {
        Self::new(self.delivery.clone(), self.state.clone())
    }
}

impl<S> Deref for Context<S> {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}

impl<S> fmt::Debug for Context<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.delivery.fmt(f)
    }
}
