use std::ops::Bound;

use messaging_core::{Destination, ErrorKind, Subscriber, Timestamp, Topic};
use messaging_ports::{Admin, Body, DeadFilter, DeadLetter, Fault, QueueStatus, async_trait};
use tokio::time::Instant;

use crate::InMemoryTransport;
use crate::queue::QueueState;

#[async_trait]
impl Admin for InMemoryTransport {
    async fn queues(&self) -> Result<Vec<QueueStatus>, Fault> {
        let state = &mut *self.connection.lock()?;
        let now = Instant::now();
        let counts = state.agenda.counts();
        let scheduled_for = |to: Destination| counts.get(&to).copied().unwrap_or(0);
        let mut statuses = Vec::new();
        for (name, topic) in &state.topics {
            let for_all = scheduled_for(Destination::Topic(name.clone()));
            for (subscriber, queue) in &topic.subscribers {
                let Some(mut status) = state.queues[*queue].status(now) else { continue };
                let for_one = scheduled_for(Destination::Queue(name.clone(), subscriber.clone()));
                status.scheduled = status.scheduled.map(|retrying| retrying + for_all + for_one);
                statuses.push(status);
            }
            let mut kept = topic.log.kept();
            if topic.subscribers.is_empty() && (kept.len() > 0 || for_all > 0) {
                let mut status = QueueStatus::new(name.clone(), None);
                (status.waiting, status.scheduled) = (Some(kept.len() as u64), Some(for_all));
                (status.in_flight, status.dead) = (Some(0), Some(0));
                status.oldest = kept.next().map(|(at, _)| *at);
                statuses.push(status);
            }
        }
        Ok(statuses)
    }

    async fn dead_letters(
        &self,
        filter: &DeadFilter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Fault> {
        let unknown = |_| Fault::permanent(ErrorKind::Refused, "`after` is not the handle of an in-memory dead letter");
        let after: u64 = after.map_or(Ok(0), str::parse).map_err(unknown)?;
        let state = self.connection.lock()?;
        let mut page = Vec::new();
        for (_, queue) in &state.queues {
            let later = queue.dead.range((Bound::Excluded(after), Bound::Unbounded));
            page.extend(later.filter(|(_, letter)| filter.matches(letter)).take(limit));
        }
        page.sort_by_key(|(serial, _)| **serial);
        Ok(page.into_iter().take(limit).map(|(_, letter)| letter.clone()).collect())
    }

    async fn redrive(&self, filter: &DeadFilter) -> Result<u64, Fault> {
        let now = Timestamp::now();
        self.take_dead(filter, |queue, body| {
            if let Body::Envelope(envelope) = body {
                queue.push(envelope, now);
                queue.wake();
            }
        })
    }

    async fn purge(&self, filter: &DeadFilter) -> Result<u64, Fault> {
        self.take_dead(filter, |_, _| {})
    }

    async fn remove_queue(&self, topic: &Topic, subscriber: &Subscriber) -> Result<bool, Fault> {
        let mut state = self.connection.lock()?;
        let Some(queue) = state.shared_queue(topic, subscriber) else { return Ok(false) };
        state.remove(queue);
        self.connection.broker.room.notify_waiters();
        Ok(true)
    }
}

impl InMemoryTransport {
    fn take_dead(&self, filter: &DeadFilter, then: impl Fn(&mut QueueState, Body)) -> Result<u64, Fault> {
        let mut taken = 0;
        for (_, queue) in &mut self.connection.lock()?.queues {
            for body in queue.take_dead(filter) {
                then(queue, body);
                taken += 1;
            }
        }
        self.connection.broker.room.notify_waiters();
        Ok(taken)
    }
}
