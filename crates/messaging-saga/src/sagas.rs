use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use messaging_core::Result;
use messaging_outbox::{Database, Outbox};
use messaging_runtime::{Bus, RetryPolicy, Subscription};

use crate::engine::{Engine, checked, in_saga};
use crate::store::{Key, MemoryStore, SqlStore, Store};
use crate::{Definition, Saga, state};

/// About six minutes in all, so that a message outwaits a start that a killed host still holds.
const ATTEMPTS: u32 = 15;
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

/// Where sagas keep their instances. It is cheap to clone, and the same type for every database.
#[derive(Clone)]
pub struct Sagas(Arc<dyn Store>);

/// One instance of a saga, as last committed.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Instance<S> {
    /// Its state.
    pub state: S,
    /// Whether a step has completed it.
    pub finished: bool,
}

impl Sagas {
    /// Keeps them beside `outbox`'s tables, whose prefix, schema and `setup` apply. Some process must run its relay.
    pub async fn open<DB: Database>(outbox: &Outbox<DB>) -> Result<Self> {
        Ok(Self(Arc::new(SqlStore::open(outbox).await?)))
    }

    /// Keeps them in memory, for tests. Timeouts use the transport's scheduler, and so the test kit's clock.
    pub fn in_memory(bus: &Bus) -> Self {
        Self(Arc::new(MemoryStore::new(bus.clone())))
    }

    /// Makes the subscription that runs a saga, as in `sagas.subscription(Checkout::define())`. It is named
    /// [`Saga::NAME`].
    ///
    /// It has a retry policy of its own, since an early message waits for its start by being retried: 15 attempts,
    /// with delays from 100 ms to 1 minute.
    pub fn subscription<S: Saga, State: Send + Sync + 'static>(
        &self,
        definition: Definition<S>,
    ) -> Subscription<State> {
        let Definition { steps, timeouts, retention } = definition;
        let engine = Arc::new(Engine { store: self.0.clone(), timeouts, retention, saga: PhantomData });
        let retry = RetryPolicy::attempts(ATTEMPTS).delay(FIRST_DELAY).max_delay(LONGEST_DELAY);
        steps.into_iter().fold(Subscription::new(S::NAME).retry(retry), |subscription, register| {
            subscription.on(self.0.adopt(register(engine.clone()), S::NAME, retention).ignoring_state::<State>())
        })
    }

    /// The instance with this correlation value, unless it has not started or has been deleted.
    pub async fn find<S: Saga>(&self, id: impl Display) -> Result<Option<Instance<S>>> {
        let Ok(id) = checked(Some(id.to_string())) else { return Ok(None) };
        let stored = self.0.read(Key { saga: S::NAME, id: &id }).await;
        let decoded = stored.and_then(|stored| {
            stored.map(|one| Ok(Instance { state: state::decode(&one.state)?, finished: one.finished })).transpose()
        });
        decoded.map_err(in_saga::<S>)
    }
}

impl fmt::Debug for Sagas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sagas").finish_non_exhaustive()
    }
}
