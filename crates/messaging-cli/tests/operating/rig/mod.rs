mod browser;
mod cli;
mod shop;
mod web;

pub(crate) use browser::Browser;
pub(crate) use cli::{Cli, Running};
pub(crate) use shop::{Shop, bury, order};
pub(crate) use web::{Dashboard, http};
