//! Runs the example's binary, and kills it.

mod commands;
mod kill;
mod world;

use std::process::ExitCode;

use test_servers::rabbitmq::Release;
use test_servers::{Need, Tests, kafka, postgres};

use crate::kill::Plan;

fn main() -> ExitCode {
    let mut tests = Tests::new();
    let nothing = Need::nothing();
    tests.add("the_demo_shows_a_retry_and_a_dead_letter", &nothing, commands::demo);
    tests.add("bill_ends_cleanly_on_a_signal", &nothing, commands::signals);
    tests.add("a_transport_that_is_not_durable_is_refused", &nothing, commands::not_durable);

    tests.add("sigkill::sqlite", &nothing, || Plan::sqlite().run());
    tests.add("sigkill::sqlite_after_place_has_finished", &nothing, || Plan::sqlite().place_finishes_first().run());
    tests.add("sigkill::postgres_with_the_server_killed", &postgres::need_private(), async || {
        Plan::killing(postgres::server().await?).run().await
    });
    if cfg!(feature = "kafka") {
        tests.add("sigkill::kafka", &kafka::need_private(), async || {
            let server = kafka::server().await?;
            Plan::on(server.url()).run().await
        });
        tests.add("sigkill::kafka_with_the_broker_killed", &kafka::need_private(), async || {
            Plan::killing(kafka::server().await?).run().await
        });
    }
    for (name, release) in Release::chosen() {
        tests.add(format!("sigkill::rabbitmq_{name}_with_the_broker_killed"), &release.need(), async move || {
            Plan::killing(release.server().await?).run().await
        });
    }
    tests.run_many(4)
}
