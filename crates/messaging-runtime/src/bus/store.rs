//! From a draft to a stored message: checks, middleware, and trying again through an outage.

use std::slice;
use std::time::Duration;

use messaging_core::{Destination, Error, ErrorKind, Failure, HandlerError, Result};
use messaging_ports::{Capability, Fault, FaultKind, Outgoing};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use super::Bus;
use super::outlet::{Outlet, Size, Submitted, WRITE, Written};
use crate::backoff::{LONGEST_WAIT, RECONNECT};
use crate::driver::share_thread;
use crate::extend::Prepared;
use crate::middleware::PublishMiddleware;
use crate::striped::Local;
use crate::{Scope, telemetry};

impl Bus {
    pub(crate) fn prepare(&self, mut draft: Prepared, scope: &Scope) -> Result<Prepared> {
        let Prepared { to, message: Outgoing { envelope, .. } } = &mut draft;
        scope.fill(envelope)?;
        telemetry::pass_trace_on(self.transport().scheme(), to, envelope, scope);
        for middleware in self.middleware_in(scope) {
            middleware.before(to, envelope)?;
        }
        let capabilities = self.0.capabilities;
        envelope.check_limits(capabilities.max_message_bytes()).map_err(|error| cannot_send(to, error))?;
        if !capabilities.has(Capability::KeyOrder) && envelope.key().is_some() && to.topic().is_some() {
            let problem = format!("the {} transport cannot keep order; leave out the key", self.transport().scheme());
            return Err(cannot_send(to, Error::new(ErrorKind::Unsupported, problem)));
        }
        Ok(draft)
    }

    /// The bus's middleware, then that of the subscription whose handler is running.
    fn middleware_in<'a>(&'a self, scope: &'a Scope) -> impl DoubleEndedIterator<Item = &'a dyn PublishMiddleware> {
        let own = scope.delivery().map_or(&[][..], |delivery| &delivery.route().plan.publish_middleware);
        self.0.middleware.iter().chain(own).map(Box::as_ref)
    }

    pub(crate) fn report_stored<'a>(
        &self,
        messages: impl IntoIterator<Item = (&'a Destination, &'a Outgoing, &'a Result<()>)>,
    ) {
        let scope = Scope::current();
        for (to, message, result) in messages {
            self.middleware_in(&scope).rev().for_each(|middleware| middleware.after(to, &message.envelope, result));
            #[cfg(feature = "testing")]
            if let (Some(journal), Ok(())) = (self.journal(), result) {
                journal.note_stored(to, message);
            }
        }
    }

    /// Stores one message, trying for as long as `patience`, or without end.
    pub(crate) async fn store_one(&self, prepared: Prepared, patience: Option<Duration>) -> Result<()> {
        let Prepared { to, message } = prepared;
        self.check_due(&to, &message)?;
        self.store_batch(&self.0.outlets.get(&to), vec![message], patience).await.pop().unwrap_or(Ok(()))
    }

    /// Stores those that could be prepared, and gives every result in its place.
    pub(super) async fn store_many(&self, prepared: Vec<Result<Prepared>>) -> Vec<Result<()>> {
        let mut results = Vec::with_capacity(prepared.len());
        let mut accepted = Vec::with_capacity(prepared.len());
        for one in prepared {
            results.push(one.map(|one| accepted.push(one)));
        }
        let mut open = results.iter_mut().filter(|result| result.is_ok());
        let mut outage: Option<Error> = None;
        for (to, batch) in into_batches(accepted) {
            let stored = match &outage {
                // Sending these could put them ahead of an earlier message of their key.
                Some(error) => self.give_up_on(&to, &batch, error),
                None => self.store_batch(&self.0.outlets.get(&to), batch, Some(self.options().publish_timeout)).await,
            };
            for (result, place) in stored.into_iter().zip(&mut open) {
                outage = outage.or_else(|| result.as_ref().err().filter(|error| error.kind().is_outage()).cloned());
                *place = result;
            }
        }
        results
    }

    fn give_up_on(&self, to: &Destination, batch: &[Outgoing], outage: &Error) -> Vec<Result<()>> {
        let kind = if outage.kind() == ErrorKind::InDoubt { ErrorKind::Unavailable } else { outage.kind() };
        let result = Err(Error::new(kind, format!("not sent, after an earlier message failed: {}", outage.message())));
        self.report_stored(batch.iter().map(|message| (to, message, &result)));
        vec![result; batch.len()]
    }

    /// Stores messages for any destinations, and stops at the first batch with a failure. The error comes with whether
    /// any message was stored.
    pub(super) async fn store_in_order(
        &self,
        messages: Vec<Prepared>,
        patience: Option<Duration>,
    ) -> Result<(), (Error, bool)> {
        messages.iter().try_for_each(|one| self.check_due(&one.to, &one.message)).map_err(|error| (error, false))?;
        let mut some_stored = false;
        for (to, batch) in into_batches(messages) {
            let results = self.store_batch(&self.0.outlets.get(&to), batch, patience).await;
            some_stored |= results.iter().any(Result::is_ok);
            results.into_iter().collect::<Result<()>>().map_err(|error| (error, some_stored))?;
        }
        Ok(())
    }

