//! What an operator can see of a message bus and do to it. Depend on this crate to mount the dashboard in your own
//! application, or to script what the `messaging` command does.
//!
//! | Item | Job |
//! |---|---|
//! | [`Operator`] | Counts, subscribers, dead letters, history and scheduled messages of any transport. |
//! | [`Dashboard`] | The same in a browser, with an outbox and sagas, as an axum `Router`. |
//!
//! ```
//! use messaging_admin::{DeadFilter, Operator};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> messaging_core::Result<()> {
//! # let transport = std::sync::Arc::new(messaging_inmemory::InMemoryTransport::new());
//! let operator = Operator::start(transport).await?;
//! let mut filter = DeadFilter::default();
//! filter.error_contains = Some("timed out".into());
//! println!("{} redriven", operator.redrive(&filter).await?);
//! # Ok(()) }
//! ```

mod dashboard;
mod dead;
// For the `messaging` command, which is pinned to this version.
#[doc(hidden)]
pub mod display;
mod operator;
mod send;
mod tail;

pub use dashboard::{Access, Dashboard, Permission, Token};
pub use dead::Chosen;
pub use messaging_ports::{
    Body, Cause, DeadFilter, DeadGroup, DeadLetter, DeadReason, QueueStatus, ReplayStream, Start, Upcoming,
};
pub use operator::Operator;
pub use tail::Tail;
