use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use messaging_core::json;
use serde_json::{Value, json};
use sqlx::Sqlite;

use crate::outbox::misaddressed;
use crate::rig::{Browser, Cli, Dashboard, Shop, bury, order};

const MARKUP: &str = "bad </pre><img src=x onerror=alert(1)><script>alert(2)</script><b>";
/// The folder in which to keep a picture of each page.
const SCREENSHOTS: &str = "DASHBOARD_SCREENSHOTS";

/// All of it by keyboard.
pub(crate) async fn a_message_with_markup_is_found_and_redriven(cli: Cli) -> Result<()> {
    let (shop, dashboard, browser) = (Shop::open(&cli).await?, Dashboard::start(&cli, &[]), Browser::start().await?);
    browser.open(&dashboard.url("/dead"))?;
    browser.sees("Sign in").await?;
    browser.press("token", "wrong")?;
    browser.sees("That is not this dashboard's token").await?;
    browser.press("token", &dashboard.token)?;
    browser.sees("No dead letters").await?;
    assert_eq!(browser.evaluate("location.href + document.cookie")?, dashboard.url("/"));

    let mut message = order("<b>1", "<b>placed", &json!({ "to": MARKUP }).to_string());
    message.set_header("note", MARKUP)?;
    cli.publish("orders", str::from_utf8(&json::to_vec(&message))?);
    // It appears without a reload.
    browser.sees("1 dead letter").await?;
    for (link, heading) in [("Inspect", "Grouped by error"), ("no mailbox", "Oldest first"), ("<b>1", "Payload")] {
        browser.press(link, "")?;
        browser.sees(heading).await?;
        browser.sees(MARKUP).await?;
        assert_eq!(browser.evaluate("document.body.querySelectorAll('img, script, b').length")?, 0);
    }
    browser.sees(&format!("{{\n  \"to\": \"{MARKUP}\"\n}}")).await?;
    browser.sees("Attempts\n2").await?;
    browser.sees("Trace id\n4bf92f3577b34da6a3ce929d0e0e4736").await?;

    shop.fix();
    browser.press("Redrive", "")?;
    browser.sees("Redrove 1 dead letter.").await?;
    shop.handles(&["audit <b>1 attempt 1", "mail <b>1 attempt 1"]).await;

    bury(&cli, "refunds", "shop.bank", "declined", vec![order(3, "paid", "1")]).await?;
    bury(&cli, "refunds", "shop.bank", "a & b = 100% + ?", vec![order(1, "paid", "1"), order(2, "paid", "1")]).await?;
    browser.open(&dashboard.url("/dead"))?;
    browser.press("Purge", "")?;
    browser.sees("Purge 2 dead letters?").await?;
    browser.press("Purge", "")?;
    browser.sees("Purged 2 dead letters.").await?;
    bury(&cli, "refunds", "shop.bank", "expired", vec![order(4, "paid", "1")]).await?;
    browser.open(&dashboard.url("/dead?topic=refunds&subscriber=shop.bank"))?;
    browser.press("Redrive all matches", "")?;
    browser.sees("Redrove 2 dead letters.").await?;

    browser.press("Overview", "")?;
    browser.sees("Live").await?;
    drop(dashboard);
    browser.sees("Connection lost").await?;
    assert_eq!(browser.errors()?, [] as [Value; 0]);
    Ok(())
}

