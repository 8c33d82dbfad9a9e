//! Where instances are kept. A store locks, writes and commits, and decides nothing.

mod clean;
mod memory;
mod sql;
pub(crate) mod table;

use std::time::Duration;

use async_trait::async_trait;
use messaging_core::{HandlerError, Result};
use messaging_ports::ScheduleToken;
use messaging_runtime::Delivery;
use messaging_runtime::extend::Registration;

pub(crate) use self::memory::MemoryStore;
pub(crate) use self::sql::SqlStore;

#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) saga: &'static str,
    pub(crate) id: &'a str,
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) state: Vec<u8>,
    pub(crate) timeouts: Vec<u8>,
    pub(crate) finished: bool,
}

pub(crate) enum Change {
    Save(Saved),
    Ignore(Ignored),
}

pub(crate) struct Saved {
    pub(crate) state: String,
    pub(crate) timeouts: String,
    pub(crate) cancelled: Vec<ScheduleToken>,
    /// Set if the instance has finished.
    pub(crate) keep_for: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) enum Ignored {
    Finished,
    StaleTimeout,
}

impl Ignored {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::StaleTimeout => "stale_timeout",
        }
    }
}

pub(crate) type Decide<'a> = Box<dyn FnOnce(Option<Stored>) -> Result<Change, HandlerError> + Send + 'a>;

#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Unless `delivery` was handled before, calls `decide` while it has the instance to itself, then stores the change
    /// with the delivery's mark and outgoing buffer. Of calls that find it missing, one makes it and the others conflict.
    async fn update(
        &self,
        delivery: &Delivery,
        key: Key<'_>,
        decide: Decide<'_>,
    ) -> Result<Option<Ignored>, HandlerError>;

    async fn read(&self, key: Key<'_>) -> Result<Option<Stored>>;

    /// Gives one of a saga's handlers the limits and tasks that this store needs.
    fn adopt(&self, handler: Registration<()>, saga: &'static str, retention: Duration) -> Registration<()>;
}
