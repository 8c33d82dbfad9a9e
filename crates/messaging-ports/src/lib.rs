//! The traits that a transport implements. Depend on this crate to write or wrap a transport; a service depends on
//! `messaging-runtime` instead.
//!
//! A transport stores envelopes, lends them out, and records verdicts. Retries, backoff, reconnection, concurrency and
//! order among the messages already fetched are the runtime's work.
//!
//! | Port | Job |
//! |---|---|
//! | [`Transport`] | Starts, stops, declares its [`Capabilities`], opens queues. |
//! | [`Outbound`] | Stores a batch and gives a [`Receipt`] for each message. |
//! | [`Inbound`] | Lends out one queue's messages, each with a [`Lease`], and writes the verdicts. |
//! | [`Admin`], [`Replay`], [`Schedule`] | Optional abilities. |
//!
//! # Cancellation
//!
//! Only [`Inbound::wait`] and a replay's stream may be dropped before they finish. The runtime runs every other call to
//! its end. If one is dropped all the same, as when the process ends, the effect is that of a crash: a send may or may
//! not have been stored, and whatever was lent out comes back when its lease ends.
//!
//! # Compatibility
//!
//! A type that a transport must match or fill in completely, such as [`Outcome`] or [`History`], is exhaustive on
//! purpose: a transport that ignored a new part of it would break a promise, so it should stop compiling instead.
//!
//! # Leases
//!
//! ```
//! use messaging_ports::{History, Outcome, Verdicts};
//!
//! let verdicts = Verdicts::default();
//! let hold = verdicts.hold();
//! hold.lease(1, History::default()).ack();
//! drop(hold.lease(2, History::default()));
//!
//! let given: Vec<_> = verdicts.take().into_iter().map(|verdict| (verdict.tag, verdict.outcome)).collect();
//! assert_eq!(given, [(1, Outcome::Ack), (2, Outcome::Release)]);
//! ```

mod admin;
mod dead;
mod fault;
mod inbound;
mod lease;
mod outbound;
mod queue;
mod replay;
mod schedule;
mod transport;

pub use admin::{Admin, QueueStatus};
/// The attribute to put on each implementation of a port.
pub use async_trait::async_trait;
pub use dead::{Cause, DeadFilter, DeadGroup, DeadLetter, DeadReason};
pub use fault::{Fault, FaultKind};
pub use inbound::{Body, Budget, Delivery, Inbound, Unreadable};
pub use lease::{History, Hold, HoldState, Lease, Outcome, Verdict, Verdicts};
pub use outbound::{Due, Outbound, Outgoing, Receipt};
pub use queue::{Attach, DEFAULT_LEASE, Queue, QueueSpec, Start};
pub use replay::{Replay, ReplayStream};
pub use schedule::{Schedule, ScheduleToken, Upcoming};
pub use transport::{Capabilities, Capability, Node, Transport};
