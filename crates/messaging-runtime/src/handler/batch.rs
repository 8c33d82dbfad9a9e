//! Each message of a batch is an ordinary attempt that waits for a shared call, so that retries, key order and
//! middleware need no second implementation.

use std::sync::Arc;
use std::time::Duration;

use messaging_core::{Failure, FailureKind, HandlerError, Message, scrub};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::coop::unconstrained;

use super::registration::{answer, bind_typed};
use super::route::{guarded, stopped, within};
use super::{Bound, Registration};
use crate::backoff::LONGEST_WAIT;
use crate::options::check_count;
use crate::striped::Local;
use crate::{Context, Delivery, Scope};

/// Makes a handler that takes up to `size` messages in one call, and waits up to `wait` for that many.
///
/// A batch holds at most one message of each key. If a call fails as a whole and names no delay, each message is tried
/// again alone with no attempt spent, so that one cannot take the others along to the dead letters. Retries run alone
/// too. The subscription's concurrency counts calls. Each message has its own context, and what is published through
/// that follows that message's result.
///
/// ```
/// # use std::time::Duration;
/// # use messaging_runtime::{Context, Message, Subscription, batch};
/// # #[derive(serde::Serialize, serde::Deserialize, Message)]
/// # struct Reading { celsius: f64 }
/// async fn store(readings: Vec<(Reading, Context)>) -> Vec<Result<(), &'static str>> {
///     readings.iter().map(|(reading, _)| if reading.celsius < -273.15 { Err("too cold") } else { Ok(()) }).collect()
/// }
///
/// let subscription = Subscription::new("readings").on(batch(500, Duration::from_millis(20), store));
/// ```
pub fn batch<S, M, F, Fut>(size: usize, wait: Duration, handler: F) -> Registration<S>
where
    S: Send + Sync + 'static,
    M: Message,
    F: Fn(Vec<(M, Context<S>)>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output: BatchOutcome<M::Reply>> + Send + 'static,
{
    Registration::new(move |binding, state| {
        check_count("batch size", size)?;
        let collector = Arc::new(Collector {
            size,
            wait: wait.min(LONGEST_WAIT),
            handler,
            calls: binding.calls.clone(),
            timeout: binding.timeout,
            open: Mutex::new(None),
        });
        let run = move |message, delivery: &Arc<Delivery>, state: &Local<S>| {
            collector.clone().join(message, Context::new(delivery.clone(), state.clone()))
        };
        Ok(Bound { batch_size: Some(size), ..bind_typed(binding, state, run, answer)? })
    })
    .identified_by::<F>()
}

/// What a [`batch`] handler returns: a `Vec` with a result for each message in order, one `Result<(), E>` for them
/// all, or a `Result` around such a `Vec`.
pub trait BatchOutcome<Reply>: sealed::Sealed {
    /// A result for each of `messages` messages, or the error that befell them all.
    #[doc(hidden)]
    fn into_results(self, messages: usize) -> Result<Vec<Result<Reply, HandlerError>>, HandlerError>;
}

mod sealed {
    pub trait Sealed {}
    impl<T> Sealed for Vec<T> {}
    impl<T, E> Sealed for Result<T, E> {}
}

impl<Reply, E: Into<HandlerError>> BatchOutcome<Reply> for Vec<Result<Reply, E>> {
    fn into_results(self, messages: usize) -> Result<Vec<Result<Reply, HandlerError>>, HandlerError> {
        if self.len() != messages {
            let results = self.len();
            return Err(format!("the batch handler returned {results} results for {messages} messages").into());
        }
        Ok(self.into_iter().map(|result| result.map_err(Into::into)).collect())
    }
}

impl<E: Into<HandlerError>> BatchOutcome<()> for Result<(), E> {
    fn into_results(self, messages: usize) -> Result<Vec<Result<(), HandlerError>>, HandlerError> {
        self.map_err(Into::into)?;
        Ok((0..messages).map(|_| Ok(())).collect())
    }
}

impl<Reply, Each: Into<HandlerError>, All: Into<HandlerError>> BatchOutcome<Reply>
    for Result<Vec<Result<Reply, Each>>, All>
{
    fn into_results(self, messages: usize) -> Result<Vec<Result<Reply, HandlerError>>, HandlerError> {
        self.map_err(Into::into)?.into_results(messages)
    }
}

struct Member<M: Message, S> {
    item: (M, Context<S>),
    result: oneshot::Sender<Result<M::Reply, HandlerError>>,
}

struct Gathering<M: Message, S> {
    /// `None` once the leader has taken them, or has gone.
    members: Mutex<Option<Vec<Member<M, S>>>>,
    hurry: Notify,
}

struct Collector<M: Message, S, F> {
    size: usize,
    wait: Duration,
    handler: F,
    calls: Arc<Semaphore>,
    timeout: Duration,
    open: Mutex<Option<Arc<Gathering<M, S>>>>,
}

/// Lets the other members go if the leader is dropped before it makes the call.
struct Lead<M: Message, S>(Arc<Gathering<M, S>>);

impl<M: Message, S> Drop for Lead<M, S> {
    fn drop(&mut self) {
        self.0.members.lock().take();
    }
}

impl<M, S, F, Fut> Collector<M, S, F>
where
    M: Message,
    F: Fn(Vec<(M, Context<S>)>) -> Fut,
    Fut: Future<Output: BatchOutcome<M::Reply>>,
{
    async fn join(self: Arc<Self>, message: M, context: Context<S>) -> Result<M::Reply, HandlerError> {
        let (result, outcome) = oneshot::channel();
        let delivery = context.delivery().clone();
        if let Some(lead) = self.enter(Member { item: (message, context), result }, &delivery) {
            self.gather(&lead.0, &delivery).await;
            let stopping = &delivery.route().plan.stopping;
            let _call = match self.calls.try_acquire() {
                Ok(call) => Ok(call),
                Err(_) => stopping.run_until_cancelled(self.calls.acquire()).await.ok_or_else(stopped)?,
            };
            let members = lead.0.members.lock().take().unwrap_or_default();
            // The call belongs to no single message, so the leader's tenant must not colour it.
            Scope::new().run(self.call(members)).await;
        }
        // The members share a task, whose budget would otherwise run out part of the way through them.
        unconstrained(outcome)
            .await
            .unwrap_or_else(|_| Err(Failure::conflict("the batch lost its first message").into()))
    }

    /// Joins the open batch, or returns the lead of a new one.
    fn enter(&self, member: Member<M, S>, delivery: &Delivery) -> Option<Lead<M, S>> {
        let alone = delivery.is_troubled() || self.size == 1;
        let mut open = self.open.lock();
        if !alone
            && let Some(gathering) = &*open
            && let Some(members) = gathering.members.lock().as_mut().filter(|members| members.len() < self.size)
        {
            members.push(member);
            if members.len() == self.size || delivery.is_urgent() {
                gathering.hurry.notify_one();
            }
            return None;
        }
        let gathering = Arc::new(Gathering { members: Mutex::new(Some(vec![member])), hurry: Notify::new() });
        if alone || delivery.is_urgent() {
            gathering.hurry.notify_one();
        }
        if !alone {
            *open = Some(gathering.clone());
        }
        Some(Lead(gathering))
    }

    async fn gather(&self, gathering: &Gathering<M, S>, leader: &Delivery) {
        tokio::select! {
            () = gathering.hurry.notified() => {}
            () = tokio::time::sleep(self.wait) => {}
            () = leader.cancellation().cancelled() => {}
        }
        // Messages that are ready now are only a few task switches away.
        let count = || gathering.members.lock().as_ref().map_or(0, Vec::len);
        let mut seen = 0;
        while seen < count() && count() < self.size {
            seen = count();
            tokio::task::yield_now().await;
        }
    }

    async fn call(&self, members: Vec<Member<M, S>>) {
        let (items, senders): (Vec<_>, Vec<_>) = members.into_iter().map(|member| (member.item, member.result)).unzip();
        let count = items.len();
        let deliveries: Vec<_> = items.iter().map(|(_, context)| context.delivery().clone()).collect();
        let cancel = || deliveries.iter().for_each(|delivery| delivery.cancellation().cancel());
        let call = guarded(async { (self.handler)(items).await.into_results(count) });
        match within(self.timeout, call, cancel).await {
            Ok(results) => senders.into_iter().zip(results).for_each(|(sender, result)| _ = sender.send(result)),
            Err(error) => {
                let (kind, text) = (shared_kind(&error, count), error.to_string());
                senders.into_iter().for_each(|sender| _ = sender.send(Err(Failure::new(kind, text.clone()).into())));
            }
        }
    }
}

/// What the failure of a whole call means for each of its messages. Only alone can one be to blame.
fn shared_kind(error: &HandlerError, messages: usize) -> FailureKind {
    match error.kind() {
        FailureKind::Retry | FailureKind::Permanent if messages > 1 => {
            tracing::warn!(
                messages,
                error = scrub(&error.to_string()),
                "a batch failed, so each message is tried alone"
            );
            FailureKind::Conflict
        }
        kind => kind,
    }
}
