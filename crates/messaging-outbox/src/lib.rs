//! The transactional outbox and inbox, domain events and durable scheduling, on SQLite, PostgreSQL and MySQL or
//! MariaDB. Depend on this crate when a database change and a message must happen together or not at all.
//!
//! | Item | Job |
//! |---|---|
//! | [`Outbox`] | Stores messages in the application's own sqlx transaction. |
//! | [`Relay`] | Sends them once they are committed. Some process must run one. |
//! | [`Outbox::transactional`], [`Inbox`] | Handlers whose effect happens exactly once. |
//! | [`Outbox::recurring`], [`Schedule`] | Publishes by interval or cron expression, once across all instances. |
//! | [`OutboxAdmin`] | Status, dead letters, scheduled messages and migrations, without a bus. |
//!
//! The features `sqlite` and `postgres` are on by default, and `mysql` is not.

mod admin;
mod database;
mod error;
// For messaging-saga, which is pinned to this version.
#[doc(hidden)]
pub mod extend;
mod guard;
mod hash;
mod inbox;
mod monitor;
mod options;
mod outbox;
mod recurring;
mod relay;
mod session;
mod shared;
mod tables;
mod tripwire;

pub use admin::{Count, DeadRow, Entry, OutboxAdmin, OutboxStatus, ScheduledRow, Selection};
pub use database::Database;
pub use inbox::{Inbox, Isolation, Tx, TxHandler};
pub use messaging_db::{Dialect, Setup};
pub use monitor::Monitor;
pub use options::OutboxOptions;
pub use outbox::{InTransaction, Outbox};
pub use recurring::{Missed, Recurring, Schedule};
pub use relay::{Relay, Relayed};
