//! What differs between the databases: connecting, hints, and the statements that are run for every batch.

mod session;
mod value;

use std::collections::HashMap;

use messaging_core::{Bytes, Error, ErrorKind};
use messaging_db::{ErrorClass, Setup};
use messaging_ports::{Budget, Fault, FaultKind, History, async_trait};

#[cfg(feature = "postgres")]
pub(crate) use self::session::PATIENCE;
pub(crate) use self::session::{Connection, Connections, Mode, Session};
pub(crate) use self::value::{Row, Value, micros, timestamp};
use crate::hub::Hub;
use crate::lanes::{LANES, Standing};
use crate::pack::Packed;
use crate::tables::append::Route;
use crate::tables::settle::{Settled, Settlement};

pub(crate) type Result<T> = std::result::Result<T, Fault>;

/// The most delivery rows that one claim takes. It uses a token for itself and one for each.
pub(crate) const ROWS_PER_CLAIM: i64 = 1024;

#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Connects, and migrates or checks the tables.
    async fn prepare(&self, setup: Setup) -> Result<()>;

    async fn session(&self, mode: Mode) -> Result<Session<'_>>;

    /// Stores segments in few steps, and sends `hint`. `false` means that the route needs more, and nothing was stored.
    async fn append_at_once(&self, route: &Route, packed: &Packed, hint: &str) -> Result<bool>;

    /// Writes a settlement of nothing but acknowledgements, in one step.
    async fn acknowledge_at_once(&self, settlement: &Settlement) -> Result<Settled>;

    /// Lends out rows. `None` means that the consumer is gone.
    async fn claim(&self, claim: &Claim) -> Result<Option<Claimed>>;

    /// The view `deadlines`, joined to these consumers' rows of the view `pulses`.
    async fn poll(&self, consumers: &[i64]) -> Result<Vec<Row>>;

    /// Passes other processes' hints to `hub` until it is dropped.
    async fn listen(&self, hub: &Hub);

    /// Refuses further sessions, and closes the idle connections.
    async fn close(&self);
}

/// A consumer's row and its queue's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Member {
    pub(crate) id: i64,
    pub(crate) queue: i64,
}

#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) member: Member,
    /// Greater than any that the consumer has used, so that a claim that arrives late is refused.
    pub(crate) token: i64,
    /// How many messages of each lane are out. A lane with a negative load is left alone.
    pub(crate) loads: [i64; LANES],
    pub(crate) budget: Budget,
}

#[derive(Debug)]
pub(crate) struct Claimed {
    pub(crate) standing: Standing,
    /// Whether it left work behind.
    pub(crate) more: bool,
    /// Each row with its segment's body.
    pub(crate) rows: Vec<(Span, Bytes)>,
}

impl Claimed {
    /// Takes rows of an id and a body. A segment that is missing leaves its body empty, and so unreadable.
    pub(crate) fn add_bodies(&mut self, read: Vec<Row>) -> Result<()> {
        let bodies = read.into_iter().map(|row| Ok((row.int(0)?, row.blob(1)?))).collect::<Result<HashMap<_, _>>>()?;
        for (span, body) in &mut self.rows {
            if let Some(read) = bodies.get(&span.segment) {
                body.clone_from(read);
            }
        }
        Ok(())
    }
}

/// A delivery row: messages that lie side by side in a segment and share a state.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Span {
    pub(crate) segment: i64,
    pub(crate) place: usize,
    pub(crate) messages: usize,
    pub(crate) lane: usize,
    pub(crate) weight: usize,
    pub(crate) largest: usize,
    pub(crate) stored: i64,
    pub(crate) history: History,
    /// Names this version of the row among all that its holder ever had; 0 if it is free.
    pub(crate) token: i64,
}

impl Span {
    /// Takes its fields in their order.
    pub(crate) fn new(fields: [i64; 11]) -> Self {
        let [segment, place, messages, lane, weight, largest, stored, counts @ .., token] = fields;
        let [place, messages, lane, weight, largest] =
            [place, messages, lane, weight, largest].map(|count| usize::try_from(count).unwrap_or(0));
        let (lane, history) = (lane.min(LANES - 1), value::history(counts));
        Self { segment, place, messages, lane, weight, largest, stored, history, token }
    }
}

/// The fault for a statement that failed. One that cannot have committed is never in doubt.
pub(crate) fn fault(error: &sqlx::Error, may_have_committed: bool) -> Fault {
    let text = format!("the transport's database failed: {}", messaging_db::describe(error));
    // PostgreSQL's `send` may be cancelled between its two commits.
    let cancelled = error.as_database_error().is_some_and(|error| error.code().as_deref() == Some("57014"));
    match ErrorClass::of(error) {
        class if may_have_committed && (cancelled || class == ErrorClass::InDoubt) => Fault::in_doubt(text),
        class if class.is_transient() => Fault::transient(text),
        _ => Fault::permanent(ErrorKind::Storage, text),
    }
}

pub(crate) fn setup_fault(error: messaging_db::Error) -> Fault {
    match error {
        messaging_db::Error::Sql(error) => fault(&error, false),
        other => Fault::permanent(ErrorKind::InvalidConfiguration, other.to_string()),
    }
}

/// A missing table or a revoked password says nothing against a message or a consumer, and an operator can mend it.
pub(crate) fn mendable(fault: Fault) -> Fault {
    match fault.error().kind() {
        ErrorKind::Storage | ErrorKind::InvalidConfiguration => Fault::new(FaultKind::Transient, Error::from(fault)),
        _ => fault,
    }
}
