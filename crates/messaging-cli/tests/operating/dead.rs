use std::collections::BTreeSet;

use anyhow::Result;
use messaging_core::steers_display;
use messaging_core::{InstanceId, Timestamp, json};
use messaging_ports::{Budget, Queue, QueueSpec};
use serde_json::json;
use test_servers::eventually;

use crate::rig::{Cli, Running, Shop, bury, order};

pub(crate) async fn a_bad_message_is_found_and_redriven_after_a_fix(cli: Cli) -> Result<()> {
    let shop = Shop::open(&cli).await?;
    let orders = [order(1, "placed", r#"{"to":"ada"}"#), order(2, "placed", r#"{"to":"bad","sum":1.10}"#)];
    cli.publish("orders", str::from_utf8(&json::batch_to_vec(&orders))?);
    cli.until("shop.mail", "dead", 1).await;

    assert!(cli.ok("dead list").contains(r#"no mailbox for {"to":"bad""#));
    let [letter] = &cli.json("dead list --error mailbox")[..] else { panic!("not one dead letter") };
    assert_eq!([&letter["subscriber"], &letter["attempts"]], [&json!("shop.mail"), &json!(2)]);
    assert_eq!(letter["message"]["id"], "2");
    let shown = cli.ok("dead show --id 2");
    assert!(
        shown.contains("Trace id    4bf92f3577b34da6a3ce929d0e0e4736\n") && shown.contains(r#""sum": 1.10"#),
        "{shown}"
    );

    shop.fix();
    assert_eq!(cli.ok("dead redrive --subscriber shop.mail --id 2"), "Redrove 1 dead letter.\n");
    shop.handles(&["audit 1 attempt 1", "audit 2 attempt 1", "mail 1 attempt 1", "mail 2 attempt 1"]).await;
    cli.fails("dead show --all", 4, "no dead letter matches");
    Ok(())
}

pub(crate) async fn each_condition_chooses_and_purge_asks_first(cli: Cli) -> Result<()> {
    bury(&cli, "orders", "shop.mail", "timed out", vec![order("a", "placed", "1"), order("b", "paid", "1")]).await?;
    bury(&cli, "refunds", "shop.bank", "refused", vec![order("c", "paid", "1")]).await?;
    let ids = |conditions: &str| {
        let letters = cli.json(&format!("dead list {conditions}"));
        let ids: BTreeSet<_> = letters.iter().map(|letter| letter["message"]["id"].as_str().unwrap()).collect();
        ids.into_iter().collect::<String>()
    };
    let last = cli.json("dead show --id c").remove(0);
    let (died, handle) = (last["died"].as_str().unwrap().parse::<Timestamp>()?, last["handle"].as_str().unwrap());
    for (conditions, expected) in [
        ("--topic refunds", "c"),
        ("--subscriber shop.mail", "ab"),
        ("--id b", "b"),
        ("--type paid --error out", "b"),
        ("--since 2h", "abc"),
        ("--before 2001-02-03", ""),
        (&format!("--since {died}"), "c"),
        (&format!("--handle {handle}"), "c"),
    ] {
        assert_eq!(ids(conditions), expected, "{conditions}");
    }
    let counts: Vec<_> = cli.json("dead list --by-error").iter().map(|group| group["count"].clone()).collect();
    assert_eq!(counts, [2, 1]);
    cli.fails("dead list --topic ordres", 4, "no queue has this --topic");
    cli.fails("dead list --by-error --topic orders --subscriber shop.bank", 4, "no queue has");
    assert_eq!(cli.feed("dead list --topic orders --id c", "").err, "No dead letters match.\n");
    let cut = cli.feed("dead list --limit 2", "");
    assert!(cut.out.lines().count() == 3 && cut.err.contains("Only the first 2"), "{cut:?}");

    cli.fails("dead purge --yes", 2, "--all");
    cli.fails("dead purge --yes --error=", 2, "--error");
    cli.fails("dead purge --all", 1, "Delete 3 dead letters for good?");
    assert_eq!((cli.feed("dead purge --all", "n\n").code, ids("--all").as_str()), (1, "abc"));
    assert_eq!(cli.feed("dead purge --type paid", "y\n").out, "Purged 2 dead letters.\n");
    assert_eq!(ids("--all"), "a");
    assert_eq!(cli.json("dead purge --all --yes"), [json!({ "purged": 1 })]);
    Ok(())
}

pub(crate) async fn purge_counts_all_however_many_errors_there_are(cli: Cli) -> Result<()> {
    bury(&cli, "orders", "shop.mail", "no order {id}", (0..2500).map(|id| order(id, "placed", "1")).collect()).await?;
    assert_eq!(cli.json("dead list --by-error --limit 9999").len(), 2500);
    cli.fails("dead purge --all", 1, "Delete 2,500 dead letters for good?");
    assert_eq!(cli.json("dead list").len(), 2500);
    Ok(())
}

pub(crate) async fn a_killed_redrive_loses_nothing(cli: Cli) -> Result<()> {
    // More than two of the batches that a transport moves at a time.
    const LETTERS: usize = 4100;
    bury(&cli, "orders", "shop.mail", "timed out", (0..LETTERS).map(|id| order(id, "placed", "1")).collect()).await?;
    let (operator, topic, subscriber) = (cli.operator().await?, "orders".parse()?, "shop.mail".parse()?);
    let redrive = Running::start(&mut cli.command("dead redrive --all"));
    eventually("it has begun", async || operator.queue(&topic, &subscriber).await.unwrap().waiting > Some(0)).await?;
    drop(redrive);

    let again = cli.feed("dead redrive --all", "");
    assert!(matches!(again.code, 0 | 4), "{again:?}");
    let spec = QueueSpec::new(Queue::Shared(topic, subscriber), InstanceId::generate());
    let (queue, mut ids) = (operator.transport().open(&spec).await?, BTreeSet::new());
    while ids.len() < LETTERS {
        queue.wait().await;
        for delivery in queue.fetch(Budget { messages: 1000, bytes: 1 << 20 }).await? {
            ids.insert(delivery.body.envelope().unwrap().id().to_owned());
            delivery.lease.ack();
        }
        queue.settle().await?;
    }
    Ok(())
}

pub(crate) async fn message_text_cannot_steer_the_terminal(cli: Cli) -> Result<()> {
    let escapes = "\x1b[2J\x1b]0;title\x07\u{9b}1m\u{202e}\r";
    let mut text = order("a\u{202e}", "placed", "1");
    text.set_data("text/plain", escapes.into())?;
    text.set_header("note", escapes)?;
    let messages = vec![text, order("b", "placed", "{\r\n\t\"a\": \"\u{9b}\u{7f}\"\n}")];
    cli.publish("orders", str::from_utf8(&json::batch_to_vec(&messages))?);
    bury(&cli, "refunds", "shop.mail", escapes, messages).await?;
    for line in ["dead list", "dead list --by-error", "dead show --all", "replay orders --since 1h"] {
        let printed = cli.ok(line) + &cli.ok(&format!("{line} --json"));
        assert!(!printed.replace('\n', "").contains(steers_display), "{line}: {printed:?}");
    }
    let data: Vec<_> = cli.json("dead show --all").iter().map(|letter| letter["message"]["data"].clone()).collect();
    assert_eq!(data, [json!(escapes), json!({ "a": "\u{9b}\u{7f}" })]);
    Ok(())
}
