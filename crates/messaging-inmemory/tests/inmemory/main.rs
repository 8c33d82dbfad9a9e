//! The conformance suite, and what is particular to this transport.

mod bounds;

use std::process::ExitCode;

use messaging_conformance::{Suite, Trial};
use messaging_inmemory::InMemoryTransport;
use test_servers::Tests;

macro_rules! paused {
    ($($test:path),+ $(,)?) => {
        [$(Trial::test(stringify!($test), || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
            Ok(runtime.block_on($test())?)
        })),+]
    };
}

fn main() -> ExitCode {
    let suite = Suite::new("memory", || async {
        let broker = InMemoryTransport::new();
        Ok(move || broker.clone())
    });
    let bounds = paused![
        bounds::a_send_waits_for_room_and_then_gives_up,
        bounds::dead_letters_push_back_until_purged,
        bounds::scheduled_messages_are_bounded_and_follow_the_paused_clock,
        bounds::a_topic_without_subscribers_keeps_its_latest,
        bounds::history_keeps_its_latest,
        bounds::a_silent_broadcast_queue_stops_pushing_back,
        bounds::no_capacity_is_refused_at_the_start,
    ];
    Tests::new().extend(suite.trials()).extend(bounds).run_many(16)
}
