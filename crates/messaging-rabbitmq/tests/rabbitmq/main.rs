//! Every test runs on each release of RabbitMQ.

mod access;
mod broker;
mod conformance;
mod foreign;
mod memory;
mod outages;
mod service;
mod sharing;

use std::process::ExitCode;

use test_servers::rabbitmq::Release;
use test_servers::{Need, Tests};

use crate::broker::Visit;

fn main() -> ExitCode {
    let mut tests = Tests::new();
    for (name, release) in Release::chosen() {
        let need = broker::need(release);
        let python = need.clone().and(Need::found(foreign::python()));
        macro_rules! add {
            ($how:ident, $need:expr, $module:ident: $($test:ident),+) => {$(
                let test = move || async move { $module::$test(&Visit::$how(release).await?).await };
                tests.add(format!("{name}::{}::{}", stringify!($module), stringify!($test)), &$need, test);
            )+};
        }
        // A restart is quick while the broker has few queues, so the tests that have it alone come first.
        let suite = conformance::suite(name, release).ignored_if(need.reason_to_ignore());
        let (restarting, calm): (Vec<_>, _) = suite.trials().into_iter().partition(|t| t.name().contains("restart"));
        tests.extend(restarting);
        add!(alone, need, outages: a_new_queue_outlasts_a_kill, an_interrupted_creation_is_finished);
        if cfg!(target_os = "linux") {
            add!(alone, need, memory: a_jump_in_size_keeps_to_the_bound);
        }
        add!(alone, need, outages: a_killed_broker_is_survived, a_memory_alarm_is_survived, a_closed_channel_is_survived);
        add!(shared, need, outages: a_deleted_queue_is_survived, a_deleted_exchange_is_survived, a_request_ends_when_cut_off);
        add!(shared, need, outages: keys_keep_their_order_through_cuts, no_redelivery_count_drops_a_message);
        add!(shared, need, outages: a_delivery_limit_makes_a_dead_letter, a_message_stays_until_its_copy_is_confirmed);
        add!(shared, need, outages: a_huge_error_and_body_make_a_dead_letter);
        add!(shared, need, access: tls_checks_both_sides, a_wrong_password_is_refused, an_operators_topology_is_enough);
        add!(shared, need, access: other_lanes_are_refused, the_documented_names_exist);
        add!(shared, need, sharing: lanes_spread_over_instances, what_is_not_fetched_goes_to_others);
        add!(shared, need, sharing: messages_are_held_beside_listeners, held_keys_keep_their_order_on_two_instances);
        add!(shared, need, sharing: a_deleted_first_subscriber_has_a_successor, an_abandoned_claim_is_taken_over);
        add!(shared, need, sharing: large_batches_side_by_side_get_a_second_connection);
        add!(shared, need, foreign: every_form_of_event_is_read, plain_messages_come_from_an_existing_exchange);
        add!(shared, need, foreign: bad_messages_are_kept_whole, looking_never_drops_a_dead_letter);
        add!(shared, python, foreign: python_publishes, python_consumes);
        tests.extend(calm);
    }
    tests.run_many(8)
}
