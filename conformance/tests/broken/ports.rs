use messaging_core::{Subscriber, Timestamp, Topic};
use messaging_ports::{
    Admin, DeadFilter, DeadLetter, Fault, QueueStatus, Replay, ReplayStream, Schedule, ScheduleToken, async_trait,
};

use crate::Flaw::*;
use crate::transport::Flawed;

#[async_trait]
impl Admin for Flawed {
    async fn queues(&self) -> Result<Vec<QueueStatus>, Fault> {
        let mut queues = self.inner.queues().await?;
        for queue in &mut queues {
            match self.flaw {
                Some(CountsZeroForUnknown) => queue.in_flight = Some(0),
                Some(HidesWhatWaits) => (queue.waiting, queue.in_flight) = (Some(0), Some(0)),
                Some(LendsWhatIsNotDue) => queue.in_flight = Some(1),
                _ => {}
            }
        }
        Ok(queues)
    }

    async fn dead_letters(&self, of: &DeadFilter, after: Option<&str>, limit: usize) -> Result<Vec<DeadLetter>, Fault> {
        let mut letters = self.inner.dead_letters(of, after, limit).await?;
        if self.flaw == Some(ListsDeadLettersWithoutHistory) {
            letters.iter_mut().for_each(|letter| letter.history = Default::default());
        }
        Ok(letters)
    }

    async fn redrive(&self, filter: &DeadFilter) -> Result<u64, Fault> {
        self.inner.redrive(filter).await
    }

    async fn purge(&self, filter: &DeadFilter) -> Result<u64, Fault> {
        let purged = self.inner.purge(filter).await;
        if self.flaw == Some(PurgesEverything) {
            self.inner.purge(&DeadFilter::default()).await?;
        }
        purged
    }

    async fn remove_queue(&self, topic: &Topic, subscriber: &Subscriber) -> Result<bool, Fault> {
        self.inner.remove_queue(topic, subscriber).await
    }
}

#[async_trait]
impl Replay for Flawed {
    async fn read(&self, topic: &Topic, since: Timestamp) -> Result<ReplayStream, Fault> {
        self.inner.read(topic, if self.flaw == Some(ReplaysFromTheBeginning) { Timestamp::MIN } else { since }).await
    }
}

#[async_trait]
impl Schedule for Flawed {
    async fn cancel(&self, token: &ScheduleToken) -> Result<bool, Fault> {
        if self.flaw == Some(PretendsToCancel) { Ok(true) } else { self.inner.cancel(token).await }
    }
}
