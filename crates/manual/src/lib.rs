//! The Rust blocks of the README and of each page in docs/, as documentation tests.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
