//! `Admin`, with nothing but AMQP.

mod dead;
mod status;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use messaging_core::{Subscriber, Topic};
use messaging_ports::{Admin, DeadFilter, DeadGroup, DeadLetter, Fault, QueueStatus, async_trait};

use self::dead::Action;
use crate::RabbitMqTransport;

const PAGE_BYTES: usize = 32 << 20;

#[async_trait]
impl Admin for RabbitMqTransport {
    async fn queues(&self) -> Result<Vec<QueueStatus>, Fault> {
        self.session()?.statuses().await
    }

    async fn dead_letters(
        &self,
        filter: &DeadFilter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Fault> {
        let (mut page, mut bytes) = (BTreeMap::new(), 0);
        // Handles sort by queue and time. Once a page is cut, nothing past the cut may join it.
        let mut cut: Option<String> = None;
        let collect = |letter: DeadLetter| {
            if Some(letter.handle.as_str()) <= after || cut.as_ref().is_some_and(|cut| letter.handle >= *cut) {
                return;
            }
            bytes += letter.body.size();
            page.insert(letter.handle.clone(), letter);
            while page.len() > limit || bytes > PAGE_BYTES && page.len() > 1 {
                let Some((handle, last)) = page.pop_last() else { break };
                bytes -= last.body.size();
                cut = Some(handle);
            }
        };
        self.session()?.visit_dead(filter, Action::Look, collect).await?;
        Ok(page.into_values().collect())
    }

    async fn dead_groups(&self, filter: &DeadFilter, limit: usize) -> Result<Vec<DeadGroup>, Fault> {
        let mut groups = BTreeMap::new();
        let count = |DeadLetter { topic, subscriber, reason, at, .. }| {
            let key = (topic.clone(), subscriber.clone(), reason.clone());
            let group = groups.entry(key).or_insert(DeadGroup { topic, subscriber, reason, count: 0, latest: at });
            (group.count, group.latest) = (group.count + 1, group.latest.max(at));
        };
        self.session()?.visit_dead(filter, Action::Look, count).await?;
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.count));
        groups.truncate(limit);
        Ok(groups)
    }

    async fn redrive(&self, filter: &DeadFilter) -> Result<u64, Fault> {
        self.session()?.visit_dead(filter, Action::Redrive, drop).await
    }

    async fn purge(&self, filter: &DeadFilter) -> Result<u64, Fault> {
        self.session()?.visit_dead(filter, Action::Purge, drop).await
    }

    async fn remove_queue(&self, topic: &Topic, subscriber: &Subscriber) -> Result<bool, Fault> {
        self.session()?.remove_subscriber(topic, subscriber).await
    }
}
