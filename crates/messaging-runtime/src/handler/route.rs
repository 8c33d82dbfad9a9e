//! One attempt at one message, from the checks before the handlers to the decision after them.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use messaging_core::{Envelope, Error, ErrorKind, Failure, FailureKind, HandlerError, Subscriber, Topic, scrub};
use messaging_ports::{Body, Cause, DeadReason};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Bound;
use super::registration::Undecodable;
use crate::backoff::LONGEST_WAIT;
use crate::driver::{Consumer, Decision, Job};
use crate::middleware::{Erased, Next, PublishMiddleware};
use crate::options::Settings;
use crate::striped::{Local, Striped};
use crate::telemetry::{self, ProcessMeters};
use crate::{Bus, Delivery, Mode, Scope};

/// Conflicts are repeated without end, so from this many on they are logged, ever more rarely.
const MANY_CONFLICTS: u32 = 8;

/// A subscription, ready to run.
pub(crate) struct Plan {
    pub(crate) subscriber: Subscriber,
    pub(crate) mode: Mode,
    pub(crate) bus: Bus,
    pub(crate) stopping: CancellationToken,
    pub(crate) settings: Settings,
    pub(crate) handlers: Vec<Bound>,
    pub(crate) middleware: Vec<Arc<dyn Erased>>,
    pub(crate) publish_middleware: Vec<Box<dyn PublishMiddleware>>,
    pub(crate) ignore_other_types: bool,
    pub(crate) paused: AtomicBool,
    /// Holds handlers to the concurrency where the number of workers does not: with several topics, or batches.
    pub(crate) calls: Option<Arc<Semaphore>>,
}

/// A subscription on one of its topics.
pub(crate) struct Route {
    pub(crate) topic: Topic,
    pub(crate) plan: Arc<Plan>,
    /// What a handler last said was unavailable.
    pub(crate) outage: Mutex<String>,
    meters: ProcessMeters,
}

impl Consumer for Striped<Local<Route>> {
    fn consume(&self, job: &Job) -> impl Future<Output = Decision> {
        self.get().consume(job)
    }
}

impl Local<Route> {
    async fn consume(&self, job: &Job) -> Decision {
        let decision = match self.screen(job) {
            Ok(envelope) => {
                let delivery = Arc::new(Delivery::new(self.clone(), envelope.clone(), job));
                let span = telemetry::process_span(&delivery);
                let timer = self.meters.start();
                let result = {
                    // Pinned here, so that each wrapper moves a pointer and not the whole attempt.
                    let attempt = pin!(self.attempt(&delivery));
                    let work = Scope::of(delivery.clone()).run(guarded(attempt));
                    if span.is_disabled() { work.await } else { work.instrument(span.clone()).await }
                };
                self.meters.finish(timer, &span, result.as_ref().err());
                result.map_or_else(|error| span.in_scope(|| self.judge(job, &delivery, &error)), |()| Decision::Ack)
            }
            Err(decision) => decision,
        };
        if let Decision::Dead(reason) = &decision {
            Box::pin(self.give_up(job, reason)).await;
        }
        self.meters.count(&decision);
        #[cfg(feature = "testing")]
        crate::testing::note_decision(self, job, &decision);
        decision
    }
}

impl Route {
    pub(crate) fn new(topic: Topic, plan: Arc<Plan>) -> Striped<Local<Self>> {
        let meters = ProcessMeters::new(plan.bus.transport().scheme(), &topic, &plan.subscriber);
        Local::striped(&Arc::new(Self { topic, plan, outage: Mutex::default(), meters }))
    }

