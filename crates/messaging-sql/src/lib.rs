//! The message bus's transport on SQLite and PostgreSQL. Depend on this crate to choose the database in code or to
//! pass your own pool; `messaging-connect` chooses by URL.
//!
//! ```
//! use messaging_sql::{SqlOptions, SqlTransport};
//!
//! let mut options = SqlOptions::default();
//! options.retention = Some(std::time::Duration::from_secs(7 * 24 * 3600));
//! # #[cfg(feature = "sqlite")]
//! let transport = SqlTransport::sqlite("sqlite://bus.db", options)?;
//! # Ok::<(), messaging_core::Error>(())
//! ```
//!
//! A send packs its messages into immutable *segments*. Each queue gets one small *delivery* row per segment, which a
//! consumer claims, splits as far as it must, and deletes. Segments stay as the topic's history until they expire.
#![cfg(any(feature = "sqlite", feature = "postgres"))]

mod admin;
mod consumer;
mod hub;
mod lanes;
mod options;
mod pack;
mod poll;
#[cfg(feature = "postgres")]
mod postgres;
mod replay;
mod send;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod tables;
mod transport;
mod upkeep;

pub use messaging_db::Setup;
pub use options::SqlOptions;
pub use transport::SqlTransport;
