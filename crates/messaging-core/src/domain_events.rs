use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use crate::{Envelope, Message, Registry, Result, Source, Topic};

/// The events that an aggregate has recorded and that are not yet dispatched.
#[derive(Clone, Default)]
pub struct DomainEvents(Vec<(Timestamp, Arc<dyn Recorded>)>);

trait Recorded: Send + Sync {
    fn encode(&self, registry: &Registry, time: Timestamp) -> Result<(Topic, Envelope)>;
}

impl<M: Message> Recorded for M {
    fn encode(&self, registry: &Registry, time: Timestamp) -> Result<(Topic, Envelope)> {
        let ty = registry.registered::<M>()?;
        Ok((ty.topic().clone(), ty.encode_at(self, &Source::from(ty.topic()), time)?))
    }
}

impl DomainEvents {
    /// An empty buffer.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Notes that `event` has happened now.
    pub fn record(&mut self, event: impl Message) {
        self.0.push((Timestamp::now(), Arc::new(event)));
    }

    /// How many events are waiting.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether no event is waiting.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the events, once they are dispatched.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The events in order, each with a new id, the source `/{topic}` and the time at which it was recorded.
    ///
    /// Fails as a whole with [`UnregisteredEvent`](crate::ErrorKind::UnregisteredEvent) if a type was not given to
    /// the registry's builder. The buffer is left as it is.
    pub fn envelopes(&self, registry: &Registry) -> Result<Vec<(Topic, Envelope)>> {
        self.0.iter().map(|(time, event)| event.encode(registry, *time)).collect()
    }
}

impl fmt::Debug for DomainEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DomainEvents").field("len", &self.len()).finish_non_exhaustive()
    }
}
