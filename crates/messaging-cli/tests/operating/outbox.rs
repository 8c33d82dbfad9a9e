use std::time::Duration;

use anyhow::Result;
use messaging_core::Topic;
use messaging_outbox::{Database, Outbox, OutboxOptions, Setup};
use messaging_runtime::{Bus, Runtime};
use serde_json::json;
use sqlx::{MySql, Pool, Postgres, Sqlite};
use test_servers::{eventually, mariadb, postgres};

use crate::rig::{Cli, Dashboard, order};

pub(crate) async fn on_sqlite() -> Result<()> {
    let cli = Cli::on_sqlite();
    refused_messages_are_seen_and_redriven::<Sqlite>(Cli { database: cli.sqlite_url("shop.db"), ..cli }).await
}

pub(crate) async fn on_postgres() -> Result<()> {
    let database = postgres::database().await?;
    refused_messages_are_seen_and_redriven::<Postgres>(Cli { database: database.url().into(), ..Cli::on_sqlite() })
        .await
}

pub(crate) async fn on_mariadb() -> Result<()> {
    let database = mariadb::database().await?;
    refused_messages_are_seen_and_redriven::<MySql>(Cli { database: database.url().into(), ..Cli::on_sqlite() }).await
}

/// An outbox that holds four messages for a queue that does not exist, and one for tomorrow.
pub(crate) async fn misaddressed<DB: Database>(cli: &Cli) -> Result<Outbox<DB>> {
    cli.ok("migrate");
    let bus = Bus::builder("shop", messaging_connect::connect(&cli.url).await?).build().await?;
    let (pool, mut options) = (Pool::<DB>::connect(&cli.database).await?, OutboxOptions::default());
    (options.attempts, options.setup) = (1, Setup::Check);
    let outbox = Outbox::open_with(pool.clone(), &bus, options).await?;
    let (mut tx, topic) = (pool.begin().await?, Topic::new("parcels")?);
    for id in 1..=4 {
        let wanted = order(id, "label-wanted", r#"{"order":1042}"#);
        outbox.publish_raw(&mut tx, &topic, wanted).to("depot.labels").await?;
    }
    outbox.publish_raw(&mut tx, &topic, order(5, "pickup-due", "{}")).after(Duration::from_secs(86_400)).await?;
    tx.commit().await?;
    Ok(outbox)
}

async fn refused_messages_are_seen_and_redriven<DB: Database>(cli: Cli) -> Result<()> {
    let outbox = misaddressed::<DB>(&cli).await?;
    let status = || cli.json("outbox status").remove(0);
    let before = status();
    assert_eq!([&before["backlog"], &before["scheduled"], &before["relay"]], [&json!(4), &json!(1), &json!(null)]);
    assert!(before["age_seconds"].is_number());

    let runtime = Runtime::builder(outbox.bus()).task(outbox.relay()).build().await?;
    tokio::spawn(runtime.run_until(std::future::pending::<()>()));
    eventually("they are dead", async || status()["dead"] == 4).await?;
    assert!(cli.ok("outbox status").contains("Relay      shop/"));
    assert!(cli.ok("outbox dead").contains("queue/parcels/depot.labels"));
    let dead = cli.json("outbox dead");
    assert_eq!(dead[0]["message"]["data"], json!({ "order": 1042 }));
    let dashboard = Dashboard::start(&cli, &[]);
    assert!(dashboard.get("/").1.contains("4 dead letters") && dashboard.get("/scheduled").1.contains("pickup-due"));

    cli.ok("subscriber create parcels depot.labels");
    cli.fails("outbox redrive", 2, "ROW");
    assert_eq!(cli.ok(&format!("outbox redrive {}", dead[0]["row"])), "Redrove 1 dead letter.\n");
    assert_eq!(dashboard.post("/outbox", &format!("/outbox/redrive?row={}", dead[1]["row"])), 303);
    cli.fails("outbox purge --all", 1, "Delete every dead letter of the outbox for good");
    assert_eq!(cli.json(&format!("outbox purge {} --yes", dead[2]["row"])), [json!({ "purged": 1 })]);
    assert_eq!(cli.json("outbox redrive --all"), [json!({ "redriven": 1 })]);
    cli.until("depot.labels", "waiting", 3).await;
    cli.fails("outbox requeue --all", 4, "no dead letter");
    Ok(())
}
