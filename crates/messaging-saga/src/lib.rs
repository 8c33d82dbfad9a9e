//! Long-running workflows. Depend on this crate when a process spans several messages, and must remember where it is.
//!
//! | Item | Job |
//! |---|---|
//! | [`Saga`], [`Definition`] | A serde type, and the messages that start and continue it. |
//! | [`Step`] | Records what a step publishes, sends, sets and cancels. It needs no database. |
//! | [`Sagas`] | Runs sagas beside an outbox, or in memory for tests. |
//! | [`SagaAdmin`] | Lists and shows instances without their Rust types, and makes the table. |
//!
//! ```
//! use std::time::Duration;
//!
//! use messaging_runtime::testing::TestKit;
//! use messaging_runtime::{Message, Runtime};
//! use messaging_saga::{Definition, Saga, Sagas, Step};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize, Message)] struct SignedUp { user: u64 }
//! #[derive(Serialize, Deserialize, Message)] struct Confirmed { user: u64 }
//! #[derive(Serialize, Deserialize, Message)] struct Overdue;
//! #[derive(Serialize, Deserialize, Message)] struct CloseAccount { user: u64 }
//!
//! #[derive(Default, Serialize, Deserialize)]
//! struct SignUp { user: u64 }
//!
//! impl Saga for SignUp {
//!     const NAME: &str = "sign-up";
//!
//!     fn define() -> Definition<Self> {
//!         Definition::started_by(|m: &SignedUp| m.user, Self::signed_up)
//!             .continued_by(|m: &Confirmed| m.user, |_, _, step| step.complete())
//!             .on_timeout(Self::overdue)
//!     }
//! }
//!
//! impl SignUp {
//!     fn signed_up(&mut self, message: SignedUp, step: &mut Step) {
//!         self.user = message.user;
//!         step.set_timeout(Duration::from_secs(3600), Overdue);
//!     }
//!
//!     fn overdue(&mut self, _: Overdue, step: &mut Step) {
//!         step.publish(CloseAccount { user: self.user });
//!         step.complete();
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> messaging_runtime::Result<()> {
//! let mut kit = TestKit::new("accounts").await?;
//! let sagas = Sagas::in_memory(kit.bus()); // In a service: Sagas::open(&outbox).await?
//! kit.start(Runtime::builder(kit.bus()).subscription(sagas.subscription(SignUp::define()))).await?;
//!
//! kit.bus().publish(&SignedUp { user: 7 }).await?;
//! tokio::time::sleep(Duration::from_secs(3601)).await;
//! kit.idle().await?;
//! assert_eq!(kit.published().of::<CloseAccount>()?.len(), 1);
//! # Ok(()) }
//! ```
//!
//! The features `sqlite` and `postgres` are on by default, and `mysql` is not.

mod admin;
mod definition;
mod engine;
mod error;
mod sagas;
mod state;
mod step;
mod store;
mod timeouts;

pub use admin::{SagaAdmin, SagaFilter, SagaRow, SagaSummary};
pub use definition::{Definition, Saga, StepResult};
pub use messaging_outbox::Dialect;
pub use messaging_ports::Due;
pub use sagas::{Instance, Sagas};
pub use step::Step;
pub use timeouts::PendingTimeout;
