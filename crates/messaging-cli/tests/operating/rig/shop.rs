//! Things to operate on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use messaging_core::{Destination, Envelope, InstanceId, Topic};
use messaging_ports::{Budget, Cause, DeadReason, Queue, QueueSpec};
use messaging_runtime::{Bus, Context, RetryPolicy, Runtime, Subscription};
use test_servers::eventually;

use super::Cli;

/// A service on the topic `orders`. Until it is fixed, `shop.mail` fails twice on data with `bad` in it, and quotes it.
#[derive(Clone, Default)]
pub(crate) struct Shop {
    is_fixed: Arc<AtomicBool>,
    handled: Arc<Mutex<Vec<String>>>,
}

impl Shop {
    pub(crate) async fn open(cli: &Cli) -> Result<Self> {
        let shop = Self::default();
        let bus = Bus::builder("shop", messaging_connect::connect(&cli.url).await?).build().await?;
        let retry = RetryPolicy::attempts(2).delay(Duration::from_millis(10));
        let subscription = |name| Subscription::new(name).topic("orders").retry(retry).on(Self::handle);
        let runtime = Runtime::builder(&bus).state(shop.clone());
        let runtime = runtime.subscription(subscription("mail")).subscription(subscription("audit")).build().await?;
        tokio::spawn(runtime.run_until(std::future::pending::<()>()));
        Ok(shop)
    }

    async fn handle(envelope: Envelope, cx: Context<Self>) -> Result<()> {
        let (shop, name) = (cx.state(), cx.subscriber().subscription());
        let data = String::from_utf8_lossy(envelope.data().unwrap());
        ensure!(
            name != "mail" || !data.contains("bad") || shop.is_fixed.load(Ordering::SeqCst),
            "no mailbox for {data}"
        );
        shop.handled.lock().unwrap().push(format!("{name} {} attempt {}", envelope.id(), cx.attempt()));
        Ok(())
    }

    pub(crate) fn fix(&self) {
        self.is_fixed.store(true, Ordering::SeqCst);
    }

    /// Waits for as many successes as are expected, and compares them.
    pub(crate) async fn handles(&self, expected: &[&str]) {
        eventually("all is handled", async || self.handled.lock().unwrap().len() >= expected.len()).await.unwrap();
        let mut handled = self.handled.lock().unwrap().clone();
        handled.sort();
        assert_eq!(handled, expected);
    }
}

pub(crate) fn order(id: impl ToString, ty: &str, data: &str) -> Envelope {
    let mut envelope = Envelope::new(&"/shop".parse().unwrap(), &ty.parse().unwrap());
    envelope.set_id(&id.to_string()).unwrap();
    envelope.set_data("application/json", data.to_owned().into()).unwrap();
    envelope.set_traceparent("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01").unwrap();
    envelope
}

/// Makes dead letters of `envelopes` in one queue, which must be empty or new. `{id}` in `error` stands for the id.
pub(crate) async fn bury(
    cli: &Cli,
    topic: &str,
    subscriber: &str,
    error: &str,
    envelopes: Vec<Envelope>,
) -> Result<()> {
    let (operator, topic) = (cli.operator().await?, Topic::new(topic)?);
    let spec = QueueSpec::new(Queue::Shared(topic.clone(), subscriber.parse()?), InstanceId::generate());
    let queue = operator.transport().open(&spec).await?;
    let envelopes = futures::stream::iter(envelopes.into_iter().map(Ok));
    let mut left = operator.send(&Destination::Queue(topic, subscriber.parse()?), envelopes, drop).await?;
    while left > 0 {
        queue.wait().await;
        for delivery in queue.fetch(Budget { messages: 1000, bytes: 1 << 20 }).await? {
            let error = error.replace("{id}", delivery.body.envelope().unwrap().id());
            delivery.lease.dead_letter(DeadReason::new(Cause::Failed, &error));
            left -= 1;
        }
        queue.settle().await?;
    }
    queue.close().await?;
    operator.transport().stop().await;
    Ok(())
}
