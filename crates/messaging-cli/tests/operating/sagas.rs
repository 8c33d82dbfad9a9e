use std::time::Duration;

use anyhow::Result;
use messaging_core::Message;
use messaging_outbox::{Outbox, OutboxAdmin, OutboxOptions};
use messaging_runtime::{Bus, Runtime};
use messaging_saga::{Definition, Saga, Sagas, Step};
use serde::{Deserialize, Serialize};
use serde_json::json;
use test_servers::eventually;

use crate::rig::{Cli, Dashboard};

#[derive(Deserialize, Message, Serialize)]
#[message(identity = "urn:message:shop:basket-closed")]
struct BasketClosed {
    order: u64,
}

#[derive(Deserialize, Message, Serialize)]
#[message(identity = "urn:message:shop:payment-overdue")]
struct PaymentOverdue;

#[derive(Default, Deserialize, Serialize)]
struct Checkout {
    note: String,
}

impl Saga for Checkout {
    const NAME: &str = "checkout";

    fn define() -> Definition<Self> {
        Definition::started_by(|closed: &BasketClosed| closed.order, Self::closed).on_timeout(Self::overdue)
    }
}

impl Checkout {
    fn closed(&mut self, closed: BasketClosed, step: &mut Step) {
        self.note = "<b>gift".into();
        if closed.order == 0 {
            step.complete();
        } else {
            step.set_timeout(Duration::from_secs(7300), PaymentOverdue);
        }
    }

    fn overdue(&mut self, _: PaymentOverdue, step: &mut Step) {
        step.complete();
    }
}

/// Starts checkouts numbered from 0, of which that first one finishes. The database is SQLite, and migrated.
pub(crate) async fn check_out(cli: &Cli, count: usize) -> Result<()> {
    let bus = Bus::builder("shop", messaging_connect::connect(&cli.url).await?).build().await?;
    let outbox = Outbox::open(sqlx::SqlitePool::connect(&cli.database).await?, &bus).await?;
    let checkouts = Sagas::open(&outbox).await?.subscription(Checkout::define());
    let runtime = Runtime::builder(&bus).subscription(checkouts).build().await?;
    let baskets: Vec<_> = (0..count as u64).map(|order| BasketClosed { order }).collect();
    bus.publish_many(&baskets).await.into_iter().collect::<Result<(), _>>()?;
    Ok(runtime.run_until(eventually("all have begun", async || cli.json("saga list").len() == count)).await??)
}

pub(crate) async fn instances_are_listed_and_shown(cli: Cli) -> Result<()> {
    let unmigrated = Cli { database: cli.url.clone(), ..cli.clone() };
    unmigrated.fails("saga list", 1, "no saga table");
    let cli = Cli { database: cli.sqlite_url("shop.db"), ..cli };
    let pool = sqlx::SqlitePool::connect(&format!("{}?mode=rwc", cli.database)).await?;
    OutboxAdmin::migrate(pool, &OutboxOptions::default()).await?;
    assert!(Dashboard::start(&cli, &[]).get("/sagas").1.contains("No saga table"));
    cli.ok("migrate");
    // More than one of the database's pages.
    check_out(&cli, 210).await?;

    assert_eq!(cli.json("saga list checkout --running").len(), 209);
    assert_eq!((cli.ok("saga list").lines().count(), cli.ok("saga list refund").as_str()), (101, ""));
    let [finished, running] = ["0", "7"].map(|id| cli.json(&format!("saga show checkout {id}")).remove(0));
    assert_eq!([&finished["status"], &running["state"]], [&json!("finished"), &json!({ "note": "<b>gift" })]);
    assert!(cli.ok("saga show checkout 7").contains("urn:message:shop:payment-overdue, in 2 h"));
    cli.fails("saga show checkout 999", 4, "no such saga instance");

    let dashboard = Dashboard::start(&cli, &[]);
    assert!(dashboard.get("/sagas").1.contains("209 running"));
    for path in ["/sagas?saga=checkout&after_saga=checkout&after_id=98", "/sagas/instance?saga=checkout&id=99"] {
        let page = dashboard.get(path).1;
        assert!(page.contains("gift") && page.contains("99") && !page.contains("<b>"), "{path}");
    }
    Ok(())
}
