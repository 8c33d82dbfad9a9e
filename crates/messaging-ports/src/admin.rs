use std::cmp::Reverse;
use std::collections::BTreeMap;

use async_trait::async_trait;
use messaging_core::{Subscriber, Timestamp, Topic};

use crate::{DeadFilter, DeadGroup, DeadLetter, Fault};

/// Large, because on a broker each page has a high fixed cost. The transport bounds its bytes.
const GROUPING_PAGE: usize = 50_000;

/// What an operator can see and do. Something that the transport cannot do is a permanent `Unsupported` fault.
#[async_trait]
pub trait Admin: Send + Sync {
    /// The state of each shared queue, and of each topic that is keeping messages for its first subscriber.
    /// It changes nothing, so it may be dropped.
    async fn queues(&self) -> Result<Vec<QueueStatus>, Fault>;

    /// Lists up to `limit` dead letters, each queue's oldest first, beginning past the one whose handle is `after`.
    /// A page may be cut short to bound its bytes, so only an empty one ends the list. It changes nothing, so it may
    /// be dropped.
    async fn dead_letters(
        &self,
        filter: &DeadFilter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Fault>;

    /// Moves dead letters to the tail of the queue that gave up on them, with the same id and a cleared history, and
    /// returns how many. Those that die again meanwhile stay dead. If it is dropped, each is in the queue, among the
    /// dead letters, or both.
    async fn redrive(&self, filter: &DeadFilter) -> Result<u64, Fault>;

    /// Deletes dead letters for good, and returns how many. If it is dropped, some may be gone.
    async fn purge(&self, filter: &DeadFilter) -> Result<u64, Fault>;

    /// Deletes a shared queue with its backlog and dead letters, and says whether it existed. An instance that is
    /// still running makes it anew. If it is dropped, call it again.
    async fn remove_queue(&self, topic: &Topic, subscriber: &Subscriber) -> Result<bool, Fault>;

    /// Counts dead letters by queue and reason, and returns the `limit` largest groups, largest first. It changes
    /// nothing, so it may be dropped. By default it reads them all.
    async fn dead_groups(&self, filter: &DeadFilter, limit: usize) -> Result<Vec<DeadGroup>, Fault> {
        let mut counted = BTreeMap::new();
        let mut after = None;
        loop {
            let page = self.dead_letters(filter, after.as_deref(), GROUPING_PAGE).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.handle.clone());
            for DeadLetter { topic, subscriber, reason, at, .. } in page {
                let (count, latest) = counted.entry((topic, subscriber, reason)).or_insert((0, at));
                *count += 1;
                *latest = at.max(*latest);
            }
        }
        let mut groups: Vec<_> = counted
            .into_iter()
            .map(|((topic, subscriber, reason), (count, latest))| DeadGroup {
                topic,
                subscriber,
                reason,
                count,
                latest,
            })
            .collect();
        groups.sort_by_key(|group| Reverse(group.count));
        groups.truncate(limit);
        Ok(groups)
    }

    /// Counts dead letters, and tells when the newest of them died. It changes nothing, so it may be dropped. By
    /// default it adds up all groups.
    async fn count_dead(&self, filter: &DeadFilter) -> Result<(u64, Option<Timestamp>), Fault> {
        let groups = self.dead_groups(filter, usize::MAX).await?;
        Ok((groups.iter().map(|group| group.count).sum(), groups.iter().map(|group| group.latest).max()))
    }
}

/// How one queue stands. A count that the transport cannot tell is `None`, never zero.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The topic.
    pub topic: Topic,
    /// The subscriber, or `None` for what the topic is keeping for its first.
    pub subscriber: Option<Subscriber>,
    /// Messages that are ready and not lent out.
    pub waiting: Option<u64>,
    /// Messages that are lent out.
    pub in_flight: Option<u64>,
    /// Messages that wait for a due time or a retry.
    pub scheduled: Option<u64>,
    /// Dead letters.
    pub dead: Option<u64>,
    /// When the oldest message that is waiting or in flight was stored, if there is one and the transport can tell.
    pub oldest: Option<Timestamp>,
    /// When a consumer was last alive, if the transport can tell.
    pub last_seen: Option<Timestamp>,
    /// Whether a consumer is connected now, from a transport that can tell only this in place of `last_seen`.
    pub has_consumer: Option<bool>,
    /// Whether `waiting` is an estimate, because there were too many to count quickly.
    pub waiting_is_estimate: bool,
    /// The same for `scheduled`.
    pub scheduled_is_estimate: bool,
}

impl QueueStatus {
    /// A queue of which nothing is known yet.
    pub fn new(topic: Topic, subscriber: Option<Subscriber>) -> Self {
        Self {
            topic,
            subscriber,
            waiting: None,
            in_flight: None,
            scheduled: None,
            dead: None,
            oldest: None,
            last_seen: None,
            has_consumer: None,
            waiting_is_estimate: false,
            scheduled_is_estimate: false,
        }
    }
}
