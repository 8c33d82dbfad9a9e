//! What one message does to one instance, whatever the store.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::{Error, ErrorKind, Failure, HandlerError, Result};
use messaging_runtime::Context;

use crate::store::{Change, Ignored, Key, Saved, Store, Stored};
use crate::timeouts::Timeouts;
use crate::{Saga, Step, state};

const LONGEST_ID: usize = 255;

/// A step with its message.
type Run<S> = Box<dyn FnOnce(&mut S, &mut Step) -> Result<(), HandlerError> + Send>;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Role {
    Start,
    Continue,
    Timeout,
}

pub(crate) struct Engine<S> {
    pub(crate) store: Arc<dyn Store>,
    /// The types that may be set as timeouts.
    pub(crate) timeouts: Vec<TypeId>,
    pub(crate) retention: Duration,
    pub(crate) saga: PhantomData<fn() -> S>,
}

impl<S: Saga> Engine<S> {
    pub(crate) async fn handle(
        &self,
        role: Role,
        id: Option<String>,
        run: Run<S>,
        context: &Context,
    ) -> Result<(), HandlerError> {
        let id = checked(id).map_err(hopeless::<S>)?;
        let decide = Box::new(|stored| self.decide(role, &id, stored, run, context));
        let key = Key { saga: S::NAME, id: &id };
        if let Some(reason) = self.store.update(context, key, decide).await? {
            let reason = reason.label();
            tracing::debug!(saga = S::NAME, reason, id = context.envelope().id(), "a saga ignored a message");
            metrics::counter!("messaging.saga.ignored.messages", "saga" => S::NAME, "reason" => reason).increment(1);
        }
        Ok(())
    }

    fn decide(
        &self,
        role: Role,
        id: &str,
        stored: Option<Stored>,
        run: Run<S>,
        context: &Context,
    ) -> Result<Change, HandlerError> {
        let mut timeouts = Timeouts::default();
        let mut saga = match (stored, role) {
            (None, Role::Start) => S::default(),
            (None, Role::Continue) => return Err(not_started::<S>()),
            // Only an instance sets a timeout, so this one's has finished and been deleted.
            (None, Role::Timeout) | (Some(Stored { finished: true, .. }), _) => {
                return Ok(Change::Ignore(Ignored::Finished));
            }
            (Some(stored), _) => {
                timeouts.pending = state::decode(&stored.timeouts).map_err(hopeless::<S>)?;
                if role == Role::Timeout && !timeouts.arrive(context.envelope()) {
                    return Ok(Change::Ignore(Ignored::StaleTimeout));
                }
                state::decode(&stored.state).map_err(hopeless::<S>)?
            }
        };
        let mut step = Step::new();
        run(&mut saga, &mut step)?;
        Ok(Change::Save(self.carry_out(&saga, step, timeouts, id, context).map_err(hopeless::<S>)?))
    }

    /// Puts the step's messages and timeouts in the handler's outgoing buffer.
    fn carry_out(&self, saga: &S, step: Step, mut timeouts: Timeouts, id: &str, context: &Context) -> Result<Saved> {
        let complete = step.is_complete();
        for effect in step.messages {
            effect.message.emit(context, effect.options)?;
        }
        for timer in step.timers {
            if !self.timeouts.contains(&timer.ty) {
                let problem = format!("a step used `{}` as a timeout; add it with `on_timeout`", timer.type_name);
                return Err(Error::new(ErrorKind::InvalidConfiguration, problem));
            }
            if !complete {
                timeouts.apply(timer, id, context)?;
            }
        }
        timeouts.cancel(|_| complete);
        Ok(Saved {
            state: state::encode(saga)?,
            timeouts: state::encode(&timeouts.pending)?,
            cancelled: timeouts.cancelled,
            keep_for: complete.then_some(self.retention),
        })
    }
}

pub(crate) fn checked(id: Option<String>) -> Result<String> {
    let problem = match id {
        Some(id) if (1..=LONGEST_ID).contains(&id.len()) && !id.contains(char::is_control) => return Ok(id),
        Some(_) => format!("a correlation value must have 1 to {LONGEST_ID} bytes and no control characters"),
        None => "this message is one of its timeouts, but no step set it; use `set_timeout`, not `publish`".to_owned(),
    };
    Err(Error::new(ErrorKind::InvalidEnvelope, problem))
}

pub(crate) fn in_saga<S: Saga>(error: Error) -> Error {
    error.context(format_args!("saga `{}`", S::NAME))
}

fn hopeless<S: Saga>(error: Error) -> HandlerError {
    Failure::permanent(in_saga::<S>(error)).into()
}

fn not_started<S: Saga>() -> HandlerError {
    let problem = "this message came before the start of its instance, or after that was finished and deleted; \
                   redrive it once the starting message has been handled";
    format!("saga `{}`: {problem}", S::NAME).into()
}
