//! Options, URLs and migrations.

use std::time::Duration;

use futures::future::try_join_all;
use messaging_core::ErrorKind;
use messaging_ports::{Admin, Transport};
use messaging_sql::{Setup, SqlOptions};
use serde_json::json;
use test_servers::{Need, Tests};

use crate::support::*;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH;
        many_instances_migrate_at_once,
        the_applications_migration_history_is_left_alone,
        checking_creates_nothing,
        the_printed_migration_is_enough,
        a_later_release_decides_whether_this_one_may_run,
        prefixes_keep_buses_apart,
    );
    on!(tests, SQLITE; a_missing_file_or_folder_is_named);
    tests.add("options_are_read_and_checked", &Need::nothing(), || async { options_are_read_and_checked() });
    tests.add("bad_urls_are_refused_unquoted", &Need::nothing(), || async { bad_urls_are_refused_unquoted() });
}

async fn many_instances_migrate_at_once(place: &Place) -> Outcome {
    try_join_all((0..8).map(|_| place.start())).await?;
    assert_eq!(place.count("messaging_transport_migrations").await?, 1);
    Ok(())
}

async fn the_applications_migration_history_is_left_alone(place: &Place) -> Outcome {
    place.execute("CREATE TABLE _sqlx_migrations (version BIGINT); INSERT INTO _sqlx_migrations VALUES (7)").await?;
    place.start().await?;
    place.start().await?;
    let others: Vec<_> = place.tables().await?.into_iter().filter(|name| !name.starts_with("messaging_")).collect();
    assert_eq!(others, ["_sqlx_migrations"]);
    assert_eq!(place.texts("SELECT CAST(version AS TEXT) FROM _sqlx_migrations").await?, ["7"]);
    Ok(())
}

async fn checking_creates_nothing(place: &Place) -> Outcome {
    place.execute("CREATE TABLE mine (id BIGINT)").await?;
    let fault = refusal(&place.url, |options| options.setup = Setup::Check).await;
    assert!(fault.is_permanent() && fault.to_string().contains("apply the migrations"), "{fault}");
    assert_eq!(place.tables().await?, ["mine"]);
    Ok(())
}

async fn the_printed_migration_is_enough(place: &Place) -> Outcome {
    place.execute(&transport(&place.url, |_| {})?.migration_script(0)).await?;
    let bus = place.start_with(|options| options.setup = Setup::Check).await?;
    publish(&bus, "orders", 0..2).await?;
    assert_eq!(consume(&*bus.open(&spec("orders", "a")).await?, 2).await?, [0, 1]);
    Ok(())
}

async fn a_later_release_decides_whether_this_one_may_run(place: &Place) -> Outcome {
    place.start().await?;
    place.execute("INSERT INTO messaging_transport_migrations VALUES (100, 1)").await?;
    place.start().await?;
    place.execute("INSERT INTO messaging_transport_migrations VALUES (101, 101)").await?;
    let fault = refusal(&place.url, |_| {}).await;
    assert!(fault.is_permanent() && fault.to_string().contains("upgrade this program"), "{fault}");
    Ok(())
}

async fn prefixes_keep_buses_apart(place: &Place) -> Outcome {
    let longest = place.start_with(|options| options.table_prefix = "a".repeat(24)).await?;
    let usual = place.start().await?;
    publish(&longest, "orders", 0..1).await?;
    assert_eq!(usual.queues().await?, []);
    assert_eq!(consume(&*longest.open(&spec("orders", "a")).await?, 1).await?, [0]);
    Ok(())
}

async fn a_missing_file_or_folder_is_named(place: &Place) -> Outcome {
    let fault = refusal(&place.url, |options| options.setup = Setup::Check).await;
    assert!(fault.is_permanent() && fault.to_string().contains("bus.db"), "{fault}");
    assert!(!std::fs::exists(place.url.trim_start_matches("sqlite://"))?);

    let fault = refusal(&place.url.replace("bus.db", "nowhere/bus.db"), |_| {}).await;
    assert!(fault.is_permanent() && fault.to_string().contains("nowhere"), "{fault}");
    Ok(())
}

fn options_are_read_and_checked() -> Outcome {
    let read = serde_json::from_value::<SqlOptions>;
    let options = read(json!({"retention": "7d", "topic_retention": {"clicks": "1h"}, "setup": "check"}))?;
    assert_eq!(options.retention, Some(Duration::from_secs(7 * 24 * 3600)));
    assert_eq!(options.topic_retention[&topic("clicks")], Duration::from_secs(3600));
    assert!(read(json!({"retension": "7d"})).unwrap_err().to_string().contains("retension"));

    for (key, value) in [("poll_interval", json!("0s")), ("max_connections", json!(0)), ("schema", json!("bus"))] {
        let bad = read(json!({ key: value }))?;
        let error = transport("sqlite://unused.db", |options| *options = bad).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidConfiguration && error.to_string().contains(key), "{error}");
    }
    Ok(())
}

fn bad_urls_are_refused_unquoted() {
    for url in [
        "sqlite://",
        "sqlite::memory:",
        "sqlite://unused.db?secret=1",
        "mysql://me:secret@unused/bus",
        "postgres://me:secret@unused:port/bus",
        "postgres://me:secret@unused/bus?sslmod=verify-full",
        "postgres://me@unused/bus?sslmode=secret",
    ] {
        let error = transport(url, |_| {}).expect_err(url);
        assert!(error.kind() == ErrorKind::InvalidConfiguration && !format!("{error:?}").contains("secret"), "{error}");
    }
    assert!(!format!("{:?}", transport("postgres://me:secret@unused/bus", |_| {}).unwrap()).contains("secret"));
}
