//! For the cases that put the real runtime on top of the transport.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::{Contract, Envelope, Failure, HandlerError, Message};
use messaging_runtime::{Bus, BusOptions, Context, RetryPolicy, Runtime, RuntimeOptions, Subscription};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::finding::Checked;
use crate::lab::Lab;

#[derive(Deserialize, Message, Serialize)]
#[message(reply = Answer)]
pub(crate) struct Question {
    pub(crate) number: u32,
}

#[derive(Debug, Deserialize, Message, PartialEq, Serialize)]
pub(crate) struct Answer {
    pub(crate) doubled: u32,
}

/// Answers any question but 0.
pub(crate) async fn double(question: Question) -> Result<Answer, HandlerError> {
    if question.number == 0 {
        return Err("nothing to double".into());
    }
    Ok(Answer { doubled: 2 * question.number })
}

impl Lab {
    /// A bus on a connection of its own. Questions have a topic beside the lab's.
    pub(crate) async fn bus(&self) -> Checked<Bus> {
        let mut options = BusOptions::default();
        // A publish may have to outlast the restart of a server.
        options.publish_timeout = 4 * self.settings.patience;
        options.request_timeout = self.settings.patience;
        let questions = Contract::<Question>::new().topic(format!("{}.questions", self.topic));
        let builder = Bus::builder(self.service.as_str(), self.unstarted().await?);
        Ok(builder.options(options).message(questions).build().await?)
    }

    pub(crate) fn runtime_options(&self) -> RuntimeOptions {
        let mut options = RuntimeOptions::default();
        options.retry = RetryPolicy::attempts(3).delay(Duration::from_millis(50));
        options
    }

    pub(crate) async fn host(&self, subscription: Subscription) -> Checked<Runtime> {
        self.host_with(self.runtime_options(), subscription).await
    }

    pub(crate) async fn host_with(&self, options: RuntimeOptions, subscription: Subscription) -> Checked<Runtime> {
        Ok(Runtime::builder(&self.bus().await?).options(options).subscription(subscription).build().await?)
    }
}

/// One call of a handler.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) envelope: Envelope,
    pub(crate) attempt: u32,
}

impl Call {
    pub(crate) fn id(&self) -> &str {
        self.envelope.id()
    }
}

/// What the handlers of one case have done, over all instances.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    started: Arc<Mutex<Vec<Call>>>,
    succeeded: Arc<Mutex<Vec<Envelope>>>,
}

impl Journal {
    /// Subscription `a` on the lab's topic, whose calls are recorded here.
    pub(crate) fn subscription<Work>(
        &self,
        lab: &Lab,
        handler: impl Fn(Call, Context) -> Work + Send + Sync + 'static,
    ) -> Subscription
    where
        Work: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let journal = self.clone();
        Subscription::new("a").topic(lab.topic.as_str()).on(move |envelope: Envelope, context: Context| {
            let call = Call { envelope: envelope.clone(), attempt: context.attempt() };
            journal.started.lock().push(call.clone());
            let (work, succeeded) = (handler(call, context), journal.succeeded.clone());
            async move { work.await.map(|()| succeeded.lock().push(envelope)) }
        })
    }

    /// The attempt number of each call for one message.
    pub(crate) fn attempts(&self, id: &str) -> Vec<u32> {
        self.started.lock().iter().filter(|call| call.id() == id).map(|call| call.attempt).collect()
    }

    pub(crate) async fn await_calls(&self, lab: &Lab, id: &str, count: usize) -> Checked<Vec<u32>> {
        let expected = format!("the handler is called {count} times for {id}");
        lab.eventually(&expected, async || Ok(self.attempts(id)), |calls| calls.len() >= count).await
    }

    /// Waits until all of `ids` have succeeded, and returns the first success of each message, in order.
    pub(crate) async fn await_successes(&self, lab: &Lab, ids: &[impl AsRef<str>]) -> Checked<Vec<Envelope>> {
        let missing = async || {
            let succeeded = self.succeeded.lock();
            let done: HashSet<_> = succeeded.iter().map(Envelope::id).collect();
            Ok(ids.iter().map(AsRef::as_ref).filter(|id| !done.contains(*id)).collect::<Vec<_>>())
        };
        lab.eventually("no message is left unhandled", missing, Vec::is_empty).await?;
        let (mut firsts, mut seen) = (self.succeeded.lock().clone(), HashSet::new());
        firsts.retain(|envelope| seen.insert(envelope.id().to_owned()));
        Ok(firsts)
    }
}

pub(crate) fn retryable(why: &'static str) -> Failure {
    Failure::new(messaging_core::FailureKind::Retry, why)
}
