//! Throwaway servers for this workspace's tests. Use it as a dev-dependency, in a test target with `harness = false`.
//!
//! [`Tests`] runs async tests and knows what each one needs. A module per server, such as [`postgres`], gives a fresh
//! [`Database`] on a shared server, or a private [`Server`] to stop and kill. A [`Proxy`] breaks connections.
//! To add a kind of server, write a module that implements [`Recipe`].

pub mod kafka;
pub mod mariadb;
pub mod postgres;
pub mod rabbitmq;

mod database;
mod need;
mod port;
mod process;
mod proxy;
mod runner;
mod server;
mod site;
mod sql_server;

pub use database::Database;
pub use need::{Need, find_program};
pub use port::Port;
pub use process::output_of;
pub use proxy::Proxy;
pub use runner::{TestResult, Tests, eventually};
pub use server::{Recipe, Server, Shared};
pub use site::Site;

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}
