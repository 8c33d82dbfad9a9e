//! A shop's checkout as a saga. Read `process.rs` first.

mod bank;
pub mod messages;
pub mod process;
pub mod shop;
mod warehouse;
