//! Keeps librdkafka's blocking calls, and its blocking destructors, off the async runtime.

use std::ops::Deref;
use std::thread;

use messaging_ports::Fault;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|error| Fault::in_doubt(format!("a call to the Kafka client did not finish: {error}")))?
}

/// A client that is dropped on a thread of its own. `tracker` counts it until that is over.
pub(crate) struct Background<T: Send + 'static>(Option<(T, TaskTrackerToken)>);

impl<T: Send + 'static> Background<T> {
    pub(crate) fn new(client: T, tracker: &TaskTracker) -> Self {
        Self(Some((client, tracker.token())))
    }

    /// For a thread that may block, which drops the token after the client.
    pub(crate) fn into_parts(mut self) -> (T, TaskTrackerToken) {
        self.0.take().unwrap_or_else(|| unreachable!("the client is taken only at the end"))
    }
}

impl<T: Send + 'static> Deref for Background<T> {
    type Target = T;

    fn deref(&self) -> &T {
        match &self.0 {
            Some((client, _)) => client,
            None => unreachable!("the client is taken only at the end"),
        }
    }
}

impl<T: Send + 'static> Drop for Background<T> {
    fn drop(&mut self) {
        let Some(client) = self.0.take() else { return };
        // If there is no thread to be had, it is dropped here after all.
        let _ = thread::Builder::new().name("kafka-close".into()).spawn(move || drop(client));
    }
}
