//! What the message bus's SQL crates share. Depend on this crate only to write another SQL component; a service uses
//! `messaging-sql` or `messaging-outbox`.
//!
//! | Item | Job |
//! |---|---|
//! | [`Namespace`] | Puts a checked table prefix and schema into SQL. |
//! | [`Migrations`] | Creates, upgrades, checks or prints one component's tables. |
//! | [`NamedLease`] | Elects one holder at a time, on the database's clock. |
//! | [`ErrorClass`] | Says whether a failed statement is worth repeating. |
//! | `sqlite` | Opens a file so that it is durable and can be shared by processes. |

mod backend;
mod error;
mod lease;
mod migrate;
mod namespace;
#[cfg(feature = "sqlite")]
pub mod sqlite;

pub use backend::{Backend, Dialect};
pub use error::{Error, ErrorClass, describe};
pub use lease::{LeaseHolder, NamedLease, Term};
pub use migrate::{Migration, Migrations, Setup};
pub use namespace::Namespace;
