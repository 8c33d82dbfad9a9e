//! A transport that lives in one process. Depend on it for tests, and for work that may be lost when the process ends.
//!
//! [`InMemoryTransport`] offers every port, and every capability but `Durable`. It runs no tasks, and all of its waiting is on
//! tokio's clock, so it works under paused time. [`InMemoryOptions`] says what happens at each of its bounds.

mod admin;
mod agenda;
mod backlog;
mod broker;
mod consumer;
mod holder;
mod lanes;
mod log;
mod options;
mod queue;
mod send;
mod stored;
mod transport;

pub use options::InMemoryOptions;
pub use transport::InMemoryTransport;
