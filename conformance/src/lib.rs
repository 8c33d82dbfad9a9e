#![doc = include_str!("../README.md")]

mod case;
mod cases;
mod consumer;
mod factory;
mod finding;
mod hosting;
mod lab;
mod mortal;
mod suite;

pub use factory::{Cut, Factory, Restart};
pub use finding::Finding;
pub use libtest_mimic::Trial;
pub use messaging_core::BoxError;
pub use messaging_ports::async_trait;
pub use suite::Suite;
