//! One queue on one cluster, reached through the transport and around it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::select_all;
use messaging_core::{Destination, Envelope, InstanceId, Subscriber, Topic};
use messaging_kafka::KafkaTransport;
use messaging_ports::{
    Admin, Budget, DeadFilter, DeadLetter, Delivery, Inbound, Node, Outbound, Outgoing, Queue, QueueSpec, Receipt,
    Transport,
};
use test_servers::kafka::Broker;
use tokio::time::timeout;

use crate::outsider::Outsider;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Short, unless the cluster is somebody else's: Apache Kafka refuses less than 9 seconds.
pub(crate) fn lease() -> Duration {
    Duration::from_secs(if std::env::var_os("TEST_KAFKA_URL").is_some() { 9 } else { 3 })
}

pub(crate) fn with_options(url: &str, options: &str) -> String {
    format!("{url}{}{options}", if url.contains('?') { '&' } else { '?' })
}

pub(crate) async fn connect(url: &str) -> Result<Arc<KafkaTransport>> {
    let transport = KafkaTransport::new(url)?;
    transport.start(&Node::new("billing".parse()?, InstanceId::generate())).await?;
    Ok(Arc::new(transport))
}

pub(crate) struct Rig {
    pub lease: Duration,
    pub transport: Arc<KafkaTransport>,
    pub outsider: Outsider,
    pub topic: Topic,
    pub subscriber: Subscriber,
    _broker: Option<Broker>,
}

impl Rig {
    pub(crate) async fn start(options: &str) -> Result<Self> {
        let broker = Broker::start().await?;
        let rig = Self::on(&with_options(broker.url(), options)).await?;
        Ok(Self { _broker: Some(broker), ..rig })
    }

    pub(crate) async fn on(url: &str) -> Result<Self> {
        Ok(Self {
            lease: lease(),
            transport: connect(url).await?,
            outsider: Outsider::new(url)?,
            topic: format!("orders-{:x}", fastrand::u64(..)).parse()?,
            subscriber: "billing.invoices".parse()?,
            _broker: None,
        })
    }

    /// The group's name, with a suffix.
    pub(crate) fn named(&self, suffix: &str) -> String {
        format!("{}.billing.invoices{suffix}", self.topic)
    }

    pub(crate) fn spec(&self) -> QueueSpec {
        let mut spec =
            QueueSpec::new(Queue::Shared(self.topic.clone(), self.subscriber.clone()), InstanceId::generate());
        spec.lease = self.lease;
        spec
    }

    pub(crate) async fn open(&self) -> Result<Box<dyn Inbound>> {
        Ok(self.transport.open(&self.spec()).await?)
    }

    pub(crate) async fn try_publish(&self, events: impl IntoIterator<Item = Envelope>) -> Vec<Receipt> {
        let batch: Vec<_> = events.into_iter().map(Outgoing::from).collect();
        self.transport.send(&Destination::Topic(self.topic.clone()), &batch).await
    }

    pub(crate) async fn publish(&self, events: impl IntoIterator<Item = Envelope>) -> Result<()> {
        Ok(self.try_publish(events).await.into_iter().collect::<Receipt>()?)
    }

    pub(crate) fn admin(&self) -> &dyn Admin {
        &*self.transport
    }

    pub(crate) fn filter(&self) -> DeadFilter {
        DeadFilter::queue(&self.topic, &self.subscriber)
    }

    pub(crate) async fn dead_letters(&self) -> Result<Vec<DeadLetter>> {
        Ok(self.admin().dead_letters(&self.filter(), None, 100).await?)
    }

    /// The group's offset in the first partition of the topic.
    pub(crate) fn committed(&self) -> Option<i64> {
        self.outsider.committed(&self.named(""), self.topic.as_str())
    }
}

#[expect(clippy::unwrap_used, reason = "the names are constants")]
pub(crate) fn event(id: impl ToString, key: Option<&str>) -> Envelope {
    let mut event = Envelope::new(&"/shop".parse().unwrap(), &"com.example.order".parse().unwrap());
    event.set_id(&id.to_string()).unwrap();
    event.set_data("application/json", "{\"cents\":7}".into()).unwrap();
    key.inspect(|key| event.set_key(key).unwrap());
    event
}

pub(crate) fn id_of(delivery: &Delivery) -> &str {
    delivery.body.envelope().map_or("unreadable", Envelope::id)
}

/// One round of what the runtime does. It keeps all of these consumers alive, and returns what each fetched.
pub(crate) async fn turn(consumers: &[&dyn Inbound], messages: usize) -> Result<Vec<Vec<Delivery>>> {
    select_all(consumers.iter().map(|consumer| consumer.wait())).await;
    let mut fetched = Vec::new();
    for consumer in consumers {
        fetched.push(match consumer.fetch(Budget { messages, bytes: 64 << 20 }).await {
            Err(fault) if !fault.is_permanent() => Vec::new(),
            deliveries => deliveries?,
        });
    }
    Ok(fetched)
}

pub(crate) async fn take_many(consumer: &dyn Inbound, count: usize) -> Result<Vec<Delivery>> {
    let mut taken = Vec::new();
    let taking = async {
        while taken.len() < count {
            taken.extend(turn(&[consumer], count - taken.len()).await?.into_iter().flatten());
        }
        anyhow::Ok(())
    };
    let ended = timeout(PATIENCE, taking).await;
    ensure!(ended.is_ok(), "only {} of {count} messages came", taken.len());
    ended?.map(|()| taken)
}

pub(crate) async fn take<const N: usize>(consumer: &dyn Inbound) -> Result<[Delivery; N]> {
    take_many(consumer, N).await?.try_into().ok().context("too many messages came")
}
