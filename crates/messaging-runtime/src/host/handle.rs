use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use messaging_core::{Error, ErrorKind, Identity, Result, Subscriber, Topic};

use super::{Health, Host};
use crate::Mode;

/// Watches and steers a [`Runtime`](crate::Runtime). Clones are cheap.
#[derive(Clone)]
pub struct RuntimeHandle(pub(crate) Arc<Host>);

/// One subscription of a runtime.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct SubscriptionInfo {
    /// The service and the subscription's name.
    pub subscriber: Subscriber,
    /// Whether it competes or is a broadcast.
    pub mode: Mode,
    /// The topics that it reads.
    pub topics: Vec<Topic>,
    /// The types that its handlers name, aliases included.
    pub types: Vec<Identity>,
    /// How many handler calls it runs at once.
    pub concurrency: usize,
}

impl RuntimeHandle {
    /// How the transport, each subscription and each task stand. It does no I/O.
    pub fn health(&self) -> Health {
        Health::of(&self.0)
    }

    /// The subscriptions, in the order added.
    pub fn subscriptions(&self) -> impl Iterator<Item = &SubscriptionInfo> {
        self.0.subscriptions.iter().map(|hosted| &hosted.info)
    }

    /// Starts no more messages of the subscription with this name, on this instance. Those that are running finish, and
    /// other instances take over the rest.
    pub fn pause(&self, subscription: &str) -> Result<()> {
        self.set_paused(subscription, true)
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self, subscription: &str) -> Result<()> {
        self.set_paused(subscription, false)
    }

    fn set_paused(&self, name: &str, paused: bool) -> Result<()> {
        let mut subscriptions = self.0.subscriptions.iter();
        let hosted = subscriptions.find(|hosted| hosted.info.subscriber.subscription() == name).ok_or_else(|| {
            let known: Vec<_> = self.subscriptions().map(|info| info.subscriber.subscription()).collect();
            Error::new(ErrorKind::InvalidName, format!("no subscription is named {name:?}; there are {known:?}"))
        })?;
        for driver in &hosted.drivers {
            driver.consumer.get().plan.paused.store(paused, Ordering::Relaxed);
            driver.set_paused(paused);
        }
        Ok(())
    }
}

impl fmt::Debug for RuntimeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.subscriptions().map(|info| &info.subscriber)).finish()
    }
}
