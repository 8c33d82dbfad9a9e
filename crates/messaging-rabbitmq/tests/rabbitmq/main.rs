//! Every test runs on each release of RabbitMQ.

mod broker;
mod conformance;

use std::process::ExitCode;

use test_servers::Tests;
use test_servers::rabbitmq::Release;

fn main() -> ExitCode {
    let mut tests = Tests::new();
    for (name, release) in [("system", Release::System), ("four", Release::Four)] {
        let need = broker::need(release);
        // A restart is quick while the broker has few queues, so those tests come first.
        let suite = conformance::suite(name, release).ignored_if(need.reason_to_ignore());
        let (restarting, calm): (Vec<_>, _) = suite.trials().into_iter().partition(|t| t.name().contains("restart"));
        tests.extend(restarting);
        tests.extend(calm);
    }
    tests.run_many(8)
}