    /// Stores a handler's buffer, for as long as it takes.
    pub(crate) async fn store_outgoing(&self, mut messages: Vec<Prepared>) -> Result<(), HandlerError> {
        // A send is what may be refused, so it goes before anything else is out, unless it has an order to keep.
        let published: foldhash::HashSet<_> = messages
            .iter()
            .filter_map(|one| if let Destination::Topic(topic) = &one.to { Some(topic.clone()) } else { None })
            .collect();
        messages.sort_by_key(|one| match &one.to {
            Destination::Queue(topic, _) if !published.contains(topic) => 0,
            Destination::Reply(_) => 2,
            _ => 1,
        });
        self.store_in_order(messages, None).await.map_err(|(error, some_stored)| {
            if !some_stored || error.kind().is_outage() {
                return error.into();
            }
            // Each retry would send the first part again under new ids, which no inbox could tell from new messages.
            Failure::permanent(error.context("only a part of what the handler published was sent")).into()
        })
    }

    fn check_due(&self, to: &Destination, message: &Outgoing) -> Result<()> {
        if message.due.is_some() && !self.0.capabilities.has(Capability::NativeSchedule) {
            return Err(cannot_send(to, self.cannot_schedule()));
        }
        Ok(())
    }

    async fn store_batch(
        &self,
        outlet: &Local<Outlet>,
        batch: Vec<Outgoing>,
        patience: Option<Duration>,
    ) -> Vec<Result<()>> {
        // With a transport that never waits, a publisher would keep its thread and starve the consumers.
        share_thread(batch.len()).await;
        let span = telemetry::send_span(self.transport().scheme(), &outlet.to, &batch);
        let timer = outlet.meters.start();
        let kept = self.is_watched().then(|| batch.clone());
        let count = batch.len();
        let results = match outlet.submit(batch).await {
            Submitted::Written((_, receipts)) if receipts.iter().all(Result::is_ok) => vec![Ok(()); count],
            first => Box::pin(see_through(outlet, first, count, patience).instrument(span.clone())).await,
        };
        outlet.meters.finish(timer, &span, &results);
        if let Some(batch) = kept {
            self.report_stored(batch.iter().zip(&results).map(|(message, result)| (&outlet.to, message, result)));
        }
        results
    }

    fn is_watched(&self) -> bool {
        #[cfg(feature = "testing")]
        if self.journal().is_some() {
            return true;
        }
        self.middleware_in(&Scope::current()).next().is_some()
    }
}

/// Waits for a batch, and sends again what may yet succeed, in the same order.
async fn see_through(
    outlet: &Local<Outlet>,
    first: Submitted,
    count: usize,
    patience: Option<Duration>,
) -> Vec<Result<()>> {
    let mut began = Instant::now();
    let deadline = began + patience.unwrap_or(LONGEST_WAIT);
    let mut results = vec![Ok(()); count];
    let mut places: Vec<usize> = (0..count).collect();
    let mut submitted = first;
    for failures in 1.. {
        let written: Option<Written> = match submitted {
            Submitted::Written(written) => Some(written),
            Submitted::Pending(written) => timeout_at(deadline, outlet.receive(written)).await.ok().flatten(),
        };
        let Some((messages, receipts)) = written else {
            let silence = Fault::in_doubt("the transport did not answer in time, and may yet store the message");
            places.iter().for_each(|&place| results[place] = Err(cannot_send(&outlet.to, silence.error().clone())));
            break;
        };
        let mut again = Vec::new();
        for ((place, message), receipt) in std::mem::take(&mut places).into_iter().zip(messages).zip(receipts) {
            if receipt.as_ref().is_err_and(|fault| !fault.is_permanent()) {
                places.push(place);
                again.push(message);
            }
            let doubted = results[place].as_ref().is_err_and(|error| error.kind() == ErrorKind::InDoubt);
            results[place] = receipt.map_err(|fault| error_of(&outlet.to, fault, doubted));
        }
        // A try that could not end in time would only turn a clear failure into a doubt.
        let delay = RECONNECT.delay(failures);
        if again.is_empty() || Instant::now() + delay + began.elapsed() >= deadline {
            break;
        }
        if let (1, Err(error)) = (failures, &results[places[0]]) {
            tracing::warn!(%error, "a publish failed, and is repeated");
        }
        sleep(delay).await;
        began = Instant::now();
        submitted = outlet.submit(again).await;
    }
    results
}

/// Once a try was in doubt, a later failure does not mean that the message is not stored.
fn error_of(to: &Destination, fault: Fault, doubted: bool) -> Error {
    let in_doubt = doubted || fault.kind() == FaultKind::InDoubt;
    match Error::from(fault) {
        error if in_doubt && error.kind() != ErrorKind::InDoubt => {
            cannot_send(to, Error::new(ErrorKind::InDoubt, error.message()).with_source(error))
        }
        error => cannot_send(to, error),
    }
}

fn cannot_send(to: &Destination, error: Error) -> Error {
    error.context(format_args!("cannot send to {to}"))
}

/// Cuts messages into runs for one destination that fit a write.
fn into_batches(messages: Vec<Prepared>) -> Vec<(Destination, Vec<Outgoing>)> {
    let mut batches: Vec<(Destination, Vec<Outgoing>)> = Vec::new();
    let mut size = Size::default();
    for Prepared { to, message } in messages {
        let own = Size::of(slice::from_ref(&message));
        size = size.plus(own);
        match batches.last_mut() {
            Some((last, batch)) if *last == to && !size.exceeds(WRITE) => batch.push(message),
            _ => {
                batches.push((to, vec![message]));
                size = own;
            }
        }
    }
    batches
}
