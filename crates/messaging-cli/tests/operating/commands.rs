use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use test_servers::{Port, eventually, postgres};

use crate::rig::{Cli, Dashboard, Running, Shop, bury, order};

const EVENT: &str = concat!(
    r#"{"specversion":"1.0","id":"1","source":"/shop","type":"placed","#,
    r#""datacontenttype":"application/json","data":{"sum":1.10}}"#
);

pub(crate) async fn a_subscriber_is_created_and_removed(cli: Cli) -> Result<()> {
    assert_eq!(cli.ok("subscriber create orders shop.mail"), "shop.mail on orders: created.\n");
    assert_eq!(cli.json("subscriber create orders shop.mail")[0]["outcome"], "already exists");
    cli.ok("subscriber create orders shop.audit");
    cli.publish("orders --type placed --key ada", r#"[{"n":1},{"n":2}]"#);
    cli.until("shop.mail", "waiting", 2).await;
    assert!(cli.ok("status").starts_with("TOPIC   SUBSCRIBER  WAITING  IN FLIGHT  SCHEDULED  DEAD"));

    cli.fails("subscriber remove orders shop.mail", 1, "in flight, 0 dead)? [y/N]");
    cli.fails("subscriber remove orders shop.mail", 1, "(2 waiting, ");
    assert_eq!(cli.queue("shop.mail")["waiting"], 2);
    cli.ok("subscriber remove orders shop.mail --yes");
    assert_eq!(cli.queue("shop.mail"), Value::Null);
    cli.until("shop.audit", "waiting", 2).await;
    cli.fails("subscriber remove orders shop.mail --yes", 4, "topic orders has no subscriber shop.mail");
    Ok(())
}

pub(crate) async fn tail_takes_nothing(cli: Cli) -> Result<()> {
    assert!(cli.feed("publish orders - --type earlier", "{}").err.contains("has no subscriber yet"));
    let mut tail = Running::start(&mut cli.command("tail orders --limit 1 --json"));
    assert_eq!(tail.err().next().unwrap(), "Watching orders. Press Ctrl-C to stop.");
    cli.publish("orders", EVENT);
    assert_eq!(tail.out().collect::<Vec<_>>(), [EVENT]);
    assert!(tail.0.wait()?.success());

    cli.ok("subscriber create orders shop.mail");
    cli.until("shop.mail", "waiting", 2).await;
    assert_eq!(cli.json("status").len(), 1);
    assert_eq!(cli.feed("publish orders -", EVENT).err, "");
    Ok(())
}

pub(crate) async fn history_is_printed_and_delivered_again(cli: Cli) -> Result<()> {
    let shop = Shop::open(&cli).await?;
    cli.publish("orders", EVENT);
    assert_eq!(cli.ok("replay orders --since 2h --json"), format!("{EVENT}\n"));
    assert_eq!(cli.ok("replay orders --since 2001-02-03"), "-  placed  1  {\"sum\":1.10}\n");
    assert_eq!(cli.ok("replay orders --since 2999-01-01T00:00:00+01:00"), "");

    let again = cli.feed("replay orders --since 1day --to shop.audit", "");
    assert!(again.out == "Delivered 1 message again to shop.audit.\n" && again.err.contains("inbox"), "{again:?}");
    shop.handles(&["audit 1 attempt 1", "audit 1 attempt 1", "mail 1 attempt 1"]).await;
    cli.fails("replay orders --since 1day --to shop.typo", 4, "no subscriber shop.typo");
    cli.ok("subscriber create orders shop.late --since 1h");
    assert_eq!(cli.queue("shop.late")["waiting"], 1);
    Ok(())
}

pub(crate) async fn what_rabbitmq_cannot_do_is_said(cli: Cli) -> Result<()> {
    let _shop = Shop::open(&cli).await?;
    assert_eq!(cli.queue("shop.mail")["last_seen"], Value::Null);
    cli.ok("subscriber create refunds shop.bank");
    cli.publish("refunds", EVENT);
    eventually("only the bank lacks a consumer", async || {
        cli.queue("shop.mail")["has_consumer"] == true && cli.ok("status").ends_with("unknown  no consumer\n")
    })
    .await?;
    // It would work the second time if the first had made the topic.
    (0..2).for_each(|_| cli.fails("tail ordres", 1, "cannot watch ordres"));
    cli.fails("subscriber create orders shop.late --since 1h", 5, "keeps no history");
    cli.fails("replay orders --since 1h", 5, "the amqp transport keeps no history");
    cli.fails("status --schema bus", 2, "--schema");
    let dashboard = Dashboard::start(&cli, &[]);
    assert!(dashboard.get("/scheduled").1.contains("does not schedule messages"));
    assert!(dashboard.get("/").1.contains("1 message left, and no consumer"));
    Ok(())
}

pub(crate) async fn what_kafka_cannot_do_is_said(cli: Cli) -> Result<()> {
    assert!(cli.ok("status").is_empty() && cli.ok("dead list").is_empty());
    // It would work the second time if the first had made the topic.
    (0..2).for_each(|_| cli.fails("tail ordres", 4, "Kafka topic ordres does not exist"));
    cli.fails("migrate", 2, "no tables to migrate");

    bury(&cli, "orders", "shop.mail", "timed out", vec![order(1, "placed", "1")]).await?;
    let queue = cli.queue("shop.mail");
    assert_eq!([&queue["in_flight"], &queue["last_seen"], &queue["dead"]], [&Value::Null, &Value::Null, &json!(1)]);
    let dashboard = Dashboard::start(&cli, &[]);
    assert!(dashboard.get("/scheduled").1.contains("the kafka transport does not schedule messages"));
    assert!(dashboard.get("/").1.contains("1 dead letter"));
    assert_eq!(dashboard.post("/dead", "/dead/redrive?topic=orders&subscriber=shop.mail"), 303);
    cli.until("shop.mail", "waiting", 1).await;

    let unused = Port::reserve()?;
    Cli::at(&format!("kafka://127.0.0.1:{}?timeout=1s", unused.number())).fails("status", 3, "127.0.0.1");
    Ok(())
}

pub(crate) async fn publish_sends_nothing_from_a_file_with_a_mistake(cli: Cli) -> Result<()> {
    let good = format!("{EVENT}\n").repeat(2500);
    fs::write(cli.folder.path().join("events.jsonl"), format!("{good}{{\"id\":\"2\"}}"))?;
    cli.fails("publish orders events.jsonl", 1, "events.jsonl: event 2501, line 2501");
    assert_eq!(cli.feed("publish orders - --type placed", "{} {").code, 1);
    assert!(cli.feed("publish orders - --type placed", "{").err.ends_with("1 event refused\n"));
    assert!(cli.feed("publish orders -", "{}").err.contains("plain JSON needs --type"));
    assert_eq!(cli.ok("status"), "");

    assert_eq!(cli.feed("publish orders -", &good).out, "Published 2,500 messages to orders.\n");
    assert_eq!(cli.json("status")[0]["waiting"], 2500);
    Ok(())
}

pub(crate) async fn publish_counts_lines_in_a_long_file(cli: Cli) -> Result<()> {
    // Events of three lines, some of which straddle the reader's buffer.
    let good: String = (0..6000).map(|n| format!("{{\r\n\"n\": \"{}\"\r\n}}\n", "é".repeat(n % 97))).collect();
    let refused = cli.feed("publish orders - --type placed", &format!("{good}{{\n,}}"));
    assert!(refused.err.contains("event 6001, line 18002"), "{refused:?}");
    cli.publish("orders --type placed", &good);
    let sent = cli.json("replay orders --since 1h").into_iter().map(|event| event["data"]["n"].clone());
    assert!(sent.eq((0..6000).map(|n| json!("é".repeat(n % 97)))));
    Ok(())
}

pub(crate) async fn a_closed_pipe_ends_quietly(cli: Cli) -> Result<()> {
    cli.publish("orders", EVENT);
    for line in ["status", "replay orders --since 1h --json", "migrate --print", "completions bash"] {
        assert!(!cli.ok(line).is_empty());
        let (_, writer) = std::io::pipe()?;
        let ended = cli.command(line).stdout(writer).output()?;
        assert!(ended.status.success() && ended.stderr.is_empty(), "{line}: {ended:?}");
    }
    Ok(())
}

pub(crate) async fn mistakes_have_their_exit_codes(cli: Cli) -> Result<()> {
    cli.fails("replay orders --since soon", 2, "an age like 2h");
    cli.fails("tail Orders", 2, "topic");
    cli.fails("outbox status", 2, "--database");
    cli.fails("status --url memory://", 2, "inside one process");
    cli.fails("status --url bus.db", 2, "must begin with sqlite://");
    cli.fails("migrate --url postgress://bus --database sqlite://shop.db", 2, "must begin with");
    if !cfg!(feature = "kafka") {
        cli.fails("status --url kafka://127.0.0.1", 2, "--features kafka");
    }
    Cli::at("").fails("status", 2, "MESSAGING_URL");

    let unused = Port::reserve()?;
    let away = format!("postgres://ada:hunter2@127.0.0.1:{}/shop", unused.number());
    let away = Cli { url: away.clone(), database: away, ..cli };
    for (line, code) in [("status", 3), ("outbox status", 3), ("status --help", 0)] {
        let ran = away.feed(line, "");
        assert!(ran.code == code && !format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
    Ok(())
}

pub(crate) async fn looking_creates_nothing() -> Result<()> {
    let (mut typo, database) = (Cli::at(""), postgres::database().await?);
    (typo.url, typo.database) = (typo.sqlite_url("bus.db"), typo.sqlite_url("shop.db"));
    let unmigrated = Cli { url: database.url().into(), database: database.url().into(), ..typo.clone() };
    for line in ["status", "dead list", "tail a", "replay a --since 1h", "outbox status", "dashboard --port 0"] {
        typo.fails(line, 1, "there is no SQLite file at");
        unmigrated.fails(line, 1, "`messaging migrate`");
    }
    typo.ok("migrate --print");
    assert_eq!(fs::read_dir(typo.folder.path())?.count(), 0);
    assert_eq!(database.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await?, "0");
    Ok(())
}

pub(crate) async fn printed_migrations_work() -> Result<()> {
    let database = postgres::database().await?;
    let cli = Cli { database: database.url().into(), ..Cli::at(database.url()) };
    let places = "--schema bus --table-prefix t_ --outbox-schema shop --outbox-table-prefix o_";
    database.execute(&format!("\n{}", cli.ok(&format!("migrate --print {places}")))).await?;
    cli.ok(&format!("subscriber create orders shop.mail {places}"));
    assert_eq!(cli.json(&format!("outbox status {places}"))[0]["backlog"], json!(0));
    cli.ok(&format!("saga list {places}"));
    assert_eq!(database.execute("SELECT count(*) FROM bus.t_queues, shop.o_outbox_migrations").await?, "1");
    Ok(())
}
