//! The statements that both databases share, by concern.
//!
//! Locks are taken in one order: a topic, then a consumer's row, then delivery rows. Whoever reads a topic's queues
//! in order to add to them, or deletes its history, holds the topic's lock shared; whoever changes them holds it
//! exclusively.

pub(crate) mod append;
pub(crate) mod dead;
pub(crate) mod members;
pub(crate) mod queues;
pub(crate) mod retention;
pub(crate) mod schedule;
pub(crate) mod settle;
pub(crate) mod status;

use std::str::FromStr;

use messaging_core::ErrorKind;
use messaging_ports::Fault;

use crate::store::Result;

fn stored_name<T: FromStr>(name: &str) -> Result<T> {
    name.parse().map_err(|_| Fault::permanent(ErrorKind::Storage, format!("the stored name {name:?} is not valid")))
}
