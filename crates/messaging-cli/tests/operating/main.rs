//! The `messaging` command and its dashboard, used as an operator uses them, on real transports.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod browser;
mod commands;
mod dashboard;
mod dead;
mod outbox;
mod rig;
mod sagas;
mod worker;

use std::process::ExitCode;

use anyhow::Context;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use test_servers::rabbitmq::Release;
use test_servers::{Need, Tests, kafka, mariadb, postgres};

use crate::rig::Cli;

type Scenario = fn(Cli) -> LocalBoxFuture<'static, anyhow::Result<()>>;

macro_rules! scenarios {
    ($($test:path),+ $(,)?) => { [$((stringify!($test), (|cli| $test(cli).boxed_local()) as Scenario)),+] };
}

fn main() -> ExitCode {
    if let Some(ended) = worker::run_if_asked() {
        return ended;
    }
    let on_every_transport = scenarios![
        dead::a_bad_message_is_found_and_redriven_after_a_fix,
        dead::each_condition_chooses_and_purge_asks_first,
        dead::a_killed_redrive_loses_nothing,
        commands::a_subscriber_is_created_and_removed,
        commands::tail_takes_nothing,
        worker::a_killed_workers_messages_stay_in_sight_and_are_reclaimed,
    ];
    let with_history = scenarios![commands::history_is_printed_and_delivered_again];
    let on_sql = [with_history, scenarios![dashboard::scheduled_messages_are_listed]].concat();
    let on_sqlite = scenarios![
        commands::publish_sends_nothing_from_a_file_with_a_mistake,
        commands::publish_counts_lines_in_a_long_file,
        commands::a_closed_pipe_ends_quietly,
        commands::mistakes_have_their_exit_codes,
        dead::message_text_cannot_steer_the_terminal,
        dead::purge_counts_all_however_many_errors_there_are,
        dashboard::requests_without_the_token_are_refused,
        dashboard::read_only_changes_nothing,
        sagas::instances_are_listed_and_shown,
    ];
    let in_chromium = scenarios![
        browser::a_message_with_markup_is_found_and_redriven,
        browser::every_page_fits_a_phone_and_a_desktop_in_both_themes,
    ];

    let mut tests = Tests::new();
    // One broker for all, because it is slow to start.
    tests.add("rabbitmq::every_scenario", &Release::System.need(), async move || {
        let broker = Release::System.server().await?;
        let limits = scenarios![commands::what_rabbitmq_cannot_do_is_said];
        for (number, (name, test)) in on_every_transport.into_iter().chain(limits).enumerate() {
            test(Cli::at(&format!("{}?prefix=bus{number}.&lanes=1", broker.url()))).await.context(name)?;
        }
        anyhow::Ok(())
    });
    let nothing = Need::nothing();
    for (name, test) in on_every_transport.into_iter().chain(on_sql.clone()).chain(on_sqlite) {
        tests.add(format!("sqlite::{name}"), &nothing, async move || test(Cli::on_sqlite()).await);
    }
    for (name, test) in on_every_transport.into_iter().chain(on_sql) {
        tests.add(format!("postgres::{name}"), &postgres::need(), async move || {
            let database = postgres::database().await?;
            test(Cli::migrated(database.url())).await
        });
    }
    let limits = scenarios![commands::what_kafka_cannot_do_is_said];
    let on_kafka = on_every_transport.into_iter().chain(with_history).chain(limits);
    for (name, test) in on_kafka.filter(|_| cfg!(feature = "kafka")) {
        tests.add(format!("kafka::{name}"), &kafka::need_private(), async move || {
            let broker = kafka::server().await?;
            test(Cli::at(&format!("{}?partitions=2", broker.url()))).await
        });
    }
    for (name, test) in in_chromium {
        tests.add(name, &rig::Browser::need(), async move || test(Cli::on_sqlite()).await);
    }
    tests.add("commands::looking_creates_nothing", &postgres::need(), commands::looking_creates_nothing);
    tests.add("commands::printed_migrations_work", &postgres::need(), commands::printed_migrations_work);
    tests.add("dashboard::an_estimate_is_marked", &postgres::need(), dashboard::an_estimate_is_marked);
    tests.add("dashboard::an_outage_is_shown", &postgres::need(), dashboard::an_outage_is_shown);
    tests.add("outbox::on_sqlite", &nothing, outbox::on_sqlite);
    tests.add("outbox::on_postgres", &postgres::need(), outbox::on_postgres);
    tests.add("outbox::on_mariadb", &mariadb::need(), outbox::on_mariadb);
    tests.run_many(4)
}
