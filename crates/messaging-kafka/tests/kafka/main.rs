//! The transport on a Kafka-compatible broker, and on librdkafka's mock cluster.

mod conformance;
mod copies;
mod groups;
mod mock;
mod outsider;
mod python;
mod records;
mod rig;
mod security;
mod service;

use std::process::ExitCode;

use test_servers::{Need, Tests, find_program, kafka};

macro_rules! add {
    ($tests:ident, $need:expr, $module:ident: $($test:ident),+ $(,)?) => {
        $($tests.add(concat!(stringify!($module), "::", stringify!($test)), $need, $module::$test);)+
    };
}

fn main() -> ExitCode {
    if let Some(code) = service::run_as_victim() {
        return code;
    }
    let (mut tests, broker, private) = (Tests::new(), kafka::need(), kafka::need_private());
    add!(tests, &Need::nothing(), service: a_message_that_ends_the_process_dies_alone);
    add!(tests, &private, service: requests_resume_after_a_restart, a_request_times_out_on_a_silent_connection);
    add!(tests, &broker, service: a_raw_handler_gets_tombstones);
    add!(tests, &broker, groups:
        finished_copies_are_deleted,
        the_names_are_as_documented,
        the_commit_waits_for_an_unfinished_message,
        crashes_are_counted_if_the_broker_returns_metadata,
        a_removed_queue_finishes_its_consumer,
    );
    for strategy in ["cooperative-sticky", "range"] {
        let name = format!("groups::a_rebalance_waits_for_slow_handlers::{strategy}");
        tests.add(name, &broker, move || groups::a_rebalance_waits_for_slow_handlers(strategy));
    }
    add!(tests, &broker, records:
        keys_are_partitioned_as_in_java,
        every_prefix_is_read,
        a_plain_message_keeps_its_id,
        tombstones_are_events_without_data,
        what_is_no_event_dies_intact,
        the_largest_message_can_fail_and_die,
    );
    add!(tests, &Need::nothing(), mock:
        a_missing_topic_is_an_outage_until_it_is_made,
        whatever_an_operator_can_mend_is_an_outage,
        passing_errors_keep_order_and_repeat_nothing,
        a_refusal_concerns_one_message,
        a_send_that_times_out_leaves_no_gap,
        a_denied_write_is_not_overtaken,
        a_topic_that_keeps_refusing_leaves_the_shared_client_alone,
        the_search_for_a_refused_message_leaves_no_gap,
        failed_fetches_and_commits_are_repeated,
        an_expelled_member_gives_no_verdicts,
        a_commit_carries_counts_and_gaps,
        only_the_loss_of_all_brokers_is_an_outage,
    );
    add!(tests, &Need::nothing(), copies:
        a_refused_retry_waits_in_memory,
        a_refused_dead_letter_holds_up_nothing_but_the_offset,
        a_refused_dead_letter_does_not_hold_up_a_rebalance,
        a_refused_copy_leaves_the_publishing_client_alone,
        an_outage_leaves_the_verdict_pending,
    );
    if cfg!(feature = "ssl") {
        add!(tests, &private.and(Need::found(find_program("openssl", &[]))), security: tls_and_scram);
    }
    let with_python = broker.and(python::need());
    for mode in ["binary", "structured"] {
        tests.add(format!("python::reads_ours::{mode}"), &with_python, move || python::reads_ours(mode));
        tests.add(format!("python::writes_for_us::{mode}"), &with_python, move || python::writes_for_us(mode));
    }
    tests.extend(conformance::suite().trials()).run_many(8)
}
