//! The store for tests. It runs one step at a time, and has the transport in place of an outbox.

use std::collections::{HashMap, HashSet};
use std::slice;
use std::time::Duration;

use async_trait::async_trait;
use messaging_core::{Error, HandlerError, Result};
use messaging_runtime::extend::{self, Prepared, Registration};
use messaging_runtime::{Bus, Delivery};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Change, Decide, Ignored, Key, Store, Stored};

pub(crate) struct MemoryStore {
    bus: Bus,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Each with the end of its retention, if it has finished.
    instances: HashMap<(&'static str, String), (Stored, Option<Instant>)>,
    marks: HashSet<String>,
}

impl Contents {
    fn get(&self, key: Key<'_>) -> Option<Stored> {
        let (stored, expires) = self.instances.get(&(key.saga, key.id.to_owned()))?;
        expires.is_none_or(|expires| Instant::now() < expires).then(|| stored.clone())
    }
}

impl MemoryStore {
    pub(crate) fn new(bus: Bus) -> Self {
        Self { bus, contents: Mutex::default() }
    }

    async fn send(&self, prepared: &Prepared) -> Result<()> {
        let receipts = self.bus.transport().send(&prepared.to, slice::from_ref(&prepared.message)).await;
        let sent = receipts.into_iter().try_for_each(|receipt| receipt.map_err(Error::from));
        extend::report_stored(&self.bus, [prepared], &sent);
        sent
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn update(
        &self,
        delivery: &Delivery,
        key: Key<'_>,
        decide: Decide<'_>,
    ) -> Result<Option<Ignored>, HandlerError> {
        let (mut contents, mark) = (self.contents.lock().await, delivery.idempotency_key());
        if contents.marks.contains(&mark) {
            return Ok(None);
        }
        let earlier = extend::outgoing_len(delivery);
        let ignored = match decide(contents.get(key))? {
            Change::Ignore(reason) => Some(reason),
            Change::Save(saved) => {
                // Here and not after the handler, so that a refused message fails the step before it counts as done.
                for prepared in extend::take_outgoing(delivery, earlier) {
                    self.send(&prepared).await?;
                }
                for token in &saved.cancelled {
                    self.bus.cancel(token).await?;
                }
                let expires = saved.keep_for.map(|retention| Instant::now() + retention);
                let (state, timeouts) = (saved.state.into(), saved.timeouts.into());
                let stored = Stored { state, timeouts, finished: expires.is_some() };
                contents.instances.insert((key.saga, key.id.to_owned()), (stored, expires));
                None
            }
        };
        contents.marks.insert(mark);
        Ok(ignored)
    }

    async fn read(&self, key: Key<'_>) -> Result<Option<Stored>> {
        Ok(self.contents.lock().await.get(key))
    }

    fn adopt(&self, handler: Registration<()>, _: &'static str, _: Duration) -> Registration<()> {
        handler.exclusive("transactional")
    }
}
