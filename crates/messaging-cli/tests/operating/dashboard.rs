use std::time::Duration;

use anyhow::Result;
use messaging_core::Topic;
use messaging_runtime::Bus;
use test_servers::{eventually, postgres};

use crate::rig::{Cli, Dashboard, bury, http, order};

const QUEUE: &str = "topic=orders&subscriber=shop.mail";

async fn with_a_dead_letter(cli: &Cli, options: &[&str]) -> Result<Dashboard> {
    bury(cli, "orders", "shop.mail", "timed out", vec![order(1, "placed", "1")]).await?;
    Ok(Dashboard::start(cli, options))
}

pub(crate) async fn requests_without_the_token_are_refused(cli: Cli) -> Result<()> {
    let dashboard = with_a_dead_letter(&cli, &[]).await?;
    assert!(dashboard.address.starts_with("http://127.0.0.1:"));
    let another = Dashboard::start(&cli, &[]).token;
    for path in ["/", "/live", "/dead", "/dead/letter?handle=1", "/outbox", "/scheduled", "/sagas", "/nothing"] {
        let get = || http().get(dashboard.url(path));
        for request in
            [get(), get().query("token", &another), get().header("authorization", format!("Bearer {another}"))]
        {
            let mut answer = request.call()?;
            assert!(answer.status() == 401 && !answer.body_mut().read_to_string()?.contains("shop.mail"), "{path}");
        }
    }
    assert_eq!(http().post(dashboard.url(&format!("/dead/purge?{QUEUE}"))).send_empty()?.status(), 401);
    assert!(dashboard.get("/dead").1.contains("timed out"));
    Ok(())
}

pub(crate) async fn read_only_changes_nothing(cli: Cli) -> Result<()> {
    let dashboard = with_a_dead_letter(&cli, &["--read-only"]).await?;
    let (status, page) = dashboard.get("/dead");
    assert!(status == 200 && page.contains("timed out") && !page.contains("Redrive"));
    assert_eq!(dashboard.post("/dead", &format!("/dead/purge?{QUEUE}")), 403);
    assert_eq!(cli.queue("shop.mail")["dead"], 1);
    Ok(())
}

pub(crate) async fn scheduled_messages_are_listed(cli: Cli) -> Result<()> {
    let bus = Bus::builder("shop", messaging_connect::connect(&cli.url).await?).build().await?;
    for (ty, hours) in [("second-reminder", 48), ("first-reminder", 24)] {
        bus.publish_raw(&Topic::new("orders")?, order(ty, ty, "1")).after(Duration::from_secs(3600 * hours)).await?;
    }
    let page = Dashboard::start(&cli, &[]).get("/scheduled").1;
    assert!(page.find("first-reminder").unwrap() < page.find("second-reminder").unwrap());
    Ok(())
}

pub(crate) async fn an_estimate_is_marked() -> Result<()> {
    let database = postgres::database().await?;
    let cli = Cli::migrated(database.url());
    cli.ok("subscriber create orders shop.mail");
    let fill = "INSERT INTO messaging_deliveries (segment, queue, messages, lane, weight, largest, stored) \
                SELECT n, q.id, 1, 16, 1, 1, 0 FROM generate_series(1, 110000) n, messaging_queues q";
    database.execute(fill).await?;
    assert_eq!(cli.queue("shop.mail")["estimated"], serde_json::json!(["waiting"]));
    let status = cli.feed("status", "");
    assert!(status.out.contains(" ~110,000 ") && status.err.contains("estimate"), "{status:?}");
    cli.fails("subscriber remove orders shop.mail", 1, "(~110,000 waiting");
    let overview = Dashboard::start(&cli, &[]).get("/").1;
    assert!(overview.contains("<strong>~110,000</strong>") && !overview.contains(">110,000"));
    Ok(())
}

pub(crate) async fn an_outage_is_shown() -> Result<()> {
    let server = postgres::server().await?;
    let dashboard = with_a_dead_letter(&Cli::migrated(server.url()), &[]).await?;
    server.stop().await?;
    let overview = dashboard.get("/").1;
    assert!(overview.contains("Cannot read the queues") && overview.contains("<strong>unknown</strong>"));
    assert_eq!(dashboard.get("/dead").0, 503);
    server.restart().await?;
    Ok(eventually("it recovers", async || dashboard.get("/live").1.contains("1 dead letter")).await?)
}
