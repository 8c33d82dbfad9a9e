//! Times one case. It has the process to itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use messaging_core::{Subscriber, Timestamp, Topic};
use messaging_ports::DeadFilter;
use messaging_runtime::{Bus, RuntimeOptions};
use sqlx::{Connection, Executor, PgConnection};
use tokio::time::{sleep, timeout};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

use crate::arrivals::{Arrivals, DAMAGED};
use crate::cases::{Flow, Twist};
use crate::consume::{Consumers, REJECTING, SLOW_WAIT, runtime};
use crate::freight::Freight;
use crate::publish::Publishers;
use crate::site::{Site, subscription_name};

const SECOND: Duration = Duration::from_secs(1);
/// Long enough for every periodic job to come round.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// More deliveries than any transport makes in a second.
const FASTEST: u64 = 20_000_000;

/// Some of `rate`, `first` (the rate of a steady load's first period), `cpu` and `queries`. There are none for a case
/// that does not apply.
pub type Figures = BTreeMap<String, f64>;

fn figures<const N: usize>(named: [(&str, f64); N]) -> Figures {
    named.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub async fn measure<M: Freight>(site: &Site) -> Result<Figures> {
    watch(site)?;
    ours::empty_database(&site.url).await?;
    let (publisher, consumer) = (site.bus::<M>("shop").await?, site.bus::<M>("bench").await?);
    if !site.suits(&**publisher.transport()) {
        return Ok(Figures::new());
    }
    let most = match site.load.flow {
        Flow::Drain(messages) | Flow::Replay(messages) | Flow::Redrive(messages) => messages,
        Flow::Steady(period) => FASTEST * 2 * period.as_secs(),
        _ => FASTEST * 6,
    };
    let run = Run { site, publisher, consumer, arrivals: Arc::new(Arrivals::new(most)), most };
    let figures = match site.load.flow {
        Flow::Stream => figures([("rate", run.stream::<M>(SECOND, 1).await?[0])]),
        Flow::Steady(period) => {
            let rates = run.stream::<M>(period, 10).await?;
            eprintln!("each {period:?}: {rates:.0?}");
            figures([("first", rates[0]), ("rate", rates[9])])
        }
        Flow::Drain(_) | Flow::Replay(_) | Flow::Redrive(_) => figures([("rate", run.stored::<M>().await?)]),
        Flow::Idle => run.idle::<M>().await?,
        Flow::BareWaits => figures([("rate", run.bare_waits().await)]),
    };
    site.remove_queues(&run.consumer).await?;
    Ok(figures)
}

struct Run<'a> {
    site: &'a Site,
    publisher: Bus,
    consumer: Bus,
    arrivals: Arc<Arrivals>,
    /// How many deliveries `arrivals` has room for.
    most: u64,
}

