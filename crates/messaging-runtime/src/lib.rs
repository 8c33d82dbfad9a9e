//! The message bus itself. Depend on this crate in a service that publishes or handles messages, beside
//! `messaging-connect` or one transport's crate. A crate that only defines messages needs `messaging-core` alone.
//!
//! A [`Bus`] sends. A [`Runtime`] hosts [`Subscription`]s, whose handlers are plain async functions.
//!
//! ```
//! use messaging_inmemory::InMemoryTransport;
//! use messaging_runtime::{Bus, HandlerError, Message, Runtime};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize, Message)]
//! #[message(reply = Quote)]
//! struct AskPrice { sku: String }
//!
//! #[derive(Serialize, Deserialize, Message)]
//! struct Quote { cents: u64 }
//!
//! async fn price(ask: AskPrice) -> Result<Quote, HandlerError> {
//!     Ok(Quote { cents: 100 * ask.sku.len() as u64 })
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> messaging_runtime::Result<()> {
//! let bus = Bus::builder("shop", InMemoryTransport::new()).build().await?;
//! let runtime = Runtime::builder(&bus).subscribe("prices", price).build().await?;
//! let quote = runtime.run_until(bus.request(&AskPrice { sku: "tea".into() })).await??;
//! assert_eq!(quote.cents, 300);
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `testing` | The `testing` module, which runs real handlers in memory. |
//! | `opentelemetry` | Trace context from the current span on each message, and the message's as a handler's parent. |
//! | `protobuf`, `xml` | Those codecs. |

mod backoff;
mod bus;
mod context;
mod delivery;
mod driver;
pub mod extend;
mod handler;
mod host;
pub mod middleware;
mod options;
mod scope;
mod striped;
mod subscription;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;

pub use bus::{Bus, BusBuilder, IntoTransport, Publish, Recipient, Sent};
pub use context::Context;
pub use delivery::{Delivery, Mode};
pub use handler::{BatchOutcome, IntoHandler, batch};
pub use host::{
    Component, ComponentKind, Health, Runtime, RuntimeBuilder, RuntimeHandle, Status, SubscriptionInfo, Task,
    TaskContext,
};
pub use messaging_core as core;
pub use messaging_core::{
    Contract, DomainEvents, Envelope, Error, ErrorKind, Failure, Foreign, Handler, HandlerError, Result, Subscriber,
    Timestamp, Topic,
};
pub use messaging_macros::RuntimeMessage as Message;
pub use messaging_ports::{Attach, ScheduleToken, Start};
pub use options::{BusOptions, RetryOptions, RetryPolicy, RuntimeOptions, SubscriptionOptions};
pub use scope::Scope;
pub use subscription::Subscription;
pub use tokio_util::sync::CancellationToken;

// A glob, so that the derive above takes the place of core's while the trait of that name comes through.
pub use message_trait::*;
mod message_trait {
    pub use messaging_core::Message;
}
