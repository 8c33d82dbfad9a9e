//! The runtime as a service uses it: in memory, and mostly under tokio's paused clock.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod batches;
mod broadcast;
mod building;
mod crashes;
mod faulty;
mod handling;
mod middleware;
mod ordering;
mod outages;
mod publishing;
mod requests;
mod scheduling;
mod scopes;
mod shutdown;
mod support;
mod telemetry;

#[test]
fn wrong_signatures_get_readable_errors() {
    trybuild::TestCases::new().compile_fail("tests/signatures/*.rs");
}
