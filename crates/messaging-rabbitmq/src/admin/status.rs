//! Counting and removing subscribers' queues.

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use messaging_core::{Subscriber, Topic};
use messaging_ports::{Attach, Fault, QueueStatus};

use crate::catalog::Catalog;
use crate::layout::Home;
use crate::session::Session;
use crate::topology::Depth;

const COUNTED_AT_ONCE: usize = 4;

impl Session {
    pub(super) async fn statuses(&self) -> Result<Vec<QueueStatus>, Fault> {
        let catalog = self.catalog().await?;
        let counting: Vec<_> = catalog.homes().map(|home| self.status(home, &catalog)).collect();
        let counted: Vec<_> = stream::iter(counting).buffered(COUNTED_AT_ONCE).try_collect().await?;
        let mut statuses: Vec<_> = counted.into_iter().flatten().collect();
        for topic in catalog.held() {
            self.count_held(topic, &mut statuses).await?;
        }
        Ok(statuses)
    }

    /// `None` if its queues are gone.
    async fn status(&self, home: &Home, catalog: &Catalog) -> Result<Option<QueueStatus>, Fault> {
        let retries = catalog.retry_steps(home).map(|step| home.retries(step).name).collect();
        let queues = self.depths(home.slots().map(|lane| home.queue_name(lane)).collect());
        let (queues, retries, dead) =
            tokio::try_join!(queues, self.depths(retries), self.depths(vec![home.dead().name]))?;
        let ready = |depths: &[Depth]| depths.iter().map(|depth| u64::from(depth.ready)).sum();
        // AMQP does not tell how many messages consumers have.
        let unattended = |depths: &[Depth]| depths.iter().all(|depth| depth.consumers == 0);
        let mut status = QueueStatus::new(home.topic.clone(), Some(home.subscriber.clone()));
        status.waiting = Some(ready(&queues));
        status.in_flight = unattended(&queues).then_some(0);
        status.has_consumer = Some(!unattended(&queues));
        status.scheduled = Some(ready(&retries));
        status.dead = unattended(&dead).then(|| ready(&dead));
        Ok((!queues.is_empty()).then_some(status))
    }

    /// Of those that exist.
    async fn depths(&self, queues: Vec<String>) -> Result<Vec<Depth>, Fault> {
        Ok(try_join_all(queues.iter().map(|queue| self.depth(queue))).await?.into_iter().flatten().collect())
    }

    /// Held messages count as the first subscriber's, once there is one.
    async fn count_held(&self, topic: &Topic, statuses: &mut Vec<QueueStatus>) -> Result<(), Fault> {
        let Some(held) = self.depth(&self.layout.topic(topic).held().name).await? else { return Ok(()) };
        for status in statuses.iter_mut().filter(|status| status.topic == *topic) {
            let Some(subscriber) = &status.subscriber else { continue };
            if self.is_first(topic, subscriber).await? {
                status.waiting = status.waiting.map(|waiting| waiting + u64::from(held.ready));
                status.in_flight = status.in_flight.filter(|_| held.consumers == 0);
                return Ok(());
            }
        }
        if held.ready > 0 {
            let mut status = QueueStatus::new(topic.clone(), None);
            status.waiting = Some(held.ready.into());
            statuses.push(status);
        }
        Ok(())
    }

    /// Queues that it was attached to are somebody else's, and stay.
    pub(super) async fn remove_subscriber(&self, topic: &Topic, subscriber: &Subscriber) -> Result<bool, Fault> {
        let catalog = self.catalog().await?;
        let own = self.layout.home(topic, subscriber, &Attach::default());
        let attached = catalog.homes().find(|home| home.name == own.name && home.group.is_some());
        if let Some(attached) = attached {
            self.unbind_home(attached).await?;
        }
        let existed = attached.is_some() || self.depth(&own.name).await?.is_some();
        if self.is_first(topic, subscriber).await? {
            let names = self.layout.topic(topic);
            self.delete_queue(&names.held().name).await?;
            self.delete_exchange(&names.first_marker()).await?;
        }
        if existed && self.options().declare {
            self.declare_topic(topic).await?;
            self.hold_unless_subscribed(topic).await?;
        }
        let retries = catalog.retry_steps(&own).map(|step| own.retries(step).name);
        let queues =
            retries.chain(own.slots().map(|lane| own.queue_name(lane))).chain([own.dead().name, own.notes().name]);
        for queue in queues.collect::<Vec<_>>() {
            self.delete_queue(&queue).await?;
        }
        if catalog.homes().any(|home| home.name == own.name) {
            self.unlist(topic, subscriber).await?;
        }
        Ok(existed)
    }
}
