use messaging_core::{Destination, Subscriber, Timestamp, Topic};
use messaging_ports::{
    Admin, DeadFilter, DeadGroup, DeadLetter, QueueStatus, Schedule, ScheduleToken, Upcoming, async_trait,
};

use crate::SqlTransport;
use crate::store::Value::Text;
use crate::store::{Mode, Result};
use crate::tables::dead::{self, Removal};
use crate::tables::queues::{self, QueueName};
use crate::tables::{schedule, status};

#[async_trait]
impl Admin for SqlTransport {
    async fn queues(&self) -> Result<Vec<QueueStatus>> {
        status::queues(&*self.running()?.hub.store).await
    }

    async fn dead_letters(&self, filter: &DeadFilter, after: Option<&str>, limit: usize) -> Result<Vec<DeadLetter>> {
        dead::list(&*self.running()?.hub.store, filter, after, limit).await
    }

    async fn dead_groups(&self, filter: &DeadFilter, limit: usize) -> Result<Vec<DeadGroup>> {
        dead::groups(&*self.running()?.hub.store, filter, limit).await
    }

    async fn count_dead(&self, filter: &DeadFilter) -> Result<(u64, Option<Timestamp>)> {
        dead::count(&*self.running()?.hub.store, filter).await
    }

    async fn redrive(&self, filter: &DeadFilter) -> Result<u64> {
        dead::remove(&self.running()?.hub, filter, Removal::Redrive).await
    }

    async fn purge(&self, filter: &DeadFilter) -> Result<u64> {
        dead::remove(&self.running()?.hub, filter, Removal::Purge).await
    }

    async fn remove_queue(&self, topic: &Topic, subscriber: &Subscriber) -> Result<bool> {
        let hub = &self.running()?.hub;
        let mut session = hub.store.session(Mode::Durable).await?;
        session.lock_exclusive(topic.as_str()).await?;
        let queue = QueueName::shared(topic.as_str(), subscriber.as_str()).find(&mut session).await?;
        if let Some(queue) = queue {
            queues::retire(&mut session, queue).await?;
        }
        session.commit().await?;
        hub.announce(&mut session, topic.as_str()).await;
        if queue.is_some() {
            let destination = Destination::Queue(topic.clone(), subscriber.clone()).to_string();
            session.be_patient();
            session.query("DELETE FROM {p}scheduled WHERE destination = $1", &[Text(&destination)]).await?;
        }
        drop(session);
        queues::sweep_retired(&*hub.store).await?;
        Ok(queue.is_some())
    }
}

#[async_trait]
impl Schedule for SqlTransport {
    async fn cancel(&self, token: &ScheduleToken) -> Result<bool> {
        schedule::cancel(&*self.running()?.hub.store, token).await
    }

    async fn upcoming(&self, limit: usize) -> Result<Vec<Upcoming>> {
        schedule::upcoming(&*self.running()?.hub.store, limit).await
    }
}