pub(crate) async fn every_page_fits_a_phone_and_a_desktop_in_both_themes(cli: Cli) -> Result<()> {
    let cli = Cli { database: cli.sqlite_url("shop.db"), ..cli };
    let (dashboard, browser) = (a_bad_night(&cli).await?, Browser::start().await?);
    let folder = env::var_os(SCREENSHOTS);
    if folder.is_some() {
        draw_charts(&cli, &dashboard).await?;
    }
    let group = "topic=shop.order-placed&subscriber=billing.invoices&cause=failed&detail=tax+service+answered+503";
    let (letters, purge) = (format!("/dead/letters?{group}"), format!("/dead/purge?{group}"));
    let fresh = Cli::on_sqlite();
    let quiet = Dashboard::start(&fresh, &["--read-only"]);
    let pages = [
        ("overview", dashboard.url("/")),
        ("groups", dashboard.url("/dead?topic=shop.order-placed&subscriber=billing.invoices")),
        ("letters", dashboard.url(&letters)),
        ("letter", dashboard.url("/dead/letter?handle=1")),
        ("purge", dashboard.url(&purge)),
        ("no-match", dashboard.url("/dead?id=none")),
        ("mistake", dashboard.url("/dead?topic=No+Topic")),
        ("gone", dashboard.url("/dead/letter?handle=0")),
        ("outbox", dashboard.url("/outbox")),
        ("scheduled", dashboard.url("/scheduled")),
        ("sagas", dashboard.url("/sagas?saga=checkout")),
        ("saga", dashboard.url("/sagas/instance?saga=checkout&id=1")),
        ("empty-overview", quiet.url("/")),
        ("empty-groups", quiet.url("/dead")),
        ("no-outbox", quiet.url("/outbox")),
    ];
    for each in [&quiet, &dashboard] {
        browser.open(&each.url(&format!("/?token={}", each.token)))?;
    }
    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let mut backgrounds = Vec::new();
    for (width, height, theme) in [(1200, 900, "light"), (360, 900, "dark")] {
        browser.emulate(width, height, theme)?;
        for (name, url) in &pages {
            browser.open(url)?;
            browser.evaluate("document.querySelector('summary')?.click()")?;
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth")?, width, "{name}");
            let is_cut = "(nav => nav.scrollWidth > nav.clientWidth)(document.querySelector('nav'))";
            assert_eq!(browser.evaluate(is_cut)?, false, "{name}");
            assert_eq!(browser.evaluate("document.querySelectorAll('h1').length")?, 1, "{name}");
            if let Some(folder) = &folder {
                fs::write(Path::new(folder).join(format!("{name}-{theme}.png")), browser.screenshot()?)?;
            }
        }
        backgrounds.push(background()?);
    }
    browser.open(&dashboard.url("/"))?;
    browser.press("Switch between light and dark", "")?;
    browser.open(&dashboard.url("/"))?;
    assert!(backgrounds[0] != backgrounds[1] && background()? == backgrounds[0]);
    assert_eq!(browser.errors()?, [] as [Value; 0]);
    Ok(())
}

async fn a_bad_night(cli: &Cli) -> Result<Dashboard> {
    let undecodable = format!("unknown variant `{}`, expected `card` or `transfer` at line 1", "voucher".repeat(12));
    bury_orders(cli, "shop.order-placed", "billing.invoices", "tax service answered 503", 64).await?;
    bury_orders(cli, "shop.order-placed", "billing.invoices", &undecodable, 3).await?;
    bury_orders(cli, "shop.order-paid", "mail.receipts", "550 mailbox unavailable", 7).await?;
    cli.ok("subscriber create shop.order-paid depot.picking");
    cli.ok("subscriber create shop.page-viewed search.index");
    misaddressed::<Sqlite>(cli).await?.flush().await?;
    crate::sagas::check_out(cli, 4).await?;
    Ok(Dashboard::start(cli, &[]))
}

async fn bury_orders(cli: &Cli, topic: &str, subscriber: &str, error: &str, count: usize) -> Result<()> {
    let data = r#"{"order":1042,"customer":"ada","cents":12990,"lines":[{"sku":"TEA-250","quantity":3}]}"#;
    let orders = (0..count).map(|_| order(messaging_core::Uuid::now_v7(), &format!("urn:message:{topic}"), data));
    bury(cli, topic, subscriber, error, orders.collect()).await
}

/// Gives the charts half a minute of history.
async fn draw_charts(cli: &Cli, dashboard: &Dashboard) -> Result<()> {
    for step in 0..18 {
        cli.publish("shop.page-viewed --type viewed", &"{}".repeat(40 + step * step * 37 % 300));
        if step % 5 == 4 {
            bury_orders(cli, "shop.order-placed", "billing.invoices", "tax service answered 503", 5 * step).await?;
        }
        dashboard.get("/live");
        tokio::time::sleep(std::time::Duration::from_millis(1600)).await;
    }
    Ok(())
}
