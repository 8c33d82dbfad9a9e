//! The consuming side: a runtime in this process, or in others that report each delivery through a pipe.

use std::io::{BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use messaging_runtime::middleware::{Middleware, Next, PublishMiddleware};
use messaging_runtime::{Bus, Context, Delivery, Failure, HandlerError, Runtime, RuntimeOptions, Subscription, batch};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;

use crate::arrivals::{Arrivals, DAMAGED};
use crate::cases::{Flow, Handler, Load, Twist};
use crate::freight::Freight;
use crate::site::{Site, subscription_name};

pub const SLOW_WAIT: Duration = Duration::from_millis(10);

/// While this is set, handlers make a dead letter of every message.
pub static REJECTING: AtomicBool = AtomicBool::new(false);

/// Takes the number of each delivery.
pub type Report = Arc<dyn Fn(u64) + Send + Sync>;

struct Desk {
    load: Load,
    subscriber: u64,
    report: Report,
}

impl Desk {
    fn record(&self, order: &harness::Order) {
        let delivery = order.is_intact().then(|| order.id * self.load.subscribers as u64 + self.subscriber);
        (self.report)(delivery.unwrap_or(DAMAGED));
    }
}

async fn handle<M: Freight>(message: M, cx: Context<Desk>) -> Result<M::Reply, HandlerError> {
    let order = message.into_order();
    match cx.state().load.handler {
        _ if REJECTING.load(Relaxed) => return Err(Failure::permanent("rejected on purpose").into()),
        Handler::Failing if is_unlucky(order.id) && cx.attempt() == 1 => return Err("failed on purpose".into()),
        Handler::Slow => sleep(SLOW_WAIT).await,
        _ => {}
    }
    cx.state().record(&order);
    Ok(M::reply())
}

/// Scattered, so that it is not always the same keys that fail.
fn is_unlucky(id: u64) -> bool {
    (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).is_multiple_of(100)
}

async fn handle_many<M: Freight>(messages: Vec<(M, Context<Desk>)>) -> Vec<Result<M::Reply, HandlerError>> {
    let record = |(message, cx): (M, Context<Desk>)| {
        cx.state().record(&message.into_order());
        Ok(M::reply())
    };
    messages.into_iter().map(record).collect()
}

pub struct PassOn;

impl PublishMiddleware for PassOn {}

impl Middleware for PassOn {
    async fn handle(&self, _: &Delivery, next: Next<'_>) -> Result<(), HandlerError> {
        next.run().await
    }
}

/// Creates the queues.
pub async fn runtime<M: Freight>(site: &Site, bus: &Bus, report: Report) -> Result<Runtime> {
    let load = site.load;
    let desk = |subscriber: usize| Desk { load, subscriber: subscriber as u64, report: report.clone() };
    let mut options = RuntimeOptions::default();
    if load.twist == Twist::WideWindow {
        (options.prefetch, options.prefetch_bytes) = (16 * options.prefetch, 16 * options.prefetch_bytes);
    }
    let mut builder = Runtime::builder(bus).options(options).state(desk(0));
    for subscriber in 0..load.subscribers {
        let subscription = Subscription::new(subscription_name(subscriber));
        let subscription = match load.handler {
            Handler::Batch => subscription.on(batch(256, Duration::from_millis(5), handle_many::<M>)),
            _ => subscription.on(handle::<M>),
        };
        builder = builder.state(desk(subscriber)).subscription(match load.twist {
            Twist::Broadcast => subscription.broadcast(),
            Twist::Middleware => subscription.middleware(PassOn),
            _ if load.flow == Flow::Idle => subscription.topic(site.topic_of(subscriber)),
            _ => subscription,
        });
    }
    Ok(builder.build().await?)
}

pub enum Consumers {
    Here(oneshot::Sender<()>, JoinHandle<messaging_runtime::Result<()>>),
    Apart(Vec<Child>),
}

impl Consumers {
    pub fn here(runtime: Runtime) -> Self {
        let (stop, stopped) = oneshot::channel();
        Self::Here(stop, tokio::spawn(runtime.run_until(async { _ = stopped.await })))
    }

    /// Starts this program again for each, and waits until all have their queues open.
    pub fn apart(site: &Site, arrivals: &Arc<Arrivals>) -> Result<Self> {
        let mut children = Vec::new();
        for _ in 0..site.load.processes {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(std::env::args_os().skip(1)).args(["--consume", &site.topic]);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let mut reports = BufReader::new(child.stdout.take().context("a consumer has no output")?);
            reports.read_exact(&mut [0]).context("a consumer did not start")?;
            let arrivals = arrivals.clone();
            std::thread::spawn(move || {
                let mut delivery = [0; 8];
                while reports.read_exact(&mut delivery).is_ok() {
                    arrivals.mark(u64::from_le_bytes(delivery));
                }
            });
            children.push(child);
        }
        Ok(Self::Apart(children))
    }

    /// Returns once the last verdicts are written.
    pub async fn stop(self) -> Result<()> {
        match self {
            Self::Here(stop, task) => {
                drop(stop);
                Ok(task.await??)
            }
            Self::Apart(children) => children.into_iter().try_for_each(|mut child| {
                ensure!(child.wait()?.success(), "a consumer failed");
                Ok(())
            }),
        }
    }
}

/// The other end of [`Consumers::apart`]. It consumes until its input is closed.
pub async fn serve<M: Freight>(site: &Site) -> Result<()> {
    // The first byte says that it is ready.
    let unsent = Arc::new(Mutex::new(vec![0]));
    let buffer = unsent.clone();
    let report = Arc::new(move |delivery: u64| buffer.lock().unwrap().extend(delivery.to_le_bytes()));
    let bus = site.bus::<M>("bench").await?;
    let consumers = Consumers::here(runtime::<M>(site, &bus, report).await?);
    let input = spawn_blocking(|| std::io::stdin().read(&mut [0]));
    while !input.is_finished() {
        let reports = std::mem::take(&mut *unsent.lock().unwrap());
        std::io::stdout().write_all(&reports).and_then(|()| std::io::stdout().flush())?;
        sleep(Duration::from_millis(4)).await;
    }
    consumers.stop().await
}