impl Run<'_> {
    async fn runtime<M: Freight>(&self) -> Result<messaging_runtime::Runtime> {
        let arrivals = self.arrivals.clone();
        runtime::<M>(self.site, &self.consumer, Arc::new(move |delivery| arrivals.mark(delivery))).await
    }

    async fn stream<M: Freight>(&self, period: Duration, periods: usize) -> Result<Vec<f64>> {
        let load = self.site.load;
        let consumers = match load.processes {
            0 => Consumers::here(self.runtime::<M>().await?),
            _ => Consumers::apart(self.site, &self.arrivals)?,
        };
        let mut snapshot = None;
        if load.twist == Twist::Snapshot {
            let connection = snapshot.insert(PgConnection::connect(&self.site.url).await?);
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await?;
        }
        let subscribers = load.subscribers as u64;
        let publishers =
            Publishers::start::<M>(&self.publisher, load, self.most / subscribers, Some(self.arrivals.clone()));
        if let Err(silence) = self.arrivals.reach(1).await {
            return Err(publishers.stop().await.err().unwrap_or(silence));
        }
        sleep(load.warm_up).await;
        let mut rates = Vec::new();
        for _ in 0..periods {
            rates.push(self.arrivals.rate(period).await);
        }
        self.arrivals.reach(publishers.stop().await? * subscribers).await?;
        consumers.stop().await.map(|()| rates)
    }

    async fn stored<M: Freight>(&self) -> Result<f64> {
        let runtime = self.runtime::<M>().await?;
        Publishers::start::<M>(&self.publisher, self.site.load, self.most, None).finish().await?;
        let topic = Topic::new(&self.site.topic)?;
        let mut start = (Instant::now(), 0);
        let rate = |(time, arrived): (Instant, u64)| (self.most - arrived) as f64 / time.elapsed().as_secs_f64();
        if let Flow::Replay(_) = self.site.load.flow {
            return self.replay::<M>(&topic).await.map(|()| rate(start));
        }
        let redriving = matches!(self.site.load.flow, Flow::Redrive(_));
        REJECTING.store(redriving, Relaxed);
        let consumers = Consumers::here(runtime);
        if redriving {
            start.0 = self.redrive(&topic).await?;
        } else {
            // Starting and stopping would weigh more on a short backlog, and flatter a long one.
            self.arrivals.reach(self.most / 10).await?;
            start = (Instant::now(), self.arrivals.count());
        }
        self.arrivals.reach(self.most).await?;
        let rate = rate(start);
        consumers.stop().await.map(|()| rate)
    }

    async fn replay<M: Freight>(&self, topic: &Topic) -> Result<()> {
        let message_type = self.consumer.registry().get::<M>()?;
        let mut history = self.consumer.replay(topic, Timestamp::UNIX_EPOCH).await?;
        while let Some(envelope) = history.try_next().await? {
            let order = message_type.decode(&envelope)?.into_order();
            self.arrivals.mark(if order.is_intact() { order.id } else { DAMAGED });
        }
        ensure!(self.arrivals.count() == self.most, "only {} messages were replayed", self.arrivals.count());
        Ok(())
    }

    /// Waits until every message is a dead letter, and returns when the redrive began.
    async fn redrive(&self, topic: &Topic) -> Result<Instant> {
        let admin = self.publisher.transport().admin().context("the transport cannot redrive")?;
        let filter = DeadFilter::queue(topic, &Subscriber::new("bench", &subscription_name(0))?);
        let all_dead = async {
            let dead = |queue: &messaging_ports::QueueStatus| queue.topic == *topic && queue.dead >= Some(self.most);
            while !admin.queues().await?.iter().any(dead) {
                sleep(Duration::from_millis(50)).await;
            }
            anyhow::Ok(())
        };
        timeout(60 * SECOND, all_dead).await.context("not every message became a dead letter")??;
        REJECTING.store(false, Relaxed);
        let start = Instant::now();
        admin.redrive(&filter).await?;
        Ok(start)
    }

    async fn idle<M: Freight>(&self) -> Result<Figures> {
        self.publisher.close().await;
        let consumers = Consumers::here(self.runtime::<M>().await?);
        sleep(2 * SECOND).await;
        let (cpu, queries) = (cpu_seconds()?, QUERIES.load(Relaxed));
        sleep(IDLE_TIME).await;
        let (cpu, queries) = (cpu_seconds()? - cpu, QUERIES.load(Relaxed) - queries);
        let mut figures = figures([("cpu", 100.0 * cpu / IDLE_TIME.as_secs_f64())]);
        if self.site.is_sql() {
            ensure!(queries > 0, "no query was counted, though leases are renewed");
            figures.insert("queries".to_owned(), queries as f64 / IDLE_TIME.as_secs_f64());
        }
        consumers.stop().await.map(|()| figures)
    }

    async fn bare_waits(&self) -> f64 {
        let tasks = RuntimeOptions::default().concurrency;
        for first in 0..tasks as u64 {
            let arrivals = self.arrivals.clone();
            tokio::spawn(async move {
                for id in (first..).step_by(tasks) {
                    sleep(SLOW_WAIT).await;
                    arrivals.mark(id);
                }
            });
        }
        sleep(self.site.load.warm_up).await;
        self.arrivals.rate(SECOND).await
    }
}

static QUERIES: AtomicU64 = AtomicU64::new(0);

/// sqlx reports each statement that it runs.
struct CountQueries;

impl<S: tracing::Subscriber> Layer<S> for CountQueries {
    fn on_event(&self, _: &tracing::Event<'_>, _: layer::Context<'_, S>) {
        QUERIES.fetch_add(1, Relaxed);
    }
}

fn watch(site: &Site) -> Result<()> {
    if site.load.twist == Twist::Tracing {
        tracing::subscriber::set_global_default(tracing_subscriber::fmt().with_writer(std::io::sink).finish())?;
    } else if site.load.flow == Flow::Idle {
        let counter = CountQueries.with_filter(filter_fn(|event| event.target() == "sqlx::query"));
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(counter))?;
    }
    Ok(())
}

/// This process's time in user and kernel mode, which Linux gives in hundredths of a second.
fn cpu_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    Ok(after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}
