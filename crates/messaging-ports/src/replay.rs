use async_trait::async_trait;
use futures::stream::BoxStream;
use messaging_core::{Envelope, Timestamp, Topic};

use crate::Fault;

/// Past messages of a topic. It may be dropped at any point.
pub type ReplayStream = BoxStream<'static, Result<Envelope, Fault>>;

/// Reading a topic's history.
#[async_trait]
pub trait Replay: Send + Sync {
    /// Streams what was published to `topic` at or after `since` and is still retained, up to about the time of this
    /// call, each key in order and in bounded memory. It disturbs no subscriber, and leaves out what was sent to a
    /// single queue or is not yet due. It changes nothing, so it may be dropped.
    async fn read(&self, topic: &Topic, since: Timestamp) -> Result<ReplayStream, Fault>;
}
