//! An outbox's relay against a transport's real refusals and outages.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use messaging_core::Message;
use messaging_outbox::{Outbox, OutboxOptions, Selection};
use messaging_runtime::{Context, Runtime, RuntimeBuilder, Subscription};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sqlx::Sqlite;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};
use tempfile::TempDir;
use test_servers::{Server, eventually};
use tokio::time::sleep;

#[derive(Deserialize, Message, Serialize)]
struct Job {
    #[message(key)]
    key: String,
    number: u32,
}

type Handled = Arc<Mutex<Vec<Job>>>;

async fn record(job: Job, cx: Context<Handled>) -> Result<()> {
    cx.state().lock().push(job);
    Ok(())
}

struct Shop {
    outbox: Outbox<Sqlite>,
    topic: &'static str,
    handled: Handled,
    _folder: TempDir,
}

impl Shop {
    /// Its outbox gives up at the first refusal, so that an outage which counted as one would leave a dead letter.
    async fn open(url: &str, topic: &'static str) -> Result<Self> {
        let (folder, mut options) = (tempfile::tempdir()?, OutboxOptions::default());
        options.attempts = 1;
        let file = SqliteConnectOptions::new().filename(folder.path().join("app.db")).create_if_missing(true);
        let pool = SqlitePoolOptions::new().connect_with(file.journal_mode(SqliteJournalMode::Wal)).await?;
        let outbox = Outbox::open_with(pool, &crate::connect(url).await?, options).await?;
        Ok(Self { outbox, topic, handled: Handled::default(), _folder: folder })
    }

    fn host(&self, name: &str) -> RuntimeBuilder<Handled> {
        let subscription = Subscription::new(name).topic(self.topic).on(record);
        Runtime::builder(self.outbox.bus()).state(self.handled.clone()).subscription(subscription)
    }

    async fn commit(&self, key: &str, number: u32) -> Result<()> {
        let mut tx = self.outbox.pool().begin().await?;
        self.outbox.publish(&mut tx, &Job { key: key.into(), number }).topic(self.topic).await?;
        Ok(tx.commit().await?)
    }

    /// Waits until the numbers below `count` have been handled for `key`, each first in its turn.
    async fn has_handled(&self, key: &str, count: u32) -> Result<()> {
        let numbers =
            || self.handled.lock().iter().filter(|job| job.key == key).map(|job| job.number).collect::<Vec<_>>();
        eventually(&format!("{key} is handled"), async || numbers().contains(&(count - 1))).await?;
        numbers().into_iter().try_fold(0, |next, number| {
            ensure!(number <= next, "{number} of {key} came before {next}");
            Ok(next.max(number + 1))
        })?;
        Ok(())
    }

    async fn empties(&self, dead: u64) -> Result<()> {
        let admin = self.outbox.admin();
        let counts = async || admin.status().await.map(|now| [now.backlog, now.held, now.dead].map(|n| n.at_least));
        Ok(eventually("the outbox is empty", async || counts().await.is_ok_and(|now| now == [0, 0, dead])).await?)
    }
}

/// Every transport refuses a command for a queue that was never declared.
pub(crate) async fn what_is_refused_is_kept(url: &str) -> Result<()> {
    let shop = Shop::open(url, "refusals").await?;
    let runtime = shop.host("worker").task(shop.outbox.relay()).build().await?;
    let mut tx = shop.outbox.pool().begin().await?;
    let command = Job { key: "command".into(), number: 0 };
    shop.outbox.publish(&mut tx, &command).topic(shop.topic).to("shop.late").await?;
    tx.commit().await?;
    let story = async {
        for number in 0..100 {
            shop.commit("good", number).await?;
        }
        shop.has_handled("good", 100).await?;
        shop.empties(1).await?;
        let dead = shop.outbox.admin().dead_letters(None, 10).await?;
        ensure!(dead[0].error.contains("shop.late"), "{dead:?}");
        ensure!(shop.handled.lock().iter().all(|job| job.key == "good"), "a bystander got the command");

        let receiver = shop.host("late").build().await?;
        shop.outbox.admin().redrive(Selection::All).await?;
        receiver.run_until(shop.has_handled("command", 1)).await??;
        shop.empties(0).await
    };
    runtime.run_until(story).await??;
    shop.outbox.bus().close().await;
    Ok(())
}

/// First with one message and nothing after it, then with several publishers that run through the outage.
pub(crate) async fn it_empties_after_an_outage(url: &str, server: &Server) -> Result<()> {
    let shop = Shop::open(url, "outages").await?;
    let runtime = shop.host("worker").task(shop.outbox.relay()).build().await?;
    let (handle, is_over) = (runtime.handle(), Cell::new(false));
    let go_away = async || {
        eventually("health is good", async || handle.health().is_ready()).await?;
        server.kill().await?;
        eventually("health shows the outage", async || !handle.health().is_ready()).await
    };
    let publish = async |key| {
        let mut count = 0;
        while !is_over.get() {
            shop.commit(key, count).await?;
            count += 1;
            sleep(Duration::from_millis(100)).await;
        }
        shop.has_handled(key, count).await
    };
    let story = async {
        go_away().await?;
        shop.commit("alone", 0).await?;
        server.restart().await?;
        shop.has_handled("alone", 1).await?;
        shop.empties(0).await?;

        let outage = async {
            go_away().await?;
            server.restart().await?;
            is_over.set(true);
            anyhow::Ok(())
        };
        tokio::try_join!(try_join_all(["a", "b", "c"].map(&publish)), outage)?;
        shop.empties(0).await
    };
    runtime.run_until(story).await?
}