    /// Decides about a message that must not reach the handlers.
    fn screen<'a>(&self, job: &'a Job) -> Result<&'a Envelope, Decision> {
        let dead = |cause, detail: &str| Err(Decision::Dead(DeadReason::new(cause, detail)));
        let plan = &self.plan;
        let envelope = match &job.body {
            Body::Envelope(envelope) => envelope,
            Body::Unreadable(unreadable) => return dead(Cause::Undecodable, &unreadable.reason),
        };
        if !plan.takes(envelope) {
            if plan.ignore_other_types {
                return Err(Decision::Ack);
            }
            let advice = "add a handler, or have the subscription ignore other types";
            return dead(Cause::UnknownType, &format!("no handler takes type `{}`: {advice}", envelope.ty()));
        }
        if plan.has_expired(envelope) {
            return dead(Cause::Expired, "it was not handled before its expiry time");
        }
        // The count includes the crash that is written down ahead of this very attempt.
        let limit = plan.settings.crash_limit;
        if job.lease.history().solo_crashes > limit {
            return dead(Cause::Crashed, &format!("the process ended {limit} times while it ran this message alone"));
        }
        Ok(envelope)
    }

    async fn attempt(&self, delivery: &Arc<Delivery>) -> Result<(), HandlerError> {
        if self.plan.middleware.is_empty() {
            self.plan.call_handlers(delivery).await?;
        } else {
            Next::new(delivery).run().await?;
        }
        let outgoing = delivery.end();
        if !outgoing.is_empty() {
            Box::pin(self.plan.bus.store_outgoing(outgoing)).await?;
        }
        Ok(())
    }

    fn judge(&self, job: &Job, delivery: &Delivery, error: &HandlerError) -> Decision {
        delivery.end();
        let text = scrub(&error.to_string());
        if error.find::<Undecodable>().is_some() {
            return Decision::Dead(DeadReason::new(Cause::Undecodable, &text));
        }
        if self.plan.stopping.is_cancelled() {
            tracing::debug!(error = %text, "an attempt failed during shutdown, and does not count");
            return Decision::Postponed;
        }
        let (policy, attempt) = (self.plan.settings.retry, delivery.attempt());
        let (subscriber, topic, id) = (delivery.subscriber(), &self.topic, delivery.envelope().id());
        let delay = match error.kind() {
            FailureKind::Conflict => {
                let conflicts = job.conflicts.saturating_add(1);
                if conflicts >= MANY_CONFLICTS && conflicts.is_power_of_two() {
                    tracing::warn!(%subscriber, %topic, id, conflicts, error = %text, "a message keeps meeting conflicts");
                }
                return Decision::Conflict;
            }
            FailureKind::Unavailable => {
                tracing::warn!(%subscriber, %topic, error = %text, "something that the handler needs is unavailable");
                *self.outage.lock() = text;
                return Decision::Unavailable;
            }
            FailureKind::Retry if attempt < policy.attempts => policy.backoff().delay(attempt),
            FailureKind::RetryAfter(delay) if attempt < policy.attempts => delay.min(LONGEST_WAIT),
            _ => return Decision::Dead(DeadReason::new(Cause::Failed, &text)),
        };
        tracing::warn!(%subscriber, %topic, id, attempt, ?delay, error = %text, "an attempt failed, and is retried");
        Decision::Retry(delay)
    }

    async fn give_up(&self, job: &Job, reason: &DeadReason) {
        let Self { topic, plan, .. } = self;
        let envelope = job.body.envelope();
        let fate = if plan.mode == Mode::Broadcast { "is dropped" } else { "becomes a dead letter" };
        tracing::error!(
            subscriber = %plan.subscriber, %topic, id = envelope.map(Envelope::id), cause = %reason.cause(),
            error = reason.detail(), "a message {fate}"
        );
        // A mere observer of the topic must not answer for the responder.
        let responds = |request: &&Envelope| plan.handlers.iter().any(|one| !one.is_raw() && one.takes(request.ty()));
        if let Some(request) = envelope.filter(responds) {
            plan.bus.refuse_request(request, &plan.subscriber, reason).await;
        }
    }
}

impl Plan {
    pub(crate) fn takes(&self, envelope: &Envelope) -> bool {
        self.handlers.iter().any(|handler| handler.takes(envelope.ty()))
    }

    fn has_expired(&self, envelope: &Envelope) -> bool {
        envelope.expiry().is_some_and(|expiry| expiry <= self.bus.now())
    }

    pub(crate) async fn call_handlers(&self, delivery: &Arc<Delivery>) -> Result<(), HandlerError> {
        let mut begun = false;
        for handler in &self.handlers {
            if self.handlers.len() > 1 && !handler.takes(delivery.envelope().ty()) {
                continue;
            }
            let _call = match &self.calls {
                Some(calls) if handler.batch_size.is_none() => {
                    Some(self.stopping.run_until_cancelled(calls.acquire()).await.ok_or_else(stopped)?)
                }
                _ => None,
            };
            // Middleware or the wait for a turn may have taken long. The driver looks at such a message again.
            let late = || self.paused.load(Ordering::Relaxed) || self.has_expired(delivery.envelope());
            if !std::mem::replace(&mut begun, true) && late() {
                return Err(Failure::conflict("the message was paused or expired while it waited").into());
            }
            if handler.batch_size.is_some() {
                (handler.call)(delivery).await?;
                continue;
            }
            within(self.settings.handler_timeout, (handler.call)(delivery), || delivery.cancellation().cancel())
                .await?;
        }
        Ok(())
    }
}

/// Gives up on `work` after `limit`. The clock starts when it first waits, so a handler that never does pays nothing.
pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, HandlerError>>,
    on_timeout: impl FnOnce(),
) -> Result<T, HandlerError> {
    let mut work = pin!(work);
    if let Poll::Ready(result) = futures::poll!(&mut work) {
        return result;
    }
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        on_timeout();
        let problem =
            format!("the handler did not finish within {limit:?}; raise `handler_timeout` if it needs longer");
        Err(Error::new(ErrorKind::HandlerTimeout, problem).into())
    })
}

/// Turns a panic into a failed attempt.
pub(crate) fn guarded<T>(
    work: impl Future<Output = Result<T, HandlerError>>,
) -> impl Future<Output = Result<T, HandlerError>> {
    AssertUnwindSafe(work).catch_unwind().map(|outcome| {
        outcome.unwrap_or_else(|panic| {
            Err(Error::new(ErrorKind::HandlerPanicked, format!("the handler panicked: {}", panic_text(&*panic))).into())
        })
    })
}

pub(crate) fn stopped() -> HandlerError {
    Failure::unavailable("the runtime is shutting down").into()
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied();
    text.or_else(|| panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("it gave no message")
}
